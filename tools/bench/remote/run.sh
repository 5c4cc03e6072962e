#!/usr/bin/env bash
# Installs what is missing, builds the tool, starts SeaweedFS on loopback and times a pull.
# Usage: tools/bench/remote/run.sh [--mib N] [--rounds N] [--connections N] [--only SIDES] [--dir DIR]
set -euo pipefail
root=$(cd "$(dirname "$0")/../../.." && pwd)
build=$root/build/bench-remote

prepare() {
    bash "$root/tools/setup.sh" bench-remote
    echo "Building in $build"
    cmake -S "$root" -B "$build" -G Ninja -DCMAKE_BUILD_TYPE=Release -DKVKEEP_TESTS=OFF \
        -DKVKEEP_LLAMA=OFF -DKVKEEP_REMOTE=ON --log-level=WARNING >/dev/null
    cmake --build "$build" --target kvkeep_tool >"$build/log" || {
        cat "$build/log"
        exit 1
    }
}

prepare >&2
exec "$root/.venv/bin/python" "$root/tools/bench/remote/bench_pull.py" --dir "$build" \
    --kvkeep "$build/tools/kvkeep/kvkeep" --weed "$root/.deps/seaweedfs/bin/weed" "$@"
