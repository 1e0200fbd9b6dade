"""One exception class for each error code."""

import sys
import warnings
from typing import ClassVar


class Error(Exception):
    """Any failure of a request. It prints as `CODE: message`. A newer daemon's codes come as this class."""

    code: ClassVar[str] = "OTHER"

    def __init__(self, message: str) -> None:
        super().__init__(message)
        self.message = message

    def __str__(self) -> str:
        return self.message if type(self) is Error else f"{self.code}: {self.message}"


class BadRequest(Error):
    """The message was not a request."""

    code = "BAD_REQUEST"


class UnknownMethod(Error):
    """The daemon has no such method."""

    code = "UNKNOWN_METHOD"


class BadArgument(Error, ValueError):
    """A bad key, name, range, size, shape or value, or an op that failed its job."""

    code = "BAD_ARGUMENT"


class NotFound(Error, LookupError):
    """No such buffer, job, op or region, as far as this user can see."""

    code = "NOT_FOUND"


class Exists(Error):
    """The name is taken."""

    code = "EXISTS"


class Denied(Error):
    """This user may not do that."""

    code = "DENIED"


class Busy(Error):
    """The request would wait for a job that may never end."""

    code = "BUSY"


class Limit(Error):
    """The request is past one of the daemon's limits."""

    code = "LIMIT"


class NoMemory(Error):
    """The card or the host is out of memory."""

    code = "NO_MEMORY"


class CompileError(Error):
    """An op's source did not compile."""

    code = "COMPILE"


class StorageError(Error):
    """A file or a descriptor could not be used."""

    code = "IO"


class Cancelled(Error):
    """The job or lane was cancelled."""

    code = "CANCELLED"


class Timeout(Error, TimeoutError):
    """A job or a wait took longer than it was given."""

    code = "TIMEOUT"


class DeviceFault(Error):
    """The job or buffer was lost in a fault on the card."""

    code = "DEVICE_FAULT"


class Stale(Error):
    """The daemon has restarted, so buffers may be lost or rolled back. The request was not carried out."""

    code = "STALE"


class Stopping(Error):
    """The daemon is shutting down."""

    code = "STOPPING"


class Unreachable(Error, ConnectionError):
    """There is no daemon to connect to. The request was not sent."""

    code = "UNREACHABLE"


class Disconnected(Error, ConnectionError):
    """The connection was lost. The request may or may not have been carried out."""

    code = "DISCONNECTED"


class ProtocolError(Error):
    """The other side does not speak protocol 1."""

    code = "PROTOCOL"


_CLASSES = {kind.code: kind for kind in Error.__subclasses__()}


def from_text(text: str) -> Error:
    """The exception for `CODE: message`."""
    code, _, message = text.partition(": ")
    return _CLASSES[code](message) if code in _CLASSES else Error(text)


def warn_caller(text: str, category: type[Warning]) -> None:
    """Blames the nearest line outside this package."""
    level, frame = 1, sys._getframe()
    while frame.f_back and frame.f_globals.get("__package__") == __package__:
        level, frame = level + 1, frame.f_back
    warnings.warn(text, category, stacklevel=level)
