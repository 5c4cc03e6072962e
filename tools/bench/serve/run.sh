#!/usr/bin/env bash
# Installs what is missing, builds the tool, and times llama-server with and without `kvkeep serve`.
# Usage: tools/bench/serve/run.sh [--tokens N] [--rounds N] [--turns N] [--dir DIR]
#                                 [--model FILE] [--server LLAMA-SERVER] [-- ITS ARGUMENTS]
set -euo pipefail
root=$(cd "$(dirname "$0")/../../.." && pwd)
build=$root/build/bench-serve

prepare() {
    bash "$root/tools/setup.sh" bench-serve
    echo "Building in $build"
    cmake -S "$root" -B "$build" -G Ninja -DCMAKE_BUILD_TYPE=Release -DKVKEEP_TESTS=OFF \
        -DKVKEEP_LLAMA=OFF --log-level=WARNING >/dev/null
    cmake --build "$build" --target kvkeep_tool >"$build/log" || {
        cat "$build/log"
        exit 1
    }
}

prepare >&2
exec "$root/.venv/bin/python" "$root/tools/bench/serve/bench_serve.py" --dir "$build" \
    --kvkeep "$build/tools/kvkeep/kvkeep" --server "$root/.deps/llama/bin/llama-server" \
    --model "$root/.deps/models/smollm2-135m-instruct.gguf" "$@"
