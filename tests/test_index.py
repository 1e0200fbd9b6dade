"""The methods of indexes: making, changing, reading, listing and renaming, and who may do each."""

import numpy as np
import pytest

from support.index import LEAST, MOST, Index, both_dtypes, filled, integers, listed, normal, sparse_ids, whole
from support.lane import Lane
from support.rpc import eventually, outputs_of, raises, to_array
from support.work import floats

ALICE, BOB = 61001, 61002


@pytest.fixture
def random():
    return np.random.default_rng(12)


def requests_on(name):
    """Every request that names an index of two dimensions: first the two that only read."""
    return [
        ("run", {"op": "index.search", "args": {"index": name, "query": [0, 0]}}),
        ("index.read", {"name": name, "ids": [0]}),
        ("index.upsert", {"name": name, "ids": [0], "vectors": [[1, 2]]}),
        ("index.remove", {"name": name, "ids": [0]}),
        ("index.rename", {"name": name, "to": "taken"}),
        ("index.delete", {"name": name}),
    ]


def errors_of(client, requests):
    return [client.reply(msgid)[0] for msgid in client.send_together(requests)]


def codes_of(client, requests):
    return [error and error.partition(":")[0] for error in errors_of(client, requests)]


def test_plain_lists_are_enough_and_work_may_follow_the_creation_at_once(client):
    for msgid in client.send_together(
        [
            ("index.create", {"name": "points", "dims": 2}),
            ("index.upsert", {"name": "points", "ids": [7, 3], "vectors": [[3, 4], [1, 0]]}),
        ]
    ):
        assert client.result(msgid) is None
    result = client.run("index.search", index="points", query=[0, 0])
    assert result["ids"].tolist() == [3, 7] + [-1] * 8
    np.testing.assert_array_equal(result["scores"], [1, 25] + [np.nan] * 8)


def test_the_list_is_oldest_first_and_shows_the_defaults(client, random):
    Index(client, "z", 3)
    filled(
        client, random, "a", 1000, 64, dtype="f16", metric="cosine", fields=["x", "y"], keep=True, shared=True
    )
    first, second = client.call("index.list")
    defaults = {"dtype": "f32", "metric": "l2", "fields": [], "keep": False, "shared": False}
    assert {"name": "z", "dims": 3, "rows": 0, "loading": False, **defaults}.items() <= first.items()
    assert (second["name"], second["rows"], second["fields"]) == ("a", 1000, ["x", "y"])
    assert (second["dtype"], second["metric"], second["keep"], second["shared"]) == (
        "f16",
        "cosine",
        True,
        True,
    )
    assert first["bytes"] < 1000 * 64 * 2 <= second["bytes"]
    client.put("b", floats(1))
    assert first["owner"] == client.call("buffer.stat", name="b")["owner"]


@pytest.mark.host
@pytest.mark.parametrize(
    "change",
    [
        *({"dims": dims} for dims in (None, 0, -1, 16_385, 2**32 + 2, 1.5)),
        *({"dtype": dtype} for dtype in ("f64", "i8", "half")),
        *({"name": name} for name in (None, "", "1st", "../up", "#1", "n" * 65)),
        *({"fields": fields} for fields in (list("abcde"), ["a", "a"], [""], ["a\nb"], [1], "a")),
        {"metric": "l1"},
        {"temp": True},
    ],
    ids=str,
)
def test_a_bad_creation_makes_nothing(client, change):
    with raises("BAD_ARGUMENT"):
        client.call("index.create", **{"name": "rows", "dims": 2, **change})
    assert listed(client) == {}


def test_indexes_and_buffers_have_names_of_their_own(client, random):
    client.put("same", floats(1, 2))
    assert set(codes_of(client, requests_on("same"))) == {"NOT_FOUND"}
    index = filled(client, random, "same", dims=2)
    with raises("EXISTS", "same"):
        Index(client, "same", 2)
    index.model.check(client.run("index.search", index="same", query="same"), floats(1, 2))
    client.call("buffer.delete", name="same")
    with raises("NOT_FOUND"):
        client.run("reduce", x="same")
    index.check_whole()


