"""Creating, writing, reading and deleting buffers."""

import numpy as np
import pytest

from support.rpc import DTYPES, eventually, raises, to_array
from support.work import await_more_rounds, occupy


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_bit_pattern_comes_back(client, dtype):
    array = np.frombuffer(np.random.default_rng(0).bytes(8 * 105), DTYPES[dtype]).reshape(3, 5, -1)
    client.put("b", array)
    read = client.call("buffer.read", name="b")
    assert (read["dtype"], read["shape"], read["data"]) == (dtype, list(array.shape), array.tobytes())


@pytest.mark.parametrize("shape", [(), (0,), (3, 0), (1,) * 8])
def test_odd_shapes_are_ordinary(client, shape):
    client.create("b", "f32", *shape)
    client.call("buffer.write", name="b", data=np.ones(shape, "f4"))
    client.run("scale", x="b", y="b", a=3)
    assert np.array_equal(client.get("b"), np.full(shape, 3))


def test_data_may_be_bytes_an_array_or_lists(client):
    client.create("b", "i32", 2, 2)
    for n, data in enumerate(
        (np.array([0, 1, 2, 3], "i4").tobytes(), np.arange(1, 5, dtype="i4"), [2, 3.0, 4, 5])
    ):
        client.call("buffer.write", name="b", data=data)
        assert client.get("b").tolist() == [[n, n + 1], [n + 2, n + 3]]
    client.call("buffer.write", name="b", data=[[-1, True], [False, 2**31 - 1]])
    assert client.get("b").tolist() == [[-1, 1], [0, 2**31 - 1]]


def test_64_bit_integers_in_lists_lose_no_bits(client):
    for dtype, data in (("u64", [2**64 - 1, 2**53 + 1]), ("i64", [-(2**63), 2**63 - 1])):
        client.create(dtype, dtype, 2)
        client.call("buffer.write", name=dtype, data=data)
        assert client.get(dtype).tolist() == data


def test_a_partial_read_is_flat(client):
    client.put("b", np.arange(12, dtype="u8").reshape(3, 4))
    assert client.get("b", offset=5, count=2).tolist() == [5, 6]
    assert client.get("b", offset=10).tolist() == [10, 11]
    assert client.get("b", count=1).tolist() == [0]
    assert client.get("b", offset=12).tolist() == []


def test_transfers_of_every_size_and_alignment_land_in_place(client):
    rng = np.random.default_rng(3)
    expected = np.zeros(20 << 20, "u1")
    client.create("b", "u8", expected.size)
    reads = []
    for count in sorted((1 << power) + nudge for power in range(1, 25, 1) for nudge in (-1, 1)):
        offset = int(rng.integers(1, expected.size - count))
        expected[offset : offset + count] = data = np.frombuffer(rng.bytes(count), "u1")
        client.send("buffer.write", name="b", offset=offset, data=data)
        around = expected[offset - 1 : offset + count + 1].tobytes()
        reads.append((client.send("buffer.read", name="b", offset=offset - 1, count=count + 2), around))
    assert all(client.result(msgid)["data"] == around for msgid, around in reads)
    assert np.array_equal(client.get("b"), expected)


@pytest.mark.parametrize("count", [10, 5000, 3_000_000])
def test_a_new_buffer_never_shows_an_old_ones_bytes(client, count):
    for _ in range(4):
        client.create("b", "u32", count)
        assert not client.get("b").any()
        client.run("fill", y="b", value=0xDEADBEEF)
        client.call("buffer.delete", name="b")


def test_a_live_read_of_a_buffer_still_being_made_is_zeros(client):
    client.create("old", "u32", 2_000_000)
    client.run("fill", y="old", value=7)
    client.call("buffer.delete", name="old")
    _, read = client.send_together(
        [
            ("buffer.create", {"name": "b", "dtype": "u32", "shape": [2_000_000]}),
            ("buffer.read", {"name": "b", "live": True}),
        ]
    )
    assert not to_array(client.result(read)).any()


def test_the_list_describes_each_buffer(client):
    client.create("plain", "f16", 2, 3)
    client.create("A-b.c_9", "u8", 1, shared=True)
    listed = {entry["name"]: entry for entry in client.call("buffer.list")}
    expected = {
        "dtype": "f16",
        "shape": [2, 3],
        "bytes": 12,
        "keep": False,
        "shared": False,
        "rolled_back": False,
    }
    assert expected.items() <= listed["plain"].items()
    assert listed["A-b.c_9"]["shared"] is True
    assert len(listed) == client.gauge("buffers") == 2


def test_a_temp_buffer_ends_with_its_connection(client, daemon):
    with daemon.connect() as other:
        other.create("b", "f32", 4, temp=True)
        assert client.get("b").size == 4
    eventually(lambda: client.call("buffer.list") == [])


def test_a_temp_buffer_under_an_endless_job_ends_too(client, daemon):
    before = client.gauge("device_bytes")
    with daemon.connect() as other:
        other.create("b", "f32", 1_000_000, temp=True)
        job = occupy(other, "b", rounds=-1)
    assert client.call("wait", job=job)["state"] == "cancelled"
    eventually(lambda: client.call("buffer.list") == [] and client.gauge("device_bytes") <= before)


def test_a_read_too_large_for_a_reply_is_refused(client):
    client.create("b", "u8", 64 << 20)
    with raises("LIMIT"):
        client.get("b")
    assert client.get("b", offset=(64 << 20) - 1).tolist() == [0]


def test_a_buffer_larger_than_the_card_is_refused(client):
    error, _ = client.reply(client.send("buffer.create", name="b", dtype="f64", shape=[2**44]))
    assert error.startswith(("NO_MEMORY: ", "LIMIT: "))
    assert client.call("buffer.list") == []


def test_buffers_come_and_go_while_a_job_runs(client, backend):
    client.create("y", "f32", 1_000_000)
    job = client.submit("fill", {"y": "y", "value": 1}, rounds=-1)
    count = 2**30 if backend == "cuda" else 2**22
    for value in range(1, 4):
        client.create("big", "u32", count)
        client.call("buffer.write", name="big", offset=count - 1, data=[value])
        assert client.run("reduce", x="big") == {"sum": value, "min": 0, "max": value}
        client.call("buffer.delete", name="big")
        assert await_more_rounds(client, job)["state"] == "running"


@pytest.mark.gpu
def test_more_than_2_to_the_32_elements(client):
    count = 2**32 + 4099
    if client.gauge("device_total_bytes") < 5 * count:
        pytest.skip("needs 20 GiB on the card")
    client.create("x", "u32", count)
    assert client.run("reduce", x="x")["max"] == 0
    client.run("fill", y="x", value=3)
    client.call("buffer.write", name="x", offset=2**32 - 1, data=[8, 1, 16])
    client.call("buffer.write", name="x", offset=count - 1, data=[1024])
    assert client.get("x", offset=2**32 - 2, count=5).tolist() == [3, 8, 1, 16, 3]
    assert client.get("x", count=2).tolist() == [3, 3]
    assert client.run("reduce", x="x") == {"sum": 3 * (count - 4) + 1049, "min": 1, "max": 1024}
    assert client.run("popcount", x="x") == {"total": 2 * (count - 4) + 4, "union": 5}
