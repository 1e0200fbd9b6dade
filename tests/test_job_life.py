"""A job's states, flags, waits, deadlines and priority."""

import numpy as np
import pytest

from support.rpc import eventually, outputs_of, raises
from support.work import MANY_ROUNDS, await_more_rounds, floats, is_held_back, occupy, round_of


@pytest.fixture(params=[4, 100_000], ids=["one-tile", "many-tiles"])
def count_rounds(request, client):
    """Submits a job that adds one to every element of the buffer y in each round."""
    client.put("x", np.ones(request.param, "f4"))
    client.create("y", "f32", request.param)
    return lambda **options: client.submit("axpy", {"x": "x", "y": "y"}, **options)


def rounds_counted(client, **options):
    (count,) = np.unique(client.get("y", **options))
    return count


def test_a_progress_map_describes_its_job(client):
    job = client.submit("scale", {"x": [1, 2], "a": 3}, rounds=4, priority="low")
    progress = client.call("wait", job=job)
    expected = {
        "job": job,
        "op": "scale",
        "state": "done",
        "round": 4,
        "rounds": 4,
        "fraction": 1,
        "error": None,
    }
    assert expected.items() <= progress.items()
    assert (progress["args"], progress["priority"]) == ({"a": 3}, "low")
    assert progress["flags"] == {"data_ready": 0, "pause": 0, "stop": 0}
    assert outputs_of(progress)["y"].tolist() == [3, 6]
    assert client.call("progress", job=job) == progress
    assert 0 < job < 2**53


def test_job_list_leaves_out_outputs(client):
    job = client.call("run", op="scale", args={"x": [1]})["job"]
    (listed,) = [entry for entry in client.call("job.list") if entry["job"] == job]
    assert listed["state"] == "done"
    assert listed.get("outputs") is None


def test_an_output_that_names_a_buffer_is_not_returned(client):
    client.create("y", "f32", 2)
    assert client.run("scale", x=[1, 2], a=2, y="y") == {}
    assert client.get("y").tolist() == [2, 4]


def test_a_gate_lets_through_exactly_the_rounds_released(client, count_rounds):
    job = count_rounds(rounds=10, gated=True)
    progress = client.await_state(job, "waiting")
    assert (progress["round"], progress["outputs"], progress["fraction"]) == (0, None, 0)
    client.flag(job, data_ready=3)
    client.call("wait", job=job, round=3)
    assert client.await_state(job, "waiting")["round"] == rounds_counted(client, live=True) == 3
    client.flag(job, data_ready=1000)
    assert client.call("wait", job=job)["round"] == rounds_counted(client) == 10


def test_pause_holds_a_job_between_rounds(client, count_rounds):
    job = count_rounds(rounds=-1)
    for _ in range(5):
        assert await_more_rounds(client, job)["fraction"] is None
        client.flag(job, pause=1)
        paused_at = client.await_state(job, "paused")["round"]
        with raises("TIMEOUT"):
            client.call("wait", job=job, round=paused_at + 1, timeout_ms=5)
        assert rounds_counted(client, live=True) == round_of(client, job) == paused_at
        client.flag(job, pause=0)


def test_stop_ends_a_job_after_a_whole_round(client, count_rounds):
    job = count_rounds(rounds=-1)
    await_more_rounds(client, job)
    client.flag(job, stop=1)
    progress = client.call("wait", job=job)
    assert (progress["state"], progress["error"]) == ("done", None)
    assert rounds_counted(client) == progress["round"]


def test_stop_lets_a_gated_job_finish_the_rounds_released(client, count_rounds):
    job = count_rounds(rounds=-1, gated=True)
    client.await_state(job, "waiting")
    client.flag(job, data_ready=200, stop=1)
    assert rounds_counted(client) == client.call("wait", job=job)["round"] == 200


