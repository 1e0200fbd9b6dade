"""A run as Markdown: the blocks of README.md and of docs/benchmarks.md."""

import re
from collections.abc import Iterable
from typing import Any

from harness import rows, table
from harness.figures import TIME, digits, quantity
from harness.rows import ROWS, Row
from harness.zoo import MODELS

Blocks = dict[str, list[str]]
UNMEASURED = "unmeasured"
# How each model's rows' names end, and the heading of their column.
MODEL_COLUMNS = {
    "": "p50",
    "-tail": "p99",
    "-loaded": "loaded p99",
    "-vs-torch": "PyTorch graph",
    "-vs-runtime": "ONNX Runtime",
    "-vs-cublas": "cuBLAS graph",
    "-cpu": "`cpu` back end",
}
# `{row}` stands for our figure and `{row.role}` for another. Each baseline is in its best form.
HEADLINES = {
    "model": """\
From Python, a robot's walking policy answers in **{python-go1}**, where PyTorch as a CUDA graph takes
{python-go1.baseline} and ONNX Runtime on one core {python-go1.core}. From C, a 1024-1024-1024 network takes
**{model-mlp1024-vs-cublas}**, where cuBLAS as a graph takes {model-mlp1024-vs-cublas.baseline}.""",
    "search": """\
From Python, the top 10 of 1M × 384 take **{python-index}**, where PyTorch's best graph takes
{python-index.baseline}. Eight C clients, each with 32 single queries in flight, get
**{index-crowd-vs-torch}**, where PyTorch at its best batch size gets {index-crowd-vs-torch.baseline}.""",
    "solver": """\
10,000 iterations on 1M cells take **{heat-vs-fused}**. A CUDA graph of hand-fused kernels takes
{heat-vs-fused.baseline}, and one with a kernel for each iteration {heat.baseline}. Cancelling a job that
fills the card takes {cancel}.""",
}


class Run:
    """The JSON of a run, which may lack any row."""

    def __init__(self, document: dict[str, Any]) -> None:
        self.document = document
        self.rows: dict[str, dict[str, Any]] = {row["name"]: row for row in document["rows"]}

    def figure(self, name: str, role: str = "ours") -> dict[str, Any] | None:
        return self.rows.get(name, {}).get(role)

    def text(self, name: str, role: str = "ours", statistic: str = "p50") -> str:
        """The figure, or why there is none."""
        if figure := self.figure(name, role):
            return quantity(figure[statistic], figure["unit"])
        return (name in self.rows and table.percentile_cells(self.rows[name], role)[0]) or UNMEASURED

    def ratio(self, name: str) -> str:
        row = self.rows.get(name)
        if not row or row["ratio"] is None:
            return ""
        return digits(row["ratio"]) + ("× faster" if row["speedup"] else "×")

    def target(self, name: str) -> str:
        """Bold if it is missed, and with a question mark if it was not judged."""
        row = self.rows.get(name)
        if not row or not row["target"]:
            return ""
        bound = row["target"].replace(" ", "", 1)
        return {True: "{}", False: "**{} missed**", None: "{}?"}[row["holds"]].format(bound)

    def caption(self) -> str:
        run, host = self.document, self.document["host"]
        if not run["on_card"]:
            return table.NOT_A_GPU
        return (
            f"{run['device']}, driver {host['driver']}; {host['cpu']}, {host['cores']} cores.\n"
            f"A {run['mode']} run on {run['date']}."
        )

    def tally(self) -> str:
        """Targets that could not be judged are counted too, so that none drops out of sight."""
        targets = [row.name for row in ROWS if row.target and not row.is_self_check]
        verdicts = [self.rows.get(name, {}).get("holds") for name in targets]
        rest = f", and {verdicts.count(None)} were not judged" if None in verdicts else ""
        return f"{verdicts.count(True)} of {len(targets)} targets hold{rest}."

    def shortcomings(self) -> dict[str, list[str]]:
        return {
            "missed": [name for name, row in self.rows.items() if row["holds"] is False],
            "failed": [name for name, row in self.rows.items() if row["failed"]],
            "skipped": [name for name, row in self.rows.items() if row["skipped"]],
            UNMEASURED: [row.name for row in ROWS if row.name not in self.rows],
        }


def joined(*parts: str, by: str = " ") -> str:
    return by.join(filter(None, parts))


