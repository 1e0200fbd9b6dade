"""The op index.search: its arguments, and its life as a job and on a lane."""

import numpy as np
import pytest

from support.index import LEAST, MOST, Index, filled, integers, normal, sparse_ids, whole
from support.rpc import outputs_of, raises
from support.work import MANY_ROUNDS, await_more_rounds, await_parked, floats, is_held_back, occupy


@pytest.fixture
def random():
    return np.random.default_rng(13)


@pytest.fixture
def index(client, random):
    return filled(client, random, rows=3000, fields=["tenant", "year"])


@pytest.fixture
def query(random):
    return whole(random, 24)


def submit(index, query, **options):
    return index.client.submit("index.search", {"index": index.name, "query": query}, **options)


def test_it_is_listed_as_an_op_but_is_no_node_of_a_program(client, index):
    (op,) = [op for op in client.call("op.list") if op["name"] == "index.search"]
    assert op["builtin"]
    assert {arg["name"] for arg in op["args"]} == {
        "index",
        "query",
        "k",
        "low",
        "high",
        "among",
        "ids",
        "scores",
    }
    node = {"op": "index.search", "args": {"index": "rows", "query": "$query", "ids": "$ids"}}
    with raises("BAD_ARGUMENT", "index.search"):
        client.call("program.define", name="find", nodes=[node], outputs=["ids"])


def test_bad_arguments_are_named(client, index, query):
    batch, pair = np.stack([query] * 3), integers([0, 0])
    for change in [
        *({"k": k} for k in (0, -1, 2049, 1.5)),
        *({"index": name} for name in (None, 5, query)),
        *({"query": bad} for bad in (None, query[1:], query.astype("f2"), batch[None], batch.T)),
        *(
            {end: bad}
            for end in ("low", "high")
            for bad in (pair[1:], pair.astype("i4"), np.stack([pair] * 2))
        ),
        *({"among": bad} for bad in (pair.astype("f4"), pair[None])),
        {"metric": "dot"},
    ]:
        with raises("BAD_ARGUMENT", *change):
            client.run("index.search", **{"index": "rows", "query": batch, **change})
    with raises("BAD_ARGUMENT", "query"):
        index.lane({"query": query[1:]})
    index.check_whole()


@pytest.mark.parametrize("count", [1, 2, 3, 4])
def test_ranges_include_their_ends_and_come_before_the_top_k(client, random, count):
    values = integers([LEAST, -(2**32), -1, 0, 1, 2**31, 2**32, 2**32 + 1, MOST])
    index = Index(client, "rows", 8, fields=list("abcd")[:count])
    index.upsert(sparse_ids(random, 5000), whole(random, 5000, 8), random.choice(values, (5000, count)))
    queries = whole(random, 20, 8)
    low, high = np.sort(random.choice(values, (2, 20, count)), axis=0)
    low[1], low[2], high[2] = high[1], 1, 0
    for ranges in [
        {"low": low, "high": high},
        {"low": low[0], "high": high[0]},
        {"low": low[0], "high": high},
        {"low": low},
        {"high": high[0]},
    ]:
        index.search(queries, exact=True, **ranges)
    index.search(queries[0], low=low[0], high=high[0], k=2048, exact=True)


def test_among_takes_any_ids_and_any_number(client, random):
    index, ids = Index(client, "rows", 4, fields=["a"]), sparse_ids(random, 30_000)
    index.upsert(ids[:20_000], whole(random, 20_000, 4), random.integers(3, size=(20_000, 1)))
    index.remove(ids[:100])
    queries = whole(random, 3, 4)
    for among in [
        [],
        [-1],
        ids[:100],
        ids[99:103],
        [ids[200]] * 9 + [-1, LEAST, MOST],
        random.choice(ids, 300_000),
    ]:
        index.search(queries, among=integers(among), exact=True)
    index.search(queries, among=ids[::7], low=integers([[0], [1], [3]]), k=2048, exact=True)


@pytest.mark.parametrize("k", [1, 2, 33, 128, 129, 1000, 2047, 2048])
def test_any_k(client, random, k):
    for rows in (k + 1, 9000):
        filled(client, random, f"n{rows}", rows, 16).search(whole(random, 2, 16), k=k, exact=True)


@pytest.mark.parametrize(("count", "k"), [(0, 3), (1, 3), (65, 10), (257, 1), (1500, 5), (70, 2048)])
def test_batches_of_any_size(client, random, count, k):
    index = filled(client, random, rows=2100, dims=6, fields=["a"])
    index.search(whole(random, count, 6), k=k, low=random.integers(10, size=(count, 1)), exact=True)


