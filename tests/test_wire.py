"""Framing, its limits, and clients that misbehave or go away."""

import contextlib
import random
import socket
import struct

import numpy as np
import pytest

from support.rpc import UNKNOWN_MSGID, eventually, outputs_of, pack, raises, to_array
from support.work import await_more_rounds, is_held_back, occupy

pytestmark = pytest.mark.host

PING_WITH = b"\x94\x00\x07\xa4ping\x91\x81\xa1k"  # msgid 7, and one value still to come


def exchange(client, message):
    client.send_bytes(pack(message))
    return client.result(message[1])


@pytest.mark.parametrize("params", [[], [None], [{}], [[]], [{"epoch": None}]])
def test_params_may_be_empty_in_several_ways(client, params):
    assert exchange(client, [0, 1, "ping", params]) == "pong"


@pytest.mark.parametrize("msgid", [0, 127, 128, 65536, 2**32 - 2])
def test_any_msgid_comes_back(client, msgid):
    assert exchange(client, [0, msgid, "ping", []]) == "pong"


def test_kinds_of_value_are_interchangeable(client):
    exchange(
        client, [0, 100, b"buffer.create", [{b"name": b"b", b"dtype": b"u8", b"shape": [3.0], b"shared": 1}]]
    )
    client.call("buffer.write", name="b", data="ab", offset=True, live=0.0)
    assert client.get("b", offset=None, count=3.0).tolist() == [0, 97, 98]


def test_a_request_may_arrive_a_byte_at_a_time(client, daemon):
    other = daemon.connect()
    msgid, data = client.encode("run", op="scale", args={"x": np.ones(3, "f4"), "a": 2.5})
    for byte in data:
        client.send_bytes(bytes([byte]))
        other.call("ping")
    assert outputs_of(client.result(msgid))["y"].tolist() == [2.5] * 3


def test_notifications_are_carried_out_without_a_reply(client):
    client.notify("buffer.create", name="b", dtype="i32", shape=[1])
    client.notify("buffer.write", name="b", data=[4])
    client.notify("no.such.method", x=1)
    client.notify("buffer.read", name="missing")
    client.notify("shm.open", bytes=4096)
    client.send_bytes(pack([2, b"nvim_set_client_info", ["name", {}, "remote", {}, {}]]))
    assert client.get("b").tolist() == [4]
    assert client.replies == {}


@pytest.mark.parametrize(
    "message",
    [
        [0, 7, "ping"],
        [0, 7, "ping", [], 1],
        [0, 7, 5, []],
        [0, 7, "ping", {}],
        [0, 7, "ping", [1]],
        [0, 7, "ping", [{}, {}]],
        [0, -1, "ping", []],
        [0, 2**32, "ping", []],
        [0, "seven", "ping", []],
        [3, 7, "ping", []],
        [],
        {"method": "ping"},
        42,
    ],
    ids=str,
)
def test_a_well_framed_bad_request_leaves_the_connection_open(client, message):
    client.send_bytes(pack(message))
    assert client.call("ping") == "pong"
    ((msgid, (error, _)),) = client.replies.items()
    assert msgid in (7, UNKNOWN_MSGID)
    assert error.startswith("BAD_REQUEST: ")


def test_a_key_must_be_text_and_come_once(client):
    client.send_bytes(pack([0, 100, "ping", [{1: 2}]]))
    client.send_bytes(b"\x94\x00\x65" + pack("buffer.read") + b"\x91\x82" + (pack("name") + pack("a")) * 2)
    for msgid in (100, 101):
        assert client.reply(msgid)[0].startswith("BAD_")


@pytest.mark.parametrize(
    "data",
    [
        pytest.param(b"\xc1", id="reserved-byte"),
        pytest.param(PING_WITH + b"\xc1", id="reserved-byte-inside"),
        pytest.param(PING_WITH + b"\xc6" + struct.pack(">I", 64 << 20), id="bin-too-long"),
        pytest.param(PING_WITH + b"\xdb\xff\xff\xff\xff", id="str-too-long"),
        pytest.param(PING_WITH + b"\xc9\xff\xff\xff\xff\x00", id="ext-too-long"),
        pytest.param(PING_WITH + b"\xdd" + struct.pack(">I", 2**20), id="too-many-values"),
        pytest.param(PING_WITH + b"\xdf\xff\xff\xff\xff", id="huge-map"),
        pytest.param(PING_WITH + (b"\xdd" + struct.pack(">I", 2**19)) * 3, id="too-many-values-in-all"),
        pytest.param(PING_WITH + b"\x91" * 14 + b"\x00", id="too-deep"),
        pytest.param(b"\xdd\xff\xff\xff\xff" * 32, id="nested-huge-arrays"),
    ],
)
def test_what_cannot_be_framed_gets_one_error_and_a_hang_up(client, daemon, data):
    before = daemon.resident_bytes()
    bad = daemon.connect()
    msgid, ping = bad.encode("ping")
    bad.send_bytes(ping + data)
    bad.await_hang_up()
    assert bad.result(msgid) == "pong"
    ((msgid, (error, _)),) = bad.replies.items()
    assert msgid in (7, UNKNOWN_MSGID)
    assert error.startswith(("BAD_REQUEST: ", "LIMIT: "))
    assert client.call("ping") == "pong"
    assert daemon.resident_bytes() - before < 8 << 20


