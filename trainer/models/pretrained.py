"""Reads the config and the weights of a pretrained model in the format of the transformers library."""

import copy
from collections.abc import Sequence
from pathlib import Path

import msgspec
import numpy as np

from schemas.support.errors import UserError
from schemas.text.hub import ModelRepository, resolve_model_id
from schemas.text.pretrained import get_model_repository
from schemas.text.vocabulary import Vocabulary
from trainer.config import Config, ModelConfig
from trainer.models.backbone import Backbone
from trainer.models.builder import assign_weights
from trainer.models.registry import HuggingFaceConfig, get_pretrained_spec
from trainer.models.weight_files import WeightFiles

_OUTPUT_EMBEDDINGS_NAME = "lm_head.weight"


def load_weights(repository: ModelRepository, network: Backbone, vocabulary: Vocabulary) -> None:
    """Assigns the pretrained weights to `network`, which was built from the same model's config."""
    files, spec = WeightFiles(repository), get_pretrained_spec(vocabulary)
    # A tied matrix can be stored under either name.
    aliases = {spec.embeddings_name: _OUTPUT_EMBEDDINGS_NAME, _OUTPUT_EMBEDDINGS_NAME: spec.embeddings_name}
    is_tied = _read_hf_config(repository, vocabulary).tie_word_embeddings

    def read_tensor(name: str) -> np.ndarray:
        return files.read_tensor(aliases.get(name, name) if is_tied and name not in files else name)

    mappings = {mapping.variable.path: mapping for mapping in spec.get_weight_mappings(network, vocabulary)}
    with files.convert_errors():
        variables = (mapping.variable for mapping in mappings.values())
        assign_weights(variables, lambda variable: mappings[variable.path].from_hf_tensors(read_tensor))


def read_model_config(repository: ModelRepository, vocabulary: Vocabulary) -> ModelConfig:
    """As in transformers, the embeddings are untied if the files hold two different matrices, despite config.json."""
    spec = get_pretrained_spec(vocabulary)
    fields = _read_hf_config(repository, vocabulary).to_config_fields(vocabulary)
    if fields["tied"]:
        fields["tied"] = not WeightFiles(repository).are_distinct(spec.embeddings_name, _OUTPUT_EMBEDDINGS_NAME)
    try:
        return msgspec.convert(fields, spec.config_class)
    except msgspec.ValidationError as error:
        raise UserError(
            f"{repository.fetch_file('config.json')} does not describe {spec.description}: {error}"
        ) from None


def _read_hf_config(repository: ModelRepository, vocabulary: Vocabulary) -> HuggingFaceConfig:
    spec = get_pretrained_spec(vocabulary)
    return repository.read_json("config.json", spec.hf_config_class, spec.description)


def resolve_pretrained_config(config: Config, vocabulary: Vocabulary, previous_config: Config | None) -> Config:
    """Returns `config` with the base model's name resolved and its architecture in `network`.

    A job that resumes has both in `previous_config`, so it does not need the base model's files.
    """
    name, spec = config.training.pretrained, get_pretrained_spec(vocabulary)
    if not isinstance(config.network, spec.config_class):
        raise UserError(
            f"the shards are for {vocabulary.pretrained}, a different architecture: use --preset {spec.preset}"
        )
    if config.training.precision == "mixed_float16" and not spec.supports_float16:
        raise UserError(f"{vocabulary.pretrained} overflows in float16: use --set precision=mixed_bfloat16, or float32")
    if (
        previous_config
        and previous_config.training.pretrained
        and (name == "auto" or _is_same_model(resolve_model_id(name), previous_config.training.pretrained))
    ):
        name, model_config = previous_config.training.pretrained, previous_config.network
    else:
        name = resolve_model_id(vocabulary.pretrained if name == "auto" else name)
        model_config = read_model_config(get_model_repository(name, vocabulary), vocabulary)
    network = copy.replace(model_config, dropout=config.network.dropout)
    return copy.replace(config, network=network).with_pretrained(name)


def _is_same_model(name: str, stored_name: str) -> bool:
    """Compares two model names. A job stores a relative path, so after a move only the last component can match."""
    is_missing = Path(stored_name).is_absolute() and not Path(stored_name).exists()
    return name == stored_name or (is_missing and Path(name).name == Path(stored_name).name)


def check_overrides(config: Config, assignments: Sequence[str]) -> None:
    """Raises UserError for a `--set` assignment that conflicts with the pretrained model's architecture."""
    for assignment in assignments:
        if not assignment.startswith("dropout=") and config.apply_overrides([assignment]).network != config.network:
            raise UserError(f"--set {assignment}: {config.training.pretrained} fixes this field; remove it")
