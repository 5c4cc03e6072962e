#!/usr/bin/env bash
# Checks the format of all C and Python, then runs clang-tidy, ruff, mypy and ShellCheck.
# Usage: tools/lint.sh [--fix]    --fix rewrites the formatting first
set -euo pipefail
cd "$(dirname "$0")/.."

if [[ $# -gt 1 || ${1---fix} != --fix ]]; then
    echo "usage: tools/lint.sh [--fix]" >&2
    exit 2
fi
bash tools/setup.sh lint

shopt -s globstar nullglob
c_sources=({python,src,tests,tools}/**/*.c)
c_headers=({include,python,src,tests,tools}/**/*.h)
failed=()

llama=ON untidied='^tests/arm/'
[[ -d .deps/llama ]] || llama=OFF untidied+='|llama|^tools/chat/'

# Every linter runs, so that one pass shows all there is to fix.
lint() {
    echo "== $1"
    "${@:2}" || failed+=("$1")
}

# The newest llama.cpp, because some code is compiled only for that.
tidy() {
    cmake --preset debug -B build/lint -DKVKEEP_LLAMA="$llama" \
        -Dllama_ROOT="$PWD/.deps/llama-1.0.0" --log-level=WARNING >/dev/null || return
    printf '%s\0' "${c_sources[@]}" | grep -zvE "$untidied" |
        xargs -0 .venv/bin/python tools/tidy.py build/lint
}

tidy_arm() {
    cmake -S tests/arm -B build/lint-arm -G Ninja --log-level=WARNING >/dev/null &&
        .venv/bin/python tools/tidy.py build/lint-arm src/core/numeric/vector.c tests/arm/*.c
}

if (($#)); then
    clang-format -i "${c_sources[@]}" "${c_headers[@]}"
    .venv/bin/ruff check --quiet --select I --fix .
    .venv/bin/ruff format --quiet .
fi

lint clang-format clang-format --dry-run --Werror "${c_sources[@]}" "${c_headers[@]}"
lint "ruff format" .venv/bin/ruff format --quiet --diff .
lint ruff .venv/bin/ruff check --quiet .
lint mypy .venv/bin/mypy --no-error-summary python/kvkeep tools/**/*.py
lint shellcheck shellcheck .ci/run tools/**/*.sh tools/**/*.bash
lint clang-tidy tidy
lint "clang-tidy for Arm" tidy_arm
[[ $llama == ON ]] ||
    echo "Left out: clang-tidy on the C that uses llama.cpp, which needs micromamba, mamba or conda."

if ((${#failed[@]})); then
    printf 'lint: %s failed\n' "${failed[@]}" >&2
    exit 1
fi
