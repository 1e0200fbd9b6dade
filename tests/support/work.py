"""Jobs that put a daemon into a known state, so that tests of order need no timing."""

import numpy as np

from support.rpc import eventually

MANY_ROUNDS = 10**9


def floats(*values):
    return np.array(values, "f4")


def occupy(client, name, **options):
    """Rewrites an f32 buffer unchanged. The job outlasts any test but is finite, so work queues behind it."""
    return client.submit("scale", {"x": name, "y": name}, **{"rounds": MANY_ROUNDS, **options})


def round_of(client, job):
    return client.call("progress", job=job)["round"]


def await_more_rounds(client, job):
    """Returns once a round that started after this call has ended."""
    return client.call("wait", job=job, round=round_of(client, job) + 2)


def await_parked(client):
    eventually(lambda: client.call("status")["worker"] == "parked")


def is_held_back(client, msgid):
    """Whether the daemon has admitted a request and not answered it."""
    client.call("ping")
    return not client.answered(msgid, within_ms=20)
