"""Feeding, watching and steering jobs while they run."""

import numpy as np
import pytest

from support.rpc import eventually, outputs_of, to_array
from support.work import await_more_rounds, floats


def feed(job, round_number, **write):
    """The requests that run one round of a gated job on new data. The second one reports the round."""
    return [
        ("buffer.write", {"live": True, **write}),
        ("wait", {"job": job, "round": round_number}),
        ("flag.set", {"job": job, "flags": {"data_ready": round_number}}),
    ]


def check_fed_rounds(client, job, writes, expected, batch=100):
    """Feeds a round for each write, with two batches in flight, and compares every round's outputs."""
    in_flight = []

    def check(first, msgids):
        for index, progress in enumerate([client.result(msgid) for msgid in msgids][1::3], first):
            assert (progress["round"], progress["outputs"]) == (index + 1, expected[index])

    for first in range(0, len(writes), batch):
        rounds = enumerate(writes[first : first + batch], first + 1)
        in_flight.append(
            (first, client.send_together(r for n, write in rounds for r in feed(job, n, **write)))
        )
        if len(in_flight) == 2:
            check(*in_flight.pop(0))
    check(*in_flight.pop())
    client.flag(job, stop=1)
    progress = client.call("wait", job=job)
    assert (progress["state"], progress["round"]) == ("done", len(writes))


def test_a_gated_job_sees_each_value_that_it_is_fed(client):
    client.put("x", np.array([777], "i4"))
    job = client.submit("reduce", {"x": "x"}, rounds=-1, gated=True)
    client.flag(job, data_ready=1)
    assert client.call("wait", job=job, round=1)["outputs"]["sum"] == 777
    client.call("buffer.write", name="x", data=[987], live=True)
    client.flag(job, data_ready=2)
    assert client.call("wait", job=job, round=2)["outputs"]["sum"] == 987
    client.flag(job, stop=1)
    progress = client.call("wait", job=job)
    assert (progress["state"], progress["round"], progress["outputs"]["sum"]) == ("done", 2, 987)


@pytest.mark.deadline(240)
@pytest.mark.parametrize("rounds", [3000, pytest.param(100_000, marks=pytest.mark.slow)])
def test_pipelined_rounds_are_never_stale(client, rounds):
    data = np.random.default_rng(1).integers(-(2**31), 2**31, (rounds, 24), "i4")
    client.create("x", "i32", 24)
    job = client.submit("reduce", {"x": "x"}, rounds=-1, gated=True)
    expected = [{"sum": sum(row), "min": min(row), "max": max(row)} for row in data.tolist()]
    check_fed_rounds(client, job, [{"name": "x", "data": row.tobytes()} for row in data], expected)


