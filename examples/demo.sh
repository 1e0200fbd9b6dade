#!/usr/bin/env bash
# Starts a private daemon, diffuses heat along a rod, and shows, steers, feeds and stops the job while it runs.
# Usage: examples/demo.sh [BUILD_FOLDER]
set -euo pipefail

build=${1:-${GPUCOMM_BUILD:-$(dirname "$0")/../build}}
PATH=$(realpath -m "$build"):$PATH # an installed copy finds the programs further on
folder=$(mktemp -d /tmp/gpucomm-demo.XXXXXX) # a socket's path must be short
export GPUCOMM_SOCKET=$folder/socket
daemon=

clean_up() {
    if [ -n "$daemon" ] && kill "$daemon" 2>/dev/null; then
        wait "$daemon" || true
    fi
    rm -rf "$folder"
}
trap clean_up EXIT

say() {
    printf '\n# %s\n' "$*"
}

show() {
    printf '$ %s\n' "$*" >&2
    "$@"
}

# The rod after each batch of rounds: in place on a terminal, and only the last of them elsewhere.
play() {
    local frames=$1 frame picture=
    printf '$ gpucomm flag %s data_ready=N; gpucomm get rod --live --plot\n' "$job"
    for ((frame = 0; frame < frames; frame++)); do
        released=$((released + 10))
        gpucomm flag "$job" data_ready=$released
        if [ -t 1 ]; then
            gpucomm get rod --live --plot >"$folder/picture"
            [ -z "$picture" ] || printf '\033[%dF\033[J' "$(wc -l <<<"$picture")"
            picture=$(<"$folder/picture")
            printf '%s\n' "$picture"
            sleep 0.06
        fi
    done
    [ -t 1 ] || gpucomm get rod --live --plot
}

say "A private daemon. It takes the GPU if there is one."
cd "$folder"
gpucommd --config /dev/null --socket "$GPUCOMM_SOCKET" --state-dir state --cache-dir cache \
    --backend "${GPUCOMM_BACKEND:-auto}" 2>log &
daemon=$!
until gpucomm ping >/dev/null 2>&1; do
    if ! kill -0 "$daemon" 2>/dev/null; then
        cat log >&2
        exit 1
    fi
    sleep 0.05
done
show gpucomm status

say "A small job, answered by the worker that is already running."
show gpucomm run scale x=1,2,3 a=2

say "A rod of 200 cells, hot in the middle."
for ((cell = 0; cell < 200; cell++)); do
    echo $((cell >= 100 && cell <= 120 ? 20 : 0))
done >rod.txt
show gpucomm put rod rod.txt
show gpucomm get rod --plot

say "An endless diffusion job. It is gated, so that it runs no faster than the eye can follow."
job=$(show gpucomm submit heat t=rod alpha=0.05 iterations=10 --endless --gated)
echo "$job"
released=0
play 30

say "Heat another spot and raise alpha, without stopping the job."
printf '20\n%.0s' {1..30} >spot.txt
show gpucomm put rod spot.txt --live --offset 35
show gpucomm flag "$job" alpha=0.4
play 40
show gpucomm progress "$job"

say "Stop it. The rod stays on the card for the next job."
show gpucomm flag "$job" stop=1
show gpucomm wait "$job"
show gpucomm run reduce x=rod

kill "$daemon"
wait "$daemon"
daemon=
say "The daemon has stopped. docs/cli.md describes every command."
