"""A dict that does what the package's indexes should. Small whole numbers keep scores exact and tied."""

import numpy as np


def random_filter(random):
    tenant, (low, high) = random.integers(3), sorted(random.integers(2015, 2026, 2))
    choices = [{}, {"tenant": tenant}, {"year": (low, None)}, {"year": (None, high)}]
    return [*choices, {"year": (low, high), "tenant": tenant}][random.integers(5)]


def passes(value, condition):
    low, high = condition if isinstance(condition, tuple) else (condition, condition)
    return (low is None or low <= value) and (high is None or value <= high)


class Model:
    """Of an index with 6 dims and the fields tenant and year."""

    def __init__(self, metric):
        self.metric, self.rows, self.random = metric, {}, np.random.default_rng(12)

    def some_ids(self, count):
        """Too large for a float, and all with the same low bits."""
        return [2**62 + 1 + 3072 * int(number) for number in self.random.choice(150, count, replace=False)]

    def upsert(self, index):
        ids, vectors = self.some_ids(60), self.random.integers(-2, 3, (60, 6))
        tenant, years = self.random.integers(3), self.random.integers(2015, 2026, 60)
        index.upsert(ids, vectors, {"year": years, "tenant": tenant})
        for id, vector, year in zip(ids, vectors, years, strict=True):
            self.rows[id] = vector, {"tenant": tenant, "year": year}

    def search(self, query, k, where=None, among=None):
        if query.ndim == 2:
            filters = where if isinstance(where, list) else [where] * len(query)
            each = [self.search(one, k, own, among) for one, own in zip(query, filters, strict=True)]
            return {key: np.array([found[key] for found in each]) for key in ("ids", "scores")}
        ranked = sorted(
            (((vector - query) ** 2).sum() if self.metric == "l2" else -vector @ query, id)
            for id, (vector, fields) in self.rows.items()
            if (among is None or id in among) and all(passes(fields[key], where[key]) for key in where or {})
        )
        losses, ids = zip(*(ranked + [(np.nan, -1)] * k)[:k], strict=True)
        return {"ids": np.array(ids), "scores": np.array(losses) * (1 if self.metric == "l2" else -1)}

    def check(self, index):
        ids, absent = self.some_ids(70), (np.zeros(6), {"tenant": 0, "year": 0})
        vectors, fields = zip(*(self.rows.get(id, absent) for id in ids), strict=True)
        columns = {key: [row[key] for row in fields] for key in ("tenant", "year")}
        expected = {"found": [id in self.rows for id in ids], "vectors": np.array(vectors), "fields": columns}
        np.testing.assert_equal(index.read(ids), expected)
        queries = self.random.integers(-2, 3, (3, 6))
        filters = [random_filter(self.random), None, random_filter(self.random)]
        for query, k, where, among in [
            (queries[0], 200, None, None),
            (queries[1], 9, filters[0], set(ids)),
            (queries[2], 2, None, []),
            (queries, 9, filters, None),
            (queries, 9, filters[2], ids),
        ]:
            np.testing.assert_equal(
                index.search(query, k, where=where, among=among), self.search(query, k, where, among)
            )

    def change_and_check(self, index):
        self.upsert(index)
        ids = self.some_ids(55)
        assert index.remove(ids) == sum(self.rows.pop(id, None) is not None for id in ids)
        self.check(index)
