"""One socket to the daemon: packs requests and matches replies to them. How to wait is left to subclasses."""

import contextlib
import os
import socket
import sys
import weakref
from collections import deque
from collections.abc import Callable
from typing import Any

import msgpack

from . import _arrays
from ._native import generation
from .errors import (
    BadArgument,
    Disconnected,
    Error,
    Limit,
    NotFound,
    ProtocolError,
    Stale,
    Unreachable,
    from_text,
)

PROTOCOL = 1
MAX_MESSAGE_BYTES = 64 << 20
UNKNOWN_MSGID = 0xFFFFFFFF
READ_BYTES = 256 << 10
BACKLOG_RETRY_S = 0.002
CLOSED = "DISCONNECTED: the client was closed"
SEND_FLAGS = int(socket.MSG_NOSIGNAL)

_CONTROL_BYTES = socket.CMSG_LEN(4)  # exactly one descriptor
_RECEIVE_FLAGS = int(socket.MSG_CMSG_CLOEXEC)
_TRUNCATED = int(socket.MSG_CTRUNC)

SocketPath = str | os.PathLike[str] | None
Params = dict[str, Any]


def find_socket(path: SocketPath) -> str:
    if chosen := os.fspath(path or os.environ.get("GPUCOMM_SOCKET", "")):
        return chosen
    runtime = os.environ.get("XDG_RUNTIME_DIR")
    if runtime and os.path.exists(users := os.path.join(runtime, "gpucomm/gpucomm.sock")):
        return users
    return "/run/gpucomm/gpucomm.sock"


def try_connect(path: str, last_try: bool) -> socket.socket | None:
    """A non-blocking socket, or None while the daemon's backlog is full."""
    connection = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
    try:
        connection.connect(path)
    except OSError as error:
        connection.close()
        if isinstance(error, BlockingIOError) and not last_try:
            return None
        advice = "join the socket's group" if isinstance(error, PermissionError) else "is gpucommd running?"
        raise Unreachable(f"cannot connect to {path}: {error.strerror or error}; {advice}") from None
    return connection


class Unsent(Disconnected):
    """The connection had ended before any of the request was written, so a new one may carry it."""


class Descriptor:
    """Owns a received descriptor, even if nobody ever comes for its reply."""

    def __init__(self, number: int) -> None:
        self.number = number

    def __del__(self, close: Callable[[int], None] = os.close) -> None:
        close(self.number)


class Ticket:
    """A request, and once `done` its outcome."""

    done = False
    error: str | None = None
    result: Any = None
    brings_descriptor = False
    descriptor: Descriptor | None = None
    wake: Callable[[], object] | None = None
    link: "Link"


