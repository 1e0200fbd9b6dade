"""gpucomm.dask on a local cluster of three workers, each with a daemon of its own."""

import importlib
import os
import signal

import numpy as np
import pytest

from support.package import gpucomm
from support.python_index import Model
from support.rpc import eventually

distributed = pytest.importorskip("distributed")
dask = importlib.import_module("gpucomm.dask")

# Small whole numbers make every score exact, and ties common.
DATA = np.random.default_rng(5).integers(-2, 3, (301, 6)).astype("f4")
DATA[[0, 150, 300]] = np.nan
QUERIES = np.random.default_rng(6).integers(-2, 3, (4, 6)).astype("f4")


class Cluster:
    def __init__(self, client, daemons):
        self.client = client
        self.daemons = dict(zip(sorted(client.nthreads()), daemons, strict=True))
        self.sockets = {worker: daemon.socket for worker, daemon in self.daemons.items()}

    def spread(self, source, *args):
        return dask.ShardedMatrix(self.client, source, *args, sockets=self.sockets)

    def create_index(self, **options):
        return dask.ShardedIndex.create(
            self.client, "rows", 6, fields=["tenant", "year"], sockets=self.sockets, **options
        )

    def indexes(self):
        return [daemon.connect().call("index.list") for daemon in self.daemons.values()]

    def beside(self, shard):
        return self.daemons[shard.worker]


def start_cluster(start_daemon, tmp_path, processes):
    daemons = [start_daemon(cpu_threads=1, idle_park_ms=20) for _ in range(3)]
    options = {
        "host": "127.0.0.1",
        "protocol": "tcp://",
        "scheduler_port": 0,
        "dashboard_address": "127.0.0.1:0",
    }
    with (
        distributed.LocalCluster(
            n_workers=3, threads_per_worker=1, processes=processes, local_directory=str(tmp_path), **options
        ) as local,
        distributed.Client(local) as client,
    ):
        yield Cluster(client, daemons)


@pytest.fixture
def cluster(start_daemon, tmp_path):
    yield from start_cluster(start_daemon, tmp_path, processes=False)


@pytest.fixture
def cluster_of_processes(start_daemon, tmp_path):
    yield from start_cluster(start_daemon, tmp_path, processes=True)


def check_search(matrix, data=DATA, k=20):
    for metric, scores in (("l2", ((QUERIES[:, None] - data) ** 2).sum(2)), ("dot", QUERIES @ data.T)):
        order = np.argsort(scores if metric == "l2" else -scores, axis=1, kind="stable")[:, :k]
        found = matrix.knn(QUERIES, k, metric)
        assert np.array_equal(found["ids"], order)
        assert np.array_equal(found["scores"], np.take_along_axis(scores, order, 1))


def test_search_stays_exact_as_daemons_die(cluster, monkeypatch):
    monkeypatch.setattr(dask, "PIECE_BYTES", 1000)
    with cluster.spread(DATA) as matrix:
        first, second, third = map(cluster.beside, matrix.shards)
        assert len({first, second, third}) == 3
        check_search(matrix)
        with gpucomm.Client(first.socket) as one:
            whole = one.run("knn", data=DATA, query=QUERIES[0], k=128, metric="cosine")
        np.testing.assert_equal(matrix.knn(QUERIES[0], 128, "cosine"), whole)
        with pytest.raises(gpucomm.BadArgument):
            matrix.knn([1, 2])

        second.kill()
        check_search(matrix)
        assert second not in map(cluster.beside, matrix.shards)
        first.kill()
        first.start()
        check_search(matrix)
        first.kill()
        third.kill()
        with pytest.raises(dask.ShardLost, match="no daemon can take rows"):
            matrix.knn(QUERIES)
        second.start()
        check_search(matrix)
    eventually(lambda: second.connect().call("buffer.list") == [])


