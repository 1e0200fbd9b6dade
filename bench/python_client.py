"""Times the daemon at $GPUCOMM_SOCKET from Python, through the gpucomm package. Started by run.py."""

import os
from collections.abc import Callable
from functools import partial
from time import perf_counter
from typing import Any

import numpy

import gpucomm
from harness import cases
from harness.corpus import Answers
from harness.figures import Figure, Figures
from harness.peer import doubling_cases, serve, watch
from harness.zoo import MODELS

BATCHES = 4
COSINE_TOLERANCE = 2e-6
ID_STEP = 1000003  # TASK_ID_STEP of bench/client/index.h


def time_route(seconds: float, double: Callable[[Any], Any]) -> Figure:
    pairs = doubling_cases()

    def sample(call: int) -> float:
        x, expected = pairs[call % len(pairs)]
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


def model(seconds: float, number: int) -> Figures:
    """For one without state, which is loaded already."""
    x = numpy.zeros(MODELS[number].shape, "f4")
    with (
        gpucomm.Client(os.environ["GPUCOMM_SOCKET"]) as client,
        client.lane(f"{MODELS[number].name}_1", {MODELS[number].input: x}) as lane,
    ):
        return {"time": watch(seconds, cases.sampler(MODELS[number], x, lambda: lane(x), lambda: None))}


def time_search(
    seconds: float, answers: Answers, batch: int, search: Callable[[Any], Any], id_step: int = 1
) -> Figure:
    """Gives the time for each query."""
    firsts = range(0, len(answers.queries) - batch + 1, batch)[:BATCHES]

    def sample(call: int) -> float:
        first = firsts[call % len(firsts)]
        queries = answers.queries[first : first + batch]
        start = perf_counter()
        found = search(queries)
        elapsed = perf_counter() - start
        if not answers.accepts(first, found["ids"] // id_step, found["scores"], COSINE_TOLERANCE):
            raise SystemExit("wrong result: those are not the nearest rows")
        return elapsed

    return watch(seconds, sample).times(1 / batch)


def index(seconds: float, *files: int) -> Figures:
    answers = Answers(*files)
    time_one, k = partial(time_search, seconds, answers, 1, id_step=ID_STEP), answers.header.k
    with gpucomm.Client(os.environ["GPUCOMM_SOCKET"]) as client:
        usual = client.index("usual-f16")
        socket = time_one(lambda query: usual.search(query, k))
        with usual.lane(k=k, queries=1) as lane:
            return {"socket": socket, "lane": time_one(lane)}


def knn_batch(seconds: float, batch: int, *files: int) -> Figures:
    answers = Answers(*files)
    time_batch = partial(time_search, seconds, answers, batch)
    args: dict[str, Any] = {"data": "corpus", "k": answers.header.k, "metric": "cosine"}
    with gpucomm.Client(os.environ["GPUCOMM_SOCKET"]) as client:
        client.put("corpus", answers.rows)
        socket = time_batch(lambda query: client.run("knn", query=query, **args))
        with client.lane("knn", {"query": answers.queries[:batch]}, **args) as lane:
            by_lane = time_batch(lane)
        client.delete("corpus")
    return {"socket": socket, "lane": by_lane}


if __name__ == "__main__":
    serve({"scale": scale, "model": model, "index": index, "knn-batch": knn_batch})
