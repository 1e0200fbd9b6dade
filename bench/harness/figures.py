"""A measured figure, and how it is written."""

from dataclasses import dataclass, replace

TIME = "µs"
BANDWIDTH = "GB/s"
RATE = "/s"


@dataclass(frozen=True)
class Figure:
    """For a bandwidth or a rate, `p99` is the slow tail: the rate at the 99th percentile of the time."""

    p50: float
    p99: float
    samples: int = 1
    unit: str = TIME
    note: str = ""

    def as_rate(self) -> "Figure":
        return replace(self, p50=1e6 / self.p50, p99=1e6 / self.p99, unit=RATE)

    def as_bandwidth(self, size_bytes: int) -> "Figure":
        return replace(self, p50=size_bytes / self.p50 / 1e3, p99=size_bytes / self.p99 / 1e3, unit=BANDWIDTH)

    def times(self, factor: float) -> "Figure":
        return replace(self, p50=self.p50 * factor, p99=self.p99 * factor)


Figures = dict[str, Figure]


def single(value: float, unit: str) -> Figure:
    return Figure(value, value, unit=unit)


def fastest(routes: Figures, statistic: str = "p50") -> Figure:
    """The quickest of several routes, named in its note."""
    name = min(routes, key=lambda route: getattr(routes[route], statistic))
    return replace(routes[name], note=name)


def digits(value: float) -> str:
    return f"{value:.0f}" if value >= 999.5 else f"{value:.3g}"


def quantity(value: float, unit: str) -> str:
    steps = {TIME: ((1e6, "s"), (1e3, "ms")), RATE: ((1e6, "M/s"), (1e3, "k/s"))}
    for size, name in steps.get(unit, ()):
        if value >= size:
            return f"{digits(value / size)} {name}"
    return f"{digits(value)} {unit}"
