#!/bin/sh
# Searches every state of each model: it must hold, and must fail without any one of the steps named STEP_*.
#   check.sh FOLDER MODEL.pml...
set -eu
folder=$1
shift
mkdir -p "$folder"

# Prints how the model fares without the step $2, which may be none.
verdict() (
    flags=
    for step in $steps; do
        flags="$flags -D$step=$([ "$step" = "$2" ] && echo 0 || echo 1)"
    done
    cd "$folder"
    # shellcheck disable=SC2086 # a list of flags
    spin $flags -a "$1" >&2
    cc -w -DSAFETY -o pan pan.c
    ./pan -n -m100000 -w22 >report
    if grep -q 'errors: 1' report; then
        sed -n 's/^pan:1: \(assertion violated\|invalid end state\).*/fails: \1/p' report
    elif grep -q 'errors: 0' report && ! grep -q 'too small\|not completed' report; then
        awk '/states, stored/ { print "holds in " $1 " states" }' report
    fi
)

expect() {
    found=$(verdict "$(realpath "$1")" "$2")
    echo "  MODEL   $(basename "$1")${2:+ without $2} $found"
    case $found in
    "$3"*) ;;
    *) echo "It should be that it $3. See $folder/report." >&2 && exit 1 ;;
    esac
}

for model; do
    steps=$(grep -o 'STEP_[A-Z_]*' "$model" | sort -u)
    expect "$model" '' holds
    for taken in $steps; do
        expect "$model" "$taken" fails
    done
done
