"""The PyTorch baselines, on the device named by the one argument. Started by run.py.

A command without a matrix's shape doubles 1 KiB; with one it finds the top 10 by dot product. Either way the
input starts on the host and the outputs end there. `model` and `batch` take a model's number instead, and
the `index` commands the three numbers of harness.corpus.Answers.
"""

import functools
import gc
import multiprocessing
import sys
import threading
import time
from collections.abc import Callable
from typing import Any

import numpy
import torch

from harness import cases, torch_index, torch_loads
from harness.corpus import Answers
from harness.figures import Figure, Figures, single
from harness.peer import doubling_cases, random_rows, serve, watch
from harness.processes import device_memory_mib
from harness.zoo import BATCH_ROWS, MODELS

DEVICE = torch.device(sys.argv[1])
ON_CARD = DEVICE.type == "cuda"
TOP = 10
CROWD_TIMEOUT_S = 50

# Takes no argument, as the input is in place by then, and returns the outputs on the host.
Route = Callable[[], list[Any]]


class Doubling:
    def __init__(self) -> None:
        self.cases: list[tuple[Any, Any]] = doubling_cases()

    def compute(self, x: Any) -> list[Any]:
        return [x + x]

    def is_right(self, outputs: list[Any], expected: Any) -> bool:
        return bool(outputs[0].tobytes() == expected)


class Search:
    """Stays off the device until it first computes, so that it can be inherited through a fork."""

    def __init__(self, rows: int, columns: int) -> None:
        self.host_matrix = random_rows(2, rows, columns)
        queries = random_rows(3, 4, columns)
        exact = queries.astype(numpy.float64) @ self.host_matrix.T.astype(numpy.float64)
        self.cases: list[tuple[Any, Any]] = [
            (query, (scores, numpy.sort(scores)[::-1][:TOP]))
            for query, scores in zip(queries, exact, strict=True)
        ]

    @functools.cached_property
    def matrix(self) -> Any:
        return torch.from_numpy(self.host_matrix).to(DEVICE)

    def compute(self, query: Any) -> list[Any]:
        return list(torch.topk(torch.mv(self.matrix, query), TOP))

    def is_right(self, outputs: list[Any], expected: Any) -> bool:
        (scores, ids), (exact, best) = outputs, expected
        return bool(abs(scores - best).max() < 1e-3 and abs(exact[ids] - best).max() < 1e-3)


Work = Doubling | Search | torch_index.Cosines


@functools.cache
def work_for(*shape: int) -> Doubling | Search:
    return Search(*shape) if shape else Doubling()


def capture(enqueue: Callable[[], object]) -> Any:
    # The libraries must have made their handles and workspaces for a stream before it is captured.
    side = torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        enqueue()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=side):
        enqueue()
    return graph


class Caller:
    """The routes by which PyTorch can do one piece of work."""

    def __init__(self, work: Work) -> None:
        self.work = work
        first = torch.from_numpy(work.cases[0][0])
        self.input = torch.empty(first.shape, dtype=first.dtype, pin_memory=ON_CARD)
        self.input_view = self.input.numpy()
        self.input_view[:] = work.cases[0][0]
        self.device_input = self.input.to(DEVICE, copy=True)
        self.outputs = [
            torch.empty(output.shape, dtype=output.dtype, pin_memory=ON_CARD)
            for output in work.compute(self.device_input)
        ]
        self.wait = torch.cuda.current_stream().synchronize if ON_CARD else lambda: None

    def plain(self) -> list[Any]:
        return [output.cpu() for output in self.work.compute(self.input.to(DEVICE, non_blocking=True))]

    def enqueue(self) -> None:
        self.device_input.copy_(self.input, non_blocking=True)
        for host, output in zip(self.outputs, self.work.compute(self.device_input), strict=True):
            host.copy_(output, non_blocking=True)

    def pinned(self) -> list[Any]:
        self.enqueue()
        self.wait()
        return self.outputs

    def capture(self) -> Route:
        graph = capture(self.enqueue)

        def replay() -> list[Any]:
            graph.replay()
            self.wait()
            return self.outputs

        return replay

    def sample(self, route: Route, call: int) -> float:
        self.input_view[:], expected = self.work.cases[call % len(self.work.cases)]
        start = time.perf_counter()
        outputs = route()
        elapsed = time.perf_counter() - start
        if not self.work.is_right([output.numpy() for output in outputs], expected):
            raise SystemExit("wrong result from PyTorch")
        return elapsed

    def measure(self, route: Route, seconds: float) -> Figure:
        return watch(seconds, functools.partial(self.sample, route))


def eager(seconds: float, *shape: int) -> Figures:
    caller = Caller(work_for(*shape))
    return {"plain": caller.measure(caller.plain, seconds), "pinned": caller.measure(caller.pinned, seconds)}


def graph(seconds: float, *shape: int) -> Figures:
    caller = Caller(work_for(*shape))
    return {"time": caller.measure(caller.capture(), seconds)}


