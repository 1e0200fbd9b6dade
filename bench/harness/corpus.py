"""Rows to search, and queries with their exact answers, in the files that bench/client/index.h describes."""

import ctypes
import mmap
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy

DIMS = 384
METRICS = ("cosine", "l2")
TENANTS = 100
TURN_COLUMNS = 37
ROWS_PER_TOPIC = 1000
DRAWN_ROWS = 2000  # at a time, so that they stay in a core's cache
SCORED_ROWS = 50_000
REPEATED_ROWS = 16
WEAK_KINDS = {
    "duplicates": "16 rows repeated",
    "near": "16 rows nearly repeated",
    "column": "one huge column",
    "norms": "norms over ten orders",
    "cone": "a narrow cone",
}


class Header(NamedTuple):
    rows: int
    dims: int
    element_bytes: int
    metric: int
    queries: int
    k: int
    filtered: int
    copies: int


HEADER_BYTES = 8 * len(Header._fields)


class MemoryFile:
    """A file that never reaches the disk, where it would hold up a kept index. Children open its `path`."""

    def __init__(self, size_bytes: int) -> None:
        # The Python of conda-forge has no os.memfd_create.
        self._file = open(ctypes.CDLL(None).memfd_create(b"gpucomm-bench", 0), "r+b")
        self._file.truncate(size_bytes)
        self.descriptor = self._file.fileno()
        self.path = f"/proc/{os.getpid()}/fd/{self.descriptor}"


def mapped(path: str) -> mmap.mmap:
    with open(path, "r+b") as file:
        return mmap.mmap(file.fileno(), 0, mmap.MAP_SHARED | mmap.MAP_POPULATE)


def unit(rows: Any) -> Any:
    return rows / ((rows * rows).sum(1) ** 0.5)[:, None]


