"""Seeded random mixes of pipelined requests agree with a model that does one thing at a time.

The model applies each request to NumPy arrays as it is sent and notes the reply that is due. Replies are
read only now and then. Factors are 1 and -1, so fused multiply-add changes no result.
"""

import dataclasses
import random

import numpy as np
import pytest

from support.rpc import RpcError, outputs_of, to_array
from support.work import MANY_ROUNDS

SIZES = (5, 3000, 40_000)  # mapped memory, a copy, and several tiles
BUFFERS_OF_A_SIZE = 4
SETTLE_AFTER = 150


@dataclasses.dataclass
class Gate:
    """An endless gated `y += a x`, driven from one connection."""

    client: object
    job: int
    x: str
    y: str
    a: int = 1
    released: int = 0
    finished: int = 0
    paused: bool = False


@dataclasses.dataclass
class Hold:
    """A long job that changes nothing, and the jobs queued behind it that are to end without running."""

    job: int
    name: str
    doomed: list
    deleted: bool = False  # its name now means another buffer


class Model:
    def __init__(self, clients, seed):
        self.rng = random.Random(seed)
        self.clients = clients
        self.client = clients[0]
        self.values = {}
        self.due = []
        self.gates = []
        self.holds = []
        self.trace = []
        for size in SIZES:
            for index in range(BUFFERS_OF_A_SIZE):
                self.create(f"b{size}_{index}", size)

    def use(self, client):
        """Requests on two connections have an order only once the first has been admitted."""
        if client is not self.client:
            self.client.call("ping")
            self.client = client

    def send(self, method, check=None, **params):
        """`check` is a test of the result, or an error's code and words, or None for any success."""
        shown = {key: value for key, value in params.items() if key != "data"}
        self.trace.append(f"{len(self.trace)}: on {self.clients.index(self.client)} {method} {shown}")
        msgid = self.client.send(method, **params)
        self.due.append((self.client, msgid, check, self.trace[-1]))

    def submit(self, op, args, **options):
        self.send("submit", op=op, args=args, **options)
        client, msgid, _, _ = self.due.pop()
        return client.result(msgid)["job"]

    def settle(self):
        while self.holds:
            self.release_hold()
        for client, msgid, check, request in self.due:
            try:
                result = client.result(msgid)
            except RpcError as error:
                assert isinstance(check, tuple), f"{request}: {error}"
                assert all(str(word) in str(error) for word in check), f"{request}: {error}"
            else:
                assert not isinstance(check, tuple), f"{request}: expected {check}"
                assert check is None or check(result), request
        self.due.clear()

    def free_names(self, size=None):
        taken = {name for gate in self.gates for name in (gate.x, gate.y)}
        return [
            name for name, array in self.values.items() if name not in taken and size in (None, array.size)
        ]

    def pick(self):
        return self.rng.choice(self.free_names())

    def pick_pair(self):
        """None where gates have taken the buffers of the size drawn."""
        names = self.free_names(self.rng.choice(SIZES))
        return self.rng.sample(names, 2) if len(names) >= 2 else None

    def span(self, name):
        size = self.values[name].size
        offset = self.rng.choice((0, self.rng.randrange(size)))
        return offset, self.rng.choice((size - offset, self.rng.randint(1, size - offset)))

    def numbers(self, count):
        return np.random.default_rng(self.rng.getrandbits(32)).integers(-99, 100, count).astype("f4")

    def create(self, name, size):
        self.values[name] = np.zeros(size, "f4")
        self.send("buffer.create", name=name, dtype="f32", shape=[size])

    def write(self, name=None, **options):
        name = name or self.pick()
        offset, count = self.span(name)
        self.values[name][offset : offset + count] = data = self.numbers(count)
        self.send("buffer.write", name=name, offset=offset, data=data, **options)

    def read(self, name=None, round_number=None, **options):
        name = name or self.pick()
        offset, count = self.span(name)
        expected = self.values[name][offset : offset + count].copy()

        def check(result):
            return np.array_equal(to_array(result), expected) and round_number in (None, result.get("round"))

        self.send("buffer.read", check, name=name, offset=offset, count=count, **options)

    def recreate(self):
        name = self.pick()
        self.send("buffer.delete", name=name)
        self.create(name, self.values[name].size)
        for hold in self.holds:
            hold.deleted |= hold.name == name

    def start(self, op, args, **options):
        options["priority"] = self.rng.choice(("high", "normal", "low"))
        if self.rng.random() < 0.7:
            self.send("run", op=op, args=args, **options)
        else:
            job = self.submit(op, args, **options)
            self.send("wait", lambda progress: progress["state"] == "done", job=job)

    def fill(self):
        name, value = self.pick(), self.rng.randint(-9, 9)
        if self.rng.random() < 0.5:
            self.values[name][:] = value
            self.start("fill", {"y": name, "value": value})
        else:
            self.values[name][:] = value + np.arange(self.values[name].size)
            self.start("iota", {"y": name, "start": value})

    def combine(self):
        if not (pair := self.pick_pair()):
            return
        (x, y), a, rounds = pair, self.rng.choice((1, -1)), self.rng.choice((1, 1, 2, 7))
        op = self.rng.choice(("axpy", "scale"))
        for _ in range(rounds):
            self.values[y] = np.float32(a) * self.values[x] + (self.values[y] if op == "axpy" else 0)
        self.start(op, {"x": x, "y": y, "a": a}, rounds=rounds)

    def return_outputs(self):
        name = self.pick()
        x = self.values[name]
        y = self.numbers(x.size)
        expected = x + y
        self.send(
            "run", lambda r: np.array_equal(outputs_of(r)["y"], expected), op="axpy", args={"x": name, "y": y}
        )
        extremes = {"min": x.min(), "max": x.max()}
        self.send("run", lambda r: extremes.items() <= r["outputs"].items(), op="reduce", args={"x": name})

    def refuse(self):
        name = self.pick()
        self.send(
            "buffer.write", ("BAD_ARGUMENT",), name=name, offset=self.values[name].size - 1, data=[1, 2]
        )
        self.send("run", ("NOT_FOUND", "missing"), op="axpy", args={"x": "missing", "y": name})

    def hold(self):
        name = self.pick()
        if len(self.holds) < 2:
            self.holds.append(
                Hold(self.submit("scale", {"x": name, "y": name}, rounds=MANY_ROUNDS), name, [])
            )

    def doom(self):
        if holds := [hold for hold in self.holds if not hold.deleted]:
            hold = self.rng.choice(holds)
            hold.doomed.append(self.submit("fill", {"y": hold.name, "value": 12345}))

    def release_hold(self):
        if not self.holds:
            return
        hold = self.holds.pop(self.rng.randrange(len(self.holds)))
        for job in [*hold.doomed, hold.job]:
            if self.rng.random() < 0.5:
                self.send("cancel", lambda progress: progress["state"] == "cancelled", job=job)
            else:
                self.send("flag.set", job=job, flags={"stop": 1})
                self.send("wait", lambda progress: progress["state"] == "done", job=job)

    def open_gate(self):
        if len(self.gates) < 2 and (pair := self.pick_pair()):
            x, y = pair
            gate = Gate(self.client, self.submit("axpy", {"x": x, "y": y}, rounds=-1, gated=True), x, y)
            self.settle()  # live access would overtake whatever is still queued
            self.client.await_state(gate.job, "waiting")
            self.gates.append(gate)

    def catch_up(self, gate):
        while not gate.paused and gate.finished < gate.released:
            self.values[gate.y] = self.values[gate.y] + np.float32(gate.a) * self.values[gate.x]
            gate.finished += 1

    def release_rounds(self, gate):
        gate.released += self.rng.choice((1, 1, 2, 5))
        change = {"flags": {"data_ready": gate.released}}
        if self.rng.random() < 0.3:
            gate.a = -gate.a
            change["args"] = {"a": gate.a}
        if not gate.paused and self.rng.random() < 0.5:
            self.send(
                "wait",
                lambda p, wanted=gate.released: p["round"] == wanted,
                job=gate.job,
                round=gate.released,
            )
        self.send("flag.set", job=gate.job, **change)
        self.catch_up(gate)

    def steer(self, gate):
        gate.a = -gate.a
        self.send("flag.set", job=gate.job, args={"a": gate.a})

    def write_live(self, gate):
        self.write(self.rng.choice((gate.x, gate.y)), live=True)

    def read_live(self, gate):
        self.read(gate.y, gate.finished, live=True)
        self.read(gate.x, live=True)

    def meet_busy(self, gate):
        self.use(self.rng.choice(self.clients))
        method, params = self.rng.choice(
            (
                ("buffer.read", {"name": gate.y}),
                ("buffer.write", {"name": gate.x, "data": [1]}),
                ("buffer.delete", {"name": gate.x}),
                ("submit", {"op": "fill", "args": {"y": gate.y, "value": 1}}),
            )
        )
        self.send(method, ("BUSY", gate.job), **params)

    def await_gate(self, gate):
        """Pause and cancel overtake everything, so they have one outcome only when nothing is in flight."""
        self.read(gate.y, gate.finished, live=True)
        self.settle()
        self.use(gate.client)

    def toggle_pause(self, gate):
        self.await_gate(gate)
        gate.paused = not gate.paused
        self.send("flag.set", job=gate.job, flags={"pause": gate.paused})
        self.catch_up(gate)

    def close_gate(self, gate):
        self.gates.remove(gate)
        if self.rng.random() < 0.25:
            self.await_gate(gate)
            self.send("cancel", job=gate.job)
        else:
            self.send("flag.set", job=gate.job, flags={"stop": 1})
        self.send("wait", lambda progress: progress["round"] == gate.finished, job=gate.job)
        self.read(gate.y)

    def step(self):
        plain = {
            self.write: 6,
            self.read: 6,
            self.fill: 2,
            self.combine: 6,
            self.return_outputs: 2,
            self.recreate: 1,
        }
        plain |= {self.refuse: 1, self.hold: 1, self.doom: 1, self.release_hold: 1, self.open_gate: 1}
        gated = {
            self.release_rounds: 8,
            self.write_live: 6,
            self.read_live: 4,
            self.steer: 1,
            self.meet_busy: 2,
        }
        gated |= {self.toggle_pause: 1, self.close_gate: 1}
        if self.gates and self.rng.random() < 0.5:
            gate = self.rng.choice(self.gates)
            self.use(gate.client)
            self.rng.choices(list(gated), gated.values())[0](gate)
        else:
            if self.rng.random() < 0.1:
                self.use(self.rng.choice(self.clients))
            self.rng.choices(list(plain), plain.values())[0]()
        if len(self.due) > SETTLE_AFTER:
            self.settle()

    def finish(self):
        while self.gates:
            self.use(self.gates[0].client)
            self.close_gate(self.gates[0])
        self.settle()
        for name, expected in self.values.items():
            assert np.array_equal(self.client.get(name), expected), name


@pytest.mark.parametrize(
    "seed",
    [*range(6), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(6, 24))],
    ids="seed{}".format,
)
def test_random_requests_agree_with_a_sequential_model(daemon, seed):
    model = Model([daemon.connect() for _ in range(1 + seed % 3)], seed)
    try:
        for _ in range(800):
            model.step()
        model.finish()
    finally:
        print("\n".join(line[:200] for line in model.trace[-2 * SETTLE_AFTER :]))
