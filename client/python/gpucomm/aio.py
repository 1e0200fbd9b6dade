"""The asyncio client. Its methods are those of client.py, where they are described."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from numpy.typing import ArrayLike, DTypeLike

from . import _buffers, _indexes, _plans
from ._arrays import Array
from ._asynchronous import AsyncLink, AsyncSession
from ._link import SocketPath
from ._plans import Args
from ._schema import Schema
from .index import AsyncIndex
from .job import AsyncJob
from .lane import AsyncLane, Form, lane_params, open_lane
from .program import Program, define, new_program
from .region import Region, Shape, open_region
from .results import BufferInfo, IndexInfo, Progress, Snapshot


class AsyncClient:
    """A Client for asyncio. It connects on first use, and the requests of concurrent tasks are pipelined.

    Cancelling a task drops its reply; the request is still carried out. Each loop that uses the client has
    a connection of its own.
    """

    def __init__(self, socket: SocketPath = None, *, timeout: float | None = None) -> None:
        self._session = AsyncSession(socket, timeout)
        self._perform = self._session.perform
        self.socket = self._session.path

    def close(self) -> None:
        self._session.close()

    async def __aenter__(self) -> "AsyncClient":
        await self._session.connect()
        return self

    async def __aexit__(self, *_: object) -> None:
        self.close()

    async def call(self, method: str, /, **params: Any) -> Any:
        return await self._perform(_plans.call(method, **params))

    async def status(self) -> dict[str, Any]:
        return await self._perform(_plans.call("status"))

    async def run(
        self,
        op: str,
        args: Args = None,
        /,
        *,
        rounds: int = 1,
        priority: str | None = None,
        timeout: float | None = None,
        live: bool = False,
        **named: Any,
    ) -> dict[str, Any]:
        params = _plans.job_params(op, args, named, rounds, priority, timeout)
        return await self._perform(_plans.run(params, live))

    async def submit(
        self,
        op: str,
        args: Args = None,
        /,
        *,
        rounds: int = 1,
        gated: bool = False,
        priority: str | None = None,
        timeout: float | None = None,
        **named: Any,
    ) -> AsyncJob:
        params = _plans.job_params(op, args, named, rounds, priority, timeout)
        return self.job(await self._perform(_plans.submit(params, gated)))

    def job(self, id: int) -> AsyncJob:
        return AsyncJob(self._session, id)

    async def jobs(self, *, unfinished: bool = False) -> list[Progress]:
        return await self._perform(_plans.pages("job.list", "job", unfinished=unfinished))

    async def ops(self) -> list[dict[str, Any]]:
        return await self._perform(_plans.call("op.list"))

    async def load(self, name: str, source: str | os.PathLike[str], *, public: bool = False) -> list[str]:
        return await self._perform(_plans.load(name, source, public))

    async def unload(self, name: str) -> None:
        await self._perform(_plans.call("op.unload", name=name))

    async def program(self) -> Program:
        return await self._perform(new_program())

    async def define(
        self,
        name: str,
        program: Program | Mapping[str, Any],
        *,
        summary: str | None = None,
        keep: bool = False,
        shared: bool = False,
        replace: bool = False,
    ) -> None:
        await self._perform(define(name, program, summary, keep, shared, replace))

    async def undefine(self, name: str) -> None:
        await self._perform(_plans.call("program.delete", name=name))

    async def create(
        self,
        name: str,
        dtype: DTypeLike,
        shape: Shape,
        *,
        keep: bool = False,
        temp: bool = False,
        shared: bool = False,
    ) -> None:
        await self._perform(_buffers.create(name, dtype, shape, keep, temp, shared))

    async def put(
        self,
        name: str,
        values: ArrayLike,
        dtype: DTypeLike | None = None,
        *,
        keep: bool = False,
        temp: bool = False,
        shared: bool = False,
        live: bool = False,
        replace: bool = False,
    ) -> None:
        options = {"keep": keep, "temp": temp, "shared": shared}
        await self._perform(_buffers.put(name, values, dtype, options, live, replace))

    async def write(self, name: str, values: ArrayLike, offset: int = 0, *, live: bool = False) -> None:
        await self._perform(_buffers.write(name, values, offset, live))

    async def get(
        self,
        name: str,
        offset: int = 0,
        count: int | None = None,
        *,
        live: bool = False,
        out: Array | None = None,
    ) -> Array:
        return (await self._perform(_buffers.snapshot(name, offset, count, live, out))).array

    async def snapshot(
        self, name: str, offset: int = 0, count: int | None = None, *, out: Array | None = None
    ) -> Snapshot:
        return await self._perform(_buffers.snapshot(name, offset, count, True, out))

    async def save(self, name: str, *, live: bool = False) -> int | None:
        return (await self._perform(_plans.call("buffer.save", name=name, live=live)) or {}).get("round")

    async def rename(
        self, names: str | Mapping[str, str], to: str | None = None, /, *, replace: bool = False
    ) -> None:
        await self._perform(_buffers.rename(names, to, replace))

    async def delete(self, name: str) -> None:
        await self._perform(_plans.call("buffer.delete", name=name))

    async def describe(self, name: str) -> BufferInfo:
        return await self._perform(_buffers.describe(name))

    async def buffers(self) -> list[BufferInfo]:
        return await self._perform(_plans.pages("buffer.list", "id"))

    async def create_index(
        self,
        name: str,
        dims: int,
        dtype: DTypeLike = "f32",
        *,
        metric: str = "l2",
        fields: Sequence[str] = (),
        keep: bool = False,
        shared: bool = False,
    ) -> AsyncIndex:
        form = _indexes.form(dims, dtype, metric, fields)
        return AsyncIndex(self, name, await self._perform(_indexes.create(name, form, keep, shared)))

    async def index(self, name: str) -> AsyncIndex:
        return AsyncIndex(self, name, Schema(await self._perform(_indexes.describe(name))))

    async def indexes(self) -> list[IndexInfo]:
        return await self._perform(_plans.call("index.list"))

    async def region(self, size: int) -> Region:
        return await self._perform(open_region(size))

    async def write_from(
        self, region: Region, array: Array, name: str, offset: int = 0, *, live: bool = False
    ) -> None:
        await self._perform(_buffers.through_region(True, name, region, array, offset, live))

    async def read_into(
        self, region: Region, array: Array, name: str, offset: int = 0, *, live: bool = False
    ) -> int | None:
        return await self._perform(_buffers.through_region(False, name, region, array, offset, live))

    async def lane(
        self,
        op: str,
        inputs: Mapping[str, Form],
        args: Args = None,
        /,
        *,
        priority: str | None = None,
        handoff: str | None = None,
        rounds: int | None = None,
        depth: int | None = None,
        **named: Any,
    ) -> AsyncLane:
        session = self._session
        params = lane_params(
            op, inputs, args, named, priority=priority, handoff=handoff, rounds=rounds, depth=depth
        )
        await session.connect()
        link = await AsyncLink.connect(session.path, session.timeout)
        try:
            ticket = await session.perform(open_lane(params), link)
            link.leave_loop()
            return AsyncLane(ticket, list(inputs))
        except BaseException:
            link.close()
            raise
