"""An index's form, and callers' rows and filters as the protocol's arrays. Nothing here makes a request."""

import operator
from collections.abc import Iterator, Mapping, Sequence, Set
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ._arrays import DTYPES, Array, conform
from ._foreign import unwrap
from ._link import Params
from .errors import BadArgument
from .results import IndexInfo

Ids = ArrayLike | Set[int]
Fields = Mapping[str, ArrayLike] | None
Filter = Mapping[str, int | tuple[int | None, int | None]]
Where = Filter | Sequence[Filter | None] | None

PART_BYTES = 8 << 20  # of rows in one request
LOWEST, HIGHEST = -(1 << 63), (1 << 63) - 1
F16_OVERFLOW = 65520  # the least that rounds to an infinity
_F16, _F32, _I64 = DTYPES["f16"], DTYPES["f32"], DTYPES["i64"]


def _converted(name: str, values: Any, dtype: np.dtype[Any]) -> Array:
    if type(values) is np.ndarray and values.dtype == dtype:
        return values
    try:
        return conform(unwrap(values), dtype)
    except BadArgument as error:
        raise BadArgument(f"{name}: {error.message}") from None


def _integers(name: str, values: Any) -> Array:
    """As i64. pandas turns a column of integers into floats unasked, which rounds the large ones."""
    source = unwrap(values)
    array = _converted(name, source, _I64)
    if isinstance(source, np.ndarray) and source.dtype.kind == "f":
        if (abs(source) >= 2.0 ** (np.finfo(source.dtype).nmant + 1)).any():
            raise BadArgument(f"{name}: {source.dtype} may have rounded numbers this large; give integers")
    return array


def as_ids(ids: Ids, name: str = "ids") -> Array:
    """A flat array, from one id or many."""
    source = unwrap(list(ids) if isinstance(ids, Set) else ids)
    array = _integers(name, source)
    if array.ndim > 1:
        raise BadArgument(f"{name} has shape {list(array.shape)} but must be flat")
    if array.size and np.asarray(source).dtype.kind == "b":
        raise BadArgument(f"{name} takes ids, not a mask")
    return array.reshape(-1)


def _range(field: str, condition: Any) -> tuple[int, int]:
    try:
        low, high = condition if isinstance(condition, tuple) else (operator.index(condition),) * 2
        return LOWEST if low is None else operator.index(low), HIGHEST if high is None else operator.index(
            high
        )
    except (TypeError, ValueError):
        raise BadArgument(
            f"where: {field} takes an integer or a tuple (low, high) of them, not {condition!r:.60}"
        ) from None


class Rows(NamedTuple):
    """An upsert's arrays. `vectors` is still the caller's, which may be mapped and larger than memory."""

    ids: Array
    vectors: Array
    fields: Array

    def take(self, rows: slice | Array) -> Params:
        """The keys of `index.upsert` for some of the rows."""
        dtype = _F16 if self.vectors.dtype == _F16 else _F32
        params = {"ids": self.ids[rows], "vectors": _converted("vectors", self.vectors[rows], dtype)}
        return {**params, "fields": self.fields[rows]} if self.fields.shape[1] else params


