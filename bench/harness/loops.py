"""The measurements of real loops: calls with pauses between them, the far tail, and a card that is shared."""

import contextlib
import os
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from harness import models
from harness.figures import Figures, fastest, single
from harness.mps import private_mps
from harness.processes import Failed
from harness.session import Session
from harness.zoo import MODEL

POLICY = MODEL["go1"]
SCALE = ("scale", "scale")
# Calls a second, and how many times longer than usual each is timed for.
RATES = {"1khz": (1000, 1), "50hz": (50, 3)}
# Longer than any of those pauses.
SPIN_US = 25_000
TAIL_CALLS = 1_000_000
MATRIX_SIDE = 8192
# For the lane to open and close while PyTorch is still busy.
OUTLAST_S = 0.4


def ask_paced(
    session: Session, rate: str, program: str, *words: object, length: float = 1, sleeps: bool = False
) -> Figures:
    hertz, longer = RATES[rate]
    session.ask(program, "pace", int(sleeps), seconds=1 / hertz)
    return session.ask(program, str(words[0]), *words[1:], seconds=session.seconds * longer * length, slow=3)


def baseline(session: Session, program: str, *words: object, length: float = 1) -> Figures:
    """The best route at each rate."""
    figures = {}
    for rate in RATES:
        routes = ask_paced(session, rate, program, *words, length=length)
        figures[rate] = fastest(routes)
        if copies := {name: figure for name, figure in routes.items() if name.startswith("copies")}:
            figures[f"copies-{rate}"] = fastest(copies)
    return figures


def torch(session: Session) -> Figures:
    session.need_card()
    return baseline(session, "torch", "model", models.prepare(session, POLICY))


def runtime(session: Session) -> Figures:
    return baseline(session, "onnx", "runtime", models.prepare(session, POLICY))


def daemon_cpu_s(session: Session) -> float:
    assert session.daemon
    fields = Path(f"/proc/{session.daemon.process.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def paced(session: Session, *work: object) -> Figures:
    """Back to back and at each rate, with the daemon's CPU at the last; then with a caller that sleeps."""
    series = ("series", 0, *work)
    figures = {"unpaced": session.ask("client", "series", 0, *work)["time"]}
    for rate in RATES:
        used_s, start_s = daemon_cpu_s(session), time.monotonic()
        figures[rate] = ask_paced(session, rate, "client", *series)["time"]
        figures["cpu"] = single(100 * (daemon_cpu_s(session) - used_s) / (time.monotonic() - start_s), "%")
    return figures | {"asleep": ask_paced(session, "1khz", "client", *series, sleeps=True)["time"]}


def tail(session: Session) -> Figures:
    calls = TAIL_CALLS if session.on_card else 1000
    return session.ask("client", "series", calls, "lane", *models.load(session, POLICY), slow=4)


@contextlib.contextmanager
def alone_on_card(session: Session) -> Iterator[Session]:
    """A session in place of the shared one, whose resident worker would take turns with its own."""
    session.stop_daemon()
    with contextlib.closing(session.sibling(session.backend)) as own:
        yield own


def spinning_socket(session: Session) -> Figures:
    """The pings show how much of a pause's cost arises on the host."""
    with alone_on_card(session) as own:
        own.flags = ["--spin-us", str(SPIN_US)]
        figures = paced(own, "socket", *SCALE) | {"ping": own.ask("client", "pings")["time"]}
        return figures | {f"ping-{rate}": ask_paced(own, rate, "client", "pings")["time"] for rate in RATES}


def beside_torch(own: Session) -> Figures:
    """PyTorch starts with the calls' warm-up and ends after them. Then it works with no daemon."""
    loads = {"multiply": MATRIX_SIDE, "stream": own.sizes.bulk}
    length = 4
    figures: Figures = {}
    ask_torch = partial(own.ask, "torch", seconds=own.seconds * length, slow=3)
    own.start("torch")
    work = models.load(own, POLICY)
    own.start("client")
    with ThreadPoolExecutor(1) as pool:
        for load, size in loads.items():
            ask_torch(load, size, seconds=0.01)  # its first call takes long to begin
            busy = pool.submit(ask_torch, load, size, seconds=own.seconds * length + OUTLAST_S)
            calls = ask_paced(own, "1khz", "client", "series", 0, "lane", *work, length=length)
            if busy.done():
                raise Failed(f"PyTorch ended before the calls did: {busy.exception() or load}")
            figures |= {f"beside-{load}": calls["time"], load: busy.result()["time"].as_rate()}
    own.stop_daemon()
    return figures | {
        f"{load}-alone": ask_torch(load, size)["time"].as_rate() for load, size in loads.items()
    }


def shared_card(session: Session) -> Figures:
    session.need_card()
    models.prepare(session, POLICY)
    with private_mps(session.env) as env, alone_on_card(session) as own:
        own.env = env
        figures = beside_torch(own)
        if not own.status["mps"]:
            raise Failed("the daemon is not under MPS")
        return figures | {"sms": single(own.status["gauges"]["worker_sms"], "SMs")}


BASELINES: models.Measures = {
    "torch-paced": torch,
    "runtime-paced": runtime,
    "launch-paced": lambda session: baseline(session, "cuda", "routes", length=0.5),
}
OURS: models.Measures = {
    "paced-lane": lambda session: paced(session, "lane", *SCALE),
    "paced-go1": lambda session: paced(session, "lane", *models.load(session, POLICY)),
    "paced-default": lambda session: paced(session, "socket", *SCALE),
    "tail": tail,
    "paced-socket": spinning_socket,
    "mps": shared_card,
}
