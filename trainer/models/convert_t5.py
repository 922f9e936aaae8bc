"""Converts T5's config, weights and tokenizer from and to the format of the transformers library."""

import base64
import math
from collections.abc import Iterator
from typing import Annotated, Any, Literal

import msgspec
import sentencepiece
from google.protobuf import empty_pb2, unknown_fields

from schemas.text import chat_template
from schemas.text.hub import ModelRepository
from schemas.text.special_tokens import BOS_ID, EOS_ID, PAD_ID, UNK_ID
from schemas.text.vocabulary import SPACE_SYMBOL, ChatDelimiters, Vocabulary
from trainer.models.backbone import Dense
from trainer.models.transformer import NORM_EPSILON, Stack, Transformer
from trainer.models.weight_mapping import WeightMapping

EMBEDDINGS_MODULE = "shared"

_CHARSMAP_FIELD_NUMBER = 2  # of precompiled_charsmap, in NormalizerSpec
_DELIMITERS = ChatDelimiters("", system=("", "</s></s>"), user=("", "</s>"), assistant=("", "</s>"))
# Skips a blank turn, collapses whitespace, and applies `T5_PLACEHOLDER_SUBSTITUTION`: Jinja has no regular expressions.
_TURN_MACRO = """
{%- macro render_turn(role, text) -%}
    {%- for part in (text.split() | join(' ')).split('<') if text | trim -%}
        {%- set name = part.split('>')[0] -%}
        {%- if not loop.first and name and name != part and not name.strip('abcdefghijklmnopqrstuvwxyz') -%}
            {{- '[' ~ part.replace('>', ']', 1) -}}
        {%- else -%}
            {{- part if loop.first else '<' ~ part -}}
        {%- endif -%}
        {{- delimiters[role][1] if loop.last else '' -}}
    {%- endfor -%}
{%- endmacro -%}
"""


class HuggingFaceT5Config(msgspec.Struct):
    """The schema of config.json, with transformers' defaults. Literal types reject the unsupported variants."""

    model_type: Literal["t5"]
    d_model: int
    d_kv: int
    d_ff: int
    num_heads: int
    num_layers: int
    num_decoder_layers: int | None = None
    feed_forward_proj: Literal["relu", "gated-gelu"] = "relu"
    tie_word_embeddings: bool = True
    scale_decoder_outputs: bool | None = None  # from transformers 5, False marks untied embeddings
    relative_attention_num_buckets: int = 32
    relative_attention_max_distance: int = 128
    layer_norm_epsilon: Annotated[float, msgspec.Meta(ge=NORM_EPSILON, le=NORM_EPSILON)] = NORM_EPSILON

    def to_config_fields(self, vocabulary: Vocabulary) -> dict[str, Any]:
        is_tied = self.tie_word_embeddings and self.scale_decoder_outputs is not False
        return {
            "embedding_size": self.d_model,
            "layers": self.num_layers,
            "decoder_layers": self.num_decoder_layers or self.num_layers,
            "heads": self.num_heads,
            "head_size": self.d_kv,
            "feed_forward_size": self.d_ff,
            "gated": self.feed_forward_proj == "gated-gelu",
            "tied": is_tied,
            "scaled_logits": is_tied,
            "position_buckets": self.relative_attention_num_buckets,
            "position_reach": self.relative_attention_max_distance,
        }


def get_weight_mappings(network: Transformer, vocabulary: Vocabulary) -> Iterator[WeightMapping]:
    # T5 uses PAD as the decoder's BOS. Its last rows are pretraining sentinels, which have no token id here.
    hf_token_ids = [PAD_ID, EOS_ID, UNK_ID, PAD_ID, *range(BOS_ID, vocabulary.size - 1)]
    if network.projection:
        yield WeightMapping(network.embedding.embeddings, [EMBEDDINGS_MODULE], hf_token_ids=hf_token_ids)
        yield WeightMapping(network.projection.kernel, ["lm_head"], hf_token_ids=hf_token_ids)
    else:  # T5 scales the tied embeddings down at the output, and TiedEmbedding scales them up at the input.
        embeddings = network.embedding.embeddings
        scales = {EMBEDDINGS_MODULE: embeddings.shape[1] ** -0.5}
        yield WeightMapping(embeddings, [EMBEDDINGS_MODULE], scales=scales, hf_token_ids=hf_token_ids)
    yield from _get_stack_mappings(network.encoder)
    yield from _get_stack_mappings(network.decoder)


