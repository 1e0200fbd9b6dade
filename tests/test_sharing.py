"""The worker's size, and the daemon beside another program under a private MPS server."""

import os
import re
import shutil
import sys

import numpy as np
import pytest

from support.daemon import ROOT, Daemon
from support.lane import Lane
from support.work import await_parked, floats

sys.path.insert(0, str(ROOT / "bench"))

from harness.mps import private_mps
from harness.processes import Skipped

pytest_plugins = ["support.cli"]


NOBODY = 65534


def unit_flags(unit):
    return re.search(r"^ExecStart=\S+ -d(.*)", (ROOT / "systemd" / unit).read_text(), re.MULTILINE)[1].split()


@pytest.fixture
def mps_env(backend, request):
    """A private server, started as the unit in the parameter starts its own."""
    try:
        with private_mps(os.environ, *unit_flags(request.param)) as env:
            os.chmod(env["CUDA_MPS_PIPE_DIRECTORY"], 0o755)
            yield env
    except Skipped as skipped:
        pytest.skip(str(skipped))


def sms(client):
    return client.gauge("worker_sms"), client.gauge("device_sms")


@pytest.mark.cpu
def test_the_cpu_back_end_has_no_sms_whatever_the_setting(start_daemon):
    client = start_daemon(worker_sms="50%").connect()
    assert sms(client) == (0, 0) and client.call("status")["mps"] is False


@pytest.mark.gpu
def test_status_tells_the_share_that_was_asked_for(start_daemon, offline_cli):
    daemon = start_daemon(worker_sms="50%")
    taken, there = sms(daemon.connect())
    assert taken == min(max((there + 1) // 2, 4), there)
    assert re.search(
        rf"worker .* {taken} of {there} SMs, without MPS", offline_cli("--socket", daemon.socket)
    )


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("mps_env", "user"),
    [("user/gpucommd-mps.service", None), ("gpucommd-mps.service", NOBODY)],
    indirect=["mps_env"],
)
def test_two_resident_workers_share_the_card_under_mps(mps_env, user, offline_cli, request):
    """With all the SMs, the first would keep the second from ever starting."""
    daemons = [Daemon(mps_env, worker_sms=None, idle_park_ms=park) for park in ("never", 20)]
    for daemon in daemons:
        request.addfinalizer(daemon.remove)
    if user:
        request.getfixturevalue("root")
        daemons[0].program = shutil.copy(daemons[0].program, daemons[0].folder)
        for folder in (daemons[0].folder, daemons[0].socket.parent):
            os.chown(folder, user, user)
    clients = [daemons[0].start(user=user).connect(), daemons[1].start().connect()]
    lanes = [Lane(client, "scale", {"a": 2}, {"x": floats(0)}) for client in clients]
    for number in range(3):
        await_parked(clients[1])
        for lane in lanes:
            np.testing.assert_array_equal(lane.call(x=floats(number))["y"], [2 * number])
    assert all("SMs, under MPS" in offline_cli("--socket", daemon.socket) for daemon in daemons)
