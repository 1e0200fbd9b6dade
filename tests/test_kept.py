"""Kept buffers: saving, deleting, stopping, and what comes back after a crash or from a damaged file."""

import os
import random
import re
import resource
import shutil
import signal
import subprocess
import time
import zlib
from pathlib import Path

import numpy as np
import pytest

from support.lane import Lane, LaneCallError
from support.rpc import DTYPES, eventually, raises
from support.work import await_more_rounds, floats, is_held_back, occupy

PIECE = 4 << 20  # bytes that a save moves at a time


def file_of(daemon, name, uid=None):
    return daemon.state_dir / "buffers" / str(os.geteuid() if uid is None else uid) / f"{name}.npy"


def files_of(daemon):
    return sorted(path.name for path in daemon.state_dir.glob("buffers/*/*"))


def listed(client):
    return {entry["name"]: entry for entry in client.call("buffer.list")}


def keep(client, name, array, **options):
    client.put(name, array, keep=True, **options)
    client.call("buffer.save", name=name)


def restarted(daemon, end="stop"):
    getattr(daemon, end)()
    return daemon.start().connect()


def assert_same(found, expected):
    assert (found.dtype, found.shape, found.tobytes()) == (expected.dtype, expected.shape, expected.tobytes())


def test_a_saved_buffer_is_a_npy_file_with_a_checksum(daemon, client):
    array = np.arange(12, dtype="i4").reshape(3, 4)
    client.put("a", array, keep=True, shared=True)
    assert listed(client)["a"]["unsaved"]
    assert client.call("buffer.save", name="a") == {}
    assert not listed(client)["a"]["unsaved"]
    assert_same(np.load(file_of(daemon, "a"), mmap_mode="r"), array)
    content = file_of(daemon, "a").read_bytes()
    stated = re.search(rb"# gpucommd shared=1 crc32=(\w{8}) *\n", content)
    assert int(stated[1], 16) == zlib.crc32(content[: stated.start(1)] + array.tobytes())
    assert file_of(daemon, "a").stat().st_mode & 0o77 == 0
    client.run("iota", y="a")
    assert listed(client)["a"]["unsaved"]
    client.call("buffer.delete", name="a")
    assert files_of(daemon) == []


def test_only_a_kept_buffer_is_saved(daemon, client):
    client.create("plain", "f32", 3)
    with raises("BAD_ARGUMENT", "plain", "keep"):
        client.call("buffer.save", name="plain")
    with raises("NOT_FOUND", "absent"):
        client.call("buffer.save", name="absent")
    for name in ("../up", "..", "a/../b", "/a", "a\0b", "a\n"):
        with raises("BAD_ARGUMENT"):
            client.create(name, "f32", 1, keep=True)
    assert files_of(daemon) == []


def test_every_form_comes_back_after_a_clean_stop(start_daemon):
    generator = np.random.default_rng(1)
    arrays = {
        name: np.frombuffer(generator.bytes(48), dtype).reshape(2, -1) for name, dtype in DTYPES.items()
    }
    arrays |= {
        f"n{size}": generator.integers(0, 256, size, "u1") for size in (PIECE, PIECE + 1, 3 * PIECE - 1)
    }
    arrays |= {"x.npy": floats(1), "x": floats(2), "X": floats(3), "_" + "." * 63: np.ones((1,) * 8)}
    daemon = start_daemon()
    client = daemon.connect()
    for name, array in arrays.items():
        client.put(name, array, keep=True, shared=name == "x")
    client.put("plain", floats(1))
    client = restarted(daemon)
    entries = listed(client)
    assert entries.keys() == arrays.keys()
    for name, array in arrays.items():
        assert_same(client.get(name), array)
        flags = [entries[name][key] for key in ("keep", "shared", "unsaved", "rolled_back")]
        assert flags == [True, name == "x", False, False]
    inode = file_of(daemon, "x").stat().st_ino
    daemon.stop()
    assert file_of(daemon, "x").stat().st_ino == inode, "an unchanged buffer was written again"


def test_a_save_takes_its_place_in_the_order(daemon, client):
    client.put("y", np.zeros(1000, "f4"), keep=True)
    client.put("x", np.ones(1000, "f4"))
    add = ("submit", {"op": "axpy", "args": {"x": "x", "y": "y"}, "rounds": 50})
    for msgid in client.send_together([add, ("buffer.save", {"name": "y"}), add]):
        client.result(msgid)
    assert set(np.load(file_of(daemon, "y"))) == {50}
    assert set(client.get("y")) == {100}
    assert listed(client)["y"]["unsaved"]


