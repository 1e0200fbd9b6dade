"""Work with which PyTorch keeps the card busy: matrix products, and streaming through memory."""

import functools
import time
from collections.abc import Callable
from typing import Any

import numpy
import torch

from harness import cases
from harness.figures import Figures
from harness.peer import watch

# Enough that the card never waits for the host, but once in a sample.
QUEUED = 16


@functools.cache
def drawn(seed: int, dtype: Any, *shape: int) -> Any:
    generator = torch.Generator("cuda").manual_seed(seed)
    return torch.randn(shape, dtype=dtype, device="cuda", generator=generator)


def keep_busy(seconds: float, enqueue: Callable[[], object]) -> Figures:
    def sample(call: int) -> float:
        start = time.perf_counter()
        for _ in range(QUEUED):
            enqueue()
        torch.cuda.synchronize()
        return (time.perf_counter() - start) / QUEUED

    return {"time": watch(seconds, sample)}


def on_host(tensor: Any) -> Any:
    return tensor.cpu().numpy().astype(numpy.float64)


def multiply(seconds: float, side: int) -> Figures:
    a, b = (drawn(seed, torch.float16, side, side) for seed in (1, 2))
    product = torch.zeros_like(a)
    figures = keep_busy(seconds, lambda: torch.mm(a, b, out=product))
    cases.check(on_host(product[-8:, -8:]), on_host(a[-8:]) @ on_host(b[:, -8:]), 1e-2)
    return figures


def stream(seconds: float, elements: int) -> Figures:
    x, y = (drawn(seed, torch.float32, elements) for seed in (3, 4))
    total = torch.zeros_like(x)
    figures = keep_busy(seconds, lambda: torch.add(x, y, out=total))
    cases.check(on_host(total[::65537]), on_host(x[::65537]) + on_host(y[::65537]))
    return figures
