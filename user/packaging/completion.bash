# Completion of snag for bash. Commands and options are read from --help.

_snag() {
    local snag=$1 word=$2 previous=$3 index choices
    for ((index = 1; index < COMP_CWORD; index++)); do
        if [[ ${COMP_WORDS[index]} == -- ]]; then
            declare -F _command_offset > /dev/null && _command_offset $((index + 1))
            return
        fi
    done
    if ((COMP_CWORD == 1)); then
        choices="--help --version $("$snag" --help | sed -n 's/^  snag \([a-z]*\) .*/\1/p')"
    elif [[ $previous == @(-p|--pid) ]]; then
        choices=$(cd /proc && echo [0-9]*)
    elif [[ $previous == --user ]]; then
        choices=$(compgen -A user)
    elif [[ $word == -* ]]; then
        choices="--help $("$snag" "${COMP_WORDS[1]}" --help 2> /dev/null |
            sed -nE '/^options:/,/^$/s/^ +(-., )?(--[a-z-]+).*/\2/p')"
    fi
    mapfile -t COMPREPLY < <(compgen -W "$choices" -- "$word")
}

complete -o default -F _snag snag
