"""Vector search from several web worker processes over one matrix on the card.

    gpucomm put index vectors.npy --dtype f32 --keep
    gunicorn --workers 8 --bind 127.0.0.1:8000 --chdir examples/embed search_app:application
    curl -d '[0.1, 0.7, 0.2]' http://127.0.0.1:8000/

A worker holds no CUDA context and no copy of the matrix: only a lane, which it opens at its first request.
"""

import json
import os
import threading
from collections.abc import Callable, Iterable
from typing import Any

import gpucomm

INDEX = os.environ.get("SEARCH_INDEX", "index")
NEIGHBOURS = 10
TIMEOUT_S = 5.0
MAX_BODY_BYTES = 1 << 20

lane: gpucomm.Lane | None = None
lock = threading.Lock()


def open_lane() -> gpucomm.Lane:
    with gpucomm.Client(timeout=TIMEOUT_S) as client:
        columns = client.describe(INDEX)["shape"][-1]
        return client.lane("knn", {"query": ("f32", columns)}, data=INDEX, k=NEIGHBOURS, metric="cosine")


def search(query: Any) -> list[dict[str, float]]:
    global lane
    with lock:
        lane = lane or open_lane()
        try:
            found = lane(query, timeout=TIMEOUT_S)
        except (gpucomm.BadArgument, gpucomm.Timeout):
            raise
        except gpucomm.Error:
            # The lane has ended, as it does when the daemon restarts. A search is safe to make again.
            lane.close()
            lane = None
            lane = open_lane()
            found = lane(query, timeout=TIMEOUT_S)
    pairs = zip(found["ids"].tolist(), found["scores"].tolist(), strict=True)
    return [{"id": row, "score": score} for row, score in pairs if row >= 0]


def answer(environ: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    try:
        size = int(environ.get("CONTENT_LENGTH") or 0)
        if not 0 < size <= MAX_BODY_BYTES:
            raise ValueError(f"POST the query as a JSON list of at most {MAX_BODY_BYTES} bytes")
        return "200 OK", {
            "neighbours": search(json.loads(environ["wsgi.input"].read(size))),
            "pid": os.getpid(),
        }
    except (ValueError, RecursionError) as error:  # gpucomm.BadArgument is a ValueError
        return "400 Bad Request", {"error": str(error)}
    except gpucomm.Error as error:
        return "503 Service Unavailable", {"error": str(error)}


def application(environ: dict[str, Any], start_response: Callable[..., object]) -> Iterable[bytes]:
    status, body = answer(environ)
    start_response(status, [("Content-Type", "application/json")])
    return [json.dumps(body).encode()]
