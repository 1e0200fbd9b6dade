"""op.load and op.unload: what they accept, what they leave undisturbed, and what a restart brings back."""

import concurrent.futures
import os
import threading
from pathlib import Path

import numpy as np
import pytest

from support.lane import Lane
from support.rpc import eventually, raises

X = np.arange(300, dtype="f4")
ENDLESS_COMPILE = "#define M0\n" + "".join(f"#define M{i + 1} M{i} M{i}\n" for i in range(50)) + "M50\n"


def adder(amount):
    return (
        f"//: summary y = x + {amount}\n//: in x f32 [*n] each\n//: out y f32 [*n] each\n"
        "//: step add over n by 4096\n"
        f"OP_STEP(add) {{ OP_EACH(i, tile->begin, tile->end) op->y[i] = op->x[i] + {amount}; }}\n"
    )


def added(client, name="add"):
    (amount,) = set(client.run(name, x=X)["y"] - X)
    return amount


def loaded(client):
    return {op["name"]: op for op in client.call("op.list") if not op["builtin"]}


def test_an_op_is_loaded_replaced_and_unloaded(client):
    assert client.call("op.load", name="my-op.2", source=adder(1)) == {"ops": ["my-op.2"]}
    assert added(client, "my-op.2") == 1
    client.call("op.load", name="my-op.2", source=adder(2).encode())
    assert added(client, "my-op.2") == 2
    (entry,) = loaded(client).values()
    assert (entry["summary"], entry["public"], entry["error"]) == ("y = x + 2", False, None)
    assert client.call("op.unload", name="my-op.2") is None
    assert loaded(client) == {}
    with raises("NOT_FOUND", "my-op.2"):
        added(client, "my-op.2")
    with raises("NOT_FOUND", "my-op.2"):
        client.call("op.unload", name="my-op.2")


def test_ops_with_the_same_inner_names_stay_apart(client):
    amounts = {"a-b": 1, "a_b": 2, "a.b": 3}
    for name, amount in amounts.items():
        helper = f"__attribute__((noinline)) float step(void) {{ return {amount}; }}\n"
        client.call("op.load", name=name, source=helper + adder("step()"), file="same.cu")
    assert {name: added(client, name) for name in amounts} == amounts


def test_a_refused_load_changes_nothing(client):
    client.call("op.load", name="add", source=adder(1))
    before = client.call("op.list")
    for code, words, request in [
        ("COMPILE", ["dir/my op.cu:5", "zork"], {"source": adder("zork"), "file": "dir/my op.cu"}),
        ("COMPILE", ["add.cu:2"], {"source": adder(2).replace("f32", "float")}),
        ("COMPILE", ["step"], {"source": ""}),
        ("COMPILE", ["UTF-16"], {"source": adder(2).encode("utf-16")}),
        ("COMPILE", ["caf"], {"source": adder(2).encode() + b"#error caf\xe9\n"}),
        ("LIMIT", ["source"], {"source": adder(2) + " " * (1 << 20)}),
        ("BAD_ARGUMENT", ["source"], {}),
        ("BAD_ARGUMENT", ["file"], {"source": adder(2), "file": "a\nb"}),
        ("BAD_ARGUMENT", ["name"], {"source": adder(2), "name": "../add"}),
        ("EXISTS", ["scale"], {"source": adder(2), "name": "scale"}),
    ]:
        with raises(code, *words):
            client.call("op.load", **{"name": "add", **request})
    with raises("DENIED", "built"):
        client.call("op.unload", name="scale")
    assert client.call("op.list") == before
    assert added(client) == 1


def test_loads_and_unloads_take_effect_in_order(client):
    msgids = client.send_together(
        [
            ("op.load", {"name": "add", "source": adder(1)}),
            ("op.unload", {"name": "add"}),
            ("op.unload", {"name": "add"}),
            ("op.load", {"name": "add", "source": adder(2)}),
            ("op.load", {"name": "add", "source": adder("zork")}),
        ]
    )
    errors = [client.reply(msgid)[0] for msgid in msgids]
    assert [error and error.partition(":")[0] for error in errors] == [
        None,
        None,
        "NOT_FOUND",
        None,
        "COMPILE",
    ]
    assert added(client) == 2


@pytest.mark.parametrize("user", ["job", "lane"])
def test_an_op_in_use_is_busy(client, user):
    client.call("op.load", name="add", source=adder(1))
    if user == "job":
        job = client.submit("add", {"x": X}, rounds=-1, gated=True)
    else:
        job = Lane(client, "add", {}, {"x": X}).job
    with raises("BUSY", "add"):
        client.call("op.unload", name="add")
    with raises("BUSY", "add"):
        client.call("op.load", name="add", source=adder(2))
    assert added(client) == 1
    client.call("cancel", job=job)
    client.call("op.unload", name="add")
    assert client.call("progress", job=job)["op"] == "add"


