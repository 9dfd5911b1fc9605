#!/usr/bin/env bash
# Runs the tests that need torch, Transformers, xgrammar and a small model from Hugging Face, along
# with the Python tests that skip themselves without torch. Run ./run build first, for the server.
#
# It installs those into build/models-venv. Set PYTHON to use an interpreter that has them already.
# Arguments go to pytest.
set -euo pipefail
cd "$(dirname "$0")/../.."

if [[ -z ${PYTHON:-} ]]; then
  PYTHON=$PWD/build/models-venv/bin/python
  [[ -x $PYTHON ]] || python3 -m venv build/models-venv
  "$PYTHON" -m pip install --quiet -r client/python/requirements-dev.txt \
    torch 'transformers>=4.56' xgrammar jsonschema
fi
package=$PWD/build/models-package
"$PYTHON" -m pip install --quiet --no-deps --upgrade --target "$package" ./client/python
PYTHONPATH=$package:tests/python "$PYTHON" -m pytest tests/models tests/python "$@"
