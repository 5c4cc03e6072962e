#!/usr/bin/env bash
# Builds the fuzz targets with libFuzzer, ASan and UBSan, and runs each.
# Usage: tools/fuzz.sh [SECONDS [TARGET...]]    60 seconds for each target by default
#        tools/fuzz.sh --replay TARGET FILE     runs one input, such as a finding
# Corpora, logs and findings stay in build/fuzz/runs/TARGET, and the next run goes on from there.
# KVKEEP_BUILD stands in for the directory build.
set -euo pipefail

root=$(cd "$(dirname "$0")/.." && pwd)
build=$(realpath -m "${KVKEEP_BUILD:-$root/build}/fuzz")
replay=
seconds=${1-60}
if [[ $seconds == --replay && $# == 3 ]]; then
    replay=$(realpath "$3")
    targets=("$2")
elif [[ $seconds =~ ^[1-9][0-9]*$ ]]; then
    targets=("${@:2}")
else
    echo "usage: tools/fuzz.sh [SECONDS [TARGET...]], or tools/fuzz.sh --replay TARGET FILE" >&2
    exit 2
fi
if ((${#targets[@]} == 0)); then
    targets=("$root"/tests/fuzz/fuzz_*.c)
    targets=("${targets[@]##*/fuzz_}")
    targets=("${targets[@]%.c}")
fi

bash "$root/tools/setup.sh" test
if ! compgen -G "$(clang --print-runtime-dir 2>/dev/null)/libclang_rt.fuzzer*" >/dev/null; then
    apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq)
    ((EUID == 0)) || apt=(sudo "${apt[@]}")
    "${apt[@]}" update
    "${apt[@]}" install -y --no-install-recommends clang libclang-rt-dev llvm >/dev/null
fi
cmake -S "$root" --preset asan -B "$build" --log-level=WARNING -DCMAKE_C_COMPILER=clang \
    -DKVKEEP_SANITIZE=address,undefined,float-cast-overflow,fuzzer-no-link >/dev/null
cmake --build "$build" --target "${targets[@]/#/fuzz_}"

# Most inputs write a store, which is far faster in memory.
[[ -w /dev/shm ]] && export TMPDIR=${TMPDIR:-/dev/shm}
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
export ASAN_OPTIONS=quarantine_size_mb=32:malloc_context_size=8
export UBSAN_OPTIONS=print_stacktrace=1

failed=0
for target in "${targets[@]}"; do
    program=$build/tests/fuzz/fuzz_$target
    runs=$build/runs/$target
    cd "$(mktemp -d -p "$scratch")"
    if [[ $replay ]]; then
        "$program" "$replay"
        continue
    fi
    mkdir -p "$runs/corpus"
    if "$program" -max_total_time="$seconds" -timeout=20 -max_len=8192 -len_control=0 \
        -artifact_prefix="$runs/" "$runs/corpus" seeds >"$runs/log" 2>&1; then
        echo "$target: no finding: $(grep DONE "$runs/log")"
    else
        sed '/^#[0-9]/d' "$runs/log" >&2
        echo "$target: FAILED; the log and the input are in $runs" >&2
        failed=1
    fi
done
exit "$failed"
