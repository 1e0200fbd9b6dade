"""Runs the daemon's op compiler alone. NVRTC itself needs no card."""

import ctypes.util
import os
import re
import subprocess

import pytest

from support.daemon import ROOT

HEAD = "//: in x f32 [n]\n//: out y f32 [n]\n//: step go over n by 512\n"
# `make test-toolkits` names the toolkit that it has installed, and then a missing library is a failure.
TOOLKIT = os.environ.get("GPUCOMM_TOOLKIT")
needs_nvrtc = [
    pytest.mark.nvrtc,
    pytest.mark.skipif(not TOOLKIT and not ctypes.util.find_library("nvrtc"), reason="needs NVRTC"),
    pytest.mark.skipif(
        bool(os.environ.get("GPUCOMM_SANITIZE")), reason="a sanitizer cannot run under a memory limit"
    ),
]


def op(body, above=""):
    """`above` is line 4, and `body` line 7."""
    return f"{HEAD}{above}\nOP_STEP(go)\n{{\n{body}\n}}\n"


GOOD = op("OP_EACH(i, tile->begin, tile->end) op->y[i] = op->x[i];")


def as_one_file(path):
    """A shipped op, with the project's headers in place of their includes."""
    return re.sub(r'#include "(kernels/.*)"', lambda found: as_one_file(ROOT / found[1]), path.read_text())


class Compiler:
    def __init__(self, build, folder):
        self.program, self.folder, self.cache = build / "tests/tools/opcompile", folder, folder / "cache"

    def __call__(self, sm, source, name="mine.cu", timeout_ms=50000, memory_mib=2048, env=None, headers=None):
        data = source if isinstance(source, bytes) else source.encode()
        tail = "".join(f"\0{name}\0{text}" for name, text in (headers or {}).items())
        (self.folder / name).write_bytes(data + (f"{tail}\0".encode() if headers else b""))
        command = [self.program, *map(str, (sm, self.cache, timeout_ms, memory_mib, name, f"{name}.image"))]
        done = subprocess.run(command, cwd=self.folder, env=env, capture_output=True, text=True, check=False)
        assert done.returncode in (0, 1), done.stderr
        return done.stdout

    def image(self, name="mine.cu"):
        return (self.folder / f"{name}.image").read_bytes()
