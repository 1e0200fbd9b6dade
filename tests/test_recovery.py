"""Faults: everyone is told, the daemon serves again on the same socket, and it remembers what was lost."""

import contextlib
import os
import resource
import signal
import socket
import subprocess
import threading
import time
from pathlib import Path

import numpy as np
import pytest

from support.lane import Lane
from support.rpc import eventually, outputs_of, raises
from support.work import await_more_rounds, floats, occupy

HARMLESS, CRASH, HANG = 0, 1, 2
TROUBLE = """
//: summary does as x[0] says: 1 reads through a wild pointer, and 2 never returns
//: in x f32 [1]
//: out y f32 [1]
//: param address u64 = 8
//: step act over 1 by 1
OP_STEP(act)
{
    while (*(const volatile float *)op->x == 2) {
    }
    /* A card may send the reply before a wild store faults, but it must wait for a load. */
    op->y[0] = op->x[0] == 1 ? *(volatile float *)op->address : 5;
}
"""
STUCK = """
//: summary never returns from its second round
//: in x f32 [1]
//: out y f32 [1]
//: step act over 1 by 1
OP_STEP(act)
{
    while (*(const volatile float *)op->x && tile->round == 2) {
    }
    op->y[0] = op->x[0];
}
"""


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture
def start_troubled(start_daemon, cache):
    def start(**settings):
        daemon = start_daemon(**{"cache_dir": cache, "op_fault_limit": 100, **settings})
        daemon.connect().call("op.load", name="trouble", source=TROUBLE, public=True)
        return daemon

    return start


def fault(daemon):
    """Returns a connection made the moment that the fault is reported."""
    with raises("DEVICE_FAULT", "trouble"):
        daemon.connect().run("trouble", x=floats(CRASH))
    return daemon.connect()


def await_exit_status(daemon):
    status = daemon.process.wait()
    daemon.kill()
    return status


@pytest.mark.parametrize("kind", [CRASH, HANG])
def test_a_fault_fails_all_that_is_unfinished(start_troubled, kind):
    daemon = start_troubled(tile_timeout_ms=500 if kind == HANG else None)
    client = daemon.connect()
    before = client.call("status")
    client.put("a", np.ones(50_000, "f4"), keep=True)
    client.call("buffer.save", name="a")
    running = occupy(client, "a")
    rounds = await_more_rounds(client, running)["round"]
    queued = client.submit("reduce", {"x": "a"})
    gated = client.submit("scale", {"x": [1], "a": 3}, gated=True, rounds=-1)
    lane = Lane(client, "scale", {}, {"x": floats(0)})
    waits = [client.send("wait", job=job) for job in (running, queued, gated, lane.job)]
    requests = [
        client.send("buffer.read", name="a"),
        client.send("buffer.write", name="a", data=[1]),
        client.send("buffer.save", name="a"),
        client.send("run", op="reduce", args={"x": "a"}),
        client.send("buffer.delete", name="a"),
        client.send("run", op="trouble", args={"x": [kind]}),
    ]
    client.await_hang_up()
    for msgid in requests:
        with raises("DEVICE_FAULT", "op trouble", "tile_timeout_ms" if kind == HANG else ""):
            client.result(msgid)
    assert lane.error.startswith("DEVICE_FAULT: op trouble")
    reports = [client.result(msgid) for msgid in waits]
    assert reports[0]["round"] >= rounds
    assert reports[2]["args"] == {"a": 3}

    client = daemon.connect()
    after = client.call("status")
    assert (after["pid"], after["counters"]["faults"]) == (before["pid"], 1)
    assert Path(f"/proc/{daemon.pid}/comm").read_text() == "gpucommd\n"
    assert [(entry["name"], entry["rolled_back"]) for entry in client.call("buffer.list")] == [("a", True)]
    with raises("STALE"):
        client.call("ping", epoch=before["epoch"])
    jobs = {job["job"]: job for job in client.call("job.list")}
    for report in reports:
        assert report["state"] == "failed"
        assert report["error"].startswith("DEVICE_FAULT: op trouble")
        for method in ("progress", "wait", "cancel"):
            assert client.call(method, job=report["job"]) == report
        assert {**jobs[report["job"]], "outputs": report["outputs"]} == report
    assert client.call("flag.set", job=gated, flags={"stop": 1}, args={"a": 1}) is None
    assert client.submit("trouble", {"x": [HARMLESS]}) > max(jobs)
    assert list(client.run("trouble", x=floats(HARMLESS))["y"]) == [5]


