"""The verbs of gpucomm, its exit codes, and what it does on a terminal."""

import json
import os
import re
import signal
import subprocess
import termios
from pathlib import Path

import numpy as np
import pytest

from support.daemon import ROOT
from support.rpc import ENDED, eventually

pytest_plugins = ["support.cli"]

LONG = 10**12  # rounds that outlast any test
TRIPLE = """//: summary y = 3 x, "é"
//: in x f32 [*n] each
//: out y f32 [*n] each
//: step apply over n by 1024
OP_STEP(apply)
{
    OP_EACH(i, tile->begin, tile->end)
        op->y[i] = 3 * op->x[i];
}
"""


def unfinished(client):
    return [job for job in client.call("job.list") if job["state"] not in ENDED]


@pytest.mark.host
@pytest.mark.parametrize(
    ("line", "saying"),
    [
        ("frobnicate", "no verb 'frobnicate'"),
        ("put a", "usage: gpucomm put NAME FILE"),
        ("ping now", "usage"),
        ("ping --fast", "unknown option --fast"),
        ("get a --keep", "get has no option --keep"),
        ("get a -o", "needs a value"),
        ("run scale --endless", "run has no option --endless"),
        ("submit scale --endless --rounds 2", "not both"),
        ("run scale --rounds 0", "from 1"),
        ("run scale --priority urgent", "high|normal|low"),
        ("run scale x", "NAME=VALUE"),
        ("run scale a=1 a=2", "twice"),
        ("wait 1 --timeout soon", "500ms"),
        ("wait one", "not a job"),
        ("flag 1 alpha", "needs a value"),
        ("create a f31 3", "'f31'"),
        ("create a float32 3", "f16, f32 or f64"),
        ("create a", "needs a shape"),
        ("put a absent.csv", "absent.csv: No such file"),
        ("put a .", "Is a directory"),
        ("load absent.cu", "No such file"),
    ],
)
def test_wrong_usage_exits_with_2_and_needs_no_daemon(offline_cli, line, saying):
    offline_cli.fails(2, *line.split(), saying=saying)


@pytest.mark.host
def test_an_absent_daemon_exits_with_3_and_names_the_socket(offline_cli):
    offline_cli.fails(3, saying=os.environ["GPUCOMM_SOCKET"])
    offline_cli.fails(3, "--socket", "elsewhere", "run", "scale", "x=1", saying="elsewhere")


@pytest.mark.host
def test_help_the_man_page_and_the_manual_cover_the_same_ground(offline_cli):
    page = (ROOT / "client/cli/gpucomm.1").read_text().replace("\\-", "-")
    manual = (ROOT / "docs/cli.md").read_text()
    verbs = re.findall(r"^  ([a-z]+(?: [a-z]+)?) ", offline_cli("--help"), re.MULTILINE)
    names = "".join(re.findall(r"^\|[^|]*", manual.split("| exit code")[0], re.MULTILINE))
    assert sorted(verbs) == sorted(re.findall(r"`([a-z]+(?: [a-z]+)?)[ `]", names))
    options = {"--version"}
    for verb in verbs:
        assert re.search(rf'^\.B[IR]? (.*")?{verb}\b', page, re.MULTILINE)
        text = offline_cli(*verb.split(), "--help")
        assert text == offline_cli("help", *verb.split())
        options.update(re.findall(r"--[a-z-]+", text))
    assert options == set(re.findall(r"--[a-z-]+", page))
    assert options >= set(re.findall(r"--[a-z][a-z-]+", manual))


