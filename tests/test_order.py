"""The four rules of order, one case at a time. test_order_model.py mixes them."""

import collections
import concurrent.futures
import threading

import numpy as np
import pytest

from support.rpc import eventually, outputs_of, raises, to_array
from support.work import await_more_rounds, floats, is_held_back, occupy, round_of


@pytest.fixture(autouse=True)
def buffers(client):
    for name, value in (("a", 1), ("b", 2), ("c", 3)):
        client.put(name, floats(value, value))


def values(client, msgid):
    return to_array(client.result(msgid)).tolist()


def test_queued_work_takes_effect_in_order_of_arrival(client):
    ahead = occupy(client, "a")
    first = client.send("buffer.read", name="a")
    client.send("buffer.write", name="a", data=[5, 6])
    client.submit("axpy", {"x": "a", "y": "b", "a": 10})
    second = client.send("buffer.read", name="b")
    client.send("buffer.write", name="a", data=[7, 8])
    third = client.send("buffer.read", name="a")
    assert is_held_back(client, first)
    client.call("cancel", job=ahead)
    assert [values(client, msgid) for msgid in (first, second, third)] == [[1, 1], [52, 62], [7, 8]]


def test_order_holds_across_connections(client, daemon):
    ahead = occupy(client, "a")
    writer, reader = daemon.connect(), daemon.connect()
    assert is_held_back(writer, writer.send("buffer.write", name="a", data=[5, 6]))
    read = reader.send("buffer.read", name="a")
    client.call("cancel", job=ahead)
    assert values(reader, read) == [5, 6]


def test_other_buffers_are_not_held_up(client):
    occupy(client, "a")
    read = client.send("buffer.read", name="a")
    client.run("axpy", x="b", y="c")
    assert client.get("c").tolist() == [5, 5]
    assert is_held_back(client, read)


def test_readers_run_side_by_side(client):
    client.submit("reduce", {"x": "a"}, rounds=-1)
    assert client.get("a").tolist() == [1, 1]
    assert client.run("reduce", x="a")["sum"] == 2


def test_a_delete_waits_its_turn_and_frees_the_name(client):
    ahead = occupy(client, "a")
    old = client.send("buffer.read", name="a")
    delete = client.send("buffer.delete", name="a")
    with raises("NOT_FOUND"):
        client.get("a")
    create = client.send("buffer.create", name="a", dtype="i32", shape=[3])
    new = client.send("buffer.read", name="a")
    client.call("cancel", job=ahead)
    assert (client.result(delete), client.result(create)) == (None, None)
    assert (values(client, old), values(client, new)) == ([1, 1], [0, 0, 0])


def test_work_pipelined_behind_a_create_finds_the_buffer(client):
    msgids = client.send_together(
        [
            ("buffer.create", {"name": "new", "dtype": "f32", "shape": [3_000_000]}),
            ("buffer.write", {"name": "new", "offset": 2_999_999, "data": [4]}),
            ("run", {"op": "reduce", "args": {"x": "new"}}),
            ("buffer.delete", {"name": "new"}),
        ]
    )
    assert [client.result(msgid) for msgid in msgids][2]["outputs"]["sum"] == 4


CONFLICTS = [
    ("buffer.read", {"name": "b"}),
    ("buffer.write", {"name": "b", "data": [0, 0]}),
    ("buffer.write", {"name": "a", "data": [0, 0]}),
    ("buffer.delete", {"name": "a"}),
    ("run", {"op": "reduce", "args": {"x": "b"}}),
    ("submit", {"op": "fill", "args": {"y": "a", "value": 0}}),
    ("lane.open", {"op": "axpy", "args": {"y": "b"}, "inputs": {"x": {"dtype": "f32", "shape": [2]}}}),
]


@pytest.mark.parametrize("kind", ["endless", "gated", "paused"])
def test_nothing_waits_for_what_may_never_end(client, kind):
    options = {"endless": {"rounds": -1}, "gated": {"gated": True}, "paused": {"rounds": 10**9}}[kind]
    job = client.submit("scale", {"x": "a", "y": "b"}, **options)
    client.flag(job, pause=kind == "paused")
    for method, params in CONFLICTS:
        with raises("BUSY", job):
            client.call(method, **params)
    client.flag(job, stop=1)
    assert client.get("a").tolist() == [1, 1]
    assert client.get("b").tolist() in ([1, 1], [2, 2])


def test_a_queued_endless_job_makes_its_buffers_busy(client):
    occupy(client, "a")
    job = client.submit("scale", {"x": "a", "y": "b"}, rounds=-1)
    with raises("BUSY", job):
        client.get("b")