def time_crowd(seconds: float, processes: int, work: Work, routes: tuple[str, ...]) -> Figures:
    """The time between answers, and the first route's device memory. Needs a process new to CUDA."""
    routes = routes if ON_CARD else ("eager",)
    context = multiprocessing.get_context("fork")
    barrier = context.Barrier(processes + 1, timeout=CROWD_TIMEOUT_S)
    rates = context.RawArray("d", processes)

    def member(index: int) -> None:
        try:
            caller = Caller(work)
            for name in routes:
                route = caller.capture() if name == "graph" else caller.pinned
                caller.measure(route, 0)
                barrier.wait()
                start, calls = time.monotonic(), 0
                while time.monotonic() < start + seconds:
                    caller.sample(route, index + calls)
                    calls += 1
                rates[index] = calls / (time.monotonic() - start)
                barrier.wait()
                barrier.wait()
        except threading.BrokenBarrierError:
            pass  # the process that broke it has said why
        except BaseException:
            barrier.abort()
            raise

    before_mib = device_memory_mib() if ON_CARD else 0
    members = [context.Process(target=member, args=(index,), daemon=True) for index in range(processes)]
    figures = {}
    for process in members:
        process.start()
    try:
        for name in routes:
            barrier.wait()
            barrier.wait()
            figures[name] = single(1e6 / sum(rates), "µs")
            if name == routes[0]:
                figures["memory"] = single(device_memory_mib() - before_mib if ON_CARD else 0, "MiB")
            barrier.wait()
    except threading.BrokenBarrierError:
        raise SystemExit(1) from None
    finally:
        for process in members:
            process.join(CROWD_TIMEOUT_S)
    return figures


def crowd(seconds: float, processes: int, *shape: int) -> Figures:
    return time_crowd(seconds, processes, work_for(*shape), ("eager", "graph"))


def index_crowd(seconds: float, processes: int, batch: int, *files: int) -> Figures:
    work = torch_index.Cosines(Answers(*files), DEVICE)
    work.set_batch(batch)
    work.by_blocks = True
    return time_crowd(seconds, processes, work, ("graph",))


def free_card() -> None:
    gc.collect()
    torch.cuda.empty_cache()


def index_solve(seconds: float, *files: int) -> Figures:
    torch_index.solve(Answers(*files), DEVICE)
    free_card()
    return {}


def index(seconds: float, *words: int) -> Figures:
    """After the files come the sizes of batch to try. Gives the time for each query."""
    work, figures = torch_index.Cosines(Answers(*words[:3]), DEVICE), {}
    for batch in words[3:]:
        work.set_batch(batch)
        for route, work.by_blocks in (("topk", False), ("blocks", True)):
            caller = Caller(work)
            figure = caller.measure(caller.capture() if ON_CARD else caller.pinned, seconds)
            figures[f"{route}-{batch}"] = figure.times(1 / batch)
    del work, caller
    free_card()
    return figures


def network_for(number: int) -> Any:
    from harness.torch_models import Network  # which needs onnx, as no other command does

    torch.backends.cudnn.allow_tf32 = False
    return Network(MODELS[number], DEVICE)


def model(seconds: float, number: int) -> Figures:
    network, (inputs, outputs) = network_for(number), cases.load(MODELS[number])
    x, y = (torch.empty(array.shape[1:], pin_memory=ON_CARD) for array in (inputs, outputs))
    x.zero_()
    device_x, output = x.to(DEVICE), y.numpy()
    wait = torch.cuda.current_stream().synchronize if ON_CARD else lambda: None

    def enqueue() -> None:
        y.copy_(network(device_x.copy_(x, non_blocking=True)).view(-1), non_blocking=True)

    start = capture(enqueue).replay if ON_CARD else enqueue

    def call() -> Any:
        start()
        wait()
        return output

    # In f16 PyTorch rounds its sums and its state too.
    tolerance = 2e-2 if MODELS[number].dtype == "f16" else 1e-3
    return {"graph": watch(seconds, cases.sampler(MODELS[number], x.numpy(), call, network.reset, tolerance))}


def batch(seconds: float, number: int) -> Figures:
    """From rows on the card to rows on the card."""
    network, rows = network_for(number), numpy.arange(BATCH_ROWS)
    inputs, outputs = (array.take(rows, 0, mode="wrap") for array in cases.load(MODELS[number]))
    x, results = torch.from_numpy(inputs[:, 0]).to(DEVICE), {}
    wait = torch.cuda.current_stream().synchronize if ON_CARD else lambda: None

    def enqueue() -> None:
        results["y"] = network(x)

    def sample(start: Callable[[], None], call: int) -> float:
        began = time.perf_counter()
        start()
        wait()
        return time.perf_counter() - began

    figures = {}
    for route in ("eager", "graph") if ON_CARD else ("eager",):
        start = capture(enqueue).replay if route == "graph" else enqueue
        figures[route] = watch(seconds, functools.partial(sample, start))
        cases.check(results["y"].cpu().numpy(), outputs, 1e-3)
    return figures


if __name__ == "__main__":
    torch.set_grad_enabled(False)
    commands = (eager, graph, crowd, model, batch, index, index_solve, index_crowd)
    loads = (torch_loads.multiply, torch_loads.stream)
    serve({command.__name__.replace("_", "-"): command for command in (*commands, *loads)})
