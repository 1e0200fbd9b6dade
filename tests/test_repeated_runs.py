"""The daemon keeps the plan of a connection's last `run`. A repeat must behave as if it had not."""

import random

import numpy as np
import pytest

from support.rpc import outputs_of, raises
from support.work import floats, occupy

pytestmark = pytest.mark.host

ADDER = """
//: summary adds a constant
//: in x f32 [*n] each
//: out y f32 [*n] each
//: step add over n by 4096
OP_STEP(add) { OP_EACH(i, tile->begin, tile->end) op->y[i] = op->x[i] + %d; }
"""


def test_requests_that_differ_a_little_each_get_their_own_result(client):
    rng = random.Random(11)
    requests, expected = [], []
    count, a, swapped = 4, 2, False
    for _ in range(2000):
        if rng.random() < 0.2:
            count, a, swapped = rng.choice([0, 1, 4, 5, 3000]), rng.choice([2, 3]), rng.random() < 0.5
        x, y = (np.full(count, rng.randrange(1000), "f4") for _ in range(2))
        args = {"y": y, "a": a, "x": x} if swapped else {"x": x, "a": a, "y": y}
        requests.append(("run", {"op": "axpy", "args": args}))
        expected.append(y + a * x)
    for msgid, y in zip(client.send_together(requests), expected, strict=True):
        np.testing.assert_array_equal(outputs_of(client.result(msgid))["y"], y)


def test_a_repeat_follows_its_buffers_name(client):
    client.put("b", floats(1, 2))
    assert [client.run("reduce", x="b")["sum"] for _ in range(2)] == [3, 3]
    client.call("buffer.delete", name="b")
    with raises("NOT_FOUND"):
        client.run("reduce", x="b")
    client.put("b", np.array([5, 6, 7], "i4"))
    assert [client.run("reduce", x="b")["sum"] for _ in range(2)] == [18, 18]


def test_a_repeat_keeps_the_rules_of_order(client):
    client.put("b", floats(1))
    client.run("reduce", x="b")
    job = occupy(client, "b", rounds=-1)
    with raises("BUSY", job):
        client.run("reduce", x="b")


def test_a_repeat_follows_its_ops_name(start_daemon):
    client = start_daemon().connect()
    for constant in (1, 2):
        client.call("op.load", name="adder", source=ADDER % constant)
        assert [client.run("adder", x=floats(1))["y"][0] for _ in range(2)] == [1 + constant] * 2
    client.call("op.unload", name="adder")
    with raises("NOT_FOUND"):
        client.run("adder", x=floats(1))


def test_a_plan_never_serves_another_user(root, daemon):
    alice = daemon.connect(uid=61001)
    alice.put("b", floats(1))
    bobs = [daemon.connect(uid=61002) for _ in range(40)]  # more than there are kept plans
    for bob in bobs:
        assert alice.run("reduce", x="b")["sum"] == 1
        with raises("NOT_FOUND"):
            bob.run("reduce", x="b")
