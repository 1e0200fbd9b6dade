"""What the measuring programs in Python share: bench/common/measure.h's protocol and stopwatch."""

import sys
import time
from collections.abc import Callable, Mapping
from typing import Any

import numpy

from harness.figures import Figure, Figures

SMALL_COUNT = 256


def percentiles(times_us: list[float]) -> Figure:
    ordered = sorted(times_us)
    return Figure(ordered[len(ordered) // 2], ordered[len(ordered) * 99 // 100], len(ordered))


def watch(seconds: float, sample: Callable[[int], float]) -> Figure:
    """`sample(n)` makes and checks call n, and gives the seconds that the call itself took."""
    start = time.monotonic()
    call = 0
    while call < 3 or time.monotonic() < start + seconds / 10:
        sample(call)
        call += 1
    times_us: list[float] = []
    end = time.monotonic() + seconds * 0.9
    while len(times_us) < 3 or time.monotonic() < end:
        times_us.append(sample(call + len(times_us)) * 1e6)
    return percentiles(times_us)


def random_rows(seed: int, rows: int, columns: int) -> Any:
    return numpy.random.default_rng(seed).random((rows, columns), dtype=numpy.float32) * 2 - 1


def doubling_cases() -> list[tuple[Any, bytes]]:
    """Inputs of 1 KiB, each with the bytes of its right answer."""
    return [(x, (x + x).tobytes()) for x in random_rows(1, 61, SMALL_COUNT)]


def serve(commands: Mapping[str, Callable[..., Figures]]) -> None:
    """A command gets its seconds and its words, which are all integers."""
    for request in sys.stdin:
        name, seconds, *words = request.split()
        for figure_name, figure in commands[name](float(seconds), *map(int, words)).items():
            print(figure_name, figure.p50, figure.p99, figure.samples)
        print("end", flush=True)
