#!/usr/bin/env bash
# pack.sh BIN_DIR ARCHIVE: the programs in BIN_DIR, their libraries and a runner, under logitd/.
set -euo pipefail

# Every host has these, and they must match its own loader and driver.
readonly system_libraries='/(libc|libm|libdl|librt|libpthread|libresolv|libstdc\+\+|libgcc_s)\.so'

stage=$(mktemp -d)
trap 'rm -r "$stage"' EXIT
mkdir -p "$stage"/logitd/{bin,lib} "$(dirname "$2")"
cp "$1"/* "$stage/logitd/bin"
ldd "$1"/* | awk '$2 == "=>" { print $3 }' | sort -u | grep -Ev "$system_libraries" |
  xargs cp -L -t "$stage/logitd/lib"
strip "$stage"/logitd/{bin,lib}/*
cp "$(dirname "$0")/runner.sh" "$stage/logitd/run"
tar -C "$stage" -czf "$2" logitd
du -h "$2"