@pytest.mark.parametrize(
    ("count", "rounds"), [(300_000, 300), pytest.param(2**29, 200, marks=pytest.mark.gpu)]
)
def test_every_tile_sees_what_was_fed(client, count, rounds):
    rng = np.random.default_rng(2)
    offsets = [0, count - 1, *(1 + rng.choice(count - 2, rounds - 2, replace=False)).tolist()]
    client.create("x", "u32", count)
    job = client.submit("reduce", {"x": "x"}, rounds=-1, gated=True)
    writes = [{"name": "x", "offset": offset, "data": [n]} for n, offset in enumerate(offsets, 1)]
    expected = [{"sum": n * (n + 1) // 2, "min": 0, "max": n} for n in range(1, rounds + 1)]
    check_fed_rounds(client, job, writes, expected)


def test_live_reads_under_an_endless_iota_are_whole(client):
    count = 4 << 20
    client.create("y", "i32", count)
    job = client.submit("iota", {"y": "y", "start": 0}, rounds=-1)
    rounds = [client.call("wait", job=job, round=1)["round"]]
    for start in range(1000, 9000, 1000):
        client.call("flag.set", job=job, args={"start": start})
        read = client.call("buffer.read", name="y", live=True)
        seen = to_array(read)
        assert seen[0] in (start - 1000, start)
        assert np.array_equal(seen, np.arange(seen[0], seen[0] + count))
        rounds.append(read["round"])
        await_more_rounds(client, job)
        assert client.get("y", offset=count - 1, live=True) == [start + count - 1]
    assert rounds == sorted(rounds)
    assert rounds[-1] > rounds[0]


def test_live_reads_under_an_endless_axpy_match_the_round_reported(client):
    x = (np.arange(4 << 20) % 2 + 1).astype("f4")
    client.put("x", x)
    client.create("y", "f32", x.size)
    job = client.submit("axpy", {"x": "x", "y": "y"}, rounds=-1)
    last = 0
    for _ in range(8):
        client.call("wait", job=job, round=last + 1)
        read = client.call("buffer.read", name="y", live=True)
        assert read["round"] > last
        last = read["round"]
        assert np.array_equal(to_array(read), x * np.float32(last))


def test_a_large_live_write_is_never_split_across_rounds(client):
    count = 6 << 20
    client.create("x", "i32", count)
    job = client.submit("reduce", {"x": "x"}, rounds=-1)
    client.call("wait", job=job, round=1)
    for value in range(1, 5):
        write = client.send("buffer.write", name="x", data=np.full(count, value, "i4"), live=True)
        while True:
            written = client.answered(write)
            outputs = client.call("wait", job=job, round=client.call("progress", job=job)["round"] + 1)[
                "outputs"
            ]
            assert outputs["min"] == outputs["max"] == outputs["sum"] / count
            if written:
                break
        assert outputs["min"] == value
        client.result(write)


def test_fraction_rises_during_one_long_round(client, backend):
    client.create("t", "f32", 1_000_000)
    job = client.submit(
        "heat", {"t": "t", "alpha": 0.25, "iterations": 10**7 if backend == "cuda" else 10**5}
    )
    fractions = [0]
    while len(set(fractions)) < 6:
        progress = client.call("progress", job=job)
        assert progress["round"] == 0
        fractions.append(progress["fraction"])
    assert fractions == sorted(fractions)
    assert fractions[-1] < 1
    assert fractions[-1] <= client.call("cancel", job=job)["fraction"] < 1


def test_fraction_never_falls_from_round_to_round(client):
    client.create("t", "f32", 30_000)
    job = client.submit("heat", {"t": "t", "alpha": 0.25, "iterations": 3}, rounds=200)
    seen = []
    eventually(lambda: seen.append(client.call("progress", job=job)) or seen[-1]["state"] == "done")
    fractions = [progress["fraction"] for progress in seen]
    assert fractions == sorted(fractions)
    assert fractions[-1] == 1
    assert all(progress["fraction"] >= progress["round"] / 200 - 1e-9 for progress in seen)


def diffuse(cells, alpha, iterations):
    t = cells.astype("f8")
    for _ in range(iterations):
        t[1:-1] += float(np.float32(alpha)) * (t[2:] - 2 * t[1:-1] + t[:-2])
    return t


def hot_rod(count):
    """Cells 50 to 60 of every hundred are at 20. A shorter rod is hot at one end."""
    cells = np.arange(count) % 100
    return np.where((cells >= 50) & (cells <= 60) if count > 60 else cells == 0, 20, 0).astype("f4")


@pytest.mark.parametrize("count", [100, 1, 2, 3])
def test_a_rod_diffuses_as_in_float64(client, count):
    client.put("t", hot_rod(count))
    client.submit("heat", {"t": "t", "alpha": 0.4, "iterations": 2000})
    np.testing.assert_allclose(client.get("t"), diffuse(hot_rod(count), 0.4, 2000), atol=1e-3)


@pytest.mark.slow
@pytest.mark.deadline(240)
def test_a_million_cells_diffuse_as_in_float64(client):
    # The rod repeats every 100 cells and heat moves one cell an iteration, so a short rod tells all.
    count, margin = 1_000_003, 2100
    short = diffuse(hot_rod(2 * margin + 103), 0.4, 2000)
    middle = np.tile(short[margin : margin + 100], (count - 2 * margin) // 100)
    client.put("t", hot_rod(count))
    client.submit("heat", {"t": "t", "alpha": 0.4, "iterations": 2000})
    expected = np.concatenate([short[:margin], middle, short[margin + 100 :]])
    np.testing.assert_allclose(client.get("t"), expected, atol=1e-3)


def test_alpha_changes_between_rounds(client):
    client.put("t", hot_rod(100))
    job = client.submit("heat", {"t": "t", "alpha": 0.4, "iterations": 100}, rounds=20, gated=True)
    for msgid in client.send_together(
        [
            ("flag.set", {"job": job, "flags": {"data_ready": 7}}),
            ("flag.set", {"job": job, "flags": {"data_ready": 20}, "args": {"alpha": 0.1}}),
        ]
    ):
        client.result(msgid)
    assert client.call("wait", job=job)["args"]["alpha"] == pytest.approx(0.1)
    np.testing.assert_allclose(
        client.get("t"), diffuse(diffuse(hot_rod(100), 0.4, 700), 0.1, 1300), atol=1e-3
    )


def test_steering_never_changes_a_round_half_way(client):
    client.put("x", np.ones(500_000, "f4"))
    client.create("y", "f32", 500_000)
    job = client.submit("axpy", {"x": "x", "y": "y"}, rounds=-1)
    for step in range(300):
        client.call("flag.set", job=job, args={"a": (-1) ** step * (step % 3 + 1)})
    client.flag(job, stop=1)
    assert np.unique(client.get("y")).size == 1


def test_a_read_straight_after_submits_sees_them_all(client):
    client.create("x", "f32", 2**20)
    client.create("y", "f32", 2**20)
    jobs = [("fill", {"y": "x", "value": 1.0}), ("fill", {"y": "y", "value": 2.0})]
    jobs += [("axpy", {"x": "x", "y": "y"})] * 10
    msgids = client.send_together(
        [*(("submit", {"op": op, "args": args}) for op, args in jobs), ("buffer.read", {"name": "y"})]
    )
    assert np.array_equal(to_array(client.result(msgids[-1])), np.full(2**20, 12.0))


def test_no_popcount_lags_or_leaks_from_the_one_before(client):
    rng = np.random.default_rng(5)
    inputs = [rng.integers(0, 2**32, rng.integers(1, 7), "u4") for _ in range(10_000)]
    msgids = client.send_together(
        ("run", {"op": "popcount", "args": {"x": x, "mask": 0xFFFF}}) for x in inputs
    )
    for x, msgid in zip(inputs, msgids, strict=True):
        total = sum((word & 0xFFFF).bit_count() for word in x.tolist())
        union = (int(np.bitwise_or.reduce(x)) & 0xFFFF).bit_count()
        assert client.result(msgid)["outputs"] == {"total": total, "union": union}


def test_inline_arrays_of_every_size_come_back_right(client):
    counts = sorted({(1 << power) + nudge for power in range(1, 21, 1) for nudge in (-1, 0, 1)})
    inputs = [np.arange(count, dtype="f4") for count in counts]
    msgids = [client.send("run", op="scale", args={"x": x, "a": 2}) for x in inputs]
    for x, msgid in zip(inputs, msgids, strict=True):
        assert np.array_equal(outputs_of(client.result(msgid))["y"], 2 * x)


@pytest.mark.parametrize("count", [3, 50_000])
def test_outputs_are_those_of_the_round_reported(client, count):
    job = client.submit("axpy", {"x": np.ones(count, "f4"), "y": np.zeros(count, "f4")}, rounds=2**24)
    progress = client.call("wait", job=job, round=1)
    for _ in range(50):
        assert np.array_equal(outputs_of(progress)["y"], np.full(count, progress["round"]))
        progress = client.call("progress", job=job)


def test_an_inline_in_out_array_lasts_from_round_to_round(client):
    result = client.call("run", op="axpy", args={"x": floats(1, 2), "y": floats(10, 20)}, rounds=5)
    assert outputs_of(result)["y"].tolist() == [15, 30]
