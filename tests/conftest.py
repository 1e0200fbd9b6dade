"""Fixtures for every test: private daemons, clients, and a deadline.

Prefer `daemon` and `client`, which share one daemon among tests: on a GPU a start is slow, and two
resident workers slow each other. `start_daemon` is for tests that need other settings or end their daemon.
"""

import os
import signal
import subprocess

import pytest

from support.daemon import BACKEND, BUILD, WRAPPER, Daemon, has_card

DEADLINE_S = 60
DEADLINE_FACTOR = float(os.environ.get("GPUCOMM_DEADLINE_FACTOR", "10" if WRAPPER else "1"))
CLEAN_DEADLINE_S = 40


def set_deadline(seconds):
    def expire(*_):
        pytest.fail(f"still running after {seconds * DEADLINE_FACTOR:g} s")

    signal.signal(signal.SIGALRM, expire)
    signal.setitimer(signal.ITIMER_REAL, seconds * DEADLINE_FACTOR)


def pytest_sessionstart():
    # A shell's `&` leaves SIGINT ignored, and the commands that tests interrupt would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_report_header():
    return f"gpucommd: {BUILD}, {BACKEND} back end"


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    for marker, needed in (("gpu", "cuda"), ("cpu", "cpu")):
        if item.get_closest_marker(marker) and needed != BACKEND:
            pytest.skip(f"needs GPUCOMM_BACKEND={needed}")
    deadline = item.get_closest_marker("deadline")
    set_deadline(deadline.args[0] if deadline else DEADLINE_S)


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_teardown():
    set_deadline(CLEAN_DEADLINE_S)
    yield
    set_deadline(0)


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item):
    report = (yield).get_result()
    if report.failed:
        for daemon in getattr(item, "daemons", ()):
            if daemon.folder.exists():
                report.sections.append((f"log of the daemon in {daemon.folder}", daemon.log[-3000:]))


@pytest.fixture(scope="session", autouse=True)
def no_default_socket():
    """Keeps every program that a test starts away from a real daemon, MPS server or service manager."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GPUCOMM_SOCKET", "/nonexistent/gpucomm.sock")
        patch.setenv("CUDA_MPS_PIPE_DIRECTORY", "/nonexistent/mps")  # a fault would end all its clients
        for name in ("NOTIFY_SOCKET", "JOURNAL_STREAM", "WATCHDOG_USEC"):
            patch.delenv(name, raising=False)
        yield


@pytest.fixture(scope="session")
def build():
    """The folder that holds gpucommd and gpucomm."""
    return BUILD


@pytest.fixture(scope="session")
def backend():
    """The name of the back end under test: cpu or cuda."""
    if BACKEND == "cuda" and not has_card():
        pytest.skip("GPUCOMM_BACKEND=cuda, but this machine has no NVIDIA card")
    return BACKEND


@pytest.fixture
def start_daemon(request, backend):
    """`start_daemon(idle_park_ms="never")` returns a Daemon for this test alone. See support/daemon.py."""

    def start(**settings):
        daemon = Daemon(**settings)
        request.addfinalizer(daemon.remove)
        request.node.daemons = [*getattr(request.node, "daemons", ()), daemon]
        return daemon.start()

    return start


@pytest.fixture(scope="session")
def shared_daemons(backend):
    """Holds the shared daemon while it is sound."""
    daemons = []
    yield daemons
    for daemon in daemons:
        daemon.remove()


@pytest.fixture
def daemon(request, shared_daemons, monkeypatch):
    """The shared daemon, with no buffers, running jobs or loaded ops. $GPUCOMM_SOCKET names it.

    It parks soon, so that it leaves the card to the private daemons of other tests.
    """
    if not shared_daemons:
        shared_daemons.append(Daemon(idle_park_ms=100, socket_mode="0666"))
    shared = shared_daemons[0]
    request.node.daemons = [*getattr(request.node, "daemons", ()), shared]
    monkeypatch.setenv("GPUCOMM_SOCKET", str(shared.socket))
    try:
        if not shared.process:
            shared.start()
        with shared.connect() as probe:
            epoch = probe.call("status")["epoch"]
        yield shared
        assert shared.connect().call("status")["epoch"] == epoch, (
            f"the shared daemon restarted:\n{shared.log}"
        )
        shared.clean()
    except BaseException:
        shared_daemons.pop().remove()
        raise


@pytest.fixture
def client(daemon):
    """A connection to the shared daemon. `daemon.connect()` makes more."""
    return daemon.connect()


@pytest.fixture(scope="session")
def root():
    """For tests that act as several users."""
    if os.geteuid() != 0:
        pytest.skip("needs root, to connect as other users")


@pytest.fixture
def small_disk(tmp_path):
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=1m", "none", tmp_path], check=False).returncode:
        pytest.skip("needs the right to mount a tmpfs")
    yield tmp_path
    subprocess.run(["umount", "--lazy", tmp_path], check=True)
