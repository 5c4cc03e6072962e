#!/usr/bin/env bash
# Installs what is missing, builds, and runs the demo: a real model's cache survives a kill.
set -euo pipefail
cd "$(dirname "$0")/.."

bash tools/setup.sh build
echo "Building in build/demo"
cmake -S . -B build/demo -G Ninja -DKVKEEP_TESTS=OFF --log-level=WARNING >/dev/null
cmake --build build/demo --target kvkeep_tool kvkeep_demo
exec bash tools/demo/run.sh build/demo/tools/kvkeep/kvkeep build/demo/tools/demo/kvkeep-demo
