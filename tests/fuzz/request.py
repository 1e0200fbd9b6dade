"""Writes the seeds of request.c into a folder: short conversations that between them use every method."""

import sys
from pathlib import Path

import msgpack

JOB = {"job": int.from_bytes(b"@lastjob", "big")}
SHM = {"shm": int.from_bytes(b"@lastshm", "big")}
ARRAY = {"dtype": "f32", "shape": [2, 2], "data": bytes(16)}


def create(name, dtype="f32", shape=(4,), **flags):
    return "buffer.create", {"name": name, "dtype": dtype, "shape": shape, **flags}


CONVERSATIONS = {
    "plain": [
        ("ping", None),
        ("status", {}),
        ("job.list", {"epoch": 1}),
        ("op.list", {}),
        ("buffer.list", {}),
    ],
    "unload": [("op.unload", {"name": "scale"}), ("op.load", {"name": "a", "source": "", "public": True})],
    "scale": [("run", {"op": "scale", "args": {"x": ARRAY, "a": 2.5}, "priority": "high", "timeout_ms": 1})],
    "lists": [
        ("run", {"op": "axpy", "args": {"x": [[1, 2], [3, 4]], "y": [[0.5, -1], [True, 2]]}, "rounds": 3})
    ],
    "popcount": [("run", {"op": "popcount", "args": {"x": [1, 2, 3], "mask": 65535}})],
    "heat": [("run", {"op": "heat", "args": {"t": [0, 9, 0], "alpha": 0.4, "iterations": 7}})],
    "knn": [
        create("d", "f16", [300, 3]),
        ("run", {"op": "knn", "args": {"data": "d", "query": [1, 2, 3], "k": 2, "metric": "cosine"}}),
    ],
    "buffers": [
        create("a", keep=True, shared=True),
        ("buffer.write", {"name": "a", "data": [1, 2], "offset": 1}),
        ("run", {"op": "fill", "args": {"y": "a", "value": 7}}),
        ("buffer.read", {"name": "a", "offset": 1, "count": 2}),
        ("buffer.save", {"name": "a", "live": False}),
        ("buffer.delete", {"name": "a"}),
    ],
    "gate": [
        create("a", temp=True),
        ("submit", {"op": "reduce", "args": {"x": "a"}, "rounds": -1, "gated": True}),
        ("wait", {**JOB, "round": 1, "timeout_ms": 5}),
        ("buffer.write", {"name": "a", "data": bytes(16), "live": True}),
        ("flag.set", {**JOB, "flags": {"data_ready": 2}}),
        ("flag.set", {**JOB, "flags": {"stop": 1}}),
    ],
    "steer": [
        create("a", "i64", [40000]),
        ("submit", {"op": "iota", "args": {"y": "a"}, "rounds": -1, "priority": "low"}),
        ("flag.set", {**JOB, "args": {"start": 5}, "flags": {"pause": True}}),
        ("buffer.read", {"name": "a", "count": 2, "live": True}),
        ("progress", JOB),
        ("cancel", JOB),
    ],
    "region": [
        create("a", "u8", [64]),
        ("shm.open", {"bytes": 4096}),
        ("buffer.write", {**SHM, "name": "a", "shm_offset": 8, "count": 16}),
        ("buffer.read", {**SHM, "name": "a"}),
        ("shm.close", SHM),
    ],
    "lane": [
        (
            "lane.open",
            {
                "op": "scale",
                "args": {"a": 2},
                "inputs": {"x": {"dtype": "f32", "shape": [4]}},
                "handoff": "tagged",
            },
        ),
        ("lane.wake", JOB),
        ("flag.set", {**JOB, "args": {"a": 3}}),
        ("cancel", JOB),
    ],
}

for title, calls in CONVERSATIONS.items():
    messages = [[0, msgid, method, [params]] for msgid, (method, params) in enumerate(calls)]
    Path(sys.argv[1], title).write_bytes(b"".join(map(msgpack.packb, [*messages, [2, "ping", []]])))
