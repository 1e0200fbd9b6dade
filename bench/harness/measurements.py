"""Every measurement, in the order of a run. Each gives named figures, which rows.py pairs up.

The order matters. Baselines come first, while no daemon runs, and the launches wait until PyTorch has been
imported. Measurements of the built-in ops come before any op is loaded.
"""

import re
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from operator import attrgetter
from pathlib import Path

from harness import indexes, loops, models
from harness.figures import Figure, Figures, fastest, single
from harness.peer import percentiles
from harness.processes import Failed, ask_driver, device_memory_mib, time_command
from harness.session import ROOT, Session
from harness.steps import step_costs

Measure = Callable[[Session], Figures]
CORE_ITERATIONS = 200
CAPTURES = 5


def moved_bytes(session: Session, op: str) -> int:
    """What one pass over the bulk buffers reads and writes."""
    return 4 * session.sizes.bulk * {"axpy": 3, "scale": 2, "reduce": 1, "copy": 1}[op]


def time_doubling(session: Session, command: list[str]) -> Figures:
    """Times a whole program that prints 1, 2 and 3 doubled. Its first run is not counted."""
    times_us: list[float] = []
    deadline = time.monotonic() + session.seconds
    while len(times_us) < 4 or time.monotonic() < deadline:
        time_us, text = time_command(command, session.env, session.timeout_s)
        if [float(word) for word in re.findall(r"\d+\.?\d*", text)][-3:] != [2, 4, 6]:
            raise Failed(f"wrong result: {command[0]} printed {text!r}")
        times_us.append(time_us)
    return {"time": percentiles(times_us[1:])}


# Baselines.


def best_capture(session: Session, program: str, command: str, *words: object, slow: int = 1) -> Figures:
    """Asks several times, each with new graphs: a small graph's time may differ by half between two."""
    answers = [session.ask(program, command, *words, slow=slow) for _ in range(CAPTURES)]
    return {name: min((answer[name] for answer in answers), key=attrgetter("p50")) for name in answers[0]}


def launched(session: Session, op: str) -> Figures:
    figure = session.ask("cuda", op, session.sizes.bulk)["time"]
    return {"bandwidth": figure.as_bandwidth(moved_bytes(session, op))}


def read_bandwidth(session: Session) -> Figures:
    figure = session.ask("cuda", "read", session.sizes.bulk)["time"]
    return {"bandwidth": figure.as_bandwidth(8 * session.sizes.bulk)}


def transfer(session: Session, program: str, command: str) -> Figures:
    figures = session.ask(program, command, session.sizes.bulk)
    return {way: figure.as_bandwidth(moved_bytes(session, "copy")) for way, figure in figures.items()}


def heat(session: Session, program: str) -> Figures:
    return session.ask(program, "heat", session.sizes.cells, session.sizes.iterations)


def neighbour(session: Session) -> Figures:
    figure = session.ask("cuda", "neighbour", session.sizes.bulk, seconds=2 * session.seconds)["time"]
    return {"bandwidth": figure.as_bandwidth(moved_bytes(session, "axpy"))}


def core_scale(session: Session) -> Figures:
    figure = session.ask("core", "scale")["time"]
    return {"time": figure, "rate": figure.as_rate()}


def core_bulk(session: Session) -> Figures:
    figures = session.ask("core", "bulk", session.sizes.bulk, slow=2)
    return {op: figure.as_bandwidth(moved_bytes(session, op)) for op, figure in figures.items()}


def core_heat(session: Session) -> Figures:
    figure = session.ask("core", "heat", session.sizes.cells, CORE_ITERATIONS)["time"]
    return {"time": figure.times(session.sizes.iterations / CORE_ITERATIONS)}


def search_figures(figure: Figure, shape: tuple[int, int], element_bytes: int) -> Figures:
    bandwidth = figure.as_bandwidth(shape[0] * shape[1] * element_bytes)
    return {"time": figure, "rate": figure.as_rate(), "bandwidth": bandwidth}


def core_search(session: Session, size: str) -> Figures:
    shape = session.sizes.matrices[size]
    return search_figures(session.ask("core", "search", *shape, slow=2)["time"], shape, 4)


def torch_alone(session: Session, size: str = "") -> Figures:
    routes = session.ask("torch", "eager", *session.sizes.matrices.get(size, ()), slow=3)
    return {**routes, "best": fastest(routes)}


def torch_graph(session: Session, size: str = "") -> Figures:
    return best_capture(session, "torch", "graph", *session.sizes.matrices.get(size, ()), slow=3)


def torch_crowd(session: Session) -> Figures:
    words = (session.sizes.processes, *session.sizes.matrices["100k"])
    figures = session.ask("torch-crowd", "crowd", *words, seconds=3 * session.seconds, slow=4)
    memory = single(figures.pop("memory").p50, "MiB")
    return {"memory": memory, **{route: figure.as_rate() for route, figure in figures.items()}}


