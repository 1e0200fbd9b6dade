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
    title: str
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
        return self.name.startswith(("user-", "examples-"))

    @property
    def measurements(self) -> set[str]:
        return {key.split(".")[0] for key in (self.ours, self.baseline, self.core) if key}


def with_examples(name: str, title: str, figure: str) -> Row:
    target = ("≤", 1.05) if figure == "time" else ("≥", 0.95)
    ours = f"examples-{name}.{figure}"
    return Row(f"examples-{name}", f"{title}, examples loaded", ours, f"{name}.{figure}", "before", target)


LAUNCH = "best launch route"
MAPPED = "launch on mapped data, polled flag"
URGENT = "high-priority launch"
LAUNCHES = "back-to-back launches"
TORCH = "PyTorch"
TORCH_GRAPH = "PyTorch, CUDA graph"
TORCH_HALF = "PyTorch, CUDA graph on f16"
TORCH_BLOCKS = "that graph, topk by blocks"
TORCH_MPS = "8 of that graph under MPS"
KNN_BATCH = "knn, 1M×384, f16, batches of 64"
INDEX_CROWD = "index, 8 processes with 32 in flight"
READ = "read bandwidth"

RUNTIME = "ONNX Runtime, one core"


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


def paced_rows(name: str, title: str, baseline: str, against: str, core: str = "") -> list[Row]:
    """`baseline` and `core` lack the rate with which their figures' names end."""
    rows, unpaced = [], f"{name}.unpaced"
    for rate, words in (("1khz", "1 kHz"), ("50hz", "50 Hz")):
        row, what, ours = f"{name}-{rate}", f"{title}, at {words}", f"{name}.{rate}"
        rows.append(Row(row, what, ours, unpaced, "back to back", ("≤", 1.2)))
        rows.append(Row(f"{row}-vs", what, ours, baseline + rate, against, core=core and core + rate))
    return [
        *rows,
        Row(
            f"{name}-asleep", "at 1 kHz, from a caller that sleeps", f"{name}.asleep", unpaced, "back to back"
        ),
    ]


