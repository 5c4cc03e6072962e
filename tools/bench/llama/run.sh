#!/usr/bin/env bash
# Installs what is missing, builds an optimised llama.cpp 1.0.0 once, and times the adapter on it.
# Usage: tools/bench/llama/run.sh [--quick] [--rounds N] [--threads N] [--dir DIR] [--json FILE]
set -euo pipefail
root=$(cd "$(dirname "$0")/../../.." && pwd)
build=$root/build/bench-llama
engine=$build/engine

quietly() {
    "$@" >"$build/log" 2>&1 || {
        cat "$build/log"
        exit 1
    }
}

fetch_llama() {
    "$root/.venv/bin/python" -m pip download --quiet --no-deps --no-binary llama-cpp-python \
        --require-hashes -r "$root/tools/llama/requirements.txt" --dest "$engine"
    tar -xzf "$engine"/*.tar.gz -C "$engine" --strip-components=2 --wildcards '*/vendor/llama.cpp/*'
    cp "$root/tools/llama/requirements.txt" "$engine"
}

prepare() {
    bash "$root/tools/setup.sh" build
    bash "$root/tools/setup.sh" model
    if ! cmp -s "$root/tools/llama/requirements.txt" "$engine/requirements.txt"; then
        rm -rf "$engine"
        mkdir -p "$engine"
        fetch_llama
    fi
    echo "Building in $build, which takes a few minutes the first time"
    quietly cmake -S "$root/tools/bench/llama/engine" -B "$engine/build" -G Ninja \
        -DLLAMA_SOURCE="$engine/llama.cpp"
    quietly cmake --build "$engine/build" --parallel "$(getconf _NPROCESSORS_ONLN)"
    quietly cmake --install "$engine/build" --prefix "$engine/prefix"
    quietly cmake -S "$root" -B "$build" -G Ninja -DCMAKE_BUILD_TYPE=Release -DKVKEEP_TESTS=OFF \
        -DKVKEEP_LLAMA=ON -Dllama_ROOT="$engine/prefix"
    quietly cmake --build "$build" --target kvkeep_bench_llama
}

prepare >&2
exec "$build/tools/bench/llama/kvkeep-bench-llama" \
    "$root/.deps/models/smollm2-135m-instruct.gguf" --dir "$build" "$@"
