#!/usr/bin/env bash
# Starts a private daemon, and shows a model, a search and a steered solver. awk checks each result.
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

# Some locales would have it write decimal commas.
awk() {
    LC_ALL=C command awk "$@"
}

# Usage: check WHAT TOLERANCE FOUND EXPECTED, where the last two are files of numbers.
check() {
    if ! awk -v tolerance="$2" '
        FILENAME == ARGV[1] { for (i = 1; i <= NF; i++) found[++count] = $i; next }
        { for (i = 1; i <= NF; i++) if (found[++seen] !~ /^-?[0-9]/ || (found[seen] - $i) ^ 2 > tolerance ^ 2) wrong = 1 }
        END { exit wrong || !seen || seen != count }' "$3" "$4"; then
        echo "WRONG: the result differs from $1" >&2
        exit 1
    fi
    echo "Checked against $1."
}

# The rod after each batch of rounds: in place on a terminal, and only the last of them elsewhere.
play() {
    local frames=$1 frame picture=
    printf '$ gpucomm flag %s data_ready=N; gpucomm get rod --live --plot\n' "$job"
    for ((frame = 0; frame < frames; frame++)); do
        released=$((released + 10))
        gpucomm flag "$job" data_ready=$released
        gpucomm wait "$job" --round $released >/dev/null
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

say "1. A MODEL: a 2-256-1 network, whose weights are set so that it gives a vector's length."
echo "# 'gpucomm load model.onnx' makes such a program from a trained network, but needs Python."
# A hidden unit for each direction. Rows of weights are padded to 16 bytes.
awk 'BEGIN { for (i = 0; i < 256; i++) print cos(i * atan2(0, -1) / 128), sin(i * atan2(0, -1) / 128), 0, 0 }' >w1.txt
awk 'BEGIN { for (i = 0; i < 256; i++) print atan2(0, -1) / 256 }' >w2.txt
cat >length.json <<'END'
{"nodes": [{"op": "nn.dense", "args": {"x": "$x", "w": "w1", "bias": "b1", "activation": "relu", "y": "$hidden"}},
           {"op": "nn.dense", "args": {"x": "$hidden", "w": "w2", "bias": "b2", "y": "$y"}}],
 "outputs": ["y"]}
END
show gpucomm put w1 w1.txt
show gpucomm put w2 w2.txt --shape 1,256
show gpucomm create b1 256
show gpucomm create b2 1
show cat length.json
show gpucomm load length.json
printf '3 4\n-5 12\n8 -15\n' >vectors.txt
show cat vectors.txt
show gpucomm run length x=@vectors.txt | tee found
awk '{ print sqrt($1 * $1 + $2 * $2) }' vectors.txt >expected
check "Pythagoras" 0.002 found expected

say "2. A SEARCH: 20,000 random vectors of 32 numbers, each with a year."
awk 'BEGIN {
    for (row = 0; row < 20000; row++) {
        print 2000 + row % 25 >"years.txt"
        for (i = 1; i <= 32; i++) printf "%d%s", rand() * 100, i < 32 ? " " : "\n"
    }
}' >rows.txt
sed -n 1235p rows.txt >query.txt
show gpucomm index create papers 32 --metric l2 --field year
show gpucomm index add papers rows.txt --ids 0..19999 --field year=@years.txt
paste years.txt rows.txt | awk -v query="$(<query.txt)" 'BEGIN { split(query, q) } {
    distance = 0
    for (i = 1; i <= 32; i++) distance += ($(i + 1) - q[i]) ^ 2
    if ($1 >= 2005 && $1 <= 2009) print NR - 1, distance
}' | sort -k2,2n -k1,1n >ranking

say "The ids and squared distances of the three rows of 2005 to 2009 that are nearest to row 1234."
show gpucomm index search papers @query.txt -k 3 --where year=2005..2009 | tee found
sed -n 1,3p ranking >expected
check "a scan of every row" 0 found expected

say "Remove the best, and the next search knows."
show gpucomm index remove papers 1234
show gpucomm index search papers @query.txt -k 3 --where year=2005..2009 | tee found
sed -n 2,4p ranking >expected
check "a scan of every row" 0 found expected

say "3. A STEERED SOLVER: a rod of 200 cells, hot in the middle."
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
gpucomm get rod >found
awk '{ t[NR - 1] = $1 } END {
    for (step = 0; step < 7000; step++) {
        if (step == 3000) for (i = 35; i < 65; i++) t[i] = 20
        for (i = 1; i < 199; i++) change[i] = (step < 3000 ? 0.05 : 0.4) * (t[i - 1] - 2 * t[i] + t[i + 1])
        for (i = 1; i < 199; i++) t[i] += change[i]
    }
    for (i = 0; i < 200; i++) print t[i]
}' rod.txt >expected
check "the same 7,000 iterations in double precision" 0.002 found expected

kill "$daemon"
wait "$daemon"
daemon=
say "The daemon has stopped. docs/cli.md describes every command."
