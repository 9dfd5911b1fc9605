#!/usr/bin/env bash
# Installs the committed Python package into new virtual environments outside the checkout, in each
# way that users do, and samples through it. Run ./run build first, for the server.
set -euo pipefail
root=$(cd "$(dirname "$0")/../.." && pwd)
python=${PYTHON:-python3}
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
git_url="git+file://$root#subdirectory=client/python"

# check <name> <local|remote> <pip argument>...
check() {
  "$python" -m venv "$1"
  "$1/bin/pip" install --quiet "${@:3}"
  env -u PYTHONPATH "$1/bin/python" "$root/tests/python/installed_job.py" "$2"
  echo "ok: $1"
}

"$python" -m venv tools
tools/bin/pip install --quiet build
git clone --quiet "$root" clone
# This makes a source distribution, and the wheel from that.
tools/bin/python -m build --outdir dist clone/client/python >build.log 2>&1 || { cat build.log; exit 1; }
rm -rf clone
ls dist

check wheel local dist/*.whl
check git-url local "$git_url"
CC=/nonexistent/cc CXX=/nonexistent/c++ check no-compiler remote "$git_url"
if "$python" -c 'import sys; sys.exit(sys.version_info >= (3, 12))'; then  # No wheels for later ones.
  check oldest-dependencies local dist/*.whl 'grpcio==1.49.*' 'protobuf==4.21.*' 'numpy==1.24.*'
fi
