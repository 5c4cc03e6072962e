# shellcheck shell=bash
# Completion of kvkeep for bash. Neither the line nor a session's name is ever evaluated.

# _kvkeep_table COMMAND sets verbs (name, summary), flags (name, kind, help) and the kinds of the
# operands, of which the last repeats.
# @COMMANDS@

# Splits $1 into `words` as the shell would, expanding only ~/ and plain variables. Sets `quote` to
# the quote that is still open.
_kvkeep_split() {
    local rest=$1 word='' begun='' taken
    local variable='^[$](\{([A-Za-z_][A-Za-z0-9_]*)\}|([A-Za-z_][A-Za-z0-9_]*))'
    local escapes="^\\$'(([^'\\]|\\\\.)*)'"
    words=() quote=''
    while [[ $rest ]]; do
        taken=${rest:0:1}
        if [[ $taken == "$quote" ]]; then
            quote=''
        elif [[ $quote == "'" ]]; then
            word+=$taken
        elif [[ $taken == \\ && (! $quote || ${rest:1:1} == [\\\"\$\`]) ]]; then
            taken=${rest:0:2} word+=${rest:1:1}
        elif [[ $rest =~ $variable ]]; then
            local name=${BASH_REMATCH[2]}${BASH_REMATCH[3]}
            taken=${BASH_REMATCH[0]} word+=${!name-}
        elif [[ $quote ]]; then
            word+=$taken
        elif [[ $rest =~ $escapes ]]; then
            local decoded
            printf -v decoded %b "${BASH_REMATCH[1]}"
            taken=${BASH_REMATCH[0]} word+=$decoded
        elif [[ $taken == [\'\"] ]]; then
            quote=$taken
        elif [[ $taken == [$' \t\n'] ]]; then
            [[ $begun ]] && words+=("$word")
            word='' begun='' rest=${rest:1}
            continue
        elif [[ ! $begun && ${rest:0:2} == \~/ ]]; then
            word=$HOME
        else
            word+=$taken
        fi
        begun=1 rest=${rest:${#taken}}
    done
    words+=("$word")
}

# Sets `quoted` to $1 as it must be typed inside `quote`.
_kvkeep_quote() {
    local i character
    quoted=''
    if [[ $1 != *[![:alnum:]_./-]* ]]; then
        quoted=$1
        return
    fi
    for ((i = 0; i < ${#1}; i++)); do
        character=${1:i:1}
        if [[ $character == [$'\u061c\u200e\u200f\u202a\u202b\u202c\u202d\u202e\u2066\u2067\u2068\u2069'] &&
            $character != [[:ascii:]] || $character != [[:print:]] ]]; then
            LC_ALL=C printf -v character '%s%q%s' "$quote" "$character" "$quote"
        elif [[ $quote && ($character == "$quote" || $quote$character == \"[\\\$\`!]) ]]; then
            character=$quote\\$character$quote
        elif [[ ! $quote && $character != [[:alnum:]_./-] ]]; then
            character=\\$character
        fi
        quoted+=$character
    done
    # Readline takes a quote at either end for the word's own.
    [[ $quote && $quoted == "$quote"* ]] && quoted=$quote$quoted
    [[ $quote && $quoted == *"$quote" ]] && quoted+=$quote
}

# Offers those of its arguments that begin with `current`, less the `kept` characters that readline
# will not replace.
_kvkeep_offer() {
    local candidate quoted
    for candidate; do
        [[ $lead$candidate == "$current"* ]] || continue
        candidate=$lead$candidate
        _kvkeep_quote "${candidate:kept}"
        COMPREPLY+=("$quoted")
    done
}

# Sets `kind` to that of the flag $1.
_kvkeep_flag() {
    local i name=$1
    [[ $name == -o ]] && name=--output
    kind=switch
    for ((i = 0; i < ${#flags[@]}; i += 3)); do
        [[ ${flags[i]} == "$name" ]] && kind=${flags[i + 1]}
    done
}

# Sets `kind` to that of the last word, and `store`, `literal` and `lead` from what is before it.
_kvkeep_classify() {
    local i operand=0 last=$((${#words[@]} - 1))
    for ((i = 2; i < last; i++)); do
        if [[ $literal || ${words[i]} != -?* ]]; then
            [[ ${operands[operand]} == store ]] && store=${words[i]}
            ((operand + 1 < ${#operands[@]})) && operand=$((operand + 1))
        elif [[ ${words[i]} == -- ]]; then
            literal=1
        else
            _kvkeep_flag "${words[i]}"
            [[ $kind != switch ]] && ((++i == last)) && return
        fi
    done
    if [[ $literal || $current != -* ]]; then
        kind=${operands[operand]}
    elif [[ $current == *=* ]]; then
        lead=${current%%=*}=
        _kvkeep_flag "${lead%=}"
    else
        kind=flag
    fi
}

_kvkeep() {
    local line=${COMP_LINE:0:COMP_POINT} words quote kept current
    local verbs=() flags=() operands=(text) kind=command store='' literal='' lead=''
    local found=() name i
    COMPREPLY=()
    _kvkeep_split "${line%"$2"}"
    kept=${#words[-1]}
    _kvkeep_split "$line"
    current=${words[-1]}
    _kvkeep_table "${words[1]-}"
    if ((${#words[@]} > 2)); then
        _kvkeep_classify
    elif [[ $current == -* ]]; then
        kind='choice --help --version'
    fi
    case $kind in
    command) for ((i = 0; i < ${#verbs[@]}; i += 2)); do found+=("${verbs[i]}"); done ;;
    flag) for ((i = 0; i < ${#flags[@]}; i += 3)); do found+=("${flags[i]}"); done ;;
    choice*) IFS=' ' read -ra found <<<"${kind#choice}" ;;
    store | directory) compopt -o dirnames ;;
    file) compopt -o default ;;
    program)
        mapfile -t found < <(compgen -c -- "${current//[![:alnum:]_.-]/}")
        compopt -o default
        ;;
    session)
        while IFS= read -rd '' name; do
            [[ $literal || $name != -* ]] && found+=("$name")
        done < <(command "${words[0]}" ls --null --timeout 1 -- "$store" 2>/dev/null)
        ;;
    esac
    _kvkeep_offer "${found[@]}"
}

complete -F _kvkeep kvkeep
