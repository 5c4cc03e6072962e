#!/usr/bin/env bash
# Installs what is missing, builds kvkeep, and starts llama-server behind it: with SmolLM2, unless
# the arguments name a model. They are llama-server's, which is the one in PATH if there is one.
# The store is KVKEEP_STORE, or else kvkeep/serve in the user's cache directory.
# Usage: tools/serve.sh [MODEL.gguf] [ARGUMENTS]
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
build=$root/build/serve
store=${KVKEEP_STORE:-${XDG_CACHE_HOME:-$HOME/.cache}/kvkeep/serve}

names_model() {
    [[ ${LLAMA_ARG_MODEL-}${LLAMA_ARG_HF_REPO-}${LLAMA_ARG_MODELS_DIR-} ]] && return
    local word
    for word; do
        case ${word//_/-} in
        -m | -mu | -hf | -hfr | -dr | --model* | --hf-repo | --docker-repo) return 0 ;;
        esac
    done
    return 1
}

prepare() {
    bash "$root/tools/setup.sh" build
    if ! server=$(type -P llama-server); then
        bash "$root/tools/setup.sh" llama
        server=$root/.deps/llama/bin/llama-server
    fi
    if [[ ! -e $build/build.ninja ]]; then
        echo "Building in $build"
        cmake -S "$root" -B "$build" -G Ninja -DKVKEEP_TESTS=OFF -DKVKEEP_LLAMA=OFF \
            -DKVKEEP_SERVE=ON --log-level=WARNING >/dev/null
    fi
    cmake --build "$build" --target kvkeep_tool >"$build/log" || {
        cat "$build/log"
        exit 1
    }
}

prepare >&2 </dev/null
if [[ ${1-} == *.gguf ]]; then
    set -- --model "$@"
elif ! names_model "$@"; then
    bash "$root/tools/setup.sh" model >&2 </dev/null
    set -- --model "$root/.deps/models/smollm2-135m-instruct.gguf" "$@"
fi
mkdir -p "$(dirname "$store")"
exec "$build/tools/kvkeep/kvkeep" serve "$store" -- "$server" "$@"
