#!/usr/bin/env bash
# Runs the packed programs with the libraries that came with them.
set -uo pipefail
here=$(dirname "$(readlink -f "$0")")
export LD_LIBRARY_PATH=$here/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}

readonly usage='usage: run COMMAND
  test               both of the next two, which need a GPU
  conformance [F]    the conformance suite, in shards; F is a test filter (default: */cuda)
  gpu                the GPU against the CPU, streams, graphs and 64-bit offsets
  sanitize [TOOL]    every kernel path under compute-sanitizer (default: memcheck and racecheck)
  PROGRAM [ARG]...   one of: '

# Without a GPU these tests would all be skipped, which must not pass for success.
require_gpu() {
  if [[ ! -x $here/bin/cuda_test ]]; then
    echo "This archive was built without CUDA." >&2
  elif ! grep -A1 ': Skipped' >&2 <<<"$("$here/bin/cuda_test" --gtest_filter=Paths.TopK)"; then
    return
  fi
  exit 1
}

conformance() {
  local shards=8 shard jobs=() job status=0
  for ((shard = 0; shard < shards; shard++)); do
    GTEST_TOTAL_SHARDS=$shards GTEST_SHARD_INDEX=$shard \
      "$here/bin/conformance_test" --gtest_brief=1 --gtest_filter="${1:-*/cuda}" &
    jobs+=($!)
  done
  for job in "${jobs[@]}"; do wait "$job" || status=1; done
  return "$status"
}

sanitize() {
  local tool status=0
  for tool in "$@"; do
    PATH=$PATH:/usr/local/cuda/bin compute-sanitizer --tool "$tool" --error-exitcode 1 \
      --print-limit 10 "$here/bin/cuda_test" --gtest_filter='Paths.*' || status=1
  done
  return "$status"
}

case ${1:-} in
  test)
    require_gpu
    conformance
    status=$?
    "$here/bin/cuda_test" && exit "$status"
    ;;
  conformance) conformance "${2:-}" ;;
  gpu) exec "$here/bin/cuda_test" "${@:2}" ;;
  sanitize)
    require_gpu
    if (($# > 1)); then sanitize "${@:2}"; else sanitize memcheck racecheck; fi
    ;;
  *)
    [[ -f $here/bin/${1:-} ]] && exec "$here/bin/$1" "${@:2}"
    echo "$usage$(cd "$here/bin" && echo *)" >&2
    exit 2
    ;;
esac
