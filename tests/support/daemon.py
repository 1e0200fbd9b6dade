"""Private daemons for tests, each with a socket, a state folder and a cache of its own.

GPUCOMM_BUILD is the build folder and GPUCOMM_BACKEND is cpu or cuda. GPUCOMM_WRAPPER goes before the daemon's
command, for a tool such as compute-sanitizer. GPUCOMM_WORKER_SMS is every daemon's worker_sms; the cpu
back end then has as many bulk teams, and crews as large, as a card of that many SMs.
"""

import os
import re
import shlex
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path

from support.rpc import ENDED, Client, eventually

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / os.environ.get("GPUCOMM_BUILD", "build")
BACKEND = os.environ.get("GPUCOMM_BACKEND", "cpu")
WRAPPER = shlex.split(os.environ.get("GPUCOMM_WRAPPER", ""))
WORKER_SMS = os.environ.get("GPUCOMM_WORKER_SMS")
SANITIZER_REPORT = re.compile(r"(ERROR|WARNING): \w+Sanitizer|runtime error:|ERROR SUMMARY: [1-9]")
EXIT_TIMEOUT_S = 30


def has_card():
    return any(Path("/dev").glob("nvidia[0-9]*"))


def worker_size():
    if not WORKER_SMS:
        return {"cpu_threads": 2}
    if BACKEND == "cuda":
        return {"worker_sms": WORKER_SMS}
    return {"cpu_threads": 2 * (int(WORKER_SMS) - 1), "crew_teams": int(WORKER_SMS) - 1}


class Daemon:
    """`settings` are flags with underscores for dashes; None leaves one out. `env` adds variables."""

    def __init__(self, env=None, program=BUILD / "gpucommd", **settings):
        self.program = program
        self.folder = Path(tempfile.mkdtemp(prefix="gpucomm-", dir="/tmp"))  # a socket's path must be short
        self.socket = self.folder / "run" / "sock"
        self.state_dir = self.folder / "state"
        self.cache_dir = self.folder / "cache"
        self.socket.parent.mkdir()
        self.socket.parent.chmod(0o711)
        self.settings = {
            "config": "/dev/null",
            "socket": self.socket,
            "state_dir": self.state_dir,
            "cache_dir": self.cache_dir,
            "backend": BACKEND,
            **worker_size(),
            **({"relaunch": "mapping", "tile_timeout_ms": 20_000} if WRAPPER else {}),
            **settings,
        }
        self.env = {**os.environ, "GPUCOMM_SOCKET": str(self.socket), **(env or {})}
        self.process = None
        self.pid = None
        self._clients = []

    @property
    def command(self):
        words = [*WRAPPER, str(self.program)]
        for key, value in self.settings.items():
            if value is not None:
                words += ["--" + key.replace("_", "-"), str(value)]
        return words

    @property
    def log(self):
        """All that the daemon has printed, over every start."""
        return (self.folder / "log").read_text(errors="replace")

    def start(self, **popen_options):
        """Returns once the daemon answers. After `stop` or `kill` it starts again on the same folders."""
        with (self.folder / "log").open("ab") as log:
            self.process = subprocess.Popen(
                self.command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=self.env, **popen_options
            )
        self.pid = self.process.pid
        while True:
            assert self.process.poll() is None, (
                f"the daemon exited with {self.process.returncode}:\n{self.log}"
            )
            try:
                with Client(self.socket) as client:
                    self.pid = client.call("status")["pid"]
                return self
            except (FileNotFoundError, ConnectionError):
                time.sleep(0.005)

    def connect(self, uid=None, groups=()):
        """A new client, closed after the test. With a `uid`, which needs root, the daemon sees that user."""
        client = Client(self.socket if uid is None else self._connect_as(uid, groups))
        self._clients.append(client)
        return client

    def _connect_as(self, uid, groups):
        # Peer credentials are those of whoever called connect, so a short-lived child does only that.
        connection = socket.socket(socket.AF_UNIX)
        subprocess.run(
            ["/bin/true"],
            user=uid,
            group=uid,
            extra_groups=list(groups),
            cwd=self.socket.parent,
            preexec_fn=lambda: connection.connect(self.socket.name),
            check=True,
        )
        return connection

    def close_clients(self):
        while self._clients:
            self._clients.pop().close()

    def clean(self):
        """Ends every job, and removes every buffer, index, program and loaded op."""
        self.close_clients()
        with Client(self.socket) as client:
            jobs = [job["job"] for job in client.call("job.list") if job["state"] not in ENDED]
            for msgid in client.send_together(("cancel", {"job": job}) for job in reversed(jobs)):
                client.reply(msgid)
            for buffer in client.call("buffer.list"):
                client.reply(client.send("buffer.delete", name=buffer["name"]))  # a temp one may be gone
            for index in client.call("index.list"):
                client.call("index.delete", name=index["name"])
            for op in client.call("op.list"):
                if op.get("program"):
                    client.call("program.delete", name=op["name"])
                elif not op["builtin"]:
                    client.call("op.unload", name=op["name"])
            eventually(
                lambda: not any(map(client.call("status")["gauges"].get, ("jobs", "lanes", "regions")))
            )
            assert client.call("buffer.list") == []

    def resident_bytes(self):
        return int(Path(f"/proc/{self.pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE")

    def descriptors(self):
        return len(os.listdir(f"/proc/{self.pid}/fd"))

    def signal(self, number):
        os.kill(self.pid, number)

    def await_exit(self):
        """Checks that the daemon exits with 0 and that no sanitizer has spoken."""
        try:
            status = self.process.wait(EXIT_TIMEOUT_S)
        finally:
            self.kill()
        assert status == 0, f"the daemon exited with {status}:\n{self.log}"

    def stop(self):
        if self.process.poll() is None:
            self.signal(signal.SIGTERM)
        self.await_exit()

    def kill(self):
        if self.process.poll() is None:
            self.signal(signal.SIGKILL)
            self.process.kill()
            self.process.wait()
        self.process = None
        assert not SANITIZER_REPORT.search(self.log), self.log

    def crash_and_restart(self):
        """Returns a client of the new daemon."""
        self.kill()
        return self.start().connect()

    def remove(self):
        """Stops the daemon unless the test has, and deletes its folders."""
        try:
            self.close_clients()
            if self.process:
                self.stop()
        finally:
            shutil.rmtree(self.folder)
