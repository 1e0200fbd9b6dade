"""What one client of the soak test does on one connection. Each visit checks every result that it reads."""

import numpy as np

from support.lane import Lane
from support.rpc import RpcError, outputs_of, pack, to_array
from support.work import MANY_ROUNDS

TABLE = np.random.default_rng(0).random((2000, 16), "f4")  # the buffer "table"


def numbers(rng):
    return rng.integers(-1000, 1000, rng.choice([1, 50, 256, 3000, 40_000])).astype("f4")


def pipeline_runs(client, rng, name):
    inputs = [numbers(rng) for _ in range(8)]
    priority = str(rng.choice(["high", "normal", "low"]))
    msgids = [client.send("run", op="scale", args={"x": x, "a": 3}, priority=priority) for x in inputs]
    for x, msgid in zip(inputs, msgids, strict=True):
        assert np.array_equal(outputs_of(client.result(msgid))["y"], 3 * x)


def add_in_order(client, rng, name):
    x = numbers(rng)
    client.create(name, "f32", x.size, temp=True)
    jobs = [client.send("submit", op="axpy", args={"x": x, "y": name}, rounds=rounds) for rounds in (1, 2, 3)]
    assert np.array_equal(client.get(name), 6 * x)
    assert len({client.result(msgid)["job"] for msgid in jobs}) == 3


def feed_a_gate(client, rng, name):
    x = numbers(rng)
    client.create(name, "f32", x.size, temp=True)
    job = client.submit("reduce", {"x": name}, rounds=-1, gated=True)
    client.await_state(job, "waiting")
    for n in range(1, 6):
        client.notify("buffer.write", name=name, data=x + np.float32(n), live=True)
        wait = client.send("wait", job=job, round=n)
        client.notify("flag.set", job=job, flags={"data_ready": n})
        assert client.result(wait)["outputs"]["sum"] == x.sum(dtype="f8") + n * x.size
    assert client.call("cancel", job=job)["round"] == 5


def watch_and_cancel(client, rng, name):
    x = np.sign(numbers(rng))
    client.create(name, "f32", x.size, temp=True)
    job = client.submit("axpy", {"x": x, "y": name}, rounds=2**24)
    client.call("wait", job=job, round=1)
    read = client.call("buffer.read", name=name, live=True)
    assert np.array_equal(to_array(read), x * read["round"])
    assert client.call("cancel", job=job)["state"] == "cancelled"


def search_by_lane(client, rng, name):
    try:
        handoff = str(rng.choice(["tagged", "fenced"]))
        lane = Lane(client, "knn", {"data": "table", "k": 1}, {"query": TABLE[0]}, handoff=handoff)
    except RpcError as error:
        assert error.code == "LIMIT", error  # there are more clients than lanes
        return
    for row in rng.integers(len(TABLE), size=10):
        assert lane.call(query=TABLE[row])["ids"] == [row]
    lane.begin(query=TABLE[0])  # and leave in the middle of a call


def copy_through_a_region(client, rng, name):
    x = numbers(rng)
    region = client.open_region(2 * x.nbytes)
    up, down = region.view("f32").reshape(2, -1)
    assert not down.any()
    up[:] = x
    client.create(name, "f32", x.size, temp=True)
    client.notify("buffer.write", name=name, shm=region.id, count=x.size)
    client.notify("submit", op="scale", args={"x": name, "y": name, "a": -1})
    client.call("buffer.read", name=name, shm=region.id, shm_offset=x.nbytes)
    assert np.array_equal(down, -x)


def leave_replies_unread(client, rng, name):
    first, *_ = client.send_together([("buffer.read", {"name": "table"})] * 12)
    assert np.array_equal(to_array(client.result(first)), TABLE)


def vanish_mid_request(client, rng, name):
    client.create(name, "f32", 100, temp=True)
    client.send("run", op="fill", args={"y": name, "value": 1}, rounds=MANY_ROUNDS)
    client.send("buffer.read", name=name)
    request = pack([0, 99, "run", [{"op": "scale", "args": {"x": numbers(rng)}}]])
    client.send_bytes(request[: rng.integers(1, len(request))])


VISITS = [
    pipeline_runs,
    add_in_order,
    feed_a_gate,
    watch_and_cancel,
    search_by_lane,
    copy_through_a_region,
    leave_replies_unread,
    vanish_mid_request,
]
