#!/usr/bin/env bash
# Runs the packed programs with the libraries that came with them.
set -uo pipefail
here=$(dirname "$(readlink -f "$0")")
export LD_LIBRARY_PATH=$here/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}

readonly usage='usage: run COMMAND
  test               both of the next two, which need a GPU
  conformance [F]    the conformance suite, in shards; F is a test filter (default: */cuda)
  gpu                the GPU against the CPU, streams, graphs and 64-bit offsets
  sanitize [TOOL]    small calls of every kind under compute-sanitizer (default: memcheck and racecheck)
  PROGRAM [ARG]...   one of: '

# Without a GPU these tests would all be skipped, which must not pass for success.
require_gpu() {
  if [[ ! -x $here/bin/cuda_test ]]; then
    echo "This archive was built without CUDA." >&2
  elif ! grep -A1 ': Skipped' >&2 <<<"$("$here/bin/cuda_test" --gtest_filter=Paths.TopK/0)"; then
    return
  fi
  exit 1
}

jobs=()

# Starts a command that runs a GoogleTest program, as eight shards side by side.
start_shards() {
  local shard
  for shard in {0..7}; do
    GTEST_TOTAL_SHARDS=8 GTEST_SHARD_INDEX=$shard "$@" --gtest_brief=1 &
    jobs+=($!)
  done
}

await_shards() {
  local job failures=0
  for job in "${jobs[@]}"; do wait "$job" || failures=$((failures + 1)); done
  echo "$failures of ${#jobs[@]} shards failed."
  ((failures == 0))
}

conformance() {
  start_shards "$here/bin/conformance_test" --gtest_filter="${1:-*/cuda}"
  await_shards
}

sanitize() {
  local tool PATH=$PATH:/usr/local/cuda/bin
  for tool in "$@"; do
    start_shards compute-sanitizer --tool "$tool" --error-exitcode 1 --print-limit 10 \
      --racecheck-num-workers 2 \
      "$here/bin/cuda_test" --gtest_filter='*Paths*'
  done
  await_shards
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
