#!/usr/bin/env bash
# The demo itself, on programs that are already built. tools/demo.sh builds them and runs this.
# Usage: tools/demo/run.sh KVKEEP KVKEEP_DEMO
set -euo pipefail

tool=$(realpath "$1")
engine=$(realpath "$2")
capture=$(realpath "$(dirname "$0")/smollm2.safetensors")
tokens=39 window=12 sinks=4 kill_after=20

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

step() {
    printf '\n== %s\n' "$*"
}

fail() {
    echo "demo: $*" >&2
    exit 1
}

kvkeep() {
    printf '\n$ kvkeep %s\n' "$*"
    "$tool" "$@"
}

position() {
    "$tool" ls store --json | grep -oE '"position": *[0-9]+' | grep -oE '[0-9]+'
}

# feed COUNT: the engine decodes one token for each line that it reads.
feed() {
    seq "$1"
}

step "1. Stream the KV cache of SmolLM2-135M-Instruct, under a window of $window and $sinks sinks"
echo "Each line is one durable transaction: 30 layers of K and V, 22.5 KiB of bf16."
mkfifo requests commits
"$engine" stream "$capture" store chat $window $sinks <requests >commits &
writer=$!
exec 3>requests 4<commits
# Held short of the end, the writer cannot finish first, however late the signal comes.
feed $((tokens - 5)) >&3 || fail "the writer did not start"
acknowledged=0 status=0
{
    while read -r line <&4; do
        echo "$line"
        if ((++acknowledged == kill_after)); then
            kill -KILL $writer
        fi
    done
    wait $writer || status=$?
} 2>/dev/null # bash's own notice of the kill
exec 3>&- 4<&-
((status == 128 + 9)) || fail "the writer ended with status $status before it was killed"

step "2. The writer (process $writer) was killed with SIGKILL in mid-stream"
stored=$(position)
echo "It had acknowledged $acknowledged tokens, and the store is at position $stored."
# The kill may fall between a commit and its acknowledgement.
((stored == acknowledged || stored == acknowledged + 1)) || fail "those should agree"
"$engine" compare "$capture" store chat $window $sinks

step "3. A new process resumes at position $stored"
feed $tokens | "$engine" stream "$capture" store chat $window $sinks
(($(position) == tokens)) || fail "the session should be at position $tokens"
"$engine" compare "$capture" store chat $window $sinks

step "4. Look inside with the tool (long lines are cut)"
kvkeep ls store
kvkeep dump store chat --layer 29 --head 0 --tensor keys --range 35:39 | cut -c 1-100

step "5. Trim to the newest 4 tokens and the sinks, then check everything"
kvkeep trim store chat --keep 4
"$engine" compare "$capture" store chat 4 $sinks
kvkeep verify store

step "Done: nothing was lost, and every byte came back as the model made it"
