"""A BERT encoder from the hub's safetensors, as a graph for ONNX Runtime, so that no test needs PyTorch."""

import json
from itertools import groupby
from pathlib import Path

import numpy as np
import pytest

from support.models import build, reference

hub, safetensors, tokenizers = (
    pytest.importorskip(name, reason=f"needs {name}; `make test-onnx` installs it")
    for name in ("huggingface_hub", "safetensors.numpy", "tokenizers")
)
BATCH = 32


def graph(config, weights):
    """The graph's text, and the weights that it names. Its texts are all of one length, so it has no mask."""
    lines, used = [], {}

    def node(op, *inputs):
        for value in inputs:
            if not isinstance(value, str):
                used[f"w{len(used)}"] = value
                inputs = [f"w{len(used) - 1}" if other is value else other for other in inputs]
        lines.append(f"v{len(lines)} = {op}({', '.join(inputs)})")
        return f"v{len(lines) - 1}"

    def dense(x, name):
        return node("Add", node("MatMul", x, weights[f"{name}.weight"].T), weights[f"{name}.bias"])

    def add_and_norm(x, y, name):
        norm = f"LayerNormalization<epsilon = {config['layer_norm_eps']}>"
        return node(
            norm, node("Add", x, y), *(weights[f"{name}.LayerNorm.{key}"] for key in ("weight", "bias"))
        )

    heads = config["num_attention_heads"]
    places = (
        weights["embeddings.position_embeddings.weight"]
        + weights["embeddings.token_type_embeddings.weight"][0]
    )
    words = node("Gather", weights["embeddings.word_embeddings.weight"], "ids")
    x = add_and_norm(words, node("Gather", places, "positions"), "embeddings")
    for number in range(config["num_hidden_layers"]):
        layer = f"encoder.layer.{number}"
        projections = [dense(x, f"{layer}.attention.self.{key}") for key in ("query", "key", "value")]
        mixed = node(f"Attention<q_num_heads = {heads}, kv_num_heads = {heads}>", *projections)
        x = add_and_norm(x, dense(mixed, f"{layer}.attention.output.dense"), f"{layer}.attention.output")
        wide = node("Gelu", dense(x, f"{layer}.intermediate.dense"))
        x = add_and_norm(x, dense(wide, f"{layer}.output.dense"), f"{layer}.output")
    body = "\n".join(lines)
    return f"(int64[b, t] ids, int64[t] positions) => (float[b, t, d] y) {{ {body} y = Identity({x}) }}", used


def embed(model, texts, folder):
    """The mean of each text's token vectors, at length 1."""
    config, weights, words = (
        hub.hf_hub_download(model, name) for name in ("config.json", "model.safetensors", "tokenizer.json")
    )
    config = json.loads(Path(config).read_text())
    text, used = graph(config, safetensors.load_file(weights))
    run = reference(path := build(folder / "bert.onnx", text, opset=23, **used))
    path.unlink()
    tokenizer = tokenizers.Tokenizer.from_file(words).compile()
    ids = [encoding.ids for encoding in tokenizer.encode_batch(texts, padding=None, truncation=None)]
    vectors = np.empty((len(texts), config["hidden_size"]), "f4")
    for length, group in groupby(
        sorted((len(tokens), row) for row, tokens in enumerate(ids)), lambda pair: pair[0]
    ):
        rows = [row for _, row in group]
        for batch in np.array_split(rows, -(-len(rows) // BATCH)):
            inputs = {"ids": np.array([ids[row] for row in batch]), "positions": np.arange(length)}
            vectors[batch] = run(inputs)["y"].mean(axis=1)
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
