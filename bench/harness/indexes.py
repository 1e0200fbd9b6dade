"""The measurements of indexes. They share their data, and the indexes that a daemon already has."""

import contextlib
import functools
import importlib.util
import os
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from harness.corpus import WEAK_KINDS, Answers, Corpus, MemoryFile
from harness.figures import TIME, Figures, fastest, single
from harness.mps import private_mps
from harness.processes import Skipped, device_memory_mib
from harness.session import Session

IN_FLIGHT = 32
UPSERTS_PER_S = 10_000
CPU_ROWS = 100_000
FEW_QUERIES = 16
LIBRARY_SPIN_US = 100
# A PyTorch process that outlasts the baselines, as it works out answers too.
PEER = "torch-index"


@dataclass(frozen=True)
class Task:
    """Rows, and queries with their answers."""

    corpus: Corpus
    answers: MemoryFile

    @property
    def paths(self) -> tuple[str, str]:
        return self.corpus.file.path, self.answers.path

    @property
    def numbers(self) -> tuple[int, int, int]:
        """The same for a peer, whose words are integers."""
        return os.getpid(), self.corpus.file.descriptor, self.answers.descriptor


def start_peer(session: Session) -> bool:
    """Whether there is one. It imports PyTorch while the rows are being drawn."""
    with contextlib.suppress(Skipped):
        return bool(session.start(PEER))
    return False


def solved(
    session: Session, corpus: Corpus, queries: int, k: int = 10, filtered: bool = False, copies: int = 1
) -> Task:
    task = Task(corpus, corpus.ask(queries, k, filtered, copies))
    if start_peer(session):
        session.ask(PEER, "index-solve", *task.numbers, slow=4)
    else:
        Answers(*task.numbers).solve()
    return task


@functools.cache
def usual(session: Session) -> Task:
    """It has more queries than are ever in flight, so no scan meets one twice."""
    start_peer(session)
    return solved(session, Corpus(session.sizes.matrices["1m"][0]), 1024 if session.on_card else 64)


@functools.cache
def for_cpu(session: Session) -> Task:
    """Of full size on every machine, as it needs no card."""
    return solved(session, Corpus(CPU_ROWS), FEW_QUERIES)


# Baselines.


def torch_routes(session: Session, *batches: int) -> Figures:
    """The time for each query: by every route, by the quickest, and by the quickest with a plain topk."""
    session.need_card()
    routes = session.ask(
        PEER, "index", *usual(session).numbers, *batches, seconds=session.seconds / 3, slow=3
    )
    plain = {name: figure for name, figure in routes.items() if name.startswith("topk")}
    return {**routes, "best": fastest(routes), "topk": fastest(plain)}


def torch_one(session: Session) -> Figures:
    return torch_routes(session, 1)


def torch_batches(session: Session) -> Figures:
    routes = torch_routes(session, 64, 128, 256, 512, 1024)
    routes["best-64"] = fastest({name: routes[name] for name in ("topk-64", "blocks-64")})
    return {name: figure.as_rate() for name, figure in routes.items()}


def torch_under_mps(session: Session) -> Figures:
    """Each process sends the queries that it has in flight as one batch."""
    session.need_card()
    words = (session.sizes.processes, IN_FLIGHT, *usual(session).numbers)
    with private_mps(session.env) as env, contextlib.closing(session.sibling(session.backend)) as own:
        own.env = env
        figures = own.ask("torch", "index-crowd", *words, slow=4)
    rate = figures["graph"].times(1 / IN_FLIGHT).as_rate()
    return {"rate": rate, "memory": single(figures["memory"].p50, "MiB")}


def faiss(session: Session) -> Figures:
    if not importlib.util.find_spec("faiss"):
        raise Skipped(f"needs faiss-cpu in {sys.executable}")
    routes = session.ask("faiss", "search", *for_cpu(session).numbers, slow=2)
    session.stop("faiss")
    return {**routes, "best": fastest(routes)}


# The daemon.


def fill(session: Session, task: Task, name: str, dtype: str, keep: bool = False) -> Figures:
    figures = session.ask("client", "index-fill", *task.paths, name, dtype, int(keep), slow=8)
    return {"ingest": figures["row"].as_rate(), "bytes": single(figures["bytes"].p50, "B")}


def provide(session: Session, dtype: str = "f16") -> str:
    """The name of an index of the usual rows."""
    task, daemon, name = usual(session), session.use_daemon(), f"usual-{dtype}"
    if name not in daemon.loaded:
        fill(session, task, name, dtype)
        daemon.loaded.add(name)
    return name


def time_one(session: Session, task: Task, name: str, seconds: float = 0) -> Figures:
    return session.ask("client", "index-one", *task.paths, name, seconds=seconds, slow=3)


