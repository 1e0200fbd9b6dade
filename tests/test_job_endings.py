"""Whatever befalls a job, in whichever state, it ends once, and everyone is told the same."""

import collections
import itertools
import signal

import numpy as np
import pytest

from support.lane import CLOSED, Lane
from support.rpc import ENDED, eventually
from support.work import MANY_ROUNDS, occupy

COUNT = 20_000  # several tiles, and outputs that need a copy

# Each reads the buffer x and would run for far longer than the test, but for the first.
KINDS = {
    "express": {"op": "reduce", "args": {"x": "x"}},
    "rounds": {"op": "reduce", "args": {"x": "x"}, "rounds": MANY_ROUNDS},
    "copied": {"op": "axpy", "args": {"x": "x", "y": np.zeros(COUNT, "f4")}, "rounds": MANY_ROUNDS},
    "gated": {"op": "reduce", "args": {"x": "x"}, "rounds": -1, "gated": True},
    "lane": None,
}
STATES = ("arriving", "queued", "started", "paused", "held")
EVENTS = ("cancel", "stop", "pause", "resume", "delete", "hang-up", "timeout")


class Subject:
    """A job brought to a state, on a temp buffer and a connection of its own."""

    def __init__(self, daemon, watcher, name, kind, state, times_out=False):
        self.client = client = daemon.connect()
        self.name = name
        self.lane = None
        self.held_back = []
        client.create(name, "f32", COUNT if kind == "copied" else 4, temp=True)
        self.ahead = occupy(client, name) if state == "queued" else None
        if kind == "lane":
            self.lane = Lane(client, "reduce", {"x": name}, {})
            self.job = self.lane.job
            self.lane.begin()
            self.lane.poll()
        else:
            request = {
                **KINDS[kind],
                "args": {**KINDS[kind]["args"], "x": name},
                "timeout_ms": int(times_out),
            }
            if state == "arriving":
                # Ids run in order, so the events can share a write with the submit and meet its first steps.
                self.job = watcher.call("run", op="scale", args={"x": [1]})["job"] + 1
                self.held_back.append(("submit", request))
                return
            self.job = client.call("submit", **request)["job"]
            client.flag(self.job, data_ready=MANY_ROUNDS if state == "held" else 1)
        if state in ("started", "held"):
            client.call("wait", job=self.job, round=1)
        if state == "paused":
            client.flag(self.job, pause=1)
        if state == "held":
            self.held_back.append(("buffer.write", {"name": name, "data": [1], "live": True}))

    def befall(self, events):
        """Returns the msgids of the requests sent, with a wait first."""
        requests = {
            "cancel": ("cancel", {"job": self.job}),
            "stop": ("flag.set", {"job": self.job, "flags": {"stop": 1}}),
            "pause": ("flag.set", {"job": self.job, "flags": {"pause": 1}}),
            "resume": ("flag.set", {"job": self.job, "flags": {"pause": 0}}),
            "delete": ("buffer.delete", {"name": self.name}),
        }
        sent = [*self.held_back, ("wait", {"job": self.job})]
        return self.client.send_together(sent + [requests[event] for event in events if event in requests])


def tally(client):
    counters = client.call("status")["counters"]
    return collections.Counter({end: counters[f"jobs_{end}"] for end in ("accepted", *ENDED)})


@pytest.mark.parametrize("kind", KINDS)
def test_any_two_events_in_any_state_end_a_job_once(client, daemon, kind):
    before = tally(client)
    # Lanes cost pinned memory, which is slow to come by on a card, so they meet each event alone.
    pairs = [(event,) for event in EVENTS] if kind == "lane" else list(itertools.permutations(EVENTS, 2))
    for number, (state, events) in enumerate(itertools.product(STATES, pairs)):
        print(state, events)
        subject = Subject(daemon, client, f"x{number}", kind, state, "timeout" in events)
        msgids = subject.befall(events)
        subject.client.call("ping")
        wait = client.send("wait", job=subject.job)
        if "hang-up" in events:
            subject.client.close()
        reports = [client.call("cancel", job=subject.job), client.result(wait)]
        if subject.ahead:
            client.call("cancel", job=subject.ahead)
        if "hang-up" not in events:
            for error, result in map(subject.client.reply, msgids):
                assert error is None or error.startswith("BUSY"), error
                reports += [result] if result and "state" in result else []
        reports.append(client.call("progress", job=subject.job))
        assert all(report == reports[0] for report in reports)
        assert reports[0]["state"] in ENDED
        assert (reports[0]["state"] == "done") == (reports[0]["error"] is None)
        assert subject.lane is None or subject.lane.state == CLOSED
        subject.client.close()
    eventually(lambda: client.gauge("buffers") == 0)
    counted = tally(client) - before
    assert counted["accepted"] == sum(counted[end] for end in ENDED)
    assert client.gauge("jobs") == 0


def test_a_stop_ends_jobs_of_every_kind_in_every_state(start_daemon):
    daemon = start_daemon()
    watcher = daemon.connect()
    sent = []
    for number, (kind, state) in enumerate(itertools.product(KINDS, STATES)):
        subject = Subject(daemon, watcher, f"x{number}", kind, state)
        sent.append((subject, subject.befall(["stop"] if number % 3 == 0 else [])))
        subject.client.call("ping")
    daemon.signal(signal.SIGTERM)
    for subject, msgids in sent:
        for error, result in map(subject.client.reply, msgids):
            assert error is None or error.startswith("STOPPING"), error
            assert not result or result.get("state", "done") in ENDED
        assert subject.lane is None or subject.lane.state == CLOSED
    daemon.await_exit()
