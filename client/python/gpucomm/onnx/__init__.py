"""Loads trained ONNX models as ops. It needs the extra `gpucomm[onnx]`; calling them does not."""

import os
from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from numpy.typing import ArrayLike

from ..client import Client
from ..errors import BadArgument
from ._definition import Definition
from ._install import install, uninstall

__all__ = ["Definition", "convert", "load", "unload"]


def convert(
    path: str | os.PathLike[str],
    *,
    shapes: Mapping[str, Sequence[int | None]] | None = None,
    constants: Mapping[str, ArrayLike] | None = None,
    state: Mapping[str, str] | None = None,
    outputs: Sequence[str] | None = None,
    dtype: str = "f32",
) -> Definition:
    """What `load` would define, or its refusal, with no daemon."""
    if not all(map(find_spec, ("onnx", "onnx_ir", "onnxscript"))):
        raise ModuleNotFoundError("loading an ONNX model needs more packages: pip install 'gpucomm[onnx]'")
    from ._convert import convert

    if dtype not in ("f32", "f16"):
        raise BadArgument(f"dtype must be 'f32' or 'f16', not {dtype!r}")
    return convert(path, shapes or {}, constants or {}, state or {}, outputs, dtype)


def load(
    client: Client,
    path: str | os.PathLike[str],
    name: str | None = None,
    *,
    shapes: Mapping[str, Sequence[int | None]] | None = None,
    constants: Mapping[str, ArrayLike] | None = None,
    state: Mapping[str, str] | None = None,
    outputs: Sequence[str] | None = None,
    dtype: str = "f32",
    keep: bool = False,
    shared: bool = False,
    replace: bool = False,
) -> dict[str, Any]:
    """Makes a model the op `name`, by default the file's stem, and returns its entry in `client.ops()`.

    `shapes` fixes the shapes of inputs, with None for a batch that varies. `constants` fixes their values.
    `state` maps an input to the output that is its next value; a job or lane then carries it, from zeros.
    `outputs` keeps only those. `dtype` is that of the weights, "f32" or "f16".

    With `replace`, open lanes take the new model between two calls and keep their state. It is kept or
    shared if the old one was.
    """
    program = convert(path, shapes=shapes, constants=constants, state=state, outputs=outputs, dtype=dtype)
    file = "".join(letter if letter.isprintable() else "?" for letter in Path(path).name[:48])
    name = Path(path).stem if name is None else name
    return install(client, program, name, f"the model {file}", keep, shared, replace)


def unload(client: Client, name: str) -> None:
    """Deletes a model and its weights."""
    uninstall(client, name)
