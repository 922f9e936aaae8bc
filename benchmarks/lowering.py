"""Lowers the train step to StableHLO, with the metadata that `benchmarks.gpu` needs to run and verify it."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from benchmarks.random_weights import generate_weight
from schemas.text import glimpse
from schemas.text.special_tokens import BOS_ID
from trainer.config import Config
from trainer.models.builder import get_preset_config
from trainer.training.devices import initialize_devices
from trainer.training.train_step import TrainStep, compute_gradients

_VOCABULARY_SIZES = {"t5": 32_128, "llama": 49_152, "bytenet": 200, "bytenet_gated": 200}
# Dropout masks differ between devices, and a warmup would make the first losses nearly equal.
_OVERRIDES = ("dropout=0", "warmup_steps=0", "learning_rate=5e-5", "averaging=0", "pretrained=")
_DISTINCT_ROWS = 2  # The batch repeats these rows, so the CPU reference needs only them.
_CHECKED_STEPS = 3
_ALIAS_PATTERN = re.compile(r"parameter_number = (\d+) : i64}, output_index = array<i64: (\d+)>")


def lower_train_step(
    preset: str, overrides: Sequence[str], batch_size: int, length: int, precision: str
) -> tuple[bytes, dict[str, Any]]:
    config = get_preset_config(preset).apply_overrides([*_OVERRIDES, *overrides])
    vocabulary_size = _VOCABULARY_SIZES.get(preset, 8000)
    prompts, responses = np.random.default_rng(0).integers(
        BOS_ID + 1, vocabulary_size, [2, _DISTINCT_ROWS, length - 1], np.int32
    )
    distinct_batch, _ = glimpse.split_pairs(prompts, responses, 0)
    batch = [tf.tile(ids, [batch_size // _DISTINCT_ROWS, 1]) for ids in distinct_batch]

    train_step, reference = (
        TrainStep(config, vocabulary_size, initialize_devices(cpu_only=True), policy)
        for policy in (precision, "float32")
    )
    weight_specs = {}
    for index, (variable, reference_variable) in enumerate(
        zip(_list_variables(train_step), _list_variables(reference), strict=True)
    ):
        values = variable.numpy()
        weight_spec = index, list(values.shape), values.dtype.name, float(values.mean()), float(values.std())
        weight_specs[variable.handle.ref()] = weight_spec
        reference_variable.assign(generate_weight(*weight_spec))
    step_metrics = [reference.run_step([distinct_batch], index + 1) for index in range(_CHECKED_STEPS)]

    @tf.function(jit_compile=True, autograph=False)
    def run_step(source: tf.Tensor, tokens: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
        accumulated = compute_gradients(train_step.network, glimpse.Glimpses(source, tokens, labels), 1.0)
        train_step.apply_gradients(accumulated, 1.0)
        return accumulated.loss / accumulated.label_count

    get_compiler_ir = run_step.experimental_get_compiler_ir(*batch)
    captured_inputs = run_step.get_concrete_function(*batch).captured_inputs
    return get_compiler_ir(stage="stablehlo_serialized"), {
        "precision": precision,
        "batch": [ids.numpy().tolist() for ids in batch],
        "variables": [weight_specs[handle.ref()] for handle in captured_inputs],
        "output_aliases": [
            list(map(int, indices)) for indices in _ALIAS_PATTERN.findall(get_compiler_ir(stage="stablehlo"))
        ],
        "losses": [metrics.loss / metrics.label_count for metrics in step_metrics],
        **_build_peer_inputs(preset, config, vocabulary_size, batch[0].numpy(), batch[2].numpy()),
    }


def _list_variables(train_step: TrainStep) -> list[tf.Variable]:
    return [variable.value for variable in (*train_step.network.variables, *train_step.optimizer.variables)]


def _build_peer_inputs(
    preset: str, config: Config, vocabulary_size: int, source: np.ndarray, labels: np.ndarray
) -> dict[str, Any]:
    """Returns the equivalent transformers config and batch, or {} for a preset that transformers lacks."""
    fields = config.get_fields()
    if preset == "t5":
        hf_config = {"feed_forward_proj": "gated-gelu", "decoder_start_token_id": 0}
        field_names = {
            "d_model": "embedding_size",
            "d_kv": "head_size",
            "d_ff": "feed_forward_size",
            "num_heads": "heads",
        }
        field_names |= {"num_layers": "layers", "num_decoder_layers": "decoder_layers"}
        inputs = {"input_ids": source, "labels": labels}
    elif preset == "llama":
        hf_config = {}
        field_names = {
            "hidden_size": "embedding_size",
            "head_dim": "head_size",
            "intermediate_size": "feed_forward_size",
        }
        field_names |= {
            "num_hidden_layers": "layers",
            "num_attention_heads": "heads",
            "num_key_value_heads": "key_heads",
        }
        inputs = {"input_ids": np.hstack([source, labels]), "labels": np.hstack([0 * source - 100, labels])}
    else:
        return {}
    hf_config |= {name: fields[field] for name, field in field_names.items()}
    return {
        "hf_config": hf_config
        | {"model_type": preset, "vocab_size": vocabulary_size, "tie_word_embeddings": fields["tied"]},
        "hf_batch": {name: ids.tolist() for name, ids in inputs.items()},
    }