def launch_routes(session: Session) -> Figures:
    routes = best_capture(session, "cuda", "routes")
    copies = {name: figure for name, figure in routes.items() if name.startswith("copies")}
    return {**routes, "best": fastest(routes), "best-copies": fastest(copies)}


def launched_chain(session: Session) -> Figures:
    routes = best_capture(session, "cuda", "chain")
    return {**routes, "best": fastest(routes)}


def urgent_launch(session: Session) -> Figures:
    routes = session.ask("cuda", "urgent", session.sizes.bulk)
    return {**routes, "best": fastest(routes, "p99")}


def launch_rate(session: Session) -> Figures:
    return {"rate": session.ask("cuda", "launches")["time"].as_rate()}


def minimal_program(session: Session) -> Figures:
    # A context that is open elsewhere spares each run the driver's own start.
    session.ask("cuda", "launches", seconds=0.01)
    return time_doubling(session, [str(session.build / "bench-minimal")])


# The daemon.


def calls(session: Session, route: str, op: str = "scale", kind: str = "scale") -> Figures:
    return session.ask("client", "calls", route, op, kind)


def deep_lane(session: Session) -> Figures:
    return {f"depth-{depth}": session.ask("client", "deep", depth)["time"].as_rate() for depth in (1, 16)}


def search_words(session: Session, route: str, size: str, dtype: str = "f32") -> list[object]:
    return [route, "knn", "knn", *session.sizes.matrices[size], dtype]


def search(session: Session, size: str, dtype: str = "f32", route: str = "socket") -> Figures:
    figure = session.ask("client", "calls", *search_words(session, route, size, dtype))["time"]
    return search_figures(figure, session.sizes.matrices[size], {"f32": 4, "f16": 2}[dtype])


def search_batch(session: Session) -> Figures:
    figures = session.ask("python", "knn-batch", 64, *indexes.usual(session).numbers, slow=2)
    return {route: figure.as_rate() for route, figure in figures.items()}


def crowd(session: Session, *work: object) -> Figures:
    figures = session.ask("client", "crowd", session.sizes.processes, *work, seconds=2 * session.seconds)
    return {name: figure.as_rate() for name, figure in figures.items()}


def search_crowd(session: Session) -> Figures:
    """On a new daemon, so that its device memory is that of this work alone."""
    session.stop_daemon()
    before_mib = device_memory_mib() if session.on_card else 0
    rate = crowd(session, *search_words(session, "socket", "100k"))["time"]
    if not session.on_card:
        return {"rate": rate}
    return {"rate": rate, "memory": single(device_memory_mib() - before_mib, "MiB")}


def pipelined(session: Session, elements: int) -> Figures:
    return {"rate": session.ask("client", "pipelined", session.sizes.pipelined, elements)["time"].as_rate()}


def shell(session: Session) -> Figures:
    words = ["--socket", str(session.use_daemon().socket), "run", "scale", "x=1,2,3", "a=2"]
    return time_doubling(session, [str(session.build / "gpucomm"), *words])


def stream(session: Session, op: str, kind: str) -> Figures:
    figure = session.ask("client", "stream", session.sizes.bulk, op, kind)["time"]
    return {"bandwidth": figure.as_bandwidth(moved_bytes(session, kind))}


def reduce(session: Session) -> Figures:
    figure = session.ask("client", "reduce", session.sizes.bulk)["time"]
    return {"bandwidth": figure.as_bandwidth(moved_bytes(session, "reduce"))}


def beside_load(session: Session, route: str) -> Figures:
    figures = session.ask("client", "beside", session.sizes.bulk, route, "scale", "scale")
    for name in ("load-alone", "load-beside"):
        figures[name] = figures[name].as_bandwidth(moved_bytes(session, "axpy"))
    return figures


def connections(session: Session) -> Figures:
    return session.ask("client", "connections", session.sizes.connections, "socket", "scale", "scale")


def cpu_share(session: Session, command: str, seconds: float) -> Figures:
    return {
        "cpu": replace(session.ask("client", command, session.sizes.bulk, seconds=seconds)["share"], unit="%")
    }


def resident_neighbour(session: Session) -> Figures:
    session.need_card()
    session.ask("client", "calls", "socket", "scale", "scale", seconds=0.01)
    return neighbour(session)


def load_files(session: Session, files: dict[str, Path]) -> None:
    daemon = session.use_daemon()
    for name in sorted(files.keys() - daemon.loaded):
        session.ask("client", "load", name, files[name])
        daemon.loaded.add(name)


def as_user_op(session: Session, op: str, measure: Callable[..., Figures]) -> Figures:
    load_files(session, {f"user_{op}": ROOT / "kernels" / "ops" / f"{op}.cu"})
    return measure(session, op=f"user_{op}", kind=op)


def with_examples(session: Session, measure: Measure) -> Figures:
    examples = {path.stem: path for path in (ROOT / "examples" / "ops").glob("*.cu")}
    if not examples:
        raise Failed("examples/ops holds no op")
    load_files(session, examples)
    return measure(session)


