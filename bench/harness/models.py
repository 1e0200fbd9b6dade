"""The measurements of models: one call by lane, beside what else could make that call."""

import contextlib
import importlib.util
import os
import sys
from collections.abc import Callable
from functools import partial

from harness.figures import Figures, fastest, single
from harness.processes import Skipped
from harness.session import Session
from harness.zoo import BATCH_ROWS, MODEL, MODELS, TRAINED_VARIABLE, Model


def prepare(session: Session, model: Model) -> int:
    """Has the model's files made, if they are not there. Returns its number."""
    if not all(map(importlib.util.find_spec, ("onnx", "onnxruntime"))):
        raise Skipped(f"needs onnx and onnxruntime in {sys.executable}")
    if model.file and not (os.environ.get(TRAINED_VARIABLE) and model.path.is_file()):
        raise Skipped(f"needs {model.file} in the folder that {TRAINED_VARIABLE} names")
    if not model.made(".cases").exists():
        session.ask("onnx", "make", MODELS.index(model), slow=4)
    return MODELS.index(model)


def runtime(session: Session, model: Model) -> Figures:
    routes = session.ask("onnx", "runtime", prepare(session, model), slow=2)
    return {**routes, "best": fastest(routes)}


def runtime_crowd(session: Session, model: Model) -> Figures:
    words = (prepare(session, model), session.sizes.processes)
    return {"rate": session.ask("onnx", "crowd", *words, seconds=2 * session.seconds)["time"].as_rate()}


def torch(session: Session, model: Model, command: str = "model") -> Figures:
    session.need_card()
    routes = session.ask("torch", command, prepare(session, model), slow=3)
    return {**routes, "best": fastest(routes)}


def cublas(session: Session, model: Model) -> Figures:
    session.need_card()
    prepare(session, model)
    routes = session.ask(
        "cuda", "network", model.made(".cases"), model.made(".weights"), *model.widths, slow=2
    )
    return {**routes, "best": fastest(routes)}


def load(session: Session, model: Model, rows: int = 1) -> list[object]:
    """Returns the words for its work, after the route."""
    number, name = prepare(session, model), f"{model.name}_{rows}"
    daemon = session.daemon or session.use_daemon()
    if name not in daemon.loaded:
        session.ask("onnx", "load", number, rows, slow=2)
        daemon.loaded.add(name)
    return [name, "model", model.made(".cases")]


def lane(session: Session, model: Model) -> Figures:
    work = load(session, model)
    alone = session.ask("client", "calls", "lane", *work)["time"]
    beside = session.ask("client", "beside", session.sizes.bulk, "lane", *work)["time"]
    return {"time": alone, "p99": single(alone.p99, alone.unit), "p99-beside": single(beside.p99, alone.unit)}


def socket(session: Session, model: Model) -> Figures:
    return session.ask("client", "calls", "socket", *load(session, model))


def from_python(session: Session, model: Model) -> Figures:
    load(session, model)
    return session.ask("python", "model", MODELS.index(model))


def crowd(session: Session, model: Model) -> Figures:
    words = (session.sizes.processes, "lane", *load(session, model))
    return {"rate": session.ask("client", "crowd", *words, seconds=2 * session.seconds)["time"].as_rate()}


def batch(session: Session, model: Model) -> Figures:
    name, _, cases = load(session, model, BATCH_ROWS)
    return session.ask("client", "batch", name, cases, BATCH_ROWS)


def on_cpu(session: Session, model: Model) -> Figures:
    """On a daemon of its own, whatever the run's back end."""
    prepare(session, model)
    with contextlib.closing(session.sibling("cpu")) as own:
        return own.ask("client", "calls", "lane", *load(own, model))


Measures = dict[str, Callable[[Session], Figures]]

BASELINES: Measures = {
    **{f"runtime-{model.name}": partial(runtime, model=model) for model in MODELS},
    "runtime-crowd": partial(runtime_crowd, model=MODEL["silero"]),
    **{f"torch-{model.name}": partial(torch, model=model) for model in MODELS},
    "torch-batch": partial(torch, model=MODEL["go1"], command="batch"),
    **{f"cublas-{model.name}": partial(cublas, model=model) for model in MODELS if model.is_plain},
}
OURS: Measures = {
    **{f"model-{model.name}": partial(lane, model=model) for model in MODELS},
    "python-go1": partial(from_python, model=MODEL["go1"]),
    "model-socket": partial(socket, model=MODEL["go1"]),
    "model-crowd": partial(crowd, model=MODEL["silero"]),
    "model-batch": partial(batch, model=MODEL["go1"]),
    **{f"model-{model.name}-cpu": partial(on_cpu, model=model) for model in MODELS if model.file},
}
