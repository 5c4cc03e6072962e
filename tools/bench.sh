#!/usr/bin/env bash
# Installs what is missing, builds kvkeep-bench and runs it. It prints the table, and writes
# results.json, results.svg and results.md in build/bench. The arguments are kvkeep-bench's.
# Usage: tools/bench.sh [--quick] [--dir DIR] [WORKLOAD...]
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
build=$root/build/bench

prepare() {
    bash "$root/tools/setup.sh" bench
    echo "Building in $build"
    cmake -S "$root" -B "$build" -G Ninja -DCMAKE_BUILD_TYPE=Release -DKVKEEP_TESTS=OFF \
        -DKVKEEP_LLAMA=OFF --log-level=WARNING >/dev/null
    cmake --build "$build" --target kvkeep_bench >"$build/log" || {
        cat "$build/log"
        exit 1
    }
}

prepare >&2
exec "$build/tools/bench/kvkeep-bench" --dir "$build" --json "$build/results.json" \
    --chart "$build/results.svg" --markdown "$build/results.md" "$@"
