"""Times the daemon at $GPUCOMM_SOCKET from Python, through the gpucomm package. Started by run.py."""

import os
from collections.abc import Callable
from time import perf_counter
from typing import Any

import gpucomm
from harness.figures import Figure, Figures
from harness.peer import doubling_cases, serve, watch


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


if __name__ == "__main__":
    serve({"scale": scale})