class Schema:
    def __init__(self, info: IndexInfo | Params) -> None:
        self.dims: int = info["dims"]
        self.dtype = DTYPES[info["dtype"]]
        self.metric: str = info["metric"]
        self.fields: tuple[str, ...] = tuple(info["fields"])

    def parts(self, count: int, with_vectors: bool = True) -> Iterator[slice]:
        """Cuts rows into requests. No rows make one too, so that a missing index is noticed."""
        step = max(1, PART_BYTES // (8 + with_vectors * (4 * self.dims + 8 * len(self.fields))))
        return (slice(start, start + step) for start in range(0, max(1, count), step))

    def _position(self, field: str) -> int:
        if field not in self.fields:
            raise BadArgument(f"the index has no field {field!r}; it has {', '.join(self.fields) or 'none'}")
        return self.fields.index(field)

    def _columns(self, fields: Any, count: int) -> Array:
        if not hasattr(fields, "keys"):
            raise BadArgument("fields must map each field's name to an integer, or to one for each row")
        columns = np.empty((count, len(self.fields)), _I64)
        for field in fields.keys():
            position, column = self._position(field), _integers(field, fields[field])
            if column.shape not in ((), (count,)):
                raise BadArgument(f"field {field} has shape {list(column.shape)}, but there are {count} ids")
            columns[:, position] = column
        if count and (missing := [field for field in self.fields if field not in fields]):
            raise BadArgument(f"fields lacks {', '.join(missing)}")
        return columns

    def rows(self, ids: ArrayLike, vectors: ArrayLike, fields: Fields) -> Rows:
        """Makes the daemon's checks on the whole, since it would refuse a part after taking earlier ones."""
        if isinstance(ids, Set):
            raise BadArgument("ids must be in the order of the vectors, which a set is not")
        ids, source = as_ids(ids), unwrap(vectors)
        ordered = np.sort(ids)
        if len(ids) and ordered[0] < 0:
            raise BadArgument(f"id {ordered[0]} is negative")
        if len(repeated := ordered[1:][ordered[1:] == ordered[:-1]]):
            raise BadArgument(f"id {repeated[0]} is repeated")
        array = source if isinstance(source, np.ndarray) else _converted("vectors", source, _F32)
        shape = len(ids), self.dims
        if array.shape != shape and (len(ids) > 1 or array.shape != (len(ids) * self.dims,)):
            raise BadArgument(f"vectors has shape {list(array.shape)} but must have {list(shape)}")
        rows = Rows(ids, array.reshape(shape), self._columns({} if fields is None else fields, len(ids)))
        for part in self.parts(len(ids)):
            values = rows.take(part)["vectors"]
            finite = abs(values) < F16_OVERFLOW if values.dtype != self.dtype == _F16 else np.isfinite(values)
            if not finite.all():
                culprit = ids[part][finite.all(axis=1).argmin()]
                raise BadArgument(
                    f"the vector of id {culprit} has a value that is not finite in {self.dtype}"
                )
        return rows

    def found(self, count: int) -> dict[str, Array]:
        """Room for the results of `index.read`."""
        return {
            "found": np.empty(count, bool),
            "vectors": np.empty((count, self.dims), self.dtype),
            "fields": np.empty((count, len(self.fields)), _I64),
        }

    def by_name(self, found: dict[str, Array]) -> dict[str, Any]:
        return {**found, "fields": dict(zip(self.fields, found["fields"].T, strict=True))}

    def _ranges(self, conditions: Filter | None) -> tuple[list[int], list[int]]:
        low, high = [LOWEST] * len(self.fields), [HIGHEST] * len(self.fields)
        if conditions is not None and not hasattr(conditions, "items"):
            raise BadArgument("where takes a dict from fields to values, or a list with one for each query")
        for field, condition in (conditions or {}).items():
            position = self._position(field)
            low[position], high[position] = _range(field, condition)
        return low, high

    def bounds(self, where: Where, batch: tuple[int, ...]) -> Array:
        """`low` and `high`, stacked. `batch` is the query's shape less its last axis."""
        try:
            if not isinstance(where, (list, tuple)):
                return np.array(self._ranges(where), _I64)  # type: ignore[arg-type]
            if (len(where),) != batch:
                queries = f"{batch[0]} queries" if batch else "a single query"
                raise BadArgument(f"where is a list of {len(where)} filters, for {queries}")
            each = np.array([self._ranges(conditions) for conditions in where], _I64)
        except OverflowError:
            raise BadArgument("where: a value does not fit in i64") from None
        return np.ascontiguousarray(each.reshape(len(where), 2, len(self.fields)).swapaxes(0, 1))

    def search(self, index: str, query: ArrayLike, k: int, where: Where, among: Ids | None) -> Params:
        """The arguments of `index.search`, in the dtypes that it takes."""
        args = {"index": index, "query": (query := _converted("query", query, _F32)), "k": k}
        if where is not None and (bounds := self.bounds(where, query.shape[:-1])).size:
            args["low"], args["high"] = bounds[0], bounds[1]
        if among is not None:
            args["among"] = as_ids(among, "among")
        return args