def test_messages_at_the_limits_are_served(client):
    client.send_bytes(PING_WITH + b"\x91" * 13 + b"\x00")
    with raises("BAD_ARGUMENT", "k"):
        client.result(7)
    client.create("b", "u8", 64 << 20)
    client.call("buffer.write", name="b", data=[1] * (2**20 - 16))
    overhead = len(pack([0, 99, "buffer.write", [{"name": "b", "data": bytes(1 << 16)}]])) - (1 << 16)
    count = (64 << 20) - overhead
    exchange(client, [0, 99, "buffer.write", [{"name": "b", "data": b"\x02" * count}]])
    assert client.get("b", offset=count - 1, count=2).tolist() == [2, 0]


def test_half_sent_messages_cost_only_what_was_sent(client, daemon):
    before = daemon.resident_bytes()
    for _ in range(100):
        daemon.connect().send_bytes(PING_WITH + b"\xc6" + struct.pack(">I", 60 << 20) + b"some")
    eventually(lambda: client.gauge("connections") == 101)
    assert client.run("reduce", x=[1, 2])["sum"] == 3
    assert daemon.resident_bytes() - before < 64 << 20


def test_garbage_on_one_connection_disturbs_no_other(client, daemon):
    rng = random.Random(6)
    job = client.submit("scale", {"x": [1]}, rounds=-1)
    valid = pack([0, 1, "run", [{"op": "axpy", "args": {"x": np.ones(4, "f4"), "y": [1, 2, 3, 4], "a": 2}}]])
    for attempt in range(300):
        garbage = bytearray(valid if attempt % 4 else rng.randbytes(rng.randint(1, 200)))
        for _ in range(rng.randint(1, 3)):
            garbage[rng.randrange(len(garbage))] = rng.randrange(256)
        with daemon.connect() as bad:
            bad.socket.send(garbage)
            assert client.run("scale", x=[attempt], a=2)["y"] == [2 * attempt]
    assert await_more_rounds(client, job)["state"] == "running"


def test_a_client_that_stops_sending_still_gets_its_replies(client, daemon):
    client.create("b", "f32", 500_000)
    ahead = occupy(client, "b")
    quiet = daemon.connect()
    run = quiet.send("run", op="fill", args={"y": "b", "value": 3})
    read = quiet.send("buffer.read", name="b")
    assert is_held_back(quiet, run)
    quiet.socket.shutdown(socket.SHUT_WR)
    assert not quiet.answered(run, within_ms=30)
    client.call("cancel", job=ahead)
    quiet.await_hang_up()
    assert quiet.result(run)["outputs"] == {}
    assert (to_array(quiet.result(read)) == 3).all()


def test_a_client_that_stops_sending_and_then_goes_is_noticed(client, daemon):
    with daemon.connect() as quiet:
        run = quiet.send("run", op="scale", args={"x": [1]}, rounds=10**9)
        assert is_held_back(quiet, run)
        quiet.socket.shutdown(socket.SHUT_WR)
        assert not quiet.answered(run, within_ms=30)
    eventually(lambda: (client.gauge("jobs"), client.gauge("connections")) == (0, 1))


def test_a_client_that_vanishes_at_any_byte_leaks_nothing(client, daemon):
    requests = [
        ("buffer.create", {"name": "b", "dtype": "f32", "shape": [100_000], "temp": True}),
        ("shm.open", {"bytes": 1 << 20}),
        ("buffer.write", {"name": "b", "data": [1, 2, 3]}),
        ("lane.open", {"op": "scale", "args": {}, "inputs": {"x": {"dtype": "f32", "shape": [4]}}}),
        ("run", {"op": "reduce", "args": {"x": "b"}, "rounds": 10**9}),
        ("buffer.read", {"name": "b"}),
        ("buffer.write", {"name": "b", "data": [4]}),
    ]
    data = b"".join(pack([0, msgid, method, [params]]) for msgid, (method, params) in enumerate(requests))
    gauges, descriptors = client.call("status")["gauges"], daemon.descriptors()
    for length in range(len(data), 0, -7):
        with daemon.connect() as vanishing:
            vanishing.socket.send(data[:length])
            if length % 2:
                vanishing.answered(-1, within_ms=2)
    client.call("ping")
    eventually(lambda: all(value <= gauges[name] for name, value in client.call("status")["gauges"].items()))
    eventually(lambda: daemon.descriptors() <= descriptors)