def test_run_takes_lists_files_and_buffers(cli, client):
    np.save("x.npy", np.array([[1.0, 2.0], [3.0, 4.5]]))
    client.put("b", np.array([5, 6], "f4"))
    assert cli("run", "scale", "x=1,2,3", "a=2") == "2\n4\n6\n"
    assert cli("run", "scale", "x=-4", "a=-0.5") == "2\n"
    assert cli("run", "scale", "x=@x.npy", "a=2") == "2 4\n6 9\n"
    assert cli("run", "scale", "x=@-", stdin=b"v\n0.1\n") == "0.1\n"
    assert cli("run", "axpy", "x=b", "y=1,1", "--rounds", 3) == "16\n19\n"
    assert cli("run", "scale", "x=b", "y=b", "a=2") == ""
    assert client.get("b").tolist() == [10, 12]
    for text in ("1,2;3,4", "[[1, 2], [3, 4]]"):
        assert cli.json("run", "scale", f"x={text}")["outputs"] == {"y": [[1, 2], [3, 4]]}
    assert cli("run", "popcount", "x=0xffffffff,1", "mask=0xff") == "total: 9\nunion: 8\n"
    assert cli.json("run", "reduce", "x=16777217,2", "--dtype", "i32")["outputs"]["sum"] == 16777219
    np.save("ids.npy", np.array([16777217, 2]))
    assert cli.json("run", "reduce", "x=@ids.npy")["outputs"]["sum"] == 16777219


def test_a_file_beyond_one_message_travels_in_a_temp_buffer(cli, client):
    array = np.arange(17_000_000, dtype="u4")
    np.save("big.npy", array)
    assert cli.json("run", "reduce", "x=@big.npy")["outputs"]["sum"] == int(array.sum(dtype="u8"))
    eventually(lambda: client.call("buffer.list") == [])
    cli.fails(1, "submit", "reduce", "x=@big.npy", saying=["LIMIT", "gpucomm put"])


def test_outputs_go_to_files_and_none_is_lost(cli):
    knn = ("run", "knn", "data=0,0;5,5;1,1", "query=1,1", "k=2", "metric=l2")
    assert cli(*knn) == "ids: 2 0\nscores: 0 2\n"
    assert cli(*knn, "-o", "ids=ids.npy") == "scores: 0 2\n"
    assert np.load("ids.npy").tolist() == [2, 0]
    done = cli.attempt(*knn, "-o", "both.npy")
    assert (done.returncode, done.out) == (2, "ids: 2 0\nscores: 0 2\n")
    assert "ids scores" in done.err
    assert cli("run", "scale", "x=1,2;3,4", "-o", "y.csv") == ""
    assert Path("y.csv").read_text() == "1,2\n3,4\n"
    assert sorted(os.listdir()) == ["ids.npy", "y.csv"]


@pytest.mark.host
def test_a_refusal_exits_with_1_and_says_what_to_do(cli, client):
    client.put("doubles", np.ones(3))
    Path("q.csv").write_text("1\n")
    cli.fails(1, "run", "scale", "x=doubles", saying=["BAD_ARGUMENT", "--dtype f32"])
    cli.fails(1, "run", "scale", "x=q.csv", saying=["NOT_FOUND", "x=@q.csv"])
    cli.fails(1, "run", "scale", "x=1", "b=2", saying=["BAD_ARGUMENT", "usage: scale"])
    cli.fails(1, "run", "scael", "x=1,2", saying=["scael", "gpucomm ops"])
    cli.fails(2, "run", "scale", "x=1,,2", saying="x: a number is missing")
    cli.fails(2, "run", "scale", "x=1,2;3", saying="one length")
    cli.fails(2, "run", "popcount", "x=1.5", saying="does not fit u32")
    cli.fails(1, "get", "absent", "--json", saying="NOT_FOUND")
    assert "\x1b" not in cli.fails(1, "rm", b"\x1b[2J\n\x9b\xff")


