"""knn against float64 NumPy, and against faiss on a public data set."""

import numpy as np
import pytest

from support.rpc import raises

METRICS = ["l2", "dot", "cosine"]
every_metric = pytest.mark.parametrize("metric", METRICS)
both_dtypes = pytest.mark.parametrize("dtype", ["f4", "f2"])


@pytest.fixture
def random():
    return np.random.default_rng(31)


def true_scores(data, query, metric):
    """The scores of all rows for one query, and the size of the terms that make up each."""
    data, query = data.astype("f8"), query.astype("f8")
    if metric == "l2":
        distances = ((data - query) ** 2).sum(axis=1)
        return distances, distances
    if metric == "dot":
        return data @ query, np.abs(data) @ np.abs(query)
    lengths = np.linalg.norm(data, axis=1) * np.linalg.norm(query)
    return data @ query / np.where(lengths == 0, 1, lengths), np.ones(len(data))


def check(client, data, queries, k, metric, exact=False):
    """With `exact`, f32 holds every score without rounding, so that only one answer is right."""
    result = client.run("knn", data=data, query=queries, k=k, metric=metric)
    case = f"{data.dtype} {data.shape} {queries.shape} k={k} {metric}"
    assert result["ids"].shape == result["scores"].shape == (*queries.shape[:-1], k), case
    sign = 1 if metric == "l2" else -1
    for query, ids, scores in zip(
        *map(np.atleast_2d, (queries, result["ids"], result["scores"])), strict=True
    ):
        truth, sizes = true_scores(data, query, metric)
        found = min(k, np.count_nonzero(~np.isnan(truth)))
        assert np.all(ids[found:] == -1) and np.all(np.isnan(scores[found:])), case
        ids, scores, best = ids[:found], scores[:found], np.argsort(sign * truth, kind="stable")[:found]
        if exact:
            assert (ids.tolist(), scores.tolist()) == (best.tolist(), truth[best].tolist()), case
            continue
        ranked = list(zip((sign * scores).tolist(), ids.tolist(), strict=True))
        assert ranked == sorted(ranked) and len(set(ids)) == found and np.all(ids >= 0), case
        assert np.all(np.abs(scores - truth[ids]) <= 4e-6 * sizes[ids]), case
        assert np.all(np.abs(truth[ids] - truth[best]) <= 4e-6 * (sizes[ids] + sizes[best])), case
    return result


def test_the_default_is_the_ten_least_squared_distances(client):
    result = client.run("knn", data=np.arange(24, dtype="f4").reshape(12, 2), query=np.array([4, 5], "f4"))
    assert result["ids"].tolist() == [2, 1, 3, 0, 4, 5, 6, 7, 8, 9]
    assert result["scores"].tolist() == [0, 8, 8, 32, 32, 72, 128, 200, 288, 392]


@every_metric
@both_dtypes
def test_rows_of_any_width(client, random, dtype, metric):
    for d in [
        1,
        2,
        3,
        8,
        17,
        48,
        52,
        100,
        104,
        128,
        196,
        200,
        383,
        384,
        392,
        768,
        769,
        776,
        1536,
        1544,
        5001,
    ]:
        data = random.standard_normal((int(random.integers(33, 200)), d)).astype(dtype)
        check(client, data, random.standard_normal((2, d)).astype("f4"), 128, metric)


@pytest.mark.parametrize("n", [1, 2, 31, 32, 33, 512, 4096, 4097, 131_072, 131_073, 200_003])
def test_any_number_of_rows_with_ties_to_the_lower_id(client, random, n):
    for k, spread, metric in [
        (1, 1000, "l2"),
        (10, 2, "dot"),
        (17, 30, "l2"),
        (128, 5, "l2"),
        (128, 1000, "dot"),
    ]:
        data, queries = (random.integers(-spread, spread, (rows, 2)).astype("f4") for rows in (n, 2))
        check(client, data, queries, k, metric, exact=True)


@pytest.mark.slow
@pytest.mark.parametrize("n", [2**20 - 40, 2**20, 2**20 + 1])
def test_a_million_rows(client, random, n):
    data = random.integers(0, 2000, (n, 1)).astype("f2")
    data[-1] = 2048
    check(client, data, np.array([[2040], [7]], "f4"), 100, "l2", exact=True)