def test_stop_ends_a_paused_job_at_once(client, count_rounds):
    job = count_rounds(rounds=-1, gated=True)
    client.flag(job, pause=1)
    client.await_state(job, "paused")
    client.flag(job, data_ready=5)
    client.flag(job, stop=1)
    progress = client.call("wait", job=job)
    assert (progress["state"], progress["round"], rounds_counted(client)) == ("done", 0, 0)


@pytest.mark.parametrize(("how", "state"), [("stop", "done"), ("cancel", "cancelled"), ("timeout", "failed")])
def test_a_queued_job_ends_without_running(client, count_rounds, how, state):
    ahead = occupy(client, "y")
    job = count_rounds(timeout_ms=30 if how == "timeout" else 0)
    if how != "timeout":
        assert client.call("progress", job=job)["state"] == "queued"
        client.flag(job, stop=1) if how == "stop" else client.call("cancel", job=job)
    progress = client.call("wait", job=job)
    assert (progress["state"], progress["round"]) == (state, 0)
    client.call("cancel", job=ahead)
    assert rounds_counted(client) == 0


def test_flags_set_on_a_queued_job_hold_when_it_starts(client, count_rounds):
    ahead = occupy(client, "y")
    job = count_rounds(rounds=-1, gated=True)
    client.call("flag.set", job=job, flags={"data_ready": 3}, args={"a": 5})
    client.call("cancel", job=ahead)
    client.call("wait", job=job, round=3)
    assert rounds_counted(client, live=True) == 15


@pytest.mark.parametrize("state", ["running", "waiting", "paused"])
def test_cancel_ends_a_job_in_any_state(client, count_rounds, state):
    job = count_rounds(rounds=-1, gated=state == "waiting")
    client.flag(job, pause=state == "paused")
    client.await_state(job, state)
    waiter = client.send("wait", job=job)
    assert client.call("cancel", job=job)["state"] == client.result(waiter)["state"] == "cancelled"
    assert client.call("cancel", job=job)["state"] == "cancelled"


def test_cancel_leaves_a_finished_job_done(client):
    job = client.call("run", op="scale", args={"x": [1]})["job"]
    assert client.call("cancel", job=job)["state"] == "done"


@pytest.mark.parametrize("cells", [100, 1_000_000])
def test_cancel_and_timeout_act_inside_a_round(client, cells):
    client.create("t", "f32", cells)
    args = {"t": "t", "alpha": 0.1, "iterations": 10**9}
    job = client.submit("heat", args)
    eventually(lambda: client.call("progress", job=job)["fraction"] > 0)
    assert client.call("cancel", job=job)["round"] == 0
    with raises("TIMEOUT"):
        client.call("run", op="heat", args=args, timeout_ms=20)


def test_a_job_times_out_at_its_gate(client, count_rounds):
    progress = client.call("wait", job=count_rounds(gated=True, timeout_ms=20))
    assert progress["state"] == "failed"
    assert progress["error"].startswith("TIMEOUT: ")


def test_a_cancelled_run_gets_the_jobs_error(client, daemon):
    run = client.send("run", op="scale", args={"x": [1]}, rounds=MANY_ROUNDS)
    (job,) = [entry["job"] for entry in client.call("job.list") if entry["state"] in ("queued", "running")]
    daemon.connect().call("cancel", job=job)
    with raises("CANCELLED"):
        client.result(run)


def test_a_wait_that_times_out_leaves_the_job_running(client, count_rounds):
    job = count_rounds(rounds=-1)
    with raises("TIMEOUT", job):
        client.call("wait", job=job, timeout_ms=10)
    assert await_more_rounds(client, job)["state"] == "running"


@pytest.mark.parametrize("count", [2, 20_000])
def test_an_early_wait_reports_exactly_its_round(client, count):
    job = client.submit(
        "axpy", {"x": np.ones(count, "f4"), "y": np.zeros(count, "f4")}, rounds=500, gated=True
    )
    waits = {wanted: client.send("wait", job=job, round=wanted) for wanted in (300, 1, 2, 77, 499, 500)}
    client.flag(job, data_ready=500)
    for wanted, msgid in waits.items():
        progress = client.result(msgid)
        assert progress["round"] == wanted
        assert np.array_equal(outputs_of(progress)["y"], np.full(count, wanted))
    assert client.call("wait", job=job, round=5)["round"] == 500


