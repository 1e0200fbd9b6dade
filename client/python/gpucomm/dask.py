"""Data spread over the daemons beside a Dask cluster's workers. It needs `gpucomm[dask]`.

The matrix is here. Its shards are temp buffers, so they end with the worker that holds them.
"""

import os
import threading
import uuid
import zlib
from collections import Counter
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass
from typing import Any

import distributed
import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from . import errors
from ._arrays import Array, as_array, parse_dtype, widened
from ._dask_index import ShardedIndex
from ._dask_workers import LOSSES, ShardLost, Sockets, Workers, merge_best
from ._plans import Args
from .client import Client

__all__ = ["Shard", "ShardLost", "ShardedIndex", "ShardedMatrix"]

PIECE_BYTES = 32 << 20  # of a source, in memory at a time for each shard
REBUILDS = 2  # of one shard within one call


@dataclass
class Shard:
    """Rows `start` to `stop - 1`, in `buffer` beside `worker`, which is None while they are lost."""

    start: int
    stop: int
    worker: str | None = None
    buffer: str = ""
    checksum: int | None = None


# On the workers.


def _create(client: Client, name: str, dtype: np.dtype[Any], shape: tuple[int, ...]) -> None:
    try:
        client.create(name, dtype, shape, temp=True)
    except errors.Stale:
        client.create(name, dtype, shape, temp=True)


def _write(
    client: Client,
    name: str,
    rows: Array | tuple[str, int, int],
    dtype: np.dtype[Any],
    offset: int,
    checksum: int,
) -> int:
    if isinstance(rows, tuple):
        path, start, stop = rows
        try:
            rows = np.load(path, mmap_mode="r")[start:stop]
        except (OSError, ValueError) as error:
            raise errors.StorageError(f"a worker cannot read {path}: {error}") from None
    piece = np.ascontiguousarray(as_array(rows, dtype))
    client.write(name, piece, offset)
    return zlib.crc32(piece.reshape(-1).view(np.uint8).data, checksum)


def _run(client: Client, op: str, args: dict[str, Any], buffer: str) -> dict[str, Any]:
    try:
        return client.run(op, args)
    except errors.NotFound:
        try:
            client.describe(buffer)
        except errors.NotFound:
            raise errors.Stale("the shard is no longer on its daemon") from None
        raise


# On the caller.


