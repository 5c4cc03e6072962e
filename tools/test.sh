#!/usr/bin/env bash
# Installs what is missing, builds, and runs every test.
# Usage: tools/test.sh [PRESET...]    release, llama-newest, asan and tsan by default; also debug
#        tools/test.sh quick          the libraries' quick tests, which need no engine or server
set -euo pipefail
cd "$(dirname "$0")/.."

# The builds that tests make share objects with these, and so do other checkouts.
export CMAKE_C_COMPILER_LAUNCHER=ccache CCACHE_BASEDIR=$PWD CCACHE_NOHASHDIR=1
jobs=$(getconf _NPROCESSORS_ONLN)

if [[ $* == quick ]]; then
    bash tools/setup.sh quick
    cmake --preset quick --log-level=WARNING >/dev/null
    cmake --build --preset quick --parallel "$jobs"
    exec ctest --preset quick --parallel "$jobs"
fi

bash tools/setup.sh test
if (($# == 0)); then
    set -- release asan tsan
    [[ ! -d .deps/llama ]] || set -- release llama-newest asan tsan
fi

# CI runs everything, and fails if it cannot.
leave_out=()
if [[ -z ${CI-} ]]; then
    if ! unshare --map-root-user --mount --pid --fork true 2>/dev/null; then
        leave_out=(--label-exclude namespaces)
        remark="the suites labelled namespaces, which need root or user namespaces"
    elif [[ ! -w /dev/fuse ]]; then
        leave_out=(--exclude-regex '^disk\.network$')
        remark="disk.network, which needs access to /dev/fuse"
    fi
fi

llama=OFF
if [[ -d .deps/llama ]]; then
    llama=ON
    bash tools/setup.sh model
fi

torch=
[[ ! -e .deps/torch/installed ]] || torch=$PWD/.deps/torch/bin/python

vllm=
[[ ! -e .deps/vllm/installed ]] || vllm=$PWD/.deps/vllm/bin/python

weed=
[[ ! -e .deps/seaweedfs/bin/weed ]] || weed=$PWD/.deps/seaweedfs/bin/weed

minio=
[[ ! -e .deps/minio/bin/minio ]] || minio=$PWD/.deps/minio/bin/minio

for preset; do
    echo "== $preset"
    cmake --preset "$preset" -DKVKEEP_LLAMA="$llama" -DKVKEEP_TORCH_PYTHON="$torch" \
        -DKVKEEP_VLLM_PYTHON="$vllm" -DKVKEEP_WEED="$weed" -DKVKEEP_MINIO="$minio" \
        --log-level=WARNING >/dev/null
    cmake --build --preset "$preset" --parallel "$jobs"
    ctest --preset "$preset" --parallel "$jobs" "${leave_out[@]}"
done
((${#leave_out[@]} == 0)) || echo "Left out: $remark."
[[ $llama == ON ]] ||
    echo "Left out: the suites labelled llama, which need micromamba, mamba or conda for llama.cpp."
[[ -n $torch ]] ||
    echo "Left out: the suites labelled torch, which need micromamba, mamba or conda for PyTorch."
[[ -n $vllm ]] ||
    echo "Left out: the suites labelled vllm, which need micromamba, mamba or conda for vLLM."
[[ -n $weed ]] ||
    echo "Left out: the suites labelled remote, which need micromamba, mamba or conda for the S3 servers."
