"""examples/demo.sh, which `make demo` runs."""

import os
import re
import shlex
import subprocess
from pathlib import Path

import numpy as np
import pytest

from support.daemon import ROOT


def run_demo(build, backend):
    environment = {**os.environ, "GPUCOMM_BACKEND": backend}
    return subprocess.run([ROOT / "examples/demo.sh", build], text=True, env=environment, capture_output=True)


def test_the_demo_shows_a_model_a_search_and_a_solver_and_cleans_up(build, backend):
    done = run_demo(build, backend)
    assert done.returncode == 0, done.stdout + done.stderr
    _, model, search, solver = re.split(r"^# \d\. .*", done.stdout, flags=re.MULTILINE)
    assert [part.count("Checked against") for part in (model, search, solver)] == [1, 2, 1]

    lengths = re.findall(r"^[\d.]+$", model, re.MULTILINE)
    assert list(map(float, lengths)) == pytest.approx([5, 13, 17], rel=1e-4)

    found = re.findall(r"^(\d+)\s+(\d+)(?:\.0)?$", search, re.MULTILINE)
    assert found[0] == ("1234", "0") and found[1:3] == found[3:5]
    assert len(found) == 6 and all(5 <= int(row) % 25 <= 9 for row, _ in found)

    rod = np.zeros(200)
    rod[100:121] = 20
    for step in range(7000):
        if step == 3000:
            rod[35:65] = 20
        rod[1:-1] += (0.05 if step < 3000 else 0.4) * np.diff(rod, 2)
    assert float(re.search(r"^sum: (.*)", solver, re.MULTILINE)[1]) == pytest.approx(rod.sum(), rel=1e-4)
    assert not Path(re.search(r"^socket +(.*)", done.stdout, re.MULTILINE)[1]).parent.exists()


@pytest.mark.host
@pytest.mark.parametrize(
    "command, edit, checked",
    [("run length *", "1s/.*/nan/", 0), ("index search *", "$d", 1), ("get rod", "100s/^/1/", 3)],
)
def test_a_wrong_result_fails_the_demo(build, backend, tmp_path, command, edit, checked):
    (tmp_path / "gpucommd").symlink_to(build / "gpucommd")
    real = shlex.quote(str(build / "gpucomm"))
    pattern = command.replace(" ", "\\ ")
    (tmp_path / "gpucomm").write_text(
        f"""#!/bin/sh\ncase "$*" in {pattern}) {real} "$@" | sed '{edit}' ;; *) exec {real} "$@" ;; esac\n"""
    )
    (tmp_path / "gpucomm").chmod(0o755)
    done = run_demo(tmp_path, backend)
    assert (done.returncode, done.stdout.count("Checked against")) == (1, checked)
    assert "WRONG" in done.stderr