class ShardedMatrix:
    """Spreads `source` over the daemons beside the cluster's workers, one shard for each worker.

    `source` is anything that has a shape and can be sliced by rows, such as a NumPy or Dask array, or the
    path of a .npy file that every worker can read. It is kept, to rebuild lost shards from. Each worker finds
    its daemon as any client does, unless `sockets` maps the addresses of the workers to use to their sockets.
    """

    def __init__(
        self,
        cluster: distributed.Client,
        source: Any,
        dtype: DTypeLike | None = None,
        *,
        sockets: Sockets = None,
    ) -> None:
        self._workers = Workers(cluster, sockets)
        self._path = os.path.abspath(source) if isinstance(source, (str, os.PathLike)) else None
        self._source = np.load(self._path, mmap_mode="r") if self._path else source
        self._lock = threading.Lock()
        self._changed = self._closed = False
        self.shape: tuple[int, ...] = tuple(self._source.shape)
        self.dtype = widened(self._source.dtype) if dtype is None else parse_dtype(dtype)
        if not self.shape:
            raise errors.BadArgument("the source has no rows to spread")
        count = max(1, min(len(self._workers.addresses()), self.shape[0]))
        cuts = [self.shape[0] * index // count for index in range(count + 1)]
        self.shards = [Shard(cuts[index], cuts[index + 1]) for index in range(count)]
        self._threads = ThreadPoolExecutor(count)
        try:
            self._rebuild()
        except BaseException:
            self.close()
            raise

    def _load(self, shard: Shard, worker: str) -> BaseException | None:
        """Gives the reason if the worker or its daemon is gone. A shard is recorded only once it is whole."""
        name, checksum = f"shard-{uuid.uuid4().hex}", 0
        row_elements = int(np.prod(self.shape[1:]))
        step = max(1, PIECE_BYTES // max(1, row_elements * self.dtype.itemsize))
        try:
            self._workers.ask(worker, _create, name, self.dtype, (shard.stop - shard.start, *self.shape[1:]))
        except LOSSES as error:
            return error
        for start in range(shard.start, shard.stop, step):
            stop = min(start + step, shard.stop)
            rows = (self._path, start, stop) if self._path else as_array(self._source[start:stop], self.dtype)
            try:
                offset = (start - shard.start) * row_elements
                checksum = self._workers.ask(worker, _write, name, rows, self.dtype, offset, checksum)
            except LOSSES as error:
                return error
        if shard.checksum not in (None, checksum):
            self._workers.ask(worker, Client.delete, name)
            raise ShardLost(
                f"rows {shard.start} to {shard.stop - 1} were lost, and have changed in the source"
            )
        shard.worker, shard.buffer, shard.checksum = worker, name, checksum
        return None

    def _rebuild(self) -> None:
        """Loads each lost shard beside the worker that has the fewest."""
        workers, reason = self._workers.addresses(), "the cluster has no workers"
        for shard in self.shards:
            if shard.worker not in workers:
                shard.worker = None
        while lost := [shard for shard in self.shards if shard.worker is None]:
            rows = f"rows {lost[0].start} to {lost[0].stop - 1}"
            if self._changed:
                raise ShardLost(f"{rows} were lost, and an op has changed the matrix since it was spread")
            if not workers:
                raise ShardLost(f"no daemon can take {rows}: {reason}")
            held = Counter(shard.worker for shard in self.shards)
            chosen = sorted(workers, key=held.__getitem__)[: len(lost)]
            loads = [self._threads.submit(self._load, *pair) for pair in zip(lost, chosen, strict=False)]
            wait(loads)
            for worker, load in zip(chosen, loads, strict=True):
                if failure := load.result():
                    workers.remove(worker)
                    reason = f"{worker}: {failure}"

    def _writes(self, op: str, argument: str) -> bool:
        """Asked each time, since an op can be loaded again with another signature."""
        if op == "knn":
            return False
        for shard in self.shards:
            try:
                listed = self._workers.ask(str(shard.worker), Client.ops)
            except LOSSES:
                shard.worker = None
                continue
            kinds = [
                arg["kind"]
                for entry in listed
                if entry["name"] == op
                for arg in entry["args"]
                if arg["name"] == argument
            ]
            if kinds and kinds != ["in"]:
                return True
        return False

    def _run_shard(self, shard: Shard, op: str, args: dict[str, Any], argument: str) -> Any:
        try:
            return self._workers.ask(
                str(shard.worker), _run, op, {**args, argument: shard.buffer}, shard.buffer
            )
        except LOSSES as error:
            shard.worker = None
            return error

    def run(self, op: str, argument: str, args: Args = None, /, **named: Any) -> list[dict[str, Any]]:
        """Runs an op on every shard, given as its `argument`, and returns each shard's outputs in row order.

        Once an op has written to the matrix, the source no longer matches it, and a lost shard is ShardLost.
        """
        given = {**(args or {}), **named}
        with self._lock:
            if self._closed:
                raise errors.NotFound("this matrix is closed")
            self._rebuild()
            writes = self._writes(op, argument)
            results: list[Any] = [None] * len(self.shards)
            for _ in range(1 + REBUILDS):
                self._rebuild()
                self._changed |= writes
                runs = {
                    index: self._threads.submit(self._run_shard, shard, op, given, argument)
                    for index, shard in enumerate(self.shards)
                    if not isinstance(results[index], dict)
                }
                wait(runs.values())
                for index, run in runs.items():
                    results[index] = run.result()
                failures = [result for result in results if not isinstance(result, dict)]
                if not failures:
                    return results
            raise ShardLost(f"{op} lost a shard {1 + REBUILDS} times: {failures[0]}")

    def knn(self, query: ArrayLike, k: int = 10, metric: str = "l2") -> dict[str, Array]:
        """The `ids` and `scores` that one daemon would give for the whole matrix."""
        parts = self.run("knn", "data", query=query, k=k, metric=metric)
        for part, shard in zip(parts, self.shards, strict=True):
            part["ids"] = np.where(part["ids"] < 0, -1, part["ids"] + shard.start)
        return merge_best(parts, metric)

    def close(self) -> None:
        """Frees every shard."""
        with self._lock:
            if not self._closed:
                self._workers.disconnect()
            self._closed = True
            self._threads.shutdown()

    def __enter__(self) -> "ShardedMatrix":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