@both_dtypes
def test_rows_are_added_overwritten_and_removed(client, random, dtype):
    index, ids = Index(client, "rows", 5, dtype=dtype, fields=["a", "b"]), [MOST, 0, 2**32, 2**53 + 1]
    index.check_whole()
    index.upsert(ids, normal(random, 4, 5), [[LEAST, MOST], [0, -1], [2**32, 1], [5, 6]])
    index.upsert([9, 0], normal(random, 2, 5).astype("f2"), [[1, 2], [3, 4]])
    index.check_whole()
    index.remove([2**32, 2**53, 8])
    assert index.model.is_held_by(client, "rows", [2**32, 2**53, 8])
    index.remove([*ids, 9])
    index.check_whole()
    index.upsert([2**32], normal(random, 1, 5), [[7, 7]])
    index.check_whole()


def test_a_read_keeps_the_order_of_its_ids(client):
    Index(client, "rows", 2, fields=["a"]).upsert([1, 2], [[1, 1], [2, 2]], [[10], [20]])
    result = {
        key: to_array(value).tolist()
        for key, value in client.call("index.read", name="rows", ids=[2, 5, 1]).items()
    }
    assert result == {"found": [1, 0, 1], "vectors": [[2, 2], [0, 0], [1, 1]], "fields": [[20], [0], [10]]}


def test_vectors_round_to_the_nearest_f16(client, random):
    halves = np.arange(0x7BFF, dtype="u2")
    between = (halves.view("f2").astype("f4") + (halves + 1).view("f2")) / 2
    values = np.stack([between, np.nextafter(between, 0), -np.nextafter(between, 1e9)], 1).astype("f4")
    index = Index(client, "rows", 3, dtype="f16").upsert(halves, values)
    index.upsert([10**6], [[65_519, -65_519, 1e-30]])
    index.check_whole()


def test_no_rows_are_no_change(client, random):
    index, none = filled(client, random), integers([])
    assert client.call("index.upsert", name="rows", ids=none, vectors=np.zeros((0, 24), "f4")) is None
    index.remove([])
    assert to_array(client.call("index.read", name="rows", ids=none)["vectors"]).shape == (0, 24)
    index.check_whole()


@pytest.mark.parametrize("keep", [False, True])
@both_dtypes
def test_a_bad_upsert_changes_nothing(client, random, dtype, keep):
    index = filled(client, random, dims=7, dtype=dtype, fields=["a", "b"], keep=keep)
    ids, vectors, fields = np.arange(400, 3400), normal(random, 3000, 7), np.ones((3000, 2), "i8")

    def ending_in(array, value):
        return np.append(array.flat[:-1], value).astype(array.dtype).reshape(array.shape)

    not_finite = [np.nan, np.inf, -np.inf] + [65_520, -1e30] * (dtype == "f16")
    changes = [
        *({"ids": ending_in(ids, last)} for last in (-1, LEAST, 400, 3398)),
        *({"ids": bad} for bad in (None, ids[1:], ids.astype("i4"), ids.astype("u8"), ids[:, None], "rows")),
        {"ids": [*range(2999), 2**63]},
        {"ids": [*range(2999), 3000.5]},
        *({"vectors": ending_in(vectors, value)} for value in not_finite),
        *({"vectors": ending_in(vectors.astype("f2"), value)} for value in (np.nan, np.inf)),
        *({"vectors": bad} for bad in (None, vectors[1:], vectors[:, 1:], vectors.T, vectors.astype("f8"))),
        *({"fields": bad} for bad in (None, fields[1:], fields[:, 1:], fields.astype("i4"))),
    ]
    for change in changes:
        with raises("BAD_ARGUMENT", *change):
            client.call(
                "index.upsert", **{"name": "rows", "ids": ids, "vectors": vectors, "fields": fields, **change}
            )
        assert index.model.is_held_by(client, "rows", ids), change
    index.upsert(ids, vectors, fields).check_whole()


