#!/usr/bin/env bash
# Installs what is missing for building, testing or linting, on Debian or Ubuntu.
# Usage: tools/setup.sh build|test|lint
set -euo pipefail
cd "$(dirname "$0")/.."

missing=()

# need PACKAGE COMMAND...: the package is missing unless the command succeeds.
need() {
    "${@:2}" >/dev/null 2>&1 || missing+=("$1")
}

install_missing() {
    ((${#missing[@]})) || return 0
    if ! command -v apt-get >/dev/null; then
        echo "setup: install your system's equivalents of: ${missing[*]}" >&2
        exit 1
    fi
    local apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq)
    if ((EUID != 0)); then
        if ! command -v sudo >/dev/null; then
            echo "setup: there is no sudo; as root, run: apt-get install ${missing[*]}" >&2
            exit 1
        fi
        apt=(sudo "${apt[@]}")
    fi
    echo "setup: installing ${missing[*]}"
    "${apt[@]}" update
    "${apt[@]}" install -y --no-install-recommends "${missing[@]}" >/dev/null
}

need_for_build() {
    need build-essential command -v cc
    need cmake command -v cmake
    need ninja-build command -v ninja
    need pkg-config command -v pkg-config
    need liblmdb-dev pkg-config --exists lmdb
    need libmd-dev pkg-config --exists libmd
    need libxxhash-dev pkg-config --exists libxxhash
    need libjansson-dev pkg-config --exists jansson
}

need_for_test() {
    need_for_build
    need check pkg-config --exists check
    need g++ command -v c++
    need make command -v make
    need python3-venv python3 -c 'import ensurepip'
    need valgrind command -v valgrind
}

need_for_lint() {
    need_for_test
    need clang-format command -v clang-format
    need clang-tidy command -v clang-tidy
    need shellcheck command -v shellcheck
}

make_venv() {
    cmp -s tools/requirements.txt .venv/requirements.txt && return 0
    echo "setup: installing tools/requirements.txt into .venv"
    python3 -m venv .venv
    .venv/bin/python -m pip install --quiet -r tools/requirements.txt
    cp tools/requirements.txt .venv/requirements.txt
}

case "${1-}" in
build)
    need_for_build
    install_missing
    ;;
test | lint)
    "need_for_$1"
    install_missing
    make_venv
    ;;
*)
    echo "usage: tools/setup.sh build|test|lint" >&2
    exit 2
    ;;
esac
