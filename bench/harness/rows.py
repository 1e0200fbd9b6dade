"""The rows of the table: which figures each compares, and its target."""

import operator
from dataclasses import asdict, dataclass
from typing import Any

from harness.corpus import WEAK_KINDS
from harness.figures import TIME, Figure, Figures, quantity
from harness.processes import Skipped
from harness.zoo import MODEL

COMPARISONS = {"≤": operator.le, "<": operator.lt, "≥": operator.ge}
# What became of each measurement that has been tried.
Results = dict[str, Figures | Exception]


@dataclass(frozen=True)
class Row:
    """Figures are named `measurement.figure`. The target bounds the ratio, or else our own figure."""

    name: str
    title: str  # what the name and docs/benchmarks.md leave unsaid
    ours: str
    baseline: str = ""
    against: str = ""
    target: tuple[str, float] | None = None
    core: str = ""
    statistic: str = "p50"
    speedup: bool = False  # the ratio is the baseline's time over ours
    excess: bool = False  # the target bounds by how much ours exceeds the baseline

    @property
    def is_self_check(self) -> bool:
        """It times the same code twice, to show that loading ops costs nothing."""
        return self in SELF_CHECKS

    @property
    def measurements(self) -> set[str]:
        return {key.split(".")[0] for key in (self.ours, self.baseline, self.core) if key}


def with_examples(name: str, figure: str) -> Row:
    target = ("≤", 1.05) if figure == "time" else ("≥", 0.95)
    ours = f"examples-{name}.{figure}"
    return Row(f"examples-{name}", "", ours, f"{name}.{figure}", "before", target)


LAUNCH = "best launch"
MAPPED = "polled launch"
COPIES = "copy-launch-copy"
URGENT = "high-priority launch"
LAUNCHES = "queued launches"
READ = "plain read"
TORCH = "eager PyTorch"
TORCH_GRAPH = "PyTorch graph"
TORCH_TOPK = "plain topk"
TORCH_MPS = "8 of PyTorch under MPS"
RUNTIME = "ONNX Runtime"
KNN_BATCH = "batches of 64"
INDEX_CROWD = "8 processes × 32 in flight"


def model_rows(name: str, most_us: float = 0, torch: float = 0, runtime: float = 0) -> list[Row]:
    """The targets are a time, and how many times faster than PyTorch and than ONNX Runtime."""
    model, row = MODEL[name], f"model-{name}"
    time, core = f"{row}.time", f"runtime-{name}.best"

    def versus(peer: str, against: str, least: float = 0) -> Row:
        target = ("≥", least) if least else None
        baseline, one_core = f"{peer}-{name}.best", "" if peer == "runtime" else core
        return Row(f"{row}-vs-{peer}", model.title, time, baseline, against, target, one_core, speedup=True)

    rows = [
        Row(row, model.title, time, target=("≤", most_us) if most_us else None, core=core),
        versus("torch", TORCH_GRAPH, torch),
        Row(f"{row}-tail", "its p99", f"{row}.p99", time, "its p50", ("≤", 1.4)),
        Row(
            f"{row}-loaded",
            "its p99 beside an endless axpy",
            f"{row}.p99-beside",
            time,
            "its p50",
            ("≤", 2.5),
        ),
    ]
    if model.is_plain:
        rows.insert(2, versus("cublas", "cuBLAS, CUDA graph"))
    if model.file:
        rows.insert(2, versus("runtime", RUNTIME, runtime))
        rows.append(Row(f"{row}-cpu", "on the cpu back end", f"{row}-cpu.time", core, RUNTIME, ("≤", 1.5)))
    return rows


def paced_rows(name: str, baseline: str, against: str, core: str = "") -> list[Row]:
    """`baseline` and `core` lack the rate with which their figures' names end."""
    rows, unpaced = [], f"{name}.unpaced"
    for rate in ("1khz", "50hz"):
        row, ours = f"{name}-{rate}", f"{name}.{rate}"
        rows.append(Row(row, "", ours, unpaced, "unpaced", ("≤", 1.2)))
        rows.append(Row(f"{row}-vs", "", ours, baseline + rate, against, core=core and core + rate))
    return [*rows, Row(f"{name}-asleep", "", f"{name}.asleep", unpaced, "unpaced")]


