"""Converts a SmolLM2 or SmolLM3 checkpoint to GGUF, one tensor at a time."""

import json
import math
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Encoding
from numpy.typing import NDArray

from talentry import hub
from talentry.errors import ModelUnavailableError

# By model_type and size of vocabulary: llama.cpp's names for the architecture and the pre-tokenizer.
_FAMILIES = {
    ("llama", 49152): (gguf.MODEL_ARCH.LLAMA, "smollm"),
    ("smollm3", 128256): (gguf.MODEL_ARCH.SMOLLM3, "smaug-bpe"),
}
_FOUR_BITS_FROM = 2_000_000_000
"""The parameter count from which 4 bits are used. A smaller model loses too much at 4, and is small enough at 8."""
_SENSITIVE = ("embed_tokens", "lm_head", "k_proj", "v_proj")


@dataclass(frozen=True)
class _Tensor:
    """A tensor's location in a safetensors file. That package cannot read it, because numpy has no bfloat16."""

    name: str
    shape: tuple[int, ...]
    stored_as: Encoding
    file: Path
    offset: int
    size: int

    @property
    def module(self) -> str:
        return self.name.split(".")[-2]

    def read(self) -> NDArray[np.float32]:
        raw = np.fromfile(self.file, np.uint8, self.size, offset=self.offset)
        return gguf.dequantize(raw.reshape(*self.shape[:-1], -1), self.stored_as)


def convert(repo: str, files: list[str], target: Path) -> Path:
    """Download the checkpoint and convert it into `target`, which appears only once it is complete."""
    shards = [file for file in files if file.startswith("model") and file.endswith(".safetensors")]
    config = _read_json(repo, "config.json") if shards and {"config.json", "tokenizer.json"} <= set(files) else {}
    family = _FAMILIES.get((config.get("model_type", ""), config.get("vocab_size", 0)))
    if family is None or config.get("rope_scaling"):
        raise ModelUnavailableError(
            f"{repo} has no GGUF file, and only SmolLM2 and SmolLM3 models are converted. "
            "Name a GGUF repository instead."
        )
    architecture, pre_tokenizer = family
    tensors = [tensor for shard in shards for tensor in _tensors_in(hub.download(repo, shard))]
    partial = target.with_suffix(f".{os.getpid()}.partial")
    writer = gguf.GGUFWriter(partial, gguf.MODEL_ARCH_NAMES[architecture])
    try:
        writer.add_name(repo)
        _add_shape(writer, config)
        _add_tokenizer(writer, config, _read_json(repo, "tokenizer.json"), pre_tokenizer)
        writer.add_chat_template(_chat_template(repo, files))
        _write(writer, config, architecture, tensors, f"Converting {repo}")
        writer.close()
        return partial.replace(target)
    except OSError as error:
        raise ModelUnavailableError(f"{repo} cannot be converted into {target.parent}: {error}") from error
    finally:
        partial.unlink(missing_ok=True)
        writer.close()


def _read_json(repo: str, file: str) -> Any:
    return json.loads(hub.download(repo, file).read_bytes())


def _chat_template(repo: str, files: list[str]) -> str:
    if "chat_template.jinja" in files:
        return hub.download(repo, "chat_template.jinja").read_text(encoding="utf-8")
    template: str = _read_json(repo, "tokenizer_config.json").get("chat_template")
    return template


def _tensors_in(file: Path) -> list[_Tensor]:
    with file.open("rb") as stream:
        header = json.loads(stream.read(int.from_bytes(stream.read(8), "little")))
        start = stream.tell()
    header.pop("__metadata__", None)
    return [
        _Tensor(name, tuple(entry["shape"]), Encoding[entry["dtype"]], file, start + first, last - first)
        for name, entry in header.items()
        for first, last in [entry["data_offsets"]]
    ]


def _add_shape(writer: gguf.GGUFWriter, config: dict[str, Any]) -> None:
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_rope_dimension_count(config["hidden_size"] // config["num_attention_heads"])


def _add_tokenizer(writer: gguf.GGUFWriter, config: dict[str, Any], tokenizer: Any, pre_tokenizer: str) -> None:
    added = {token["content"]: token for token in tokenizer["added_tokens"]}
    ids = tokenizer["model"]["vocab"] | {text: token["id"] for text, token in added.items()}
    tokens = sorted(ids, key=ids.get)
    kinds = {text: gguf.TokenType.CONTROL if t["special"] else gguf.TokenType.USER_DEFINED for text, t in added.items()}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(pre_tokenizer)
    writer.add_token_list(tokens)
    writer.add_token_types([kinds.get(token, gguf.TokenType.NORMAL) for token in tokens])
    writer.add_token_merges([m if isinstance(m, str) else " ".join(m) for m in tokenizer["model"]["merges"]])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)


def _write(
    writer: gguf.GGUFWriter, config: dict[str, Any], architecture: gguf.MODEL_ARCH, tensors: list[_Tensor], title: str
) -> None:
    """Write the header, then quantize and write each tensor in turn, so that only one is in memory at a time."""
    four_bits = sum(math.prod(tensor.shape) for tensor in tensors) >= _FOUR_BITS_FROM
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q4_0 if four_bits else gguf.LlamaFileType.MOSTLY_Q8_0)
    names = gguf.get_tensor_name_map(architecture, config["num_hidden_layers"])
    for tensor in tensors:
        encoding = _encoding_for(tensor, four_bits)
        in_bytes = gguf.quant_shape_to_byte_shape(tensor.shape, encoding)
        name = names.get_name(tensor.name, try_suffixes=(".weight",)) or tensor.name
        writer.add_tensor_info(name, in_bytes, np.dtype(np.uint8), math.prod(in_bytes), encoding)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()

    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    with hub.progress(title, sum(tensor.size for tensor in tensors)) as progress:
        for tensor in tensors:
            weights = tensor.read()
            if count := heads.get(tensor.module):
                # ggml rotates neighbouring dimensions; the checkpoint pairs the two halves of a head.
                weights = weights.reshape(count, 2, -1, weights.shape[1]).swapaxes(1, 2).reshape(weights.shape)
            writer.write_tensor_data(gguf.quantize(weights, _encoding_for(tensor, four_bits)))
            progress.update(tensor.size)


def _encoding_for(tensor: _Tensor, four_bits: bool) -> Encoding:
    if len(tensor.shape) == 1:
        return Encoding.F32
    return Encoding.Q4_0 if four_bits and tensor.module not in _SENSITIVE else Encoding.Q8_0
