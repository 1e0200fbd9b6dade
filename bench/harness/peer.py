"""What the measuring programs in Python share: bench/common/measure.h's protocol and stopwatch."""

import sys
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy

from harness.figures import Figure, Figures

SMALL_COUNT = 256


@dataclass
class Pace:
    period_s: float = 0
    sleeps: bool = False
    due_s: float = 0

    def await_turn(self) -> None:
        left_s = self.due_s - time.monotonic()
        if self.sleeps and left_s > 0:
            time.sleep(left_s)
        while time.monotonic() < self.due_s:
            pass
        self.due_s = (self.due_s if left_s > 0 else time.monotonic()) + self.period_s


PACE = Pace()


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
    PACE.due_s = time.monotonic() + PACE.period_s
    times_us: list[float] = []
    end = time.monotonic() + seconds * 0.9
    while len(times_us) < 3 or time.monotonic() < end:
        if PACE.period_s:
            PACE.await_turn()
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
        if name == "pace":
            PACE.period_s, PACE.sleeps = float(seconds), words == ["1"]
        else:
            for figure_name, figure in commands[name](float(seconds), *map(int, words)).items():
                print(figure_name, figure.p50, figure.p99, figure.samples)
            PACE.period_s = 0
        print("end", flush=True)