def test_a_live_save_checkpoints_an_endless_job(daemon, client):
    client.create("y", "f32", PIECE // 2 + 5, keep=True)
    client.create("x", "f32", PIECE // 2 + 5)
    client.run("fill", y="x", value=1)
    job = client.submit("axpy", {"x": "x", "y": "y"}, rounds=-1)
    with raises("BUSY", job):
        client.call("buffer.save", name="y")
    for _ in range(3):
        await_more_rounds(client, job)
        saved = client.call("buffer.save", name="y", live=True)["round"]
        assert saved > 0
        assert (np.load(file_of(daemon, "y")) == saved).all()
    await_more_rounds(client, job)
    assert listed(client)["y"]["unsaved"]


def test_a_stop_saves_whole_rounds_and_lane_calls(start_daemon):
    daemon = start_daemon(stop_grace_ms=20000)
    client = daemon.connect()
    client.create("y", "f32", 1 << 20, keep=True)
    client.put("x", np.ones(1 << 20, "f4"))
    keep(client, "sum", floats(0, 0))
    lane = Lane(client, "axpy", {"y": "sum"}, {"x": floats(0, 0)})
    lane.call(x=floats(1, 2))
    client.call("buffer.save", name="sum", live=True)
    lane.call(x=floats(1, 2))
    job = client.submit("axpy", {"x": "x", "y": "y"}, rounds=-1)
    await_more_rounds(client, job)
    waiting = client.send("wait", job=job)
    client.call("ping")
    after = restarted(daemon)
    assert set(after.get("y")) == {client.result(waiting)["round"]}
    assert list(after.get("sum")) == [2, 4]


def begin_long_round(client, name):
    job = client.submit("heat", {"t": name, "alpha": 0.4, "iterations": 10**9})
    eventually(lambda: client.call("progress", job=job)["fraction"] > 0)
    return job


@pytest.mark.host
def test_a_partly_updated_buffer_is_saved_only_when_asked(start_daemon):
    daemon = start_daemon(stop_grace_ms=10)
    client = daemon.connect()
    rod = np.random.default_rng(2).random(100_000, "f4")
    for name in ("cancelled", "asked", "rewritten", "refilled", "running"):
        keep(client, name, rod)
        job = begin_long_round(client, name)
        if name != "running":
            client.call("cancel", job=job)
    client.call("buffer.save", name="asked")
    asked = client.get("asked")
    client.call("buffer.write", name="rewritten", data=2 * rod)
    client.run("fill", y="refilled", value=7)
    client = restarted(daemon)
    expected = {
        "cancelled": rod,
        "running": rod,
        "asked": asked,
        "rewritten": 2 * rod,
        "refilled": 0 * rod + 7,
    }
    for name, array in expected.items():
        assert_same(client.get(name), array)
    assert "'running' is not saved" in daemon.log


SPOILER = """
//: summary adds x[0] to y, and then fails if that was negative
//: in x f32 [1]
//: inout y f32 [n]
//: step add over n by 1000
OP_STEP(add)
{
    OP_EACH(i, tile->begin, tile->end)
        op->y[i] += op->x[0];
    if (op->x[0] < 0)
        op_fail(tile, "negative");
}
"""


def test_a_buffer_that_a_failed_lane_call_wrote_is_not_saved_unasked(start_daemon):
    daemon = start_daemon()
    client = daemon.connect()
    client.call("op.load", name="spoiler", source=SPOILER)
    cases = [(f"b{count}_{fails}", count, fails) for count in (10, 50_000) for fails in (False, True)]
    for name, count, fails in cases:
        keep(client, name, np.ones(count, "f4"))
        lane = Lane(client, "spoiler", {"y": name}, {"x": floats(0)})
        if fails:
            with pytest.raises(LaneCallError, match="negative"):
                lane.call(x=floats(-5))
        lane.call(x=floats(2))
    client = restarted(daemon)
    for name, count, fails in cases:
        assert_same(client.get(name), np.full(count, 1 if fails else 3, "f4"))


def test_a_late_deletion_leaves_the_file_of_a_new_buffer_alone(daemon, client):
    keep(client, "a", floats(1))
    job = occupy(client, "a")
    late = [client.send("buffer.save", name="a"), client.send("buffer.delete", name="a")]
    assert is_held_back(client, late[1])
    assert list(np.load(file_of(daemon, "a"))) == [1]
    keep(client, "a", floats(2, 3))
    client.flag(job, stop=1)
    for msgid in late:
        client.result(msgid)
    assert list(np.load(file_of(daemon, "a"))) == [2, 3]
    assert files_of(daemon) == ["a.npy"]


def test_a_refused_deletion_keeps_the_file(daemon, client):
    keep(client, "a", floats(1))
    job = occupy(client, "a")
    deleting = client.send("buffer.delete", name="a")
    client.flag(job, pause=1)
    with raises("BUSY"):
        client.result(deleting)
    assert list(np.load(file_of(daemon, "a"))) == [1]
    client.call("cancel", job=job)
    client.call("buffer.delete", name="a")
    assert files_of(daemon) == []


@pytest.mark.parametrize("seed", range(4))
def test_pipelined_saves_and_deletions_leave_the_files_of_a_sequential_model(daemon, client, seed):
    generator, requests, buffers, files = random.Random(seed), [], {}, {}
    for value in range(150):
        name, action = generator.choice("abc"), generator.choice(["write", "save", "save", "delete"])
        if name not in buffers:
            buffers[name] = (generator.random() < 0.8, 0)
            requests.append(
                ("buffer.create", {"name": name, "dtype": "f32", "shape": [1], "keep": buffers[name][0]})
            )
        elif action == "write":
            buffers[name] = (buffers[name][0], value)
            requests.append(("buffer.write", {"name": name, "data": [value]}))
        elif action == "delete":
            del buffers[name]
            files.pop(name, None)
            requests.append(("buffer.delete", {"name": name}))
        elif buffers[name][0]:
            files[name] = buffers[name][1]
            requests.append(("buffer.save", {"name": name, "live": generator.random() < 0.5}))
    for msgid in client.send_together(requests):
        client.result(msgid)
    assert files_of(daemon) == sorted(f"{name}.npy" for name in files)
    assert {name: np.load(file_of(daemon, name))[0] for name in files} == files


def test_the_command_line_reads_a_saved_file(daemon, client, build):
    keep(client, "a", floats(1, 2))
    subprocess.run([build / "gpucomm", "put", "b", file_of(daemon, "a")], check=True)
    assert list(client.get("b")) == [1, 2]


@pytest.mark.host
def test_a_save_and_a_restore_need_little_memory(start_daemon):
    def peak_bytes():
        return 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{daemon.pid}/status").read_text())[1])

    daemon, size = start_daemon(), 32 * PIECE
    client = daemon.connect()
    client.create("a", "u8", size, keep=True)
    client.run("fill", y="a", value=1)
    before = peak_bytes()
    client.call("buffer.save", name="a")
    assert peak_bytes() < before + size // 2
    assert list(restarted(daemon).get("a", offset=size - 1)) == [1]
    assert peak_bytes() < before + size // 2


@pytest.mark.host
def test_owners_come_back_past_a_lowered_limit(start_daemon, root):
    daemon = start_daemon(socket_mode="0666")
    keep(daemon.connect(uid=5001), "a", np.full(1 << 19, 1, "f4"), shared=True)
    keep(daemon.connect(uid=5002), "a", floats(2))
    with raises("DENIED"):
        daemon.connect(uid=5002).call("buffer.save", name="5001/a")
    daemon.settings["user_device_mib"] = 1
    restarted(daemon)
    first, second = daemon.connect(uid=5001), daemon.connect(uid=5002)
    assert set(second.get("5001/a")) == {1}
    assert list(second.get("a")) == [2]
    with raises("NOT_FOUND"):
        first.get("5002/a")
    with raises("LIMIT"):
        first.create("more", "f32", 1)


@pytest.mark.host
def test_a_kill_at_any_point_leaves_a_whole_save(start_daemon):
    daemon, generator = start_daemon(), random.Random(3)
    client = daemon.connect()
    client.create("a", "u32", PIECE // 2 + 1, keep=True)
    began = time.monotonic()
    client.call("buffer.save", name="a")
    save_s, value = time.monotonic() - began, 0
    for attempt in range(1, 13):
        client.run("fill", y="a", value=attempt)
        saving = client.send("buffer.save", name="a")
        time.sleep(generator.uniform(0, 1.3 * save_s))
        after = restarted(daemon, "kill")
        client.await_hang_up()
        found = after.get("a")
        assert found.min() == found.max()
        assert found[0] in ({attempt} if saving in client.replies else {value, attempt})
        assert files_of(daemon) == ["a.npy"]
        client, value = after, found[0]


@pytest.mark.host
def test_a_write_that_fails_at_any_point_leaves_the_last_save(start_daemon):
    daemon = start_daemon()
    client = daemon.connect()
    client.create("a", "u8", 2 * PIECE + 9, keep=True)
    client.call("buffer.save", name="a")
    client.run("fill", y="a", value=1)
    for room in (0, 50, 4096, PIECE + 200, file_of(daemon, "a").stat().st_size - 1):
        resource.prlimit(daemon.pid, resource.RLIMIT_FSIZE, (room, resource.RLIM_INFINITY))
        with raises("IO", "'a' was not saved"):
            client.call("buffer.save", name="a")
        assert listed(client)["a"]["unsaved"]
        assert files_of(daemon) == ["a.npy"]
    daemon.signal(signal.SIGTERM)
    assert daemon.process.wait() == 1
    assert not restarted(daemon, "kill").get("a").any()


@pytest.mark.host
def test_the_daemon_starts_on_a_full_disk(small_disk, start_daemon):
    daemon = start_daemon(state_dir=small_disk)
    client = daemon.connect()
    keep(client, "a", floats(1))
    job = client.submit("fill", {"y": "a", "value": 2})
    with pytest.raises(OSError, match="No space"):
        (small_disk / "ballast").write_bytes(bytes(2 << 20))
    with raises("IO", "No space"):
        client.call("buffer.save", name="a")
    client = restarted(daemon, "kill")
    assert list(client.get("a")) == [1]
    assert client.submit("reduce", {"x": "a"}) > job


@pytest.mark.host
def test_a_damaged_file_is_set_aside_and_never_served(start_daemon):
    daemon, array = start_daemon(), np.arange(6, dtype="u4").reshape(2, 3)
    keep(daemon.connect(), "good", array)
    daemon.stop()
    good = file_of(daemon, "good").read_bytes()
    padding = range(good.index(b"crc32=") + len("crc32=12345678"), len(good) - array.nbytes)
    damaged = {f"cut{length}": good[:length] for length in (0, 5, 40, len(good) - 1)}
    damaged |= {"long": good + b"\0", "turned": good.replace(b"(2, 3)", b"(3, 2)")}
    for at in set(range(len(good))).difference(padding):
        damaged[f"flip{at}"] = good[:at] + bytes([good[at] ^ 1]) + good[at + 1 :]
    for name, content in damaged.items():
        file_of(daemon, name).write_bytes(content)
    earlier = Path(f"{file_of(daemon, 'long')}.damaged-1")
    earlier.write_bytes(b"earlier")
    client = daemon.start().connect()
    assert list(listed(client)) == ["good"]
    assert earlier.read_bytes() == b"earlier"
    for name, content in damaged.items():
        aside = f"{file_of(daemon, name)}.damaged-{1 + (name == 'long')}"
        assert Path(aside).read_bytes() == content
        assert aside in daemon.log
        with raises("NOT_FOUND", name, "damaged"):
            client.get(name)
    keep(client, "long", floats(1))
    assert list(restarted(daemon).get("long")) == [1]


@pytest.mark.host
def test_a_file_that_does_not_come_back_is_never_lost(start_daemon):
    daemon = start_daemon()
    too_many = daemon.connect().gauge("device_total_bytes") + 1
    daemon.stop()
    file_of(daemon, "folder").mkdir(parents=True)
    np.lib.format.open_memmap(file_of(daemon, "huge"), "w+", "u1", (too_many,))
    size = file_of(daemon, "huge").stat().st_size
    client = daemon.start().connect()
    with raises("NO_MEMORY", "huge", "no room"):
        client.get("huge")
    with raises("IO", "folder"):
        client.get("folder")
    client.create("huge", "u8", 1, keep=True)
    client.call("buffer.delete", name="huge")
    assert file_of(daemon, "huge").stat().st_size == size
    keep(client, "huge", floats(1))
    assert Path(f"{file_of(daemon, 'huge')}.replaced-1").stat().st_size == size


@pytest.mark.host
def test_a_state_folder_of_format_1_opens(start_daemon):
    daemon = start_daemon()
    daemon.stop()
    shutil.rmtree(daemon.state_dir)
    shutil.copytree(Path(__file__).parent / "samples" / "state1", daemon.state_dir)
    for kind in ("buffers", "programs"):
        (daemon.state_dir / kind / "0").rename(daemon.state_dir / kind / str(os.geteuid()))
    client = daemon.start().connect()
    assert_same(client.get("matrix"), np.arange(6, dtype="f4").reshape(2, 3))
    assert_same(client.get("from_numpy"), np.array([-1, 2**40]))
    assert_same(client.get("54321/table.v2"), np.array([1, 2, 255], "u1"))
    assert {name: entry["shared"] for name, entry in listed(client).items()} == {
        "from_numpy": False,
        "matrix": False,
        "54321/table.v2": True,
    }
    assert list(client.run("twice", x=floats(1, 2))["y"]) == [2, 4]
    # Each round adds 2 * gain * (relu(x[0] + x[3] + 1) + relu(-x[1])) to its state; `held` sums the matrix.
    tallied = client.call("run", op="tally", args={"x": [1, 2, 3, 4], "gain": 10}, rounds=2)
    assert tallied["outputs"] == {"sum": 240, "held": 15}
    assert client.submit("reduce", {"x": "matrix"}) > 100_000_000


@pytest.mark.host
def test_a_later_format_is_refused_untouched(start_daemon):
    daemon = start_daemon()
    daemon.stop()
    (daemon.state_dir / "state").write_text("gpucommd state 2\n")
    result = subprocess.run(daemon.command, capture_output=True, text=True, check=False)
    assert (result.returncode, "format 2" in result.stderr) == (1, True)
    assert (daemon.state_dir / "state").read_text() == "gpucommd state 2\n"
