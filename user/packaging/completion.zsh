#compdef snag
# Completion of snag for zsh. Commands and options are read from --help.

local snag=$words[1] line MATCH MBEGIN MEND name action
local -a match mbegin mend choices

if ((CURRENT == 2)); then
    for line in ${(f)"$($snag --help)"}; do
        [[ $line =~ '^  snag ([a-z]+) [^a-z]*(.*)' ]] && choices+=("$match[1]:$match[2]")
    done
    _describe command choices
    return
fi

local dashes=$words[(i)--]
if ((dashes < CURRENT)); then
    shift $dashes words
    ((CURRENT -= dashes))
    _normal
    return
fi

for line in ${(f)"$($snag $words[2] --help 2> /dev/null | sed -n '/^options:/,/^$/p')"}; do
    [[ $line =~ '^ +((-.), )?(--[a-z-]+) ?([^ ]*) +(.*)' ]] || continue
    case $match[4] in
        '' | '[='*) action= ;;
        PID*) action=:process:_pids ;;
        FILE | SOCK*) action=:file:_files ;;
        DIR | PATH) action=:folder:_directories ;;
        *) action=":${match[4]//:/\\:}: " ;;
    esac
    [[ $match[3] == --user ]] && action=:user:_users
    for name in $match[2] $match[3]; do
        choices+=("*${name}[${match[5]//\]/\\]}]$action")
    done
done
shift words
((CURRENT--))
_arguments -s $choices '--help[show the options and examples]' '*:file:_files'
