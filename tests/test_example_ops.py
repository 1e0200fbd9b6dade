"""The ops of examples/ops against NumPy, and each built-in op's file loaded as a user's op."""

import numpy as np
import pytest

from support.compiler import as_one_file
from support.daemon import ROOT
from support.lane import Lane
from support.rpc import ENDED, outputs_of, raises


def load_example(client, name):
    client.call("op.load", name=name, source=(ROOT / f"examples/ops/{name}.cu").read_text())


def normal(seed, *shape):
    return np.random.default_rng(seed).standard_normal(shape).astype("f4")


def test_exp2_sum_matches_numpy(client):
    load_example(client, "exp2_sum")
    for n, m in [(1, 1), (5, 0), (0, 3), (70001, 3), (513, 128), (1500, 129), (3, 5000)]:
        t, ta = normal(n, n), 1 + abs(normal(m, m))
        expected = np.exp2(t[:, None].astype("f8") / ta).sum(axis=1)
        twice = client.call("run", op="exp2_sum", args={"t": t, "ta": ta}, rounds=2)
        np.testing.assert_allclose(outputs_of(twice)["out"], expected, rtol=2e-5)


def test_matmul_matches_numpy(client):
    load_example(client, "matmul")
    for m, k, n in [
        (1, 1, 1),
        (3, 0, 2),
        (0, 4, 4),
        (64, 128, 64),
        (65, 129, 63),
        (130, 300, 200),
        (1, 1000, 1),
    ]:
        a, b = normal(1, m, k), normal(2, k, n)
        client.put("c", np.full((m, n), np.nan, "f4"))
        client.run("matmul", a=a, b=b, c="c")
        np.testing.assert_allclose(client.get("c"), a.astype("f8") @ b, atol=1e-3)
        client.call("buffer.delete", name="c")
    with raises("BAD_ARGUMENT", "b has 5 rows but a has 4 columns"):
        client.run("matmul", a=normal(1, 3, 4), b=normal(2, 5, 6))


def test_matmul_can_be_followed_within_its_round(client, backend):
    load_example(client, "matmul")
    side = 8192 if backend == "cuda" else 768
    client.create("a", "f32", side, side)
    client.create("c", "f32", side, side)
    client.run("fill", y="a", value=0.5)
    job = client.submit("matmul", {"a": "a", "b": "a", "c": "c"})
    fractions = []
    while (progress := client.call("progress", job=job))["state"] not in ENDED:
        fractions.append(progress["fraction"])
    assert progress["state"] == "done"
    assert fractions == sorted(fractions)
    assert any(0 < fraction < 1 for fraction in fractions)
    extremes = client.run("reduce", x="c")
    assert extremes["min"] == extremes["max"] == side / 4


@pytest.mark.parametrize(("inputs", "hidden", "outputs"), [(16, 64, 4), (33, 1000, 515)])
def test_mlp_matches_numpy_through_a_lane_and_as_a_batch(client, inputs, hidden, outputs):
    load_example(client, "mlp")
    shapes = {"w1": (inputs, hidden), "b1": (hidden,), "w2": (hidden, outputs), "b2": (outputs,)}
    weights = {name: normal(seed, *shape) for seed, (name, shape) in enumerate(shapes.items())}
    for name, array in weights.items():
        client.put(name, array)
    x = normal(9, 50, inputs)
    expected = np.maximum(x.astype("f8") @ weights["w1"] + weights["b1"], 0) @ weights["w2"] + weights["b2"]
    buffers = {name: name for name in weights}
    lane = Lane(client, "mlp", buffers, {"x": x[0]})
    np.testing.assert_allclose([lane.call(x=row)["y"] for row in x], expected, atol=2e-3)
    np.testing.assert_allclose(client.run("mlp", x=x, **buffers)["y"], expected, atol=2e-3)
    with raises("BAD_ARGUMENT", "at most 1024 units"):
        client.run("mlp", **{**buffers, "x": normal(0, 1025), "w1": normal(0, 1025, hidden)})


