"""Exports a model in the format of the transformers library."""

import itertools
import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import safetensors.numpy

from schemas.formats.export import CARD_FILE
from trainer.exporting.exportable_model import TEMPERATURE, TOP_P, ExportableModel
from trainer.exporting.output import FileContent, publish_files
from trainer.models.llama import LlamaConfig
from trainer.models.weight_files import INDEX_FILE, WEIGHTS_FILE
from trainer.models.weight_mapping import WeightMapping

_CONFIG_FILE = "config.json"
_SHARD_BYTES = 2 * 10**9  # A shard's tensors are in memory together, in addition to the model.


def export_model(output_directory: str, model: ExportableModel, dtype: str) -> str:
    tokenizer_files, token_id_fields = model.export_layout
    generation_config = {key: value for key, value in token_id_fields.items() if key != "vocab_size"} | {
        "max_new_tokens": model.metadata.decoding["max_tokens"],
        "do_sample": True,
        "temperature": TEMPERATURE,
        "top_p": TOP_P,
    }
    files = {
        **_plan_weight_files(model.get_weight_mappings(), dtype),
        **tokenizer_files,
        "generation_config.json": generation_config,
        CARD_FILE: model.render_card("transformers").encode(),
        _CONFIG_FILE: _build_config(model, dtype),
    }
    publish_files(output_directory, files, success_file=_CONFIG_FILE)
    return output_directory


def save_tensors(tensors: Mapping[str, np.ndarray], path: str) -> None:
    contiguous_tensors = {name: np.ascontiguousarray(tensor) for name, tensor in tensors.items()}
    try:
        safetensors.numpy.save_file(contiguous_tensors, path, {"format": "pt"})
    except safetensors.SafetensorError as error:  # It wraps the I/O error, such as a full disk.
        raise OSError(str(error)) from None


def _build_config(model: ExportableModel, dtype: str) -> dict[str, Any]:
    config = model.read_base_config() | {"dtype": dtype, "torch_dtype": dtype}
    config |= {key: model.export_layout[1][key] for key in ("vocab_size", "eos_token_id")}
    config.pop("_name_or_path", None)  # It can contain a local path of the user's.
    # The base model's config.json can be wrong about this. For T5, the field also selects the output scale.
    if isinstance(network_config := model.source.config.network, LlamaConfig):
        config["tie_word_embeddings"] = network_config.tied
    return config


def _plan_weight_files(mappings: Sequence[WeightMapping], dtype: str) -> dict[str, FileContent]:
    """Returns one file, or shards and their index. Each file converts its tensors only when it is written."""

    def write_shard(shard: Sequence[WeightMapping], path: str) -> None:
        items = (item for mapping in shard for item in mapping.to_hf_tensors(mapping.variable.value).items())
        save_tensors({name: tensor.astype(dtype, copy=False) for name, tensor in items}, path)

    sizes = [math.prod(mapping.variable.shape) * np.dtype(dtype).itemsize for mapping in mappings]
    shards: dict[int, list[WeightMapping]] = {}
    for mapping, end_offset in zip(mappings, itertools.accumulate(sizes), strict=True):
        shards.setdefault(end_offset // _SHARD_BYTES, []).append(mapping)
    if len(shards) == 1:
        return {WEIGHTS_FILE: partial(write_shard, mappings)}
    files: dict[str, FileContent] = {}
    weight_map: dict[str, str] = {}
    for number, shard in enumerate(shards.values(), 1):
        file_name = f"model-{number:05d}-of-{len(shards):05d}.safetensors"
        files[file_name] = partial(write_shard, shard)
        weight_map |= {name: file_name for mapping in shard for name in mapping.hf_names}
    return files | {INDEX_FILE: {"metadata": {"total_size": sum(sizes)}, "weight_map": weight_map}}
