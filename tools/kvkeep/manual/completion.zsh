#compdef kvkeep
# Completion of kvkeep for zsh. Neither the line nor a session's name is ever evaluated.

# _kvkeep_table COMMAND sets verbs (name, summary), flags (name, kind, help) and the kinds of the
# operands, of which the last repeats.
# @COMMANDS@

# Sets REPLY to the word $1 without its quotes, expanding only a leading ~/ or plain variable.
_kvkeep_word() {
    local -a match mbegin mend
    REPLY=${(Q)1}
    if [[ $1 == \~/* ]]; then
        REPLY=$HOME${REPLY#\~}
    elif [[ $1 == (\"|)\$* && $REPLY == (#b)\$(\{|)([[:alpha:]_][[:IDENT:]]#)(\}|)(*) ]]; then
        REPLY=${(P)match[2]}$match[4]
    fi
}

# Sets `kind` to that of the flag $1.
_kvkeep_flag() {
    local name its help
    kind=switch
    for name its help in "${flags[@]}"; do
        [[ $name == "${1/#%-o/--output}" ]] && kind=$its
    done
}

# Sets `kind` to that of the current word, and `store`, `literal` and `joined`
# from what is before it.
_kvkeep_classify() {
    local i operand=1
    for ((i = 3; i < CURRENT; i++)); do
        _kvkeep_word "$words[i]"
        if [[ -n $literal || $REPLY != -?* ]]; then
            [[ $operands[operand] == store ]] && store=$REPLY
            ((operand < $#operands && operand++))
        elif [[ $REPLY == -- ]]; then
            literal=1
        else
            _kvkeep_flag "$REPLY"
            [[ $kind != switch ]] && ((++i == CURRENT)) && return
        fi
    done
    if [[ -n $literal || $PREFIX != -* ]]; then
        kind=$operands[operand]
    elif [[ $PREFIX == *=* ]]; then
        _kvkeep_flag "${PREFIX%%=*}"
        joined=1
    else
        kind=flag
    fi
}

_kvkeep() {
    local -a verbs flags operands=(text) found expl
    local kind=command store literal joined name its help REPLY
    _kvkeep_table "$words[2]"
    if ((CURRENT > 2)); then
        _kvkeep_classify
    elif [[ $PREFIX == -* ]]; then
        kind='choice --help --version'
    fi
    # A function that it calls could not do this: zsh undoes it on return.
    [[ -n $joined ]] && compset -P 1 '*='
    case $kind in
    command)
        for name help in "${verbs[@]}"; do found+=("$name:$help"); done
        _describe -t commands command found
        ;;
    flag)
        for name its help in "${flags[@]}"; do found+=("$name:$help"); done
        _describe -t options option found
        ;;
    choice*) _wanted values expl value compadd -- ${=kind#choice} ;;
    store | directory) _files -/ ;;
    file) _files ;;
    program) _command_names -e ;;
    session)
        _kvkeep_word "$words[1]"
        found=(${(0)"$(command "$REPLY" ls --null --timeout 1 -- "$store" 2>/dev/null)"})
        [[ -n $literal ]] || found=(${found:#-*})
        _wanted sessions expl session compadd -a found
        ;;
    *) return 1 ;;
    esac
}

if [[ $funcstack[1] == _kvkeep ]]; then
    _kvkeep "$@"
else
    compdef _kvkeep kvkeep
fi
