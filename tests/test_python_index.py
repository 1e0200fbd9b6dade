"""The Python package's indexes. Most tests run on both the blocking and the asyncio client."""

import asyncio
import functools
import importlib
import inspect
import os
import pwd

import numpy as np
import pytest

from support.package import gpucomm
from support.python_index import Model, random_filter

schema = importlib.import_module("gpucomm._schema")
FIELDS = ["tenant", "year"]


class Awaited:
    """An asyncio client, index or lane, called as a blocking one."""

    def __init__(self, target, loop):
        self._target, self._loop = target, loop

    def _call(self, function, *args, **named):
        result = function(*args, **named)
        if inspect.isawaitable(result):
            result = self._loop.run_until_complete(result)
        is_handle = isinstance(result, (gpucomm.AsyncIndex, gpucomm.AsyncSearchLane))
        return Awaited(result, self._loop) if is_handle else result

    def __getattr__(self, name):
        value = getattr(self._target, name)
        return functools.partial(self._call, value) if callable(value) else value

    def __call__(self, *args, **named):
        return self._call(self._target, *args, **named)

    def __enter__(self):
        return self.__aenter__()

    def __exit__(self, *error):
        self.__aexit__(*error)


@pytest.fixture(params=["blocking", "asyncio"])
def gpu(request, daemon):
    loop = asyncio.new_event_loop()
    client = gpucomm.Client() if request.param == "blocking" else Awaited(gpucomm.AsyncClient(), loop)
    yield client
    client.close()
    loop.close()


@pytest.fixture
def small_parts(monkeypatch):
    monkeypatch.setattr(schema, "PART_BYTES", 400)


@pytest.mark.host
@pytest.mark.parametrize("name", ["Index", "SearchLane"])
def test_both_kinds_have_the_same_methods(name):
    def methods(kind):
        public = {key: value for key, value in vars(kind).items() if key[0] != "_" or key == "__call__"}
        return {key: inspect.signature(value).parameters for key, value in public.items()}

    assert methods(getattr(gpucomm, name)) == methods(getattr(gpucomm, f"Async{name}"))


@pytest.mark.parametrize(("metric", "dtype"), [("l2", "f32"), ("dot", np.float16)])
def test_changes_in_parts_agree_with_a_model(gpu, small_parts, metric, dtype):
    index = gpu.create_index("rows", 6, dtype, metric=metric, fields=FIELDS)
    model = Model(metric)
    for _ in range(6):
        model.change_and_check(index)
        assert index.describe()["rows"] == len(model.rows)


@pytest.mark.parametrize("queries", [None, 3])
def test_each_call_of_a_lane_has_its_own_filter(gpu, queries):
    index, model = gpu.create_index("rows", 6, fields=FIELDS), Model("l2")
    random, shape = model.random, (6,) if queries is None else (queries, 6)
    with index.lane(7, queries=queries, depth=2) as plain, index.lane(7, queries=queries, among=50) as listed:
        for turn in range(9):
            model.upsert(index)
            query, among = random.integers(-2, 3, shape), model.some_ids(turn * 6)
            each = [random_filter(random) for _ in range(3)]
            where = [None, each[0], each if queries else each[1]][turn % 3]
            np.testing.assert_equal(plain(query, where=where), model.search(query, 7, where))
            np.testing.assert_equal(
                listed(query, where=where, among=among), model.search(query, 7, where, among)
            )
        for where in each[:2]:
            plain.send(query, where=where)
        assert plain.pending == plain.depth == 2
        for where in each[:2]:
            np.testing.assert_equal(plain.receive(), model.search(query, 7, where))
        for lane, among, words in (
            (plain, [1], "among=1"),
            (listed, range(51), "among=51"),
            (listed, None, "must"),
        ):
            with pytest.raises(gpucomm.BadArgument, match=words):
                lane(query, among=among)


def test_handles_and_lanes_follow_a_name(gpu):
    live, fresh = gpu.create_index("live", 2), gpu.create_index("fresh", 2)
    live.upsert(1, [0, 0])
    fresh.upsert([2**63 - 1], [[3, 4]])
    fresh.upsert([], [])
    with live.lane(2) as lane:
        assert lane([0, 0], where={})["ids"].tolist() == [1, -1]
        with pytest.raises(gpucomm.Exists):
            fresh.rename("live")
        fresh.rename("live", replace=True)
        for search in lane, functools.partial(live.search, k=2), functools.partial(fresh.search, k=2):
            np.testing.assert_equal(search([0, 0]), {"ids": [2**63 - 1, -1], "scores": [25, np.nan]})
    assert [info["name"] for info in gpu.indexes()] == ["live"]
    for name in "live", f"{os.getuid()}/live", f"{pwd.getpwuid(os.getuid()).pw_name}/live":
        opened = gpu.index(name)
        assert (opened.dims, opened.dtype, opened.metric, opened.fields) == (2, np.float32, "l2", ())
    live.delete()
    gpu.create_index("live", 3)
    with pytest.raises(gpucomm.BadArgument, match="open it again"):
        live.read([1])
    live.delete()
    for use in lambda: gpu.index("live"), live.describe, lambda: live.remove([]), lambda: live.search([0, 0]):
        with pytest.raises(gpucomm.NotFound):
            use()


