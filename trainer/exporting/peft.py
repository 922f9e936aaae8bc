"""Exports a job's LoRA adapter in the format of the PEFT library, without the base model's weights."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from schemas.formats.export import CARD_FILE
from schemas.support.errors import UserError
from trainer.exporting.exportable_model import ExportableModel
from trainer.exporting.huggingface import save_tensors
from trainer.exporting.output import publish_files
from trainer.jobs.job import Job

_CONFIG_FILE = "adapter_config.json"


class _Adapter(NamedTuple):
    module: str  # its path in the transformers model
    matrix_a: np.ndarray  # [rank, inputs]
    matrix_b: np.ndarray  # [outputs, rank]

    @property
    def target_name(self) -> str:
        return self.module.rpartition(".")[2]


def export_model(output_directory: str, model: ExportableModel, dtype: str) -> str:
    job = _get_lora_job(model)
    adapters = list(_read_adapters(model, job))
    # In a fused kernel, the projections that are not targets have a B of 0. An untrained adapter has only those.
    trained_adapters = [adapter for adapter in adapters if adapter.matrix_b.any()] or adapters
    target_names = {adapter.target_name for adapter in trained_adapters}
    tensors = {
        f"base_model.model.{adapter.module}.lora_{letter}.weight": matrix.astype(dtype)
        for adapter in adapters
        if adapter.target_name in target_names
        for letter, matrix in {"A": adapter.matrix_a, "B": adapter.matrix_b}.items()
    }
    training = job.config.training
    config = {
        "peft_type": "LORA",
        "task_type": "CAUSAL_LM" if job.is_decoder_only else "SEQ_2_SEQ_LM",
        "base_model_name_or_path": model.base_model_id,
        "revision": model.base_repository.revision or None,
        "r": training.lora_rank,
        "lora_alpha": training.lora_alpha or training.lora_rank,
        "target_modules": sorted(target_names),
        "inference_mode": True,
    }
    files = {
        "adapter_model.safetensors": partial(save_tensors, tensors),
        **model.export_layout[0],  # The chat template has the job's system prompt.
        CARD_FILE: model.render_card("peft").encode(),
        _CONFIG_FILE: config,
    }
    publish_files(output_directory, files, success_file=_CONFIG_FILE)
    return output_directory


def _get_lora_job(model: ExportableModel) -> Job:
    source = model.source
    if not (isinstance(source, Job) and source.config.training.lora_rank):
        raise UserError(f"{source.name} has no adapter: train it with --set lora_rank=N, or use --format huggingface")
    if parent := source.metadata.init_from:
        raise UserError(
            f"the adapter of {source.name} applies to the weights of the job {parent.name}, not to those of the "
            "pretrained model: use --format huggingface"
        )
    return source


def _read_adapters(model: ExportableModel, job: Job) -> Iterator[_Adapter]:
    """A fused kernel's projections share its A. B has the kernel's output axis, so the kernel's mapping applies."""
    reader = job.checkpoints.open_weights(model.metadata.step)
    for mapping in model.get_weight_mappings():
        if not (matrices := reader.read_adapter(mapping.variable.path)):
            continue
        matrix_a = matrices[0].numpy().T
        for module, matrix_b in zip(mapping.hf_modules, mapping.to_hf_tensors(matrices[1]).values(), strict=True):
            # The base model's lm_head also has rows for ids that the vocabulary lacks.
            missing_rows = model.read_base_config()["vocab_size"] - len(matrix_b) if mapping.hf_token_ids else 0
            yield _Adapter(module, matrix_a, np.pad(matrix_b, [(0, missing_rows), (0, 0)]))
