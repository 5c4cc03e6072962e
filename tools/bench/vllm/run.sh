#!/usr/bin/env bash
# Installs what is missing, builds the package, and compares vLLM bare, with LMCache and with kvkeep.
# Usage: tools/bench/vllm/run.sh [--contenders NAME...] [--parts trace|load|throughput...]
#                                [--restarts N] [--tokens N] [--prompts N] [--turns N] [--rounds N]
#                                [--dir DIR] [--model NAME] [-- ARGUMENTS OF `vllm serve`]
set -euo pipefail
root=$(cd "$(dirname "$0")/../../.." && pwd)
build=$root/build/bench-vllm

prepare() {
    bash "$root/tools/setup.sh" bench-vllm
    echo "Building in $build"
    cmake -S "$root" -B "$build" -G Ninja -DCMAKE_BUILD_TYPE=Release -DKVKEEP_TESTS=OFF \
        -DKVKEEP_LLAMA=OFF -DKVKEEP_PYTHON_PACKAGE=ON --log-level=WARNING >/dev/null
    cmake --build "$build" --target kvkeep_tool kvkeep_python >"$build/log" || {
        cat "$build/log"
        exit 1
    }
}

prepare >&2
DO_NOT_TRACK=1 exec "$root/.deps/vllm/bin/python" "$root/tools/bench/vllm/bench_vllm.py" \
    --dir "$build" --kvkeep "$build/python" --lmcache "$root/.deps/lmcache" "$@"
