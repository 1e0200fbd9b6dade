"""A stand-in daemon that answers as a test says, for the replies that the real one never gives.

Both client libraries are held to the same CASES.
"""

import contextlib
import socket
import tempfile
import threading

from msgpack import Unpacker, packb

STATUS = {"protocol": 1, "epoch": 5, "backend": "cpu", "a key from the future": [1.5, None]}
NO_MSGID = 2**32 - 1


def good(msgid, result):
    return packb([1, msgid, None, result])


# The bytes that answer two requests before the server hangs up, and how each outcome starts.
CASES = {
    "out_of_order": (lambda a, b: good(b, "second") + good(a, "first"), ["first", "second"]),
    "unknown_code": (lambda a, b: packb([1, a, "NOVEL: new", None]) + good(b, "b"), ["NOVEL: new", "b"]),
    "hang_up": (lambda a, b: good(b, "kept"), ["DISCONNECTED", "kept"]),
    "half_a_reply": (lambda a, b: good(a, "whole") + good(b, "cut short")[:-3], ["whole", "DISCONNECTED"]),
    "farewell": (
        lambda a, b: packb([1, NO_MSGID, "LIMIT: too much", None]),
        ["DISCONNECTED: the daemon closed the connection: LIMIT: too much"] * 2,
    ),
    "garbage": (lambda a, b: good(a, "fine") + b"\xc1", ["fine", "PROTOCOL"]),
    "text": (lambda a, b: b"HTTP/1.1 400 Bad Request\r\n", ["PROTOCOL"] * 2),
    "a_request": (lambda a, b: packb([0, a, "ping", []]), ["PROTOCOL"] * 2),
    "answered_twice": (lambda a, b: good(a, "once") + good(a, "twice"), ["once", "PROTOCOL"]),
    "error_not_text": (lambda a, b: packb([1, a, 7, None]), ["PROTOCOL"] * 2),
    "huge_count": (lambda a, b: b"\x94\x01\x01\xc0\xdd\x7f\xff\xff\xff", ["PROTOCOL"] * 2),
}

# The answer to the first `status`, and how the failure to connect starts.
GREETINGS = {
    "newer_protocol": (lambda msgid: good(msgid, {**STATUS, "protocol": 2}), "PROTOCOL"),
    "another_service": (lambda msgid: good(msgid, "hello"), "PROTOCOL"),
    "turned_away": (lambda msgid: packb([1, NO_MSGID, "LIMIT: no room", None]), "LIMIT: no room"),
    "silence": (lambda msgid: b"", "DISCONNECTED"),
}


def _serve(listener, answer, greeting):
    with listener.accept()[0] as connection, contextlib.suppress(BrokenPipeError, ConnectionResetError):
        requests = Unpacker(connection.makefile("rb", buffering=0), read_size=4096)
        connection.sendall(greeting(next(requests)[1]))
        if answer:
            first, second = next(requests), next(requests)
            assert first[3] == second[3] == [{"epoch": STATUS["epoch"]}]
            for byte in answer(first[1], second[1]):
                connection.sendall(bytes([byte]))
        connection.shutdown(socket.SHUT_RDWR)


@contextlib.contextmanager
def scripted(answer=None, greeting=lambda msgid: good(msgid, STATUS)):
    """Yields the path of a socket that serves one connection."""
    with tempfile.TemporaryDirectory(dir="/tmp") as folder, socket.socket(socket.AF_UNIX) as listener:
        listener.bind(f"{folder}/sock")
        listener.listen()
        thread = threading.Thread(target=_serve, args=(listener, answer, greeting), daemon=True)
        thread.start()
        yield f"{folder}/sock"
        thread.join()
