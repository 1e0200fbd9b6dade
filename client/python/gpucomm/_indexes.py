"""Plans for indexes."""

import contextlib
import pwd
from collections.abc import Sequence
from typing import Any

from numpy.typing import ArrayLike, DTypeLike

from ._arrays import NAMES, parse_dtype
from ._link import Params
from ._plans import Plan, call
from ._schema import Fields, Ids, Schema, as_ids
from .errors import BadArgument, Error, NotFound
from .results import IndexInfo


def form(dims: int, dtype: DTypeLike, metric: str, fields: Sequence[str]) -> Params:
    names = [fields] if isinstance(fields, str) else list(fields)
    return {"dims": dims, "dtype": NAMES[parse_dtype(dtype)], "metric": metric, "fields": names}


def create(name: str, form: Params, keep: bool, shared: bool) -> Plan[Schema]:
    yield from call("index.create", name=name, keep=keep, shared=shared, **form)
    return Schema(form)


def describe(name: str) -> Plan[IndexInfo]:
    """The list spells a name in one way, and a caller may give its owner's name or uid."""
    owner, _, own_name = name.rpartition("/")
    with contextlib.suppress(KeyError, ValueError, OverflowError):
        owner = pwd.getpwuid(int(owner)).pw_name
    listed: list[IndexInfo] = yield from call("index.list")
    for info in listed:
        if name == info["name"] or (owner, own_name) == (info["owner"], info["name"].rpartition("/")[2]):
            return info
    raise NotFound(f"there is no index {name!r}")


def count(name: str) -> Plan[int]:
    """The list does not wait for an index to load, or fail for one that could not. A read does."""
    yield from call("index.read", name=name, ids=[])
    return (yield from describe(name))["rows"]


def upsert(name: str, schema: Schema, ids: ArrayLike, vectors: ArrayLike, fields: Fields) -> Plan[None]:
    rows = schema.rows(ids, vectors, fields)
    for part in schema.parts(len(rows.ids)):
        try:
            yield from call("index.upsert", name=name, **rows.take(part))
        except Error as error:
            if not part.start:
                raise
            raise type(error)(f"{error.message}; the first {part.start} rows had been stored") from None


def remove(name: str, schema: Schema, ids: Ids) -> Plan[int]:
    array, removed = as_ids(ids), 0
    for part in schema.parts(len(array), with_vectors=False):
        removed += (yield from call("index.remove", name=name, ids=array[part]))["removed"]
    return removed


def read(name: str, schema: Schema, ids: ArrayLike) -> Plan[dict[str, Any]]:
    array = as_ids(ids)
    found = schema.found(len(array))
    for part in schema.parts(len(array)):
        result = yield from call("index.read", name=name, ids=array[part])
        for key, whole in found.items():
            if whole[part].shape != result[key].shape or (
                key == "vectors" and whole.dtype != result[key].dtype
            ):
                raise BadArgument(f"index {name} was replaced by one of another form; open it again")
            whole[part] = result[key]
    return schema.by_name(found)
