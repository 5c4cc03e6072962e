#!/usr/bin/env bash
# Installs what is missing, builds, and runs every test.
# Usage: tools/test.sh [PRESET...]    release, asan and tsan by default; also debug
set -euo pipefail
cd "$(dirname "$0")/.."

(($#)) || set -- release asan tsan
bash tools/setup.sh test
jobs=$(getconf _NPROCESSORS_ONLN)

for preset; do
    echo "== $preset"
    cmake --preset "$preset" --log-level=WARNING >/dev/null
    cmake --build --preset "$preset" --parallel "$jobs"
    ctest --preset "$preset" --parallel "$jobs"
done
