#!/usr/bin/env bash
# The long versions of the fault tests: kills, power cuts and damaged files. Each prints its counts.
# Usage: tools/soak.sh [kills|power|damage...]    all three by default
# The variables below change the sizes. KVKEEP_BUILD stands in for the directory build.
# Kills and power cuts are shared out among KVKEEP_TEST_JOBS processes, one for each core by default.
set -euo pipefail
cd "$(dirname "$0")/.."

kills=${KVKEEP_TEST_KILLS:-10000}
images=${KVKEEP_TEST_IMAGES:-5000}
jobs=${KVKEEP_TEST_JOBS:-$(nproc)}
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
logs=$(mktemp -d)
trap 'rm -rf "$logs"' EXIT

# Each job takes its own seeds, and a failure prints the one that repeats it.
share_out() {
    local job pid pids=() status=0
    for ((job = 0; job < jobs; job++)); do
        KVKEEP_TEST_SEED=$((${KVKEEP_TEST_SEED:-1} + job * 1000000)) \
            KVKEEP_TEST_KILLS=$(((kills + jobs - 1) / jobs)) \
            KVKEEP_TEST_IMAGES=$(((images + jobs - 1) / jobs + 1)) \
            "$build/tests/test_crash_$1" >"$logs/$1.$job" 2>&1 &
        pids+=($!)
    done
    for pid in "${pids[@]}"; do
        wait "$pid" || status=1
    done
    awk '{ print }
        / kills inside the library / { kills += $1 }
        /^[a-z].* [0-9]+$/ && NF > 6 && !/:/ { after_hole += $NF }
        /^(durable|relaxed): [0-9]+ images, / { cuts += $2; failed += $4; holes += $13 }
        END {
            if (kills) printf "In all: %d kills, %d of them after a hole was made\n", kills, after_hole
            if (cuts) printf "In all: %d power cuts, %d of them with unsynced holes; %d failed\n",
                cuts, holes, failed
        }' "$logs/$1".*
    return "$status"
}

for part; do
    echo "== $part"
    if [[ $part == damage ]]; then
        cmake --build "$build" --target kvkeep_tool
        time KVKEEP=$(realpath "$build/tools/kvkeep/kvkeep") .venv/bin/python -m pytest -q -s \
            -p no:cacheprovider tests/tool/test_damage_campaign.py
    else
        cmake --build "$build" --target "test_crash_$part"
        time share_out "$part"
    fi
done
