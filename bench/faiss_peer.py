"""The baseline of the cpu back end's index: faiss's flat index, on normalised rows. Started by run.py."""

import os
import time

import faiss

from harness.corpus import Answers, unit
from harness.figures import Figures
from harness.peer import serve, watch

TOLERANCE = 1e-5


def search(seconds: float, *files: int) -> Figures:
    """One query, by faiss's own loop and by BLAS, on one core and on all."""
    answers = Answers(*files)
    index = faiss.IndexFlatIP(answers.header.dims)
    index.add(unit(answers.rows.astype("f4")))

    def sample(call: int) -> float:
        number = call % len(answers.queries)
        start = time.perf_counter()
        scores, rows = index.search(answers.queries[number : number + 1], answers.header.k)
        elapsed = time.perf_counter() - start
        if not answers.accepts(number, rows, scores, TOLERANCE):
            raise SystemExit("wrong result from faiss")
        return elapsed

    figures = {}
    for route, threshold in (("loop", 1 << 30), ("blas", 0)):
        faiss.cvar.distance_compute_blas_threshold = threshold
        for threads in sorted({1, len(os.sched_getaffinity(0))}):
            faiss.omp_set_num_threads(threads)
            figures[f"{route}-{threads}"] = watch(seconds, sample)
    return figures


if __name__ == "__main__":
    serve({"search": search})
