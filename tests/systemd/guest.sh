#!/bin/sh
# Runs as root inside the guest that run.sh boots: installs the package and drives the service as its users would.
set -eu
export TERM=dumb
trap '[ $? = 0 ] || { echo "FAILED: $step"; journalctl --no-pager -n 60 -u "gpucommd*" -u "user@*"; }' EXIT

step() { step=$1 && echo "- $step"; }
property() { systemctl show --value --property "$1" "${2:-gpucommd}"; }
as() { user=$1 && shift && runuser -u "$user" -- "$@"; }
# prints PATTERN COMMAND...: the command succeeds, and its output less blanks matches.
prints() {
    pattern=$1 && shift
    output=$("$@") || return 1
    printf '%s' "$output" | tr -d ' \n' | grep -Eq -- "$pattern" || { echo "'$*' printed: $output" && return 1; }
}
fails() { ! "$@" 2>refusal; }
eventually() {
    tries=90
    until "$@" >/dev/null 2>&1; do
        tries=$((tries - 1)) && [ $tries -gt 0 ] || return 1
        sleep 1
    done
}
logged() { journalctl --no-pager -t gpucommd "$@" | grep -q gpucommd; }
replaced() { [ "$(property MainPID)" != "$1" ] && [ "$(property ActiveState)" = active ]; }
scales() { prints '\[2(\.0)?,4(\.0)?,6(\.0)?\]' "$@" run scale x=1,2,3 a=2 --json; }
kept_and_loaded() {
    prints '\[7(\.0)?,8(\.0)?\]' gpucomm get kept --json
    prints '\[4(\.0)?,9(\.0)?\]' gpucomm run square x=2,3 --json
}

step "the package installs and starts the service"
dpkg -i gpucommd.deb >/dev/null
[ "$(property ActiveState)" = active ]
property StatusText | grep -q cpu
[ "$(stat -c '%a %G' /run/gpucomm/gpucomm.sock)" = '660 gpucomm' ]
[ "$(stat -c %U "/proc/$(property MainPID)")" = gpucommd ]
[ "$(stat -c '%a %U' /var/lib/gpucommd)" = '700 gpucommd' ]

step "members of the group run jobs, and others cannot connect"
useradd --create-home --groups gpucomm member
useradd outsider
scales as member gpucomm
fails as outsider gpucomm ping
grep -qi 'permission\|gpucomm.*group\|group.*gpucomm' refusal

step "an op is compiled and loaded inside the sandbox, by an administrator only"
cat >square.cu <<'OP'
//: summary y = x x
//: in x f32 [*n] each
//: out y f32 [*n] each
//: step apply over n by 16384
OP_STEP(apply)
{
    OP_EACH(i, tile->begin, tile->end)
        op->y[i] = op->x[i] * op->x[i];
}
OP
printf 'compile_timeout_ms = 120000\ntile_timeout_ms = 20000\n' >>/etc/gpucommd.conf # emulation is slow
systemctl reload gpucommd
fails as member gpucomm load square.cu
grep -q DENIED refusal
gpucomm load square.cu
printf '7\n8\n' | gpucomm put kept - --keep
kept_and_loaded

step "a reload applies a good file and refuses a bad one"
pid=$(property MainPID)
echo 'user_jobs = 123' >>/etc/gpucommd.conf
systemctl reload gpucommd
eventually prints '"user_jobs":123' gpucomm status --json
echo 'user_jobs = many' >>/etc/gpucommd.conf
fails systemctl reload gpucommd
eventually logged --priority err --grep "gpucommd.conf:$(wc -l </etc/gpucommd.conf): user_jobs"
prints '"user_jobs":123' gpucomm status --json

step "a crash in an op is recovered from in place, though the file is still bad"
sed 's/op->y\[i\] = .*/__builtin_trap();/' square.cu >crash.cu
gpucomm load crash.cu
gpucomm save kept
fails gpucomm run crash x=1,2
grep -q DEVICE_FAULT refusal
eventually gpucomm ping
kept_and_loaded
[ "$(property MainPID)" = "$pid" ] && [ "$(property NRestarts)" = 0 ] || exit 1
eventually logged GPUCOMM_OP=crash
sed -i '$d' /etc/gpucommd.conf

step "a restart keeps buffers and ops"
systemctl restart gpucommd
kept_and_loaded

step "systemd replaces a killed daemon, and a client that comes meanwhile waits"
pid=$(property MainPID)
kill -KILL "$pid"
eventually test ! -e "/proc/$pid"
kept_and_loaded
eventually replaced "$pid"