def test_put_writes_in_place_or_says_why_not(cli, client):
    cli("put", "a", "-", "--keep", stdin=b"1 2\n3 4\n")
    cli("put", "a", "-", stdin=b"5 6\n7 8\n")
    cli.fails(1, "put", "a", "-", stdin=b"1 2 3", saying=["EXISTS", "[2, 2]", "[3]", "--replace"])
    cli.fails(1, "put", "a", "-", stdin=b"1 2 3 4", saying="--shape '[2, 2]'")
    cli.fails(1, "put", "a", "-", "--dtype", "i32", stdin=b"1 2\n3 4", saying="--dtype f32")
    cli.fails(1, "put", "a", "-", "--shared", stdin=b"1 2\n3 4", saying="without --shared")
    cli("put", "a", "-", "--offset", 1, "--keep", stdin=b"0.5 9")
    assert cli("get", "a") == "5 0.5\n9 8\n"
    assert cli("get", "a", "--offset", 1, "--count", 2) == "0.5\n9\n"
    cli.fails(1, "get", "a", "--offset", 3, "--count", 2, saying="4 elements")
    assert client.call("buffer.list")[0]["unsaved"]
    cli("save", "a")
    assert not client.call("buffer.list")[0]["unsaved"]


@pytest.mark.host
def test_buffers_are_made_listed_and_removed(cli, client):
    cli("create", "a", "u8", "2x512", "--shared")
    cli("create", "b", "--shape", "3", "--dtype", "i64")
    assert cli.json("buffers") == client.call("buffer.list")
    assert re.search(r"^a +u8 +\[2, 512\] +1 KiB +\S+ +shared$", cli("buffers"), re.MULTILINE)
    assert cli("get", "b") == "0\n0\n0\n"
    cli.fails(1, "rm", "a", "absent", "b", saying="absent")
    assert client.call("buffer.list") == []


def test_a_job_is_fed_watched_steered_and_stopped(cli):
    cli("create", "y", 2)
    cli("put", "x", "-", stdin=b"1 2")
    job = int(cli("submit", "axpy", "x=x", "y=y", "--endless", "--gated"))
    cli.fails(1, "get", "y", saying=["BUSY", str(job), "give --live"])
    cli.fails(4, "wait", job, "--timeout", "20ms", saying="TIMEOUT")
    cli("flag", job, "data_ready=2")
    assert cli.json("wait", job, "--round", 2)["round"] == 2
    assert cli.json("get", "y", "--live") == {"data": [2, 4], "round": 2}
    cli("put", "x", "-", "--live", stdin=b"10 20")
    cli("flag", job, "a=0.1", "data_ready=3")
    assert cli("get", "y", "--live") == "3\n6\n"
    assert "args: a=0.1\n" in cli("progress", job)
    assert re.search(rf"^{job} +axpy +\S+ +waiting +3 ", cli("jobs"), re.MULTILINE)
    cli("flag", job, "stop")
    assert cli("wait", job) == ""
    assert cli.json("progress", job)["state"] == "done"


def test_a_job_s_fate_is_the_exit_code(cli):
    job = int(cli("submit", "reduce", "x=1,2"))
    assert cli("wait", job) == "sum: 3\nmin: 1\nmax: 2\n"
    assert "done [####################] 100%" in cli("progress", job, "--follow")
    cli.fails(4, "run", "scale", "x=1", "--rounds", LONG, "--timeout", "20ms", saying="TIMEOUT")
    cli.fails(
        4, "wait", cli("submit", "scale", "x=1", "--endless", "--timeout", "20ms").strip(), saying="TIMEOUT"
    )
    job = int(cli("submit", "scale", "x=1", "--endless"))
    done = cli.attempt("progress", job, "--follow", "--json", "--interval", "10ms", "--timeout", "100ms")
    assert done.returncode == 4
    assert {json.loads(line)["job"] for line in done.out.splitlines()} == {job}
    assert "cancelled" in cli("cancel", job)
    cli.fails(1, "wait", job, saying="CANCELLED")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_ending_run_cancels_its_job(cli, client, number):
    with cli.start("run", "scale", "x=1", "--rounds", LONG) as process:
        (job,) = eventually(lambda: unfinished(client))
        process.send_signal(number)
        assert process.wait() == -number
    assert client.call("wait", job=job["job"])["state"] == "cancelled"


