"""The registries of architectures and of pretrained model types.

An architecture is a module of this package with a backbone and its config class. A model type is the `model_type` in a
pretrained model's config.json. Several model types can share an architecture.
"""

import copy
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

from schemas.support.errors import UserError
from schemas.text.hub import ModelRepository
from schemas.text.vocabulary import Vocabulary
from trainer import presets
from trainer.config import ModelConfig
from trainer.models import (
    attention_lstm,
    bytenet,
    convert_llama,
    convert_t5,
    gnmt,
    input_feeding_lstm,
    llama,
    transformer,
)
from trainer.models.weight_mapping import WeightMapping

# Maps the `family` in presets and job.json, which is each class's `tag`, to the config class.
CONFIG_CLASSES: dict[str, type[ModelConfig]] = {
    "attention_lstm": attention_lstm.AttentionLstmConfig,
    "bytenet": bytenet.ByteNetConfig,
    "gnmt": gnmt.GnmtConfig,
    "input_feeding_lstm": input_feeding_lstm.InputFeedingLstmConfig,
    "llama": llama.LlamaConfig,
    "transformer": transformer.TransformerConfig,
}


class HuggingFaceConfig(Protocol):
    """The schema of a pretrained model's config.json."""

    tie_word_embeddings: bool

    def to_config_fields(self, vocabulary: Vocabulary) -> dict[str, Any]:
        """Returns the fields of the equivalent `ModelConfig`."""


@dataclass(frozen=True, kw_only=True)
class ModelSpec:
    """The defaults and capabilities that depend on the model type."""

    preset: str  # the default for --preset
    generation_defaults: Mapping[str, float]  # for the generation settings that are left as None


@dataclass(frozen=True, kw_only=True)
class PretrainedModelSpec(ModelSpec):
    """A model type that can be read from and written to the format of the transformers library."""

    description: str  # for error messages
    config_class: type[ModelConfig]
    hf_config_class: type[HuggingFaceConfig]
    embeddings_name: str  # the tensor name of the input embeddings
    get_weight_mappings: Callable[[Any, Vocabulary], Iterable[WeightMapping]]  # takes the backbone
    # (base model, vocabulary, default system prompt) -> (tokenizer files by name, token id fields of the config files)
    get_export_layout: Callable[[ModelRepository, Vocabulary, str], tuple[dict[str, Any], dict[str, Any]]]
    gguf_architecture: str | None = None  # llama.cpp's name for it
    supports_float16: bool = True


# The most likely responses of a weaker model are short and generic, so it needs a higher temperature and weight.
_SCRATCH_SPEC = ModelSpec(
    preset=presets.DEFAULT_PRESET,
    generation_defaults={
        "segment_beams": 12,
        "num_random_prompts": 4,
        "segment_temperature": 0.7,
        "random_prompt_weight": 1.0,
    },
)

_LLAMA_SPEC = PretrainedModelSpec(
    description="a decoder that Glimpse can run",
    preset="llama",
    config_class=llama.LlamaConfig,
    hf_config_class=convert_llama.HuggingFaceLlamaConfig,
    embeddings_name=f"{convert_llama.EMBEDDINGS_MODULE}.weight",
    get_weight_mappings=convert_llama.get_weight_mappings,
    get_export_layout=convert_llama.get_export_layout,
    gguf_architecture="llama",
    generation_defaults={
        "segment_beams": 5,
        "num_random_prompts": 2,
        "segment_temperature": 0.5,
        "random_prompt_weight": 0.5,
    },
)

PRETRAINED_SPECS = {
    "llama": _LLAMA_SPEC,
    "qwen2": copy.replace(_LLAMA_SPEC, hf_config_class=convert_llama.HuggingFaceQwen2Config, gguf_architecture="qwen2"),
    "qwen3": copy.replace(_LLAMA_SPEC, hf_config_class=convert_llama.HuggingFaceQwen3Config, gguf_architecture="qwen3"),
    "smollm3": copy.replace(
        _LLAMA_SPEC, hf_config_class=convert_llama.HuggingFaceSmolLm3Config, gguf_architecture="smollm3"
    ),
    "granite": copy.replace(
        _LLAMA_SPEC, hf_config_class=convert_llama.HuggingFaceGraniteConfig, gguf_architecture="granite"
    ),
    "granitemoehybrid": copy.replace(
        _LLAMA_SPEC,
        hf_config_class=convert_llama.HuggingFaceGraniteHybridConfig,
        get_weight_mappings=partial(
            convert_llama.get_weight_mappings, mlp_modules=convert_llama.GRANITE_HYBRID_MLP_MODULES
        ),
        gguf_architecture="granite",
    ),
    "t5": PretrainedModelSpec(
        description="a T5 or Flan-T5 model",
        preset="t5",
        config_class=transformer.TransformerConfig,
        hf_config_class=convert_t5.HuggingFaceT5Config,
        embeddings_name=f"{convert_t5.EMBEDDINGS_MODULE}.weight",
        get_weight_mappings=convert_t5.get_weight_mappings,
        get_export_layout=convert_t5.get_export_layout,
        generation_defaults=_SCRATCH_SPEC.generation_defaults,
        supports_float16=False,
    ),
}


def get_model_spec(vocabulary: Vocabulary) -> ModelSpec:
    """Returns the spec of the vocabulary's model type, or the defaults for a model that is trained from scratch."""
    return get_pretrained_spec(vocabulary) if vocabulary.model_type else _SCRATCH_SPEC


def get_pretrained_spec(vocabulary: Vocabulary) -> PretrainedModelSpec:
    if not vocabulary.model_type:
        raise UserError(
            "a pretrained model needs its own vocabulary: build the shards with glimpse_shards --pretrained"
        )
    return PRETRAINED_SPECS[vocabulary.model_type]