def test_a_bad_last_row_changes_nothing(gpu, small_parts):
    index = gpu.create_index("rows", 2, "f16", fields=FIELDS)
    good = {"ids": list(range(50)), "vectors": [[1, 2]] * 50, "fields": {"tenant": 1, "year": range(50)}}

    def ending(key, last):
        return {key: [*good[key][:-1], last]}

    for change, words in [
        (ending("ids", -3), "id -3 is negative"),
        (ending("ids", 0), "id 0 is repeated"),
        (ending("ids", 49.5), "ids: .* fit"),
        (ending("ids", 2**63), "ids: .* fit"),
        ({"ids": np.arange(50) + (2.0**53 - 49)}, "ids: float64 may have rounded"),
        ({"ids": (np.arange(50) * 2**20).astype("f4")}, "ids: float32 may have rounded"),
        ({"fields": {"tenant": np.float64(-(2**53) - 1), "year": 2}}, "tenant: float64 may have rounded"),
        (ending("vectors", [0, np.nan]), "id 49 .* not finite"),
        (ending("vectors", [0, -65520.0]), "id 49 .* not finite in float16"),
        (ending("vectors", [0]), "differ in length"),
        ({"vectors": np.array([[1, 2]] * 49 + [[np.inf, 0]], "f2")}, "id 49 .* not finite"),
        ({"vectors": np.array([[1, 2]] * 49 + [[1e39, 0]])}, "vectors: .* fit"),
        ({"vectors": np.ones((2, 50))}, r"\[2, 50\] but must have \[50, 2\]"),
        ({"ids": set(range(50))}, "order"),
        ({"fields": None}, "lacks tenant, year"),
        ({"fields": [[1, 2]] * 50}, "must map"),
        ({"fields": {"tenant": 1, "yaer": 2}}, "no field 'yaer'; it has tenant, year"),
        ({"fields": {"tenant": 1, "year": [2]}}, "there are 50 ids"),
        ({"fields": {"tenant": 1, "year": [2] * 49 + [0.5]}}, "year: .* fit"),
    ]:
        with pytest.raises(gpucomm.BadArgument, match=words):
            index.upsert(**good | change)
    assert index.describe()["rows"] == 0
    index.upsert(**good | ending("vectors", [0, 65519.0]))
    assert index.read(49)["vectors"].tolist() == [[0, 65504]]


def test_a_filter_that_could_be_misread_is_refused(gpu):
    index = gpu.create_index("rows", 2, fields="year")
    for options, words in [
        *(
            ({"where": {"year": bad}}, "integer or a tuple")
            for bad in ([1, 2], (1, 2, 3), 1.5, "1", None, (0.5, 2))
        ),
        ({"where": {"year": (0, 2**63)}}, "does not fit"),
        ({"where": {"tenant": 1}}, "no field 'tenant'"),
        ({"where": [{}] * 3}, "3 filters, for 2 queries"),
        ({"where": "year > 1"}, "takes a dict"),
        ({"among": np.array([True, False])}, "not a mask"),
        ({"among": [[1], [2]]}, "flat"),
        ({"k": 0}, "k"),
    ]:
        with pytest.raises(gpucomm.BadArgument, match=words):
            index.search([[0, 0], [1, 1]], **options)


def test_a_mapped_file_goes_in_parts_until_the_quota(start_daemon, tmp_path):
    vectors = np.lib.format.open_memmap(tmp_path / "rows.npy", "w+", "f4", (20_000, 1024))
    vectors[:, 0] = np.arange(20_000)
    with gpucomm.Client(start_daemon(user_device_mib=64).socket) as gpu:
        index = gpu.create_index("rows", 1024)
        assert index and len(index) == 0
        with pytest.raises(gpucomm.Limit, match="rows had been stored") as refusal:
            index.upsert(range(20_000), vectors)
        assert f"the first {len(index)} rows" in str(refusal.value)
        assert np.array_equal(index.read(range(len(index)))["vectors"], vectors[: len(index)])


def test_a_search_takes_the_quick_way(daemon, monkeypatch):
    with gpucomm.Client() as gpu:
        index = gpu.create_index("rows", 2, fields=FIELDS)
        index.upsert([4, 5], np.eye(2), {"tenant": [1, 2], "year": 0})
        monkeypatch.setattr(gpu._session, "perform", None)
        assert index.search([1, 0], 1, where={"tenant": 2}, among={4, 5})["ids"] == [5]
        found = index.search(np.eye(2), 1, where=[{"tenant": 2}, {"tenant": 1}])
        assert found["ids"].tolist() == [[5], [4]]