def test_fields_for_an_index_that_has_none_are_refused(client):
    index = Index(client, "rows", 1)
    with raises("BAD_ARGUMENT", "fields"):
        index.upsert([1], [[1]], [[1]])
    index.check_whole()


@pytest.mark.parametrize("keep", [False, True])
def test_requests_are_taken_in_order_of_arrival(client, keep):
    Index(client, "rows", 1, keep=keep)
    requests = []
    for n in range(1, 21):
        requests += [
            ("index.upsert", {"name": "rows", "ids": [0, n], "vectors": [[n], [n]]}),
            ("index.remove", {"name": "rows", "ids": [n, n + 1]}),
            ("index.read", {"name": "rows", "ids": [0, n]}),
        ]
    results = [client.result(msgid) for msgid in client.send_together(requests)]
    assert results[1::3] == [{"removed": 1}] * 20
    assert [to_array(read["vectors"]).tolist() for read in results[2::3]] == [
        [[n], [0]] for n in range(1, 21)
    ]


def test_changes_go_on_after_their_connection_has_closed(client, daemon):
    Index(client, "rows", 1, keep=True)
    with daemon.connect() as leaver:
        upserts = [("index.upsert", {"name": "rows", "ids": [n], "vectors": [[n]]}) for n in range(10)]
        leaver.result(leaver.send_together([*upserts, ("ping", {})])[-1])
    assert to_array(client.call("index.read", name="rows", ids=np.arange(10))["found"]).all()


def test_an_index_grows_to_many_rows_while_a_lane_is_open(client, random):
    index = Index(client, "rows", 3, dtype="f16", fields=["a"])
    lane, ids, rows = index.lane({"query": floats(0, 0, 0)}), sparse_ids(random, 400_000), 0
    for more in (1, 30, 1000, 3066, 61_440, 200_000, 134_463):
        vectors = whole(random, more, 3, spread=500)
        index.upsert(ids[rows : rows + more], vectors, random.integers(100, size=(more, 1)))
        index.model.check(lane.call(query=vectors[-1]), vectors[-1], exact=True)
        rows += more
    index.remove(ids[:350_000:2])
    index.search(vectors[0], k=2048, low=integers([3]), high=integers([3]), exact=True)
    assert index.model.is_held_by(client, "rows", ids)


def test_memory_follows_the_rows(client, random):
    before = client.gauge("device_bytes")
    index = filled(client, random, rows=4000, dims=256)
    size_bytes = listed(client)["rows"]["bytes"]
    assert client.gauge("device_bytes") - before >= 4000 * 256 * 4
    for turn in range(1, 6):
        index.remove(index.model.ids)
        index.upsert(np.arange(4000) + turn * 4000, whole(random, 4000, 256))
        index.upsert(index.model.ids, whole(random, 4000, 256))
    assert listed(client)["rows"]["bytes"] <= 2.5 * size_bytes
    index.check_whole()
    client.call("index.delete", name="rows")
    eventually(lambda: client.gauge("device_bytes") <= before)


def test_a_read_too_large_for_a_reply_is_refused(client):
    index = Index(client, "rows", 16_384)
    with raises("LIMIT"):
        client.call("index.read", name="rows", ids=np.arange(1100))
    index.check_whole()


def test_among_has_at_most_2_to_the_23_ids(client, random):
    filled(client, random, dims=2)
    client.create("most", "i64", 2**23)
    client.create("more", "i64", 2**23 + 1)
    assert client.run("index.search", index="rows", query=[0, 0], k=2, among="most")["ids"].tolist() == [
        0,
        -1,
    ]
    with raises("LIMIT", "among"):
        client.run("index.search", index="rows", query=[0, 0], among="more")


