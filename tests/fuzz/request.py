"""Writes the seeds of request.c into a folder: short conversations that between them use every method."""

import sys
from pathlib import Path

import msgpack

JOB = {"job": int.from_bytes(b"@lastjob", "big")}
SHM = {"shm": int.from_bytes(b"@lastshm", "big")}
ARRAY = {"dtype": "f32", "shape": [2, 2], "data": bytes(16)}


def create(name, dtype="f32", shape=(4,), **flags):
    return "buffer.create", {"name": name, "dtype": dtype, "shape": shape, **flags}


def node(op, **args):
    return {"op": op, "args": args}


def rename(names, **flags):
    return "buffer.rename", {"names": names, **flags}


def index(name, **options):
    """Makes one with three rows."""
    rows = {"ids": [7, 0, 2**63 - 1], "vectors": [[1, 2], [3, 4], [0, -1]], "fields": [[1], [2], [-3]]}
    return [
        ("index.create", {"name": name, "dims": 2, "fields": ["f"], **options}),
        ("index.upsert", {"name": name, **rows}),
    ]


def search(**args):
    return node("index.search", **{"index": "a", "query": [1, 2], **args})


FORM = {"dtype": "f32", "shape": [8]}
PROGRAM = {
    "name": "p",
    "nodes": [
        node("scale", x="$x", a="$gain", y="$v"),
        node("axpy", x="w", y="$v"),
        node("axpy", x="$v", y="$s", a=0.5),
        node("heat", t={"value": "s", "shape": [-1], "offset": 4}, alpha=0.25),
        node("scale", x="$s", y="$s"),
        node("knn", data=ARRAY, query={"value": "v", "shape": [2]}, metric="dot", k=1, ids="$v"),
        node("reduce", x="$s", sum="$sum"),
    ],
    "inputs": {"x": {"dtype": "f32", "shape": [None]}},
    "state": {"s": FORM},
    "outputs": ["sum", "v", {"name": "y", "value": "s", "shape": [2, -1]}],
}
CALL = {"op": "p", "args": {"x": [1] * 8, "gain": 2}}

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
    "drafts": [
        create("#1", "i16", keep=True),
        ("buffer.write", {"name": "#1", "data": [-1, 2], "more": True}),
        rename({"#1": "a"}),
        ("buffer.read", {"name": "a", "into": "#2"}),
        ("buffer.write", {"name": "a", "from": "#2"}),
        ("buffer.stat", {"name": "a"}),
        ("buffer.list", {"after": 1, "limit": 2}),
        ("job.list", {"unfinished": True, "after": 1, "limit": 2}),
    ],
    "swap": [
        create("a"),
        create("b"),
        ("submit", {"op": "axpy", "args": {"x": "a", "y": "b"}, "rounds": -1}),
        ("lane.open", {"op": "popcount", "args": {"x": [1]}, "depth": 3, "rounds": 2}),
        rename({"a": "b", "b": "a"}, replace=True),
        ("run", {"op": "fill", "args": {"y": "a", "value": 1}, "live": True}),
    ],
    "reshape": [
        create("a", "u16"),
        ("lane.open", {"op": "reduce", "args": {"x": "a"}}),
        create("#1", "u16", [40000]),
        rename({"#1": "a"}, replace=True),
    ],
    "program": [
        create("w", **FORM, keep=True, shared=True),
        ("program.define", {**PROGRAM, "summary": "s", "keep": True, "shared": True}),
        ("op.list", {}),
        ("run", {**CALL, "rounds": 2}),
        create("s", **FORM),
        ("run", {"op": "p", "args": {**CALL["args"], "s": "s"}}),
        ("program.delete", {"name": "p"}),
    ],
    "program_job": [
        create("w", **FORM),
        ("program.define", PROGRAM),
        ("submit", {**CALL, "rounds": -1}),
        ("flag.set", {**JOB, "flags": {"reset": 1}, "args": {"gain": 3}}),
        create("#1", **FORM),
        rename({"#1": "w"}, replace=True),
        ("program.delete", {"name": "p"}),
    ],
    "program_lane": [
        create("w", **FORM),
        ("program.define", PROGRAM),
        ("lane.open", {"op": "p", "args": {"gain": 2}, "inputs": {"x": FORM}, "depth": 2}),
        ("program.define", {**PROGRAM, "nodes": [*PROGRAM["nodes"], node("scale", x="$x")], "replace": True}),
        ("flag.set", {**JOB, "flags": {"reset": 1}}),
        ("buffer.delete", {"name": "w"}),
    ],
    "index": [
        *index("a", dtype="f16", metric="cosine", keep=True, shared=True),
        ("index.upsert", {"name": "a", "ids": [7, 8], "vectors": ARRAY, "fields": [[5], [6]]}),
        ("run", search(query=ARRAY, k=2, low=[[0], [2]], high=[5])),
        ("index.remove", {"name": "a", "ids": [7, 7, 1]}),
        ("run", search(among=[0, -1, 7])),
        ("index.read", {"name": "a", "ids": [0, 7]}),
        ("index.list", {}),
    ],
    "index_job": [
        *index("a", metric="dot"),
        create("q", shape=[2]),
        create("s", shape=[3]),
        ("submit", {**search(query="q", k=3, scores="s"), "rounds": -1}),
        ("flag.set", {**JOB, "args": {"k": 2}}),
        create("#1", shape=[2, 2]),
        rename({"#1": "q"}, replace=True),
        ("index.delete", {"name": "a"}),
    ],
    "index_lane": [
        *index("a", keep=True),
        *index("b"),
        ("lane.open", {**search(), "inputs": {"low": {"dtype": "i64", "shape": [1]}}, "depth": 2}),
        ("submit", {**search(), "rounds": -1}),
        ("index.rename", {"name": "b", "to": "a", "replace": True}),
        ("cancel", JOB),
    ],
}

for title, calls in CONVERSATIONS.items():
    messages = [[0, msgid, method, [params]] for msgid, (method, params) in enumerate(calls)]
    Path(sys.argv[1], title).write_bytes(b"".join(map(msgpack.packb, [*messages, [2, "ping", []]])))