def test_a_wait_for_a_round_of_a_free_running_job_is_exact_too(client):
    job = client.submit("axpy", {"x": floats(1), "y": floats(0)}, rounds=-1)
    client.flag(job, pause=1)
    wanted = client.await_state(job, "paused")["round"] + 1000
    wait = client.send("wait", job=job, round=wanted)
    client.flag(job, pause=0)
    progress = client.result(wait)
    assert progress["round"] == outputs_of(progress)["y"][0] == wanted


def test_a_wait_for_a_round_that_never_comes_ends_with_the_job(client, count_rounds):
    job = count_rounds(rounds=2, gated=True)
    wait = client.send("wait", job=job, round=9)
    assert is_held_back(client, wait)
    client.flag(job, data_ready=2)
    assert client.result(wait)["state"] == "done"


def test_a_submitted_job_outlives_its_connection(client, daemon):
    with daemon.connect() as other:
        job = other.submit("scale", {"x": [1]}, rounds=-1)
    eventually(lambda: client.gauge("connections") == 1)
    assert await_more_rounds(client, job)["state"] == "running"


def test_a_run_is_cancelled_when_its_client_is_gone(client, daemon):
    with daemon.connect() as other:
        other.send("run", op="scale", args={"x": [1]}, rounds=MANY_ROUNDS)
        (job,) = [entry["job"] for entry in other.call("job.list") if entry["state"] in ("queued", "running")]
    assert client.call("wait", job=job)["state"] == "cancelled"


def test_many_endless_jobs_all_make_headway(client):
    jobs = [client.submit("scale", {"x": [n]}, rounds=-1) for n in range(300)]
    for n, job in enumerate(jobs):
        assert outputs_of(client.call("wait", job=job, round=3))["y"] == [n]
    assert client.run("reduce", x=[1, 2])["sum"] == 3


def test_small_jobs_get_through_beside_one_that_fills_the_card(client):
    client.create("t", "f32", 4_000_000)
    job = client.submit("heat", {"t": "t", "alpha": 0.1, "iterations": 10**9}, priority="high")
    client.await_state(job, "running")
    for n in range(50):
        assert client.run("scale", x=[n], a=2)["y"] == [2 * n]
    assert round_of(client, job) == 0


@pytest.mark.parametrize(("higher", "lower"), [("high", "normal"), ("normal", "low")])
def test_a_higher_priority_gets_more_tiles(client, backend, higher, lower):
    # With several jobs of each priority, a team always has both to choose from.
    client.create("x", "f32", 2**27 if backend == "cuda" else 2**19)
    jobs = [client.submit("reduce", {"x": "x"}, rounds=-1, priority=p) for p in [lower] * 6 + [higher] * 6]

    def rounds():
        msgids = client.send_together(("progress", {"job": job}) for job in jobs)
        return np.array([client.result(msgid)["round"] for msgid in msgids])

    for job in jobs:
        client.call("wait", job=job, round=1)
    before = rounds()
    eventually(lambda: (rounds() - before).sum() > 600)
    slow_rounds, fast_rounds = (rounds() - before).reshape(2, 6).sum(axis=1)
    assert 0 < slow_rounds < fast_rounds / 2


def test_each_accepted_job_is_counted_in_one_final_state(client):
    before = client.call("status")["counters"]
    client.run("scale", x=[1])
    client.call("cancel", job=client.submit("scale", {"x": [1]}, rounds=-1))
    client.call("wait", job=client.submit("scale", {"x": [1]}, rounds=-1, timeout_ms=1))
    after = client.call("status")["counters"]
    kinds = ("accepted", "done", "cancelled", "failed")
    assert [after[f"jobs_{kind}"] - before[f"jobs_{kind}"] for kind in kinds] == [3, 1, 1, 1]
