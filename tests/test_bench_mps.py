"""The benchmarks' private MPS server, with a script in place of NVIDIA's control program."""

import sys
from pathlib import Path

import pytest

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "bench"))

from harness.mps import CONTROL, private_mps
from harness.processes import Failed, Skipped

pytestmark = pytest.mark.host


def with_control(folder, script):
    (folder / CONTROL).write_text(f"#!/bin/sh\n{script}\n")
    (folder / CONTROL).chmod(0o755)
    return {"PATH": str(folder), "CUDA_MPS_PIPE_DIRECTORY": "the machine's own"}


def test_the_server_has_its_own_folders_and_is_told_to_quit_after_a_failure_too(tmp_path):
    env = with_control(tmp_path, f'read -r line; echo "$*$line $CUDA_MPS_PIPE_DIRECTORY" >>{tmp_path}/said')
    with pytest.raises(ZeroDivisionError), private_mps(env) as client_env:
        pipes, logs = (Path(client_env[f"CUDA_MPS_{kind}_DIRECTORY"]) for kind in ("PIPE", "LOG"))
        assert pipes.is_dir() and logs.is_dir()
        raise ZeroDivisionError
    assert (tmp_path / "said").read_text().splitlines() == [f"-d {pipes}", f"quit {pipes}"]
    assert not pipes.exists() and not logs.exists()


def test_a_missing_server_skips_and_a_broken_one_is_quoted(tmp_path):
    with pytest.raises(Skipped, match=CONTROL), private_mps({"PATH": str(tmp_path)}):
        pass
    with pytest.raises(Failed, match="no card"), private_mps(with_control(tmp_path, "echo no card; exit 1")):
        pass
