"""Waits on a socket in an asyncio loop. That loop's thread."""

import asyncio
import contextlib
import socket
import time
from typing import TypeVar

from ._blocking import deadline_after
from ._link import BACKLOG_RETRY_S, SEND_FLAGS, Link, Params, Session, SocketPath, Ticket, Unsent, try_connect
from ._native import generation
from ._plans import Plan
from .errors import Disconnected, Error, Timeout

T = TypeVar("T")


class AsyncLink(Link):
    def __init__(self, path: str, connection: socket.socket) -> None:
        super().__init__(path, connection)
        self.loop = asyncio.get_running_loop()
        self._outbox = bytearray()
        self._watched = True
        self.loop.add_reader(connection.fileno(), self.receive)

    @classmethod
    async def connect(cls, path: str, timeout: float | None) -> "AsyncLink":
        deadline = deadline_after(timeout)
        while not (connection := try_connect(path, time.monotonic() >= deadline)):
            await asyncio.sleep(BACKLOG_RETRY_S)
        link = cls(path, connection)
        try:
            ticket, data = link.enrol("status", {})
            with contextlib.suppress(OSError):  # if the daemon has turned us away, reading says why
                connection.send(data, SEND_FLAGS)
            await link.wait(ticket, timeout)
            link.greet(ticket)
        except BaseException:
            link.close()
            raise
        return link

    def send(self, method: str, params: Params) -> Ticket:
        ticket, data = self.enrol(method, params)
        self._write(data)
        return ticket

    def post(self, method: str, params: Params) -> None:
        if self.alive and not self.loop.is_closed():
            with contextlib.suppress(Unsent):
                self._write(self.encode((2, method, (params,))))

    def _write(self, data: bytes) -> None:
        """Queues what the socket does not take, so a cancelled task never leaves half a request."""
        sent = 0
        if not self._outbox:
            try:
                sent = self.socket.send(data, SEND_FLAGS)
            except BlockingIOError:
                pass
            except OSError:
                self._salvage()
                raise Unsent(f"the daemon at {self.path} closed the connection") from None
            if sent < len(data):
                self.loop.add_writer(self.socket.fileno(), self._flush)
        self._outbox += memoryview(data)[sent:]

    def _flush(self) -> None:
        try:
            del self._outbox[: self.socket.send(self._outbox, SEND_FLAGS)]
        except BlockingIOError:
            pass
        except OSError:
            self._salvage()
            return
        if not self._outbox:
            self.loop.remove_writer(self.socket.fileno())

    def _salvage(self) -> None:
        """Takes the replies that came before the socket broke."""
        while self.failure is None and self.receive():
            pass
        self.close(f"DISCONNECTED: the daemon at {self.path} closed the connection")

    async def wait(self, ticket: Ticket, timeout: float | None) -> None:
        if ticket.done:
            return
        future = self.loop.create_future()

        def wake() -> None:
            if not future.done() and not self.loop.is_closed():
                future.set_result(None)

        ticket.wake = wake
        timer = None if timeout is None else self.loop.call_later(timeout, wake)
        try:
            await future
        finally:
            if timer:
                timer.cancel()
        if not ticket.done:
            raise Timeout(f"no answer from the daemon within {timeout:g} s")

    def leave_loop(self) -> None:
        # A forked child shares the parent's epoll set, and must not take anything out of it.
        if self._watched and self.generation == generation():
            self.loop.remove_reader(self.socket.fileno())
            self.loop.remove_writer(self.socket.fileno())
        self._watched = False

    def close(self, reason: str = "DISCONNECTED: the client was closed") -> None:
        self.leave_loop()
        super().close(reason)


class AsyncSession(Session):
    def __init__(self, path: SocketPath, timeout: float | None) -> None:
        super().__init__(path, timeout)
        self.link: AsyncLink | None = None
        self._connecting: tuple[asyncio.AbstractEventLoop, asyncio.Lock] | None = None

    def close(self) -> None:
        self.closed = True
        if self.link:
            self.link.close()

    async def connect(self) -> AsyncLink:
        """The link, made anew if it has ended or belongs to another process or loop."""
        loop = asyncio.get_running_loop()
        if not self._connecting or self._connecting[0] is not loop:
            self._connecting = loop, asyncio.Lock()
        # The lock is fair, so requests that wait here are still sent in order.
        async with self._connecting[1]:
            self.check_open()
            if not (self.link and self.link.alive and self.link.loop is loop):
                if self.link:
                    self.link.close("DISCONNECTED: the client moved to another event loop")
                self.link = await AsyncLink.connect(self.path, self.timeout)
                if self.epoch is None:
                    self.epoch = self.link.epoch
                if self.closed:
                    self.link.close()
            return self.link

    async def finish(self, link: AsyncLink, ticket: Ticket) -> Ticket:
        await link.wait(ticket, self.timeout)
        if ticket.error is not None:
            raise self.refuse(ticket)
        return ticket

    async def exchange(self, method: str, params: Params, needed: Link | None = None) -> Ticket:
        """Takes `params` over."""
        if self.epoch is None:
            await self.connect()
        params.setdefault("epoch", self.epoch)
        for _ in range(2):
            link = await self.connect()
            self.check_link(link, needed)
            with contextlib.suppress(Unsent):
                return await self.finish(link, link.send(method, params))
        raise Disconnected(f"the daemon at {self.path} closed the connection")

    async def perform(self, plan: Plan[T]) -> T:
        with contextlib.closing(plan):
            try:
                step = next(plan)
                while True:
                    try:
                        ticket = await self.exchange(*step)
                    except Error as error:
                        step = plan.throw(error)
                    else:
                        step = plan.send(ticket)
            except StopIteration as stop:
                result: T = stop.value
                return result