# fmt: off
ROWS = [
    Row("lane", "lane, 1 KiB scale", "lane.time", "launch.best", LAUNCH, core="core-scale.time"),
    Row("lane-vs-bus", "lane, 1 KiB scale", "lane.time", "exchange.time", "bare tagged exchange",
        ("≤", 1.25)),
    Row("lane-vs-mapped", "lane, 1 KiB scale", "lane.time", "launch.mapped-flag", MAPPED),
    Row("lane-fenced", "lane, acquire and release alone", "lane-fenced.time", "launch.best", LAUNCH,
        ("≤", 0.65)),
    Row("lane-fenced-vs-mapped", "lane, acquire and release alone", "lane-fenced.time", "launch.mapped-flag",
        MAPPED),
    Row("lane-deep", "1 KiB calls on a lane of depth 16", "lane-deep.depth-16", "lane-deep.depth-1",
        "depth 1", ("≥", 4)),
    Row("lane-chain", "lane, eight nodes on 1 KiB", "lane-chain.time", "launched-chain.best",
        "graph of eight kernels", ("≤", 0.5)),
    Row("lane-replaced", "longest lane call while 96 MiB are replaced", "replacing.replaced",
        "replacing.quiet", "without", ("≤", 100), excess=True),
    Row("socket", "socket, 1 KiB scale", "socket.time", "launch.copies", "copy, launch, copy, sync",
        ("≤", 0.8), "core-scale.time"),
    Row("socket-vs-graph", "socket, 1 KiB scale", "socket.time", "launch.best-copies",
        "copy, launch, copy as a graph", core="core-scale.time"),
    Row("socket-alternating", "socket, four requests in turn", "alternating.time", "launch.copies",
        "copy, launch, copy, sync", ("≤", 0.8)),
    Row("alternating-vs-graph", "socket, four requests in turn", "alternating.time", "launch.best-copies",
        "the same as a CUDA graph"),
    Row("ping", "ping, which reaches no card", "ping.time"),
    Row("lane-loaded", "lane beside an endless axpy", "lane-loaded.time", "urgent.best", URGENT, ("≤", 0.33),
        statistic="p99"),
    Row("lane-load-kept", "that axpy, beside the lane", "lane-loaded.load-beside", "lane-loaded.load-alone",
        "alone", ("≥", 0.9)),
    Row("socket-loaded", "socket beside an endless axpy", "socket-loaded.time", "urgent.best", URGENT,
        ("≤", 1), statistic="p99"),
    Row("pipelined", "64-byte jobs on one connection", "pipelined.rate", "launches.rate", LAUNCHES, ("≥", 3)),
    Row("pipelined-1k", "1 KiB jobs on one connection", "pipelined-1k.rate", "launches.rate", LAUNCHES,
        core="core-scale.rate"),
    Row("lanes", "8 processes on lanes", "lanes.time", "launches.rate", LAUNCHES, ("≥", 5),
        "core-scale.rate"),
    Row("lanes-fair", "the slowest of those 8", "lanes.slowest", "lanes.fastest", "the fastest", ("≥", 0.8)),
    Row("python-lane", "Python, lane, 1 KiB scale", "python.lane", "torch-scale.best", TORCH, ("≤", 0.25)),
    Row("python-lane-vs-graph", "Python, lane, 1 KiB scale", "python.lane", "torch-graph-scale.time",
        TORCH_GRAPH),
    Row("python-socket", "Python, socket, 1 KiB scale", "python.socket", "torch-scale.best", TORCH,
        ("≤", 0.7)),
    Row("python-socket-vs-graph", "Python, socket, 1 KiB scale", "python.socket", "torch-graph-scale.time",
        TORCH_GRAPH),
    Row("shell", "gpucomm run, whole process", "shell.time", "minimal.time", "minimal CUDA program",
        ("≥", 100), speedup=True),

    Row("axpy", "axpy, 1 GiB", "axpy.bandwidth", "launched-axpy.bandwidth", "tuned launched kernel",
        ("≥", 0.95), "core-bulk.axpy"),
    Row("reduce", "reduce, 1 GiB", "reduce.bandwidth", "cub.bandwidth", "CUB", ("≥", 0.9),
        "core-bulk.reduce"),
    Row("heat", "heat, 1M cells, 10,000 iterations", "heat.time", "launched-heat.graph",
        "graph, a kernel an iteration", ("≥", 4), "core-heat.time", speedup=True),
    Row("heat-vs-fused", "heat, 1M cells, 10,000 iterations", "heat.time", "launched-heat.fused",
        "graph of fused kernels", ("≥", 0.85), speedup=True),
    Row("step", "each further step, the worst of 2 to 240 tiles", "steps.worst", target=("≤", 2)),
    Row("step-1", "each further step of 1 tile", "steps.1"),
    Row("step-2", "each further step of 2 tiles", "steps.2"),
    Row("step-240", "each further step of 240 tiles", "steps.240"),
    Row("upload", "1 GiB up, 64 idle lanes", "region.up", "memcpy.up", "pinned cudaMemcpy", ("≥", 0.9)),
    Row("download", "1 GiB down, 64 idle lanes", "region.down", "memcpy.down", "pinned cudaMemcpy",
        ("≥", 0.9)),

    Row("knn-10k", "knn, 10k×128", "knn-10k.time", "torch-10k.best", TORCH, ("≥", 4), "core-10k.time",
        speedup=True),
    Row("knn-10k-vs-graph", "knn, 10k×128", "knn-10k.time", "torch-graph-10k.time", TORCH_GRAPH,
        speedup=True),
    Row("knn-10k-lane", "knn, 10k×128, by lane", "knn-10k-lane.time", "torch-10k.best", TORCH, speedup=True),
    Row("knn-100k", "knn, 100k×384", "knn-100k.time", "torch-100k.best", TORCH, ("≥", 2), "core-100k.time",
        speedup=True),
    Row("knn-100k-vs-graph", "knn, 100k×384", "knn-100k.time", "torch-graph-100k.time", TORCH_GRAPH,
        core="core-100k.time", speedup=True),
    Row("knn-1m", "knn, 1M×384, f32", "knn-1m.bandwidth", "read.bandwidth", READ, ("≥", 0.85),
        "core-1m.bandwidth"),
    Row("knn-1m-f16", "knn, 1M×384, f16", "knn-1m-f16.bandwidth", "read.bandwidth", READ, ("≥", 0.85)),
    Row("knn-batch-f16", KNN_BATCH, "knn-batch-f16.socket", "index-torch-batch.topk-64", TORCH_GRAPH,
        ("≥", 1.5)),
    Row("knn-batch-f16-vs-blocks", KNN_BATCH, "knn-batch-f16.socket", "index-torch-batch.blocks-64",
        TORCH_BLOCKS),
    Row("knn-batch-f16-lane", f"{KNN_BATCH}, by lane", "knn-batch-f16.lane", "index-torch-batch.topk-64",
        TORCH_GRAPH),
    Row("knn-crowd", "knn, 100k×384, 8 processes", "knn-crowd.rate", "torch-crowd.eager", "8 of PyTorch",
        ("≥", 2), "core-100k.rate"),
    Row("knn-crowd-vs-graph", "knn, 100k×384, 8 processes", "knn-crowd.rate", "torch-crowd.graph",
        "8 of PyTorch, CUDA graphs", core="core-100k.rate"),
    Row("knn-crowd-lanes", "knn, 100k×384, 8 on lanes", "knn-crowd-lanes.time", "torch-crowd.eager",
        "8 of PyTorch"),
    Row("knn-crowd-memory", "device memory for those 8", "knn-crowd.memory", "torch-crowd.memory",
        "8 of PyTorch"),

    Row("index-one-f32", "index, 1M×384 f32, one query", "index-one-f32.time", target=("≤", 175)),
    Row("index-one-f32-vs-torch", "index, 1M×384 f32, one query", "index-one-f32.time", "index-torch.time",
        TORCH_HALF, ("≥", 2), speedup=True),
    Row("index-one-f16", "index, 1M×384 f16, one query", "index-one-f16.time", target=("≤", 175)),
    Row("index-one-f16-vs-torch", "index, 1M×384 f16, one query", "index-one-f16.time", "index-torch.time",
        TORCH_HALF, ("≥", 2), speedup=True),
    Row("index-one-f16-vs-blocks", "index, 1M×384 f16, one query", "index-one-f16.time", "index-torch.blocks",
        TORCH_BLOCKS, speedup=True),
    Row("index-filter", "with a filter that passes 1%", "index-filter.time", "index-one-f16.time", "without",
        ("≤", 1.1)),
    Row("index-k1000", "its top 1,000", "index-k1000.time", "index-one-f16.time", "its top 10", ("≤", 2)),
    Row("index-crowd", INDEX_CROWD, "index-crowd.rate", target=("≥", 250e3)),
    Row("index-crowd-vs-torch", INDEX_CROWD, "index-crowd.rate", "index-torch-batch.best",
        f"{TORCH_HALF}, best batch", ("≥", 2)),
    Row("index-crowd-vs-blocks", INDEX_CROWD, "index-crowd.rate", "index-torch-batch.blocks",
        f"{TORCH_BLOCKS}, best batch"),
    Row("index-crowd-vs-mps", INDEX_CROWD, "index-crowd.rate", "index-torch-mps.rate", TORCH_MPS),
    Row("index-crowd-tail", "the time of each query", "index-crowd.latency", target=("≤", 2e3),
        statistic="p99"),
    Row("index-crowd-memory", "device memory for those 8", "index-crowd.memory", "index-torch-mps.memory",
        TORCH_MPS),
    Row("index-bytes", "the index's own, for each row", "index-crowd.bytes"),
    Row("index-upserts", "those 8 beside 10,000 upserted rows a second", "index-upserts.rate",
        "index-crowd.rate", "without", ("≥", 0.8)),
    Row("index-lanes", "index, 16 processes on lanes", "index-lanes.rate", target=("≥", 40e3)),
    Row("index-10m", "index, 10M×384 f16, one query", "index-10m.time", "index-one-f16.time", "1M",
        ("≤", 10.5)),
    Row("index-10m-host", "its host memory, for each row", "index-10m.host", target=("≤", 64)),
    *(Row(f"index-weak-{kind}", f"index, 500k×384, {title}", f"index-{kind}.time", f"index-{kind}.scan",
          "knn", ("≤", 1.5)) for kind, title in WEAK_KINDS.items()),
    Row("index-ingest", "rows into a kept index, 1M×384 f16", "index-kept.ingest", target=("≥", 100e3)),
    Row("index-load", "from a start to its first answer", "index-kept.load", target=("≤", 10e6)),
    Row("index-cpu", "index, 100k×384 f32, on the cpu back end", "index-cpu.time", "index-faiss.best",
        "faiss-cpu, flat", ("≥", 2), speedup=True),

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
    Row("model-socket", "go1_policy.onnx, by socket", "model-socket.time", "torch-go1.best", TORCH_GRAPH,
        speedup=True),
    Row("model-crowd", "silero_vad.onnx, 8 processes", "model-crowd.rate", "runtime-crowd.rate",
        "8 of ONNX Runtime", ("≥", 5)),
    Row("model-batch", "go1_policy.onnx, 4,096 rows", "model-batch.time", "torch-batch.best", TORCH,
        ("≥", 0.5), speedup=True),

    *paced_rows("paced-lane", "lane, 1 KiB scale", "launch-paced.", LAUNCH),
    *paced_rows("paced-go1", "go1_policy.onnx", "torch-paced.", TORCH_GRAPH, "runtime-paced."),
    *paced_rows("paced-socket", "socket, spin_us 25000", "launch-paced.copies-", "copy, launch, copy"),
    Row("paced-socket-cpu", "daemon's CPU at 50 Hz, spin_us 25000", "paced-socket.cpu", "paced-default.cpu",
        "the default"),
    Row("paced-ping-1khz", "ping, spin_us 25000, at 1 kHz", "paced-socket.ping-1khz", "paced-socket.ping",
        "back to back"),
    Row("paced-ping-50hz", "ping, spin_us 25000, at 50 Hz", "paced-socket.ping-50hz", "paced-socket.ping",
        "back to back"),
    Row("paced-default-1khz", "socket, default spin_us, at 1 kHz", "paced-default.1khz",
        "paced-default.unpaced", "back to back"),
    Row("paced-default-50hz", "socket, default spin_us, at 50 Hz", "paced-default.50hz",
        "paced-default.unpaced", "back to back"),
    Row("tail", "go1_policy.onnx, p99.99 of a million calls", "tail.far-tail", "tail.time", "their p50"),
    Row("tail-worst", "the worst of them", "tail.worst", "tail.time", "their p50"),
    Row("mps-beside-matrix", "go1_policy.onnx at 1 kHz beside PyTorch's products", "mps.beside-multiply",
        target=("≤", 30), statistic="p99"),
    Row("mps-beside-stream", "the same beside its streaming", "mps.beside-stream", target=("≤", 30),
        statistic="p99"),
    Row("mps-matrix-kept", "those products", "mps.multiply", "mps.multiply-alone", "alone", ("≥", 0.75)),
    Row("mps-stream-kept", "that streaming", "mps.stream", "mps.stream-alone", "alone", ("≥", 0.95)),

    Row("load", "loading a small op", "loading.cold", target=("≤", 3e6), statistic="p99"),
    Row("load-cached", "loading it from the cache", "loading.cached", target=("≤", 100e3), statistic="p99"),
    Row("load-stall", "longest stall meanwhile", "loading.stall", target=("≤", 10e3)),
    Row("user-axpy", "loaded axpy, 1 GiB", "user-axpy.bandwidth", "axpy.bandwidth", "built in", ("≥", 0.95)),
    Row("user-scale", "loaded scale, 1 GiB", "user-scale.bandwidth", "scale.bandwidth", "built in",
        ("≥", 0.95)),
    Row("user-axpy-lane", "loaded axpy, lane", "user-axpy-lane.time", "lane-axpy.time", "built in",
        ("≤", 1.05)),
    Row("user-scale-lane", "loaded scale, lane", "user-scale-lane.time", "lane.time", "built in",
        ("≤", 1.05)),
    with_examples("lane", "lane", "time"),
    with_examples("socket", "socket", "time"),
    with_examples("pipelined", "64-byte jobs", "rate"),
    with_examples("axpy", "axpy", "bandwidth"),
    with_examples("reduce", "reduce", "bandwidth"),
    with_examples("heat", "heat", "time"),
    with_examples("knn-10k", "knn 10k×128", "time"),
    with_examples("knn-100k", "knn 100k×384", "time"),

    Row("cancel", "cancel of a job that fills the card", "cancel.time", target=("≤", 200)),
    Row("cpu-busy", "daemon's CPU, long job", "busy.cpu", target=("<", 5)),
    Row("cpu-idle", "daemon's CPU, idle", "idle.cpu", target=("<", 0.5)),
    Row("gpu-idle", "GPU utilisation, idle", "idle.gpu", target=("≤", 0)),
    Row("neighbour-parked", "another process, worker parked", "neighbour-parked.bandwidth",
        "neighbour-alone.bandwidth", "alone", ("≥", 0.98)),
    Row("neighbour-resident", "another process, worker resident", "neighbour-resident.bandwidth",
        "neighbour-alone.bandwidth", "alone"),
    Row("connections", "socket, 1,000 idle connections", "connections.crowded", "connections.alone",
        "none open", ("≤", 1.05)),
    Row("recovery", "from a fault to the next answer", "recovery.time", target=("≤", 2e6), statistic="p99"),
]
# fmt: on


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
