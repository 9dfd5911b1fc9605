#!/usr/bin/env bash
# with_server.sh BIN_DIR COMMAND: runs COMMAND with the address of a server as its argument.
set -euo pipefail
exec 3< <(exec "$1/logitd" --device=cpu --listen=127.0.0.1:0 --admin_listen= 2>&1)
server=$!
trap 'kill "$server"' EXIT
address=$(sed -n '/listening on /{s/.*listening on //p;q}' <&3)
"$2" "$address"
