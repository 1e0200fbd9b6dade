"""Operations, written once for both clients.

A plan is a generator. It yields each request, and is resumed with the answered ticket or with the exception.
"""

import math
import os
from collections.abc import Generator, Mapping
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from ._arguments import Arguments
from ._arrays import decode_all, decode_outputs
from ._headers import read_headers
from ._link import Link, Params, Ticket
from .errors import BadArgument, Cancelled, from_text, warn_caller
from .results import Progress

PAGE_ENTRIES = 4096

T = TypeVar("T")


class Step(NamedTuple):
    method: str
    params: Params
    link: Link | None = None  # the only connection on which the request makes sense
    record: list[Ticket] | None = None  # gets the ticket before the request is sent


Plan = Generator[Step, Ticket, T]
Args = Mapping[str, Any] | None


def call(method: str, /, **params: Any) -> Plan[Any]:
    return decode_all((yield Step(method, params)).result)


def pages(method: str, key: str, /, **params: Any) -> Plan[list[Any]]:
    """All of a list that comes in pages, in the order of its entries' `key`."""
    entries: list[Any] = []
    while True:
        page = yield from call(
            method, **params, after=entries[-1][key] if entries else None, limit=PAGE_ENTRIES
        )
        entries += page
        if len(page) < PAGE_ENTRIES:
            return entries


def milliseconds(timeout: float | None) -> int | None:
    """On the wire 0 means no limit, so the shortest time is 1."""
    return None if timeout is None or timeout == math.inf else max(1, math.ceil(timeout * 1000))


def merge(args: Args, named: Params) -> Params:
    if args is None:
        return named
    if not hasattr(args, "keys"):
        raise TypeError("an op's arguments go by name, as in x=[1, 2], or in a dict")
    return {**args, **named}


def job_params(
    op: str, args: Args, named: Params, rounds: int, priority: str | None, timeout: float | None
) -> Params:
    params: Params = {"op": op, "args": merge(args, named)}
    if rounds != 1:
        params["rounds"] = rounds
    if priority is not None:
        params["priority"] = priority
    if timeout is not None:
        params["timeout_ms"] = milliseconds(timeout)
    return params


def start_job(method: str, params: Params, refusal: BadArgument | None = None) -> Plan[Ticket]:
    """Gives the arrays among `args` the dtypes that the op needs. `refusal` answered them as they are."""
    arguments = Arguments(params["args"], params.get("inputs"))
    while refusal is None or arguments.adapt(refusal):
        try:
            ticket = yield Step(method, params | arguments.params())
        except BadArgument as error:
            refusal = error
        else:
            arguments.accepted()
            return ticket
    raise refusal


def run(params: Params, live: bool, refusal: BadArgument | None = None) -> Plan[dict[str, Any]]:
    """A `live` that is no bool is an argument of the op."""
    if live is True:
        params["live"] = True
    elif live is not False:
        params["args"] = {**params["args"], "live": live}
    return decode_outputs((yield from start_job("run", params, refusal)).result["outputs"])


def submit(params: Params, gated: bool) -> Plan[int]:
    job: int = (yield from start_job("submit", {**params, "gated": gated})).result["job"]
    return job


def wait(job: int, round: int | None, timeout: float | None) -> Plan[Progress]:
    return call("wait", job=job, round=round, timeout_ms=milliseconds(timeout))


def job_result(job: int, timeout: float | None) -> Plan[dict[str, Any]]:
    progress = yield from wait(job, None, timeout)
    if progress["state"] != "done":
        raise from_text(progress["error"]) if progress["error"] else Cancelled(f"job {job} was cancelled")
    return progress["outputs"] or {}


def steer(
    job: int, args: Args, named: Params, data_ready: int | None, pause: bool | None, stop: bool | None
) -> Plan[None]:
    flags = {"data_ready": data_ready, "pause": pause, "stop": stop}
    given = {name: int(value) for name, value in flags.items() if value is not None}
    return call("flag.set", job=job, flags=given, args=merge(args, named))


def reset(job: int) -> Plan[None]:
    return call("flag.set", job=job, flags={"reset": 1})


def load(name: str, source: str | os.PathLike[str], public: bool) -> Plan[list[str]]:
    params: Params = {"name": name, "source": source, "public": public}
    if not isinstance(source, str):
        path = Path(source)
        text = path.read_bytes()
        params.update(source=text, file=path.name)
        if headers := read_headers(path, text):
            params["headers"] = headers
    result = (yield Step("op.load", params)).result
    for warning in result.get("warnings", []):
        warn_caller(warning, SyntaxWarning)
    names: list[str] = result["ops"]
    return names