def test_removals_and_reads_take_repeated_ids_but_no_negative_one(client):
    index = Index(client, "rows", 1).upsert([1, 2, 3], [[1], [2], [3]])
    for method in ("index.read", "index.remove"):
        with raises("BAD_ARGUMENT", "negative"):
            client.call(method, name="rows", ids=[1, -1])
    assert to_array(client.call("index.read", name="rows", ids=[2, 2])["vectors"]).tolist() == [[2], [2]]
    index.remove([1, 3, 1])
    index.check_whole()


def test_cancels_disconnections_and_deletions_in_any_order_leave_nothing(client, daemon, random):
    before, query = client.gauge("device_bytes"), whole(random, 64)
    rows = {"ids": np.arange(3000), "vectors": whole(random, 3000, 64)}
    lane = {"inputs": {"query": {"dtype": "f32", "shape": [64]}}}

    def any_request():
        name, other = random.choice(["a", "b", "c"], 2).tolist()

        def search(**args):
            return {"op": "index.search", "args": {"index": name, **args}}

        requests = [
            *[("index.create", {"name": name, "dims": 64, "keep": bool(random.integers(2))})] * 2,
            *[("index.upsert", {"name": name, **rows})] * 2,
            ("index.remove", {"name": name, "ids": np.arange(0, 3000, 2)}),
            ("index.read", {"name": name, "ids": rows["ids"]}),
            ("index.rename", {"name": name, "to": other, "replace": True}),
            ("index.delete", {"name": name}),
            ("run", {**search(query=rows["vectors"][:300]), "timeout_ms": 1 + int(random.integers(9))}),
            ("run", search(query=query, among=np.arange(40_000))),
            ("run", {**search(query=query), "rounds": 10**9}),
            ("submit", {**search(query="query"), "rounds": -1}),
            ("lane.open", {**search(), **lane}),
            ("buffer.create", {"name": "query", "dtype": "f32", "shape": [64], "temp": True}),
        ]
        return requests[random.integers(len(requests))]

    def cancel_all():
        for job in client.call("job.list", unfinished=True):
            client.reply(client.send("cancel", job=job["job"]))

    others = []
    for turn in range(100):
        others.append(daemon.connect())
        others[-1].result(others[-1].send_together([*(any_request() for _ in range(5)), ("ping", {})])[-1])
        if len(others) > 3:
            others.pop(random.integers(4)).close()
        if turn % 8 == 0:
            cancel_all()
    for other in others:
        other.close()
    cancel_all()
    assert client.counter("scans") > 0
    for name in listed(client):
        client.call("index.delete", name=name)
    eventually(lambda: client.gauge("device_bytes") <= before and not client.gauge("jobs"))
    assert not list(daemon.state_dir.glob("indexes/*/*"))


def test_a_rename_moves_the_name_and_takes_none_unasked(client, random):
    index, other = filled(client, random, "old", dims=2), filled(client, random, "other", dims=2)
    lane = index.lane({"query": floats(0, 0)})
    for code, to in (("EXISTS", "other"), ("BAD_ARGUMENT", "no good"), ("BAD_ARGUMENT", None)):
        with raises(code):
            index.rename(to)
    index.rename("new")
    assert set(codes_of(client, requests_on("old"))) == {"NOT_FOUND"}
    index.rename("newer", replace=True)
    Index(client, "old", 2)
    index.model.check(lane.call(query=floats(1, 2)), floats(1, 2))
    index.check_whole()
    other.check_whole()


def test_a_rename_to_its_own_name_loses_nothing(client, random):
    index = filled(client, random, keep=True)
    client.reply(client.send("index.rename", name="rows", to="rows", replace=True))
    index.check_whole()