# fmt: off
EACH_MODEL = [
    *model_rows("mlp64", 5.5),
    *model_rows("mlp512", 8.5, torch=3.3),
    *model_rows("mlp1024", 11, torch=3.3),
    *model_rows("matvec", 12.5),
    *model_rows("go1", 9.5, runtime=2.3),
    *model_rows("silero", runtime=6),
    *model_rows("dtln", runtime=5),
    *model_rows("lstm96", 7),
    *model_rows("lstm160", 9),
    *model_rows("lstm736", 22),
]

MODEL_USES = [
    Row("python-go1", "by lane", "python-go1.time", "torch-go1.best", TORCH_GRAPH, core="runtime-go1.best",
        speedup=True),
    Row("model-socket", "go1", "model-socket.time", "torch-go1.best", TORCH_GRAPH, speedup=True),
    Row("model-crowd", "silero, 8 processes", "model-crowd.rate", "runtime-crowd.rate", f"8 of {RUNTIME}",
        ("≥", 5)),
    Row("model-batch", "go1, 4,096 rows on the card", "model-batch.time", "torch-batch.best", "PyTorch",
        ("≥", 0.5), speedup=True),
]

SEARCH = [
    Row("index-one-f32", "", "index-one-f32.time", target=("≤", 175)),
    Row("index-one-f32-vs-torch", "", "index-one-f32.time", "index-torch.best", TORCH_GRAPH,
        ("≥", 2), speedup=True),
    Row("index-one-f16", "", "index-one-f16.time", target=("≤", 175)),
    Row("index-one-f16-vs-torch", "", "index-one-f16.time", "index-torch.best", TORCH_GRAPH,
        ("≥", 2), speedup=True),
    Row("index-one-f16-vs-topk", "", "index-one-f16.time", "index-torch.topk", TORCH_TOPK,
        speedup=True),
    Row("python-index", "socket or lane", "python-index.best", "index-torch.best", TORCH_GRAPH, speedup=True),
    Row("index-filter", "1% pass", "index-filter.time", "index-one-f16.time", "without", ("≤", 1.1)),
    Row("index-k1000", "top 1,000", "index-k1000.time", "index-one-f16.time", "top 10", ("≤", 2)),
    Row("index-crowd", INDEX_CROWD, "index-crowd.rate", target=("≥", 250e3)),
    Row("index-crowd-vs-torch", INDEX_CROWD, "index-crowd.rate", "index-torch-batch.best",
        "PyTorch's best batch", ("≥", 2)),
    Row("index-crowd-vs-topk", INDEX_CROWD, "index-crowd.rate", "index-torch-batch.topk", TORCH_TOPK),
    Row("index-crowd-vs-mps", INDEX_CROWD, "index-crowd.rate", "index-torch-mps.rate", TORCH_MPS),
    Row("index-crowd-tail", "each query", "index-crowd.latency", target=("≤", 2e3), statistic="p99"),
    Row("index-crowd-memory", "on the card", "index-crowd.memory", "index-torch-mps.memory", TORCH_MPS),
    Row("index-bytes", "a row", "index-crowd.bytes"),
    Row("index-upserts", "beside 10,000 rows/s", "index-upserts.rate", "index-crowd.rate", "without",
        ("≥", 0.8)),
    Row("index-lanes", "16 processes", "index-lanes.rate", target=("≥", 40e3)),
    Row("index-10m", "10M rows", "index-10m.time", "index-one-f16.time", "1M", ("≤", 10.5)),
    Row("index-10m-host", "memory a row", "index-10m.host", target=("≤", 64)),
    *(Row(f"index-weak-{kind}", title, f"index-{kind}.time", f"index-{kind}.scan", "knn", ("≤", 1.5))
      for kind, title in WEAK_KINDS.items()),
    Row("index-ingest", "kept rows", "index-kept.ingest", target=("≥", 100e3)),
    Row("index-load", "after a kill", "index-kept.load", target=("≤", 10e6)),
    Row("index-cpu", "100k rows, f32", "index-cpu.time", "index-faiss.best", "flat faiss-cpu", ("≥", 2),
        speedup=True),

    Row("knn-10k", "128 columns", "knn-10k.time", "torch-10k.best", TORCH, ("≥", 4), "core-10k.time",
        speedup=True),
    Row("knn-10k-vs-graph", "128 columns", "knn-10k.time", "torch-graph-10k.time", TORCH_GRAPH, speedup=True),
    Row("knn-10k-lane", "128 columns", "knn-10k-lane.time", "torch-graph-10k.time", TORCH_GRAPH,
        speedup=True),
    Row("knn-100k", "", "knn-100k.time", "torch-100k.best", TORCH, ("≥", 2), "core-100k.time",
        speedup=True),
    Row("knn-100k-vs-graph", "", "knn-100k.time", "torch-graph-100k.time", TORCH_GRAPH,
        speedup=True),
    Row("knn-1m", "", "knn-1m.bandwidth", "read.bandwidth", READ, ("≥", 0.85), "core-1m.bandwidth"),
    Row("knn-1m-f16", "", "knn-1m-f16.bandwidth", "read.bandwidth", READ, ("≥", 0.85)),
    Row("knn-batch-f16", KNN_BATCH, "knn-batch-f16.socket", "index-torch-batch.best-64", TORCH_GRAPH,
        ("≥", 1.5)),
    Row("knn-batch-f16-vs-topk", KNN_BATCH, "knn-batch-f16.socket", "index-torch-batch.topk-64", TORCH_TOPK),
    Row("knn-batch-f16-lane", KNN_BATCH, "knn-batch-f16.lane", "index-torch-batch.best-64", TORCH_GRAPH),
    Row("knn-crowd", "100k rows, 8 processes", "knn-crowd.rate", "torch-crowd.eager", f"8 of {TORCH}",
        ("≥", 2), "core-100k.rate"),
    Row("knn-crowd-vs-graph", "100k rows, 8 processes", "knn-crowd.rate", "torch-crowd.graph", "8 graphs"),
    Row("knn-crowd-lanes", "100k rows, 8 processes", "knn-crowd-lanes.time", "torch-crowd.graph", "8 graphs"),
    Row("knn-crowd-memory", "on the card", "knn-crowd.memory", "torch-crowd.memory", f"8 of {TORCH}"),
]

