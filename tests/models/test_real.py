"""Published models against ONNX Runtime. They are not part of the project, so each skips if it is absent."""

import os
import re
import subprocess
import sys
import wave

import numpy as np
import pytest

from support.daemon import ROOT
from support.models import assert_agree, gpucomm, importer, ops_of, real_model, reference
from support.package import PATH

CALLS = 1000
RATE = 16000
SILERO = {"shapes": {"input": [1, 576]}, "constants": {"sr": RATE}, "state": {"state": "stateN"}}


def voice(seconds):
    """Vowels, four to a second, from pulses whose pitch wanders."""
    time = np.arange(int(seconds * RATE)) / RATE
    pitch = 130 + 25 * np.sin(4 * time)
    vowels = np.array([[730, 1090, 2440], [270, 2290, 3010], [570, 840, 2410], [530, 1840, 2480]])
    formants = [np.interp(time * 4 % 4, range(4), column, period=4) for column in vowels.T]
    sound, phase = np.zeros(len(time)), 2 * np.pi * np.cumsum(pitch) / RATE
    for harmonic in range(1, 30):
        gain = sum(1 / (1 + ((harmonic * pitch - formant) / 80) ** 2) for formant in formants)
        sound += gain / harmonic**0.5 * np.sin(harmonic * phase)
    return (0.3 * sound * (0.15 + np.sin(4 * np.pi * time) ** 2)).astype("f4")


def talk():
    """Three seconds, with a voice in the middle one."""
    return np.pad(voice(1), RATE) + np.random.default_rng(0).normal(0, 0.002, 3 * RATE).astype("f4")


def frames(length, hop):
    return np.lib.stride_tricks.sliding_window_view(np.resize(talk(), CALLS * hop + length), length)[::hop][
        :CALLS
    ]


@pytest.mark.parametrize(
    ("file", "options", "stream", "ops"),
    [
        (
            "go1_policy.onnx",
            {},
            lambda: np.random.default_rng(1).normal(0, 0.5, (CALLS, 1, 48)),
            "dense dense dense dense",
        ),
        (
            "silero_vad.onnx",
            SILERO,
            lambda: frames(576, 512)[:, None],
            "pick conv pick map conv conv dense dense lstm map dense pick",
        ),
        (
            "dtln_1.onnx",
            {"state": {"input_3": "tf_op_layer_stack_2"}},
            lambda: np.abs(np.fft.rfft(frames(512, 128)))[:, None, None],
            "pick lstm lstm dense pick",
        ),
    ],
    ids=["go1", "silero", "dtln"],
)
def test_a_real_model_agrees_over_a_thousand_calls(daemon, file, options, stream, ops):
    path = real_model(file)
    definition, expected = importer.convert(path, **options), reference(path)
    assert ops_of(definition) == ops
    (name,), (output,) = definition.inputs, definition.outputs
    others = {key: np.zeros(form["shape"], "f4") for key, form in definition.state.items()}
    others |= {key: np.array(value) for key, value in options.get("constants", {}).items()}
    inputs, actual, wanted = stream().astype("f4"), [], []
    with gpucomm.Client() as gpu:
        importer.load(gpu, path, "model", **options)
        with gpu.lane("model", {name: inputs[0]}) as lane:
            for x in inputs:
                outputs = expected({name: x, **others})
                others |= {key: outputs[source] for key, source in options.get("state", {}).items()}
                actual.append(lane(x))
                wanted.append(outputs[output["name"]])
    print(f"{file}: largest difference {np.abs(np.subtract(actual, wanted)).max():.1e}")
    np.testing.assert_allclose(actual, wanted, rtol=0, atol=1e-4)
    assert np.ptp(wanted, axis=0).max() > 0.5


def test_silero_takes_any_number_of_streams(daemon):
    path, random = real_model("silero_vad.onnx"), np.random.default_rng(2)
    with gpucomm.Client() as gpu:
        importer.load(gpu, path, "vad", shapes={"input": [None, 288]}, constants={"sr": 8000})
        for batch in (1, 50):
            inputs = {"input": frames(288, 700)[:batch], "state": random.random((2, batch, 128), "f4")}
            assert_agree(gpu.run("vad", inputs), reference(path)({**inputs, "sr": np.array(8000)}))


@pytest.mark.parametrize(("times_the_rate", "channels"), [(1, 1), (3, 2)])
def test_the_example_finds_the_speech(daemon, tmp_path, times_the_rate, channels):
    with wave.open(str(tmp_path / "talk.wav"), "w") as file:
        file.setparams((channels, 2, RATE * times_the_rate, 0, "NONE", ""))
        file.writeframes((talk() * 2**14).astype("<i2").repeat(times_the_rate * channels).tobytes())
    command = [
        sys.executable,
        ROOT / "examples/models/speech.py",
        real_model("silero_vad.onnx"),
        tmp_path / "talk.wav",
    ]
    words = subprocess.check_output(command, env={**os.environ, "PYTHONPATH": PATH}).split()
    assert [float(words[2]), float(words[-2])] == pytest.approx([1, 2], abs=0.2)


def test_the_readmes_model_gives_the_policys_action(daemon):
    path = real_model("go1_policy.onnx")
    with gpucomm.Client() as gpu:
        importer.load(gpu, path, "policy")
    (snippet,) = re.findall(r"```py\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    command = [sys.executable, "-c", snippet + "print(*action.ravel())"]
    printed = subprocess.check_output(command, env={**os.environ, "PYTHONPATH": PATH})
    (expected,) = reference(path)({"obs": np.zeros((1, 48), "f4")}).values()
    np.testing.assert_allclose(np.array(printed.split(), float), expected.ravel(), atol=1e-4)
