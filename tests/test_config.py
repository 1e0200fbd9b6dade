"""The daemon's settings: the file as people really save it, flags, defaults and reloading."""

import os
import random
import re
import signal
import subprocess

import pytest

from support.daemon import ROOT
from support.rpc import eventually

pytestmark = pytest.mark.host

NOBODY = 65534


@pytest.fixture
def check(build, tmp_path):
    """Runs `gpucommd --check`, which starts nothing, on a file with these bytes."""

    def run(content=b"", *flags, env=None, user=None):
        path = tmp_path / "test.conf"
        path.write_bytes(content)
        # Another user may be unable to reach the build folder by its name.
        with (build / "gpucommd").open("rb") as program:
            return subprocess.run(
                ["gpucommd", "--check", "--config", os.devnull if user else path, *flags],
                executable=f"/proc/self/fd/{program.fileno()}",
                pass_fds=[program.fileno()],
                capture_output=True,
                text=True,
                env=env,
                user=user,
            )

    return run


def settings(result):
    assert (result.returncode, result.stderr) == (0, "")
    return dict(line.split(" = ", 1) for line in result.stdout.splitlines())


def refusal(result):
    assert (result.returncode, result.stdout) == (2, "")
    assert result.stderr.count("\n") == 1
    return result.stderr


@pytest.mark.parametrize(
    "content",
    [
        b"user_jobs = 77\nidle_park_ms = never\n",
        b"user_jobs=77\nidle_park_ms=never",
        b"\xef\xbb\xbfuser_jobs = 77\r\nidle_park_ms = never\r\n",
        b"\xef\xbb\xbf# a comment\r\n\r\nuser_jobs = 77\r\nidle_park_ms = never",
        b"user_jobs = 77\n   idle_park_ms\t=\tnever  \n",
        b"user_jobs = 77 # was 5\nidle_park_ms = never\t; it's a dedicated card\n",
        b"user_jobs = \"77\"\nidle_park_ms = 'never'\n",
        b"[gpucommd]\nuser-jobs: 077\nidle-park-ms: Never\n",
        b"#" + b" user_lanes = 1" * 200 + b"\nuser_jobs = 5\nuser_jobs = 77\nidle_park_ms = never\n",
        b"# caf\xe9\nuser_jobs = 77\nidle_park_ms = never\n",
    ],
    ids=range(10),
)
def test_a_file_as_typed_reads_like_a_clean_one(check, content):
    assert settings(check(content)) == {**settings(check()), "user_jobs": "77", "idle_park_ms": "never"}


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b"user_job = 5", "unknown key 'user_job'"),
        (b"user_jobs = 0", "user_jobs: takes a whole number from 1"),
        (b"user_jobs = -1", "not '-1'"),
        (b"user_jobs = never", "not 'never'"),
        (b"user_jobs =", "not ''"),
        (b"user_jobs = 1,000", "not '1,000'"),
        (b"user_jobs = 99999999999999999999999", "to 2147483647"),
        (b"idle_park_ms = 2s", "or 'never', not '2s'"),
        (b"socket_mode = 0668", "octal"),
        (b"backend = opencl", "auto|cuda|cpu"),
        (b"admin_group = no-such-group", "no group named 'no-such-group'"),
        (b"state_dir =", "takes a path"),
        (b"state_dir = ~/state", "'~' is not expanded"),
        (b'state_dir = "/srv/state', "quote is not closed"),
        (b"state_dir = /" + b"x" * 300, "at most 198 bytes"),
        (b"#" + b"x" * 10000, "too long"),
        (b"user_jobs 5", "expected 'key = value'"),
        (b"user_jobs = 5\ruser_lanes = 5", "carriage return"),
        ("user_jobs = 5".encode("utf-16"), "UTF-16"),
        (b"\x1b[2J\xc2\x9b = 1", r"'\x1b[2J\xc2\x9b'"),
    ],
    ids=range(20),
)
def test_a_bad_line_is_named_with_its_cause(check, line, cause):
    message = refusal(check(b"# first\n\n" + line + b"\nalso = bad\n"))
    assert "test.conf:3: " in message
    assert cause in message


@pytest.mark.parametrize(
    ("typed", "shown"), [("4", "4"), ("1%", "1%"), ("25 %", "25%"), ('"100%"', "100%"), ("Auto", "auto")]
)
def test_the_workers_size_is_a_count_or_a_percentage(check, typed, shown):
    assert settings(check(f"worker_sms = {typed}\n".encode()))["worker_sms"] == shown


@pytest.mark.parametrize("typed", ["0", "3", "1025", "0%", "101%", "-5%", "12.5%", "%", "5%%", "", "all"])
def test_any_other_size_is_refused(check, typed):
    assert f"1% to 100% or 'auto', not '{typed}'" in refusal(check(b"", "--worker-sms", typed))


def test_a_key_under_another_section_is_not_ignored(check):
    assert "test.conf:2: user_jobs is under [limits]" in refusal(check(b"[limits]\nuser_jobs = 5\n"))