LARGE_WORK = [
    Row("heat", "1M cells, 10,000 iterations", "heat.time", "launched-heat.graph", "graph of 10,000 kernels",
        ("≥", 4), "core-heat.time", speedup=True),
    Row("heat-vs-fused", "1M cells, 10,000 iterations", "heat.time", "launched-heat.fused",
        "graph of fused kernels", ("≥", 0.85), speedup=True),
    Row("step", "worst of 2 to 240 tiles", "steps.worst", target=("≤", 2)),
    Row("step-1", "", "steps.1"),
    Row("step-2", "", "steps.2"),
    Row("step-240", "", "steps.240"),
    Row("axpy", "1 GiB", "axpy.bandwidth", "launched-axpy.bandwidth", "tuned kernel", ("≥", 0.95),
        "core-bulk.axpy"),
    Row("reduce", "1 GiB", "reduce.bandwidth", "cub.bandwidth", "CUB", ("≥", 0.9), "core-bulk.reduce"),
    Row("upload", "1 GiB", "region.up", "memcpy.up", "pinned cudaMemcpy", ("≥", 0.9)),
    Row("download", "1 GiB", "region.down", "memcpy.down", "pinned cudaMemcpy", ("≥", 0.9)),
]

SMALL_CALLS = [
    Row("lane", "", "lane.time", "launch.best", LAUNCH, core="core-scale.time"),
    Row("lane-vs-bus", "", "lane.time", "exchange.time", "bare exchange", ("≤", 1.25)),
    Row("lane-vs-mapped", "", "lane.time", "launch.mapped-flag", MAPPED),
    Row("lane-fenced", "", "lane-fenced.time", "launch.best", LAUNCH, ("≤", 0.65)),
    Row("lane-fenced-vs-mapped", "", "lane-fenced.time", "launch.mapped-flag", MAPPED),
    Row("lane-deep", "depth 16", "lane-deep.depth-16", "lane-deep.depth-1", "depth 1", ("≥", 4)),
    Row("lane-chain", "eight nodes", "lane-chain.time", "launched-chain.best", "graph of eight kernels",
        ("≤", 0.5)),
    Row("lane-replaced", "longest search while 96 MiB are replaced", "replacing.replaced", "replacing.quiet",
        "without", ("≤", 100), excess=True),
    Row("lane-loaded", "", "lane-loaded.time", "urgent.best", URGENT, ("≤", 0.33), statistic="p99"),
    Row("lane-load-kept", "that axpy", "lane-loaded.load-beside", "lane-loaded.load-alone", "alone",
        ("≥", 0.9)),
    Row("lanes", "8 processes", "lanes.time", "launches.rate", LAUNCHES, ("≥", 5), "core-scale.rate"),
    Row("lanes-fair", "the slowest", "lanes.slowest", "lanes.fastest", "the fastest", ("≥", 0.8)),
    Row("socket", "", "socket.time", "launch.copies", COPIES, ("≤", 0.8)),
    Row("socket-vs-graph", "", "socket.time", "launch.best-copies", "its graph"),
    Row("socket-alternating", "four requests in turn", "alternating.time", "launch.copies", COPIES,
        ("≤", 0.8)),
    Row("alternating-vs-graph", "four requests in turn", "alternating.time", "launch.best-copies",
        "its graph"),
    Row("socket-loaded", "", "socket-loaded.time", "urgent.best", URGENT, ("≤", 1), statistic="p99"),
    Row("ping", "reaches no card", "ping.time"),
    Row("pipelined", "64 bytes, 1,024 in flight", "pipelined.rate", "launches.rate", LAUNCHES, ("≥", 3)),
    Row("pipelined-1k", "1 KiB", "pipelined-1k.rate", "launches.rate", LAUNCHES),
    Row("python-lane", "", "python.lane", "torch-scale.best", TORCH, ("≤", 0.25)),
    Row("python-lane-vs-graph", "", "python.lane", "torch-graph-scale.time", TORCH_GRAPH),
    Row("python-socket", "", "python.socket", "torch-scale.best", TORCH, ("≤", 0.7)),
    Row("python-socket-vs-graph", "", "python.socket", "torch-graph-scale.time", TORCH_GRAPH),
    Row("shell", "a whole process", "shell.time", "minimal.time", "minimal CUDA program", ("≥", 100),
        speedup=True),
]

