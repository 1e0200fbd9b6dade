"""knn against float64 NumPy, and against faiss on a public data set."""

import numpy as np
import pytest

from support.lane import Lane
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
        16_384,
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
        (129, 30, "l2"),
        (2048, 3, "dot"),
        (2048, 1000, "l2"),
    ]:
        data, queries = (random.integers(-spread, spread, (rows, 2)).astype("f4") for rows in (n, 2))
        check(client, data, queries, k, metric, exact=True)


@pytest.mark.slow
@pytest.mark.parametrize("n", [2**20 - 40, 2**20, 2**20 + 1])
def test_a_million_rows(client, random, n):
    data = random.integers(0, 2000, (n, 1)).astype("f2")
    data[-1] = 2048
    check(client, data, np.array([[2040], [7]], "f4"), 100, "l2", exact=True)
    if n > 2**20:  # two waves, with folds
        check(client, data, np.arange(0, 2041, 255, "f4").reshape(9, 1), 2000, "l2", exact=True)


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
    check(client, data, queries, int(2 ** random.uniform(0, 11)), METRICS[seed % 3])


@both_dtypes
@pytest.mark.parametrize(("n", "d", "q"), [(16_000, 128, 1), (3001, 384, 19), (9000, 5, 70)])
def test_tiles_of_many_rows(client, random, dtype, n, d, q):
    data, queries = random.integers(-9, 9, (n, d)).astype(dtype), random.integers(-9, 9, (q, d)).astype("f4")
    check(client, data, queries, 10, "l2", exact=True)


@pytest.mark.parametrize("k", [1, 10, 128, 2048])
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


@pytest.mark.parametrize(
    ("n", "d", "dtype", "q"),
    [(33, 24_576, "f4", 5), (70, 24_577, "f4", 5), (65, 100_000, "f2", 3), (3, 2**20 + 8, "f2", 1)],
)
def test_rows_that_take_several_passes(client, random, n, d, dtype, q):
    data, queries = (random.integers(-1, 2, (rows, d), "i1") for rows in (n, q))
    for metric in METRICS:
        check(client, data.astype(dtype), queries.astype("f4"), 50, metric, exact=metric != "cosine")


@pytest.mark.parametrize(("n", "d", "q", "k"), [(180_000, 1, 19, 10), (30, 1600, 1100, 2048)])
def test_a_batch_of_several_waves(client, random, n, d, q, k):
    data, queries = (random.integers(-30, 30, (rows, d)).astype("f4") for rows in (n, q))
    check(client, data, queries, k, "dot", exact=True)


def test_scratch_does_not_grow_with_the_batch(client):
    def lane_bytes(data, q):
        before = client.gauge("device_bytes")
        lanes.append(Lane(client, "knn", {"data": data, "query": f"{data}{q}", "k": 1}, {}))
        return client.gauge("device_bytes") - before

    lanes = []
    for data, d in ("narrow", 1), ("sifted", 32):
        client.create(data, "f16", 500_000, d)
        for q in 256, 2048:
            client.create(f"{data}{q}", "f32", q, d)
        assert 0 < lane_bytes(data, 256) == pytest.approx(lane_bytes(data, 2048), abs=2**16)
        assert lane_bytes(data, 2048) <= 2**25


