"""Runs gpucomm for tests. The `cli` fixture works in an empty folder, against the shared daemon."""

import contextlib
import fcntl
import json
import os
import pty
import struct
import subprocess
import termios

import pytest


class Cli:
    def __init__(self, program):
        self.program = str(program)

    def command(self, *words):
        return [self.program, *map(os.fsdecode, (w if isinstance(w, bytes) else str(w) for w in words))]

    def attempt(self, *words, stdin=b"", **options):
        done = subprocess.run(self.command(*words), input=stdin, capture_output=True, check=False, **options)
        done.out, done.err = done.stdout.decode(errors="replace"), done.stderr.decode()
        return done

    def __call__(self, *words, **options):
        """Returns the standard output of a command that succeeds with no message but that it is waiting."""
        done = self.attempt(*words, **options)
        said = [line for line in done.err.splitlines() if not line.startswith("gpucomm: waiting for")]
        assert (done.returncode, said) == (0, []), done.err
        return done.out

    def json(self, *words):
        return json.loads(self(*words, "--json"), parse_constant=pytest.fail)

    def fails(self, status, *words, saying=(), **options):
        done = self.attempt(*words, **options)
        assert (done.returncode, done.out) == (status, ""), done.err
        assert done.err.startswith("gpucomm: ")
        for part in [saying] if isinstance(saying, str) else saying:
            assert part in done.err
        return done.err

    @contextlib.contextmanager
    def start(self, *words, **options):
        options = {
            "stdin": subprocess.DEVNULL,
            "stdout": subprocess.PIPE,
            "stderr": subprocess.PIPE,
            **options,
        }
        with subprocess.Popen(self.command(*words), **options) as process:
            try:
                yield process
            finally:
                process.kill()

    @contextlib.contextmanager
    def on_terminal(self, *words):
        ours, theirs = pty.openpty()
        fcntl.ioctl(ours, termios.TIOCSWINSZ, struct.pack("4H", 40, 120, 0, 0))
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
        try:
            with self.start(*words, env={**os.environ, "TERM": "xterm"}, **streams) as process:
                yield Terminal(process, ours, theirs)
        finally:
            os.close(ours)
            os.close(theirs)


class Terminal:
    def __init__(self, process, ours, theirs):
        self.process, self.ours, self.theirs = process, ours, theirs
        self.unread = b""

    def expect(self, text):
        """Returns what was shown up to and with the text. The test's deadline bounds the wait."""
        while text.encode() not in self.unread:
            self.unread += os.read(self.ours, 4096)
        before, found, self.unread = self.unread.partition(text.encode())
        return (before + found).decode()


@pytest.fixture
def offline_cli(build, tmp_path, monkeypatch):
    """With no daemon behind $GPUCOMM_SOCKET."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    return Cli(build / "gpucomm")


@pytest.fixture
def cli(offline_cli, daemon):
    return offline_cli
