"""The blocking client."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from numpy.typing import ArrayLike, DTypeLike

from . import _buffers, _indexes, _plans
from ._arrays import Array
from ._blocking import BlockingLink, BlockingSession, Pending
from ._link import SocketPath
from ._native import try_run
from ._plans import Args
from ._schema import Schema
from .errors import BadArgument
from .index import Index
from .job import Job
from .lane import Form, Lane, lane_params, open_lane
from .program import Program, define, new_program
from .region import Region, Shape, open_region
from .results import BufferInfo, IndexInfo, Progress, Snapshot


class Client:
    """A connection to the daemon, which threads may share and a forked child may go on using.

    `socket` defaults to $GPUCOMM_SOCKET, then the user's socket if it exists, then the system's.
    `timeout` bounds the wait for each reply, in seconds; a request that is given up on is still carried out.

    A lost connection is made again by the next request, and nothing is sent twice. After the daemon has
    restarted, requests are refused until Stale has been raised once.
    """

    def __init__(self, socket: SocketPath = None, *, timeout: float | None = None) -> None:
        self._session = BlockingSession(socket, timeout)
        self._perform = self._session.perform
        self.socket = self._session.path

    def close(self) -> None:
        """The daemon cancels unfinished `run`s, and deletes temp buffers and regions. Lanes stay open."""
        self._session.close()

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def call(self, method: str, /, **params: Any) -> Any:
        """Calls any method of the protocol. Arrays in the result become NumPy's."""
        return self._perform(_plans.call(method, **params))

    def send(self, method: str, /, **params: Any) -> Pending:
        """As `call`, without waiting for the reply, so that requests can be pipelined."""
        return Pending(self._session, self._session.send(method, params))

    def status(self) -> dict[str, Any]:
        return self._perform(_plans.call("status"))

    def run(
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
        """Runs an op and returns its outputs. An array argument is an array, a list or a buffer's name.

        The op's arguments are keywords, or go in `args` where a name is taken. `timeout` fails the job.
        With `live`, it goes between the rounds of the jobs that use its buffers.
        """
        session = self._session
        refusal = None
        if rounds == 1 and priority is None and timeout is None and live is False:
            link = session.link
            outcome = try_run(
                link.parts, op, named if args is None else _plans.merge(args, named), session.epoch
            )
            if isinstance(outcome, dict):
                if link.followers:
                    link.tell_followers()
                return outcome
            if outcome is not None:
                try:
                    return session.outputs(link.adopt(outcome, session.timeout))
                except BadArgument as error:
                    refusal = error
        params = _plans.job_params(op, args, named, rounds, priority, timeout)
        return session.perform(_plans.run(params, live, refusal))

    def submit(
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
    ) -> Job:
        """As `run`, but returns at once. `rounds=-1` is endless."""
        params = _plans.job_params(op, args, named, rounds, priority, timeout)
        return self.job(self._perform(_plans.submit(params, gated)))

    def job(self, id: int) -> Job:
        return Job(self._session, id)

    def jobs(self, *, unfinished: bool = False) -> list[Progress]:
        return self._perform(_plans.pages("job.list", "job", unfinished=unfinished))

    def ops(self) -> list[dict[str, Any]]:
        return self._perform(_plans.call("op.list"))

    def load(self, name: str, source: str | os.PathLike[str], *, public: bool = False) -> list[str]:
        """Loads an op. A str is its text, and a path object names its file."""
        return self._perform(_plans.load(name, source, public))

    def unload(self, name: str) -> None:
        self._perform(_plans.call("op.unload", name=name))

    def program(self) -> Program:
        """An empty program, which may use the ops that are loaded now."""
        return self._perform(new_program())

    def define(
        self,
        name: str,
        program: Program | Mapping[str, Any],
        *,
        summary: str | None = None,
        keep: bool = False,
        shared: bool = False,
        replace: bool = False,
    ) -> None:
        """Makes a program, or the keys of `program.define`, callable as an op. `replace` moves open lanes."""
        self._perform(define(name, program, summary, keep, shared, replace))

    def undefine(self, name: str) -> None:
        """Deletes a program, but not the buffers that it names."""
        self._perform(_plans.call("program.delete", name=name))

    def create(
        self,
        name: str,
        dtype: DTypeLike,
        shape: Shape,
        *,
        keep: bool = False,
        temp: bool = False,
        shared: bool = False,
    ) -> None:
        """Makes a buffer of zeros."""
        self._perform(_buffers.create(name, dtype, shape, keep, temp, shared))

    def put(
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
        """Makes a buffer of these values, or overwrites one of the same dtype and shape.

        An array keeps its dtype and plain numbers become f32, unless `dtype` converts them. One of i8, i16 or
        u16 widens to 32 bits, unless `dtype` or the old buffer is as narrow.

        With `replace` the dtype and shape may change, and jobs and lanes go on with the new data from their
        next round. The buffer stays keep, temp or shared if it was.
        """
        options = {"keep": keep, "temp": temp, "shared": shared}
        self._perform(_buffers.put(name, values, dtype, options, live, replace))

    def write(self, name: str, values: ArrayLike, offset: int = 0, *, live: bool = False) -> None:
        """Writes from element `offset` on. The values take the buffer's dtype."""
        self._perform(_buffers.write(name, values, offset, live))

    def get(
        self,
        name: str,
        offset: int = 0,
        count: int | None = None,
        *,
        live: bool = False,
        out: Array | None = None,
    ) -> Array:
        """Reads a whole buffer in its shape, or a run of its elements as a flat array."""
        return self._perform(_buffers.snapshot(name, offset, count, live, out)).array

    def snapshot(
        self, name: str, offset: int = 0, count: int | None = None, *, out: Array | None = None
    ) -> Snapshot:
        """A live `get`, with the round that it shows."""
        return self._perform(_buffers.snapshot(name, offset, count, True, out))

    def save(self, name: str, *, live: bool = False) -> int | None:
        """Writes a kept buffer to disk. If live, returns the round that was saved."""
        return (self._perform(_plans.call("buffer.save", name=name, live=live)) or {}).get("round")

    def rename(
        self, names: str | Mapping[str, str], to: str | None = None, /, *, replace: bool = False
    ) -> None:
        """Renames buffers in one step. With `replace`, work on a new name goes on with the new data."""
        self._perform(_buffers.rename(names, to, replace))

    def delete(self, name: str) -> None:
        self._perform(_plans.call("buffer.delete", name=name))

    def describe(self, name: str) -> BufferInfo:
        return self._perform(_buffers.describe(name))

    def buffers(self) -> list[BufferInfo]:
        return self._perform(_plans.pages("buffer.list", "id"))

    def create_index(
        self,
        name: str,
        dims: int,
        dtype: DTypeLike = "f32",
        *,
        metric: str = "l2",
        fields: Sequence[str] = (),
        keep: bool = False,
        shared: bool = False,
    ) -> Index:
        """Makes an empty index. `fields` names up to four integers of each row, for searches to filter on."""
        form = _indexes.form(dims, dtype, metric, fields)
        return Index(self, name, self._perform(_indexes.create(name, form, keep, shared)))

    def index(self, name: str) -> Index:
        """Opens an index that exists."""
        return Index(self, name, Schema(self._perform(_indexes.describe(name))))

    def indexes(self) -> list[IndexInfo]:
        return self._perform(_plans.call("index.list"))

    def region(self, size: int) -> Region:
        """Opens `size` bytes that the card copies to and from directly."""
        return self._perform(open_region(size))

    def write_from(
        self, region: Region, array: Array, name: str, offset: int = 0, *, live: bool = False
    ) -> None:
        """Writes an array that lies in the region to a buffer, in one request and with no host copy."""
        self._perform(_buffers.through_region(True, name, region, array, offset, live))

    def read_into(
        self, region: Region, array: Array, name: str, offset: int = 0, *, live: bool = False
    ) -> int | None:
        """The reverse of `write_from`. If live, returns the round that was read."""
        return self._perform(_buffers.through_region(False, name, region, array, offset, live))

    def lane(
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
    ) -> Lane:
        """Prepares a call. `inputs` change with each call: each is an example array or `(dtype, shape)`.

        A call is `rounds` rounds, or fewer if the op finishes. `send` may have `depth` calls in flight.
        """
        session = self._session
        params = lane_params(
            op, inputs, args, named, priority=priority, handoff=handoff, rounds=rounds, depth=depth
        )
        session.check_open()
        link = BlockingLink.connect(session.path, session.timeout)
        try:
            return Lane(session.perform(open_lane(params), link), list(inputs))
        except BaseException:
            link.close()
            raise
