"""Calls, errors and time on the card are counted by op, by whichever way a call comes."""

import contextlib
import re
import time

import numpy as np
import pytest

from support.lane import Lane, LaneCallError
from support.networks import Network
from support.rpc import RpcError, eventually
from support.work import await_more_rounds, floats, occupy

pytest_plugins = ["support.cli"]

NOTHING = {"calls": 0, "errors": 0, "card_us": 0}
# An express team takes the first, and the second needs a slot.
SIZES = [4, 5000]


def usage(client, name):
    found = [entry for key, entry in client.call("status")["ops"].items() if key.split("/")[-1] == name]
    return found[0] if found else NOTHING


def define_gather(client, name, **options):
    """It fails a call whose index is out of range."""
    node = {"op": "nn.gather", "args": {"x": "$x", "index": "$index", "y": "$y"}}
    client.call("program.define", name=name, nodes=[node], outputs=["y"], **options)


def inputs(size, fails=False):
    return {"x": np.ones((size, 1), "f4"), "index": np.array([size if fails else 0], "i8")}


@pytest.mark.parametrize("size", SIZES)
def test_a_random_mix_of_runs_and_lane_calls_is_counted_exactly(client, size):
    generator, began = np.random.default_rng(size), time.monotonic()
    expected = {name: [0, 0] for name in ("first", "second")}
    before = client.counter("calls")
    for name in expected:
        define_gather(client, name)
    for turn in range(6):
        name = list(expected)[turn % 2]
        lane = Lane(client, name, {}, inputs(size), handoff=["tagged", "fenced"][turn // 2 % 2])
        for by_lane, fails in generator.random((20, 2)) < [0.7, 0.3]:
            with pytest.raises((LaneCallError, RpcError)) if fails else contextlib.nullcontext():
                lane.call(**inputs(size, fails)) if by_lane else client.run(name, **inputs(size, fails))
            expected[name][0] += 1
            expected[name][1] += fails
        client.call("cancel", job=lane.job)
    found = {name: usage(client, name) for name in expected}
    assert {name: [entry["calls"], entry["errors"]] for name, entry in found.items()} == expected
    assert client.counter("calls") == before + 120
    assert all(0 < entry["card_us"] < (time.monotonic() - began) * 1e6 for entry in found.values())


@pytest.mark.parametrize("way", ["express", "slot", "crew"])
def test_an_open_lane_counts_its_calls_and_not_its_pauses(client, way):
    if way == "crew":
        given = {"x": Network(client, "net", 130, [("dense", 300), ("dense", 401)]).define().new_x()}
    else:
        define_gather(client, "net")
        given = inputs(SIZES[way == "slot"])
    lane, spent_s = Lane(client, "net", {}, given), 0
    for _ in range(50):
        began = time.monotonic()
        lane.call(**given)
        spent_s += time.monotonic() - began
        time.sleep(0.002)
    eventually(lambda: (found := usage(client, "net"))["calls"] == 50 and found["card_us"])
    client.call("cancel", job=lane.job)
    # A call's books are closed just behind its answer, by a thread that may have lost its core.
    assert usage(client, "net")["card_us"] < (spent_s + 0.05) * 1e6


def test_a_job_has_time_while_it_runs_and_is_a_call_when_it_ends(client):
    client.call("buffer.create", name="x", dtype="f32", shape=[16])
    before, job = usage(client, "scale"), occupy(client, "x")
    await_more_rounds(client, job)
    first = usage(client, "scale")
    time.sleep(0.02)
    assert usage(client, "scale")["card_us"] >= first["card_us"] + 19_000
    assert first["calls"] == before["calls"]
    client.call("cancel", job=job)
    after = usage(client, "scale")
    assert (after["calls"], after["errors"]) == (before["calls"] + 1, before["errors"])


def test_a_replaced_program_starts_from_nothing_and_gets_its_lanes_later_calls(client):
    define_gather(client, "net")
    lane = Lane(client, "net", {}, inputs(4))
    for _ in range(3):
        lane.call(**inputs(4))
    define_gather(client, "net", replace=True)
    assert usage(client, "net")["calls"] == 0
    lane.call(**inputs(4))
    eventually(lambda: usage(client, "net")["calls"] == 1)


def test_only_its_owner_and_administrators_see_a_private_program(daemon, client, root):
    owner, other = daemon.connect(uid=54321), daemon.connect(uid=54322)
    for name in ("secret", "open"):
        define_gather(owner, name, shared=name == "open")
        owner.run(name, **inputs(4))

    def programs(asker):
        return {name for name in asker.call("status")["ops"] if "/" in name}

    assert programs(owner) == programs(client) == {"54321/secret", "54321/open"}
    assert programs(other) == {"54321/open"}
    assert "secret" not in repr(other.call("status"))


def test_metrics_and_top_show_lane_calls(cli, client):
    client.call(
        "program.define", name="twice", nodes=[{"op": "scale", "args": {"x": "$x", "y": "$y"}}], outputs=["y"]
    )
    lane = Lane(client, "twice", {}, {"x": floats(1)})
    for _ in range(70):
        lane.call(x=floats(1))
    client.call("cancel", job=lane.job)
    shown = dict(
        re.findall(r'^gpucomm_op_(\w+)_total\{op="[^"]+/twice"\} (.*)$', cli("metrics"), re.MULTILINE)
    )
    assert float(shown.pop("card_seconds")) == usage(client, "twice")["card_us"] / 1e6
    assert shown == {"calls": "70", "errors": "0"}
    assert re.search(r"^OP +CALLS/S.*^\S+/twice +[\d.]+k? +0 ", cli("top"), re.MULTILINE | re.DOTALL)