def sweep(u, omega=1.0, source=0.0):
    """Changes u, and returns the residual that it had."""
    gap = (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]) / 4 + source - u[1:-1, 1:-1]
    u[1:-1, 1:-1] += omega * gap
    return abs(gap).max(initial=0)


def test_jacobi_follows_numpy_while_it_is_steered(client):
    load_example(client, "jacobi")
    client.put("u", start := normal(3, 150, 171))
    u = start.astype("f8")
    job = client.submit("jacobi", {"u": "u"}, rounds=-1, gated=True)
    for phase, args in enumerate([{"omega": 1}, {"omega": 0.5}, {"omega": 0.8, "source": 0.25}], 1):
        client.call("flag.set", job=job, args=args, flags={"data_ready": 5 * phase})
        residuals = [sweep(u, **args) for _ in range(5)]
        progress = client.call("wait", job=job, round=5 * phase)
        assert progress["outputs"]["residual"] == pytest.approx(residuals[-1], rel=1e-4)
        np.testing.assert_allclose(client.get("u", live=True), u, atol=1e-5)


def test_jacobi_stops_at_the_solution_of_the_linear_system(client):
    load_example(client, "jacobi")
    client.create("u", "f32", 14, 14)
    job = client.submit("jacobi", {"u": "u", "source": 0.02, "tolerance": 1e-5}, rounds=-1)
    progress = client.call("wait", job=job)
    assert progress["state"] == "done"
    assert progress["outputs"]["residual"] <= 1e-5

    u, rounds = np.zeros((14, 14)), 1
    while sweep(u, source=0.02) > 1e-5:
        rounds += 1
    assert abs(progress["round"] - rounds) <= 1
    line = 2 * np.eye(12) - np.eye(12, k=1) - np.eye(12, k=-1)
    exact = np.linalg.solve((np.kron(line, np.eye(12)) + np.kron(np.eye(12), line)) / 4, np.full(144, 0.02))
    np.testing.assert_allclose(client.get("u")[1:-1, 1:-1].ravel(), exact, atol=5e-4)

    for shape in [(0, 0), (1, 5), (2, 2)]:
        assert client.run("jacobi", u=normal(0, *shape))["residual"] == 0
    with raises("BAD_ARGUMENT", "not finite"):
        client.run("jacobi", u=np.pad(np.full((1, 1), np.nan, "f4"), 2))


X = normal(5, 100003)
BUILT_IN_CALLS = {
    "fill": {"y": X, "value": 7},
    "iota": {"y": X, "start": 3},
    "scale": {"x": X, "a": 3},
    "axpy": {"x": X, "y": X[::-1].copy(), "a": 2},
    "reduce": {"x": X},
    "popcount": {"x": X.view("u4"), "mask": 0xFFF0},
    "heat": {"t": X, "alpha": 0.4, "iterations": 70},
    "knn": {"data": normal(6, 5000, 24), "query": normal(7, 3, 24), "k": 5, "metric": "cosine"},
}


@pytest.mark.parametrize("path", sorted(ROOT.glob("kernels/ops/*.cu")), ids=lambda path: path.stem)
def test_a_built_in_op_is_the_same_when_loaded_as_a_users(client, path):
    def results(op):
        args = BUILT_IN_CALLS[path.stem]
        buffers = {key: f"{op}.{key}" for key, value in args.items() if isinstance(value, np.ndarray)}
        for key, name in buffers.items():
            client.put(name, args[key])
        return {
            **client.run(op, **{**args, **buffers}),
            **{key: client.get(name) for key, name in buffers.items()},
        }

    assert client.call("op.load", name="mine", source=as_one_file(path)) == {"ops": ["mine"]}
    np.testing.assert_equal(results("mine"), results(path.stem))
    listed = {op["name"]: op for op in client.call("op.list")}
    assert listed["mine"]["args"] == listed[path.stem]["args"]
