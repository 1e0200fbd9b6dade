"""libgpucomm, through the C programs in tests/lib/. A scenario named own_* gets a daemon to itself."""

import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from support.daemon import BUILD, ROOT
from support.rpc import eventually
from support.scripted import CASES, GREETINGS, scripted

SCENARIOS = [
    (program, name)
    for program in ("calls", "transfers", "lanes", "indexes", "memory")
    for name in re.findall(r"SCENARIO\((\w+)\)", (ROOT / f"tests/lib/{program}.c").read_text())
]
SETTINGS = {
    "own_sending_without_receiving_never_deadlocks": {"user_unread_mib": 1},
    "own_transfers_work_when_no_region_is_to_be_had": {"user_pinned_mib": 4},
    "own_transfers_work_when_no_draft_is_to_be_had": {"user_device_mib": 17},
    "own_half_a_write_in_place_is_never_saved": {"user_device_mib": 24},
    "own_no_wake_up_is_lost": {"idle_park_ms": 2},
}
HEADER = ROOT / "client/lib/gpucomm.h"
DECLARED = set(re.findall(r"^(?!typedef)\w[\w *]*\b(gpucomm_\w+)\(", HEADER.read_text(), re.M))


def act(daemon, action):
    if action in ("kill", "restart") and daemon.process:
        daemon.kill()
    if action == "restart":
        daemon.start()
    elif action == "stop":
        daemon.stop()
    elif action == "freeze":
        daemon.signal(signal.SIGSTOP)
        eventually(lambda: ") T " in Path(f"/proc/{daemon.pid}/stat").read_text())
    elif action == "thaw":
        daemon.signal(signal.SIGCONT)
    else:
        assert action == "kill"


@pytest.mark.parametrize(("program", "name"), SCENARIOS)
def test_scenario(request, start_daemon, program, name):
    own = name.startswith("own_")
    daemon = start_daemon(**SETTINGS.get(name, {})) if own else request.getfixturevalue("daemon")
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(
        [BUILD / "tests/lib" / program, name], env=daemon.env, text=True, **pipes
    ) as process:
        try:
            for line in process.stdout:
                act(daemon, line.strip())
                print(file=process.stdin, flush=True)
            assert (process.stderr.read(), process.wait()) == ("", 0)
        finally:
            process.kill()


def two_pings(**variables):
    command = [BUILD / "tests/lib/strangers", "two_pings"]
    return subprocess.run(command, env={**os.environ, **variables}, capture_output=True, text=True)


@pytest.mark.host
@pytest.mark.parametrize("case", CASES)
def test_odd_replies_end_each_request_once(case):
    answer, expected = CASES[case]
    with scripted(answer) as path:
        done = two_pings(GPUCOMM_SOCKET=path)
    assert (done.stderr, done.returncode) == ("", 0)
    outcomes = done.stdout.splitlines()
    assert [outcome[: len(start)] for outcome, start in zip(outcomes, expected, strict=True)] == expected


@pytest.mark.host
@pytest.mark.parametrize("case", GREETINGS)
def test_opening_says_why_it_failed(case):
    greeting, expected = GREETINGS[case]
    with scripted(greeting=greeting) as path:
        assert f"latest error: {expected}" in two_pings(GPUCOMM_SOCKET=path).stderr


@pytest.mark.host
def test_a_long_path_is_refused_and_not_cut(tmp_path):
    assert "at most 107 bytes" in two_pings(GPUCOMM_SOCKET=str(tmp_path / ("x" * 108))).stderr


@pytest.mark.host
def test_the_users_socket_is_found(tmp_path):
    with scripted(CASES["out_of_order"][0]) as path:
        runtime = Path(path).parent
        (runtime / "gpucomm").mkdir()
        (runtime / "gpucomm/gpucomm.sock").symlink_to(path)
        assert two_pings(GPUCOMM_SOCKET="", XDG_RUNTIME_DIR=str(runtime)).stdout == "first\nsecond\n"


def symbols(*options):
    if not shutil.which("nm"):
        pytest.skip("needs nm")
    lines = subprocess.check_output(["nm", "-D", *options, BUILD / "libgpucomm.so.1"], text=True).splitlines()
    return {line.split()[-1].split("@")[0] for line in lines}


@pytest.mark.host
def test_exactly_the_headers_functions_are_exported():
    assert len(DECLARED) > 50
    assert symbols("--defined-only") - {"GPUCOMM_1", "GPUCOMM_1.1"} == DECLARED


@pytest.mark.host
def test_the_library_cannot_print_exit_or_raise():
    forbidden = re.compile(r"_*(v?[fd]?printf|f?puts|fwrite|perror|exit|abort|raise|kill|assert_fail)(_chk)?")
    assert not list(filter(forbidden.fullmatch, symbols("--undefined-only")))


@pytest.mark.host
def test_the_man_page_names_every_function():
    assert DECLARED <= set(re.findall(r"gpucomm_\w+", (ROOT / "client/lib/libgpucomm.3").read_text()))


@pytest.mark.host
@pytest.mark.parametrize("compiler", [["cc", "-xc", "-std=c99"], ["c++", "-xc++", "-std=c++11"]])
def test_the_header_stands_alone(compiler):
    if not shutil.which(compiler[0]):
        pytest.skip(f"needs {compiler[0]}")
    subprocess.run(
        [*compiler, "-Wall", "-Wextra", "-pedantic", "-Werror", "-fsyntax-only", HEADER], check=True
    )


@pytest.mark.host
def test_lint_finds_a_circle_of_objects(tmp_path):
    for name, used in ("ab", "bc", "ca"):
        source = f"void {used}(void); void {name}(void) {{ {used}(); }}"
        subprocess.run(["cc", "-xc", "-c", "-o", tmp_path / name, "-"], input=source, text=True, check=True)
    check = [sys.executable, ROOT / "tools/cycles.py"]
    subprocess.run([*check, "a", "b"], cwd=tmp_path, check=True)
    done = subprocess.run([*check, "a", "b", "c"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 1
    assert "c uses a of a" in done.stderr


def test_the_libuv_example(daemon):
    lines = subprocess.check_output([BUILD / "examples/event_loop"], text=True).splitlines()
    assert sorted(lines) == [f"request {a}: {a} {2 * a} {3 * a}" for a in range(1, 6)]
