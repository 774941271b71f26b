"""Sentence embeddings from all-MiniLM-L6-v2, on the CPU."""

import functools
import importlib.util
import threading
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from talentry import hub
from talentry._support import import_extra

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

REPO = "Xenova/all-MiniLM-L6-v2"
_TOKENIZER, _MODEL = "tokenizer.json", "onnx/model.onnx"
_PACKAGES = ("huggingface_hub", "numpy", "onnxruntime", "tokenizers")
_MAX_TOKENS = 256
_MAX_CHARS = 4_000
_load_lock = threading.Lock()


def is_installed() -> bool:
    return all(map(importlib.util.find_spec, _PACKAGES))


def is_available() -> bool:
    """Say whether the extra is installed and the model is downloaded, so that `embed` needs no network."""
    return is_installed() and all(hub.cached(REPO, it) for it in (_TOKENIZER, _MODEL))


@functools.lru_cache(maxsize=8192)
def embed(text: str) -> "NDArray[np.float32]":
    """Return the text's embedding as a unit vector. Blocks, and downloads the model on first use."""
    return embed_uncached(text)


def embed_uncached(text: str) -> "NDArray[np.float32]":
    """Return the embedding, and keep no copy of the text."""
    with _load_lock:
        tokenizer, session = _load()
    import numpy as np

    *tokens, end = tokenizer.encode(text[:_MAX_CHARS]).ids
    ids = np.array([[*tokens[: _MAX_TOKENS - 1], end]], dtype=np.int64)
    inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
    mean: NDArray[np.float32] = session.run(None, inputs)[0][0].mean(axis=0)
    return mean / np.linalg.norm(mean)


def similarities(query: str, texts: Sequence[str]) -> list[float]:
    """Return the cosine similarity between `query` and each text."""
    wanted = embed(query)
    return [float(wanted @ embed(text)) for text in texts]


@functools.cache
def _load() -> tuple[Any, Any]:
    """Return the tokenizer and the model's inference session."""
    runtime = import_extra("onnxruntime", "semantic")
    runtime.disable_telemetry_events()
    tokenizers = import_extra("tokenizers", "semantic")
    tokenizer = tokenizers.Tokenizer.from_file(str(hub.download(REPO, _TOKENIZER)))
    tokenizer.padding = None
    tokenizer.truncation = None
    options = runtime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    model = str(hub.download(REPO, _MODEL))
    return tokenizer.compile(), runtime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
