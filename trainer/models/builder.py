"""Parses presets and stored configs, and builds backbones from them."""

import contextlib
import functools
import math
import random
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import keras
import msgspec

from schemas.support.errors import UserError
from schemas.text.special_tokens import EOS_ID
from trainer.config import Config, TaskConfig, TrainingConfig
from trainer.models import lora
from trainer.models.backbone import Backbone, Tensor
from trainer.models.registry import CONFIG_CLASSES
from trainer.presets import PRESETS

# Without gradient checkpointing, 1,024 tokens need 9 GB of activations in a model of 1.7 billion parameters.
_LARGE_MODEL_PARAMETERS = 1e9


def get_preset_config(name: str) -> Config:
    if name not in PRESETS:
        raise UserError(f"unknown preset {name!r}; choose from {', '.join(PRESETS)}")
    return parse_config(msgspec.to_builtins(PRESETS[name]), f"the preset {name}")


def parse_config(stored: Mapping[str, Any], source_name: str) -> Config:
    """Parses the `config` of job.json. `source_name` identifies it in error messages."""
    family = stored.get("network", {}).get("family")
    if family not in CONFIG_CLASSES:
        raise UserError(f"{source_name} has the unknown network family {family!r}: upgrade Glimpse")
    section_classes = {"network": CONFIG_CLASSES[family], "task": TaskConfig, "training": TrainingConfig}
    try:
        return Config(
            **{section: msgspec.convert(stored.get(section), cls) for section, cls in section_classes.items()}
        )
    except msgspec.ValidationError as error:
        raise UserError(f"{source_name} is corrupt ({error}): restore it from a copy") from None


def build_network(
    config: Config, vocabulary_size: int, precision: str = "float32", initialize: bool = True
) -> Backbone:
    """Returns a backbone with initial weights that depend only on the seed. `precision` is a Keras dtype policy.

    With `initialize=False`, the caller must assign every matrix except LoRA's adapters. Until then, those are zero, and
    all of one shape share their memory.
    """
    # Keras's initializers draw their seeds from `random`. Setting TensorFlow's seed too would clear its kernel cache,
    # which holds the SentencePiece model of every existing tokenizer.
    previous_random_state, previous_policy = random.getstate(), keras.config.dtype_policy()
    random.seed(config.training.seed)
    keras.config.set_dtype_policy(precision)
    try:
        training = config.training
        with contextlib.nullcontext() if initialize else _skip_matrix_initializers():
            with lora.use_adapters(training.lora_rank, training.lora_scale, training.lora_target_names):
                network = config.network.build(vocabulary_size, config.task)
            if not network.built:
                tokens = keras.ops.full((1, 2), EOS_ID, "int32")
                network(tokens, tokens)
        if initialize:
            network.initialize_weights()
        network.uses_gradient_checkpointing = _should_use_gradient_checkpointing(config, network)
        for weight in network.weights:
            if training.lora_rank:
                weight.trainable = weight.name in lora.ADAPTER_NAMES
            elif training.pretrained:  # The transformers format has no output bias to export a trained one to.
                weight.trainable = not is_output_bias(weight)
    finally:
        random.setstate(previous_random_state)
        keras.config.set_dtype_policy(previous_policy)
    return network


def assign_weights(variables: Iterable[keras.Variable], read_value: Callable[[keras.Variable], Tensor]) -> None:
    """Assigns `read_value(variable)` to each variable, from the largest to the smallest.

    In the layers' order, the temporary tensors would fragment TensorFlow's memory pool by a fifth of the model's size.
    """
    for variable in sorted(variables, key=lambda variable: math.prod(variable.shape), reverse=True):
        variable.assign(read_value(variable))


def is_output_bias(weight: keras.Variable) -> bool:
    return weight.path.endswith("embedding/bias")


def _should_use_gradient_checkpointing(config: Config, network: Backbone) -> bool:
    setting, is_large = config.training.gradient_checkpointing, network.count_params() > _LARGE_MODEL_PARAMETERS
    return config.network.supports_gradient_checkpointing and (setting == "on" or (setting == "auto" and is_large))


@contextlib.contextmanager
def _skip_matrix_initializers() -> Iterator[None]:
    import tensorflow as tf  # The other functions also run on JAX.

    get_zeros = functools.cache(tf.zeros)  # A variable shares its initial value's buffer until it is assigned.

    def create_variable(next_creator: Callable[..., tf.Variable], **options: Any) -> tf.Variable:
        shape = options["shape"]
        if shape and len(shape) > 1 and options["name"] not in lora.ADAPTER_NAMES:
            options["initial_value"] = lambda: get_zeros(tuple(shape), options["dtype"])
        return next_creator(**options)

    with tf.variable_creator_scope(create_variable):
        yield
    get_zeros.cache_clear()  # Otherwise a reference cycle keeps the buffers until the next garbage collection.
