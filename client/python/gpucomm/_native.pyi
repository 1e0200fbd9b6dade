VERSION: str

def generation() -> int: ...
def open_lane(
    memfd: int,
    socket: int,
    layout: tuple[int, int, int, int, int],
    tagged: bool,
    on_cpu: bool,
    wake: bytes,
    request: bytearray,
    reply: bytearray,
    /,
) -> object: ...
def call(caller: object, timeout: float | None, /) -> str | None: ...
def begin(caller: object, /) -> str | bool: ...
def poll(caller: object, /) -> str | bool: ...
