"""Waits on a socket for any number of threads. Whichever waiter holds the read lock reads for them all."""

import contextlib
import math
import os
import select
import socket
import threading
import time
from typing import Any, TypeVar

from ._arrays import decode_all, decode_outputs
from ._link import (
    BACKLOG_RETRY_S,
    CLOSED,
    SEND_FLAGS,
    Link,
    Params,
    Session,
    SocketPath,
    Ticket,
    Unsent,
    try_connect,
)
from ._native import generation, open_reader, stop_reader
from ._plans import Plan
from .errors import Disconnected, Error, Timeout

# Small jobs on a GPU are answered within this many polls. A longer wait offers its core while it spins.
EAGER_POLLS = 64
SPIN_S = 100e-6
SLEEP_S = 0.1

T = TypeVar("T")


def deadline_after(timeout: float | None) -> float:
    return math.inf if timeout is None else time.monotonic() + timeout


class BlockingLink(Link):
    def __init__(self, path: str, connection: socket.socket) -> None:
        self._reader: object = None  # once the daemon has answered
        super().__init__(path, connection)
        self._write_lock = threading.Lock()
        self._read_lock = threading.Lock()
        self._changed = threading.Condition()
        self.followers = 0
        self._unsent: list[bytes] = []  # the rest of a request that try_run could not send at once
        self.parts: tuple[object, ...] = ()  # what try_run needs, in the order of its `enum part`
        self._readable = select.poll()
        self._readable.register(connection, select.POLLIN)

    @classmethod
    def connect(cls, path: str, timeout: float | None) -> "BlockingLink":
        deadline = deadline_after(timeout)
        while not (connection := try_connect(path, time.monotonic() >= deadline)):
            time.sleep(BACKLOG_RETRY_S)
        link = cls(path, connection)
        try:
            ticket, data = link.enrol("status", {})
            with contextlib.suppress(OSError):  # if the daemon has turned us away, reading says why
                connection.send(data, SEND_FLAGS)
            link.wait(ticket, timeout)
            link.greet(ticket)
            link._reader = open_reader(connection.fileno(), link.on_cpu)
            link.parts = (
                link._reader,
                link._tickets,
                Ticket,
                link._unsent,
                link._unread,
                link._write_lock.locked,
                link._read_lock.acquire,
                link._read_lock.release,
            )
        except BaseException:
            link.close()
            raise
        return link

    def send(self, method: str, params: Params, timeout: float | None) -> Ticket:
        with self._write_lock:
            ticket, data = self.enrol(method, params)
            if ticket.brings_descriptor and self._reader is not None:
                stop_reader(self._reader, False)  # it would drop the descriptor
            self._write(data, timeout)
        return ticket

    def adopt(self, ticket: Ticket, timeout: float | None) -> Ticket:
        """Takes over a request that try_run has begun."""
        ticket.link = self
        if self._unsent:
            with self._write_lock, contextlib.suppress(Unsent):  # which has ended the ticket
                if self._unsent:
                    self._write(b"", timeout)
        self.tell_followers()
        return ticket

    def close(self, reason: str = CLOSED) -> None:
        if self._reader is not None:
            stop_reader(self._reader, True)  # before the socket's number can name something else
        super().close(reason)

    def post(self, method: str, params: Params) -> None:
        if self.alive:
            with self._write_lock, contextlib.suppress(Error):
                self._write(self.encode((2, method, (params,))), None)

    def _write(self, data: bytes, timeout: float | None) -> None:
        sent = 0
        try:
            if self._unsent:
                data = self._unsent.pop() + data
            try:
                sent = self.socket.send(data, SEND_FLAGS)
            except BlockingIOError:
                pass
            if sent < len(data):
                deadline = deadline_after(timeout)
                while sent < len(data):
                    self._wait_for_room(deadline)
                    with contextlib.suppress(BlockingIOError):
                        sent += self.socket.send(memoryview(data)[sent:], SEND_FLAGS)
        except BaseException as error:
            broken = isinstance(error, OSError) and not isinstance(error, TimeoutError)
            if broken:
                self._salvage()
            self.close("DISCONNECTED: the connection was closed, as a request could not be sent whole")
            if not broken:
                raise
            if not sent:
                raise Unsent(f"the daemon at {self.path} closed the connection") from None

    def _salvage(self) -> None:
        """Takes the replies that came before the socket broke."""
        with contextlib.suppress(OSError):
            self.socket.shutdown(socket.SHUT_RDWR)  # wakes a reader
        with self._read_lock:
            while self.failure is None and self.receive():
                pass
        self.tell_followers()

    def _wait_for_room(self, deadline: float) -> None:
        """Reads meanwhile, since the daemon stops reading from a client that leaves its replies unread."""
        descriptor = self.socket.fileno()
        if self.failure is not None:
            raise BrokenPipeError
        if time.monotonic() >= deadline:
            raise Timeout("the daemon did not take the request in time, so the connection was closed")
        reading = self._read_lock.acquire(False)
        try:
            ready = select.poll()
            ready.register(descriptor, select.POLLOUT | (select.POLLIN if reading else 0))
            ready.poll(SLEEP_S * 1000 if reading else 1)
            if reading:
                self.receive()
        finally:
            if reading:
                self._read_lock.release()
                self.tell_followers()

    def wait(self, ticket: Ticket, timeout: float | None) -> None:
        deadline = math.inf if timeout is None else time.monotonic() + timeout
        while not ticket.done:
            if self._read_lock.acquire(False):
                try:
                    self._lead(ticket, deadline)
                finally:
                    self._read_lock.release()
                    self.tell_followers()
            else:
                self._follow(ticket, deadline)
            if not ticket.done and time.monotonic() >= deadline:
                raise Timeout(f"no answer from the daemon within {timeout:g} s")

    def _lead(self, ticket: Ticket, deadline: float) -> None:
        if ticket.done:
            return
        if self._unread:
            self.receive()
            return
        poll = self._readable.poll
        for _ in range(0 if self.on_cpu else EAGER_POLLS):
            if poll(0):
                self.receive()
                return
        spin_until = time.monotonic() + SPIN_S
        while not (ready := poll(0)) and time.monotonic() < spin_until:
            os.sched_yield()
        if ready or poll(max(0, min(deadline - time.monotonic(), SLEEP_S)) * 1000):
            self.receive()

    def _follow(self, ticket: Ticket, deadline: float) -> None:
        with self._changed:
            self.followers += 1
            try:
                if not ticket.done and self._read_lock.locked():
                    self._changed.wait(min(deadline - time.monotonic(), SLEEP_S))
            finally:
                self.followers -= 1

    def tell_followers(self) -> None:
        if self.followers:
            with self._changed:
                self._changed.notify_all()


