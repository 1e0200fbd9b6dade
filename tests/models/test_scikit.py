"""Models trained here with scikit-learn, against its own predictions."""

import numpy as np
import pytest

from support.models import BadArgument, NodeByNode, importer, ops_of

skl2onnx = pytest.importorskip("skl2onnx", reason="needs skl2onnx; `make test-onnx` installs it")

from sklearn import (  # noqa: E402
    compose,
    decomposition,
    linear_model,
    neural_network,
    pipeline,
    preprocessing,
)

pytestmark = pytest.mark.filterwarnings("ignore:Stochastic Optimizer")

X = (
    np.random.default_rng(1).standard_normal((200, 6)) * [1, 10, 0.1, 100, 1, 3] + [0, 5, 1, -50, 2, 0]
).astype("f4")
AMOUNT = X[:, 0] + X[:, 1] / 10
CLASSES = np.digitize(AMOUNT, [0, 1]) * 10 + 3
MLP = {"hidden_layer_sizes": (16, 8), "max_iter": 15, "random_state": 0}


def trained(path, target, *steps, dtype="f4"):
    model = pipeline.make_pipeline(*steps).fit(X, target)
    path.write_bytes(skl2onnx.to_onnx(model, X[:1].astype(dtype)).SerializeToString())
    return model


@pytest.mark.parametrize(
    ("steps", "target", "ops"),
    [
        (
            [preprocessing.StandardScaler(), neural_network.MLPClassifier(**MLP)],
            CLASSES,
            "dense dense dense softmax argmax gather cast",
        ),
        (
            [preprocessing.MinMaxScaler(), neural_network.MLPClassifier(**MLP, activation="tanh")],
            CLASSES // 20,
            None,
        ),
        (
            [preprocessing.RobustScaler(), decomposition.PCA(3), linear_model.LogisticRegression()],
            CLASSES,
            None,
        ),
        ([preprocessing.MaxAbsScaler(), linear_model.LogisticRegression()], CLASSES // 20, None),
    ],
)
def test_a_classifier_gives_labels_and_probabilities(client, tmp_path, steps, target, ops):
    model = trained(tmp_path / "model.onnx", target, *steps)
    program = importer.convert(tmp_path / "model.onnx")
    label, probability = NodeByNode(client, program)({"X": X}).values()
    np.testing.assert_array_equal(label, model.predict(X))
    np.testing.assert_allclose(probability, model.predict_proba(X), atol=1e-5)
    assert ops in (None, ops_of(program))


COLUMNS = [
    ("a", preprocessing.StandardScaler(), [3, 1]),
    ("b", "passthrough", [0]),
    ("c", preprocessing.Normalizer(), [2, 4, 5]),
]


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize(
    "steps",
    [
        [preprocessing.StandardScaler(), neural_network.MLPRegressor(**MLP)],
        [compose.ColumnTransformer(COLUMNS), neural_network.MLPRegressor(**MLP, activation="logistic")],
        [preprocessing.StandardScaler(), linear_model.Ridge()],
    ],
)
def test_a_regressor_predicts(client, tmp_path, steps, dtype):
    model = trained(tmp_path / "model.onnx", AMOUNT, *steps, dtype=dtype)
    (actual,) = NodeByNode(client, importer.convert(tmp_path / "model.onnx"))({"X": X.astype(dtype)}).values()
    np.testing.assert_allclose(actual[:, 0], model.predict(X), atol=1e-5)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_a_model_of_a_data_frame_takes_each_column_by_name(client, tmp_path, dtype):
    columns = {name: X[:, [place]].astype(dtype) for place, name in enumerate("fedcba")}
    steps = [preprocessing.StandardScaler(), neural_network.MLPClassifier(**MLP)]
    model = pipeline.make_pipeline(*steps).fit(X, CLASSES)
    types = skl2onnx.common.data_types
    kind = types.FloatTensorType if dtype == "f4" else types.DoubleTensorType
    exported = skl2onnx.to_onnx(model, initial_types=[(name, kind([None, 1])) for name in columns])
    (tmp_path / "model.onnx").write_bytes(exported.SerializeToString())
    label, probability = NodeByNode(client, importer.convert(tmp_path / "model.onnx"))(columns).values()
    np.testing.assert_array_equal(label, model.predict(X))
    np.testing.assert_allclose(probability, model.predict_proba(X), atol=1e-5)


def test_labels_that_are_text_can_be_left_out(client, tmp_path):
    steps = [preprocessing.StandardScaler(), neural_network.MLPClassifier(**MLP)]
    model = trained(tmp_path / "model.onnx", CLASSES.astype(str), *steps)
    with pytest.raises(BadArgument, match="on text.*outputs"):
        importer.convert(tmp_path / "model.onnx")
    program = importer.convert(tmp_path / "model.onnx", outputs=["output_probability"])
    actual = NodeByNode(client, program)({"X": X})["output_probability"]
    np.testing.assert_allclose(actual, model.predict_proba(X), atol=1e-5)
