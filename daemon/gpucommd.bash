# Bash completion for gpucommd. The flags and their values come from its --help.
_gpucommd() {
    local current=$2 previous=$3 form
    form=$("$1" --help 2>/dev/null | awk -v flag="$previous" '$1 == flag && /^  --/ { print $2 }')
    case $form in
    FILE | PATH)
        compopt -o default 2>/dev/null
        COMPREPLY=()
        ;;
    GROUP) mapfile -t COMPREPLY < <(compgen -g -- "$current") ;;
    '') mapfile -t COMPREPLY < <(compgen -W "$("$1" --help | awk '/^  --/ { print $1 }')" -- "$current") ;;
    *) mapfile -t COMPREPLY < <(compgen -W "$(tr '|' '\n' <<<"$form" | grep '[[:lower:]]')" -- "$current") ;;
    esac
}
complete -F _gpucommd gpucommd
