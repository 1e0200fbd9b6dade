"""What one user can pile up is bounded, holds nobody else up, and goes with the client."""

import select
import signal
import time

import numpy as np
import pytest

from support.lane import Lane
from support.rpc import ENDED, Client, eventually, pack, raises
from support.work import MANY_ROUNDS, floats, occupy

MIB = 1 << 20
ALICE, BOB = 61001, 61002


@pytest.fixture
def crowd(root, start_daemon):
    return start_daemon(socket_mode="0666")


@pytest.mark.host
@pytest.mark.parametrize("connections", [1, 100])
def test_costly_requests_take_turns_with_another_users(crowd, connections):
    bob, alices = crowd.connect(uid=BOB), [crowd.connect(uid=ALICE) for _ in range(connections)]
    submit = ("submit", {"op": "scale", "args": {"x": [1]}, "gated": True})
    alices[0].result(alices[0].send_together([submit] * 3000)[-1])
    before = bob.counter("requests")
    for alice in alices:
        alice.send_bytes(pack([2, "job.list", []]) * (200 // connections))
    seen = [before]
    while seen[-1] < before + 200 + len(seen) - 1:
        seen.append(bob.counter("requests"))
    assert len(seen) > 5
    assert all(alice.call("ping") == "pong" for alice in alices)


@pytest.mark.cpu
def test_many_transfers_take_turns_with_another_users(crowd):
    alice, bob = crowd.connect(uid=ALICE), crowd.connect(uid=BOB)
    alice.create("b", "u8", 2 * MIB)
    bob.create("b", "u8", 4 * MIB)
    read = ("buffer.read", {"name": "b", "shm": alice.open_region(2 * MIB).id})
    alice.send_together([read] * 3000)
    alice.call("ping")
    bob.get("b")
    assert bob.counter("bytes_read") < 1000 * MIB


def test_the_reads_of_a_client_that_is_gone_are_dropped(daemon, client):
    client.create("b", "u8", 256 * MIB)
    before = client.counter("bytes_read")
    reader = daemon.connect()
    reader.send_together([("buffer.read", {"name": "b", "shm": reader.open_region(256 * MIB).id})] * 4000)
    reader.call("ping")
    reader.close()
    client.call("buffer.write", name="b", data=[1])
    assert client.counter("bytes_read") - before < 2000 * 256 * MIB


@pytest.mark.host
def test_a_gone_clients_queued_read_holds_nothing_back(daemon, client):
    client.create("b", "f32", 1)
    job = occupy(client, "b")
    reader = daemon.connect()
    reader.send("buffer.read", name="b")
    reader.call("ping")
    connections, before = client.gauge("connections"), client.counter("bytes_read")
    reader.close()
    eventually(lambda: client.gauge("connections") < connections)
    client.call("cancel", job=job)
    client.call("buffer.delete", name="b")
    assert client.counter("bytes_read") == before


@pytest.mark.host
def test_a_gone_clients_runs_that_were_still_unread_are_cancelled_too(daemon, client):
    client.create("x", "f32", 9 * MIB)
    runner = daemon.connect()
    runner.send_together([("run", {"op": "scale", "args": {"x": "x"}, "rounds": MANY_ROUNDS})] * 7)
    eventually(lambda: client.gauge("jobs") == 2)
    runner.close()
    eventually(lambda: client.gauge("connections") <= 2 and client.gauge("jobs") == 0)
    assert all(job["state"] in ENDED for job in client.call("job.list"))


@pytest.mark.host
def test_a_throttled_client_that_goes_loses_its_belongings_but_not_its_writes(daemon, client):
    client.create("b", "f32", 1)
    job = occupy(client, "b")
    writer = daemon.connect()
    writer.create("mine", "f32", 1, temp=True)
    Lane(writer, "scale", {}, {"x": floats(0)})
    count = client.limit("pending_requests") + 100
    writer.send_together(("buffer.write", {"name": "b", "data": [n + 1]}) for n in range(count))
    writer.close()
    eventually(lambda: (client.gauge("lanes"), client.gauge("buffers")) == (0, 1))
    client.call("cancel", job=job)
    assert client.get("b") == [count]


@pytest.mark.host
@pytest.mark.parametrize("kind", ["write", "small write", "change"])
def test_new_connections_cannot_pile_up_work_for_ever(start_daemon, kind):
    daemon = start_daemon(user_unread_mib=1)
    client = daemon.connect()
    client.create("b", "f32", MIB // 4)
    blocker = occupy(client, "b")
    job = client.submit("scale", {"x": [1]}, rounds=-1, gated=True)
    client.flag(job, data_ready=10**12)
    method, params = {
        "write": ("buffer.write", {"name": "b", "data": np.ones(MIB // 4, "f4")}),
        "small write": ("buffer.write", {"name": "b", "data": [1]}),
        "change": ("flag.set", {"job": job, "args": {"a": 2}}),
    }[kind]
    for _ in range(10):
        with Client(daemon.socket) as other:
            other.call("ping")  # only then is it counted
            other.send_together([(method, params)] * (1 if kind == "write" else 1000))
    eventually(lambda: client.gauge("connections") == 1)
    # A change is answered at once, and the replies that went with their connections leave some room.
    with raises("LIMIT", "waiting"):
        for _ in range(1000):
            client.call(method, **params)
    client.flag(job, stop=1)
    client.call("cancel", job=job)
    client.call("cancel", job=blocker)
    eventually(lambda: client.reply(client.send(method, **params))[0] is None)


@pytest.mark.host
def test_a_users_waits_are_bounded_over_all_connections(start_daemon):
    daemon = start_daemon()
    client = daemon.connect()
    job = client.submit("scale", {"x": [1]}, gated=True)
    each = client.limit("pending_waits")
    waiters = [daemon.connect() for _ in range(client.limit("user_waits") // each)]
    for waiter in waiters:
        waiter.send_bytes(pack([2, "wait", [{"job": job}]]) * each)
        waiter.call("ping")
    with raises("LIMIT"):
        client.call("wait", job=job, timeout_ms=1)
    waiters[0].close()
    eventually(lambda: client.reply(client.send("wait", job=job, timeout_ms=1))[0].startswith("TIMEOUT"))


@pytest.mark.host
def test_unread_replies_hold_few_descriptors(start_daemon):
    daemon = start_daemon()
    client, deaf = daemon.connect(), daemon.connect()
    first = client.open_region(1).id + 1
    before = daemon.descriptors()
    for batch in range(first, first + 1500, 100):
        requests = client.counter("requests")
        deaf.socket.sendall(pack([0, 0, "shm.open", [{"bytes": 1}]]) * 100)
        time.sleep(0.05)
        deaf.socket.sendall(b"".join(pack([2, "shm.close", [{"shm": batch + i}]]) for i in range(100)))
        if client.counter("requests") < requests + 100:
            break
    assert daemon.descriptors() - before < 500
    assert select.select([deaf.socket], [], [], 0)[0]


def test_long_rounds_of_a_few_users_leave_room_for_the_next(crowd):
    rod = {"t": np.ones(100, "f4"), "alpha": 0.1, "iterations": 10**14}
    for uid in range(BOB + 1, BOB + 4):
        hog = crowd.connect(uid=uid)
        for _ in range(30):
            hog.submit("heat", rod, priority="high")
    outputs = crowd.connect(uid=BOB).run("reduce", x=np.ones(100_000, "f4"))
    assert outputs["sum"] == 100_000


@pytest.mark.parametrize("live", [False, True])
@pytest.mark.parametrize("method", ["buffer.read", "buffer.write", "buffer.save"])
def test_a_backlog_of_transfers_does_not_keep_a_stop_from_saving(start_daemon, method, live):
    daemon = start_daemon(stop_grace_ms=0)
    client = daemon.connect()
    client.put("precious", floats(7), keep=True)
    client.create("b", "u8", 32 * MIB, keep=True)
    params = {"name": "b", "live": live}
    if method != "buffer.save":
        params |= {"shm": client.open_region(32 * MIB).id, "count": 32 * MIB}
    msgids = client.send_together([(method, params)] * 8000)
    client.call("ping")
    daemon.signal(signal.SIGTERM)
    client.await_hang_up()
    daemon.await_exit()
    codes = [error and error.partition(":")[0] for error, _ in map(client.replies.get, msgids)]
    assert set(codes) - {None} == {"STOPPING"}
    assert daemon.start().connect().get("precious") == [7]


@pytest.mark.host
@pytest.mark.parametrize("bystander", [ALICE, BOB])
def test_identical_runs_take_turns_too(crowd, bystander):
    bob, alices = crowd.connect(uid=bystander), [crowd.connect(uid=ALICE) for _ in range(100)]
    run = pack([0, 0, "run", [{"op": "scale", "args": {"x": floats(1)}}]])
    for alice in alices:
        alice.send_bytes(run)
        alice.reply(0)
    before = bob.counter("requests")
    crowd.signal(signal.SIGSTOP)
    for alice in alices:
        alice.send_bytes(run * 1500)
    status = bob.send("status")
    crowd.signal(signal.SIGCONT)
    assert bob.result(status)["counters"]["requests"] - before < 50 * 1500
