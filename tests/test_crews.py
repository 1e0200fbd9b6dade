"""Networks on crews agree with NumPy, whatever else happens on the card."""

import numpy as np
import pytest

from support.daemon import BACKEND, Daemon
from support.lane import Lane, LaneCallError
from support.networks import Network, random_layers
from support.rpc import eventually, outputs_of, raises
from support.work import await_more_rounds, await_parked

# The cpu back end's crews are one thread unless it is told otherwise.
SETTINGS = {"idle_park_ms": 100} | ({"cpu_threads": 6, "crew_teams": 3} if BACKEND == "cpu" else {})
# A worker this small is one cluster, and its crews hold their weights, as the cpu back end's do.
SIZES = {"whole": {}} | ({"small": {"worker_sms": 16}} if BACKEND == "cuda" else {})
RECURRENT = [("dense", 300), ("lstm", 97), ("gru", 64), ("dense", 401)]
OTHER_OP = "//: out y i32 []\n//: step set over 1 by 1\nOP_STEP(set) { *op->y = 1; }\n"
CRASH = """
//: in x f32 [*n]
//: steer address u64 = 0
//: out y f32 [1]
//: step act over 1 by 1
OP_STEP(act) { op->y[0] = op->address ? *(volatile float *)op->address : op->x[0]; }
"""
LOCATE = """
//: in w f32 [*n]
//: out at u64 []
//: step tell over 1 by 1
OP_STEP(tell) { *op->at = (unsigned long long)op->w; }
"""
each_form = pytest.mark.parametrize(
    "options", [{"handoff": "tagged"}, {"handoff": "fenced"}, {"depth": 3}], ids=["tagged", "fenced", "deep"]
)


@pytest.fixture(scope="module", params=SIZES)
def crewed(request, backend):
    daemon = Daemon(**SETTINGS | SIZES[request.param])
    yield daemon.start()
    daemon.remove()


@pytest.fixture
def client(request, crewed):
    request.node.daemons = [crewed]
    yield crewed.connect()
    crewed.clean()


class Served:
    """A network's lane, kept as full as it may be."""

    def __init__(self, network, **options):
        self.network, self.client, self.sent = network, network.client, []
        self.depth = options.get("depth", 1)
        self.lane = Lane(self.client, network.name, {}, {"x": network.new_x()}, **options)

    def begin(self):
        while len(self.sent) < self.depth:
            self.sent.append(self.network.new_x())
            self.lane.begin(x=self.sent[-1])

    def finish(self):
        while self.sent:
            self.network.check(self.sent.pop(0), self.lane.finish())

    def call(self, times=1):
        for _ in range(times):
            self.begin()
            self.finish()

    def call_on_a_crew(self):
        """A crew may fail to form on a busy machine, and the call then runs as ordinary steps."""
        eventually(lambda: self.call(3) or self.client.gauge("crew_teams") > 1)
        self.call(3)

    def close(self):
        assert self.client.call("cancel", job=self.lane.job)["state"] == "cancelled"


def serve(client, name="net", layers=RECURRENT, **options):
    return Served(Network(client, name, 130, layers).define(), **options)


@each_form
@pytest.mark.parametrize(
    "seed", [0, 1, 2, 3, *(pytest.param(i, marks=pytest.mark.slow) for i in range(4, 30))]
)
def test_random_networks(client, seed, options):
    inputs, layers = random_layers(np.random.default_rng(seed))
    served = Served(Network(client, "net", inputs, layers, ["f4", "f2"][seed % 2], seed).define(), **options)
    served.call_on_a_crew()
    client.flag(served.lane.job, reset=int(bool(served.network.state)))
    served.network.reset()
    served.call_on_a_crew()


def test_a_run_gets_a_crew_for_its_one_call(client):
    network, before = Network(client, "net", 130, RECURRENT).define(), client.counter("crew_calls")

    def run():
        network.reset()
        network.check(x := network.new_x(), client.run("net", x=x))
        return client.counter("crew_calls") > before + 3

    eventually(run)
    assert client.gauge("crew_teams") == 0


def test_a_crew_gives_the_bits_of_ordinary_steps(client):
    network = Network(client, "net", 130, RECURRENT).define()
    x = network.new_x()
    job = client.submit("net", {"x": x}, rounds=-1, gated=True)
    lane, rounds = Lane(client, "net", {}, {"x": x}), 0
    while rounds < 5 or client.gauge("crew_teams") < 2:
        client.flag(job, data_ready=(rounds := rounds + 1))
        stepped = outputs_of(client.call("wait", job=job, round=rounds))["y"]
        np.testing.assert_array_equal(lane.call(x=x)["y"], stepped)


def test_a_layers_weights_may_come_with_the_call(client):
    random = np.random.default_rng(0)
    client.put("first", first := random.standard_normal((128, 1024)).astype("f4"))
    client.put("zeros", np.zeros(128, "f4"))
    nodes = [
        {
            "op": "nn.dense",
            "args": {"x": "$x", "w": "first", "bias": "zeros", "y": "$h"},
        },
        {"op": "nn.dense", "args": {"x": "$h", "w": "$w", "bias": "$b", "y": "$y"}},
    ]
    client.call("program.define", name="given", nodes=nodes, outputs=["y"])

    def draw():
        shapes = {"x": 1024, "w": (8, 128), "b": 8}
        return {name: random.standard_normal(shape).astype("f4") for name, shape in shapes.items()}

    def call():
        given = draw()
        expected = given["w"] @ (first.astype("f8") @ given["x"]) + given["b"]
        np.testing.assert_allclose(lane.call(**given)["y"], expected, atol=0.01)
        return client.gauge("crew_teams") > 0

    lane = Lane(client, "given", {}, draw())
    eventually(call)
    call()