def check_sifted(client, data, queries, k, metric, alone):
    """A batch that is large enough to be sifted must give the bits that the plain scan gives each query."""
    (n, d), q = data.shape, len(queries)
    assert q > 4 and n > max(4096, 256 * k) and n * d >= max(2**16 * k, 2**27 // q)
    client.put("data", data)
    together = client.run("knn", data="data", query=queries, k=k, metric=metric)
    for i in np.arange(q)[alone]:
        plain = client.run("knn", data="data", query=queries[i], k=k, metric=metric)
        np.testing.assert_equal({name: together[name][i] for name in plain}, plain, f"query {i}")
    client.call("buffer.delete", name="data")


def hard_rows(random, kind, n, d):
    """Vectors for which the sieve's bounds are weak or do not hold."""
    rows = random.standard_normal((n, d), "f4")
    chosen = random.random(n)
    if kind == "duplicates":
        rows = rows[random.integers(50, size=n)]
    elif kind == "near-duplicates":
        rows = rows[random.integers(20, size=n)] + rows * np.float32(2e-3)
    elif kind == "huge-column":
        rows[:, 5] = 3000 + 5 * rows[:, 5]
    elif kind == "ten-orders":
        rows *= 10 ** random.uniform(-6, 4, (n, 1))
    elif kind == "cone":
        rows += 3 * rows[0]
    elif kind == "spare":
        rows[(chosen < 0.3) | (np.arange(n) // 500 % 2 == 1), -1] = np.nan
        rows[chosen > 0.9] = 0
    elif kind == "few":
        rows[chosen > 6 / n, 0] = np.nan
    elif kind == "extremes":
        rows[chosen < 0.003] *= 2.0 ** random.choice(
            [-140, -70, -41, -20, 36, 70, 124], (np.sum(chosen < 0.003), 1)
        )
        rows[chosen > 0.999, 3] = np.inf
    return rows


@every_metric
@both_dtypes
@pytest.mark.parametrize(
    "kind", ["duplicates", "near-duplicates", "huge-column", "ten-orders", "cone", "spare", "few", "extremes"]
)
def test_sifting_changes_no_answer(client, random, kind, dtype, metric):
    rows = hard_rows(random, kind, 7700, 264)
    queries = np.nan_to_num(rows[:67], posinf=np.inf) * (1 + random.standard_normal((67, 264), "f4") / 8)
    queries[-5:] = random.standard_normal(264) * np.array([[0], [np.nan], [1e-30], [1e30], [1e-9]])
    with np.errstate(over="ignore"):
        check_sifted(client, rows.astype(dtype), queries, 10, metric, np.r_[0:62:4, 62:67])


@every_metric
@both_dtypes
def test_sifting_allows_for_rounding_that_all_goes_one_way(client, dtype, metric):
    """Rounded to 11 bits, the query's first half shrinks and its second grows, by nearly all that they can.
    Row 77 is the best by a little, and loses the most; as f32 it also loses by being cut."""
    data, query = np.zeros((8200, 256), "f4"), np.zeros(256, "f4")
    query[:100], query[100:200] = (1 + 0.98 * 2**-11) / 16, (1 + 1.02 * 2**-11) / 16
    query[-1] = np.sqrt(1 - np.sum(query.astype("f8") ** 2))
    data[:, -2] = 1
    data[1000::64, 100:200] = 1 / 16
    data[1000::64, 100] *= 1 - 2**-7
    data[77, :100] = (1 + (dtype == "f4") * 0.99 * 2**-10) / 16
    data[77, -2] = data[1000::64, -2] = 0
    data[1000::64, -3] = 2**-7
    result = check(client, data.astype(dtype), np.tile(query, (64, 1)), 1, metric)
    assert np.all(result["ids"] == 77)


@pytest.mark.parametrize(
    ("n", "d", "dtype", "q", "k"),
    [
        (4200, 32, "f2", 1100, 2),
        (4097, 20, "f4", 1700, 1),
        (38_501, 264, "f2", 14, 150),
        (4111, 16_384, "f2", 5, 16),
        (5000, 1000, "f4", 30, 17),
        pytest.param(2**20 + 33, 32, "f2", 70, 128, marks=pytest.mark.slow),
        pytest.param(530_000, 256, "f2", 5, 2048, marks=pytest.mark.slow),
    ],
)
def test_sifted_batches_of_any_shape(client, random, n, d, dtype, q, k):
    data = random.integers(-99, 99, (n, d), "i1").astype(dtype)
    queries = random.standard_normal((q, d), "f4")
    queries[-1] = data[:: n // (3 * k + 30)] = data[-1]  # too many ties for a short list
    check_sifted(client, data, queries, k, METRICS[k % 3], slice(None, None, -1 - q // 20))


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


def check_at_any_scale(client, data, queries, k, metric):
    """For finite input. float64 holds every product of two f32, so it is the reference at any scale."""
    result = client.run("knn", data=data, query=queries, k=k, metric=metric)
    sign = 1 if metric == "l2" else -1
    for query, ids, scores in zip(queries, result["ids"], result["scores"], strict=True):
        truth, sizes = true_scores(data, query, metric)
        slack = 4e-6 * sizes
        assert len(set(ids)) == k and np.all(ids >= 0)
        assert np.all(sign * scores[:-1] <= sign * scores[1:])
        with np.errstate(over="ignore"):
            least, most = (truth - slack).astype("f4"), (truth + slack).astype("f4")
        assert np.all((least[ids] <= scores) & (scores <= most[ids]))
        assert metric != "cosine" or np.all(np.abs(scores) <= 1)
        # No row may be clearly better than one that was put ahead of it.
        worst = sign * truth + slack
        behind = np.append(worst[ids[1:]], np.delete(worst, ids).min(initial=np.inf))
        assert np.all((sign * truth - slack)[ids] <= np.minimum.accumulate(behind[::-1])[::-1])


def scaled(random, shape, dtype, centre, spread):
    """Vectors within a factor of 2**spread of 2**centre, as far as the dtype goes. Some are sparse."""
    limits = np.finfo(dtype)
    powers = centre + random.uniform(-spread, spread, (shape[0], 1))
    powers = powers - random.choice([0, 0, 60]) * random.random(shape)
    values = random.standard_normal(shape) * 2 ** np.clip(powers, limits.minexp - limits.nmant, limits.maxexp)
    values[random.random(shape) < random.choice([0, 0, 0.5, 0.98], (shape[0], 1))] = 0
    return np.clip(values, limits.min, limits.max).astype(dtype)


@every_metric
@both_dtypes
@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 9))])
def test_finite_input_of_any_scale_is_ranked_rightly(client, seed, dtype, metric):
    random = np.random.default_rng(seed)
    centres = [-149, -126, -75, -63, -50, -32, 0, 32, 63, 100, 127]
    for d in [1, 2, 7, 64, 131, 200, 384, 776, 1544, 3203]:
        for centre in random.choice(centres, 4):
            n, spread = int(random.integers(1, 300)), random.choice([0, 3, 30, 300])
            data = scaled(random, (n, d), dtype, centre if dtype == "f4" else centre / 6, spread)
            queries = scaled(random, (5, d), "f4", random.choice([centre, random.choice(centres)]), spread)
            queries[3], queries[4] = data[random.integers(n)], 0
            check_at_any_scale(client, data, queries, min(n, random.choice([3, 128])), metric)


@pytest.mark.parametrize("metric", ["l2", "dot"])
@pytest.mark.parametrize("d", [1, 128, 2000])
def test_scores_keep_their_order_beyond_the_range_of_f32(client, random, d, metric):
    """Neighbours differ by a few parts in a million, at each power of two that f32 holds."""
    for power in range(-126, 128, 3):
        data, query = np.zeros((40, d), "f4"), np.zeros(d, "f4")
        data[:, -1] = (1 + random.permutation(np.arange(-20, 20)) * 2.0**-19) * 2.0**power
        query[-1] = random.choice([-1, 1]) * 2.0**power * (metric == "dot")
        truth = true_scores(data, query, metric)[0]
        result = client.run("knn", data=data, query=query, k=40, metric=metric)
        assert result["ids"].tolist() == np.argsort(truth if metric == "l2" else -truth).tolist(), power


@every_metric
@both_dtypes
@pytest.mark.parametrize("d", [3, 64, 131, 200, 384, 768, 2000])
def test_a_sum_that_underflows_is_told_from_a_true_zero(client, random, d, dtype, metric):
    """Each vector has one element, in any column. Tiny ones are in the rows, in the queries, or in both."""
    least = np.finfo(dtype).smallest_subnormal
    for row_size, query_size in [(least, 2.0**-40), (2.0**-14, 2.0**-146), (least, 2.0**-149)]:
        columns = random.choice(d, 3, replace=False)
        data, queries = np.zeros((70, d), dtype), np.zeros((4, d), "f4")
        data[np.arange(70), random.choice(columns, 70)] = random.integers(-9, 10, 70) * row_size
        queries[np.arange(3), columns] = query_size
        check_at_any_scale(client, data, queries, 70, metric)


@pytest.mark.parametrize(
    ("metric", "query", "data", "ids", "scores"),
    [
        ("cosine", [1, 0], [[4.5e-23, 2e-23], [1, 0.1]], [1, 0], [0.9950372, 0.9138115]),
        ("cosine", [3, 4], [[4, 3], [3e20, 4e20]], [1, 0], [1, 0.96]),
        ("cosine", [1e-45, 0], [[-1e-45, 0], [0, 0], [3e38, 3e38]], [2, 1, 0], [0.7071068, 0, -1]),
        ("l2", [0, 0], [[9e19, 0], [3e19, 0], [1e19, 0]], [2, 1, 0], [1e38, np.inf, np.inf]),
        ("l2", [0, 0], [[2e-30, 0], [1e-45, 0], [0, 0]], [2, 1, 0], [0, 0, 0]),
        ("l2", [-3e38, 0], [[np.inf, 0], [3e38, 0], [2e38, 0]], [2, 1, 0], [np.inf] * 3),
        (
            "dot",
            [2.0**100] * 2,
            [[-1, 0], [2.0**100, -(2.0**100)], [1, 0]],
            [2, 1, 0],
            [2.0**100, 0, -(2.0**100)],
        ),
        ("dot", [1e-30, 0], [[-1e-30, 0], [0, 5], [1e-30, 0]], [2, 1, 0], [0, 0, 0]),
    ],
)
def test_very_large_and_very_small_values(client, metric, query, data, ids, scores):
    result = client.run(
        "knn", data=np.array(data, "f4"), query=np.array(query, "f4"), k=len(ids), metric=metric
    )
    assert result["ids"].tolist() == ids
    np.testing.assert_allclose(result["scores"], scores, rtol=1e-6)


@both_dtypes
@pytest.mark.parametrize("d", [3, 384, 2000])
def test_the_cosine_of_a_row_with_itself_does_not_pass_one(client, random, d, dtype):
    rows = random.standard_normal((64, d)).astype(dtype)
    result = client.run("knn", data=np.vstack([rows, -rows]), query=rows.astype("f4"), k=128, metric="cosine")
    assert result["ids"][:, 0].tolist() == list(range(64))
    ends = result["scores"][:, [0, -1]] * [1, -1]
    assert np.all((ends > 1 - 1e-6) & (ends <= 1))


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
        ("2048", {"k": 2049}),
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