def test_a_message_that_stops_halfway_gives_up_its_memory_to_those_behind_it(client, daemon):
    data = np.resize(np.arange(251, dtype="u1"), 50 << 20)
    client.create("b", "u8", data.size)
    refusals = client.counter("refused_half_sent")
    silent, *others = senders = [daemon.connect() for _ in range(4)]
    msgid, message = silent.encode("buffer.write", name="b", data=data)
    # The last of these passes 192 MiB, so it goes through only once the first has been refused.
    for sender in senders:
        sender.send_bytes(memoryview(message)[:-1])
    with raises("LIMIT", "stopped halfway"):
        silent.result(msgid)
    silent.await_hang_up()
    assert not client.get("b").any()
    for sender in others:
        sender.send_bytes(message[-1:])
        assert sender.result(msgid) is None
    assert np.array_equal(client.get("b"), data)
    assert client.counter("refused_half_sent") == refusals + 1


def test_descriptors_sent_to_the_daemon_are_not_kept(client, daemon):
    before = daemon.descriptors()
    with open("/dev/null") as null:
        for _ in range(20):
            msgid, data = client.encode("ping")
            socket.send_fds(client.socket, [data], [null.fileno()] * 3)
            assert client.result(msgid) == "pong"
    assert daemon.descriptors() <= before


def test_a_client_that_reads_nothing_is_throttled_and_loses_nothing(client, daemon):
    client.put("b", np.arange(1 << 18, dtype="u4"))
    wanted = 2 * client.limit("user_unread_bytes") // (1 << 20)
    throttled = client.counter("throttled_unread")
    deaf = daemon.connect()
    msgids = []
    with contextlib.suppress(BlockingIOError):
        while len(msgids) < wanted:
            batch = [deaf.encode("buffer.read", name="b") for _ in range(16)]
            deaf.socket.sendall(b"".join(data for _, data in batch))
            msgids += [msgid for msgid, _ in batch]
    eventually(lambda: client.counter("throttled_unread") > throttled)
    assert client.run("reduce", x=[1, 2])["sum"] == 3
    for msgid in msgids:
        assert to_array(deaf.result(msgid))[-1] == (1 << 18) - 1


def test_too_much_pending_work_throttles_a_connection(client, daemon):
    client.create("b", "f32", 1)
    ahead = occupy(client, "b")
    throttled = client.counter("throttled_pending")
    eager = daemon.connect()
    reads = [eager.encode("buffer.read", name="b") for _ in range(client.limit("pending_requests") + 10)]
    eager.send_bytes(b"".join(data for _, data in reads))
    ping = eager.send("ping")
    eventually(lambda: client.counter("throttled_pending") > throttled)
    assert not eager.answered(ping, within_ms=20)
    client.call("cancel", job=ahead)
    assert all(eager.result(msgid)["data"] == bytes(4) for msgid, _ in reads)
    assert eager.result(ping) == "pong"


def test_waits_past_their_limit_are_refused_and_never_block_the_flag(client):
    job = client.submit("scale", {"x": [1]}, gated=True)
    *waits, extra = client.send_together([("wait", {"job": job})] * (client.limit("pending_waits") + 1))
    with raises("LIMIT"):
        client.result(extra)
    client.flag(job, data_ready=1)
    assert all(client.result(msgid)["state"] == "done" for msgid in waits)


def test_status_accounts_for_requests(client, backend):
    before = client.call("status")
    for _ in range(10):
        client.call("ping")
    after = client.call("status")
    assert (after["protocol"], after["backend"]) == (1, backend)
    assert after["counters"]["requests"] - before["counters"]["requests"] == 11
    histogram = after["latency"]["ping"]
    assert histogram["count"] - before["latency"].get("ping", {"count": 0})["count"] == 10
    assert after["latency"]["status"]["sum_us"] > 0
    assert sum(histogram["counts"]) == histogram["count"]
    assert len(histogram["counts"]) == len(histogram["bounds_us"]) + 1
    assert [after["limits"][name] for name in ("message_bytes", "values", "depth")] == [64 << 20, 2**20, 16]