@each_form
def test_state_outlasts_parking_pauses_and_op_loads(client, options):
    served = serve(client, **options)
    for _ in range(2):
        served.call_on_a_crew()
        await_parked(client)
        assert client.gauge("crew_teams") == 0
        served.call_on_a_crew()
        served.begin()
        client.call("op.load", name="other", source=OTHER_OP)
        client.call("op.unload", name="other")
        served.finish()
        client.flag(served.lane.job, pause=1)
        served.begin()
        client.flag(served.lane.job, pause=0)
        served.finish()


@each_form
def test_calls_made_before_a_change_come_before_it(client, options):
    served = serve(client, **options)
    for _ in range(10):
        served.call(3)
        served.begin()
        client.flag(served.lane.job, reset=1)
        served.finish()
        served.network.reset()


@pytest.mark.parametrize("how", ["rename", "write"])
def test_a_crew_takes_new_weights_and_keeps_its_state(client, how):
    served = serve(client)
    for _ in range(4):
        served.call_on_a_crew()
        served.network.draw("net.0", 300, 130, put_as="#1")
        if how == "rename":
            client.call("buffer.rename", names={"#1": "net.0"}, replace=True)
        else:
            client.call("buffer.write", name="net.0", data=client.get("#1"), live=True)
            client.call("buffer.delete", name="#1")
    served.call_on_a_crew()


def test_more_lanes_than_seats_all_get_answers_beside_endless_work(client):
    client.create("large", "f32", 3_000_000)
    endless = client.submit("scale", {"x": "large", "y": "large"}, rounds=-1)
    layers = [("dense", 2000 if BACKEND == "cuda" else 300), ("lstm", 128), ("dense", 9)]
    everyone = [serve(client, f"net{i}", layers, depth=1 + i % 2) for i in range(6)]
    for turn in range(20):
        for served in everyone:
            served.begin()
        if turn % 5 == 4:
            everyone.pop().close()
            await_more_rounds(client, endless)
        for served in everyone:
            served.finish()
    everyone[0].call_on_a_crew()
    await_more_rounds(client, endless)
    for served in everyone:
        served.close()
    assert client.gauge("crew_teams") == 0


def test_an_idle_crew_gives_its_teams_back_while_the_worker_stays(client):
    client.create("small", "f32", 4)
    client.submit("scale", {"x": "small", "y": "small"}, rounds=-1)
    served = serve(client)
    served.call_on_a_crew()
    eventually(lambda: client.gauge("crew_teams") == 0)
    served.call_on_a_crew()


@each_form
def test_an_index_out_of_range_fails_only_its_own_call(client, options):
    network = Network(client, "net", 130, [("dense", 600), ("dense", 200)])
    table = np.random.default_rng(1).standard_normal((5, 130)).astype("f4")
    look_up = {"op": "nn.gather", "args": {"x": table, "index": "$index", "y": "$entry"}}
    network.nodes[0]["args"]["x"] = {"value": "entry", "shape": [130]}
    network.nodes.insert(0, look_up)
    network.define()
    lane = Lane(client, "net", {}, {"index": np.zeros(1, "i4")}, **options)
    for index in [0, 1, 2, 5, 3, 4, 0, -6, 2**31 - 1, 1, 2, 3]:
        if 0 <= index < 5:
            network.check(table[index], lane.call(index=[index]))
        else:
            with pytest.raises(LaneCallError, match="index"):
                lane.call(index=[index])


def test_a_loaded_op_reads_a_buffer_where_it_lies(client):
    """It may use loads that reach only device memory."""
    client.call("op.load", name="locate", source=LOCATE)
    client.create("small", "f32", 4)
    network = Network(client, "net", 130, [("dense", 600), ("dense", 200)])
    network.nodes.append({"op": "locate", "args": {"w": "small", "at": "$at"}})
    client.call("program.define", name="net", nodes=network.nodes, outputs=["y", "at"])
    lane = Lane(client, "net", {}, {"x": (x := network.new_x())})
    eventually(lambda: lane.call(x=x) and client.gauge("crew_teams"))
    assert lane.call(x=x)["at"] == client.run("locate", w="small")["at"]


def test_a_fault_on_a_crew_is_blamed_on_its_op(start_daemon):
    daemon = start_daemon(**SETTINGS)
    client = daemon.connect()
    client.call("op.load", name="crash", source=CRASH)
    network = Network(client, "net", 130, RECURRENT)
    network.nodes.insert(2, {"op": "crash", "args": {"x": "$x", "address": "$address"}})
    served = Served(network.define())
    eventually(lambda: served.call(3) or client.gauge("crew_teams"))
    with raises("DEVICE_FAULT", "crash"):
        client.run("net", x=network.new_x(), address=8)
    serve(daemon.connect(), "again").call_on_a_crew()
