"""An index spread by id over the daemons beside a Dask cluster's workers.

Each shard is an ordinary index named NAME.TAG.I-of-N, so shards are found by asking the daemons, whatever
the workers' addresses have become. TAG is random, and keeps out a shard of an earlier index of that name.
"""

import contextlib
import re
import secrets
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import distributed
import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from . import _indexes, errors
from ._arrays import Array
from ._dask_workers import LOSSES, ShardLost, Sockets, Workers, merge_best
from ._link import Params
from ._schema import Fields, Ids, Schema, Where, as_ids
from .client import Client
from .results import IndexInfo

MAX_NAME = 44  # leaves room for a shard's suffix
TRIES = 3  # of one request to one shard
_MIXER = np.uint64(0x9E3779B97F4A7C15)  # 2^64 over the golden ratio; kept shards depend on it

Shards = dict[str, tuple[str, IndexInfo]]  # by name, each with a worker that reaches it


def _call(client: Client, method: str, params: Params) -> Any:
    """On a worker. A restart does not matter: a shard comes back whole or not at all."""
    try:
        return client.call(method, **params)
    except errors.Stale:
        return client.call(method, **params)


def _each(task: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
    with ThreadPoolExecutor(max(1, len(items))) as threads:
        return list(threads.map(task, items))


def _survey(workers: Workers, name: str) -> dict[tuple[str, int], Shards]:
    """The shards in reach, under their tag and how many there should be."""

    def listed(worker: str) -> list[IndexInfo]:
        try:
            return workers.ask(worker, _call, "index.list", {})
        except LOSSES:
            return []

    found: dict[tuple[str, int], Shards] = {}
    addresses = workers.addresses()
    for worker, infos in zip(addresses, _each(listed, addresses), strict=True):
        for info in infos:
            if match := re.fullmatch(re.escape(name) + r"\.([0-9a-f]{8})\.\d+-of-(\d+)", info["name"]):
                found.setdefault((match[1], int(match[2])), {})[info["name"]] = worker, info
    return found


class ShardedIndex:
    """Opens an index that `ShardedIndex.create` has spread. Its methods are those of Index.

    Each worker finds its daemon as any client does, unless `sockets` maps the addresses of the workers to use
    to their sockets. A call that needs a shard which no worker reaches raises ShardLost, so an answer never
    covers only part of the rows. A change is whole on each shard, but not across them; it is safe to repeat.
    """

    def __init__(self, cluster: distributed.Client, name: str, *, sockets: Sockets = None) -> None:
        self.name = name
        self._workers = Workers(cluster, sockets)
        if not (found := _survey(self._workers, name)):
            self.close()
            raise errors.NotFound(f"no daemon in reach has a shard of index {name!r}")
        self._key = tag, count = min(found, key=lambda key: key[1] - len(found[key]))  # the most complete
        self._reached = found[self._key]
        self._schema = Schema(next(iter(self._reached.values()))[1])
        self.shards = _shard_names(name, tag, count)

    @classmethod
    def create(
        cls,
        cluster: distributed.Client,
        name: str,
        dims: int,
        dtype: DTypeLike = "f32",
        *,
        metric: str = "l2",
        fields: Sequence[str] = (),
        keep: bool = False,
        sockets: Sockets = None,
    ) -> "ShardedIndex":
        """Makes an empty index with a shard for each worker. It stays on the daemons until `delete`."""
        if len(name) > MAX_NAME:
            raise errors.BadArgument(f"a sharded index's name has at most {MAX_NAME} characters")
        params = {**_indexes.form(dims, dtype, metric, fields), "keep": keep}
        workers = Workers(cluster, sockets)
        with contextlib.ExitStack() as always, contextlib.ExitStack() as undo:
            always.callback(workers.disconnect)
            if not (addresses := workers.addresses()):
                raise ShardLost("the cluster has no workers")
            if _survey(workers, name):
                raise errors.Exists(f"index {name} exists")
            shards = _shard_names(name, secrets.token_hex(4), len(addresses))
            for worker, shard in zip(addresses, shards, strict=True):
                workers.ask(worker, _call, "index.create", {**params, "name": shard})
                undo.callback(workers.ask, worker, _call, "index.delete", {"name": shard})
            undo.pop_all()
        return cls(cluster, name, sockets=sockets)

    def _look(self) -> Shards:
        self._reached = reached = _survey(self._workers, self.name).get(self._key, {})
        return reached

    def _reach(self, shard: str, reached: Shards) -> tuple[str, IndexInfo]:
        if shard not in reached:
            raise ShardLost(f"no worker's daemon has {shard}; start the one that keeps it")
        return reached[shard]

    def _ask(self, shard: str, method: str, params: Params) -> Any:
        reached = self._reached if shard in self._reached else self._look()
        for _ in range(TRIES):
            try:
                return self._workers.ask(self._reach(shard, reached)[0], _call, method, params)
            except (*LOSSES, errors.NotFound) as error:
                reason, reached = error, self._look()
        raise ShardLost(f"{shard} was lost {TRIES} times: {reason}")

    def _scatter(self, ids: Array, task: Callable[[str, Array], Any], with_vectors: bool = True) -> list[Any]:
        """Calls `task` with each shard and the positions of its ids, a request's worth at a time."""
        homes = (ids.astype(np.uint64) * _MIXER >> np.uint64(32)) % np.uint64(len(self.shards))

        def serve(home: int) -> list[Any]:
            rows = np.flatnonzero(homes == home)
            return [
                task(self.shards[home], rows[part]) for part in self._schema.parts(len(rows), with_vectors)
            ]

        return [result for results in _each(serve, np.unique(homes).tolist()) for result in results]

    def upsert(self, ids: ArrayLike, vectors: ArrayLike, fields: Fields = None) -> None:
        given = self._schema.rows(ids, vectors, fields)
        self._scatter(
            given.ids,
            lambda shard, rows: self._ask(shard, "index.upsert", {"name": shard, **given.take(rows)}),
        )

    def remove(self, ids: Ids) -> int:
        array = as_ids(ids)

        def remove(shard: str, rows: Array) -> int:
            return self._ask(shard, "index.remove", {"name": shard, "ids": array[rows]})["removed"]

        return sum(self._scatter(array, remove, with_vectors=False))

    def read(self, ids: ArrayLike) -> dict[str, Any]:
        array = as_ids(ids)
        found = self._schema.found(len(array))

        def read(shard: str, rows: Array) -> None:
            result = self._ask(shard, "index.read", {"name": shard, "ids": array[rows]})
            for key, whole in found.items():
                whole[rows] = result[key]

        self._scatter(array, read)
        return self._schema.by_name(found)

    def search(
        self, query: ArrayLike, k: int = 10, *, where: Where = None, among: Ids | None = None
    ) -> dict[str, Array]:
        args = self._schema.search(self.name, query, k, where, among)

        def search(shard: str) -> dict[str, Array]:
            return self._ask(shard, "run", {"op": "index.search", "args": {**args, "index": shard}})[
                "outputs"
            ]

        return merge_best(_each(search, self.shards), self._schema.metric)

    def __len__(self) -> int:
        # A read waits for a shard that is loading, and fails for one that could not load.
        _each(lambda shard: self._ask(shard, "index.read", {"name": shard, "ids": []}), self.shards)
        reached = self._look()
        return sum(self._reach(shard, reached)[1]["rows"] for shard in self.shards)

    def __bool__(self) -> bool:
        return True

    def delete(self) -> None:
        """Deletes the shards that are in reach, so that an index which has lost one can be made again."""
        for shard, (worker, _) in self._look().items():
            self._workers.ask(worker, _call, "index.delete", {"name": shard})

    def close(self) -> None:
        """Closes the workers' connections. The index stays."""
        self._workers.disconnect()

    def __enter__(self) -> "ShardedIndex":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _shard_names(name: str, tag: str, count: int) -> list[str]:
    return [f"{name}.{tag}.{number}-of-{count}" for number in range(1, count + 1)]
