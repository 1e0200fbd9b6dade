"""Models as ops of the daemon: lanes, state, batches, other users, restarts and replacement."""

import contextlib
import json
import os
import re
import signal
import socket
import subprocess
import sys
import threading

import numpy as np
import pytest
from test_built import MODELS, random_inputs

from support.daemon import ROOT
from support.models import assert_agree, build, gpucomm, importer, onnx, reference
from support.package import PATH
from support.rpc import raises

LAYER = "(float[N,64] x) => (float[N,64] y) { a = MatMul(x, w) y = Tanh(a) }"
TOTAL = """(float[1,64] x, float[1,64] sum) => (float[1,64] y, float[1,64] next) {
a = MatMul(x, w)  next = Add(sum, a)  y = Identity(next)}"""
X = np.linspace(-1, 1, 64, dtype="f4")[None]


@pytest.fixture
def gpu(daemon):
    with gpucomm.Client(daemon.socket) as client:
        yield client


def scaled(path, text, factor):
    return build(path, text, w=factor * np.eye(64, dtype="f4"))


@pytest.mark.parametrize("name", MODELS)
def test_a_model_answers_runs_of_any_batch_and_lanes(gpu, tmp_path, name):
    text, weights, _ = MODELS[name]
    path = build(tmp_path / "model.onnx", text, **weights)
    definition, expected = importer.convert(path), reference(path)
    importer.load(gpu, path)
    for batch in (1, 300, 2):
        inputs = random_inputs(definition, batch)
        assert_agree(gpu.run("model", inputs), expected(inputs), 2e-5)
    shapes = {key: array.shape for key, array in random_inputs(definition, 1).items()}
    importer.load(gpu, path, "single", shapes=shapes)
    for op, batch in (("single", 1), ("model", 3)):
        with gpu.lane(op, random_inputs(definition, batch)) as lane:
            for seed in range(3):
                inputs = random_inputs(definition, batch, seed)
                outputs = lane(**inputs)
                assert_agree(outputs if isinstance(outputs, dict) else {"y": outputs}, expected(inputs), 2e-5)


def test_a_model_keeps_its_own_names(gpu, tmp_path):
    model = onnx.load(scaled(tmp_path / "model.onnx", LAYER, 2))
    model.graph.input[0].name = model.graph.node[0].input[0] = "#0"
    model.graph.output[0].name = model.graph.node[1].output[0] = "dense/Tanh é:0"
    onnx.save(model, tmp_path / "model.onnx")
    importer.load(gpu, tmp_path / "model.onnx")
    np.testing.assert_allclose(gpu.run("model", {"#0": X})["dense/Tanh é:0"], np.tanh(2 * X), atol=1e-6)


def test_f16_weights_are_those_rounded(gpu, tmp_path):
    w = np.random.default_rng(0).standard_normal((64, 64)).astype("f4")
    importer.load(gpu, build(tmp_path / "model.onnx", LAYER, w=w), dtype="f16")
    np.testing.assert_allclose(
        gpu.run("model", x=X)["y"], np.tanh(X @ w.astype("f2").astype("f8")), atol=1e-5
    )


def test_an_index_out_of_range_fails_one_call(gpu, tmp_path):
    text = "(int64[1] x) => (float[1,2] y) { y = Gather(table, x) }"
    importer.load(gpu, build(tmp_path / "model.onnx", text, table=np.arange(6, dtype="f4").reshape(3, 2)))
    with gpu.lane("model", {"x": np.array([0])}) as lane:
        with pytest.raises(gpucomm.BadArgument, match="out of range"):
            lane(np.array([3]))
        assert lane(np.array([-1])).tolist() == [[4, 5]]


def test_each_lane_has_its_own_state_and_keeps_it_over_a_replacement(gpu, tmp_path):
    path, options = tmp_path / "total.onnx", {"state": {"sum": "next"}}
    first = importer.load(gpu, scaled(path, TOTAL, 1), **options)
    with gpu.lane("total", {"x": X}) as one, gpu.lane("total", {"x": X}) as other:
        np.testing.assert_allclose([one(X), one(X), other(X)], [X, 2 * X, X], atol=1e-6)
        with pytest.raises(gpucomm.Exists):
            importer.load(gpu, scaled(path, TOTAL, 10), **options)
        second = importer.load(gpu, path, replace=True, **options)
        np.testing.assert_allclose([one(X), other(X)], [12 * X, 11 * X], atol=1e-5)
        with pytest.raises(gpucomm.Busy):
            importer.load(gpu, scaled(tmp_path / "layer.onnx", LAYER, 1), "total", replace=True)
        np.testing.assert_allclose(one(X), 22 * X, atol=1e-5)
    assert [buffer["name"] for buffer in gpu.buffers()] == second["buffers"] != first["buffers"]
    importer.unload(gpu, "total")
    assert gpu.buffers() == []