def idle(session: Session) -> Figures:
    session.use_daemon(park_ms="50")
    # The driver averages its figure over as much as a second.
    figures = cpu_share(session, "idle", 1 if session.on_card else session.seconds)
    if session.on_card:
        figures["gpu"] = single(max(map(float, ask_driver("utilization.gpu"))), "%")
    return figures


def parked_neighbour(session: Session) -> Figures:
    session.need_card()
    session.use_daemon(park_ms="50")
    cpu_share(session, "idle", 0.01)
    return neighbour(session)


def recovery(session: Session) -> Figures:
    # With no other context open, the restart includes whatever the driver has to do again.
    session.stop("cuda", indexes.PEER)
    return session.ask("client", "recovery", slow=2)


BASELINES: dict[str, Measure] = {
    "launched-axpy": partial(launched, op="axpy"),
    "cub": partial(launched, op="reduce"),
    "read": read_bandwidth,
    "memcpy": partial(transfer, program="cuda", command="copy"),
    "launched-heat": partial(heat, program="cuda"),
    "neighbour-alone": neighbour,
    "core-bulk": core_bulk,
    "core-heat": core_heat,
    **{f"core-{size}": partial(core_search, size=size) for size in ("1m", "100k", "10k")},
    "core-scale": core_scale,
    **{f"torch-{size}": partial(torch_alone, size=size) for size in ("100k", "10k")},
    "torch-scale": torch_alone,
    **{f"torch-graph-{size}": partial(torch_graph, size=size) for size in ("100k", "10k")},
    "torch-graph-scale": torch_graph,
    "torch-crowd": torch_crowd,
    **models.BASELINES,
    **indexes.BASELINES,
    **loops.BASELINES,
    "launch": launch_routes,
    "exchange": lambda session: session.ask("cuda", "exchange"),
    "launched-chain": launched_chain,
    "urgent": urgent_launch,
    "launches": launch_rate,
    "minimal": minimal_program,
}

OURS: dict[str, Measure] = {
    **indexes.OURS,
    "knn-crowd": search_crowd,
    "knn-crowd-lanes": lambda session: crowd(session, *search_words(session, "lane", "100k")),
    "knn-100k": partial(search, size="100k"),
    "knn-10k": partial(search, size="10k"),
    "knn-10k-lane": partial(search, size="10k", route="lane"),
    "knn-1m": partial(search, size="1m"),
    "knn-1m-f16": partial(search, size="1m", dtype="f16"),
    "knn-batch-f16": search_batch,
    "replacing": lambda session: session.ask("client", "replace", *session.sizes.matrices["64k"]),
    "alternating": lambda session: session.ask("client", "alternating"),
    "ping": lambda session: session.ask("client", "pings"),
    "socket": partial(calls, route="socket"),
    "lane": partial(calls, route="lane"),
    "lane-fenced": partial(calls, route="fenced"),
    "lane-axpy": partial(calls, route="lane", op="axpy", kind="axpy"),
    "lane-deep": deep_lane,
    "lane-chain": partial(calls, route="lane", op="chain", kind="chain"),
    "pipelined": partial(pipelined, elements=16),
    "pipelined-1k": partial(pipelined, elements=256),
    "lanes": lambda session: crowd(session, "lane", "scale", "scale"),
    "python": lambda session: session.ask("python", "scale"),
    "shell": shell,
    "axpy": partial(stream, op="axpy", kind="axpy"),
    "scale": partial(stream, op="scale", kind="scale"),
    "reduce": reduce,
    "heat": partial(heat, program="client"),
    "region": partial(transfer, program="client", command="transfer"),
    "socket-loaded": partial(beside_load, route="socket"),
    "lane-loaded": partial(beside_load, route="lane"),
    "cancel": lambda session: session.ask("client", "cancel", session.sizes.bulk),
    "busy": lambda session: cpu_share(session, "busy", 3 * session.seconds),
    "connections": connections,
    "neighbour-resident": resident_neighbour,
    **models.OURS,
    "loading": lambda session: session.ask("client", "loading", slow=2),
    "steps": step_costs,
    **{f"user-{op}": partial(as_user_op, op=op, measure=stream) for op in ("axpy", "scale")},
    **{
        f"user-{op}-lane": partial(as_user_op, op=op, measure=partial(calls, route="lane"))
        for op in ("axpy", "scale")
    },
}
REPEATED_WITH_EXAMPLES = ("socket", "lane", "pipelined", "axpy", "reduce", "heat", "knn-10k", "knn-100k")
OURS |= {f"examples-{name}": partial(with_examples, measure=OURS[name]) for name in REPEATED_WITH_EXAMPLES}
OURS |= loops.OURS
OURS |= {"idle": idle, "neighbour-parked": parked_neighbour, "recovery": recovery}