def test_a_job_that_starts_during_a_compile_keeps_its_op(client):
    client.call("op.load", name="add", source=adder(1))
    load, submit = client.send_together(
        [
            ("op.load", {"name": "add", "source": adder(7)}),
            ("submit", {"op": "add", "args": {"x": X}, "gated": True}),
        ]
    )
    job = client.result(submit)["job"]
    with raises("BUSY"):
        client.result(load)
    client.flag(job, data_ready=1)
    assert client.call("wait", job=job)["outputs"]["y"]["data"] == (X + 1).tobytes()


def test_an_ended_job_stays_readable_after_its_op_has_gone(client):
    client.call("op.load", name="add", source=adder(1))
    job = client.submit("add", {"x": X})
    before = client.call("wait", job=job)
    client.call("op.load", name="add", source=adder(2).replace(" y ", " z ").replace(">y", ">z"))
    client.call("op.unload", name="add")
    assert client.call("progress", job=job) == before


def test_scratch_and_outputs_start_as_zeros_and_last_between_rounds(client):
    source = """
        //: param n i64
        //: out total i64 []
        //: scratch seen i32 [n]
        //: step count over n by 1000
        OP_STEP(count)
        {
            long long sum = 0;
            OP_EACH(i, tile->begin, tile->end) sum += ++op->seen[i];
            sum = op_sum(tile, sum);
            if (op_thread() == 0) op_atomic_add(op->total, sum);
        }"""
    client.call("op.load", name="count", source=source)
    for n in (10, 100000) * 3:
        assert client.call("run", op="count", args={"n": n}, rounds=3)["outputs"] == {"total": 6 * n}


@pytest.mark.host
def test_others_see_and_call_only_public_ops(root, daemon, client):
    other = daemon.connect(uid=60001)
    client.call("op.load", name="add", source=adder(1))
    assert loaded(other) == {}
    assert other.reply(other.send("run", op="add", args={"x": X}))[0].startswith(("NOT_FOUND", "DENIED"))
    client.call("op.load", name="add", source=adder(1), public=True)
    assert loaded(other)["add"]["public"]
    assert added(other) == 1
    with raises("DENIED"):
        other.call("op.unload", name="add")


def test_loaded_ops_survive_a_kill(start_daemon):
    daemon = start_daemon()
    client = daemon.connect()
    client.call("op.load", name="add", source=adder(1))
    client.call("op.load", name="add", source=adder(2), public=True)
    client.call("op.load", name="gone", source=adder(3))
    client.call("op.unload", name="gone")
    with raises("COMPILE"):
        client.call("op.load", name="add", source=adder("zork"))
    before = loaded(client)
    daemon.kill()
    client = daemon.start().connect()
    assert loaded(client) == before
    assert added(client) == 2


@pytest.mark.cpu
def test_an_op_that_no_longer_compiles_is_reported_and_kept(start_daemon, tmp_path):
    daemon = start_daemon()
    header = tmp_path / "amount.h"
    header.write_text("#define AMOUNT 5\n")
    client = daemon.connect()
    client.call("op.load", name="add", source=f'#include "{header}"\n' + adder("AMOUNT"), file="mine.cu")
    client.call("op.load", name="sound", source=adder(1))
    daemon.stop()
    header.write_text("")
    client = daemon.start().connect()
    assert "mine.cu:6" in loaded(client)["add"]["error"]
    assert "mine.cu:6" in daemon.log
    with raises("COMPILE", "AMOUNT"):
        added(client)
    assert added(client, "sound") == 1
    daemon.stop()
    header.write_text("#define AMOUNT 6\n")
    assert added(daemon.start().connect()) == 6


@pytest.mark.cpu
def test_an_op_that_no_longer_links_takes_no_other_with_it(start_daemon, tmp_path):
    daemon = start_daemon()
    header = tmp_path / "amount.h"
    header.write_text("#define AMOUNT 5\n")
    source = f'#include "{header}"\n' + adder("AMOUNT")
    client = daemon.connect()
    for name, text in {"a": adder(1), "b": source, "c": adder(3)}.items():
        client.call("op.load", name=name, source=text)
    # dlopen has no room for this much thread-local storage.
    header.write_text(
        'static volatile __thread char big[1 << 20] __attribute__((tls_model("initial-exec")));\n'
        "#define AMOUNT big[i]\n"
    )
    with raises("COMPILE", "link"):
        client.call("op.load", name="b", source=source)
    assert added(client, "b") == 5
    daemon.stop()
    client = daemon.start().connect()
    assert "link" in loaded(client)["b"]["error"]
    assert (added(client, "a"), added(client, "c")) == (1, 3)
    client.call("op.load", name="d", source=adder(4))
    assert added(client, "d") == 4


@pytest.mark.slow
@pytest.mark.deadline(900)
def test_loaded_ops_are_limited_but_can_still_be_replaced(client):
    for i in range(200):
        client.call("op.load", name=f"add{i}", source=adder(i))
    with raises("LIMIT", 200):
        client.call("op.load", name="more", source=adder(0))
    client.call("op.load", name="add0", source=adder(200))
    assert [added(client, f"add{i}") for i in range(200)] == [200, *range(1, 200)]


