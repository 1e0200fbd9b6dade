"""The models that are measured, and where their files lie."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

# Variables that name a folder: that of the trained models, and a run's own for what it makes of each model.
TRAINED_VARIABLE = "GPUCOMM_MODELS"
FOLDER_VARIABLE = "GPUCOMM_BENCH_FOLDER"
BATCH_ROWS = 4096


@dataclass(frozen=True)
class Model:
    """A plain network has `widths`, a stack of LSTM cells `layers` too, and a trained model a `file`."""

    name: str
    title: str
    widths: tuple[int, ...] = ()
    layers: int = 0
    dtype: str = "f32"
    file: str = ""
    input: str = "x"
    shape: tuple[int, ...] = ()
    output: str = "y"
    state: dict[str, tuple[str, tuple[int, ...]]] = field(default_factory=dict)  # input: output, shape
    constants: dict[str, Any] = field(default_factory=dict)

    @property
    def is_plain(self) -> bool:
        return not (self.file or self.layers)

    @property
    def path(self) -> Path:
        return Path(os.environ.get(TRAINED_VARIABLE, "")) / self.file if self.file else self.made(".onnx")

    def made(self, suffix: str) -> Path:
        return Path(os.environ[FOLDER_VARIABLE]) / (self.name + suffix)


def plain(name: str, *widths: int, title: str = "") -> Model:
    return Model(name, title or "-".join(map(str, widths)), widths, shape=(1, widths[0]))


def lstm(layers: int, units: int, inputs: int, dtype: str = "f32") -> Model:
    state: dict[str, tuple[str, tuple[int, ...]]] = {key: (f"{key}n", (layers, 1, units)) for key in "hc"}
    title = f"{layers}×{units} on {inputs}" + ("" if dtype == "f32" else f", {dtype}")
    return Model(f"lstm{units}", title, (inputs, units), layers, dtype, shape=(1, 1, inputs), state=state)


def trained(name: str, file: str, **rest: Any) -> Model:
    return Model(name, file, file=file, **rest)


MODELS = [
    plain("mlp64", 64, 256, 16),
    plain("mlp512", 512, 1024, 256),
    plain("mlp1024", 1024, 1024, 1024),
    plain("matvec", 2480, 1377, title="1377×2480"),
    trained("go1", "go1_policy.onnx", input="obs", shape=(1, 48), output="continuous_actions"),
    trained(
        "silero",
        "silero_vad.onnx",
        input="input",
        shape=(1, 576),
        output="output",
        state={"state": ("stateN", (2, 1, 128))},
        constants={"sr": 16000},
    ),
    trained(
        "dtln",
        "dtln_1.onnx",
        input="input_2",
        shape=(1, 1, 257),
        output="activation_2",
        state={"input_3": ("tf_op_layer_stack_2", (1, 2, 128, 2))},
    ),
    lstm(2, 96, 128),
    lstm(3, 160, 192),
    lstm(4, 736, 512, "f16"),
]
MODEL = {model.name: model for model in MODELS}