def test_a_comment_sign_inside_a_value_is_kept(check):
    found = settings(check(b'state_dir = /srv/a#b;c\ncache_dir = "/srv/a #b" # comment\n'))
    assert (found["state_dir"], found["cache_dir"]) == ("/srv/a#b;c", "/srv/a #b")


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--nope"], "unknown option '--nope'"),
        (["-xy"], "unknown option '-xy'"),
        (["--device"], "missing after '--device'"),
        (["--spin-us", "soon"], "--spin-us: takes a whole number"),
        (["start"], "unexpected argument 'start'"),
        (["--config", "/nonexistent/a.conf"], "/nonexistent/a.conf: No such file"),
        (["--config", "/"], "Is a directory"),
    ],
)
def test_a_bad_flag_is_named(check, flags, cause):
    assert cause in refusal(check(b"", *flags))


def test_flags_override_the_file_which_overrides_the_defaults(check):
    defaults = settings(check())
    numeric = [key for key, value in defaults.items() if value.isdigit() and key != "socket_mode"]
    generator = random.Random(1)
    for _ in range(20):
        in_file, in_flags = (
            {key: str(generator.randint(1, 1000)) for key in generator.sample(numeric, 8)} for _ in range(2)
        )
        content = "".join(f"{key} = {value}\n" for key, value in in_file.items()).encode()
        flags = [f"--{key.replace('_', '-')}={value}" for key, value in in_flags.items()]
        assert settings(check(content, *flags)) == {**defaults, **in_file, **in_flags}


def paths(result):
    found = settings(result)
    return found["socket"], found["state_dir"], found["cache_dir"]


def test_default_paths_suit_whoever_runs_the_daemon(check, root):
    home = {"HOME": "/home/u", "XDG_RUNTIME_DIR": "/run/user/7"}
    system = "/run/gpucomm/gpucomm.sock"
    assert paths(check(env=home)) == (system, "/var/lib/gpucommd", "/var/cache/gpucommd")
    assert paths(check(env=home, user=NOBODY)) == (
        "/run/user/7/gpucomm/gpucomm.sock",
        "/home/u/.local/state/gpucommd",
        "/home/u/.cache/gpucommd",
    )
    xdg = {**home, "XDG_STATE_HOME": "/s", "XDG_CACHE_HOME": "/c", "GPUCOMM_SOCKET": "/mine"}
    assert paths(check(env=xdg, user=NOBODY)) == ("/mine", "/s/gpucommd", "/c/gpucommd")
    unit = {"HOME": "/home/u", "STATE_DIRECTORY": "/s", "CACHE_DIRECTORY": "/c"}
    assert paths(check(env=unit, user=NOBODY)) == (system, "/s", "/c")
    assert paths(check(b"state_dir = /srv/g", env=home)) == (system, "/srv/g", "/srv/g/cache")


def test_the_shipped_file_and_the_man_page_give_every_default(check):
    shipped = (ROOT / "etc/gpucommd.conf").read_bytes()
    assert settings(check(shipped)) == settings(check())

    paths_aside = {"socket": "", "state_dir": "", "cache_dir": ""}
    defaults = {**settings(check()), **paths_aside}
    uncommented = dict(re.findall(r"^#(\w+) = ?(.*)", shipped.decode(), re.MULTILINE))
    assert {**uncommented, **paths_aside} == defaults

    page = (ROOT / "daemon/man/gpucommd.conf.5").read_text()
    assert dict(re.findall(r'^\.T[PQ]\n\.BR? (\w+)(?: " \((.*)\)")?$', page, re.MULTILINE)) == defaults


def limit(client, name):
    return client.call("status")["limits"][name]


def test_a_reload_applies_the_file_under_the_same_flags(start_daemon, tmp_path):
    path = tmp_path / "test.conf"
    path.write_text("user_jobs = 11\nended_jobs = 12\n")
    daemon = start_daemon(config=path, user_lanes=3)
    client = daemon.connect()
    assert limit(client, "user_jobs") == 11

    path.write_text("user_jobs = 22\nuser_lanes = 9\nsocket_mode = 0600\n")
    daemon.signal(signal.SIGHUP)
    eventually(lambda: limit(client, "user_jobs") == 22)
    assert (limit(client, "user_lanes"), limit(client, "ended_jobs")) == (3, 4096)
    assert "socket_mode has changed, which takes a restart" in daemon.log


def test_a_bad_reload_changes_nothing(start_daemon, tmp_path):
    path = tmp_path / "test.conf"
    path.write_text("user_jobs = 11\n")
    daemon = start_daemon(config=path)
    path.write_text("user_jobs = 22\nspin_us = soon\n")
    daemon.signal(signal.SIGHUP)
    eventually(lambda: f"{path}:2: spin_us" in daemon.log)
    assert limit(daemon.connect(), "user_jobs") == 11