def one(session: Session, dtype: str) -> Figures:
    return time_one(session, usual(session), provide(session, dtype))


def from_python(session: Session) -> Figures:
    provide(session)
    routes = session.ask("python", "index", *usual(session).numbers, slow=2)
    return {**routes, "best": fastest(routes)}


def other_queries(session: Session, k: int = 10, filtered: bool = False) -> Figures:
    task = solved(session, usual(session).corpus, 4 * FEW_QUERIES, k, filtered)
    return time_one(session, task, provide(session))


def crowd(session: Session, processes: int, in_flight: int, spin_us: int, upserts_per_s: int = 0) -> Figures:
    words = (*usual(session).paths, provide(session), processes, in_flight, spin_us, upserts_per_s)
    figures = session.ask("client", "index-crowd", *words, seconds=2 * session.seconds, slow=2)
    return {name: figure if name == "latency" else figure.as_rate() for name, figure in figures.items()}


def pipelining(session: Session, upserts_per_s: int = 0) -> Figures:
    return crowd(session, session.sizes.processes, IN_FLIGHT, session.spin_us, upserts_per_s)


def first_crowd(session: Session) -> Figures:
    """On a new daemon, so that its device memory is that of this work alone."""
    session.stop_daemon()
    task = usual(session)
    before_mib = device_memory_mib() if session.on_card else 0
    figures = fill(session, task, "usual-f16", "f16")
    session.use_daemon().loaded.add("usual-f16")
    figures |= pipelining(session)
    if session.on_card:
        figures["memory"] = single(device_memory_mib() - before_mib, "MiB")
    return figures


def lanes(session: Session) -> Figures:
    """Processes that all poll may leave the daemon no core, so the library's own way to wait is tried too."""
    waits = {"polling": session.spin_us, "sleeping": LIBRARY_SPIN_US}
    rates = {name: crowd(session, 2 * session.sizes.processes, 0, us)["rate"] for name, us in waits.items()}
    best = max(rates, key=lambda name: rates[name].p50)
    return {**rates, "rate": replace(rates[best], note=best)}


def tenfold(session: Session) -> Figures:
    task = solved(session, usual(session).corpus, FEW_QUERIES, copies=10)
    daemon = session.use_daemon()
    before_bytes = daemon.resident_bytes()
    figures = fill(session, task, "tenfold", "f16") | time_one(session, task, "tenfold")
    figures["host"] = single((daemon.resident_bytes() - before_bytes) / (10 * task.corpus.rows), "B")
    session.ask("client", "index-delete", "tenfold")
    return figures


def weak(session: Session, kind: str) -> Figures:
    start_peer(session)
    task = solved(session, Corpus(session.sizes.matrices["1m"][0] // 2, kind), FEW_QUERIES)
    fill(session, task, kind, task.corpus.dtype)
    figures = time_one(session, task, kind, session.seconds / 3)
    session.ask("client", "index-delete", kind)
    scan = session.ask("client", "index-scan", *task.paths, kind, seconds=session.seconds / 3)
    return {**figures, "scan": scan["time"]}


def kept(session: Session) -> Figures:
    task = usual(session)
    session.stop_daemon()
    figures = fill(session, task, "kept", "f16", keep=True)
    daemon = session.use_daemon()
    session.stop("client")
    daemon.kill()
    start = time.perf_counter()
    daemon.start()
    daemon.await_status(4 * session.timeout_s)
    time_one(session, task, "kept", seconds=1e-6)
    figures["load"] = single((time.perf_counter() - start) * 1e6, TIME)
    # Rows that the load had lost would show in some of these answers.
    figures |= time_one(session, task, "kept", session.seconds / 3)
    session.stop_daemon()
    return figures


def on_cpu(session: Session) -> Figures:
    task = for_cpu(session)
    with contextlib.closing(session.sibling("cpu")) as own:
        fill(own, task, "small", "f32")
        return time_one(own, task, "small")


Measures = dict[str, Callable[[Session], Figures]]

BASELINES: Measures = {
    "index-torch": torch_one,
    "index-torch-batch": torch_batches,
    "index-torch-mps": torch_under_mps,
    "index-faiss": faiss,
}
OURS: Measures = {
    "index-crowd": first_crowd,
    **{f"index-one-{dtype}": partial(one, dtype=dtype) for dtype in ("f16", "f32")},
    "python-index": from_python,
    "index-filter": partial(other_queries, filtered=True),
    "index-k1000": partial(other_queries, k=1000),
    "index-lanes": lanes,
    "index-upserts": partial(pipelining, upserts_per_s=UPSERTS_PER_S),
    "index-10m": tenfold,
    **{f"index-{kind}": partial(weak, kind=kind) for kind in WEAK_KINDS},
    "index-kept": kept,
    "index-cpu": on_cpu,
}
