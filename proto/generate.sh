#!/usr/bin/env bash
# Regenerates the committed Python and Go stubs. With --check, fails if they are stale instead.
#
# The generators are pinned, so the output is the same everywhere. protoc 3.21 is the one in
# Debian 12 and Ubuntu 24.04, and its Python code loads in every protobuf from 4.21 on.
set -euo pipefail
cd "$(dirname "$0")/.."

readonly protoc_version=3.21.12
readonly folders=(client/python/src/logitd/v1 client/go/logitd/v1)

if [[ $# -gt 1 || ${1:---check} != --check ]]; then
  echo "usage: $0 [--check]" >&2
  exit 2
fi
# By their full paths, since conda environments bring others.
if [[ $(/usr/bin/protoc --version) != *" $protoc_version" || ! -x /usr/bin/grpc_python_plugin ]]; then
  echo "needs protoc $protoc_version: apt install protobuf-compiler protobuf-compiler-grpc" >&2
  exit 1
fi

# go_plugin <name> <Debian version> <Go package>: prints the plugin's path. It is Debian 12's
# package if that is installed, and otherwise the same release, built once into build/tools.
go_plugin() {
  if [[ $(dpkg-query -W -f '${Version}' "$1" 2>/dev/null) == "$2"-* ]]; then
    echo "/usr/bin/$1"
  else
    [[ -x build/tools/$1 ]] || GOBIN=$PWD/build/tools go install "$3" || return
    echo "build/tools/$1"
  fi
}
go_messages=$(go_plugin protoc-gen-go 1.28.1 google.golang.org/protobuf/cmd/protoc-gen-go@v1.28.1)
go_services=$(go_plugin protoc-gen-go-grpc 1.33.3 google.golang.org/grpc/cmd/protoc-gen-go-grpc@v1.0.1)

fresh=$(mktemp -d)
trap 'rm -r "$fresh"' EXIT
python=$fresh/client/python/src
go=$fresh/client/go
mkdir -p "$python" "$go"
/usr/bin/protoc -Iproto --python_out="$python" --pyi_out="$python" \
  --plugin=protoc-gen-go="$go_messages" --go_out=paths=source_relative:"$go" proto/logitd/v1/*.proto
/usr/bin/protoc -Iproto --plugin=protoc-gen-grpc=/usr/bin/grpc_python_plugin --grpc_out="$python" \
  --plugin=protoc-gen-go-grpc="$go_services" --go-grpc_out=paths=source_relative:"$go" \
  proto/logitd/v1/sampler.proto
echo '"""Generated protobuf messages and gRPC stubs."""' >"$python/logitd/v1/__init__.py"

for folder in "${folders[@]}"; do
  if [[ $# -eq 0 ]]; then
    mkdir -p "$folder"
    find "$folder" -maxdepth 1 -type f -delete
    cp "$fresh/$folder"/* "$folder"
  elif ! diff --recursive --brief --exclude=__pycache__ "$fresh/$folder" "$folder"; then
    echo "$folder is stale: run proto/generate.sh" >&2
    exit 1
  fi
done
