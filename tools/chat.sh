#!/usr/bin/env bash
# Installs what is missing, builds kvkeep-chat, and starts it: with SmolLM2, unless the first
# argument is another GGUF file. The other arguments are kvkeep-chat's.
# Usage: tools/chat.sh [MODEL.gguf] [MESSAGE] [OPTIONS]
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
build=$root/build/chat

prepare() {
    bash "$root/tools/setup.sh" build
    bash "$root/tools/setup.sh" llama
    if [[ ! -e $build/build.ninja ]]; then
        echo "Building in $build"
        cmake -S "$root" -B "$build" -G Ninja -DKVKEEP_TESTS=OFF -DKVKEEP_LLAMA=ON \
            -Dllama_ROOT="$root/.deps/llama" --log-level=WARNING >/dev/null
    fi
    cmake --build "$build" --target kvkeep_chat kvkeep_tool >"$build/log" || {
        cat "$build/log"
        exit 1
    }
}

# Standard input and output belong to the chat.
prepare >&2 </dev/null
if [[ ${1-} != *.gguf ]]; then
    bash "$root/tools/setup.sh" model >&2 </dev/null
    set -- "$root/.deps/models/smollm2-135m-instruct.gguf" "$@"
fi
exec "$build/tools/chat/kvkeep-chat" "$@"
