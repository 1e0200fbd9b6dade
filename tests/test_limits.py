"""Each limit on a user has a clear refusal and a counter, and frees up again."""

import contextlib
import resource

import numpy as np
import pytest

from support.lane import Lane
from support.rpc import UNKNOWN_MSGID, eventually, raises
from support.work import floats, occupy

pytestmark = pytest.mark.host

MIB = 1 << 20


@contextlib.contextmanager
def refused(client, counter):
    before = client.counter(counter)
    with raises("LIMIT"):
        yield
    assert client.counter(counter) == before + 1


def succeeds(client, method, **params):
    return client.reply(client.send(method, **params))[0] is None


def test_device_memory(start_daemon):
    client = start_daemon(user_device_mib=16).connect()
    client.create("first", "u8", 10 * MIB)
    with refused(client, "refused_device_bytes"):
        client.create("second", "u8", 10 * MIB)
    with refused(client, "refused_device_bytes"):
        client.run("scale", x=np.zeros(2 * MIB, "f4"))
    client.call("buffer.delete", name="first")
    client.create("second", "u8", 10 * MIB)


def test_pinned_memory(start_daemon):
    client = start_daemon(user_pinned_mib=8).connect()
    region = client.open_region(6 * MIB)
    with refused(client, "refused_pinned_bytes"):
        client.open_region(6 * MIB)
    client.call("shm.close", shm=region.id)
    eventually(lambda: succeeds(client, "shm.open", bytes=6 * MIB))


def test_inline_arrays_of_unfinished_jobs(client):
    client.create("x", "f32", 8 * MIB)
    occupy(client, "x")
    jobs = [
        client.submit("scale", {"x": "x"}) for _ in range(client.limit("user_inline_bytes") // (64 * MIB))
    ]
    with refused(client, "refused_inline_bytes"):
        client.submit("scale", {"x": np.zeros(10_000, "f4")})
    client.call("cancel", job=jobs[0])
    assert client.run("scale", x=np.ones(10_000, "f4"))["y"].all()


def test_jobs(start_daemon):
    daemon = start_daemon(user_jobs=4)
    client = daemon.connect()
    jobs = [client.submit("scale", {"x": [1]}, gated=True) for _ in range(4)]
    with refused(client, "refused_jobs"):
        daemon.connect().submit("scale", {"x": [1]})
    client.call("cancel", job=jobs[0])
    assert client.run("reduce", x=[1, 2])["sum"] == 3


def test_lanes(start_daemon):
    client = start_daemon(user_lanes=2).connect()
    lanes = [Lane(client, "scale", {}, {"x": floats(0)}) for _ in range(2)]
    with refused(client, "refused_lanes"):
        Lane(client, "scale", {}, {"x": floats(0)})
    client.call("cancel", job=lanes[0].job)
    assert Lane(client, "scale", {}, {"x": floats(0)}).call(x=[4])["y"] == [4]


def test_connections(start_daemon):
    daemon = start_daemon(user_connections=3)
    client = daemon.connect()
    eventually(lambda: client.gauge("connections") == 1)
    others = [daemon.connect() for _ in range(2)]
    with refused(client, "refused_connections"):
        daemon.connect().result(UNKNOWN_MSGID)
    others[0].close()
    eventually(lambda: client.gauge("connections") == 2)
    assert daemon.connect().call("ping") == "pong"


def test_one_users_limits_do_not_bind_another(root, start_daemon):
    daemon = start_daemon(user_device_mib=8, user_jobs=1, user_connections=1, socket_mode="0666")
    for uid in (61001, 61002):
        client = daemon.connect(uid=uid)
        client.create("b", "f32", MIB + MIB // 2)
        client.submit("reduce", {"x": "b"}, gated=True)
        with raises("LIMIT"):
            client.create("c", "f32", MIB)


def test_the_oldest_ended_jobs_are_dropped_by_number(start_daemon):
    client = start_daemon(ended_jobs=5).connect()
    running = client.submit("scale", {"x": [1]}, gated=True)
    jobs = [client.call("wait", job=client.submit("scale", {"x": [1]}))["job"] for _ in range(8)]
    assert sorted(entry["job"] for entry in client.call("job.list")) == [running, *jobs[3:]]
    with raises("NOT_FOUND"):
        client.call("progress", job=jobs[2])


def test_unfinished_jobs_are_listed_when_all_are_too_many(start_daemon):
    client = start_daemon(ended_jobs=30_000).connect()
    waiting = client.submit("scale", {"x": [1]}, gated=True)
    for _ in range(150):
        for msgid in client.send_together([("run", {"op": "scale", "args": {"x": [1]}})] * 200):
            client.result(msgid)
    with raises("LIMIT", "unfinished"):
        client.call("job.list")
    assert [entry["job"] for entry in client.call("job.list", unfinished=True)] == [waiting]
    with raises("BAD_ARGUMENT", "unfinished"):
        client.call("job.list", unfinished="yes")


def test_the_oldest_ended_jobs_are_dropped_by_size(start_daemon):
    client = start_daemon(ended_mib=1).connect()
    jobs = [
        client.call("wait", job=client.submit("scale", {"x": np.ones(100_000, "f4")}))["job"]
        for _ in range(5)
    ]
    assert sorted(entry["job"] for entry in client.call("job.list")) == jobs[3:]


def test_a_thousand_idle_connections_cost_little_and_all_work(start_daemon):
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if hard < 2048:
        pytest.skip("needs a limit of 2048 open files")
    try:
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(soft, 1024), hard))  # the daemon must raise its own
        daemon = start_daemon(user_connections=1100)
        resource.setrlimit(resource.RLIMIT_NOFILE, (2048, hard))
        client = daemon.connect()
        before = daemon.resident_bytes()
        idle = [daemon.connect() for _ in range(1000)]
        eventually(lambda: client.gauge("connections") == 1001)
        assert client.run("reduce", x=[1, 2])["sum"] == 3
        assert daemon.resident_bytes() - before < 64 * MIB
        assert all(other.call("ping") == "pong" for other in idle)
        daemon.close_clients()
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))


def test_small_buffers_beyond_the_arena_count_as_the_pages_that_they_take(start_daemon):
    client = start_daemon(user_device_mib=136).connect()
    with refused(client, "refused_device_bytes"):
        for n in range(512):
            client.create(f"filler{n}", "u8", MIB // 4)
        for n in range(8 * MIB // 4096 + 1):
            client.create(f"byte{n}", "u8", 1)
    for entry in client.call("buffer.list"):
        client.call("buffer.delete", name=entry["name"])
    assert client.gauge("device_bytes") == 0
