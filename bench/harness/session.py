"""The state of one run: its sizes, and the daemon and programs that measurements share."""

import importlib.util
import os
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness.figures import Figures
from harness.processes import Daemon, Failed, Program, Skipped
from harness.zoo import FOLDER_VARIABLE

BENCH = Path(__file__).resolve().parents[1]
ROOT = BENCH.parent
# CUDA and PyTorch poll while they wait, so the client does too, unless the worker needs its core.
CARD_SPIN_US = 100_000


@dataclass(frozen=True)
class Sizes:
    bulk: int
    cells: int
    iterations: int
    matrices: dict[str, tuple[int, int]]
    pipelined: int
    processes: int
    connections: int


FULL = Sizes(
    bulk=1 << 28,
    cells=1_000_000,
    iterations=10_000,
    matrices={"10k": (10_000, 128), "100k": (100_000, 384), "1m": (1_000_000, 384), "64k": (65_536, 384)},
    pipelined=20_000,
    processes=8,
    connections=1000,
)
SMALL = Sizes(
    bulk=1 << 21,
    cells=20_000,
    iterations=200,
    matrices={"10k": (500, 128), "100k": (2_000, 384), "1m": (10_000, 384), "64k": (2_048, 384)},
    pipelined=2_000,
    processes=2,
    connections=100,
)


class Session:
    def __init__(self, build: Path, backend: str, seconds: float, timeout_s: float) -> None:
        self.build = build
        self.backend = backend
        self.on_card = backend == "cuda"
        self.sizes = FULL if self.on_card else SMALL
        self.spin_us = CARD_SPIN_US if self.on_card else 0
        self.seconds = seconds
        self.timeout_s = timeout_s
        self.status: dict[str, Any] = {}
        self.daemon: Daemon | None = None
        self.flags: list[str] = []  # for each daemon that it starts
        self._park_ms = ""
        self._start_failure = ""
        self._programs: dict[str, Program] = {}
        paths = [str(build / "python"), *filter(None, [os.environ.get("PYTHONPATH")])]
        self._folder = tempfile.TemporaryDirectory(prefix="gpucomm-models-")
        os.environ.setdefault(FOLDER_VARIABLE, self._folder.name)
        self.env = {
            **os.environ,
            "PYTHONPATH": os.pathsep.join(paths),
            "OMP_NUM_THREADS": "1",
            "OPENBLAS_NUM_THREADS": "1",
            # The fault of the row `recovery` would end every client of the machine's own MPS server.
            "CUDA_MPS_PIPE_DIRECTORY": "/nonexistent/mps",
        }

    def sibling(self, backend: str) -> "Session":
        """One with a daemon and programs of its own, for the caller to close."""
        return Session(self.build, backend, self.seconds, self.timeout_s)

    def need_card(self) -> None:
        if not self.on_card:
            raise Skipped("needs a GPU")

    def use_daemon(self, park_ms: str = "never") -> Daemon:
        """The running daemon if it parks as asked, or else a new one."""
        if self.daemon and self._park_ms == park_ms:
            return self.daemon
        self.stop_daemon()
        if self._start_failure:
            raise Failed(self._start_failure)
        flags = ["--backend", self.backend, "--idle-park-ms", park_ms, "--user-lanes", "96", *self.flags]
        self.daemon = Daemon(self.build / "gpucommd", flags, self.env)
        self._park_ms = park_ms
        self.env["GPUCOMM_SOCKET"] = str(self.daemon.socket)
        try:
            self.status = self.daemon.await_status(self.timeout_s)
        except Failed as failure:
            self._start_failure = str(failure)
            raise
        return self.daemon

    def stop_daemon(self) -> None:
        self.stop("client", "python", "onnx")
        if self.daemon:
            self.daemon.stop()
        self.daemon = None

    def start(self, name: str) -> Program:
        """`torch` and `torch-crowd` are two processes of one program, as CUDA does not survive a fork."""
        if name in self._programs and self._programs[name].process.returncode is None:
            return self._programs[name]
        command: list[object] = [self.build / f"bench-{name}"]
        if name == "cuda":
            self.need_card()
        elif name == "client":
            command.append(self.spin_us)
        elif name == "python":
            command = [sys.executable, BENCH / "python_client.py"]
        elif name in ("onnx", "faiss"):
            command = [sys.executable, BENCH / f"{name}_peer.py"]
        elif name.startswith("torch"):
            self.need_card()
            if not importlib.util.find_spec("torch"):
                raise Skipped(f"needs PyTorch in {sys.executable}")
            command = [sys.executable, BENCH / "torch_peer.py", "cuda"]
        self._programs[name] = Program(command, self.env)
        return self._programs[name]

    def stop(self, *names: str) -> None:
        for name in names:
            if name in self._programs:
                self._programs.pop(name).kill()

    def ask(self, program: str, command: str, *words: object, seconds: float = 0, slow: int = 1) -> Figures:
        """Runs a command of a measuring program. A client gets the running daemon, or else a resident one."""
        if program in ("client", "python") and not self.daemon:
            self.use_daemon()
        return self.start(program).ask([command, seconds or self.seconds, *words], self.timeout_s * slow)

    def close(self) -> None:
        self.stop(*self._programs)
        self.stop_daemon()
