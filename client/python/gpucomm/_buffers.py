"""Plans for buffers. Large data goes through a region in parts; a live transfer is always one request."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from ._arrays import DTYPES, NAMES, Array, as_array, decode, parse_dtype
from ._link import MAX_MESSAGE_BYTES, Link
from ._plans import Plan, Step, call
from .errors import BadArgument, Exists, Limit, NoMemory, NotFound
from .region import Region, Shape, open_region, parse_shape
from .results import BufferInfo, Snapshot

INLINE_BYTES = 1 << 20  # up to this, the socket is quicker than pinning a region would be
PART_BYTES = 8 << 20
MAX_INLINE_BYTES = MAX_MESSAGE_BYTES - 8192


def _find(name: str) -> Plan[tuple[BufferInfo, Link]]:
    ticket = yield Step("buffer.list", {})
    for entry in ticket.result:
        if name in (entry["name"], f"{entry['owner']}/{entry['name']}"):
            return entry, ticket.link
    # The daemon knows why: the name may be malformed, or the buffer lost in a fault.
    yield Step("buffer.read", {"name": name, "count": 0})
    raise NotFound(f"no buffer is listed as {name}")


def describe(name: str) -> Plan[BufferInfo]:
    return (yield from _find(name))[0]


def _check(info: BufferInfo, dtype: np.dtype[Any], offset: int, count: int) -> None:
    """A region carries no dtype, and a refused transfer must change nothing."""
    size = math.prod(info["shape"])
    if dtype != DTYPES[info["dtype"]]:
        raise BadArgument(f"buffer {info['name']} is {info['dtype']}, not {NAMES.get(dtype, dtype)}")
    if offset < 0 or count < 0 or offset + count > size:
        raise BadArgument(
            f"offset {offset} and count {count} are outside the {size} elements of {info['name']}"
        )


def _by_socket(
    name: str, flat: Any, dtype: np.dtype[Any], offset: int, live: bool, write: bool
) -> Plan[int | None]:
    count = len(flat)
    part, result = max(1, count if live else PART_BYTES // dtype.itemsize), None
    for start in range(0, max(1, count), part):
        params = {"name": name, "offset": offset + start, "live": live}
        if write:
            yield Step("buffer.write", {**params, "data": flat[start : start + part]})
            continue
        result = (yield Step("buffer.read", {**params, "count": min(part, count - start)})).result
        _check_unchanged(name, result, dtype)
        flat[start : start + part] = decode(result).reshape(-1)
    return result and result.get("round")


def _check_unchanged(name: str, result: dict[str, Any], dtype: np.dtype[Any]) -> None:
    if DTYPES[result["dtype"]] != dtype:
        raise BadArgument(f"buffer {name} was replaced by one of {result['dtype']} during the read")


def _by_region(
    region: Region, name: str, flat: Any, room: Array, offset: int, live: bool, write: bool
) -> Plan[int | None]:
    result = None
    for start in range(0, len(flat), len(room)):
        part = room[: len(flat) - start]
        if write:
            part[:] = flat[start : start + len(part)]
            yield region._step("buffer.write", name, part, offset + start, live)
            continue
        result = (yield region._step("buffer.read", name, part, offset + start, live)).result
        _check_unchanged(name, result, part.dtype)
        flat[start : start + len(part)] = part
    return result and result.get("round")


def _transfer(link: Link, name: str, array: Array, offset: int, live: bool, write: bool) -> Plan[int | None]:
    flat = array.reshape(-1) if array.flags.c_contiguous else array.flat
    size = max(PART_BYTES, array.nbytes if live else 0)
    region: Region | None = None
    if array.nbytes > INLINE_BYTES:
        try:
            region = link.take_spare_region() if size == PART_BYTES else None
            region = region or (yield from open_region(size))
        except (Limit, NoMemory):
            if size > MAX_INLINE_BYTES:
                raise
    if region is None:
        return (yield from _by_socket(name, flat, array.dtype, offset, live, write))
    try:
        round = yield from _by_region(region, name, flat, region.array(array.dtype), offset, live, write)
    except BaseException:
        region.close()  # a request that was given up on may yet use it
        raise
    if size == PART_BYTES and not region._link.spare_regions:
        region._link.spare_regions.append(region)
    else:
        region.close()
    return round


def write(name: str, values: ArrayLike, offset: int, live: bool) -> Plan[None]:
    """Plain numbers take the buffer's dtype; an array must have it."""
    array = as_array(values) if hasattr(values, "dtype") else None
    if array is not None and array.nbytes <= INLINE_BYTES:
        yield from _by_socket(name, array.reshape(-1), array.dtype, offset, live, True)
        return
    info, link = yield from _find(name)
    if array is None:
        array = as_array(values, DTYPES[info["dtype"]])
    _check(info, array.dtype, offset, array.size)
    yield from _transfer(link, name, array, offset, live, True)


def snapshot(name: str, offset: int, count: int | None, live: bool, out: Array | None) -> Plan[Snapshot]:
    info, link = yield from _find(name)
    dtype = DTYPES[info["dtype"]]
    whole = offset == 0 and count is None
    if count is None:
        count = max(0, math.prod(info["shape"]) - offset)
    _check(info, dtype if out is None else out.dtype, offset, count)
    if out is None:
        out = np.empty(info["shape"] if whole else count, dtype)
    elif out.size != count or not out.flags.writeable:
        raise BadArgument(f"out must be writable and have {count} elements")
    return Snapshot(out, (yield from _transfer(link, name, out, offset, live, False)))


def through_region(
    write: bool, name: str, region: Region, array: Array, offset: int, live: bool
) -> Plan[int | None]:
    step = region._step("buffer.write" if write else "buffer.read", name, array, offset, live)
    _check((yield from describe(name)), array.dtype, offset, array.size)
    result = (yield step).result
    return result and result.get("round")


def create(name: str, dtype: DTypeLike, shape: Shape, keep: bool, temp: bool, shared: bool) -> Plan[None]:
    form = {"dtype": NAMES[parse_dtype(dtype)], "shape": parse_shape(shape)}
    return call("buffer.create", name=name, keep=keep, temp=temp, shared=shared, **form)


def put(
    name: str, values: ArrayLike, dtype: DTypeLike | None, keep: bool, temp: bool, shared: bool, live: bool
) -> Plan[None]:
    array = as_array(values, None if dtype is None else parse_dtype(dtype))
    form = {"dtype": NAMES[array.dtype], "shape": list(array.shape)}
    made_on = None
    try:
        made_on = (
            yield Step("buffer.create", {"name": name, "keep": keep, "temp": temp, "shared": shared, **form})
        ).link
    except Exists:
        info = yield from describe(name)
        if (info["dtype"], info["shape"]) != (form["dtype"], form["shape"]):
            raise Exists(
                f"buffer {name} is {info['dtype']} {info['shape']}; delete it to change that"
            ) from None
        if temp or keep > info["keep"] or shared > info["shared"]:
            raise Exists(
                f"buffer {name} exists, and cannot become keep, temp or shared; delete it first"
            ) from None
    try:
        yield from write(name, array, 0, live)
    except BaseException:
        if made_on:  # half of the data must not pass for the whole
            made_on.post("buffer.delete", {"name": name})
        raise
