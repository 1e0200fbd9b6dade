"""The Python client of gpucommd: NumPy arrays in and out, and no CUDA in this process. Start from Client."""

from ._blocking import Pending
from ._native import VERSION
from .aio import AsyncClient
from .client import Client
from .errors import (
    BadArgument,
    BadRequest,
    Busy,
    Cancelled,
    CompileError,
    Denied,
    DeviceFault,
    Disconnected,
    Error,
    Exists,
    Limit,
    NoMemory,
    NotFound,
    ProtocolError,
    Stale,
    Stopping,
    StorageError,
    Timeout,
    UnknownMethod,
    Unreachable,
)
from .index import AsyncIndex, AsyncSearchLane, Index, SearchLane
from .job import AsyncJob, Job
from .lane import AsyncLane, Lane
from .program import Program, Value
from .region import Region
from .results import BufferInfo, IndexInfo, Progress, Snapshot

__version__ = VERSION

__all__ = [
    "AsyncClient",
    "AsyncIndex",
    "AsyncJob",
    "AsyncLane",
    "AsyncSearchLane",
    "BadArgument",
    "BadRequest",
    "BufferInfo",
    "Busy",
    "Cancelled",
    "Client",
    "CompileError",
    "Denied",
    "DeviceFault",
    "Disconnected",
    "Error",
    "Exists",
    "Index",
    "IndexInfo",
    "Job",
    "Lane",
    "Limit",
    "NoMemory",
    "NotFound",
    "Pending",
    "Program",
    "Progress",
    "ProtocolError",
    "Region",
    "SearchLane",
    "Snapshot",
    "Stale",
    "Stopping",
    "StorageError",
    "Timeout",
    "UnknownMethod",
    "Unreachable",
    "Value",
]
