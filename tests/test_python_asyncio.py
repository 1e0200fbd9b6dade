"""The Python package's asyncio client."""

import asyncio
import functools
import inspect

import numpy as np
import pytest

from support.package import gpucomm


def in_loop(test):
    @functools.wraps(test)
    def run(**fixtures):
        asyncio.run(test(**fixtures))

    return run


@pytest.mark.host
@pytest.mark.parametrize("name", ["Client", "Job"])
def test_it_has_the_blocking_methods(name):
    def methods(kind):
        public = {
            key: value for key, value in vars(kind).items() if not key.startswith("_") and key != "send"
        }
        return {key: inspect.signature(value).parameters for key, value in public.items()}

    assert methods(getattr(gpucomm, name)) == methods(getattr(gpucomm, f"Async{name}"))


@in_loop
async def test_tasks_are_pipelined_in_order(daemon):
    gpu = gpucomm.AsyncClient()
    x = np.ones(4096, "f4")
    create = gpu.create("y", "f32", x.size)
    adds = [gpu.run("axpy", x=x, y="y", a=a) for a in range(300)]
    scales = [gpu.run("scale", x=x, a=a) for a in range(300)]
    *results, y = await asyncio.gather(create, *adds, *scales, gpu.call("buffer.read", name="y"))
    assert (y == sum(range(300))).all()
    assert [result["y"][-1] for result in results[301:]] == list(range(300))
    gpu.close()


@in_loop
async def test_transfers_run_side_by_side(daemon):
    arrays = {f"b{seed}": np.arange(seed, seed + (5 << 19), dtype="i4") for seed in range(3)}
    async with gpucomm.AsyncClient() as gpu:
        await asyncio.gather(*(gpu.put(name, array) for name, array in arrays.items()))
        assert np.array_equal(await asyncio.gather(*map(gpu.get, arrays)), list(arrays.values()))
        with await gpu.region(64) as region:
            await gpu.read_into(region, region.array("i32", 2), "b2", 3)
            assert region.array("i32", 2).tolist() == [5, 6]


@in_loop
async def test_a_cancelled_task_disturbs_nothing(daemon):
    async with gpucomm.AsyncClient() as gpu:
        job = await gpu.submit("scale", x=[2], rounds=-1, gated=True)
        big = asyncio.create_task(gpu.run("scale", x=np.ones(1 << 21, "f4")))
        await asyncio.sleep(0)  # now it is half sent
        big.cancel()
        with pytest.raises(asyncio.TimeoutError):
            await asyncio.wait_for(job.wait(), 0.01)
        await job.steer(data_ready=1, a=4)
        assert (await job.stop())["round"] == 1
        assert (await job.result())["y"][0] == 8


@in_loop
async def test_lanes(daemon):
    async with gpucomm.AsyncClient() as gpu, await gpu.lane("scale", {"x": ("f32", 1)}, a=2) as lane:
        assert [y[0] for y in await asyncio.gather(*(lane([x]) for x in range(50)))] == list(range(0, 100, 2))
        job = gpu.job(lane.job)
        await job.steer(pause=True)
        while (await job.progress())["state"] != "paused":
            pass
        with pytest.raises(gpucomm.Timeout):
            await lane([1], timeout=0.01)
        await job.steer(pause=False)
        assert (await lane([5]))[0] == 10
        await job.cancel()
        with pytest.raises(gpucomm.Cancelled):
            await lane([1])


@in_loop
async def test_a_restart_is_reported_once(start_daemon):
    daemon = start_daemon()
    async with gpucomm.AsyncClient(daemon.socket) as gpu:
        job = await gpu.submit("scale", x=[2], rounds=-1, gated=True)
        waiting = asyncio.create_task(job.wait())
        await gpu.status()
        daemon.kill()
        daemon.start()
        with pytest.raises(gpucomm.Stale):
            await gpu.create("unaware", "f32", 1)
        assert await gpu.buffers() == []
        with pytest.raises(gpucomm.Disconnected):
            await waiting


def test_a_client_moves_to_the_next_loop(daemon):
    gpu = gpucomm.AsyncClient()
    assert [asyncio.run(gpu.call("ping")) for _ in range(2)] == ["pong", "pong"]
    gpu.close()