def markdown(headings: list[str], lines: Iterable[list[str]]) -> list[str]:
    body = [re.sub(" +", " ", " | ".join(cells)).rstrip(" |") for cells in lines]
    return [" | ".join(headings), "|".join(["---"] * len(headings)), *body]


def our_cell(run: Run, row: Row) -> str:
    """Only a time has a tail that tells much."""
    figure, median = run.figure(row.name), run.text(row.name)
    if not figure or figure["unit"] != TIME or figure["samples"] == 1:
        return median
    tail = run.text(row.name, statistic="p99")
    return f"{median} ({tail.removesuffix(' ' + median.split()[1])})"


def first_with(role: str, key: str) -> Row | None:
    return next((row for row in ROWS if getattr(row, role) == key), None)


def baseline_cell(run: Run, row: Row) -> str:
    """A figure stands once. Later rows name the row that has it."""
    if not (first := row.baseline and first_with("baseline", row.baseline)):
        return ""
    if owner := first_with("ours", row.baseline):
        return f"`{owner.name}`"
    statistic = "" if row.statistic == "p50" else row.statistic
    figure = joined(statistic, run.text(row.name, "baseline", row.statistic))
    core = (
        f"; one core {run.text(row.name, 'core')}" if row.core and first_with("core", row.core) is row else ""
    )
    return f"{row.against}, {figure if first is row else f'see `{first.name}`'}{core}"


def verdict_cell(run: Run, row: Row) -> str:
    target = run.target(row.name)
    statistic = row.statistic if target and row.statistic != "p50" else ""
    return joined(run.ratio(row.name), joined(statistic, target), by=", ")


def comparisons(run: Run, listed: list[Row]) -> list[str]:
    lines = []
    for row in listed:
        title, ours = (row.title, our_cell(run, row)) if first_with("ours", row.ours) is row else ("", "")
        lines.append([joined(f"`{row.name}`", title), ours, baseline_cell(run, row), verdict_cell(run, row)])
    return markdown(["row", "gpucommd", "baseline", "ratio, target"], lines)


def model_cell(run: Run, model: str, ending: str) -> str:
    name = f"model-{model}{ending}"
    if not any(row.name == name for row in ROWS):
        return run.text(f"model-{model}", "core").removesuffix(f" {TIME}") if ending == "-vs-runtime" else ""
    figure = run.text(name, "baseline" if ending.startswith("-vs") else "ours")
    target = run.target(name).replace(f" {TIME}", "")
    verdict = joined(run.ratio(name) if target else "", target, by=", ")
    return joined(figure.removesuffix(f" {TIME}"), verdict and f"({verdict})")


def each_model(run: Run) -> list[str]:
    lines = (
        [
            joined(f"`{model.name}`", "" if model.file else model.title),
            *(model_cell(run, model.name, ending) for ending in MODEL_COLUMNS),
        ]
        for model in MODELS
    )
    return markdown(["model", *MODEL_COLUMNS.values()], lines)


def self_checks(run: Run) -> list[str]:
    lines = ([f"`{row.name}`", run.text(row.name), verdict_cell(run, row)] for row in rows.SELF_CHECKS)
    return markdown(["row", "gpucommd", "ratio, target"], lines)


def benchmarks(run: Run) -> Blocks:
    return {
        "run": [joined(run.caption(), run.tally())],
        "each-model": each_model(run),
        "model-uses": comparisons(run, rows.MODEL_USES),
        "search": comparisons(run, rows.SEARCH),
        "large-work": comparisons(run, rows.LARGE_WORK),
        "small-calls": comparisons(run, rows.SMALL_CALLS),
        "loops": comparisons(run, rows.LOOPS),
        "service": comparisons(run, rows.SERVICE),
        "self-checks": self_checks(run),
    }


def readme(run: Run) -> Blocks:
    def figure(found: re.Match[str]) -> str:
        name, role = found[1], found[2] or "ours"
        if not run.document["on_card"]:
            return "[no GPU run]"
        return run.text(name, role) if run.figure(name, role) else f"[{run.text(name, role)}]"

    blocks = {name: [re.sub(r"{([\w-]+)\.?(\w*)}", figure, text)] for name, text in HEADLINES.items()}
    return blocks | {"run": [run.caption()]}
