"""The worker leaves the card when idle and comes back unnoticed, and a clean stop answers everyone."""

import os
import random
import signal
import time

import numpy as np
import pytest

from support.lane import CLOSED, PARKED, Lane
from support.rpc import eventually, raises
from support.work import await_parked, floats, occupy


def test_an_idle_worker_parks_and_wakes_for_any_work(client):
    client.put("b", floats(1, 2))
    for work in (
        lambda: client.run("reduce", x="b")["sum"] == 3,
        lambda: client.run("scale", x=[2], a=2)["y"] == [4],
    ):
        await_parked(client)
        wakes = client.counter("wakes")
        assert work()
        assert client.counter("wakes") > wakes
    await_parked(client)
    client.call("buffer.write", name="b", data=[3, 4])
    assert client.get("b").tolist() == [3, 4]


@pytest.mark.skipif(bool(os.environ.get("GPUCOMM_SANITIZE")), reason="a sanitizer holds freed memory back")
def test_the_memory_of_a_burst_goes_back_to_the_system_on_parking(start_daemon):
    daemon = start_daemon(idle_park_ms=100)
    client, x = daemon.connect(), np.arange(1 << 17, dtype="f4")

    def resident_after_burst(size):
        # Each job's record is kept, and lies between memory that is not: replies, inputs and the arena's.
        reader = daemon.connect()
        jobs = []
        for n in range(size):
            reader.send("buffer.read", name="x")
            client.put(f"passing{n}", x)
            jobs.append(client.submit("reduce", {"x": x}, gated=True))
        client.put(f"staying{size}", x[:100])
        peak = daemon.resident_bytes()
        reader.close()
        eventually(lambda: client.gauge("connections") == 1)
        for n, job in enumerate(jobs):
            client.call("buffer.delete", name=f"passing{n}")
            client.flag(job, data_ready=1)
            assert client.call("wait", job=job)["outputs"]["sum"] == x.sum(dtype="f8")
        await_parked(client)
        return peak, daemon.resident_bytes()

    client.put("x", x)
    _, before = resident_after_burst(1)
    peak, after = resident_after_burst(64)
    assert peak - before > 16 << 20
    assert after - before < 4 << 20
    assert np.array_equal(client.get("x"), x)
    assert np.array_equal(client.get("staying64"), x[:100])


def test_waiting_and_paused_jobs_let_the_worker_park_and_lose_nothing(client):
    client.put("y", floats(0))
    job = client.submit("axpy", {"x": [1], "y": "y"}, rounds=6, gated=True)
    client.flag(job, data_ready=2)
    client.call("wait", job=job, round=2)
    await_parked(client)
    client.flag(job, data_ready=4)
    client.call("wait", job=job, round=4)
    client.flag(job, pause=1)
    client.flag(job, data_ready=6)
    await_parked(client)
    assert client.get("y", live=True) == [4]
    client.flag(job, pause=0)
    assert client.call("wait", job=job)["state"] == "done"
    assert client.get("y") == [6]


def test_a_parked_job_can_be_cancelled_stopped_or_time_out(client):
    jobs = [client.submit("scale", {"x": [1]}, gated=True, timeout_ms=limit) for limit in (0, 0, 250)]
    assert client.call("wait", job=jobs[2])["error"].startswith("TIMEOUT")
    await_parked(client)
    assert client.call("cancel", job=jobs[0])["state"] == "cancelled"
    await_parked(client)
    client.flag(jobs[1], stop=1)
    assert client.call("wait", job=jobs[1])["state"] == "done"


@pytest.mark.parametrize("handoff", ["tagged", "fenced"])
def test_a_lane_wakes_a_parked_worker(client, handoff):
    lane = Lane(client, "scale", {"a": 2}, {"x": floats(0)}, handoff=handoff)
    for n in range(2):
        await_parked(client)
        assert lane.state == PARKED
        assert lane.call(x=[n])["y"] == [2 * n]


def test_a_busy_lane_keeps_the_worker_resident(client):
    lane = Lane(client, "scale", {}, {"x": floats(0)})
    lane.call(x=[1])
    parks, calls, end = client.counter("parks"), 0, time.monotonic() + 0.5
    while time.monotonic() < end:
        calls += 1
        assert lane.call(x=[calls])["y"] == [calls]
    assert client.counter("parks") - parks <= 2


def test_no_wake_up_is_lost_when_work_races_with_parking(start_daemon):
    client = start_daemon(idle_park_ms=1).connect()
    rng = random.Random(7)
    lanes = [
        Lane(client, "scale", {"a": 2}, {"x": floats(0)}, handoff=handoff) for handoff in ("tagged", "fenced")
    ]
    client.put("ones", np.ones(50_000, "f4"))
    job = client.submit("reduce", {"x": "ones"}, rounds=-1, gated=True)
    for n in range(1, 601):
        time.sleep(rng.uniform(0.0005, 0.004))
        kind = rng.randrange(4)
        if kind < 2:
            assert lanes[kind].call(x=[n])["y"] == [2 * n]
        elif kind == 2:
            assert client.run("scale", x=[n], a=3)["y"] == [3 * n]
        else:
            client.flag(job, data_ready=n)
            assert client.call("wait", job=job, round=n)["outputs"]["sum"] == 50_000
    assert client.counter("parks") > 10


def test_never_keeps_the_worker_resident_and_sigterm_answers_everyone(start_daemon):
    daemon = start_daemon(idle_park_ms="never")
    client, other = daemon.connect(), daemon.connect()
    time.sleep(0.1)
    assert client.call("status")["worker"] == "resident"
    client.create("t", "f32", 1_000_000)
    client.create("b", "f32", 10)
    lane = Lane(client, "scale", {}, {"x": floats(0)})
    jobs = [occupy(client, "b"), client.submit("scale", {"x": [1]}, gated=True)]
    waits = [other.send("wait", job=job) for job in jobs]
    run = client.send("run", op="heat", args={"t": "t", "alpha": 0.1, "iterations": 10**9})
    queued = [client.send("buffer.read", name="t"), client.send("run", op="reduce", args={"x": "b"})]
    client.call("ping")
    other.call("ping")
    daemon.signal(signal.SIGTERM)
    with raises("STOPPING"):
        client.result(run)
    for error, _ in map(client.reply, queued):
        assert error is None or error.startswith("STOPPING: ")
    for error, progress in map(other.reply, waits):
        assert (
            error.startswith("STOPPING: ") if error else progress["state"] in ("done", "cancelled", "failed")
        )
    daemon.await_exit()
    assert lane.state == CLOSED
    assert not daemon.socket.exists()


@pytest.mark.host
def test_a_client_that_reads_nothing_cannot_hold_up_a_stop(start_daemon):
    daemon = start_daemon()
    client, deaf = daemon.connect(), daemon.connect()
    client.create("b", "u8", 8 << 20)
    deaf.send("buffer.read", name="b")
    client.call("buffer.write", name="b", data=[1])
    daemon.signal(signal.SIGINT)
    daemon.await_exit()


@pytest.mark.host
def test_a_restart_changes_the_epoch_and_reuses_no_job_id(start_daemon):
    daemon = start_daemon()
    client = daemon.connect()
    epoch = client.call("status")["epoch"]
    jobs = [client.submit("scale", {"x": [1]}) for _ in range(50)]
    daemon.kill()
    client = daemon.start().connect()
    with raises("STALE"):
        client.call("ping", epoch=epoch)
    assert not set(jobs) & {client.submit("scale", {"x": [1]}) for _ in range(50)}