step "the watchdog leaves an idle daemon alone, and replaces a frozen one"
mkdir -p /etc/systemd/system/gpucommd.service.d
printf '[Service]\nWatchdogSec=6\nTimeoutAbortSec=1\n' >/etc/systemd/system/gpucommd.service.d/quick.conf
systemctl daemon-reload
systemctl restart gpucommd
pid=$(property MainPID)
sleep 13
[ "$(property MainPID)" = "$pid" ]
kill -STOP "$pid"
eventually replaced "$pid"
scales gpucomm

step "a stop is clean, and the next client starts the service through its socket"
gpucomm submit iota y=kept --endless >/dev/null
systemctl stop gpucommd 2>/dev/null
[ "$(property Result) $(property ExecMainStatus) $(property ActiveState)" = 'success 0 inactive' ]
scales gpucomm

step "an instance has a socket and a state of its own"
systemctl start gpucommd@1
scales as member gpucomm --socket /run/gpucomm/gpucomm-1.sock
fails gpucomm --socket /run/gpucomm/gpucomm-1.sock get kept
grep -q NOT_FOUND refusal
[ -d /var/lib/gpucommd-1 ]

step "MPS is off until it is enabled; then the sandbox reaches its pipes, and it quits after the daemons"
[ "$(property UnitFileState gpucommd-mps) $(property ActiveState gpucommd-mps)" = 'disabled inactive' ]
cat >/usr/local/bin/nvidia-cuda-mps-control <<'MOCK'
#!/bin/sh
if [ "${1:-}" = -d ]; then
    sleep 9999 &
    echo $! >"${CUDA_MPS_PIPE_DIRECTORY:-/tmp}/control"
    chmod 666 "${CUDA_MPS_PIPE_DIRECTORY:-/tmp}/control"
else
    echo "$(cat) with $(cat /proc/[0-9]*/comm | grep -cx gpucommd) daemons" >"/tmp/quit-$(id -un)"
    kill "$(cat "${CUDA_MPS_PIPE_DIRECTORY:-/tmp}/control")"
fi
MOCK
chmod 755 /usr/local/bin/nvidia-cuda-mps-control
systemctl --quiet enable gpucommd-mps
for unit in gpucommd gpucommd@1; do
    property Requires $unit | grep -q gpucommd-mps
    systemctl restart $unit
    pid=$(property MainPID $unit)
    grep -qzx CUDA_MPS_PIPE_DIRECTORY=/run/nvidia-mps "/proc/$pid/environ"
    nsenter --target "$pid" --mount --setuid "$(id -u gpucommd)" test -w /run/nvidia-mps/control
done
systemctl --quiet disable gpucommd-mps --no-reload
systemctl stop gpucommd-mps
prints quitwith0daemons cat /tmp/quit-root

step "the loop alone runs in real time, with the sandbox as it is"
printf '[Service]\nCPUAffinity=0 1\nCPUSchedulingPolicy=fifo\nCPUSchedulingPriority=50\nCPUSchedulingResetOnFork=yes\n' \
    >/etc/systemd/system/gpucommd.service.d/quick.conf
systemctl daemon-reload
systemctl start gpucommd gpucommd@1
scales gpucomm
[ "$(chrt --all-tasks --pid "$(property MainPID)" | grep -c SCHED_FIFO)" = 1 ]

step "a user runs a daemon of their own, under MPS"
loginctl enable-linger member
runtime=XDG_RUNTIME_DIR=/run/user/$(id -u member)
eventually as member env "$runtime" systemctl --user enable gpucommd-mps
as member env "$runtime" systemctl --user start gpucommd
prints "\"pid\":$(as member env "$runtime" systemctl --user show --value --property MainPID gpucommd)[,}]" \
    as member env "$runtime" gpucomm status --json
scales as member env "$runtime" gpucomm
[ -d /home/member/.local/state/gpucommd ]
as member env "$runtime" systemctl --user stop gpucommd.socket gpucommd-mps
prints quitwith2daemons cat /tmp/quit-member # the system's two

step "the sandbox"
systemd-analyze security --no-pager --threshold=20 gpucommd >report
tail -n 1 report

step "purging the package stops everything and leaves the users' data"
dpkg --purge gpucommd >/dev/null 2>&1
[ "$(property ActiveState) $(property ActiveState gpucommd@1)" = 'inactive inactive' ]
[ -z "$(ls /run/gpucomm)" ]
find /var/lib/gpucommd -name '*.npy' | grep -q kept

echo 'All passed'