def test_buffers_serve_as_inputs_and_outputs_in_their_order(client, index, random):
    queries, low, among = whole(random, 3, 24), integers([[0, 5], [5, 0], [9, 9]]), np.arange(0, 3000, 2)
    for name, array in (("half", queries / 2), ("low", low), ("among", among)):
        client.put(name, array)
    for name, dtype, width in (("query", "f32", 24), ("ids", "i64", 10), ("scores", "f32", 10)):
        client.create(name, dtype, 3, width)
    args = {"index": "rows", **{name: name for name in ("query", "low", "among", "ids", "scores")}}
    msgids = client.send_together(
        [
            ("submit", {"op": "scale", "args": {"x": "half", "a": 2, "y": "query"}, "rounds": 50}),
            ("run", {"op": "index.search", "args": args}),
            ("run", {"op": "fill", "args": {"y": "query", "value": 0}}),
        ]
    )
    result = {name: client.get(name) for name in ("ids", "scores")}
    assert [client.result(msgid) for msgid in msgids][1]["outputs"] == {}
    index.model.check(result, queries, low=low, among=among, exact=True)
    assert list(client.run("index.search", index="rows", query=queries, ids="ids")) == ["scores"]
    with raises("BAD_ARGUMENT", "ids"):
        client.run("index.search", index="rows", query=queries, ids="ids", k=11)


def test_a_search_that_waits_for_its_buffer_holds_up_no_other(client, index, query):
    client.put("query", query)
    job = occupy(client, "query")
    waiting = client.send("run", op="index.search", args={"index": "rows", "query": "query"})
    index.upsert([9000], query[None], [[0, 0]]).search(query, exact=True)
    assert is_held_back(client, waiting)
    client.flag(job, stop=1)
    index.model.check(outputs_of(client.result(waiting)), query, exact=True)


def test_a_submitted_search_outlives_its_connection(client, daemon, index, query):
    with daemon.connect() as other:
        job = other.submit("index.search", {"index": "rows", "query": query}, rounds=5)
    progress = client.call("wait", job=job)
    assert (progress["op"], progress["state"], progress["round"]) == ("index.search", "done", 5)
    index.model.check(outputs_of(progress), query, exact=True)


def test_each_round_behind_a_gate_sees_the_index_and_the_query_of_its_time(client, index, random):
    client.create("query", "f32", 24)
    job = submit(index, "query", rounds=-1, gated=True)
    for n, query in enumerate(whole(random, 4, 24), 1):
        index.upsert([9000 + n], query[None], [[0, 0]])
        client.call("buffer.write", name="query", data=query, live=True)
        client.flag(job, data_ready=n)
        index.model.check(outputs_of(client.call("wait", job=job, round=n)), query, exact=True)
    client.flag(job, stop=1)
    assert client.call("wait", job=job)["state"] == "done"


def test_an_endless_search_sees_changes_and_can_be_paused_and_stopped(client, index, query):
    job = submit(index, query, rounds=-1)
    index.upsert([9000], query[None], [[0, 0]])
    index.model.check(outputs_of(await_more_rounds(client, job)), query, exact=True)
    client.flag(job, pause=1)
    rounds = client.await_state(job, "paused")["round"]
    index.remove([9000])
    index.search(query)
    assert client.call("progress", job=job)["round"] == rounds
    client.flag(job, pause=0)
    index.model.check(outputs_of(await_more_rounds(client, job)), query, exact=True)
    client.flag(job, stop=1)
    assert client.call("wait", job=job)["state"] == "done"


def test_a_cancel_a_timeout_or_a_hang_up_ends_only_its_own_search(client, daemon, index, random):
    queries, leaver = whole(random, 12, 24), daemon.connect()
    jobs = [submit(index, query, rounds=-1) for query in queries]
    leaver.send_together([index.request(queries)] * 50)
    leaver.close()
    for job in jobs[::2]:
        assert client.call("cancel", job=job)["state"] == "cancelled"
    with raises("TIMEOUT"):
        client.call("run", **index.request(queries[0])[1], rounds=MANY_ROUNDS, timeout_ms=20)
    assert client.call("wait", job=submit(index, queries, gated=True, timeout_ms=1))["error"].startswith(
        "TIMEOUT"
    )
    for job, query in zip(jobs[1::2], queries[1::2], strict=True):
        index.model.check(outputs_of(await_more_rounds(client, job)), query, exact=True)