def get_export_layout(
    base_model: ModelRepository, vocabulary: Vocabulary, system_prompt: str
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Returns the tokenizer files by name, and the token id fields of config.json and generation_config.json."""
    template = chat_template.build_template(_DELIMITERS, system_prompt, _TURN_MACRO)
    config = {"tokenizer_class": "T5Tokenizer", "extra_ids": 0, "chat_template": template}
    files = {
        "spiece.model": vocabulary.sentencepiece_model,
        "tokenizer.json": _build_tokenizer_json(vocabulary.sentencepiece_model),
        "tokenizer_config.json": config,
    }
    return files, {
        "vocab_size": vocabulary.size - 1,
        "eos_token_id": EOS_ID,
        "pad_token_id": PAD_ID,
        "decoder_start_token_id": PAD_ID,
        "suppress_tokens": [PAD_ID, UNK_ID],
    }


def _build_tokenizer_json(model_proto: bytes) -> dict[str, Any]:
    """Converts `model_proto`. The base model's tokenizer.json has sentinel tokens, for which the export has no rows."""
    processor = sentencepiece.SentencePieceProcessor(model_proto=model_proto)
    pieces = [(processor.id_to_piece(index), processor.get_score(index)) for index in range(len(processor))]
    # SentencePiece's generated classes need a newer protobuf than Beam allows, so the message is read without them.
    normalizer_spec = sentencepiece.SentencePieceNormalizer(model_proto=model_proto).serialized_normalizer_spec()
    normalizers = [
        {"type": "Precompiled", "precompiled_charsmap": base64.b64encode(field.data).decode()}
        for field in unknown_fields.UnknownFieldSet(empty_pb2.Empty.FromString(normalizer_spec))
        if field.field_number == _CHARSMAP_FIELD_NUMBER and field.data
    ]
    metaspace = {"type": "Metaspace", "replacement": SPACE_SYMBOL, "prepend_scheme": "always", "split": True}
    token_options = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False) | {"special": True}
    first, second = (
        [{"Sequence": {"id": name, "type_id": 0}}, {"SpecialToken": {"id": "</s>", "type_id": 0}}] for name in "AB"
    )
    return {
        "version": "1.0",
        "added_tokens": [
            {"id": index, "content": pieces[index][0]} | token_options for index in (PAD_ID, EOS_ID, UNK_ID)
        ],
        "normalizer": normalizers[0] if normalizers else None,
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": [{"type": "WhitespaceSplit"}, metaspace]},
        "post_processor": {
            "type": "TemplateProcessing",
            "single": first,
            "pair": first + second,
            "special_tokens": {"</s>": {"id": "</s>", "ids": [EOS_ID], "tokens": ["</s>"]}},
        },
        "decoder": metaspace,
        "model": {"type": "Unigram", "unk_id": UNK_ID, "vocab": pieces},
    }


def _get_stack_mappings(stack: Stack) -> Iterator[WeightMapping]:
    def map_kernel(dense: Dense, prefix: str, *projections: str) -> WeightMapping:
        # T5 folds the 1 / sqrt(head_dim) attention scale into its query weights.
        scales = {f"{prefix}.q": math.sqrt(stack.blocks[0].head_dim)}
        return WeightMapping(dense.kernel, [f"{prefix}.{projection}" for projection in projections], scales=scales)

    stack_name = stack.name
    yield WeightMapping(
        stack.relative_position_bias, [f"{stack_name}.block.0.layer.0.SelfAttention.relative_attention_bias"]
    )
    yield WeightMapping(stack.norm.scale, [f"{stack_name}.final_layer_norm"])
    for block_index, block in enumerate(stack.blocks):
        self_attention, *cross_attentions, mlp = (
            f"{stack_name}.block.{block_index}.layer.{index}" for index in range(2 + stack.is_decoder)
        )
        yield WeightMapping(block.attention_norm.scale, [f"{self_attention}.layer_norm"])
        yield map_kernel(block.qkv_proj, f"{self_attention}.SelfAttention", "q", "k", "v")
        yield map_kernel(block.o_proj, f"{self_attention}.SelfAttention", "o")
        for prefix in cross_attentions:
            yield WeightMapping(block.cross_attention_norm.scale, [f"{prefix}.layer_norm"])
            yield map_kernel(block.cross_q_proj, f"{prefix}.EncDecAttention", "q")
            yield map_kernel(block.cross_kv_proj, f"{prefix}.EncDecAttention", "k", "v")
            yield map_kernel(block.cross_o_proj, f"{prefix}.EncDecAttention", "o")
        yield WeightMapping(block.mlp_norm.scale, [f"{mlp}.layer_norm"])
        yield map_kernel(block.up_proj, f"{mlp}.DenseReluDense", *(["wi_0", "wi_1"] if block.is_gated else ["wi"]))
        yield map_kernel(block.down_proj, f"{mlp}.DenseReluDense", "wo")
