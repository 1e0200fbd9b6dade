"""The child processes of a run. Each wait has a deadline, and each child leads a process group of its own."""

import contextlib
import os
import select
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import msgpack

from harness.figures import Figure, Figures

EXIT_TIMEOUT_S = 3


class Failed(Exception):
    """A measurement went wrong; the run goes on without it."""


class Skipped(Exception):
    """A measurement cannot be made here."""


class Child:
    def __init__(self, command: Sequence[object], env: Mapping[str, str]) -> None:
        self.name = Path(str(command[0])).name
        self._errors = tempfile.TemporaryFile()
        self.process = subprocess.Popen(
            [str(word) for word in command],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._errors,
            env=env,
            bufsize=0,
            start_new_session=True,
        )

    def last_words(self) -> str:
        descriptor = self._errors.fileno()
        tail = os.pread(descriptor, 600, max(0, os.fstat(descriptor).st_size - 600))
        return " | ".join(tail.decode(errors="replace").splitlines()[-4:])

    def kill(self) -> None:
        if self.process.returncode is None:
            os.killpg(self.process.pid, signal.SIGKILL)
            with contextlib.suppress(subprocess.TimeoutExpired):
                self.process.wait(EXIT_TIMEOUT_S)


class Program(Child):
    """A measuring program; bench/common/measure.h has its protocol."""

    def ask(self, words: Sequence[object], timeout_s: float) -> Figures:
        requests, answers = self.process.stdin, self.process.stdout
        assert requests and answers
        deadline = time.monotonic() + timeout_s
        with contextlib.suppress(BrokenPipeError):
            requests.write(os.fsencode("\t".join(map(str, words)) + "\n"))
        text = b""
        while not text.endswith(b"end\n"):
            if not select.select([answers], [], [], max(0, deadline - time.monotonic()))[0]:
                self.kill()
                raise Failed(f"{self.name} {words[0]}: no answer in {timeout_s:g} s. {self.last_words()}")
            if not (more := answers.read(4096)):
                self.kill()
                raise Failed(f"{self.name} {words[0]}: {self.last_words() or self.process.returncode}")
            text += more
        lines = (line.split() for line in text.decode().splitlines()[:-1])
        return {name: Figure(float(p50), float(p99), int(samples)) for name, p50, p99, samples in lines}


class Daemon(Child):
    """A private daemon with a fresh state folder and cache."""

    def __init__(self, program: Path, flags: Sequence[str], env: Mapping[str, str]) -> None:
        self._folder = tempfile.TemporaryDirectory(prefix="gpucomm-bench-")
        folder = Path(self._folder.name)
        self.socket = folder / "sock"
        self.loaded: set[str] = set()
        places = ["--socket", self.socket, "--state-dir", folder / "state", "--cache-dir", folder / "cache"]
        # The driver keeps compiled code too, which would make a first load look quick on a second run.
        self._env = {**env, "CUDA_CACHE_PATH": str(folder / "driver-cache")}
        self._command = [program, "--config", os.devnull, *places, *flags]
        self.start()

    def start(self) -> None:
        """After `kill`, it starts again on the same folders."""
        super().__init__(self._command, self._env)

    def resident_bytes(self) -> int:
        return int(Path(f"/proc/{self.process.pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE")

    def await_status(self, timeout_s: float) -> dict[str, Any]:
        deadline = time.monotonic() + timeout_s
        while self.process.poll() is None and (left_s := deadline - time.monotonic()) > 0:
            with socket.socket(socket.AF_UNIX) as connection, contextlib.suppress(OSError):
                connection.settimeout(left_s)
                connection.connect(str(self.socket))
                connection.sendall(msgpack.packb([0, 0, "status", []]))
                for _, _, error, status in msgpack.Unpacker(connection.makefile("rb", buffering=0)):
                    if not error:
                        return dict(status)
                    break
            time.sleep(0.01)
        raise Failed("the daemon did not start")

    def stop(self) -> None:
        self.process.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(EXIT_TIMEOUT_S)
        self.kill()
        self._folder.cleanup()


def time_command(command: list[str], env: Mapping[str, str], timeout_s: float) -> tuple[float, str]:
    """The microseconds from a program's start to its exit, and what it printed."""
    reader, writer = os.pipe()
    with open(reader, errors="replace") as output:
        actions = [(os.POSIX_SPAWN_DUP2, writer, 1), (os.POSIX_SPAWN_DUP2, writer, 2)]
        start = time.perf_counter()
        try:
            pid = os.posix_spawn(command[0], command, env, file_actions=actions)
        finally:
            os.close(writer)
        # Asking for no event waits for the hang-up alone, which comes as the program exits.
        hang_up = select.poll()
        hang_up.register(reader, 0)
        if not hang_up.poll(timeout_s * 1000):
            os.kill(pid, signal.SIGKILL)
        status = os.waitpid(pid, 0)[1]
        time_us = (time.perf_counter() - start) * 1e6
        text = output.read()
    if status:
        raise Failed(
            f"{Path(command[0]).name} ended with {os.waitstatus_to_exitcode(status)}: {text.strip()}"
        )
    return time_us, text


def ask_driver(field: str) -> list[str]:
    """One of nvidia-smi's fields, for each card."""
    command = ["nvidia-smi", f"--query-gpu={field}", "--format=csv,noheader,nounits"]
    return subprocess.run(command, capture_output=True, text=True, timeout=15, check=True).stdout.split()


def device_memory_mib() -> float:
    return sum(map(float, ask_driver("memory.used")))