class Corpus:
    """Unit vectors around topics. As in real embeddings, the columns' sizes differ and the mean is not zero.

    Two rows have a cosine of about 0.55 if their topic is the same, and 0.1 if not. A `kind` from WEAK_KINDS
    bends them into data on which int8 codes tell rows apart badly.
    """

    def __init__(self, rows: int, kind: str = "plain") -> None:
        self.rows, self.kind = rows, kind
        self.dtype, self.metric = ("f32", "l2") if kind == "norms" else ("f16", "cosine")
        self.element = numpy.dtype({"f32": "f4", "f16": "f2"}[self.dtype])
        random = numpy.random.default_rng(0)
        self._spread = random.uniform(0.6, 1.4, DIMS).astype("f4")
        topics = max(rows // ROWS_PER_TOPIC, REPEATED_ROWS)
        self._topics = random.standard_normal((topics, DIMS), numpy.float32) * self._spread + 0.48
        self._axis = unit(random.standard_normal((1, DIMS), numpy.float32))
        self.file = MemoryFile(rows * DIMS * self.element.itemsize)
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            list(pool.map(self._fill, range(0, rows, DRAWN_ROWS)))

    def _fill(self, first: int) -> None:
        rows = self.draw((1, first), min(DRAWN_ROWS, self.rows - first)).astype(self.element)
        os.pwrite(self.file.descriptor, rows.data, first * DIMS * rows.itemsize)

    def draw(self, seed: tuple[int, int], count: int, is_query: bool = False) -> Any:
        random = numpy.random.default_rng(seed)
        noise = random.standard_normal((count, DIMS), numpy.float32) * self._spread
        if self.kind in ("duplicates", "near"):
            scatter = 1 if is_query else 0.003 if self.kind == "near" else 0
            return unit(self._topics[random.integers(REPEATED_ROWS, size=count)] + scatter * noise)
        rows = unit(self._topics[random.integers(len(self._topics), size=count)] + noise)
        if self.kind == "column":
            rows[:, 5] = random.uniform(20, 40, count)
        elif self.kind == "norms":
            rows *= 10 ** random.uniform(-5, 5, (count, 1)).astype("f4")
        elif self.kind == "cone":
            rows = unit(rows + 2 * self._axis)
        return rows

    def ask(self, queries: int, k: int, filtered: bool, copies: int) -> MemoryFile:
        """A file of queries, whose answers `Answers.solve` has yet to fill in."""
        metric = METRICS.index(self.metric)
        header = Header(self.rows, DIMS, self.element.itemsize, metric, queries, k, filtered, copies)
        drawn = self.draw((2, 0), queries, is_query=True)
        turned = [numpy.roll(query, n % copies * TURN_COLUMNS) for n, query in enumerate(drawn)]
        file = MemoryFile(HEADER_BYTES + queries * (4 * DIMS + 16 * k))
        os.pwrite(file.descriptor, numpy.array(header, "i8").tobytes() + numpy.array(turned).tobytes(), 0)
        return file


def in_float64(array: Any) -> Any:
    return array.astype("f8")


def largest(scores: Any, k: int) -> tuple[Any, Any]:
    places = numpy.argpartition(scores, -k)[:, -k:]
    return numpy.take_along_axis(scores, places, 1), places


class Answers:
    """The two files, as arrays."""

    def __init__(self, owner: int, rows_descriptor: int, answers_descriptor: int) -> None:
        rows, answers = (mapped(f"/proc/{owner}/fd/{n}") for n in (rows_descriptor, answers_descriptor))
        header = self.header = Header(*numpy.frombuffer(answers, "i8", len(Header._fields)).tolist())
        self.rows = numpy.frombuffer(rows, f"f{header.element_bytes}").reshape(-1, header.dims)
        self.queries: Any = numpy.ndarray((header.queries, header.dims), "f4", answers, HEADER_BYTES)
        shape, start = (header.queries, header.k), HEADER_BYTES + self.queries.nbytes
        self.best: Any = numpy.ndarray(shape, "i8", answers, start)
        self.scores: Any = numpy.ndarray(shape, "f8", answers, start + self.best.nbytes)
        self._accepted: dict[int, bytes] = {}

    def solve(
        self,
        lift: Callable[[Any], Any] = in_float64,
        select: Callable[[Any, int], tuple[Any, Any]] = largest,
    ) -> None:
        """Scores every row in float64. With another `lift` and `select`, PyTorch does the sums."""
        header, by_l2 = self.header, METRICS[self.header.metric] == "l2"
        tenants = lift(numpy.arange(header.queries) % TENANTS)
        found_scores, found_rows = [], []
        for first in range(0, header.rows, SCORED_ROWS):
            rows = lift(self.rows[first : first + SCORED_ROWS])
            rows = rows if by_l2 else unit(rows)
            for copy in range(header.copies):
                start = copy * header.rows + first
                queries = lift(numpy.roll(self.queries, -copy * TURN_COLUMNS, 1))
                if by_l2:
                    scores = 2 * (queries @ rows.T) - (rows * rows).sum(1) - (queries**2).sum(1)[:, None]
                else:
                    scores = unit(queries) @ rows.T
                if header.filtered:
                    owners = lift(numpy.arange(start, start + len(rows)) % TENANTS)
                    scores[owners != tenants[:, None]] = -numpy.inf
                top, places = select(scores, min(header.k, len(rows)))
                found_scores.append(top)
                found_rows.append(places + start)
        scores, rows = numpy.hstack(found_scores), numpy.hstack(found_rows)
        order = numpy.argsort(-scores)[:, : header.k]
        self.best[:] = numpy.take_along_axis(rows, order, 1)
        self.scores[:] = numpy.take_along_axis(scores, order, 1) * (-1 if by_l2 else 1)

    def accepts(self, first: int, rows: Any, scores: Any, tolerance: float) -> bool:
        """Whether these are the best cosines for the queries from `first`. A repeat is only compared."""
        answer = rows.tobytes() + scores.tobytes()
        if self._accepted.get(first) == answer:
            return True
        queries, expected = self.queries[first : first + len(rows)], self.scores[first : first + len(rows)]
        found = self.rows[rows].astype("f4")
        exact = numpy.einsum("qkd,qd->qk", found, unit(queries)) / numpy.linalg.norm(found, axis=2)
        is_near = numpy.abs([exact - expected, scores - expected]).max() <= tolerance
        if is_right := bool(is_near and numpy.diff(numpy.sort(rows)).all()):
            self._accepted[first] = answer
        return is_right
