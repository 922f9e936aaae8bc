"""Converts the config, weights and tokenizer of Llama, Qwen, SmolLM3 and Granite from and to the transformers format.

The config classes have transformers' defaults. Their Literal types reject the unsupported variants.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any, Literal, override

import msgspec

from schemas.text import chat_template
from schemas.text.hub import ModelRepository
from schemas.text.special_tokens import EOS_ID
from schemas.text.vocabulary import SPECIAL_TOKENS, Vocabulary
from trainer.config import PositiveInt
from trainer.models.llama import Llama
from trainer.models.weight_mapping import WeightMapping

EMBEDDINGS_MODULE = "model.embed_tokens"
# The input projections of the MLP, followed by its output projection.
LLAMA_MLP_MODULES = ("mlp.gate_proj", "mlp.up_proj", "mlp.down_proj")
GRANITE_HYBRID_MLP_MODULES = ("shared_mlp.input_linear", "shared_mlp.output_linear")

_RopeType = Literal["default", "linear", "llama3"]


class _RopeConfig(msgspec.Struct):
    rope_type: _RopeType | None = None
    type: _RopeType | None = None  # the former name of rope_type
    rope_theta: float | None = None
    factor: float = 1.0
    low_freq_factor: float = 1.0
    high_freq_factor: float = 4.0
    original_max_position_embeddings: PositiveInt = 8192


class HuggingFaceLlamaConfig(msgspec.Struct):
    hidden_size: PositiveInt
    intermediate_size: int
    num_hidden_layers: int
    num_attention_heads: PositiveInt
    num_key_value_heads: int | None = None
    head_dim: PositiveInt | None = None
    hidden_act: Literal["silu"] = "silu"
    attention_bias: Literal[False] = False
    mlp_bias: Literal[False] = False
    use_sliding_window: Literal[False] = False
    layer_types: list[Literal["full_attention", "attention"]] | None = None
    quantization_config: None = None
    rms_norm_eps: float = 1e-6
    tie_word_embeddings: bool = False
    rope_theta: float = 10_000.0
    rope_scaling: _RopeConfig | None = None
    rope_parameters: _RopeConfig | None = None  # replaces rope_theta and rope_scaling from transformers 5

    def to_config_fields(self, vocabulary: Vocabulary) -> dict[str, Any]:
        assert vocabulary.byte_level
        rope = self.rope_scaling or self.rope_parameters or _RopeConfig()
        rope_type, context_length = rope.rope_type or rope.type or "default", rope.original_max_position_embeddings
        frequency_cutoffs = {
            "slow_turns": rope.low_freq_factor / context_length,
            "fast_turns": rope.high_freq_factor / context_length,
        }
        return (frequency_cutoffs if rope_type == "llama3" else {}) | {
            "embedding_size": self.hidden_size,
            "layers": self.num_hidden_layers,
            "heads": self.num_attention_heads,
            "key_heads": self.num_key_value_heads or self.num_attention_heads,
            "head_size": self.head_dim or self.hidden_size // self.num_attention_heads,
            "feed_forward_size": self.intermediate_size,
            "tied": self.tie_word_embeddings,
            "norm_epsilon": self.rms_norm_eps,
            "rotary_base": rope.rope_theta or self.rope_theta,
            "rotary_stretch": 1 if rope_type == "default" else rope.factor,
            "start_id": vocabulary.byte_level.start_id,
            "text_tokens": vocabulary.byte_level.num_regular_tokens,
        }


class HuggingFaceQwen2Config(HuggingFaceLlamaConfig):
    @override
    def to_config_fields(self, vocabulary: Vocabulary) -> dict[str, Any]:
        return super().to_config_fields(vocabulary) | {"qkv_bias": True}


class HuggingFaceQwen3Config(HuggingFaceLlamaConfig):
    head_dim: PositiveInt | None = 128

    @override
    def to_config_fields(self, vocabulary: Vocabulary) -> dict[str, Any]:
        return super().to_config_fields(vocabulary) | {"qk_norm": True}


class HuggingFaceSmolLm3Config(HuggingFaceLlamaConfig):
    tie_word_embeddings: bool = True
    rope_theta: float = 2_000_000.0
    no_rope_layers: list[int] | None = None  # despite its name, 1 for a layer with RoPE, and 0 for one without
    no_rope_layer_interval: PositiveInt = 4

    @override
    def to_config_fields(self, vocabulary: Vocabulary) -> dict[str, Any]:
        layer_count = self.num_hidden_layers
        uses_rope = self.no_rope_layers or [(index + 1) % self.no_rope_layer_interval for index in range(layer_count)]
        nope_layers = [index for index, flag in enumerate(uses_rope[:layer_count]) if not flag]
        return super().to_config_fields(vocabulary) | {"nope_layers": nope_layers}


class HuggingFaceGraniteConfig(HuggingFaceLlamaConfig):
    embedding_multiplier: float = 1.0
    attention_multiplier: float = 1.0  # replaces 1 / sqrt(head_dim)
    residual_multiplier: float = 1.0
    logits_scaling: float = 1.0

    @override
    def to_config_fields(self, vocabulary: Vocabulary) -> dict[str, Any]:
        fields = super().to_config_fields(vocabulary)
        return fields | {
            "embedding_multiplier": self.embedding_multiplier,
            "query_multiplier": self.attention_multiplier * math.sqrt(fields["head_size"]),
            "residual_multiplier": self.residual_multiplier,
            "logits_divisor": self.logits_scaling,
        }


class HuggingFaceGraniteHybridConfig(HuggingFaceGraniteConfig):
    """Granite 4.0's dense models. `schemas.text.pretrained` rejects those with Mamba or expert layers."""

    shared_intermediate_size: int = 1024
    position_embedding_type: str | None = None

    @override
    def to_config_fields(self, vocabulary: Vocabulary) -> dict[str, Any]:
        return super().to_config_fields(vocabulary) | {
            "feed_forward_size": self.shared_intermediate_size,
            "nope_layers": [] if self.position_embedding_type == "rope" else list(range(self.num_hidden_layers)),
        }


