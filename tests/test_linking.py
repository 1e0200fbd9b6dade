"""The worker, the built-in ops and a loaded op, linked as the daemon links them. nvJitLink needs no card."""

import ctypes.util
import os
import re
import subprocess

import pytest

from support.compiler import GOOD, TOOLKIT, Compiler, needs_nvrtc
from support.daemon import BUILD, ROOT

OPLINK = BUILD / "tests/tools/oplink"
pytestmark = [
    pytest.mark.host,
    *needs_nvrtc,
    pytest.mark.skipif(
        not TOOLKIT and not (OPLINK.exists() and ctypes.util.find_library("nvJitLink")),
        reason="needs a build with CUDA, and nvJitLink",
    ),
]

BUILT_IN = {
    "op_builtin_" + "_".join(path.relative_to(ROOT / "kernels/ops").with_suffix("").parts)
    for path in ROOT.glob("kernels/ops/**/*.cu")
}


def cards():
    """Those that the build has machine code for, and the later ones of their generations that nvcc knows."""
    if not OPLINK.exists():
        return []
    nvcc, flags = (BUILD / "flags/image").read_text().split(" -fatbin ")
    listed = subprocess.check_output([*nvcc.split(), "--list-gpu-code"], text=True)
    built = [int(sm) for sm in re.findall(r"code=sm_(\d+)", flags)]
    heirs = {80: [86, 89], 100: [103], 120: [121]}
    later = [sm for first in built for sm in heirs.get(first, []) if f"sm_{sm}" in listed]
    return list(dict.fromkeys(built + later))


CARDS = cards()


@pytest.fixture
def compiler(tmp_path):
    return Compiler(BUILD, tmp_path)


def link(compiler, sm, env=None):
    command = [OPLINK, str(sm), "linked.cubin", "mine.cu.image"]
    done = subprocess.run(command, cwd=compiler.folder, env=env, capture_output=True, text=True, check=False)
    assert done.returncode in (0, 1), done.stderr
    return done.stdout


def defined(cubin):
    table = subprocess.run(["readelf", "-sW", cubin], capture_output=True, text=True, check=True).stdout
    return {line.split()[-1] for line in table.splitlines() if " GLOBAL " in line and " UND " not in line}


def machine_code(path):
    """Of each function, in the first cubin that the file holds."""
    data = path.read_bytes()
    cubin = path.with_suffix(".first")
    cubin.write_bytes(data := data[data.index(b"\x7fELF") :])
    table = subprocess.run(["readelf", "-SW", cubin], capture_output=True, text=True, check=True).stdout
    sections = re.findall(r"\.text\.(\S+) +PROGBITS +\w+ (\w+) (\w+)", table)
    return {name: data[int(start, 16) :][: int(size, 16)] for name, start, size in sections}


@pytest.mark.parametrize("sm", CARDS)
def test_a_loaded_op_links_with_all_the_others(compiler, sm):
    assert compiler(sm, GOOD) == "compiled"
    assert link(compiler, sm) == "linked"
    assert defined(compiler.folder / "linked.cubin") >= {*BUILT_IN, "worker_kernel", "op_under_test"}


def test_the_build_links_the_same_worker_and_ops_as_a_load(compiler):
    built = compiler.folder / "built.fatbin"
    built.write_bytes((BUILD / "image/linked.fatbin").read_bytes())
    assert compiler(CARDS[0], GOOD) == "compiled"
    assert link(compiler, CARDS[0]) == "linked"
    ours, loaded = machine_code(built), machine_code(compiler.folder / "linked.cubin")
    assert defined(built.with_suffix(".first")) >= {*BUILT_IN, "worker_kernel", "worker_setup"}
    assert {name: len(code) for name, code in ours.items()}.items() <= {
        name: len(code) for name, code in loaded.items()
    }.items()


def test_a_card_that_nvrtc_does_not_know_gets_ptx_that_links(compiler):
    assert compiler(999, GOOD) == "compiled"
    assert int(re.search(rb"\.target sm_(\d+)", compiler.image())[1]) >= 90
    assert compiler(85, GOOD) == "compiled"
    assert b".target sm_80" in compiler.image()
    assert link(compiler, CARDS[-1]) == "linked"
    assert "op_under_test" in defined(compiler.folder / "linked.cubin")


def test_a_card_that_no_linker_knows_is_refused_with_the_versions(compiler):
    assert compiler(999, GOOD) == "compiled"
    said = link(compiler, 999)
    assert said.startswith("COMPILE: cannot link the ops for sm_999")
    assert re.search(r"nvJitLink 1\d\.\d+ failed", said)
    assert f"built with CUDA {TOOLKIT or ''}" in said
    assert re.search(r"the op was compiled with CUDA 1\d\.\d+;", said)


@pytest.mark.skipif(
    "GPUCOMM_OLDER_TOOLKIT" not in os.environ, reason="needs two toolkits of one major version"
)
def test_an_older_nvjitlink_is_passed_over_or_else_named(compiler):
    older = os.environ["GPUCOMM_OLDER_TOOLKIT"]
    env = {**os.environ, "LD_LIBRARY_PATH": f"{older}/lib64"}
    assert compiler(CARDS[0], GOOD) == "compiled"
    assert link(compiler, CARDS[0], env) == "linked"
    said = link(compiler, CARDS[0], {**env, "CUDA_HOME": older})
    if said != "linked":  # by a newer one in /usr/local/cuda
        assert f"nvJitLink {os.path.basename(older)} is too old" in said
        assert f"built with CUDA {TOOLKIT}" in said