def test_a_terminal_shows_what_is_awaited_and_ctrl_c_leaves_the_job(cli, client):
    client.create("y", "f32", 4)
    job = client.submit("iota", {"y": "y"}, rounds=LONG)
    for words, shown in (
        (
            ["progress", job, "--follow"],
            rf"job {job}: iota running \[\.+\] +0% round \d+/{LONG}, .*/s, .* left",
        ),
        (["wait", job], rf"job {job}: iota running \["),
        (["get", "y"], rf"waiting for job {job}, which uses y: iota running"),
    ):
        with cli.on_terminal(*words) as terminal:
            while not re.search(shown, terminal.expect("\x1b[K")):
                pass
            terminal.process.send_signal(signal.SIGINT)
            assert terminal.process.wait() == -signal.SIGINT
    with cli.on_terminal("run", "reduce", "x=y") as terminal:
        terminal.expect(f"reduce queued [....................]   0%, behind job {job} (iota)")
    with cli.start("get", "y") as process:
        assert process.stderr.readline().decode().startswith(f"gpucomm: waiting for job {job}, which uses y")
        client.flag(job, stop=1)
        assert process.communicate() == (b"0\n1\n2\n3\n", b"")
    assert client.call("progress", job=job)["state"] == "done"


@pytest.mark.host
def test_a_long_transfer_draws_a_bar_and_ctrl_c_leaves_no_file(cli, client):
    client.create("thirds", "f32", 30_000_000)
    client.run("fill", y="thirds", value=1 / 3)
    with cli.on_terminal("get", "thirds", "-o", "thirds.csv") as terminal:
        assert re.search(r"get thirds \[[#.]{20}\] +\d+%, .*B/s, $", terminal.expect("B/s, "))
        terminal.process.send_signal(signal.SIGINT)
        assert terminal.process.wait() == -signal.SIGINT
    assert os.listdir() == []


@pytest.mark.cpu
def test_a_daemon_that_hangs_or_dies_is_reported(offline_cli, start_daemon):
    daemon = start_daemon()
    job = daemon.connect().submit("scale", {"x": [1]}, gated=True)
    with offline_cli.start("progress", job, "--follow", env=daemon.env) as process:
        process.stdout.readline()
        daemon.signal(signal.SIGSTOP)
        offline_cli.fails(4, "ping", "--timeout", "50ms", env=daemon.env, saying="TIMEOUT")
        daemon.kill()
        assert process.wait() == 3


@pytest.mark.host
def test_plots_show_where_the_values_are(cli, client):
    ascii_only = {**os.environ, "LC_ALL": "C"}
    spike = np.zeros(67_000, "f4")
    spike[[30_000, 5]] = 8, np.nan
    client.put("spike", spike)
    lines = cli("get", "spike", "--plot", env=ascii_only).splitlines()
    assert lines[1] == f"{8:>10} |" + " " * 30 + ":" + " " * 36
    assert lines[-1].strip() == "min 0, mean 0.000119405, max 8; 1 not finite"
    rows = cli("run", "scale", "x=0,9;9,0", "--plot").splitlines()
    assert [row[12:] for row in rows[:2]] == [" " * 34 + "@" * 33, "@" * 34 + " " * 33]
    job = client.submit("iota", {"y": "spike"}, rounds=-1)
    with cli.on_terminal("get", "spike", "--plot", "--follow") as terminal:
        terminal.expect("spike, round")
        terminal.expect("spike, round")
        client.flag(job, stop=1)
        terminal.expect(f"spike, round {client.call('wait', job=job)['round']}\r\n")
        assert terminal.process.wait() == 0


def test_an_op_is_loaded_listed_and_unloaded(cli):
    Path("triple.cu").write_text(TRIPLE)
    Path("broken.cu").write_text(TRIPLE.replace("3 * op", "oops /* \x1b[2J */ * op"))
    assert cli("load", "triple.cu") == "triple\n"
    assert cli("run", "triple", "x=1,2") == "3\n6\n"
    assert cli("ops", "triple").startswith("triple x=<")
    assert "(loaded)" in cli("ops")
    assert cli.json("ops", "triple")["summary"].endswith('"é"')
    assert "\x1b" not in cli.fails(1, "load", "broken.cu", saying=["COMPILE", "broken.cu", "oops"])
    cli("unload", "triple")
    cli.fails(1, "ops", "triple", saying="NOT_FOUND")


