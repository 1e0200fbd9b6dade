# Completion of gpucomm for bash. Verbs and options come from its help; names come from the daemon.

# Runs the command that is being completed, on the socket that the line names.
_gpucomm_ask() {
    "${program/#\~\//$HOME/}" ${socket:+--socket "$socket"} --timeout 1 "$@" 2>/dev/null
}

_gpucomm_column() {
    _gpucomm_ask "$@" | awk 'NR > 1 { print $1 }'
}

_gpucomm_verbs() {
    _gpucomm_ask help | sed -n 's/^  \([a-z]\{1,\}\) .*/\1/p' | uniq
}

_gpucomm_fields() {
    _gpucomm_ask index list | awk -v name="$1" 'NR > 1 && $1 == name && $6 != "-" { gsub(/,/, "=\n", $6); print $6 "=" }'
}

_gpucomm_ops() {
    _gpucomm_ask ops | sed -n 's/^\([^ ]\{1,\}\).*/\1/p'
}

# Offers the lines of standard input that start with $1. Unlike compgen -W, it expands nothing in them.
_gpucomm_offer() {
    local line before=
    [[ $1 == *:* && ${COMP_WORDBREAKS-} == *:* ]] && before=${1%:*}: # bash replaces only what follows a colon
    while IFS= read -r line; do
        [[ $line == "$1"* ]] && COMPREPLY+=("${line#"$before"}")
    done
    return 0
}

# Bash takes @ for the start of a host's name, and then keeps it in the word that it replaces.
_gpucomm_files() {
    compopt -o filenames 2>/dev/null
    mapfile -t COMPREPLY < <(compgen -P "${2-}" -f -- "$1")
}

_gpucomm_option_value() {
    case $1 in
    --dtype) printf '%s\n' u8 i8 u16 i16 u32 i32 u64 i64 f16 f32 f64 ;;
    --priority) printf '%s\n' high normal low ;;
    --metric) printf '%s\n' l2 dot cosine ;;
    --format) printf '%s\n' text csv tsv npy raw ;;
    --check) printf 'sm_%s\n' 75 80 86 89 90 100 103 120 ;;
    --separator) printf '%s\n' tab space ;;
    esac
}

_gpucomm() {
    local program=$1 socket='' pending='' word current='' line=${COMP_LINE:0:COMP_POINT}
    local -a typed verb words=()
    local valued=' -o --output --socket --timeout --rounds --round --priority --dtype --shape --offset --count'
    valued+=' --format --separator --empty --skip --columns --name --check --interval --constant --state'
    valued+=' --metric --ids --field -k --nearest --where --among '
    COMPREPLY=()
    read -ra typed <<<"$line" # COMP_WORDS is cut at = and @ too
    if [[ $line != *[[:space:]] ]]; then
        current=${typed[-1]}
        unset 'typed[-1]'
    fi
    for word in "${typed[@]:1}"; do
        if [[ $pending ]]; then
            [[ $pending == --socket ]] && socket=$word
            pending=
        elif [[ $word == --socket=* ]]; then
            socket=${word#*=}
        elif [[ $valued == *" $word "* ]]; then
            pending=$word
        elif [[ $word != -?* ]]; then
            words+=("$word")
        fi
    done
    if [[ $current == --*=* ]]; then
        pending=${current%%=*} current=${current#*=}
    fi
    if [[ ${words[0]-} == index && ${words[1]-} ]]; then
        words=("index ${words[1]}" "${words[@]:2}")
    fi
    read -ra verb <<<"${words[0]-}"

    case $pending:$current:${words[0]-}:${#words[@]} in
    -o:* | --output:* | --socket:*) _gpucomm_files "${current#*=}" ;;
    *:@*:index\ * | *=@*:index\ *) _gpucomm_files "${current#*@}" @ ;;
    --where:* | --field:*:index\ add:*)
        compopt -o nospace 2>/dev/null
        _gpucomm_offer "$current" < <(_gpucomm_fields "${words[1]-}")
        ;;
    -*) _gpucomm_offer "$current" < <(_gpucomm_option_value "$pending") ;;
    :-*) _gpucomm_offer "$current" < <(_gpucomm_ask help "${verb[@]}" | sed -n 's/^  \(-., \)\{0,1\}\(--[a-z-]*\).*/\2/p') ;;
    *::0 | *:help:1) _gpucomm_offer "$current" < <(_gpucomm_verbs) ;;
    *:index:1) _gpucomm_offer "$current" < <(_gpucomm_ask help index | sed -n 's/^  index \([a-z]*\) .*/\1/p') ;;
    *:index\ create:* | *:index\ list:*) ;;
    *:index\ *:1 | *:index\ mv:2 | *:index\ rm:* | :index=*) _gpucomm_offer "${current#index=}" < <(_gpucomm_column index list) ;;
    *:index\ add:2 | *:index\ search:2) _gpucomm_files "$current" ;;
    *:run:1 | *:submit:1 | *:ops:1 | *:unload:1) _gpucomm_offer "$current" < <(_gpucomm_ops) ;;
    :*=@*) _gpucomm_files "${current#*=@}" @ ;;
    :*=*:run:* | :*=*:submit:*) _gpucomm_offer "${current#*=}" < <(_gpucomm_column buffers) ;;
    *:run:* | *:submit:*)
        compopt -o nospace 2>/dev/null
        _gpucomm_offer "$current" < <(_gpucomm_ask ops "${words[1]}" | grep -o '[^ []*=<' | tr -d '<')
        ;;
    *:put:1 | *:get:1 | *:save:1 | *:rm:* | *:mv:*) _gpucomm_offer "$current" < <(_gpucomm_column buffers) ;;
    *:put:2 | *:load:1) _gpucomm_files "$current" ;;
    *:progress:1 | *:wait:1 | *:flag:1 | *:cancel:*) _gpucomm_offer "$current" < <(_gpucomm_column jobs) ;;
    *:flag:*)
        compopt -o nospace 2>/dev/null
        _gpucomm_offer "$current" < <(_gpucomm_ask progress "${words[1]}" | grep -E '^(args|flags):' | grep -o '[A-Za-z0-9_]*=')
        ;;
    esac
}

complete -F _gpucomm gpucomm
