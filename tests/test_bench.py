"""The benchmark harness: a small run on the cpu back end, its verdicts and the page that it writes."""

import collections
import contextlib
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "bench"))

from harness import indexes
from harness.corpus import Answers, Corpus
from harness.figures import Figure
from harness.measurements import BASELINES, OURS
from harness.processes import Failed, Program, Skipped
from harness.rows import ROWS, judge
from harness.session import ROOT, Session
from harness.table import tally
from report import BLOCK

pytestmark = pytest.mark.host
ROW = {row.name: row for row in ROWS}


def run_bench(build, folder, *flags):
    output = folder / "run.json"
    command = [sys.executable, ROOT / "bench/run.py", "--build", build, "--json", output, "--quick", *flags]
    done = subprocess.run([*command, "--backend", "cpu"], capture_output=True, text=True)
    return done, {row["name"]: row for row in json.loads(output.read_text())["rows"]}


@pytest.mark.slow
@pytest.mark.deadline(300)
@pytest.mark.skipif(bool(os.environ.get("GPUCOMM_SANITIZE")), reason="Python cannot load a sanitized library")
def test_every_row_runs_on_the_cpu_and_none_passes_for_a_gpu_result(build, tmp_path):
    done, rows = run_bench(build, tmp_path, "--timeout", "60")
    assert done.returncode == 0, done.stdout + done.stderr
    assert "NOT GPU RESULTS" in done.stdout
    assert list(rows) == list(ROW)
    without_figure = {name for name, row in rows.items() if not row["ours"]}
    without_figure -= {name for name in without_figure if "onnx" in rows[name]["skipped"].get("ours", "")}
    without_figure -= {name for name in rows if name.startswith("mps-")}
    assert without_figure == {
        "knn-crowd-memory",
        "index-crowd-memory",
        "gpu-idle",
        "neighbour-parked",
        "neighbour-resident",
    }
    assert all(row["holds"] is None for row in rows.values())
    assert rows["lane"]["skipped"] == {"baseline": "needs a GPU"}


@pytest.mark.slow
def test_a_hung_program_fails_its_rows_and_no_others(build, tmp_path):
    for name in ("gpucommd", "gpucomm", "bench-core"):
        (tmp_path / name).symlink_to(build / name)
    (tmp_path / "bench-client").write_text("#!/bin/sh\nexec sleep 600\n")
    (tmp_path / "bench-client").chmod(0o755)
    done, rows = run_bench(tmp_path, tmp_path, "--rows", "socket,shell", "--timeout", "3")
    assert done.returncode == 1
    assert "no answer in 3 s" in rows["socket"]["failed"]["ours"]
    assert rows["shell"]["ours"]["samples"] >= 3 and not rows["shell"]["failed"]


def test_a_program_that_fails_is_quoted(build):
    with pytest.raises(Failed, match="no command is named nonsense"):
        Program([build / "bench-core"], os.environ).ask(["nonsense", 0], 30)


@pytest.mark.parametrize("fault", ["score", "row"])
def test_a_wrong_answer_from_an_index_fails_its_row(build, fault):
    with contextlib.closing(Session(build, "cpu", 0.01, 30)) as session:
        task = indexes.solved(session, Corpus(2000), 1)
        indexes.fill(session, task, "rows", "f16")
        assert indexes.time_one(session, task, "rows")["time"].samples >= 3
        expected = Answers(*task.numbers)
        if fault == "score":
            expected.scores[0, 9] += 1e-5
        else:
            # The index still has the row that was the best, with the right score, but the file does not.
            expected.rows[expected.best[0, 0]] = expected.rows[expected.best[0, 9]]
            expected.best[0, 0] = expected.best[0, 9]
        with pytest.raises(Failed, match="wrong result"):
            indexes.time_one(session, task, "rows")


def test_rows_and_measurements_match():
    assert {name for row in ROWS for name in row.measurements} == BASELINES.keys() | OURS.keys()
    assert len(ROW) == len(ROWS)


@pytest.mark.parametrize(
    "name, ours, baseline, ratio, holds",
    [
        ("lane-chain", Figure(4, 90), Figure(10, 11), 0.4, True),
        ("lane-chain", Figure(6, 6), Figure(10, 99), 0.6, False),
        ("lane-loaded", Figure(1, 20), Figure(30, 40), 0.5, False),
        ("heat", Figure(10, 10), Figure(50, 50), 5, True),
        ("heat", Figure(50, 50), Figure(10, 10), 0.2, False),
        ("axpy", Figure(100, 100).as_bandwidth(1), Figure(90, 90).as_bandwidth(1), 0.9, False),
        ("pipelined", Figure(1, 1).as_rate(), Figure(4, 4).as_rate(), 4, True),
        ("lane-replaced", Figure(150, 900), Figure(50, 50), 3, True),
        ("lane-replaced", Figure(1200, 1200), Figure(1000, 1500), 1.2, False),
        ("cancel", Figure(201, 300), None, None, False),
    ],
)
def test_a_target_is_judged_on_its_own_statistic_and_in_its_own_direction(name, ours, baseline, ratio, holds):
    row = ROW[name]
    results = dict.fromkeys(row.measurements, Skipped("not tried"))
    for key, figure in ((row.ours, ours), (row.baseline, baseline)):
        if key:
            measurement, name = key.split(".")
            known = results[measurement]
            results[measurement] = {**(known if isinstance(known, dict) else {}), name: figure}
    judged = judge(row, results, on_card=True)
    assert (judged["ratio"], judged["holds"]) == (pytest.approx(ratio), holds)
    assert judge(row, results, on_card=False)["holds"] is None