def test_lanes_and_jobs_go_on_with_the_index_that_takes_the_name(client, random):
    old, query = filled(client, random, "live", fields=["a"], keep=True, shared=True), whole(random, 24)
    lane = old.lane({"query": query}, {"low": integers([5])})
    job = client.submit("index.search", {"index": "live", "query": query}, gated=True)
    new = filled(client, random, "next", 3000, dtype="f16", metric="dot", fields=["a"])
    new.rename("live", replace=True)
    assert list(listed(client)) == ["live"]
    new.check_whole()
    new.upsert([5000], 9 * query[None], [[5]])
    new.model.check(lane.call(query=query), query, low=5, exact=True)
    client.flag(job, data_ready=1)
    new.model.check(outputs_of(client.call("wait", job=job)), query, exact=True)


def test_no_search_is_lost_or_mixed_while_indexes_take_each_others_place(client, daemon):
    def version(name, n):
        return Index(client, name, 1).upsert(np.arange(300) + 1000 * n, np.full((300, 1), n, "f4"))

    live, searcher, query = version("live", 0), daemon.connect(), floats(0)
    lane = live.lane({"query": query}, {"k": 300}, depth=4)
    for n in range(1, 9):
        fresh = version("next", n)
        msgids = searcher.send_together([live.request(query, k=300)] * 20)
        for _ in range(3):
            lane.begin(query=query)
        fresh.rename("live", replace=True)
        lane.begin(query=query)
        for result in [outputs_of(searcher.result(m)) for m in msgids] + [lane.finish() for _ in range(4)]:
            seen = result["ids"][0] // 1000
            assert seen in (n - 1, n) and (result["scores"] == seen**2).all()
            assert (result["ids"] == np.arange(300) + 1000 * seen).all()
        assert seen == n


@pytest.mark.parametrize(
    "successor",
    [
        None,
        {"dims": 3, "fields": ["a", "b"]},
        *({"dims": 2, "fields": list(fields)} for fields in ("a", "abc")),
    ],
    ids=str,
)
def test_searches_are_cancelled_by_a_deletion_or_a_successor_that_does_not_fit(client, random, successor):
    index, query = filled(client, random, "live", dims=2, fields=["a", "b"]), floats(1, 2)
    lane, args = index.lane({"query": query}), {"index": "live", "query": query}
    jobs = [client.submit("index.search", args, **options) for options in ({"gated": True}, {"rounds": -1})]
    run = client.send("run", op="index.search", args=args, rounds=10**9)
    client.call("wait", job=jobs[1], round=2)
    if successor:
        filled(client, random, "next", **successor).rename("live", replace=True)
    else:
        assert client.call("index.delete", name="live") is None
    assert [client.call("wait", job=job)["state"] for job in (*jobs, lane.job)] == ["cancelled"] * 3
    with raises("CANCELLED"):
        client.result(run)
    with raises("CANCELLED"):
        lane.call(query=query)
    assert list(listed(client)) == ["live"] * bool(successor)


@pytest.mark.parametrize(("fields", "words"), [("ba", "'b' for 'a'"), ("ac", "'c' for 'b'")])
def test_a_successor_whose_fields_would_be_mistaken_is_refused(client, random, fields, words):
    live = filled(client, random, "live", dims=2, fields=["a", "b"], keep=True)
    successor = filled(client, random, "next", dims=2, fields=list(fields), keep=True)
    lane = live.lane({"query": (query := floats(1, 2))})
    with raises("BAD_ARGUMENT", words):
        successor.rename("live", replace=True)
    live.model.check(lane.call(query=query), query, exact=True)
    live.check_whole()
    successor.check_whole()