class BlockingSession(Session):
    def __init__(self, path: SocketPath, timeout: float | None) -> None:
        super().__init__(path, timeout)
        self.link = BlockingLink.connect(self.path, timeout)
        self.epoch = self.link.epoch
        # One lock for each process, since a fork may copy a lock that another thread holds.
        self._connect_locks: dict[int, threading.Lock] = {}

    def close(self) -> None:
        self.closed = True
        self.link.close()

    def _reconnect(self) -> BlockingLink:
        with self._connect_locks.setdefault(generation(), threading.Lock()):
            self.check_open()
            if not self.link.alive:
                self.link.close()
                self.link = BlockingLink.connect(self.path, self.timeout)
            return self.link

    def send(self, method: str, params: Params, needed: Link | None = None) -> Ticket:
        """Takes `params` over."""
        params.setdefault("epoch", self.epoch)
        link = self.link
        if link.failure is None and link.generation == generation() and (needed is None or needed is link):
            try:
                return link.send(method, params, self.timeout)
            except Unsent:
                pass
        link = self._reconnect()
        self.check_link(link, needed)
        try:
            return link.send(method, params, self.timeout)
        except Unsent as error:
            raise Disconnected(error.message) from None

    def outputs(self, ticket: Ticket) -> Params:
        return decode_outputs(self.finish(ticket, self.timeout).result["outputs"])

    def finish(self, ticket: Ticket, timeout: float | None) -> Ticket:
        link: BlockingLink = ticket.link  # type: ignore[assignment]
        link.wait(ticket, timeout)
        if ticket.error is not None:
            raise self.refuse(ticket)
        return ticket

    def perform(self, plan: Plan[T]) -> T:
        with contextlib.closing(plan):
            try:
                step = next(plan)
                while True:
                    try:
                        ticket = self.finish(self.send(*step), self.timeout)
                    except Error as error:
                        step = plan.throw(error)
                    else:
                        step = plan.send(ticket)
            except StopIteration as stop:
                result: T = stop.value
                return result


class Pending:
    """A request that has been sent. Its reply is dropped if nobody asks for it."""

    def __init__(self, session: BlockingSession, ticket: Ticket) -> None:
        self._session = session
        self._ticket = ticket

    def result(self, timeout: float | None = None) -> Any:
        """Waits for the result. After Timeout it can be called again."""
        if self._ticket.link.generation != generation():
            self._ticket.link.close("DISCONNECTED: this request belongs to the parent process")
        timeout = self._session.timeout if timeout is None else timeout
        return decode_all(self._session.finish(self._ticket, timeout).result)