def get_weight_mappings(
    network: Llama, vocabulary: Vocabulary, mlp_modules: Sequence[str] = LLAMA_MLP_MODULES
) -> Iterator[WeightMapping]:
    assert vocabulary.byte_level
    config, hf_token_ids = network.config, vocabulary.byte_level.hf_token_ids
    yield WeightMapping(network.embeddings, [EMBEDDINGS_MODULE], hf_token_ids=hf_token_ids)
    if not config.tied:
        yield WeightMapping(network.output_embeddings, ["lm_head"], hf_token_ids=hf_token_ids)
    yield WeightMapping(network.norm.scale, ["model.norm"])
    qkv_sizes = [head_count * config.head_size for head_count in (config.heads, config.key_heads, config.key_heads)]
    for index, block in enumerate(network.blocks):
        prefix = f"model.layers.{index}"
        yield WeightMapping(block.attention_norm.scale, [f"{prefix}.input_layernorm"])
        qkv_modules = [f"{prefix}.self_attn.{projection}_proj" for projection in "qkv"]
        yield WeightMapping(block.qkv_proj.kernel, qkv_modules, qkv_sizes)
        if config.qkv_bias:
            yield WeightMapping(block.qkv_proj.bias, qkv_modules, qkv_sizes)
        if block.qk_norm:
            yield WeightMapping(block.qk_norm.q_norm.scale, [f"{prefix}.self_attn.q_norm"])
            yield WeightMapping(block.qk_norm.k_norm.scale, [f"{prefix}.self_attn.k_norm"])
        yield WeightMapping(block.o_proj.kernel, [f"{prefix}.self_attn.o_proj"])
        yield WeightMapping(block.mlp_norm.scale, [f"{prefix}.post_attention_layernorm"])
        yield WeightMapping(block.gate_up_proj.kernel, [f"{prefix}.{module}" for module in mlp_modules[:-1]])
        yield WeightMapping(block.down_proj.kernel, [f"{prefix}.{mlp_modules[-1]}"])


def get_export_layout(
    base_model: ModelRepository, vocabulary: Vocabulary, system_prompt: str
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Returns the tokenizer files by name, and the token id fields of config.json and generation_config.json."""
    assert vocabulary.byte_level
    bpe = vocabulary.byte_level
    config = base_model.read_json("tokenizer_config.json", dict[str, Any], "a tokenizer")
    config |= {"eos_token": bpe.eos_token, "chat_template": chat_template.build_template(bpe.delimiters, system_prompt)}
    # A model's own class, such as GPT2Tokenizer, would replace the pre-tokenizer of tokenizer.json with its default.
    config["tokenizer_class"] = "PreTrainedTokenizerFast"
    files = {"tokenizer.json": base_model.fetch_file("tokenizer.json").read_bytes(), "tokenizer_config.json": config}
    return files, {
        "vocab_size": len(set(bpe.hf_token_ids)),
        "eos_token_id": bpe.hf_token_ids[EOS_ID],
        "pad_token_id": bpe.hf_token_ids[EOS_ID],
        "suppress_tokens": bpe.hf_token_ids[len(SPECIAL_TOKENS) + bpe.num_regular_tokens :],
    }
