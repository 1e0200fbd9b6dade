"""Calls to the daemons beside a Dask cluster's workers, and the merging of their answers.

Calls go straight to the workers and not through the task graph, which would move a task away from its shard
or wait for a dead worker for ever.
"""

import asyncio
import os
import uuid
from collections.abc import Callable, Mapping
from typing import Any

import distributed
import numpy as np

from . import errors
from ._arrays import Array
from .client import Client

Sockets = Mapping[str, str | os.PathLike[str]] | None

# What a dead worker (OSError) or a dead or restarted daemon gives.
LOSSES = (OSError, errors.Stale, errors.DeviceFault, errors.Stopping)


class ShardLost(errors.Error):
    """Part of the data is gone or out of reach, so there is no answer."""

    code = "SHARD_LOST"


# On the workers.

_clients: dict[tuple[str, str], Client] = {}


async def _on_worker(
    key: str, socket: str | None, task: Callable[..., Any], *args: Any, dask_worker: Any
) -> Any:
    """Runs a task off the worker's event loop, with this caller's connection to the worker's daemon."""

    def perform() -> Any:
        place = key, dask_worker.address
        try:
            return task(_clients.get(place) or _clients.setdefault(place, Client(socket)), *args)
        except errors.Error as error:
            return error  # Dask would log a raised one as a failure of its own

    return await asyncio.to_thread(perform)


def _disconnect(key: str, dask_worker: Any) -> None:
    if client := _clients.pop((key, dask_worker.address), None):
        client.close()


# On the caller.


class Workers:
    def __init__(self, cluster: distributed.Client, sockets: Sockets) -> None:
        self._cluster = cluster
        self._sockets = (
            None if sockets is None else {worker: os.fspath(path) for worker, path in sockets.items()}
        )
        self._key = uuid.uuid4().hex

    def addresses(self) -> list[str]:
        return sorted(
            name for name in self._cluster.nthreads() if self._sockets is None or name in self._sockets
        )

    def ask(self, worker: str, task: Callable[..., Any], *args: Any) -> Any:
        """Calls `task(client, *args)` on a worker."""
        socket = self._sockets and self._sockets[worker]
        result = self._cluster.run(_on_worker, self._key, socket, task, *args, workers=[worker])[worker]
        if isinstance(result, errors.Error):
            raise result
        return result

    def disconnect(self) -> None:
        if self._cluster.status == "running":
            self._cluster.run(_disconnect, self._key, on_error="ignore")


def merge_best(parts: list[dict[str, Array]], metric: str) -> dict[str, Array]:
    """The best of every shard's best. Ties go to the lower id."""
    ids = np.concatenate([part["ids"] for part in parts], axis=-1)
    scores = np.concatenate([part["scores"] for part in parts], axis=-1)
    order = np.lexsort((ids, scores if metric == "l2" else -scores, ids < 0), axis=-1)
    best = order[..., : parts[0]["ids"].shape[-1]]
    return {"ids": np.take_along_axis(ids, best, -1), "scores": np.take_along_axis(scores, best, -1)}
