"""Puts a program's weights in buffers, and defines it. A failure leaves the daemon as it was."""

import re
import secrets
from collections import Counter
from contextlib import suppress
from typing import Any

import numpy as np

from .._arrays import Array
from ..client import Client
from ..errors import Disconnected, Error, Exists, NotFound, Timeout
from ._definition import Definition

# Small arrays travel in the definition, which has room for 1 MiB of them.
INLINE_BYTES = 8 << 10
INLINE_ROOM_BYTES = 768 << 10
STEM_LENGTH = 40


def _find(client: Client, name: str) -> dict[str, Any] | None:
    return next((op for op in client.ops() if op["name"] == name), None)


def _delete_weights(client: Client, name: str, buffers: list[str]) -> None:
    """Only those that a load made: a program written by hand may name any buffer."""
    for buffer in buffers:
        if re.fullmatch(rf"{re.escape(name[:STEM_LENGTH])}\.[0-9a-f]{{8}}\.\d+", buffer):
            with suppress(NotFound):
                client.delete(buffer)


def _name_weights(program: Definition, name: str) -> tuple[list[dict[str, Any]], dict[str, Array]]:
    """The nodes with buffers' names in place of large arrays, and those arrays."""
    arrays = [arg for node in program.nodes for arg in node["args"].values() if isinstance(arg, np.ndarray)]
    uses, room = Counter(map(id, arrays)), INLINE_ROOM_BYTES
    stem, buffers = f"{name[:STEM_LENGTH]}.{secrets.token_hex(4)}", {}
    names: dict[int, str] = {}
    for array in sorted({id(array): array for array in arrays}.values(), key=lambda array: array.nbytes):
        size_bytes = uses[id(array)] * (array.nbytes + -array.nbytes % 16)
        if size_bytes <= min(INLINE_BYTES, room):
            room -= size_bytes
        else:
            names[id(array)] = f"{stem}.{len(names)}"
            buffers[names[id(array)]] = array
    nodes = [
        {**node, "args": {key: names.get(id(arg), arg) for key, arg in node["args"].items()}}
        for node in program.nodes
    ]
    return nodes, buffers


def install(
    client: Client, program: Definition, name: str, summary: str, keep: bool, shared: bool, replace: bool
) -> dict[str, Any]:
    old = _find(client, name)
    if old and not replace:
        raise Exists(f"there is an op {name} already; load with replace, or under another name")
    if old:
        keep, shared = keep or old.get("keep", False), shared or old.get("shared", False)
    nodes, buffers = _name_weights(program, name)
    definition = {**vars(program), "nodes": nodes, "summary": summary}
    is_sent = False
    try:
        for buffer, array in buffers.items():
            client.put(buffer, array, keep=keep, shared=shared)
        is_sent = True
        client.call("program.define", name=name, keep=keep, shared=shared, replace=replace, **definition)
    except BaseException as error:
        is_refused = isinstance(error, Error) and not isinstance(error, Disconnected | Timeout)
        if is_refused or not is_sent:  # else the program may be there, and need them
            with suppress(Error):
                _delete_weights(client, name, list(buffers))
        raise
    if old:
        _delete_weights(client, name, old.get("buffers", []))
    return _find(client, name) or {"name": name}


def uninstall(client: Client, name: str) -> None:
    old = _find(client, name) or {}
    client.call("program.delete", name=name)
    _delete_weights(client, name, old.get("buffers", []))