def test_any_op_runs_and_a_changed_shard_is_not_rebuilt(cluster, tmp_path):
    values = np.arange(10.0)
    np.save(tmp_path / "values.npy", values)
    with cluster.spread(tmp_path / "values.npy", "f32") as written, cluster.spread(values, "f32") as changed:
        assert [part["sum"] for part in written.run("reduce", "x")] == [3, 12, 30]
        written.run("fill", "y", value=1)
        assert [part["sum"] for part in written.run("reduce", "x")] == [3, 3, 4]
        with pytest.raises(gpucomm.NotFound):
            changed.run("axpy", "x", y="absent")
        with cluster.spread(DATA[1:3]) as tiny:
            assert sorted(tiny.knn(QUERIES[0], 4)["ids"][:2]) == [0, 1]
            assert tiny.knn(QUERIES[0], 4)["ids"][2:].tolist() == [-1, -1]

        values[4] = -1
        cluster.beside(written.shards[1]).kill()
        for _ in range(2):
            with pytest.raises(dask.ShardLost, match="rows 3 to 5 .* an op has changed"):
                written.run("reduce", "x")
            with pytest.raises(dask.ShardLost, match="rows 3 to 5 .* changed in the source"):
                changed.run("reduce", "x")


def test_a_kept_index_stays_exact_across_restarts(cluster, monkeypatch):
    monkeypatch.setattr("gpucomm._schema.PART_BYTES", 600)
    model, (first, second, _) = Model("dot"), cluster.daemons.values()
    with cluster.create_index(metric="dot", keep=True) as index:
        model.change_and_check(index)
        with pytest.raises(gpucomm.BadArgument, match="id 2 .* not finite"):
            index.upsert([0, 1, 2], [[0] * 6, [0] * 6, [np.inf] * 6], {"tenant": 0, "year": 0})
        first.crash_and_restart()
        model.change_and_check(index)
        assert len(index) == len(model.rows)
        assert min(shard["rows"] for (shard,) in cluster.indexes()) > len(index) / 5
        second.kill()
        for use in len, model.check:
            with pytest.raises(dask.ShardLost, match="2-of-3"):
                use(index)
        second.start()
        model.check(index)
    with pytest.raises(gpucomm.Exists):
        cluster.create_index()
    moved = dict(zip(cluster.sockets, reversed(cluster.sockets.values()), strict=True))
    with dask.ShardedIndex(cluster.client, "rows", sockets=moved) as index:
        model.change_and_check(index)
        index.delete()
    assert cluster.indexes() == [[], [], []]


def test_a_lost_index_is_made_again_without_its_old_shards(cluster):
    first, _, third = cluster.daemons.values()
    third.kill()
    with pytest.raises(gpucomm.Unreachable):
        cluster.create_index()
    third.start()
    with pytest.raises(gpucomm.NotFound):
        dask.ShardedIndex(cluster.client, "rows", sockets=cluster.sockets)
    with cluster.create_index(keep=True) as old:
        Model("l2").upsert(old)
        first.kill()
        old.delete()
    away = {worker: cluster.sockets.pop(worker) for worker in list(cluster.sockets)[:1]}
    with cluster.create_index() as new:
        (model := Model("l2")).change_and_check(new)
    first.start()
    with dask.ShardedIndex(cluster.client, "rows", sockets=cluster.sockets | away) as index:
        model.check(index)
        third.crash_and_restart()
        with pytest.raises(dask.ShardLost, match="2-of-2"):
            index.search(QUERIES)


@pytest.mark.slow
@pytest.mark.deadline(180)
def test_another_worker_reaches_a_killed_workers_index(cluster_of_processes):
    cluster, model = cluster_of_processes, Model("l2")
    cluster.sockets = dict.fromkeys(cluster.sockets, next(iter(cluster.sockets.values())))
    with cluster.create_index() as index:
        model.change_and_check(index)
        os.kill(cluster.client.run(os.getpid)[max(cluster.sockets)], signal.SIGKILL)
        model.change_and_check(index)


@pytest.mark.slow
@pytest.mark.deadline(180)
def test_a_killed_workers_shard_is_rebuilt(cluster_of_processes):
    cluster = cluster_of_processes
    with cluster.spread(DATA) as matrix:
        victim = matrix.shards[0].worker
        os.kill(cluster.client.run(os.getpid)[victim], signal.SIGKILL)
        check_search(matrix)
        assert victim not in [shard.worker for shard in matrix.shards]
        eventually(lambda: cluster.daemons[victim].connect().call("buffer.list") == [])