LOOPS = [
    *paced_rows("paced-lane", "launch-paced.", LAUNCH),
    *paced_rows("paced-go1", "torch-paced.", TORCH_GRAPH, "runtime-paced."),
    *paced_rows("paced-socket", "launch-paced.copies-", COPIES),
    Row("paced-socket-cpu", "the daemon's, at 50 Hz", "paced-socket.cpu", "paced-default.cpu", "default"),
    Row("paced-ping-1khz", "", "paced-socket.ping-1khz", "paced-socket.ping", "unpaced"),
    Row("paced-ping-50hz", "", "paced-socket.ping-50hz", "paced-socket.ping", "unpaced"),
    Row("paced-default-1khz", "", "paced-default.1khz", "paced-default.unpaced", "unpaced"),
    Row("paced-default-50hz", "", "paced-default.50hz", "paced-default.unpaced", "unpaced"),
    Row("tail", "p99.99 of a million go1 calls", "tail.far-tail", "tail.time", "p50"),
    Row("tail-worst", "their worst", "tail.worst", "tail.time", "p50"),
    Row("mps-beside-matrix", "go1 at 1 kHz", "mps.beside-multiply", target=("≤", 30), statistic="p99"),
    Row("mps-beside-stream", "go1 at 1 kHz", "mps.beside-stream", target=("≤", 30), statistic="p99"),
    Row("mps-matrix-kept", "PyTorch meanwhile", "mps.multiply", "mps.multiply-alone", "alone", ("≥", 0.75)),
    Row("mps-stream-kept", "PyTorch meanwhile", "mps.stream", "mps.stream-alone", "alone", ("≥", 0.95)),
    Row("neighbour-parked", "another's axpy, without MPS", "neighbour-parked.bandwidth",
        "neighbour-alone.bandwidth", "alone", ("≥", 0.98)),
    Row("neighbour-resident", "another's axpy, without MPS", "neighbour-resident.bandwidth",
        "neighbour-alone.bandwidth", "alone"),
]