def test_busy_reaches_through_queued_work(client):
    ahead = occupy(client, "a")
    client.submit("scale", {"x": "a", "y": "b", "a": 5})
    last = client.submit("scale", {"x": "b", "y": "c", "a": 5})
    client.flag(ahead, pause=1)
    with raises("BUSY", ahead):
        client.get("c")
    assert client.call("progress", job=last)["state"] == "queued"
    client.flag(ahead, stop=1)
    assert client.get("c").tolist() == [25, 25]


def test_pausing_refuses_the_requests_that_wait_but_keeps_the_jobs(client):
    ahead = occupy(client, "a")
    queued = client.submit("scale", {"x": "a", "y": "b", "a": 5})
    requests = [
        client.send("buffer.read", name="a"),
        client.send("buffer.write", name="a", data=[9, 9]),
        client.send("buffer.read", name="b"),
        client.send("buffer.delete", name="b"),
    ]
    wait = client.send("wait", job=queued)
    client.flag(ahead, pause=1)
    for msgid in requests:
        with raises("BUSY", ahead):
            client.result(msgid)
    assert is_held_back(client, wait)
    client.call("cancel", job=ahead)
    assert client.result(wait)["state"] == "done"
    assert (client.get("a").tolist(), client.get("b").tolist()) == ([1, 1], [5, 5])


def test_work_queues_again_once_a_job_is_resumed(client):
    ahead = occupy(client, "a")
    client.flag(ahead, pause=1)
    client.flag(ahead, pause=0)
    read = client.send("buffer.read", name="a")
    assert is_held_back(client, read)
    client.flag(ahead, stop=1)
    assert values(client, read) == [1, 1]


def test_live_access_overtakes_the_queue(client):
    ahead = occupy(client, "a")
    await_more_rounds(client, ahead)
    queued = client.submit("axpy", {"x": "a", "y": "b"})
    client.call("buffer.write", name="a", data=[10, 20], live=True)
    assert client.get("a", live=True).tolist() == [10, 20]
    assert client.get("b", live=True).tolist() == [2, 2]
    client.call("cancel", job=ahead)
    client.call("wait", job=queued)
    assert client.get("b").tolist() == [12, 22]


def test_a_live_read_counts_no_rounds_for_a_writer_that_has_not_started(client):
    client.call("run", op="fill", args={"y": "b", "value": 7}, rounds=3)
    occupy(client, "a")
    client.submit("axpy", {"x": "a", "y": "b"})
    assert client.call("buffer.read", name="b", live=True)["round"] == 0


def test_live_access_works_on_an_idle_buffer(client):
    client.call("buffer.write", name="a", offset=1, data=[4], live=True)
    assert client.get("a", live=True).tolist() == [1, 4]


def test_a_live_write_falls_between_the_rounds_of_every_reader(client):
    client.create("x", "i32", 200_000)
    jobs = [client.submit("reduce", {"x": "x"}, rounds=-1) for _ in range(3)]
    for job in jobs:
        client.call("wait", job=job, round=1)
    for value in range(1, 40):
        client.call("buffer.write", name="x", data=np.full(200_000, value, "i4"), live=True)
        for job in jobs:
            outputs = client.call("progress", job=job)["outputs"]
            assert outputs["min"] == outputs["max"]
    assert [await_more_rounds(client, job)["outputs"]["min"] for job in jobs] == [39] * 3


def test_live_access_and_args_come_after_the_rounds_released(client):
    job = client.submit("axpy", {"x": "a", "y": "b"}, rounds=-1, gated=True)
    client.await_state(job, "waiting")
    msgids = client.send_together(
        [
            ("flag.set", {"job": job, "flags": {"data_ready": 1000}}),
            ("buffer.read", {"name": "b", "live": True}),
            ("buffer.write", {"name": "a", "data": [2, 3], "live": True}),
            ("flag.set", {"job": job, "flags": {"data_ready": 2000}}),
            ("flag.set", {"job": job, "args": {"a": -1}}),
            ("flag.set", {"job": job, "flags": {"data_ready": 2001}}),
            ("flag.set", {"job": job, "flags": {"stop": 1}}),
            ("buffer.read", {"name": "b"}),
        ]
    )
    results = [client.result(msgid) for msgid in msgids]
    assert (results[1]["round"], to_array(results[1]).tolist()) == (1000, [1002, 1002])
    assert to_array(results[-1]).tolist() == [1002 + 2000 - 2, 1002 + 3000 - 3]


