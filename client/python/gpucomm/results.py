"""The types of results. The daemon may add keys to its maps."""

from typing import Any, Literal, NamedTuple, TypedDict

from ._arrays import Array


class Progress(TypedDict):
    job: int
    op: str
    owner: str
    state: Literal["queued", "running", "waiting", "paused", "done", "cancelled", "failed"]
    round: int
    rounds: int
    fraction: float | None
    gated: bool
    lane: bool
    priority: str
    flags: dict[str, int]
    args: dict[str, Any]
    outputs: dict[str, Any] | None
    error: str | None
    queued_us: int
    elapsed_us: int


class BufferInfo(TypedDict):
    id: int
    name: str
    dtype: str
    shape: list[int]
    bytes: int
    owner: str
    keep: bool
    temp: bool
    shared: bool
    unsaved: bool
    rolled_back: bool


class IndexInfo(TypedDict):
    name: str
    owner: str
    dims: int
    dtype: str
    metric: str
    fields: list[str]
    rows: int
    bytes: int
    keep: bool
    shared: bool
    loading: bool
    error: str | None


class Snapshot(NamedTuple):
    """A live read: the data, and the finished rounds of the job that is writing it, if one is."""

    array: Array
    round: int | None