def test_a_figure_is_judged_against_one_baseline_of_a_kind():
    """A missed row must not count again against a slower launch route."""
    against_launches = [row.ours for row in ROWS if row.target and row.baseline.startswith("launch.")]
    assert len(against_launches) == len(set(against_launches))


def test_checks_against_ourselves_are_not_counted_as_targets():
    rate = {"bandwidth": Figure(1, 1).as_bandwidth(1)}
    results = {"axpy": rate, "user-axpy": rate, "cancel": {"time": Figure(900, 900)}}
    rows = [judge(ROW[name], results, on_card=True) for name in ("user-axpy", "cancel")]
    assert rows[0]["holds"] and tally(rows) == "0 of 1 targets hold."


def test_the_index_and_batched_knn_are_judged_against_the_quicker_topk():
    class Peer:
        seconds, need_card = 1, lambda self: None

        def ask(self, *words, **options):
            times = {"topk-64": 8, "blocks-64": 5, "topk-128": 4, "blocks-128": 2}
            return {name: Figure(time, time) for name, time in times.items()}

    ours = Figure(4, 4).as_rate()
    with mock.patch.object(indexes, "usual"):
        results = {
            "index-torch-batch": indexes.torch_batches(Peer()),
            "knn-batch-f16": {"socket": ours},
            "index-crowd": {"rate": ours},
        }
    names = ("knn-batch-f16", "knn-batch-f16-vs-topk", "index-crowd-vs-torch", "index-crowd-vs-topk")
    judged = [judge(ROW[name], results, on_card=True) for name in names]
    assert [row["ratio"] for row in judged] == [1.25, 2, 0.5, 1]
    assert [row["holds"] for row in judged] == [False, None, False, None]


def every_figure():
    """Made-up results, in which no two figures are alike."""
    keys = sorted({key for row in ROWS for key in (row.ours, row.baseline, row.core) if key})
    results = collections.defaultdict(dict)
    for number, key in enumerate(keys, 101):
        measurement, name = key.split(".")
        results[measurement][name] = Figure(number, number + 500, 100)
    return results


def report(folder, results, rows=ROWS, on_card=True):
    """The README, the page and the plot that these results give."""
    pytest.importorskip("matplotlib")
    run = dict.fromkeys(("device", "mode", "date"), "made up") | {
        "format": 1,
        "on_card": on_card,
        "host": dict.fromkeys(("cpu", "cores", "driver"), "made up"),
        "rows": [judge(row, results, on_card) for row in rows],
    }
    (folder / "run.json").write_text(json.dumps(run))
    (folder / "docs").mkdir()
    names = ("README.md", "docs/benchmarks.md", "docs/benchmarks.svg")
    for name in names:
        shutil.copy(ROOT / name, folder / name)
    subprocess.run(
        [sys.executable, ROOT / "bench/report.py", folder / "run.json", "--root", folder], check=True
    )
    return [(folder / name).read_text() for name in names]


def test_the_report_gives_every_figure_once_and_keeps_the_prose(tmp_path):
    results = every_figure()
    readme, page, plot = report(tmp_path, results)
    for text, name in ((readme, "README.md"), (page, "docs/benchmarks.md")):
        assert BLOCK.sub("", text) == BLOCK.sub("", (ROOT / name).read_text())
    assert "unmeasured" not in readme + page + plot

    tables = "".join(found[0] for found in BLOCK.finditer(page))
    times = collections.Counter(re.findall(r"(?<![≤<])\b(\d+) µs|\| (\d+)(?= [(|]|$)", tables, re.MULTILINE))
    shown = {int(either or other): count for (either, other), count in times.items()}
    for row in ROWS:
        figure = judge(row, results, on_card=True)
        assert shown[figure["ours"]["p50"]] == 1, row.name
        if row.baseline and not row.is_self_check:
            assert figure["baseline"][row.statistic] in shown, row.name

    missed = [row for row in ROWS if judge(row, results, on_card=True)["holds"] is False]
    assert tables.count(" missed**") == len(missed)
    assert tally([judge(row, results, on_card=True) for row in ROWS]) in page
    for key in ("python-go1.time", "torch-go1.best", "python-index.best", "launched-heat.fused"):
        measurement, name = key.split(".")
        assert all(f"{results[measurement][name].p50} µs" in text for text in (readme, plot))


def test_the_report_says_which_figures_failed_were_skipped_or_never_came(tmp_path):
    results = every_figure() | {"python-go1": Failed("no"), "index-torch": Skipped("no"), "cub": Failed("no")}
    readme, page, plot = report(tmp_path, results, [row for row in ROWS if not row.name.startswith("heat")])
    assert all(word in text for word in ("FAILED", "skipped", "unmeasured") for text in (readme, page, plot))
    assert re.search(r"^`reduce` .* CUB, FAILED.* ≥0.9×\?$", page, re.MULTILINE)
    assert "and 5 were not judged" in page


def test_a_run_without_a_card_puts_no_figure_in_the_readme(tmp_path):
    readme, page, plot = report(tmp_path, every_figure(), on_card=False)
    assert "µs" not in readme and "NOT GPU RESULTS" in page and "NOT a GPU" in plot
