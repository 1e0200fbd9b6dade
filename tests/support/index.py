"""A sequential model of an index in float64 NumPy, and an index on a daemon that is held to it."""

import numpy as np
import pytest

from support.lane import Lane
from support.rpc import DTYPES, outputs_of, to_array

METRICS = ("l2", "dot", "cosine")
LEAST, MOST = -(2**63), 2**63 - 1
ROUNDING = 4e-6  # of the size of a score's terms
UPSERT_BYTES = 16 << 20

every_metric = pytest.mark.parametrize("metric", METRICS)
both_dtypes = pytest.mark.parametrize("dtype", ["f32", "f16"])


def integers(values):
    return np.array(values, "i8")


def normal(random, *shape):
    return random.standard_normal(shape, "f4")


def whole(random, *shape, spread=9):
    """Small whole numbers, whose distances and products f32 holds exactly. They tie often."""
    return random.integers(-spread, spread + 1, shape).astype("f4")


def sparse_ids(random, count):
    """Distinct, of any size, and in no order."""
    return random.permutation(count) * (MOST // count) + random.integers(MOST // count, size=count)


def listed(client):
    return {entry["name"]: entry for entry in client.call("index.list")}


def assert_same(first, second):
    np.testing.assert_array_equal(first["ids"], second["ids"])
    np.testing.assert_array_equal(first["scores"], second["scores"])


class Model:
    """Its rows are in order of id. A change replaces its arrays, so `copy.copy` gives a snapshot."""

    def __init__(self, dims, dtype="f32", metric="l2", fields=(), keep=False, shared=False):
        self.dims, self.metric = dims, metric
        self.options = {
            "dims": dims,
            "dtype": dtype,
            "metric": metric,
            "fields": list(fields),
            "keep": keep,
            "shared": shared,
        }
        self.ids = integers([])
        self.vectors = np.zeros((0, dims), DTYPES[dtype])
        self.fields = np.zeros((0, len(fields)), "i8")

    def upsert(self, ids, vectors, fields=None):
        fields = np.zeros((len(ids), 0), "i8") if fields is None else fields
        self.ids, firsts = np.unique(np.append(ids, self.ids), return_index=True)
        self.vectors = np.vstack([vectors.astype(self.vectors.dtype), self.vectors])[firsts]
        self.fields = np.vstack([fields, self.fields])[firsts]

    def remove(self, ids):
        stays = ~np.isin(self.ids, ids)
        self.ids, self.vectors, self.fields = self.ids[stays], self.vectors[stays], self.fields[stays]
        return int((~stays).sum())

    def read(self, ids):
        found = np.isin(ids, self.ids)
        result = {"found": found.astype("u1")}
        for name, table in (("vectors", self.vectors), ("fields", self.fields)):
            result[name] = np.zeros((len(ids), table.shape[1]), table.dtype)
            result[name][found] = table[np.searchsorted(self.ids, ids[found])]
        return result

    def scan(self, query, low=LEAST, high=MOST, among=None):
        """The ids that pass, their costs (least is best), and how far rounding may move each cost."""
        passes = ((low <= self.fields) & (self.fields <= high)).all(1) & ~np.isnan(query).any()
        if among is not None:
            passes &= np.isin(self.ids, among)
        rows, query = self.vectors[passes].astype("f8"), query.astype("f8")
        # BLAS is left out, as it may round equal rows differently.
        terms = (rows - query) ** 2 if self.metric == "l2" else rows * -query
        costs, sizes = terms.sum(1), abs(terms).sum(1)
        if self.metric == "cosine":
            lengths = np.sqrt((rows**2).sum(1)) * np.sqrt((query**2).sum())
            costs, sizes = costs / np.where(lengths, lengths, 1), np.ones(len(rows))
        return self.ids[passes], costs, ROUNDING * sizes

    def check(self, result, query, k=10, low=LEAST, high=MOST, among=None, exact=False):
        """With `exact`, no two scores differ by rounding alone, so that only one list of ids is right."""
        assert (result["ids"].dtype, result["scores"].dtype) == ("i8", "f4")
        assert result["ids"].shape == result["scores"].shape == (*query.shape[:-1], k)
        queries, sign = np.atleast_2d(query), 1 if self.metric == "l2" else -1
        lows, highs = (np.broadcast_to(end, (len(queries), self.fields.shape[1])) for end in (low, high))
        for n, one in enumerate(queries):
            case = f"query {n} for {k} of {len(self.ids)} rows, {self.options}"
            ids, costs = result["ids"].reshape(-1, k)[n], sign * result["scores"].reshape(-1, k)[n]
            passing, truth, slack = self.scan(one, lows[n], highs[n], among)
            count = min(k, len(passing))
            assert (ids[count:] == -1).all() and np.isnan(costs[count:]).all(), case
            ids, costs = ids[:count], costs[:count]
            if exact:
                assert ids.tolist() == passing[np.argsort(truth, kind="stable")[:count]].tolist(), case
            places = np.searchsorted(passing, ids)
            assert len(set(ids)) == count and (passing.take(places, mode="clip") == ids).all(), case
            least, most = truth - slack, truth + slack
            with np.errstate(over="ignore"):
                assert (least[places].astype("f4") <= costs).all(), case
                assert (costs <= most[places].astype("f4")).all(), case
            assert (costs[:-1] <= costs[1:]).all(), case
            assert self.metric != "cosine" or (abs(costs) <= 1).all(), case
            # No row, returned or not, is clearly better than one that was put ahead of it.
            ahead = np.maximum.accumulate(least[places])
            assert (ahead <= most[places]).all(), case
            assert ahead.max(initial=-np.inf) <= np.delete(most, places).min(initial=np.inf), case

    def is_held_by(self, client, name, ids=()):
        """Whether the daemon's index has just these options and rows. It is asked for `ids` too."""
        ids = np.union1d(self.ids, integers(ids))
        result = client.call("index.read", name=name, ids=ids)
        for key, expected in self.read(ids).items():
            actual = to_array(result[key])
            if actual.dtype != expected.dtype or not np.array_equal(actual, expected):
                return False
        return {**self.options, "rows": len(self.ids)}.items() <= listed(client)[name].items()


class Index:
    """Makes each change on the daemon and then, unless it was refused, in `model`."""

    def __init__(self, client, name, dims, **options):
        client.call("index.create", name=name, dims=dims, **options)
        self.client, self.name, self.model = client, name, Model(dims, **options)

    def upsert(self, ids, vectors, fields=None):
        ids, fields = integers(ids), None if fields is None else integers(fields)
        vectors = vectors if isinstance(vectors, np.ndarray) else np.array(vectors, "f4")
        step = UPSERT_BYTES // (4 * self.model.dims + 40)
        for part in (slice(first, first + step) for first in range(0, len(ids), step)):
            rows = {
                "ids": ids[part],
                "vectors": vectors[part],
                "fields": None if fields is None else fields[part],
            }
            assert self.client.call("index.upsert", name=self.name, **rows) is None
            self.model.upsert(**rows)
        return self

    def remove(self, ids):
        result = self.client.call("index.remove", name=self.name, ids=integers(ids))
        assert result == {"removed": self.model.remove(ids)}

    def rename(self, to, **options):
        assert self.client.call("index.rename", name=self.name, to=to, **options) is None
        self.name = to

    def request(self, query, **args):
        """For `send_together`."""
        return "run", {"op": "index.search", "args": {"index": self.name, "query": query, **args}}

    def search(self, query, exact=False, **args):
        """Returns the outputs, once they have been checked."""
        method, params = self.request(query, **args)
        result = outputs_of(self.client.call(method, **params))
        self.model.check(result, query, exact=exact, **args)
        return result

    def lane(self, inputs, args=None, **options):
        return Lane(self.client, "index.search", {"index": self.name, **(args or {})}, inputs, **options)

    def check_whole(self):
        """Reads every row, and searches for some."""
        assert self.model.is_held_by(self.client, self.name)
        self.search(normal(np.random.default_rng(0), 2, self.model.dims), k=50)


def filled(client, random, name="rows", rows=500, dims=24, **options):
    """An index of whole numbers, with ids from 0 and fields from 0 to 9."""
    index = Index(client, name, dims, **options)
    fields = random.integers(10, size=(rows, len(options["fields"]))) if "fields" in options else None
    return index.upsert(random.permutation(rows), whole(random, rows, dims), fields)