def test_live_access_to_a_paused_job_does_not_wait_for_the_rounds_released(client):
    job = client.submit("axpy", {"x": "a", "y": "b"}, rounds=3, gated=True)
    client.flag(job, pause=1)
    client.await_state(job, "paused")
    client.flag(job, data_ready=3)
    client.call("buffer.write", name="a", data=[10, 20], live=True)
    assert client.call("buffer.read", name="b", live=True)["round"] == 0
    client.flag(job, pause=0)
    client.call("wait", job=job)
    assert client.get("b").tolist() == [32, 62]


@pytest.mark.parametrize("how", ["pause", "cancel"])
def test_pause_and_cancel_wait_for_nothing(client, how):
    job = client.submit("scale", {"x": "a", "y": "b"}, rounds=-1, gated=True)
    client.flag(job, data_ready=10**9)
    client.call("wait", job=job, round=1)
    write = client.send("buffer.write", name="a", data=[7, 8], live=True)
    release = client.send("flag.set", job=job, flags={"data_ready": 10**9 + 1})
    assert is_held_back(client, write)
    client.flag(job, pause=1) if how == "pause" else client.call("cancel", job=job)
    client.result(write)
    client.reply(release)
    assert client.get("a", live=True).tolist() == [7, 8]


def test_args_are_not_seen_before_the_live_writes_sent_ahead(client):
    count = 2_000_000
    client.put("x", np.ones(count, "f4"))
    client.create("y", "f32", count)
    job = client.submit("axpy", {"x": "x", "y": "y", "a": 0}, rounds=-1)
    await_more_rounds(client, job)
    client.send("buffer.write", name="x", data=np.zeros(count, "f4"), live=True)
    client.call("flag.set", job=job, args={"a": 1})
    await_more_rounds(client, job)
    assert not client.get("y", live=True).any()


def test_data_ready_waits_for_a_live_write_that_another_job_delays(client):
    slow = client.submit("reduce", {"x": "a"}, rounds=-1, gated=True)
    job = client.submit("scale", {"x": "a"}, gated=True)
    client.flag(slow, data_ready=10**9)
    client.call("wait", job=slow, round=1)
    client.send("buffer.write", name="a", data=[7, 8], live=True)
    client.send("flag.set", job=job, flags={"data_ready": 1})
    wait = client.send("wait", job=job)
    assert is_held_back(client, wait)
    client.call("cancel", job=slow)
    assert outputs_of(client.result(wait))["y"].tolist() == [7, 8]


def test_a_refused_request_holds_nothing_back(client):
    job = client.submit("scale", {"x": "a"}, gated=True)
    refused = client.send("buffer.write", name="a", data=[1, 2, 3], live=True)
    client.flag(job, data_ready=1)
    assert outputs_of(client.call("wait", job=job))["y"].tolist() == [1, 1]
    with raises("BAD_ARGUMENT"):
        client.result(refused)


@pytest.mark.parametrize("names", [("x",), ("x", "y"), ("x", "y", "z")], ids=len)
def test_live_access_without_pause_leaves_jobs_their_rounds(client, daemon, names):
    count = 1 << 19
    for name, value in (("x", 1), ("y", 0), ("z", 0)):
        client.put(name, np.full(count, value, "f4"))
    jobs = [client.submit("axpy", {"x": "x", "y": name}, rounds=-1) for name in "yz"]
    for job in jobs:
        client.call("wait", job=job, round=1)
    over = threading.Event()

    def keep_writing(name, writer):
        # Several are always waiting, so the buffer is never free for want of a next one.
        region = writer.open_region(4 * count)
        region.view("f32")[:] = 1
        sent = collections.deque()
        while not over.is_set():
            sent.append(writer.send("buffer.write", name=name, shm=region.id, count=count, live=True))
            if len(sent) > 16:
                writer.result(sent.popleft())
        writer.result(sent[-1])

    with concurrent.futures.ThreadPoolExecutor() as pool:
        writers = [pool.submit(keep_writing, name, daemon.connect()) for name in names]
        try:
            written = client.counter("bytes_written")
            eventually(lambda: client.counter("bytes_written") > written + 100 * 4 * count)
            for job in jobs:
                client.call("wait", job=job, round=round_of(client, job) + 5)
            assert not any(writer.done() for writer in writers)
        finally:
            over.set()
    for writer in writers:
        writer.result()
    for job, name in zip(jobs, "yz", strict=True):
        client.call("flag.set", job=job, flags={"stop": 1})
        rounds = client.call("wait", job=job)["round"]
        if name not in names:
            assert (client.get(name) == rounds).all()
