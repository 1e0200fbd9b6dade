"""An index gives the answer of a plain scan: against float64 NumPy and faiss, and where its bound is weak."""

import numpy as np
import pytest

from support.index import (
    METRICS,
    Index,
    assert_same,
    both_dtypes,
    every_metric,
    integers,
    normal,
    sparse_ids,
    whole,
)
from support.rpc import DTYPES, outputs_of
from support.work import floats


@pytest.fixture
def random():
    return np.random.default_rng(14)


def index_of(client, random, vectors, name="rows", **options):
    index = Index(client, name, vectors.shape[1], **options)
    return index.upsert(sparse_ids(random, len(vectors)), vectors.astype("f4"))


def clustered(random, rows, dims):
    return normal(random, 20, dims)[random.integers(20, size=rows)] + normal(random, rows, dims) + 0.5


@every_metric
@both_dtypes
def test_rows_of_any_width(client, random, dtype, metric):
    for dims in (
        1,
        2,
        3,
        15,
        16,
        17,
        31,
        33,
        63,
        64,
        65,
        127,
        129,
        383,
        384,
        769,
        1536,
        4097,
        16_383,
        16_384,
    ):
        vectors = clustered(random, min(600, 40 + 100_000 // dims), dims)
        index = index_of(client, random, vectors[2:], f"d{dims}", dtype=dtype, metric=metric)
        index.search(vectors[:3], k=5)


@every_metric
def test_the_widest_rows_of_the_greatest_codes_do_not_overflow(client, random, metric):
    vectors = np.where(random.random((80, 16_384)) < np.linspace(0, 1, 80)[:, None], 1, -1).astype("f4")
    index_of(client, random, vectors, metric=metric).search(vectors[[0, -1]], k=3, exact=True)


@pytest.mark.parametrize("rows", [1, 2, 15, 17, 255, 256, 257, 4097, 70_001])
def test_ties_go_to_the_lower_id_wherever_the_rows_lie(client, random, rows):
    for spread, metric, k in ((0, "l2", 10), (1, "dot", 1), (2, "l2", 300), (1000, "dot", 17)):
        index = index_of(client, random, whole(random, rows, 2, spread=spread), f"s{spread}", metric=metric)
        index.search(whole(random, 2, 2), k=k, exact=True)


@every_metric
@both_dtypes
def test_clustered_rows_agree_with_faiss(client, random, dtype, metric):
    faiss = pytest.importorskip("faiss")
    vectors = clustered(random, 6016, 96).astype(DTYPES[dtype]).astype("f4")
    index = Index(client, "rows", 96, dtype=dtype, metric=metric).upsert(np.arange(6000) * 3, vectors[:6000])
    index.remove(np.arange(1000) * 3)
    result = client.run("index.search", index="rows", query=vectors[6000:])
    if metric == "cosine":
        faiss.normalize_L2(vectors)
    flat = (faiss.IndexFlatL2 if metric == "l2" else faiss.IndexFlatIP)(96)
    flat.add(vectors[1000:6000])
    scores, places = flat.search(vectors[6000:], 10)
    np.testing.assert_allclose(result["scores"], scores, rtol=1e-5)
    assert result["ids"].tolist() == ((places + 1000) * 3).tolist()


def one_huge_column(random, rows):
    rows[:, 5] = random.uniform(500, 1000, len(rows))
    return rows


def one_huge_row(random, rows):
    rows[10] *= 5000
    return rows


WEAK = {
    "duplicates": lambda random, rows: rows[random.integers(3, size=len(rows))],
    "near-duplicates": lambda random, rows: rows[random.integers(3, size=len(rows))] + 0.003 * rows,
    "one huge column": one_huge_column,
    "one huge row": one_huge_row,
    "norms over ten orders": lambda random, rows: rows * 10 ** random.uniform(-7, 3, (len(rows), 1)),
    # The cosines of intfloat/e5-small-v2 lie from 0.7 to 1, as these do.
    "a narrow cone": lambda random, rows: rows + 3 * normal(random, rows.shape[1]),
    "far from the origin": lambda random, rows: rows + 1000,
    "a mean that drifts": lambda random, rows: rows + np.linspace(-30, 30, len(rows))[:, None],
    "sparse": lambda random, rows: rows * (random.random(rows.shape) < 0.02),
}


@every_metric
@both_dtypes
@pytest.mark.parametrize("kind", WEAK)
def test_rows_that_codes_tell_apart_badly(client, random, kind, dtype, metric):
    vectors = WEAK[kind](random, clustered(random, 6000, 48)).astype("f4")
    index = Index(client, "rows", 48, dtype=dtype, metric=metric)
    for part in np.split(np.arange(2, 6000), [1, 1500]):
        index.upsert(6000 - part, vectors[part])
    queries = np.stack([vectors[0], vectors[-1], -vectors[1], normal(random, 48)])
    for k in (10, 700):
        index.search(queries, k=k, exact=kind == "duplicates")


def test_lone_queries_stay_exact_as_the_codes_are_given_up_and_taken_back(client, random):
    index = Index(client, "rows", 48, fields=["tenant"])
    ids = np.arange(6000)
    index.upsert(ids, np.tile(normal(random, 48), (6000, 1)), ids[:, None] % 3)

    def heavy_of(count):
        before = client.call("status")["counters"]["heavy_queries"]
        for number in range(count):
            index.search(normal(random, 48), k=5, **({"low": [1], "high": [2]} if number % 2 else {}))
        return client.call("status")["counters"]["heavy_queries"] - before

    assert heavy_of(20) == 20
    index.upsert(ids, clustered(random, 6000, 48), ids[:, None] % 3)
    assert 0 < heavy_of(16) < 16
    assert heavy_of(8) == 0


@every_metric
def test_a_row_wins_by_what_its_code_has_lost(client, random, metric):
    """All that a code keeps is the first column. The others are under half a step, and follow the query."""
    signs = random.choice([-1, 1], 512)
    vectors = np.zeros((4000, 512), "f4")
    vectors[:, 1:] = random.uniform(-0.49, 0.49, (4000, 1)) * signs[1:]
    vectors[:, 0] = 127 * random.choice([-1, 1], 4000)
    queries = np.stack([signs, -signs, signs * 0.4]).astype("f4")
    queries[2, 0] = 127
    index_of(client, random, vectors, metric=metric).search(queries)


@every_metric
def test_a_row_wins_by_what_the_querys_code_has_lost(client, random, metric):
    vectors = random.choice([-1, 1], (4000, 256)).astype("f4")
    queries = 0.49 * vectors[:3]
    queries[:, 0] = 127
    index_of(client, random, vectors, metric=metric).search(queries)


@pytest.mark.parametrize("k", [1, 100])
def test_orders_that_defeat_a_threshold(client, k):
    rows = np.arange(50_000)
    for n, column in enumerate([rows, -rows, rows % 32, rows // 32 % 16, rows // 4096]):
        index = Index(client, f"n{n}", 1, metric="dot").upsert(rows[::-1], column[:, None].astype("f4"))
        index.search(floats(1), k=k, exact=True)


@every_metric
def test_the_best_rows_leave_no_trace_once_removed_overwritten_or_filtered_out(client, random, metric):
    query, ids = normal(random, 32), np.arange(9000)
    vectors = normal(random, 9000, 32)
    vectors[::3] = query * (1 if metric == "l2" else 4) + 0.01 * vectors[::3]
    index = Index(client, "rows", 32, metric=metric, fields=["near"]).upsert(
        ids, vectors, ids[:, None] % 3 == 0
    )
    index.search(query, high=integers([0]))
    index.search(query, among=ids[1::3])
    index.remove(ids[::6])
    index.upsert(ids[3::6], -vectors[3::6], np.ones((1500, 1))).search(query)


@every_metric
@both_dtypes
@pytest.mark.parametrize("dims", [7, 384, 2000])
def test_equal_rows_score_equally_whenever_they_came(client, random, dims, dtype, metric):
    index, row = Index(client, "rows", dims, dtype=dtype, metric=metric), 5 * normal(random, dims)
    for turn in range(4):
        vectors = normal(random, 70, dims) + turn / 4
        vectors[::7] = row
        index.upsert(np.arange(70) * 4 + 3 - turn, vectors)
    result = index.search(row + 0.01 * normal(random, dims), k=40, exact=True)
    assert len(set(result["scores"])) == 1


@every_metric
def test_zero_vectors_and_a_query_with_a_nan(client, metric):
    index = Index(client, "rows", 2, metric=metric).upsert([3, 2, 1, 0], [[4, 0], [0, -3], [0, 0], [-2, 0]])
    result = index.search(np.array([[1, 0], [1, np.nan], [0, 0]], "f4"), k=5, exact=True)
    assert result["ids"][1].tolist() == [-1] * 5
    if metric == "cosine":
        assert result["scores"][::2, :4].tolist() == [[1, 0, 0, -1], [0, 0, 0, 0]]


@every_metric
def test_an_infinite_query_gets_what_knn_gives(client, metric):
    vectors = np.array([[1, 2], [0, 1], [-1, 3], [2, 0]], "f4")
    Index(client, "rows", 2, metric=metric).upsert(range(4), vectors)
    query = np.array([[np.inf, 1], [-np.inf, np.inf]], "f4")
    plain = client.run("knn", data=vectors, query=query, metric=metric)
    assert_same(client.run("index.search", index="rows", query=query), plain)


@every_metric
@both_dtypes
def test_finite_input_of_any_scale_is_ranked_rightly(client, random, dtype, metric):
    def around(power, spread, rows, dims, element):
        values = normal(random, rows, dims) * 2 ** random.uniform(power - spread, power + spread, (rows, 1))
        values *= random.random(values.shape) < random.choice([1, 1, 0.5, 0.03], (rows, 1))
        return values.clip(np.finfo(element).min, np.finfo(element).max).astype(element)

    powers = [-149, -126, -75, -63, -30, 0, 30, 63, 100, 127]
    for n, power in enumerate(powers * 2):
        dims, spread = int(random.choice([1, 2, 7, 64, 131])), random.choice([0, 3, 30, 200])
        vectors = around(power if dtype == "f32" else power / 6, spread, 400, dims, DTYPES[dtype])
        queries = around(random.choice([power, random.choice(powers)]), spread, 4, dims, "f4")
        queries[3] = vectors[0]
        index = index_of(client, random, vectors, f"n{n}", dtype=dtype, metric=metric)
        index.search(queries, k=int(random.choice([3, 128])))


@pytest.mark.parametrize(
    ("metric", "query", "vectors", "scores"),
    [
        ("l2", [0, 0], [[9e19, 0], [3e19, 0], [1e19, 0]], [1e38, np.inf, np.inf]),
        ("l2", [0, 0], [[2e-30, 0], [1e-45, 0], [0, 0]], [0, 0, 0]),
        ("dot", [1e-30, 0], [[-1e-30, 0], [0, 5], [1e-30, 0]], [0, 0, 0]),
        ("dot", [1e30, 0], [[-1e30, 0], [1e30, 0], [2e30, 0]], [np.inf, np.inf, -np.inf]),
        ("cosine", [1e-45, 0], [[-1e-45, 0], [0, 0], [3e38, 3e38]], [0.7071068, 0, -1]),
    ],
)
def test_a_score_beyond_the_range_of_f32_keeps_its_true_place(client, metric, query, vectors, scores):
    index = Index(client, "rows", 2, metric=metric).upsert(range(3), vectors)
    np.testing.assert_allclose(index.search(floats(*query), k=3, exact=True)["scores"], scores, rtol=1e-6)
    assert index.search(floats(*query), k=1)["ids"].tolist() == [2]


@pytest.mark.parametrize(("metric", "dtype"), list(zip(METRICS, ["f32", "f16", "f16"], strict=True)))
def test_an_answer_does_not_depend_on_what_shared_its_scan(client, daemon, random, metric, dtype):
    """Some queries meet a mass of near-duplicates, where codes cannot help, and one is not finite."""
    vectors = clustered(random, 8000, 40)
    vectors[:5000] = vectors[0] + 0.002 * normal(random, 5000, 40)
    index = Index(client, "rows", 40, dtype=dtype, metric=metric, fields=["a"])
    index.upsert(sparse_ids(random, 8000), vectors, random.integers(10, size=(8000, 1)))
    queries = vectors[random.integers(4000, 8000, 90)] + 0.1 * normal(random, 90, 40)
    queries[::9] *= 10 ** random.uniform(-25, 25, (10, 1)).astype("f4")
    queries[5, 3] = np.nan
    filters = [{}, {"low": integers([9])}, {"among": index.model.ids[::50]}]
    asks = [{"k": int(random.choice([1, 10, 10, 300])), **filters[n % 3]} for n in range(90)]
    alone = [index.search(query, **ask) for query, ask in zip(queries, asks, strict=True)]

    lanes = {n: index.lane({"query": queries[n]}, asks[n]) for n in range(6)}
    others = [daemon.connect() for _ in range(3)]
    client.submit("index.search", {"index": "rows", "query": queries[:20]}, rounds=-1)
    sent = [other.send_together(index.request(queries[n], **asks[n]) for n in range(90)) for other in others]
    for n, lane in lanes.items():
        lane.begin(query=queries[n])
    for other, msgids in zip(others, sent, strict=True):
        for n, msgid in enumerate(msgids):
            assert_same(outputs_of(other.result(msgid)), alone[n])
    for n, lane in lanes.items():
        assert_same(lane.finish(), alone[n])
    batch = client.run("index.search", index="rows", query=queries[::3], k=300)
    for n, one in enumerate(alone[::3]):
        assert_same({name: array[n, : len(one["ids"])] for name, array in batch.items()}, one)
