"""Bulk transfers through shared regions."""

import fcntl
import os
import socket

import msgpack
import numpy as np
import pytest

from support.rpc import eventually, pack, raises
from support.work import await_more_rounds, is_held_back, occupy


def test_data_goes_up_and_down_through_a_region(client):
    data = np.random.default_rng(0).integers(0, 2**32, 3_000_001, "u4")
    up, down = client.open_region(data.nbytes), client.open_region(data.nbytes)
    up.view("u32")[:] = data
    client.create("b", "u32", data.size)
    client.call("buffer.write", name="b", shm=up.id, count=data.size)
    assert client.run("reduce", x="b")["sum"] == data.sum(dtype="u8")
    assert client.call("buffer.read", name="b", shm=down.id) == {"dtype": "u32", "shape": [data.size]}
    assert np.array_equal(down.view("u32"), data)


def test_offsets_are_in_elements_and_region_offsets_in_bytes(client):
    region = client.open_region(64)
    region.view("i32")[:] = np.arange(16)
    client.create("b", "i32", 6)
    client.call("buffer.write", name="b", offset=1, shm=region.id, shm_offset=40, count=3)
    assert client.get("b").tolist() == [0, 10, 11, 12, 0, 0]
    client.call("buffer.read", name="b", offset=2, count=3, shm=region.id, shm_offset=4)
    assert region.view("i32")[:6].tolist() == [0, 11, 12, 0, 4, 5]


@pytest.mark.parametrize("method", ["buffer.write", "buffer.read"])
def test_a_transfer_stays_inside_its_region(client, method):
    region = client.open_region(100)
    client.create("b", "f32", 1000)
    for span in ({"count": 26}, {"count": 1, "shm_offset": 100}, {"count": 2, "shm_offset": 2**64 - 4}):
        with raises("BAD_ARGUMENT"):
            client.call(method, name="b", shm=region.id, **span)
    client.call(method, name="b", shm=region.id, count=25)


def test_a_region_is_sealed_against_resizing(client):
    region = client.open_region(8192)
    wanted = fcntl.F_SEAL_SHRINK | fcntl.F_SEAL_GROW | fcntl.F_SEAL_SEAL
    assert fcntl.fcntl(region.descriptor, fcntl.F_GET_SEALS) & wanted == wanted
    with pytest.raises(PermissionError):
        os.ftruncate(region.descriptor, 0)


def test_a_region_belongs_to_one_connection(client, daemon):
    client.create("b", "u8", 4)
    region = client.open_region(4096)
    with raises("NOT_FOUND"):
        daemon.connect().call("buffer.read", name="b", shm=region.id)
    with raises("NOT_FOUND"):
        daemon.connect().call("shm.close", shm=region.id)
    client.call("shm.close", shm=region.id)
    with raises("NOT_FOUND"):
        client.call("buffer.read", name="b", shm=region.id)


def test_a_closed_region_is_never_handed_out_again(client, daemon):
    old = []
    for _ in range(5):
        region = daemon.connect().open_region(1 << 16)
        assert not region.view().any()
        for earlier in old:
            earlier.view()[:] = 0xEE
        assert not region.view().any()
        old.append(region)
        daemon.close_clients()


def test_a_transfer_that_waits_its_turn_outlasts_the_closing_of_its_region(client):
    region = client.open_region(4096)
    region.view("f32")[:2] = (5, 6)
    client.create("b", "f32", 2)
    ahead = occupy(client, "b")
    write = client.send("buffer.write", name="b", shm=region.id, count=2)
    client.send("shm.close", shm=region.id)
    assert is_held_back(client, write)
    client.call("cancel", job=ahead)
    client.result(write)
    assert client.get("b").tolist() == [5, 6]


def test_live_reads_through_a_region_are_whole_while_regions_come_and_go(client, daemon):
    count = 2_000_000
    pinned = client.gauge("pinned_bytes")
    client.put("x", np.ones(count, "f4"))
    client.create("y", "f32", count)
    job = client.submit("axpy", {"x": "x", "y": "y"}, rounds=-1)
    for _ in range(10):
        await_more_rounds(client, job)
        with daemon.connect() as reader:
            region = reader.open_region(4 * count)
            read = reader.call("buffer.read", name="y", shm=region.id, live=True)
        assert (region.view("f32") == read["round"]).all()
    eventually(lambda: client.gauge("regions") == 0 and client.gauge("pinned_bytes") <= pinned)


@pytest.mark.host
def test_a_descriptor_comes_with_the_first_byte_of_its_reply(client):
    client.create("b", "u8", 3000)
    requests = [("buffer.read", {"name": "b"}), ("shm.open", {"bytes": 4096}), ("ping", {})] * 4
    client.socket.setblocking(True)
    client.socket.sendall(
        b"".join(pack([0, n, method, [params]]) for n, (method, params) in enumerate(requests))
    )
    for _ in requests:
        first, descriptors, _, _ = socket.recv_fds(client.socket, 1, 4)
        unpacker = msgpack.Unpacker()
        unpacker.feed(first)
        while (reply := next(unpacker, None)) is None:
            unpacker.feed(client.socket.recv(1))
        assert len(descriptors) == (requests[reply[1]][0] == "shm.open")
        for descriptor in descriptors:
            os.close(descriptor)


@pytest.mark.gpu
def test_one_transfer_of_more_than_2_gib(client):
    count = 2**29 + 1025
    if client.limit("user_pinned_bytes") < 4 * count:
        pytest.skip("the default limit on pinned memory is below 2 GiB")
    region = client.open_region(4 * count)
    view = region.view("u32")
    client.create("b", "u32", count)
    client.run("iota", y="b")
    client.call("buffer.read", name="b", shm=region.id)
    assert np.array_equal(view[::1025], np.arange(0, count, 1025))
    view[-1] += 7
    client.run("fill", y="b", value=0)
    client.call("buffer.write", name="b", shm=region.id, count=count)
    assert client.run("reduce", x="b")["sum"] == count * (count - 1) // 2 + 7