def test_ended_jobs_are_left_out_on_request_and_by_top(cli, client):
    ended = client.call("run", op="scale", args={"x": [1]})["job"]
    waiting = client.submit("scale", {"x": [1]}, gated=True)
    assert [entry["job"] for entry in cli.json("jobs")][-2:] == [ended, waiting]
    assert [entry["job"] for entry in cli.json("jobs", "--unfinished")] == [waiting]
    assert [entry["job"] for entry in cli.json("top", "--once")["jobs"]] == [waiting]


def test_status_and_top_show_the_daemon(cli, client, daemon, backend):
    assert cli("ping") == "pong\n"
    assert cli.json("status")["epoch"] == client.call("status")["epoch"]
    assert re.search(rf"socket +{daemon.socket}\n.*pid {daemon.pid}.*\nbackend +{backend}", cli())
    job = client.submit("scale", {"x": [1]}, gated=True)
    assert re.search(rf"^submit .*^{job} +scale", cli("top"), re.MULTILINE | re.DOTALL)
    with cli.on_terminal("top", "--interval", "20ms") as terminal:
        terminal.expect(str(job))
        terminal.expect(str(job))
        os.write(terminal.ours, b"q")
        terminal.expect("\x1b[?1049l")
        assert terminal.process.wait() == 0
        assert termios.tcgetattr(terminal.theirs)[3] & termios.ECHO


@pytest.mark.host
def test_metrics_parse_as_prometheus_text_and_match_status(cli, client):
    parser = pytest.importorskip("prometheus_client.parser")
    client.run("scale", x=[1])
    cli.fails(1, "rm", "absent")
    status = client.call("status")
    samples = [
        sample
        for family in parser.text_string_to_metric_families(cli("metrics"))
        for sample in family.samples
    ]
    values = {(sample.name, *sorted(sample.labels.values())): sample.value for sample in samples}
    assert len(values) == len(samples)
    assert values["gpucomm_jobs_done_total",] == status["counters"]["jobs_done"]
    assert values["gpucomm_limit_message_bytes",] == status["limits"]["message_bytes"]
    assert values["gpucomm_errors_total", "NOT_FOUND"] == status["errors"]["NOT_FOUND"]
    latency = status["latency"]["run"]
    buckets = [s for s in samples if s.name.endswith("_bucket") and s.labels["method"] == "run"]
    assert [float(s.labels["le"]) for s in buckets] == [bound / 1e6 for bound in latency["bounds_us"]] + [
        np.inf
    ]
    assert [s.value for s in buckets] == np.cumsum(latency["counts"]).tolist()
    assert values["gpucomm_request_duration_seconds_count", "run"] == latency["count"]


@pytest.mark.host
@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("p", "progress put ping"),
        ("get a --li", "--live"),
        ("put a f --dtype f", "f16 f32 f64"),
        ("--timeout 5 get r", "rod"),
        ("run sc", "scale"),
        ("run scale ", "x= y= a="),
        ("run scale x=r", "rod"),
        ("run scale x=@da", "@data.npy"),
        ("put rod da", "data.npy"),
    ],
)
def test_bash_completes(cli, client, line, expected):
    client.create("rod", "f32", 1)
    Path("data.npy").touch()
    script = '. "$1"; COMP_LINE="gpucomm $3"; COMP_POINT=${#COMP_LINE}; _gpucomm "$2"; echo "${COMPREPLY[*]}"'
    command = ["bash", "-c", script, "bash", ROOT / "client/cli/gpucomm.bash", cli.program, line]
    assert subprocess.check_output(command, text=True) == expected + "\n"