@both_dtypes
def test_more_rows_than_stay_in_the_cache(client, random, dtype):
    data = random.integers(-9, 9, (24_000_000 // 200 // np.dtype(dtype).itemsize, 200), "i1").astype(dtype)
    client.put("data", data)
    result = client.run("knn", data="data", query=data[-1].astype("f4"), k=128)
    distances = ((data.astype("f4") - data[-1]) ** 2).sum(axis=1)
    assert result["ids"].tolist() == np.argsort(distances, kind="stable")[:128].tolist()
    assert result["scores"].tolist() == distances[result["ids"]].tolist()


@pytest.mark.parametrize("seed", range(40))
def test_random_shapes(client, seed):
    random = np.random.default_rng(seed)
    d = int(2 ** random.uniform(0, 9)) * random.choice([1, 4, 8])
    n, q = int(2 ** random.uniform(0, np.log2(min(30_000, 500_000 / d)))), int(2 ** random.uniform(0, 4.5))
    data = random.standard_normal((n, d)).astype(random.choice(["f4", "f2"]))
    data[random.random(n) < random.choice([0, 0.1, 0.95]), random.integers(d)] = np.nan
    data[random.random(n) < 0.05] = 0
    queries = random.standard_normal((q, d)).astype("f4")
    check(client, data, queries, int(random.integers(1, 129)), METRICS[seed % 3])


@both_dtypes
@pytest.mark.parametrize(("n", "d", "q"), [(16_000, 128, 1), (3001, 384, 19), (9000, 5, 70)])
def test_tiles_of_many_rows(client, random, dtype, n, d, q):
    data, queries = random.integers(-9, 9, (n, d)).astype(dtype), random.integers(-9, 9, (q, d)).astype("f4")
    check(client, data, queries, 10, "l2", exact=True)


@pytest.mark.parametrize("k", [1, 10, 128])
@pytest.mark.parametrize("n", [4096, 131_072])
def test_orders_that_defeat_a_threshold(client, n, k):
    rows = np.arange(n, dtype="f4")
    striped = [np.where(rows // run % 16 == 3, np.nan, rows) for run in (1, 32)]
    for column in [rows, -rows, np.ones(n), rows % 32, rows // 32 % 16, *striped]:
        check(client, column.astype("f4").reshape(n, 1), np.ones(1, "f4"), k, "dot", exact=True)


@every_metric
@both_dtypes
@pytest.mark.parametrize("d", [7, 131, 384, 2000])
def test_equal_rows_score_equally_wherever_they_lie(client, random, d, dtype, metric):
    data = random.standard_normal((700, d)).astype(dtype)
    copies = np.sort(random.choice(len(data), 100, replace=False))
    data[copies] = 5 * data[0]
    query = (data[copies[0]] + 0.01 * random.standard_normal(d)).astype("f4")
    data[np.setdiff1d([0], copies)] = 0
    result = check(client, data, query, len(copies), metric)
    assert result["ids"].tolist() == copies.tolist()
    assert len(set(result["scores"])) == 1


@every_metric
def test_a_batch_gives_each_query_its_own_answer(client, random, metric):
    client.put("data", random.standard_normal((500, 96)).astype("f4"))
    queries = random.standard_normal((11, 96)).astype("f4")
    queries[4, 50] = np.nan
    together = client.run("knn", data="data", query=queries, metric=metric)
    assert np.all(together["ids"][4] == -1)
    for i, query in enumerate(queries):
        alone = client.run("knn", data="data", query=query, metric=metric)
        np.testing.assert_array_equal(alone["ids"], together["ids"][i])
        np.testing.assert_array_equal(alone["scores"], together["scores"][i])


@every_metric
@both_dtypes
@pytest.mark.parametrize("d", [3, 128, 1600])
def test_a_row_with_a_nan_is_never_returned_even_for_a_zero_query(client, d, dtype, metric):
    data = np.zeros((6, d), dtype)
    data[0, 0] = data[2, -1] = data[5] = np.nan
    for query in np.zeros(d, "f4"), np.ones(d, "f4"):
        assert check(client, data, query, 5, metric, exact=True)["ids"].tolist() == [1, 3, 4, -1, -1]


def test_a_zero_vector_has_cosine_zero(client):
    data = np.array([[-2, 0], [0, 0], [0, -3], [4, 0]], "f4")
    result = client.run("knn", data=data, query=np.array([[1, 0], [0, 0]], "f4"), k=4, metric="cosine")
    assert result["ids"].tolist() == [[3, 1, 2, 0], [0, 1, 2, 3]]
    assert result["scores"].tolist() == [[1, 0, 0, -1], [0, 0, 0, 0]]


def test_every_f16_is_read_exactly(client):
    values = np.arange(2**16, dtype="u2").view("f2")
    for part in [
        values[:128],
        values[960:1088],
        values[31_680:31_808],
        values[::512],
        values[32_768 + 3 :: 256],
    ]:
        with np.errstate(invalid="ignore"):
            check(client, part.reshape(-1, 1), np.ones(1, "f4"), 128, "dot", exact=True)


@every_metric
@pytest.mark.parametrize(("n", "d", "q"), [(0, 4, 2), (5, 0, 2), (5, 4, 0)])
def test_empty_arrays(client, n, d, q, metric):
    check(client, np.ones((n, d), "f4"), np.ones((q, d), "f4"), 7, metric, exact=True)


@pytest.mark.parametrize(
    ("word", "change"),
    [
        ("k", {"k": 0}),
        ("128", {"k": 129}),
        ("cosine", {"metric": "l1"}),
        ("query", {"query": np.ones(3, "f4")}),
    ],
)
def test_bad_arguments_are_named(client, word, change):
    with raises("BAD_ARGUMENT", word):
        client.run("knn", **{"data": np.ones((5, 4), "f4"), "query": np.ones(4, "f4"), **change})


@every_metric
@both_dtypes
def test_handwritten_digits_agree_with_faiss(client, dtype, metric):
    """The data is Optical Recognition of Handwritten Digits, by E. Alpaydin and C. Kaynak (UCI Machine
    Learning Repository, CC BY 4.0), from the copy that scikit-learn ships."""
    faiss = pytest.importorskip("faiss")
    digits = pytest.importorskip("sklearn.datasets").load_digits().data.astype("f4", order="C")
    result = check(client, digits[50:].astype(dtype), digits[:50], 10, metric, exact=metric != "cosine")

    if metric == "cosine":
        faiss.normalize_L2(digits)
    index = (faiss.IndexFlatL2 if metric == "l2" else faiss.IndexFlatIP)(digits.shape[1])
    index.add(digits[50:])
    scores, ids = index.search(digits[:50], 11)
    np.testing.assert_allclose(result["scores"], scores[:, :10], rtol=2e-6)
    # faiss orders ties as it likes, so ids are compared where a score stands clear of both its neighbours.
    clear = np.abs(np.diff(scores, prepend=np.inf)) > 1e-5
    untied = clear[:, :-1] & clear[:, 1:]
    assert untied.mean() > 0.8
    np.testing.assert_array_equal(result["ids"][untied], ids[:, :10][untied])
