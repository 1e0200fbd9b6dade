"""Text as vectors, by sentence-transformers/all-MiniLM-L6-v2 on ONNX Runtime.

$SEARCH_MODEL is a name on the Hugging Face hub or a folder, with tokenizer.json and onnx/model.onnx. The
default is that model's ONNX export. Another must also be one whose vector is the mean of its tokens'.
"""

import os

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from tokenizers import Padding, Tokenizer, Truncation

MODEL = os.environ.get("SEARCH_MODEL", "Xenova/all-MiniLM-L6-v2")
MAX_TOKENS = 256
BATCH = 16


def model_file(name: str) -> str:
    return os.path.join(MODEL, name) if os.path.isdir(MODEL) else hf_hub_download(MODEL, name)


class Encoder:
    def __init__(self, threads: int = 0) -> None:
        """0 threads is one for each core."""
        tokenizer = Tokenizer.from_file(model_file("tokenizer.json"))
        tokenizer.padding, tokenizer.truncation = Padding(), Truncation(max_length=MAX_TOKENS)
        self._tokenizer = tokenizer.compile()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        self._session = onnxruntime.InferenceSession(model_file("onnx/model.onnx"), options)
        self.dims: int = self._batch([""]).shape[1]

    def _batch(self, texts: list[str]) -> NDArray[np.float32]:
        encodings = self._tokenizer.encode_batch(texts)
        ids = np.array([encoding.ids for encoding in encodings])
        mask = np.array([encoding.attention_mask for encoding in encodings])
        inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
        return self._session.run(None, inputs)[0].mean(axis=1, where=mask[..., None] == 1)

    def __call__(self, texts: list[str]) -> NDArray[np.float32]:
        vectors = np.empty((len(texts), self.dims), np.float32)
        for start in range(0, len(texts), BATCH):
            vectors[start : start + BATCH] = self._batch(texts[start : start + BATCH])
        return vectors