def test_no_call_sees_a_mix_of_two_models(gpu, tmp_path):
    text = "(float[1,64] x) => (float[1,64] y) { a = MatMul(x, w) b = Relu(a) y = MatMul(b, w) }"
    paths = [scaled(tmp_path / f"{factor}.onnx", text, factor) for factor in (2, 3)]
    importer.load(gpu, paths[0], "model")
    loads = threading.Thread(
        target=lambda: [importer.load(gpu, path, "model", replace=True) for path in paths * 5]
    )
    with gpu.lane("model", {"x": X}) as lane:
        seen = {lane(X)[0, -1]}
        loads.start()
        while loads.is_alive():
            seen.add(lane(X)[0, -1])
        assert seen | {lane(X)[0, -1]} == {4, 9}


def test_a_kept_model_comes_back_without_its_file(start_daemon, tmp_path):
    daemon, path = start_daemon(), tmp_path / "model.onnx"
    with gpucomm.Client(daemon.socket) as gpu:
        importer.load(gpu, scaled(path, LAYER, 1), keep=True)
        importer.load(gpu, scaled(path, LAYER, 3), replace=True)
        importer.load(gpu, path, "passing")
    path.unlink()
    daemon.kill()
    client = daemon.start().connect()
    np.testing.assert_allclose(client.run("model", x=X)["y"], np.tanh(3 * X), atol=1e-6)
    assert len(client.call("buffer.list")) == 1
    with raises("NOT_FOUND"):
        client.run("passing", x=X)


def test_other_users_call_only_a_shared_model(root, daemon, gpu, tmp_path):
    path = scaled(tmp_path / "model.onnx", LAYER, 1)
    importer.load(gpu, path, "open", shared=True)
    importer.load(gpu, path, "open", replace=True)
    importer.load(gpu, path, "private")
    stranger = daemon.connect(uid=54321)
    np.testing.assert_allclose(stranger.run("0/open", x=X)["y"], np.tanh(X), atol=1e-6)
    with raises("NOT_FOUND"):
        stranger.run("0/private", x=X)


def command(*words):
    return subprocess.run(
        [sys.executable, *map(str, words)],
        env={**os.environ, "PYTHONPATH": PATH},
        capture_output=True,
        text=True,
    )


def test_the_command_takes_every_option(gpu, tmp_path):
    text = """(float[A,B] x, float[A,2] sum, float[2] gain) => (float[A,2] y, float[A,2] z, float[A,2] next) {
    a = Mul(x, gain)  next = Add(sum, a)  y = Neg(next)  z = Sin(x)}"""
    path = build(tmp_path / "my model.onnx", text)
    options = (
        "--shape x=3,2 --constant gain=2,0.5 --state sum=next --output y --dtype f16 --replace --json".split()
    )
    done = command("-m", "gpucomm.onnx", path, "--name", "mine", *options)
    assert json.loads(done.stdout)["name"] == "mine", done.stderr
    assert gpu.run("mine", x=np.ones((3, 2), "f4"), rounds=2)["y"].tolist() == [[-4, -1]] * 3
    done = command("-m", "gpucomm.onnx", path, "--shape", "x=?,2")
    assert (done.returncode, done.stderr) == (1, "gpucomm: BAD_ARGUMENT: gpucomm does not have Sin\n")
    assert command("-m", "gpucomm.onnx", path, "--shape", "x").returncode == 2
    assert command("-m", "gpucomm.onnx", path, "--socket", tmp_path / "none").returncode == 3


def test_an_interrupted_command_ends_quietly(tmp_path):
    path = scaled(tmp_path / "model.onnx", LAYER, 1)
    with socket.socket(socket.AF_UNIX) as silent, contextlib.chdir(tmp_path):
        silent.bind("silent")
        silent.listen()
        words = [sys.executable, "-m", "gpucomm.onnx", path, "--socket", "silent"]
        process = subprocess.Popen(words, env={**os.environ, "PYTHONPATH": PATH}, stderr=subprocess.PIPE)
        with process, silent.accept()[0]:
            process.send_signal(signal.SIGINT)
            assert (process.communicate()[1], process.returncode) == (b"", -signal.SIGINT)


def test_the_manual_goes_from_scikit_learn_to_c(daemon, build, tmp_path):
    pytest.importorskip("skl2onnx")
    blocks = re.findall(r"```py\n(.*?)```", (ROOT / "docs/models.md").read_text(), re.DOTALL)
    with contextlib.chdir(tmp_path):
        exec(blocks[1], trained := {})
    assert command("-m", "gpucomm.onnx", tmp_path / "score.onnx").stdout.startswith("score x=")
    printed = subprocess.check_output([build / "examples/score", "1,2,3,4", "2,2,2,2"])
    expected = trained["model"].predict([[1, 2, 3, 4], [2, 2, 2, 2]])
    np.testing.assert_allclose([float(line) for line in printed.split()], expected, atol=1e-4)


@pytest.mark.parametrize("batch", [None, 70])
def test_a_model_with_a_batch_of_one_takes_another(gpu, tmp_path, batch):
    path = build(tmp_path / "model.onnx", LAYER.replace("N,", "1,"), w=(64, 64))
    importer.load(gpu, path, "model", shapes={"x": [batch, 64]})
    x, expected = np.random.default_rng(0).normal(size=(70, 64)).astype("f4"), reference(path)
    assert_agree(gpu.run("model", x=x), {"y": np.concatenate([expected({"x": row[None]})["y"] for row in x])})