def test_a_damaged_op_is_reported_and_never_run(start_daemon):
    daemon = start_daemon()
    client = daemon.connect()
    damages = {
        "empty": lambda data: b"",
        "cut": lambda data: data[:-1],
        "changed": lambda data: data.replace(b"+ 1;", b"+ 3;"),
        "opened": lambda data: data.replace(b"public 0", b"public 1"),
    }
    for name in damages:
        client.call("op.load", name=name, source=adder(1))
    daemon.stop()
    for name, damage in damages.items():
        (path,) = daemon.state_dir.rglob(f"{name}.op")
        path.write_bytes(damage(path.read_bytes()))
    client = daemon.start().connect()
    for name in damages:
        assert "damaged" in loaded(client)[name]["error"]
        with raises("IO", "damaged"):
            added(client, name)
    client.call("op.load", name="cut", source=adder(4))
    assert added(client, "cut") == 4
    client.call("op.unload", name="empty")
    assert {path.stem for path in daemon.state_dir.rglob("*.op")} == {"cut", "changed", "opened"}


def test_a_load_that_cannot_be_saved_changes_nothing(start_daemon):
    daemon = start_daemon()
    client = daemon.connect()
    client.call("op.load", name="add", source=adder(1))
    (path,) = daemon.state_dir.rglob("add.op")
    path.unlink()
    (path / "in the way").mkdir(parents=True)
    with raises("IO", "add"):
        client.call("op.load", name="add", source=adder(2))
    with raises("IO", "add"):
        client.call("op.unload", name="add")
    assert added(client) == 1


def children_of(pid):
    return [
        child for path in Path(f"/proc/{pid}/task").glob("*/children") for child in path.read_text().split()
    ]


def test_the_daemon_serves_during_a_compile_and_stops_without_it(start_daemon):
    daemon = start_daemon(compile_timeout_ms=600000)
    client = daemon.connect()
    loads = [client.send("op.load", name=name, source=adder(1) + ENDLESS_COMPILE) for name in "ab"]
    (helper,) = eventually(lambda: children_of(daemon.pid))
    np.testing.assert_array_equal(client.run("scale", x=X, a=2)["y"], 2 * X)
    daemon.stop()
    for load in loads:
        with raises("STOPPING"):
            client.result(load)
    assert not os.path.exists(f"/proc/{helper}")


def test_a_load_outlives_its_client(daemon, client):
    with daemon.connect() as hasty:
        hasty.send("op.load", name="add", source=adder(9))
        hasty.call("ping")
    eventually(lambda: loaded(client))
    assert added(client) == 9


@pytest.mark.deadline(180)
def test_a_hundred_loads_and_unloads_disturb_no_work(start_daemon):
    daemon = start_daemon(ended_jobs=16)
    admin, over = daemon.connect(), threading.Event()
    admin.call("op.load", name="steady", source=adder(5))
    admin.create("count", "f32", 100000)
    admin.put("ones", np.ones(100000, "f4"))
    counting = admin.submit("axpy", {"x": "ones", "y": "count"}, rounds=-1, priority="low")

    def over_socket(client):
        return lambda x: np.testing.assert_array_equal(client.run("scale", x=x, a=2)["y"], 2 * x)

    def over_lane(client):
        lane = Lane(client, "steady", {}, {"x": X})
        return lambda x: np.testing.assert_array_equal(lane.call(x=x)["y"], x + 5)

    def keep_checking(check):
        checks = 0
        while not over.wait(0.001):
            check(X + (checks := checks + 1))
        return checks

    usage = []
    with concurrent.futures.ThreadPoolExecutor() as pool:
        traffic = [pool.submit(keep_checking, way(daemon.connect())) for way in (over_socket, over_lane)]
        try:
            for turn in range(110):
                admin.call("op.load", name=f"add{turn % 2}", source=adder(turn % 3))
                assert added(admin, f"add{turn % 2}") == turn % 3
                admin.call("op.unload", name=f"add{turn % 2}")
                usage.append((daemon.resident_bytes(), daemon.descriptors(), admin.gauge("device_bytes")))
        finally:
            over.set()
    assert all(done.result() > 20 for done in traffic)

    admin.flag(counting, stop=1)
    assert set(admin.get("count")) == {min(admin.call("wait", job=counting)["round"], 2**24)}
    growth = np.min(usage[-10:], axis=0) - np.max(usage[10:20], axis=0)
    assert max(growth[1:]) <= 0
    if not os.environ.get("GPUCOMM_SANITIZE"):  # a sanitizer holds freed memory back
        # A leak shows in every ten turns. Each pool thread also keeps a few MiB from its first link.
        assert np.median(np.diff(np.reshape(usage, (11, 10, 3))[1:, :, 0].min(axis=1))) < 200 << 10