class Link:
    def __init__(self, path: str, connection: socket.socket) -> None:
        self.path = path
        self.socket = connection
        self.generation = generation()
        self.failure: str | None = None
        self.epoch: int | None = None  # the daemon's, once it has answered `status`
        self.on_cpu = False
        self.spare_regions: list[Any] = []
        self._tickets: dict[int, Ticket] = {}
        self._last_msgid = 0
        self._descriptors: deque[Descriptor | None] = deque()
        self._packer = msgpack.Packer(default=_arrays.encode)
        self._unpacker = msgpack.Unpacker(
            max_buffer_size=MAX_MESSAGE_BYTES + READ_BYTES, max_array_len=1 << 20, unicode_errors="replace"
        )
        self._chunk = memoryview(bytearray(READ_BYTES))
        self._chunks = [self._chunk]
        self._unread: list[bytes] = []  # taken from the socket by try_run, which left them to `receive`
        _links.add(self)

    @property
    def alive(self) -> bool:
        return self.failure is None and self.generation == generation()

    def take_spare_region(self) -> Any:
        try:
            return self.spare_regions.pop()
        except IndexError:
            return None

    def post(self, method: str, params: Params) -> None:
        """Sends a notification, unless the connection has ended."""
        raise NotImplementedError

    def encode(self, message: tuple[Any, ...]) -> bytes:
        try:
            data: bytes = self._packer.pack(message)
        except Error:
            raise
        except (ValueError, OverflowError) as error:
            raise BadArgument(f"the request cannot be encoded: {error}") from None
        if len(data) > MAX_MESSAGE_BYTES:
            raise Limit("a message is at most 64 MiB; put large arrays in buffers")
        return data

    def enrol(self, method: str, params: Params) -> tuple[Ticket, bytes]:
        """Makes a ticket, and the bytes to send for it. One thread at a time."""
        msgid = (self._last_msgid + 1) % UNKNOWN_MSGID
        while msgid in self._tickets:
            msgid = (msgid + 1) % UNKNOWN_MSGID
        data = self.encode((0, msgid, method, (params,)))
        ticket = self._tickets[msgid] = Ticket()
        self._last_msgid = msgid
        ticket.link = self
        if method == "shm.open" or method == "lane.open":
            ticket.brings_descriptor = True
        if self.failure is not None:
            raise Unsent(f"the connection to {self.path} has ended")
        return ticket, data

    def greet(self, ticket: Ticket) -> None:
        """Takes the reply to the first `status`."""
        if ticket.error is not None:
            raise from_text(ticket.error)
        status = ticket.result
        if not isinstance(status, dict) or status.get("protocol") != PROTOCOL or "epoch" not in status:
            raise ProtocolError(f"{self.path} is not served by a gpucommd of protocol {PROTOCOL}")
        self.epoch = status["epoch"]
        self.on_cpu = status.get("backend") == "cpu"

    def _read(self) -> memoryview:
        size, control, flags, _ = self.socket.recvmsg_into(self._chunks, _CONTROL_BYTES, _RECEIVE_FLAGS)
        if not size:
            raise ConnectionResetError
        if control:
            self._descriptors.append(Descriptor(int.from_bytes(control[0][2][:4], sys.byteorder)))
        elif flags & _TRUNCATED:
            self._descriptors.append(None)
        return self._chunk[:size]

    def receive(self) -> bool:
        """Reads once and ends the tickets whose replies have come. False if there was nothing to read.

        One thread at a time.
        """
        try:
            self._unpacker.feed(self._unread.pop() if self._unread else self._read())
            for kind, msgid, error, result in self._unpacker:
                if kind != 1 or not (error is None or type(error) is str):
                    raise ValueError
                if msgid == UNKNOWN_MSGID:
                    self._take_farewell(error)
                    break
                ticket = self._tickets[msgid]
                if ticket.brings_descriptor and error is None and self._descriptors:
                    ticket.descriptor = self._descriptors.popleft()
                ticket.error = error
                ticket.result = result
                ticket.done = True
                del self._tickets[msgid]
                if ticket.wake:
                    ticket.wake()
        except BlockingIOError:
            return False
        except OSError:
            self.close(f"DISCONNECTED: the daemon at {self.path} closed the connection")
        except (ValueError, TypeError, KeyError, msgpack.UnpackException):
            self.close(f"PROTOCOL: {self.path} sent something that answers no request")
        except BaseException:
            # Bytes may have been read and not yet used, so nothing after them can be trusted.
            self.close("DISCONNECTED: the connection was closed, as a read from it was interrupted")
            raise
        return True

    def _take_farewell(self, error: str | None) -> None:
        """Before the greeting the daemon did nothing else, so its reason for closing is the whole story."""
        if self.epoch is None and error:
            self.close(error)
        else:
            self.close(f"DISCONNECTED: the daemon closed the connection: {error}")

    def close(self, reason: str = CLOSED) -> None:
        """Ends every ticket with `reason`. In a forked child it leaves the parent's connection as it is."""
        ours = self.generation == generation()
        self.failure = self.failure or reason
        if ours:
            with contextlib.suppress(OSError):
                self.socket.shutdown(socket.SHUT_RDWR)  # children may hold the socket too
        self.socket.close()
        self.spare_regions.clear()
        for ticket in list(self._tickets.values()):
            if not ticket.done:
                ticket.error = self.failure
                ticket.done = True
                if ours and ticket.wake:
                    ticket.wake()


class Session:
    """What outlasts a client's links: where the daemon is, and the epoch that the caller knows of."""

    def __init__(self, path: SocketPath, timeout: float | None) -> None:
        self.path = find_socket(path)
        self.timeout = timeout
        self.epoch: int | None = None
        self.closed = False

    def refuse(self, ticket: Ticket) -> Error:
        """The exception for a failed ticket. Requests carry a new epoch only once Stale has been raised."""
        error = from_text(ticket.error or "")
        if isinstance(error, Stale):
            self.epoch = ticket.link.epoch
        return error

    def check_open(self) -> None:
        if self.closed:
            raise Disconnected("this client is closed")

    @staticmethod
    def check_link(link: Link, needed: Link | None) -> None:
        """On a later connection, a region's id could name another region."""
        if needed is not None and needed is not link:
            raise NotFound("this region is another client's or ended with its connection; open another")


_links: weakref.WeakSet[Link] = weakref.WeakSet()


def _release_parents_links() -> None:
    """A socket that a child held open would keep a dead parent's lanes and temp buffers alive."""
    for link in list(_links):
        link.close("DISCONNECTED: this request belongs to the parent process")


os.register_at_fork(after_in_child=_release_parents_links)
