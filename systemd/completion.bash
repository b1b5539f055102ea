# shellcheck shell=bash
# Completes filterd and filterctl from their own --help, and anything else as a file.
_filterd_complete() {
    local program=$1 word=$2 choices
    if [[ $program = *filterctl && $COMP_CWORD = 1 ]]; then
        choices="--help --version $("$program" --help | sed -n 's/^  \([a-z]\+\) .*/\1/p')"
    elif [[ $word = -* ]]; then
        local command=()
        [[ $program != *filterctl ]] || command=("${COMP_WORDS[1]}")
        choices=$("$program" "${command[@]}" --help 2>/dev/null |
            sed -n 's/^ \+\(-., \)\?\(--[a-z-]\+\).*/\2/p')
    fi
    mapfile -t COMPREPLY < <(compgen -W "$choices" -- "$word")
}
complete -o default -F _filterd_complete filterd filterctl