@pytest.mark.host
@pytest.mark.usefixtures("root")
class TestUsers:
    def test_a_private_index_looks_like_one_that_does_not_exist(self, daemon, random):
        alice, bob = daemon.connect(uid=ALICE), daemon.connect(uid=BOB)
        before = errors_of(bob, requests_on(f"{ALICE}/rows"))
        hers = filled(alice, random, dims=2)
        assert errors_of(bob, requests_on(f"{ALICE}/rows")) == before and all(before)
        assert set(codes_of(bob, requests_on("rows"))) == {"NOT_FOUND"}
        assert listed(bob) == {}
        filled(bob, random, dims=3).check_whole()
        bob.call("index.delete", name="rows")
        hers.check_whole()

    def test_others_may_search_and_read_a_shared_index_and_no_more(self, daemon, random):
        alice, bob, name = daemon.connect(uid=ALICE), daemon.connect(uid=BOB), f"{ALICE}/rows"
        hers, query = filled(alice, random, dims=2, shared=True), floats(1, 2)
        assert [entry["rows"] for entry in bob.call("index.list")] == [500]
        assert codes_of(bob, requests_on(name)) == [None, None] + ["DENIED"] * 4
        his = filled(bob, random, "his", dims=2)
        assert all(errors_of(bob, [("index.rename", {"name": "his", "to": name, "replace": True})]))
        lane = Lane(bob, "index.search", {"index": name}, {"query": query})
        endless = bob.submit("index.search", {"index": name, "query": query}, rounds=-1)
        hers.upsert([900], [[1, 2]]).check_whole()
        hers.model.check(lane.call(query=query), query, exact=True)
        alice.call("index.delete", name="rows")
        assert [bob.call("wait", job=job)["state"] for job in (lane.job, endless)] == ["cancelled"] * 2
        his.check_whole()

    @pytest.mark.parametrize("shared", [True, False])
    def test_others_follow_a_rename_only_to_an_index_that_they_may_read(self, daemon, random, shared):
        alice, bob, query = daemon.connect(uid=ALICE), daemon.connect(uid=BOB), floats(1, 2)
        own = filled(alice, random, dims=2, shared=True).lane({"query": query})
        lane = Lane(bob, "index.search", {"index": f"{ALICE}/rows"}, {"query": query})
        new = filled(alice, random, "next", dims=2, shared=shared)
        new.rename("rows", replace=True)
        new.model.check(own.call(query=query), query, exact=True)
        if shared:
            new.model.check(lane.call(query=query), query, exact=True)
        else:
            with raises("CANCELLED"):
                lane.call(query=query)
            assert listed(bob) == {}

    def test_an_administrator_may_list_and_delete_but_not_read(self, daemon, client, random):
        hers, requests = filled(daemon.connect(uid=ALICE), random, dims=2), requests_on(f"{ALICE}/rows")
        assert [entry["rows"] for entry in client.call("index.list")] == [500]
        assert set(codes_of(client, requests[:-1])) == {"DENIED"}
        hers.check_whole()
        assert errors_of(client, requests[-1:]) == [None]
        assert listed(hers.client) == {}

    def test_each_user_has_at_most_256(self, daemon):
        alice = daemon.connect(uid=ALICE)
        creations = [("index.create", {"name": f"n{n}", "dims": 1}) for n in range(257)]
        assert codes_of(alice, creations) == [None] * 256 + ["LIMIT"]
        Index(daemon.connect(uid=BOB), "his", 1)
        alice.call("index.delete", name="n0")
        Index(alice, "last", 1)


def test_rows_count_towards_the_quota_of_device_memory(start_daemon, random):
    client = start_daemon(user_device_mib=48).connect()
    index = filled(client, random, rows=100, dims=1024)
    with raises("LIMIT", "user_device_mib"):
        for turn in range(13):
            index.upsert(np.arange(1000) + 990 * turn, np.full((1000, 1024), turn, "f4"))
    assert turn >= 3 and client.counter("refused_device_bytes") >= 1
    assert index.model.is_held_by(client, "rows", np.arange(1000) + 990 * turn)
    index.search(whole(random, 1024), exact=True)
    with raises("LIMIT"):
        client.create("b", "u8", 40 << 20)
    index.remove(index.model.ids[:50])
    client.call("index.delete", name="rows")
    eventually(
        lambda: client.reply(client.send("buffer.create", name="b", dtype="u8", shape=[40 << 20]))[0] is None
    )
