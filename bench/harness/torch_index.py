"""PyTorch's part in the index rows: the exact answers, and the search of a matrix that they compare with."""

import functools
from typing import Any

import torch

from harness.corpus import Answers

BLOCK_ROWS = 400
BATCHES = 4
HALF_TOLERANCE = 2e-3


def solve(answers: Answers, device: Any) -> None:
    def select(scores: Any, k: int) -> tuple[Any, Any]:
        top, places = torch.topk(scores, k)
        return top.cpu().numpy(), places.cpu().numpy()

    answers.solve(lambda array: torch.from_numpy(array).to(device).double(), select)


class Cosines:
    """Work for torch_peer.Caller, in f16 on normalised rows. It stays off the device until it first computes.

    With `by_blocks`, topk reads only the k blocks of scores that have the greatest maxima.
    """

    def __init__(self, answers: Answers, device: Any) -> None:
        self.answers, self.device = answers, device
        self.cases: list[tuple[Any, Any]] = []
        self.by_blocks = False

    def set_batch(self, batch: int) -> None:
        firsts = range(0, len(self.answers.queries) - batch + 1, batch)[:BATCHES]
        self.cases = [(self.answers.queries[first : first + batch].astype("f2"), first) for first in firsts]

    @functools.cached_property
    def matrix(self) -> Any:
        rows = torch.from_numpy(self.answers.rows).to(self.device, copy=True)
        return rows.div_(torch.linalg.vector_norm(rows, dim=1, keepdim=True))

    def compute(self, queries: Any) -> list[Any]:
        k = self.answers.header.k
        scores = torch.mv(self.matrix, queries[0])[None] if len(queries) == 1 else queries @ self.matrix.T
        if not self.by_blocks:
            return list(torch.topk(scores, k))
        blocks = scores.view(len(queries), -1, BLOCK_ROWS)
        chosen = torch.topk(blocks.amax(2), k, sorted=False).indices
        top, places = torch.topk(blocks.gather(1, chosen[..., None].expand(-1, -1, BLOCK_ROWS)).flatten(1), k)
        return [top, chosen.gather(1, places // BLOCK_ROWS) * BLOCK_ROWS + places % BLOCK_ROWS]

    def is_right(self, outputs: list[Any], expected: Any) -> bool:
        return self.answers.accepts(expected, outputs[1], outputs[0], HALF_TOLERANCE)
