"""Handles for indexes. A handle is a name and a form: the index outlives it, and the connection too."""

from typing import TYPE_CHECKING, Any, Generic, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from . import _indexes
from ._arrays import Array
from ._plans import call
from ._schema import Fields, Ids, Schema, Where, as_ids
from .errors import BadArgument
from .lane import AsyncLane, Form, Lane
from .results import IndexInfo

if TYPE_CHECKING:
    from .aio import AsyncClient
    from .client import Client

AnyClient = TypeVar("AnyClient", "Client", "AsyncClient")
AnyLane = TypeVar("AnyLane", Lane, AsyncLane)


class _LaneInputs:
    """What changes from call to call on a search lane."""

    def __init__(self, schema: Schema, queries: int | None, among: int | None) -> None:
        self._schema, self._among = schema, among
        self._batch = () if queries is None else (queries,)
        self._shape = (*self._batch, len(schema.fields))
        self._unfiltered = self._bounds({})
        self.forms: dict[str, Form] = {"query": ("f32", (*self._batch, schema.dims))}
        if schema.fields:
            self.forms |= {"low": ("i64", self._shape), "high": ("i64", self._shape)}
        if among is not None:
            self.forms["among"] = "i64", among

    def _bounds(self, where: Where) -> tuple[Array, ...]:
        bounds = self._schema.bounds(where, self._batch)
        if not self._schema.fields:
            return ()
        if bounds.ndim == len(self._shape):  # one filter for a batch
            bounds = np.broadcast_to(bounds[:, None], (2, *self._shape))
        return bounds[0], bounds[1]

    def values(self, query: ArrayLike, where: Where, among: Ids | None) -> tuple[ArrayLike, ...]:
        bounds = self._unfiltered if where is None else self._bounds(where)
        if among is None and self._among is None:
            return query, *bounds
        if among is None:
            raise BadArgument("this lane was opened with among, so each call must give it")
        ids = as_ids(among, "among")
        if self._among is None or len(ids) > self._among:
            raise BadArgument(f"this lane has no room for {len(ids)} ids; open one with among={len(ids)}")
        padded = np.full(self._among, -1, ids.dtype)
        padded[: len(ids)] = ids
        return query, *bounds, padded


class _SearchLaneBase(Generic[AnyLane]):
    def __init__(self, lane: AnyLane, inputs: _LaneInputs) -> None:
        self._lane: AnyLane = lane
        self._values = inputs.values
        self.job: int = lane.job
        self.depth: int = lane.depth

    @property
    def pending(self) -> int:
        return self._lane.pending

    def close(self) -> None:
        self._lane.close()


class SearchLane(_SearchLaneBase[Lane]):
    """From `index.lane(...)`. A Lane whose calls take their filters as `Index.search` does."""

    def __call__(
        self, query: ArrayLike, *, where: Where = None, among: Ids | None = None, timeout: float | None = None
    ) -> dict[str, Array]:
        return self._lane(*self._values(query, where, among), timeout=timeout)

    def send(
        self, query: ArrayLike, *, where: Where = None, among: Ids | None = None, timeout: float | None = None
    ) -> None:
        self._lane.send(*self._values(query, where, among), timeout=timeout)

    def receive(self, *, timeout: float | None = None) -> dict[str, Array]:
        return self._lane.receive(timeout=timeout)

    def __enter__(self) -> "SearchLane":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncSearchLane(_SearchLaneBase[AsyncLane]):
    """A SearchLane of an AsyncIndex."""

    async def __call__(
        self, query: ArrayLike, *, where: Where = None, among: Ids | None = None, timeout: float | None = None
    ) -> dict[str, Array]:
        return await self._lane(*self._values(query, where, among), timeout=timeout)

    async def send(
        self, query: ArrayLike, *, where: Where = None, among: Ids | None = None, timeout: float | None = None
    ) -> None:
        await self._lane.send(*self._values(query, where, among), timeout=timeout)

    async def receive(self, *, timeout: float | None = None) -> dict[str, Array]:
        return await self._lane.receive(timeout=timeout)

    async def __aenter__(self) -> "AsyncSearchLane":
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._lane.__aexit__()


class _IndexBase(Generic[AnyClient]):
    def __init__(self, client: AnyClient, name: str, schema: Schema) -> None:
        self._client: AnyClient = client
        self._schema = schema
        self.name = name
        self.dims, self.dtype = schema.dims, schema.dtype
        self.metric, self.fields = schema.metric, schema.fields

    def __repr__(self) -> str:
        return f"<gpucomm.{type(self).__name__} {self.name}>"


