"""200 clients mix jobs, lanes, cancels, disconnects and unread replies, and the daemon does not grow.

The run is cut into phases, and after each the daemon is measured once it has parked. SOAK_SECONDS sets the
whole length.
"""

import concurrent.futures
import itertools
import multiprocessing
import os
import time

import numpy as np
import pytest

from soak.visits import TABLE, VISITS
from support.rpc import Client, eventually
from support.work import await_parked

SECONDS = float(os.environ.get("SOAK_SECONDS", "20"))
PROCESSES, THREADS = 8, 25
PHASES, WARM_UP_PHASES = 10, 4
ALLOWED_GROWTH_BYTES = 4 << 20
GAUGES = ("connections", "jobs", "lanes", "buffers", "regions", "device_bytes", "pinned_bytes")


def keep_visiting(socket_path, seed, end):
    rng = np.random.default_rng(seed)
    for count in itertools.count(1):
        with Client(socket_path) as client:
            VISITS[rng.integers(len(VISITS))](client, rng, f"b{seed}_{count}")
        if time.monotonic() > end:
            return count


def run_threads(socket_path, first_seed, end):
    with concurrent.futures.ThreadPoolExecutor(THREADS) as pool:
        clients = [pool.submit(keep_visiting, socket_path, first_seed + n, end) for n in range(THREADS)]
        return sum(client.result() for client in clients)


@pytest.mark.slow
@pytest.mark.deadline(2 * SECONDS + 120)
def test_soak(start_daemon):
    daemon = start_daemon(ended_mib=8, idle_park_ms=200)  # ended jobs fill that room in the warm-up
    client = daemon.connect()
    client.put("table", TABLE)

    def at_rest():
        gauges = client.call("status")["gauges"]
        return {"descriptors": daemon.descriptors(), **{name: gauges[name] for name in GAUGES}}

    client.run("reduce", x="table")
    eventually(lambda: client.gauge("connections") == 1)
    start, resident = at_rest(), []
    with multiprocessing.get_context("fork").Pool(PROCESSES) as pool:
        for phase in range(PHASES):
            end = time.monotonic() + SECONDS / PHASES
            seeds = range(phase * PROCESSES * THREADS, (phase + 1) * PROCESSES * THREADS, THREADS)
            visits = sum(pool.starmap(run_threads, [(daemon.socket, seed, end) for seed in seeds], 1))
            patience = time.monotonic() + 20
            while (now := at_rest()) != start and time.monotonic() < patience:
                time.sleep(0.02)
            client.run("reduce", x="table")  # so that it parks after the last client has gone
            await_parked(client)
            resident.append(daemon.resident_bytes())
            print(
                f"phase {phase + 1}: {visits} connections checked, {resident[-1] >> 20} MiB resident, {now}"
            )
            assert now == start

    counters = client.call("status")["counters"]
    print(counters)
    assert counters["jobs_accepted"] == counters["jobs_done"] + counters["jobs_cancelled"]
    assert counters["faults"] == 0
    if not os.environ.get("GPUCOMM_SANITIZE"):  # sanitizers hold freed memory back
        assert min(resident[-2:]) <= max(resident[:WARM_UP_PHASES]) + ALLOWED_GROWTH_BYTES
