#!/usr/bin/env bash
# demo.sh BIN_DIR: starts a server, samples GPT-2's next token for a few prompts, and stops it.
set -euo pipefail
readonly bin=$1
data=$(dirname "$0")

exec 3< <(exec "$bin/logitd" --listen=127.0.0.1:0 --admin_listen= 2>&1)
server=$!
trap 'kill "$server" 2>/dev/null && cat <&3' EXIT
while read -r line <&3; do
  echo "$line"
  [[ $line == *"listening on "* ]] && break
done
[[ $line == *"listening on "* ]]
readonly target=${line##* }

# Prints each prompt with the tokens that these options draw for it.
sample() {
  local reply prompt ids id
  printf '\n$ logitctl sample %s --target=%s %s\n' "$data/logits.npy" "$target" "$*"
  reply=$("$bin/logitctl" sample "$data/logits.npy" --target="$target" "$@" --json)
  tr -d ' \n' <<<"$reply" | sed -E 's/.*"tokenIds":\[([^]]*)\].*/\1\n/' | tr , '\n' | {
    mapfile -t ids
    local draws=$((${#ids[@]} / $(wc -l <"$data/prompts.txt"))) first=0
    while read -r prompt; do
      printf '  %-40s' "$prompt"
      for id in "${ids[@]:first:draws}"; do
        printf ' %s' "$(sed -n "$((id + 1))p" "$data/vocabulary.txt")"
      done
      echo
      first=$((first + draws))
    done <"$data/prompts.txt"
  }
}

sample --temperature=0
sample --temperature=0.8 --top_k=50 --top_p=0.9 --seed=1 --n=5
printf '\nThat seed gives these tokens on every CPU and GPU.\n\n'
