"""Lanes from Python."""

import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from support.package import gpucomm
from support.rpc import eventually


def set_pause(job, pause):
    job.steer(pause=pause)
    eventually(lambda: (job.progress()["state"] == "paused") == pause)


@pytest.mark.parametrize("handoff", ["tagged", "fenced"])
def test_each_call_returns_an_array_of_its_own(daemon, handoff):
    inputs = np.random.default_rng(0).normal(size=(100, 5, 7)).astype("f4")
    with gpucomm.Client() as gpu, gpu.lane("scale", {"x": inputs[0]}, a=2, handoff=handoff) as lane:
        assert lane.layout["handoff"] == handoff
        assert np.array_equal([lane(x) for x in inputs], 2 * inputs)
        out = np.empty((5, 7), "f4")
        assert lane(x=inputs[3].tolist(), out=out) is out and np.array_equal(out, 2 * inputs[3])


def test_several_inputs_and_outputs(daemon):
    with gpucomm.Client() as gpu:
        with gpu.lane("axpy", {"y": ("f32", 3), "x": ("f32", 3)}, a=10) as axpy:
            assert (
                axpy([1, 2, 3], [4, 5, 6]).tolist() == axpy([1, 2, 3], x=[4, 5, 6]).tolist() == [41, 52, 63]
            )
            gpu.job(axpy.job).steer(a=0)
            eventually(lambda: axpy([1, 2, 3], [4, 5, 6]).tolist() == [1, 2, 3])
        with gpu.lane("reduce", {"x": (np.int32, [3])}) as reduce:
            assert reduce([5, -2, 9]) == {"sum": 12, "min": -2, "max": 9}


def test_wrong_inputs_are_refused_and_never_broadcast(daemon):
    with gpucomm.Client() as gpu, gpu.lane("scale", {"x": ("f32", 3)}) as lane:
        x = np.ones(3, "f4")
        for inputs in ([x[:1]], [1.0], [np.ones(3)], [["a", "b", "c"]], [[1e60, 0, 0]], [], [x, x]):
            with pytest.raises(gpucomm.BadArgument):
                lane(*inputs)
        for options in ({"z": x}, {"out": np.ones((2, 3), "f4")}, {"out": {"z": x}}):
            with pytest.raises(gpucomm.BadArgument):
                lane(x, **options)
        assert lane(x).tolist() == [1, 1, 1]
    with pytest.raises(gpucomm.NotFound, match="closed"):
        lane(x)


def test_a_late_result_is_never_taken_for_the_next(daemon):
    with gpucomm.Client() as gpu, gpu.lane("scale", {"x": ("f32", 1)}) as lane:
        for collect in (False, True):
            set_pause(gpu.job(lane.job), True)
            with pytest.raises(gpucomm.Timeout):
                lane([1], timeout=0.01)
            assert not lane.begin([2]) and lane.poll() is None
            set_pause(gpu.job(lane.job), False)
            if collect:
                while (late := lane.poll()) is None:
                    time.sleep(0.001)
                assert late[0] == 1
            assert lane([3])[0] == 3


def test_threads_take_turns_and_closing_ends_a_call(daemon):
    with (
        gpucomm.Client() as gpu,
        ThreadPoolExecutor(4) as threads,
        gpu.lane("scale", {"x": ("f32", 1)}) as lane,
    ):
        assert list(threads.map(lambda value: lane([value])[0], range(300))) == list(range(300))
        set_pause(gpu.job(lane.job), True)
        stuck = threads.submit(lane, [1])
        time.sleep(0.02)
        lane.close()
        assert isinstance(stuck.exception(), gpucomm.Error)


def test_a_parked_worker_is_woken_and_a_dead_daemon_noticed(start_daemon):
    daemon = start_daemon(idle_park_ms=5)
    with gpucomm.Client(daemon.socket) as gpu, gpu.lane("scale", {"x": ("f32", 1)}) as lane:
        for value in range(3):
            eventually(lambda: gpu.status()["worker"] == "parked")
            assert lane([value])[0] == value
        daemon.kill()
        with pytest.raises(gpucomm.Disconnected):
            lane([1])


@pytest.mark.cpu
def test_a_fault_ends_the_lane_and_is_reported_once(start_daemon):
    source = (
        "//: summary crashes\n//: in x f32 [n]\n//: step go over 1 by 1\nOP_STEP(go) { __builtin_trap(); }\n"
    )
    daemon = start_daemon()
    with gpucomm.Client(daemon.socket) as gpu:
        gpu.load("crash", source)
        with gpu.lane("crash", {"x": ("f32", 1)}) as lane, pytest.raises(gpucomm.DeviceFault, match="crash"):
            lane([1])
        refusals = []
        while gpucomm.Stale not in refusals:
            with pytest.raises(gpucomm.Error) as caught:
                gpu.run("scale", x=[1])
            refusals.append(caught.type)
        assert set(refusals) <= {gpucomm.DeviceFault, gpucomm.Stopping, gpucomm.Disconnected, gpucomm.Stale}
        assert gpu.run("scale", x=[1], a=5)["y"][0] == 5
