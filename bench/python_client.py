"""Times the daemon at $GPUCOMM_SOCKET from Python, through the gpucomm package. Started by run.py."""

import os
from collections.abc import Callable
from functools import partial
from time import perf_counter
from typing import Any

import gpucomm
from harness.corpus import Answers
from harness.figures import Figure, Figures
from harness.peer import doubling_cases, serve, watch

BATCHES = 4
COSINE_TOLERANCE = 2e-6


def time_route(seconds: float, double: Callable[[Any], Any]) -> Figure:
    cases = doubling_cases()

    def sample(call: int) -> float:
        x, expected = cases[call % len(cases)]
        start = perf_counter()
        y = double(x)
        elapsed = perf_counter() - start
        if y.tobytes() != expected:
            raise SystemExit("wrong result: the array was not doubled")
        return elapsed

    return watch(seconds, sample)


def scale(seconds: float) -> Figures:
    with gpucomm.Client(os.environ["GPUCOMM_SOCKET"]) as client:
        socket = time_route(seconds, lambda x: client.run("scale", x=x, a=2.0)["y"])
        with client.lane("scale", {"x": doubling_cases()[0][0]}, a=2.0) as lane:
            return {"socket": socket, "lane": time_route(seconds, lane)}


def knn_batch(seconds: float, batch: int, *files: int) -> Figures:
    """Gives the time for each query."""
    answers = Answers(*files)
    firsts = range(0, len(answers.queries) - batch + 1, batch)[:BATCHES]
    args: dict[str, Any] = {"data": "corpus", "k": answers.header.k, "metric": "cosine"}

    def sample(search: Callable[[Any], Any], call: int) -> float:
        first = firsts[call % len(firsts)]
        queries = answers.queries[first : first + batch]
        start = perf_counter()
        found = search(queries)
        elapsed = perf_counter() - start
        if not answers.accepts(first, found["ids"], found["scores"], COSINE_TOLERANCE):
            raise SystemExit("wrong result: those are not the nearest rows")
        return elapsed

    with gpucomm.Client(os.environ["GPUCOMM_SOCKET"]) as client:
        client.put("corpus", answers.rows)
        socket = watch(seconds, partial(sample, lambda query: client.run("knn", query=query, **args)))
        with client.lane("knn", {"query": answers.queries[:batch]}, **args) as lane:
            by_lane = watch(seconds, partial(sample, lane))
        client.delete("corpus")
    return {"socket": socket.times(1 / batch), "lane": by_lane.times(1 / batch)}


if __name__ == "__main__":
    serve({"scale": scale, "knn-batch": knn_batch})
