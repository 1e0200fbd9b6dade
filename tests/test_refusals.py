"""A wrong shape, dtype, name, range or key gets an error that names it, and nothing changes."""

import numpy as np
import pytest

from support.rpc import raises
from support.work import floats

pytestmark = pytest.mark.host

BAD = "BAD_ARGUMENT"
FOUR = {"dtype": "f32", "shape": [4]}


def run(op, code, word, /, **args):
    return ("run", {"op": op, "args": args}, code, word)


def scale_with(method, word, **options):
    return (method, {"op": "scale", "args": {"x": "four", "y": "four", "a": 9}, **options}, BAD, word)


def create(word, **changes):
    return ("buffer.create", {"name": "new", **FOUR, **changes}, BAD, word)


def lane(word, args, inputs, **options):
    return ("lane.open", {"op": "scale", "args": args, "inputs": inputs, **options}, BAD, word)


CASES = [
    ("nonsense", {}, "UNKNOWN_METHOD", "nonsense"),
    ("ping", {"colour": 1}, BAD, "colour"),
    ("ping", {"epoch": "now"}, BAD, "epoch"),
    create("name", name=None),
    create("name", name=7),
    *(create("name", name=name) for name in ("", "9lives", "a b", "../up", "a\0b", "é", "x" * 65)),
    create("dtype", dtype=None),
    create("f128", dtype="f128"),
    *(create("shape", shape=shape) for shape in (None, "4", [-1], [1.5], [1] * 9, [2**40, 2**40], [[4]])),
    create("keep", keep=2),
    create("temp", keep=True, temp=True),
    create("sharde", sharde=True),
    ("buffer.create", {"name": "four", **FOUR}, "EXISTS", "four"),
    ("buffer.write", {"name": "gone", "data": [1]}, "NOT_FOUND", "gone"),
    ("buffer.write", {"name": "four"}, BAD, "data"),
    ("buffer.write", {"name": "four", "data": [9] * 5}, BAD, "5"),
    ("buffer.write", {"name": "four", "data": [9, 9], "offset": 3}, BAD, "offset"),
    ("buffer.write", {"name": "four", "data": [9], "offset": -1}, BAD, "offset"),
    ("buffer.write", {"name": "four", "data": [9, 9], "offset": 2**64 - 1}, BAD, "offset"),
    ("buffer.write", {"name": "four", "data": b"12345"}, BAD, "5"),
    ("buffer.write", {"name": "four", "data": np.zeros(4, "i4")}, BAD, "i32"),
    ("buffer.write", {"name": "four", "data": {**FOUR, "data": b"1234"}}, BAD, "data"),
    ("buffer.write", {"name": "four", "data": {**FOUR, "data": bytes(16), "order": "F"}}, BAD, "order"),
    ("buffer.write", {"name": "four", "data": [9, "x"]}, BAD, "data"),
    ("buffer.write", {"name": "four", "data": [[9, 9], [9]]}, BAD, "data"),
    ("buffer.write", {"name": "four", "data": [9, 1e39]}, BAD, "f32"),
    ("buffer.write", {"name": "ints", "data": [9, 2**31]}, BAD, "2147483648"),
    ("buffer.write", {"name": "ints", "data": [9, 1.5]}, BAD, "1.5"),
    ("buffer.write", {"name": "ints", "data": [float("nan")]}, BAD, "i32"),
    ("buffer.write", {"name": "four", "shm": 99, "count": 1}, "NOT_FOUND", "99"),
    ("buffer.read", {"name": "gone"}, "NOT_FOUND", "gone"),
    ("buffer.read", {"name": "four", "offset": 5}, BAD, "offset"),
    ("buffer.read", {"name": "four", "count": 5}, BAD, "5"),
    ("buffer.read", {"name": "four", "offset": 2, "count": 2**64 - 1}, BAD, "count"),
    ("buffer.save", {"name": "four"}, BAD, "keep"),
    ("buffer.delete", {"name": "gone"}, "NOT_FOUND", "gone"),
    run("nothing", "NOT_FOUND", "nothing"),
    run("scale", BAD, "x"),
    run("scale", "NOT_FOUND", "gone", x="gone"),
    run("scale", BAD, "beta", x="four", beta=1),
    run("scale", BAD, "i32", x="ints"),
    run("scale", BAD, "f64", x=np.zeros(2)),
    run("scale", BAD, "a", x="four", a="two"),
    run("scale", BAD, "a", x="four", a=[1, 2]),
    run("axpy", BAD, "3", x=floats(1, 2, 3), y="four"),
    run("axpy", BAD, "y", x="four"),
    run("fill", BAD, "y", value=1),
    run("fill", BAD, "value", y="ints", value=0.5),
    run("heat", BAD, "alpha", t="four", alpha=0.6),
    run("heat", BAD, "alpha", t="four", alpha=float("nan")),
    run("heat", BAD, "iterations", t="four", alpha=0.1, iterations=-1),
    run("knn", BAD, "3", data=np.zeros((2, 4), "f4"), query=floats(1, 2, 3)),
    run("knn", BAD, "2049", data=np.zeros((2, 4), "f4"), query="four", k=2049),
    run("knn", BAD, "metric", data=np.zeros((2, 4), "f4"), query="four", metric="manhattan"),
    *(scale_with("submit", "rounds", rounds=rounds) for rounds in (0, -2, 1.5, "many")),
    scale_with("submit", "priority", priority="urgent"),
    scale_with("submit", "timeout_ms", timeout_ms=-1),
    scale_with("submit", "args", args=[1]),
    scale_with("run", "endless", rounds=-1),
    scale_with("run", "gated", gated=True),
    *(
        (method, {"job": 2**52 + 1}, "NOT_FOUND", 2**52 + 1)
        for method in ("progress", "wait", "cancel", "flag.set")
    ),
    ("progress", {}, BAD, "job"),
    ("shm.open", {"bytes": 0}, BAD, "bytes"),
    ("shm.close", {"shm": 99}, "NOT_FOUND", "99"),
    lane("x", {}, {}),
    lane("1e+39", {"x": [1e39]}, {}),
    ("lane.open", {"op": "axpy", "args": {"y": [1, 2, 3, 4]}, "inputs": {"x": FOUR}}, BAD, "inputs"),
    lane("z", {}, {"x": FOUR, "z": FOUR}),
    lane("x", {"x": "four"}, {"x": FOUR}),
    lane("i32", {}, {"x": {"dtype": "i32", "shape": [4]}}),
    lane("handoff", {}, {"x": FOUR}, handoff="telepathy"),
    (
        "lane.open",
        {"op": "scale", "args": {}, "inputs": {"x": {"dtype": "f32", "shape": [2**20 + 4]}}},
        "LIMIT",
        "lane",
    ),
]


