"""Exact search where int8 codes say least: e5-small-v2 puts every text close to one direction."""

import re
import sysconfig
from pathlib import Path

import numpy as np
import pytest
from bert import embed

from support.package import gpucomm

ROWS, QUERIES = 3000, 60
# f32 sums of 384 terms. Rows that are closer than this may come in either order.
TOLERANCE = 1e-6

pytestmark = pytest.mark.deadline(600)  # the first test fetches the model


def docstrings(count):
    """First lines from Python's own library, which has many that differ by a word."""
    lines, library = {}, Path(sysconfig.get_path("stdlib"))
    for path in sorted([*library.glob("*.py"), *library.glob("[!st]*/*.py")]):
        lines |= dict.fromkeys(re.findall(r':\n +"""\s*([A-Z][^"\n]{15,70})["\n]', path.read_text("latin-1")))
    assert len(lines) >= count
    return list(lines)[:count]


@pytest.fixture(scope="module")
def embeddings(tmp_path_factory):
    passages = docstrings(ROWS)
    texts = [f"passage: {text}" for text in passages] + [
        f"query: {text}" for text in passages[:: ROWS // QUERIES]
    ]
    vectors = embed("intfloat/e5-small-v2", texts, tmp_path_factory.mktemp("e5"))
    assert np.linalg.norm(vectors.mean(axis=0)) > 0.85, "the cone is not narrow"
    return vectors[:ROWS], vectors[ROWS:]


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("metric", ["cosine", "dot", "l2"])
def test_search_agrees_with_float64(daemon, embeddings, metric, dtype):
    vectors, queries = embeddings
    queries = np.concatenate([queries, vectors[:8], vectors.mean(axis=0, keepdims=True)])
    rows, exact = vectors.astype(dtype).astype("f8"), queries.astype("f8")
    losses = -exact @ rows.T
    if metric == "cosine":
        losses /= np.outer(np.linalg.norm(exact, axis=1), np.linalg.norm(rows, axis=1))
    if metric == "l2":
        losses = 2 * losses + (exact**2).sum(axis=1)[:, None] + (rows**2).sum(axis=1)
    with gpucomm.Client() as client:
        index = client.create_index("cone", 384, dtype, metric=metric, fields=["group"])
        for part in np.array_split(np.arange(ROWS), 4):
            index.upsert(part, vectors[part], {"group": part % 5})
        for k, where in ((1, None), (10, None), (500, None), (10, {"group": 3})):
            passing = np.where(np.arange(ROWS) % 5 == 3, losses, np.inf) if where else losses
            found, best = index.search(queries, k, where=where), np.sort(passing, axis=1)[:, :k]
            assert all(len(set(ids)) == k for ids in found["ids"]) and found["ids"].min() >= 0
            for actual in (
                np.take_along_axis(passing, found["ids"], 1),
                found["scores"] * (1 if metric == "l2" else -1),
            ):
                np.testing.assert_allclose(actual, best, rtol=0, atol=TOLERANCE)
            np.testing.assert_equal(
                index.search(queries[5], k, where=where), {key: found[key][5] for key in found}
            )
        index.delete()