SERVICE = [
    Row("load", "a new op", "loading.cold", target=("≤", 3e6), statistic="p99"),
    Row("load-cached", "again", "loading.cached", target=("≤", 100e3), statistic="p99"),
    Row("load-stall", "others' longest wait", "loading.stall", target=("≤", 10e3)),
    Row("cancel", "an endless axpy", "cancel.time", target=("≤", 200)),
    Row("cpu-busy", "during a job", "busy.cpu", target=("<", 5)),
    Row("cpu-idle", "worker parked", "idle.cpu", target=("<", 0.5)),
    Row("gpu-idle", "worker parked", "idle.gpu", target=("≤", 0)),
    Row("connections", "socket beside 1,000 idle", "connections.crowded", "connections.alone", "before",
        ("≤", 1.05)),
    Row("recovery", "from fault to answer", "recovery.time", target=("≤", 2e6), statistic="p99"),
]

SELF_CHECKS = [
    Row("user-axpy", "1 GiB", "user-axpy.bandwidth", "axpy.bandwidth", "built in", ("≥", 0.95)),
    Row("user-scale", "1 GiB", "user-scale.bandwidth", "scale.bandwidth", "built in", ("≥", 0.95)),
    Row("user-axpy-lane", "1 KiB", "user-axpy-lane.time", "lane-axpy.time", "built in", ("≤", 1.05)),
    Row("user-scale-lane", "1 KiB", "user-scale-lane.time", "lane.time", "built in", ("≤", 1.05)),
    with_examples("lane", "time"),
    with_examples("socket", "time"),
    with_examples("pipelined", "rate"),
    with_examples("axpy", "bandwidth"),
    with_examples("reduce", "bandwidth"),
    with_examples("heat", "time"),
    with_examples("knn-10k", "time"),
    with_examples("knn-100k", "time"),
]
# fmt: on

ROWS = [*EACH_MODEL, *MODEL_USES, *SEARCH, *LARGE_WORK, *SMALL_CALLS, *LOOPS, *SERVICE, *SELF_CHECKS]


def judge(row: Row, results: Results, on_card: bool) -> dict[str, Any]:
    """The row as it stands in the JSON. Targets are for a GPU, so `holds` is None without one."""
    figures: dict[str, Figure] = {}
    failed: dict[str, str] = {}
    skipped: dict[str, str] = {}
    for role, key in (("ours", row.ours), ("baseline", row.baseline), ("core", row.core)):
        if not key:
            continue
        measurement, name = key.split(".")
        result = results[measurement]
        if isinstance(result, Exception):
            (skipped if isinstance(result, Skipped) else failed)[role] = str(result)
        elif name in result:
            figures[role] = result[name]
        elif on_card:
            failed[role] = f"{measurement} gave no figure named {name}"
        else:
            skipped[role] = "needs a GPU"

    values = {role: getattr(figure, row.statistic) for role, figure in figures.items()}
    ratio = None
    if "ours" in values and values.get("baseline"):
        ratio = values["baseline"] / values["ours"] if row.speedup else values["ours"] / values["baseline"]
    target = holds = None
    if row.target:
        sign, bound = row.target
        judged = ratio if row.baseline else values.get("ours")
        if row.excess:
            judged = values["ours"] - values["baseline"] if ratio else None
            target = f"{sign} +{quantity(bound, TIME)}"
        elif row.baseline:
            target = f"{sign} {bound:g}×"
        elif "ours" in figures:
            target = f"{sign} {quantity(bound, figures['ours'].unit)}"
        if on_card and judged is not None:
            holds = COMPARISONS[sign](judged, bound)
    return {
        "name": row.name,
        "title": row.title,
        "against": row.against,
        "statistic": row.statistic,
        "speedup": row.speedup,
        "self_check": row.is_self_check,
        **{role: asdict(figures[role]) if role in figures else None for role in ("ours", "baseline", "core")},
        "ratio": ratio,
        "target": target,
        "holds": holds,
        "failed": failed,
        "skipped": skipped,
    }