class Index(_IndexBase["Client"]):
    """From `client.create_index(...)` or `client.index(name)`. Threads may share it.

    It follows its name to an index that replaces this one. Open it again if its fields or dims change.
    """

    def upsert(self, ids: ArrayLike, vectors: ArrayLike, fields: Fields = None) -> None:
        """Adds rows, or overwrites those whose ids exist. A field has one value, or one for each row.

        Bad input changes nothing. Over 8 MiB, the rows go in parts, and searches see each part as it arrives.
        """
        self._client._perform(_indexes.upsert(self.name, self._schema, ids, vectors, fields))

    def remove(self, ids: Ids) -> int:
        """Returns how many of them the index had."""
        return self._client._perform(_indexes.remove(self.name, self._schema, ids))

    def read(self, ids: ArrayLike) -> dict[str, Any]:
        """Gives the mask `found`, `vectors`, and `fields` by name. A row that was not found is zeros."""
        return self._client._perform(_indexes.read(self.name, self._schema, ids))

    def search(
        self,
        query: ArrayLike,
        k: int = 10,
        *,
        where: Where = None,
        among: Ids | None = None,
        priority: str | None = None,
        timeout: float | None = None,
    ) -> dict[str, Array]:
        """The `ids` and `scores` of the best rows for a vector, or for each row of a matrix. -1 is no row.

        `where` maps fields to a value or to `(low, high)`, with ends included and None for no bound. A list
        of such dicts gives each query its own. With `among`, only those ids can be found.
        """
        args = self._schema.search(self.name, query, k, where, among)
        return self._client.run("index.search", priority=priority, timeout=timeout, **args)

    def lane(
        self,
        k: int = 10,
        *,
        queries: int | None = None,
        among: int | None = None,
        priority: str | None = None,
        depth: int | None = None,
    ) -> SearchLane:
        """Prepares a search for one vector, or for `queries` of them. `among` is room for a list of ids."""
        inputs, args = _LaneInputs(self._schema, queries, among), {"index": self.name, "k": k}
        lane = self._client.lane("index.search", inputs.forms, args, priority=priority, depth=depth)
        return SearchLane(lane, inputs)

    def describe(self) -> IndexInfo:
        return self._client._perform(_indexes.describe(self.name))

    def rename(self, to: str, *, replace: bool = False) -> None:
        """With `replace`, the index of that name is deleted; its lanes and handles go on with this one."""
        self._client._perform(call("index.rename", name=self.name, to=to, replace=replace))
        self.name = to

    def delete(self) -> None:
        self._client._perform(call("index.delete", name=self.name))

    def __len__(self) -> int:
        return self._client._perform(_indexes.count(self.name))

    def __bool__(self) -> bool:
        """True even with no rows, so that `index or ...` asks the daemon nothing."""
        return True


class AsyncIndex(_IndexBase["AsyncClient"]):
    """An Index of an AsyncClient. `len` cannot wait, so take `rows` from `describe`."""

    async def upsert(self, ids: ArrayLike, vectors: ArrayLike, fields: Fields = None) -> None:
        await self._client._perform(_indexes.upsert(self.name, self._schema, ids, vectors, fields))

    async def remove(self, ids: Ids) -> int:
        return await self._client._perform(_indexes.remove(self.name, self._schema, ids))

    async def read(self, ids: ArrayLike) -> dict[str, Any]:
        return await self._client._perform(_indexes.read(self.name, self._schema, ids))

    async def search(
        self,
        query: ArrayLike,
        k: int = 10,
        *,
        where: Where = None,
        among: Ids | None = None,
        priority: str | None = None,
        timeout: float | None = None,
    ) -> dict[str, Array]:
        args = self._schema.search(self.name, query, k, where, among)
        return await self._client.run("index.search", args, priority=priority, timeout=timeout)

    async def lane(
        self,
        k: int = 10,
        *,
        queries: int | None = None,
        among: int | None = None,
        priority: str | None = None,
        depth: int | None = None,
    ) -> AsyncSearchLane:
        inputs, args = _LaneInputs(self._schema, queries, among), {"index": self.name, "k": k}
        lane = await self._client.lane("index.search", inputs.forms, args, priority=priority, depth=depth)
        return AsyncSearchLane(lane, inputs)

    async def describe(self) -> IndexInfo:
        return await self._client._perform(_indexes.describe(self.name))

    async def rename(self, to: str, *, replace: bool = False) -> None:
        await self._client._perform(call("index.rename", name=self.name, to=to, replace=replace))
        self.name = to

    async def delete(self) -> None:
        await self._client._perform(call("index.delete", name=self.name))