def test_an_urgent_search_overtakes_a_backlog_and_a_cancel_does_not_wait_for_it(client, random):
    index = filled(client, random, rows=20_000, dims=64)
    client.put("batch", normal(random, 2000, 64))
    backlog = [submit(index, "batch", priority="low") for _ in range(40)]
    query = whole(random, 64)
    urgent = client.call("run", **index.request(query)[1], priority="high")
    ended = client.send_together(("cancel", {"job": job}) for job in reversed(backlog))
    assert [client.result(msgid)["state"] for msgid in ended][:10] == ["cancelled"] * 10
    index.model.check(outputs_of(urgent), query, exact=True)


def test_a_low_search_is_served_beside_endless_high_ones(client, index, random, query):
    for _ in range(4):
        submit(index, whole(random, 100, 24), rounds=-1, priority="high")
    index.model.check(outputs_of(client.call("run", **index.request(query)[1], priority="low")), query)


@pytest.mark.parametrize("handoff", ["tagged", "fenced"])
@pytest.mark.parametrize("shape", [(), (3,)], ids=["single", "batch"])
def test_each_call_on_a_deep_lane_has_its_own_filter(index, random, handoff, shape):
    def call():
        low, among = random.integers(7, size=(*shape, 2)), random.integers(3000, size=200)
        among[random.integers(200) :] = -1
        return {"query": whole(random, *shape, 24), "low": low, "high": low + 5, "among": among}

    lane = index.lane(call(), {"k": 7}, depth=16, handoff=handoff)
    for burst in (16, 1, 9, 16):
        calls = [call() for _ in range(burst)]
        for inputs in calls:
            lane.begin(**inputs)
        for inputs in calls:
            index.model.check(lane.finish(), k=7, exact=True, **inputs)
        index.remove(random.choice(3000, 200, replace=False))


def test_a_lane_with_a_fixed_query_can_be_paused_and_closed(client, index, query):
    low = integers([5, 5])
    lane = index.lane({"low": low}, {"query": query, "k": 2048})
    client.flag(lane.job, pause=1)
    lane.begin(low=low)
    index.upsert([9000], query[None], [[5, 5]]).search(query)
    assert lane.poll() is None
    client.flag(lane.job, pause=0)
    index.model.check(lane.finish(), query, k=2048, low=low, exact=True)
    assert client.call("cancel", job=lane.job)["round"] == 1
    with raises("CANCELLED"):
        lane.call(low=low)


def test_any_work_on_an_index_wakes_a_parked_worker(client, index, query):
    lane = index.lane({"query": query})
    for work in (
        lambda: index.upsert([9000], query[None], [[0, 0]]),
        lambda: index.model.check(lane.call(query=query), query, exact=True),
        lambda: index.remove([9000]),
        index.check_whole,
    ):
        await_parked(client)
        work()


def test_searches_go_on_while_an_op_is_loaded_and_unloaded(client, daemon, index, query):
    source = "//: summary 5\n//: out y f32 [1]\n//: step act over 1 by 1\nOP_STEP(act) { op->y[0] = 5; }\n"
    lane, job, admin = index.lane({"query": query}), submit(index, query, rounds=-1), daemon.connect()
    for method, params in (("op.load", {"source": source}), ("op.unload", {})):
        msgid = admin.send(method, name="five", **params)
        while not admin.answered(msgid, within_ms=5):
            index.upsert([9000], query[None] + floats(msgid % 2), [[0, 0]])
            index.model.check(lane.call(query=query), query, exact=True)
        admin.result(msgid)
        index.model.check(outputs_of(await_more_rounds(client, job)), query, exact=True)
        index.model.check(lane.call(query=query), query, exact=True)


def test_queries_that_wait_together_share_a_scan(client, index, random):
    before = client.call("status")["counters"]
    queries = whole(random, 64, 24)
    for query, msgid in zip(queries, client.send_together(map(index.request, queries)), strict=True):
        index.model.check(outputs_of(client.result(msgid)), query, exact=True)
    after = client.call("status")["counters"]
    assert after["queries"] - before["queries"] == 64 and after["scans"] - before["scans"] <= 32


def test_a_lane_follows_a_replaced_buffer_only_if_it_still_fits_the_index(client, index, query):
    arrays = {"among": np.arange(50), "low": integers([1, 1])}
    for name, array in arrays.items():
        client.put(name, array)
    lane = index.lane({"query": query}, {name: name for name in arrays})
    arrays["among"] = np.arange(100, 900)
    client.put("next", arrays["among"])
    client.call("buffer.rename", names={"next": "among"}, replace=True)
    index.model.check(lane.call(query=query), query, exact=True, **arrays)
    client.put("next", integers([1, 1, 1]))
    with raises("BUSY"):
        client.call("buffer.rename", names={"next": "low"}, replace=True)
    index.model.check(lane.call(query=query), query, exact=True, **arrays)
