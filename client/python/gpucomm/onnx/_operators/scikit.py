"""The operators that skl2onnx makes of scalers, linear models and MLPs."""

from dataclasses import replace

import numpy as np

from .._compute import apply, convert, gather, linear
from .._graph import F32, Unsupported
from .._tensor import Tensor, concatenate
from .call import Call, operator
from .moves import take
from .reductions import REDUCTIONS, argmax, softmax

TINY = float(np.finfo(F32).tiny)


def _features(call: Call) -> Tensor:
    return replace(convert(call.tensor(0), F32), dtype=F32)


@operator("ai.onnx.ml.FeatureVectorizer")
def feature_vectorizer(call: Call) -> Tensor:
    """Joins the columns of a data frame, each of which is an input."""
    columns = [replace(convert(x, F32), dtype=F32).with_rank(2) for x in call.tensors()]
    if list(call.attribute("inputdimensions", ())) != [x.shape[x.fixed_axis(-1)] for x in columns]:
        raise Unsupported("with inputdimensions that cut or pad an input")
    return concatenate(columns, 1)


@operator("ai.onnx.ml.Scaler")
def scaler(call: Call) -> Tensor:
    centred = apply("subtract", _features(call), np.array(call.attribute("offset", 0)))
    return apply("multiply", centred, np.array(call.attribute("scale", 1)))


@operator("ai.onnx.ml.Normalizer")
def normalizer(call: Call) -> Tensor:
    x, norm = _features(call), call.choice("norm", "MAX", "L1", "L2")
    if norm == "MAX":  # the standard and its runtimes disagree on negative numbers
        raise Unsupported("with norm='MAX'")
    return apply("divide", x, apply("max", REDUCTIONS[f"Reduce{norm}"](x), TINY))


@operator("ai.onnx.ml.ArrayFeatureExtractor")
def array_feature_extractor(call: Call) -> Tensor:
    return take(call, -1).reshape([*(call.tensor(0).shape[:-1] or [1]), -1])


def _scores(call: Call) -> Tensor:
    x = _features(call).with_rank(2)
    w = np.reshape(call.attribute("coefficients"), (-1, x.shape[x.fixed_axis(-1)]))
    return apply("add", linear(x, w), np.array(call.attribute("intercepts", 0)))


@operator("ai.onnx.ml.LinearRegressor")
def linear_regressor(call: Call) -> Tensor:
    call.attribute("targets")
    call.choice("post_transform", "NONE")
    return _scores(call)


@operator("ai.onnx.ml.LinearClassifier")
def linear_classifier(call: Call) -> list[Tensor]:
    call.attribute("multi_class")
    scores, transform = _scores(call), call.choice("post_transform", "NONE", "LOGISTIC", "SOFTMAX")
    labels = np.array(call.attribute("classlabels_ints", ()), np.int64)
    if len(labels) != scores.shape[-1]:
        raise Unsupported("unless each class has a number for a label, and its own coefficients")
    label = gather(Tensor.of(call.graph, labels), argmax(scores).take(0, -1), 0)
    return [
        label,
        {"NONE": scores, "LOGISTIC": apply("sigmoid", scores), "SOFTMAX": softmax(scores)}[transform],
    ]