def test_a_lane_call_that_faults_is_told(start_troubled):
    daemon = start_troubled()
    lane = Lane(daemon.connect(), "trouble", {}, {"x": floats(0)})
    assert list(lane.call(x=floats(HARMLESS))["y"]) == [5]
    with raises("DEVICE_FAULT", "op trouble"):
        lane.call(x=floats(CRASH))
    assert daemon.connect().call("progress", job=lane.job)["round"] == 1


def test_losses_and_results_are_remembered_over_several_faults(start_troubled):
    daemon = start_troubled()
    client = daemon.connect()
    for name in ("saved", "changed", "unsaved"):
        client.put(name, floats(1), keep=True)
    for name in ("saved", "changed"):
        client.call("buffer.save", name=name)
    client.call("buffer.write", name="changed", data=[2])
    for name in ("plain", "other"):
        client.put(name, floats(1))
    large = np.arange(100_000, dtype="f4")
    done = client.call("wait", job=client.submit("scale", {"x": large, "a": 2}))
    descriptors = set()
    for faults in (1, 2):
        client = fault(daemon)
        assert client.counter("faults") == faults
        marks = {entry["name"]: entry["rolled_back"] for entry in client.call("buffer.list")}
        assert marks == {"saved": False, "changed": True}
        assert list(client.get("changed")) == [1]
        for name in ("plain", "unsaved"):
            with raises("DEVICE_FAULT", name, "lost"):
                client.get(name)
        with raises("DEVICE_FAULT", "plain"):
            client.run("reduce", x="plain")
        assert client.call("progress", job=done["job"]) == done
        descriptors.add(daemon.descriptors())
    assert len(descriptors) == 1
    assert (outputs_of(done)["y"] == 2 * large).all()
    client.put("plain", floats(3))
    client.call("buffer.delete", name="plain")
    with raises("DEVICE_FAULT"):
        client.call("buffer.delete", name="other")
    for name in ("plain", "other"):
        with raises("NOT_FOUND"):
            client.get(name)
    client.call("buffer.write", name="changed", data=[4])
    assert not any(entry["rolled_back"] for entry in client.call("buffer.list"))


@pytest.mark.host
def test_the_record_is_as_private_as_what_it_recalls(start_troubled, root):
    daemon = start_troubled(socket_mode="0666")
    owner = daemon.connect(uid=5001)
    owner.put("private", floats(1))
    owner.put("public", floats(1), shared=True)
    job = owner.submit("reduce", {"x": "private"}, rounds=-1)
    await_more_rounds(owner, job)
    assert fault(daemon).call("progress", job=job)["outputs"] is None
    other = daemon.connect(uid=5002)
    assert other.call("job.list") == []
    for name, code in (
        ("5001/private", "NOT_FOUND"),
        ("private", "NOT_FOUND"),
        ("5001/public", "DEVICE_FAULT"),
    ):
        with raises(code):
            other.get(name)
    with raises("NOT_FOUND"):
        other.call("progress", job=job)
    assert daemon.connect(uid=5001).call("progress", job=job)["outputs"]["sum"] == 1


@pytest.mark.host
def test_failed_jobs_outlast_older_results(start_troubled):
    daemon = start_troubled(ended_jobs=2)
    client = daemon.connect()
    gated = client.submit("scale", {"x": [1]}, gated=True)
    for _ in range(3):
        client.run("scale", x=[1])
    client = fault(daemon)
    assert [job["state"] for job in client.call("job.list")] == ["failed", "failed"]
    assert client.call("progress", job=gated)["state"] == "failed"


