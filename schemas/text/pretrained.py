"""The registry of pretrained model types: how each one's vocabulary is read, and what its shards need."""

import copy
from collections.abc import Callable
from typing import NamedTuple

import msgspec

from schemas.support import tensorflow_import
from schemas.support.errors import UserError
from schemas.support.terminal import print_note
from schemas.text.hub import ModelRepository
from schemas.text.special_tokens import BOS_ID, EOS_ID, PAD_ID, UNK_ID
from schemas.text.vocabulary import SPECIAL_TOKENS, Vocabulary


class ModelTypeSpec(NamedTuple):
    """The defaults describe a vocabulary that the shard job trains, which has no `model_type`."""

    read_vocabulary: Callable[[ModelRepository], Vocabulary] | None = None
    is_decoder_only: bool = False  # If so, prompts use a chat template, with roles and a system prompt.
    default_glimpse_length: int = 10
    default_context_length: int = 0  # transformers' value for a config.json that has none
    always_keeps_line_breaks: bool = False  # even if the sampled training text has none
    counts_unknown_characters: bool = False  # for a tokenizer without byte fallback


class _HfConfig(msgspec.Struct):
    model_type: str
    max_position_embeddings: int | None = None
    n_positions: int | None = None  # T5's name for it
    layer_types: list[str] | None = None
    num_local_experts: int | None = None


def load_vocabulary(name: str, revision: str = "") -> Vocabulary:
    """Reads the vocabulary of the pretrained model `name`, which is a directory or a model on the Hugging Face Hub."""
    vocabulary = _read_vocabulary(ModelRepository(name, revision).pin_revision())
    if vocabulary.byte_level and (date := vocabulary.byte_level.template_date):
        print_note(
            f"the chat template of {name} states the current date. It is fixed at {date} in this process, and in any "
            "shards, job or export that it creates."
        )
    return vocabulary


def get_model_repository(name: str, vocabulary: Vocabulary) -> ModelRepository:
    """Returns the model `name`, at the revision of the shards' `vocabulary`. Any other model must have its tokens."""
    if name == vocabulary.pretrained and vocabulary.revision:
        return ModelRepository(name, vocabulary.revision)
    repository = ModelRepository(name).pin_revision()
    model_vocabulary = _read_vocabulary(repository)
    if model_vocabulary.model_type != vocabulary.model_type or not model_vocabulary.has_same_tokens(vocabulary):
        raise UserError(f"{name} and the shards have different vocabularies: build them with --pretrained {name}")
    return repository


def get_model_type_spec(vocabulary: Vocabulary | None) -> ModelTypeSpec:
    """`vocabulary` is None if it is yet to be trained."""
    return MODEL_TYPES[vocabulary.model_type] if vocabulary and vocabulary.model_type else ModelTypeSpec()


def _read_vocabulary(repository: ModelRepository) -> Vocabulary:
    config = repository.read_json("config.json", _HfConfig, "a model")
    spec = MODEL_TYPES.get(config.model_type, ModelTypeSpec())
    if not spec.read_vocabulary:
        raise UserError(
            f"{repository.name} has the architecture {config.model_type!r}, which is unsupported: "
            f"use a model whose model_type is one of {', '.join(MODEL_TYPES)}"
        )
    if config.model_type == "granitemoehybrid":
        _check_granite_is_dense(config, repository.name)
    return copy.replace(
        spec.read_vocabulary(repository),
        pretrained=repository.name,
        revision=repository.revision,
        model_type=config.model_type,
        context_length=config.max_position_embeddings or config.n_positions or spec.default_context_length,
    )


def _check_granite_is_dense(config: _HfConfig, name: str) -> None:
    """If config.json lacks these fields, transformers builds Mamba layers and experts."""
    has_mamba = not set(config.layer_types or ["mamba"]) <= {"attention", "full_attention"}
    if has_mamba or config.num_local_experts != 0:
        raise UserError(
            f"{name} has {'Mamba' if has_mamba else 'mixture-of-experts'} layers, which are unsupported: "
            "use a dense Granite, without -h in its name"
        )


def _read_chat_vocabulary(repository: ModelRepository) -> Vocabulary:
    tensorflow_import.import_tensorflow()
    from schemas.text import chat_vocabulary

    return chat_vocabulary.read_vocabulary(repository)


def _read_t5_vocabulary(repository: ModelRepository) -> Vocabulary:
    """T5 has no BOS token. Inserting one shifts the id of every regular token up by one."""
    import sentencepiece

    path = repository.fetch_file("spiece.model")
    try:
        processor = sentencepiece.SentencePieceProcessor(model_file=str(path))
    except (RuntimeError, OSError):
        raise UserError(
            f"{path} is not a SentencePiece model: download it again (in a clone, run git lfs pull)"
        ) from None
    if (processor.pad_id(), processor.eos_id(), processor.unk_id(), processor.bos_id()) != (PAD_ID, EOS_ID, UNK_ID, -1):
        raise UserError(f"{path} does not begin with <pad>, </s> and <unk>, or has a BOS token: use a T5 model")
    tokens = (*SPECIAL_TOKENS, *processor.id_to_piece(list(range(BOS_ID, len(processor)))))
    return Vocabulary(unit="subword", tokens=tokens, sentencepiece_model=path.read_bytes())


def _define_chat_model_type(default_context_length: int) -> ModelTypeSpec:
    return ModelTypeSpec(
        _read_chat_vocabulary,
        is_decoder_only=True,
        default_glimpse_length=0,
        default_context_length=default_context_length,
        always_keeps_line_breaks=True,
    )


MODEL_TYPES = {
    "granite": _define_chat_model_type(2048),
    "granitemoehybrid": _define_chat_model_type(2048),
    "llama": _define_chat_model_type(2048),
    "qwen2": _define_chat_model_type(32768),
    "qwen3": _define_chat_model_type(32768),
    "smollm3": _define_chat_model_type(32768),
    "t5": ModelTypeSpec(_read_t5_vocabulary, counts_unknown_characters=True),
}
