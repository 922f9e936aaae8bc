"""A pretrained model in the format of the transformers library, used as published, without shards or a job."""

import copy
import functools
from dataclasses import dataclass
from typing import Any, Self, override

from schemas.formats.export import PretrainedMetadata
from schemas.formats.manifest import Manifest
from schemas.support import paths
from schemas.text.conversation import MAX_HISTORY
from schemas.text.hub import ModelRepository
from schemas.text.pretrained import get_model_type_spec, load_vocabulary
from schemas.text.vocabulary import Vocabulary
from trainer.config import Config
from trainer.jobs.source import MAX_CONTEXT_LENGTH, ModelSource
from trainer.models import pretrained
from trainer.models.backbone import Backbone
from trainer.models.builder import build_network, get_preset_config

_T5_CONTEXT_LENGTH = 512  # its pretraining length, which a config.json may omit


@dataclass(frozen=True, repr=False)
class PretrainedModel(ModelSource):
    repository: ModelRepository
    vocabulary: Vocabulary
    manifest: Manifest  # Only its preprocessing settings are read.

    @classmethod
    def open(cls, repository: ModelRepository) -> Self:
        vocabulary = load_vocabulary(*repository)
        return cls(ModelRepository(vocabulary.pretrained, vocabulary.revision), vocabulary, _build_manifest(vocabulary))

    @classmethod
    def open_base(cls, fine_tuned_model: ModelSource) -> Self:
        """Returns the model before fine-tuning. It gets the same inputs, including the default system prompt."""
        repository = fine_tuned_model.base_repository
        assert repository
        return cls(repository, fine_tuned_model.vocabulary, fine_tuned_model.preprocessing_config)

    @property
    @override
    def name(self) -> str:
        return self.repository.name

    @property
    @override
    def preset(self) -> str:
        return self.model_spec.preset

    @functools.cached_property
    @override
    def config(self) -> Config:
        network = pretrained.read_model_config(self.repository, self.vocabulary)
        return copy.replace(get_preset_config(self.preset), network=network).with_pretrained(self.name)

    @property
    @override
    def preprocessing_config(self) -> Manifest:
        return self.manifest

    @property
    @override
    def base_repository(self) -> ModelRepository:
        return self.repository

    @override
    def load_network(self, checkpoint: str) -> tuple[Backbone, int]:
        network = build_network(self.config, self.vocabulary.size, initialize=False)
        pretrained.load_weights(self.repository, network, self.vocabulary)
        return network, 0

    @override
    def _get_provenance_fields(self, step: int) -> dict[str, Any]:
        name = paths.strip_directory(self.name)
        return {"pretrained": PretrainedMetadata(name, self.repository.revision, self.manifest)}


def _build_manifest(vocabulary: Vocabulary) -> Manifest:
    """Returns the settings of shards that have no data, and no limits below the model's own."""
    spec = get_model_type_spec(vocabulary)
    context_length = min(vocabulary.context_length or _T5_CONTEXT_LENGTH, MAX_CONTEXT_LENGTH)
    return Manifest(
        unit=vocabulary.unit,
        glimpse_length=0,
        max_prompt_tokens=context_length,
        max_response_tokens=_T5_CONTEXT_LENGTH,  # For a chat model, `inference_config` replaces both limits.
        history=MAX_HISTORY,
        cut_keeps="start_and_end",
        line_breaks=spec.always_keeps_line_breaks,
        context_length=context_length,
        vocabulary_size=vocabulary.size,
        vocabulary_hash=vocabulary.hash,
        language="any",
        counts={},
        fingerprint="",
    )