def test_no_connection_is_refused_and_a_deaf_client_holds_nothing_up(start_troubled):
    daemon = start_troubled()
    deaf = daemon.connect()
    deaf.create("large", "u8", 8 << 20)
    deaf.send("buffer.read", name="large")
    refusals, over = [], threading.Event()

    def knock():
        while not over.wait(0.002):
            with socket.socket(socket.AF_UNIX) as knocker:
                refusals.append(knocker.connect_ex(str(daemon.socket)))

    thread = threading.Thread(target=knock)
    thread.start()
    try:
        assert fault(daemon).counter("faults") == 1
    finally:
        over.set()
        thread.join()
    assert set(refusals) == {0}


@pytest.mark.host
def test_an_op_that_keeps_faulting_is_disabled_until_loaded_again(start_troubled):
    daemon = start_troubled(op_fault_limit=2)
    fault(daemon)
    client = fault(daemon)
    with raises("DENIED", "disabled"):
        client.run("trouble", x=floats(HARMLESS))
    client.call("op.load", name="trouble", source=TROUBLE)
    assert list(client.run("trouble", x=floats(HARMLESS))["y"]) == [5]


@pytest.mark.parametrize("trouble", ["full", "read-only"])
def test_faults_are_survived_and_counted_without_the_state_folder(small_disk, start_troubled, trouble):
    daemon = start_troubled(state_dir=small_disk, op_fault_limit=2)
    client = daemon.connect()
    client.put("a", floats(1), keep=True)
    client.call("buffer.save", name="a")
    if trouble == "full":
        with pytest.raises(OSError, match="No space"):
            (small_disk / "ballast").write_bytes(bytes(2 << 20))
    else:
        subprocess.run(["mount", "-o", "remount,ro", small_disk], check=True)
    starts = []
    for _ in range(2):
        starts.append((client.call("status")["epoch"], client.submit("scale", {"x": [1]})))
        client = fault(daemon)
    starts.append((client.call("status")["epoch"], client.submit("scale", {"x": [1]})))
    assert all(list(numbers) == sorted(set(numbers)) for numbers in zip(*starts, strict=False))
    assert client.get("a") == [1]
    with raises("DENIED", "disabled after 2"):
        client.run("trouble", x=floats(HARMLESS))


@pytest.mark.parametrize("end", ["save", "stop", "fault"])
def test_clients_cannot_use_up_the_descriptors_that_saves_and_faults_need(start_troubled, end):
    daemon = start_troubled()
    client = daemon.connect()
    client.put("a", floats(1), keep=True)
    client.call("buffer.save", name="a")
    client.call("buffer.write", name="a", data=[2])
    limit = daemon.descriptors() + 100
    resource.prlimit(daemon.pid, resource.RLIMIT_NOFILE, (limit, limit))
    crowd = [daemon.connect() for _ in range(150)]
    eventually(lambda: "cannot accept" in daemon.log)
    with raises("NO_MEMORY", "open files"):
        client.open_region(1)
    if end == "save":
        client.call("buffer.save", name="a")
        daemon.kill()
    elif end == "stop":
        daemon.stop()
    else:
        with raises("DEVICE_FAULT"):
            client.run("trouble", x=floats(CRASH))
    for other in crowd:
        other.close()
    client = (daemon if daemon.process else daemon.start()).connect()
    assert client.get("a") == [1 if end == "fault" else 2]
    assert client.call("buffer.stat", name="a")["rolled_back"] == (end == "fault")


def children_of(pid):
    children = []
    for path in Path("/proc").glob("[0-9]*/status"):
        with contextlib.suppress(OSError):
            status = path.read_text()
            if f"\nPPid:\t{pid}\n" in status and "(zombie)" not in status:
                children.append(path.parent.name)
    return children


@pytest.mark.host
def test_a_fault_ends_a_compile(start_troubled):
    daemon = start_troubled(compile_timeout_ms=600_000)
    client = daemon.connect()
    endless = "#define M0\n" + "".join(f"#define M{i + 1} M{i} M{i}\n" for i in range(50)) + "M50\n"
    loading = client.send("op.load", name="slow", source=TROUBLE + endless)
    eventually(lambda: children_of(daemon.pid))
    after = fault(daemon)
    with raises("DEVICE_FAULT"):
        client.result(loading)
    assert "slow" not in [op["name"] for op in after.call("op.list")]
    eventually(lambda: not children_of(daemon.pid))


