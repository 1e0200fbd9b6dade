"""The README's plot: each headline figure beside its baselines, as bars from zero."""

from pathlib import Path
from typing import Any

from harness.pages import Run

OURS = "gpucommd"
OUR_COLOUR, BASELINE_COLOUR = "#0072b2", "#999999"
# Each panel's title, and for each bar its label, row and role.
PANELS = {
    "Model: walking policy, from Python\n(time, less is better)": [
        (OURS, "python-go1", "ours"),
        ("PyTorch graph", "python-go1", "baseline"),
        ("ONNX Runtime, 1 core", "python-go1", "core"),
    ],
    "Model: 1024-1024-1024, from C\n(time, less is better)": [
        (OURS, "model-mlp1024-vs-cublas", "ours"),
        ("cuBLAS graph", "model-mlp1024-vs-cublas", "baseline"),
    ],
    "Search: one query of 1M × 384, from Python\n(time, less is better)": [
        (OURS, "python-index", "ours"),
        ("PyTorch graph", "python-index", "baseline"),
    ],
    "Search: 8 processes, single queries\n(rate, more is better)": [
        (OURS, "index-crowd-vs-torch", "ours"),
        ("PyTorch, best batch", "index-crowd-vs-torch", "baseline"),
        ("8 PyTorch under MPS", "index-crowd-vs-mps", "baseline"),
    ],
    "Solver: 10,000 iterations on 1M cells\n(time, less is better)": [
        (OURS, "heat-vs-fused", "ours"),
        ("hand-fused graph", "heat-vs-fused", "baseline"),
        ("a kernel an iteration", "heat", "baseline"),
    ],
    "A call on 1 KiB, from C\n(time, less is better)": [
        (OURS, "lane", "ours"),
        ("best CUDA launch", "lane", "baseline"),
    ],
}
MOST_BARS = max(map(len, PANELS.values()))


def draw_panel(axes: Any, run: Run, bars: list[tuple[str, str, str]]) -> None:
    lengths = [(run.figure(name, role) or {"p50": 0})["p50"] for _, name, role in bars]
    colours = [OUR_COLOUR if label == OURS else BASELINE_COLOUR for label, _, _ in bars]
    drawn = axes.barh([label for label, _, _ in bars], lengths, 0.7, color=colours)
    axes.bar_label(drawn, [run.text(name, role) for _, name, role in bars], padding=4)
    axes.set(xlim=(0, 1.3 * max(lengths) or 1), ylim=(MOST_BARS - 0.5, -0.5), xticks=[])
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)


def draw(run: Run, path: Path) -> None:
    import matplotlib
    from matplotlib.figure import Figure

    # Text stays text, and the same run gives the same file.
    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "gpucommd", "font.size": 9})
    figure = Figure(figsize=(9, 4.6), layout="constrained")
    for axes, (title, bars) in zip(figure.subplots(3, 2).flat, PANELS.items(), strict=True):
        axes.set_title(title, loc="left", size=9, weight="bold")
        draw_panel(axes, run, bars)
    device = run.document["device"] if run.document["on_card"] else "the cpu back end, NOT a GPU"
    figure.supxlabel(f"Medians on {device}. Each panel has its own scale.", size=9)
    figure.savefig(path, metadata={"Date": None, "Creator": None})
