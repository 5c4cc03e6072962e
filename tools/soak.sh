#!/usr/bin/env bash
# The long versions of the fault tests: kills, power cuts and damaged files. Each prints its counts.
# Usage: tools/soak.sh [kills|power|damage...]    all three by default
# The variables below change the sizes. KVKEEP_BUILD stands in for the directory build.
set -euo pipefail
cd "$(dirname "$0")/.."

export KVKEEP_TEST_KILLS=${KVKEEP_TEST_KILLS:-10000}
export KVKEEP_TEST_IMAGES=${KVKEEP_TEST_IMAGES:-5000}
export KVKEEP_TEST_DAMAGES=${KVKEEP_TEST_DAMAGES:-10000}
build=${KVKEEP_BUILD:-build}/release

(($#)) || set -- kills power damage
for part; do
    if [[ ! $part =~ ^(kills|power|damage)$ ]]; then
        echo "usage: tools/soak.sh [kills|power|damage...]" >&2
        exit 2
    fi
done

bash tools/setup.sh test
cmake --preset release -B "$build" --log-level=WARNING >/dev/null
cmake --build "$build" --target test_crash_kills test_crash_power kvkeep_tool

for part; do
    echo "== $part"
    if [[ $part == damage ]]; then
        time KVKEEP=$(realpath "$build/tools/kvkeep/kvkeep") .venv/bin/python -m pytest -q -s \
            -p no:cacheprovider tests/tool/test_damage_campaign.py
    else
        time "$build/tests/test_crash_$part"
    fi
done