@pytest.mark.parametrize(("method", "params", "code", "word"), CASES, ids=[f"{c[0]}-{c[3]}" for c in CASES])
def test_a_bad_request_is_named_and_changes_nothing(client, method, params, code, word):
    client.put("four", floats(1, 2, 3, 4))
    client.put("ints", np.array([5, 6], "i4"))
    before = client.call("status")
    with raises(code, word):
        client.call(method, **params)
    after = client.call("status")
    assert after["counters"]["jobs_accepted"] == before["counters"]["jobs_accepted"]
    assert after["errors"][code] == before["errors"].get(code, 0) + 1
    assert [after["gauges"][name] for name in ("buffers", "jobs", "lanes", "regions")] == [2, 0, 0, 0]
    assert (client.get("four").tolist(), client.get("ints").tolist()) == ([1, 2, 3, 4], [5, 6])


@pytest.mark.parametrize(
    ("change", "word"),
    [
        ({"flags": {"data_ready": 1, "go": 1}}, "go"),
        ({"flags": {"data_ready": 1, "pause": 2}}, "pause"),
        ({"flags": {"data_ready": -1}, "args": {"alpha": 0.2}}, "data_ready"),
        ({"flags": {"data_ready": 1}, "args": {"alpha": 0.7}}, "alpha"),
        ({"flags": {"stop": 1}, "args": {"alpha": 0.2, "iterations": 5}}, "iterations"),
        ({"flags": {"pause": 1}, "args": {"t": [1, 2, 3]}}, "t"),
        ({"args": {"alpha": 0.2, "beta": 1}}, "beta"),
    ],
)
def test_flags_and_args_are_refused_as_one(client, change, word):
    job = client.submit("heat", {"t": [0, 8, 0], "alpha": 0.25}, gated=True)
    with raises(BAD, word):
        client.call("flag.set", job=job, **change)
    progress = client.await_state(job, "waiting")
    assert not any(progress["flags"].values())
    assert progress["args"] == {"alpha": 0.25, "iterations": 1}


def test_a_wrong_epoch_is_stale(client):
    epoch = client.call("status")["epoch"]
    with raises("STALE"):
        client.create("b", "u8", 1, epoch=epoch - 1)
    assert client.call("buffer.list", epoch=epoch) == []


@pytest.mark.parametrize("text", [b"\xff\xfe", "é".encode() * 3000, b"a\x1b[2J\nb", b"%s%n%s"])
def test_an_error_that_quotes_its_input_is_still_one_line_of_text(client, text):
    for msgid in (
        client.send(text),
        client.send("run", op=text, args={}),
        client.send("buffer.read", name=text),
    ):
        error, _ = client.reply(msgid)
        assert error.isprintable()