def test_a_fault_during_a_save_leaves_a_whole_file(start_troubled):
    daemon = start_troubled()
    client = daemon.connect()
    client.create("a", "u8", 24 << 20, keep=True)
    client.call("buffer.save", name="a")
    client.run("fill", y="a", value=1)
    saving = client.send("buffer.save", name="a")
    after = fault(daemon)
    error, _ = client.reply(saving)
    found = after.get("a")
    assert found.min() == found.max()
    assert after.call("buffer.list")[0]["rolled_back"] == (error is not None)
    assert error.startswith("DEVICE_FAULT") if error else found[0] == 1
    assert len(list(daemon.state_dir.glob("buffers/*/*"))) == 1


@pytest.mark.cpu
def test_faults_in_quick_succession_slow_the_restarts(start_troubled):
    daemon = start_troubled()
    began = time.monotonic()
    for _ in range(5):
        fault(daemon).call("ping")
    assert time.monotonic() - began > 1


@pytest.mark.host
@pytest.mark.parametrize("delay_s", [0, 0.002, 0.01])
def test_sigterm_during_recovery_ends_the_daemon(start_troubled, delay_s):
    daemon = start_troubled()
    fault(daemon)
    time.sleep(delay_s)
    daemon.stop()
    assert not daemon.socket.exists()


@pytest.mark.host
def test_sigterm_while_buffers_are_read_ends_the_daemon(start_daemon):
    daemon = start_daemon()
    daemon.stop()
    path = daemon.state_dir / "buffers" / str(os.geteuid()) / "large.npy"
    path.parent.mkdir(parents=True)
    np.lib.format.open_memmap(path, "w+", "u1", (1 << 30,))
    daemon.process = subprocess.Popen(daemon.command, env=daemon.env)
    daemon.pid = daemon.process.pid
    eventually(lambda: holds_open(daemon.pid, path))
    daemon.stop()
    assert not daemon.socket.exists()
    assert list(path.parent.iterdir()) == [path]


def holds_open(pid, path):
    with contextlib.suppress(FileNotFoundError):
        return any(link.readlink() == path for link in Path(f"/proc/{pid}/fd").iterdir())
    return False


@pytest.mark.parametrize("unsaved", [False, True])
def test_a_fault_during_a_stop_ends_the_daemon(start_troubled, unsaved):
    daemon = start_troubled(tile_timeout_ms=700, stop_grace_ms=10)
    client = daemon.connect()
    client.put("a", floats(1), keep=unsaved)
    job = client.submit("trouble", {"x": [HANG]})
    client.await_state(job, "running")
    waiting = client.send("wait", job=job)
    client.call("ping")
    daemon.signal(signal.SIGTERM)
    assert client.result(waiting)["error"].startswith("DEVICE_FAULT: op trouble")
    assert await_exit_status(daemon) == unsaved
    assert ("'a' is not saved" in daemon.log) == unsaved
    assert daemon.log.count("serving on") == 1
    assert not daemon.socket.exists()


def test_a_fault_that_either_op_may_have_caused_names_both_and_disables_neither(start_troubled):
    daemon = start_troubled(cpu_threads=4, tile_timeout_ms=2000, op_fault_limit=1)
    client, names = daemon.connect(), ("first", "second")
    client.call("op.unload", name="trouble")
    for name in names:
        client.call("op.load", name=name, source=STUCK)
    jobs = [client.submit(name, {"x": [1]}, rounds=2) for name in names]
    for job in jobs:
        client.call("wait", job=job, round=1)
    # This has the worker leave the card, and from then on it does not say which team is stuck.
    with raises("DEVICE_FAULT", "tile_timeout_ms", "the ops at work were first, second"):
        client.call("op.load", name="trouble", source=TROUBLE)
    client = daemon.connect()
    for name in names:
        assert list(client.run(name, x=floats(1))["y"]) == [1]


@pytest.mark.slow
@pytest.mark.host
def test_a_stop_ends_even_if_tiles_may_take_for_ever(start_troubled):
    daemon = start_troubled(tile_timeout_ms="never")
    client = daemon.connect()
    client.await_state(client.submit("trouble", {"x": [HANG]}), "running")
    daemon.stop()
    assert "did not return" in daemon.log
