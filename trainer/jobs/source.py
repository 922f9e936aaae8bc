"""The interface between inference and the origin of a model's weights: a training job or a pretrained model."""

import abc
import copy
import functools
import importlib.metadata
import platform
from typing import Any

from schemas.formats.export import MAX_SCORED_TOKENS, ExportMetadata
from schemas.formats.manifest import Manifest
from schemas.text import pretrained
from schemas.text.hub import ModelRepository
from schemas.text.tokenizer import Tokenizer, create_tokenizer
from schemas.text.vocabulary import Vocabulary
from trainer.config import Config
from trainer.models.backbone import Backbone
from trainer.models.registry import ModelSpec, get_model_spec

MAX_CONTEXT_LENGTH = 8192  # bounds one prompt's KV cache, and the quadratic time of its attention
_MAX_CHAT_SCORED_TOKENS = 2048  # A scored response attends to the whole context in one pass.
_LIBRARIES = ("glimpse", "tensorflow", "tensorflow-text", "keras", "sentencepiece", "numpy")


class ModelSource(abc.ABC):
    """Describes a model and loads its weights. Only `load_network` reads them."""

    vocabulary: Vocabulary

    @property
    @abc.abstractmethod
    def name(self) -> str:
        """The absolute directory or the Hub id."""

    @property
    @abc.abstractmethod
    def preset(self) -> str: ...

    @property
    @abc.abstractmethod
    def config(self) -> Config: ...

    @property
    @abc.abstractmethod
    def preprocessing_config(self) -> Manifest:
        """The tokenization and truncation settings."""

    @property
    @abc.abstractmethod
    def base_repository(self) -> ModelRepository | None:
        """The files of the pretrained model, or None for a model that was trained from scratch."""

    @abc.abstractmethod
    def load_network(self, checkpoint: str) -> tuple[Backbone, int]:
        """Returns the backbone for inference, and the training step of its weights."""

    @abc.abstractmethod
    def _get_provenance_fields(self, step: int) -> dict[str, Any]:
        """Returns the fields of `ExportMetadata` that describe the origin of the weights."""

    @property
    def model_spec(self) -> ModelSpec:
        return get_model_spec(self.vocabulary)

    @property
    def is_decoder_only(self) -> bool:
        return pretrained.get_model_type_spec(self.vocabulary).is_decoder_only

    @property
    def glimpse_length(self) -> int:
        """The glimpse length K, or 0 for a model that is trained on whole responses."""
        return self.preprocessing_config.glimpse_length if self.config.task.glimpses else 0

    @functools.cached_property
    def tokenizer(self) -> Tokenizer:
        return create_tokenizer(self.vocabulary)

    @functools.cached_property
    def inference_config(self) -> Manifest:
        """`preprocessing_config` for inference. It has a `context_length` only if that replaces the shards' limits.

        A chat model was pretrained on long conversations, whereas other models know only their shards' lengths.
        """
        manifest = self.preprocessing_config
        if not (self.is_decoder_only and manifest.context_length):
            return copy.replace(manifest, context_length=0)
        length = min(
            self.vocabulary.context_length or manifest.context_length,
            max(MAX_CONTEXT_LENGTH, manifest.max_prompt_tokens),
        )
        return copy.replace(
            manifest, context_length=length, history=length, max_prompt_tokens=length, max_response_tokens=length - 1
        )

    @property
    def max_scored_tokens(self) -> int:
        return self.config.network.length_limit or max(
            MAX_SCORED_TOKENS,
            self.preprocessing_config.max_response_tokens,
            min(self.inference_config.context_length // 2, _MAX_CHAT_SCORED_TOKENS),
        )

    def build_export_metadata(self, step: int, parameter_count: int, decoding: dict[str, Any]) -> ExportMetadata:
        """Returns the export metadata for the weights at `step`."""
        return ExportMetadata(
            preset=self.preset,
            step=step,
            language=self.preprocessing_config.language,
            decoding=decoding,
            parameters=parameter_count,
            max_scored_tokens=self.max_scored_tokens,
            takes_system=self.is_decoder_only or self.preprocessing_config.has_system_prompts,
            model_type=self.vocabulary.model_type,
            context_length=self.inference_config.context_length,
            cache_bytes_per_token=self.config.network.cache_bytes_per_token,
            template_date=self.vocabulary.byte_level.template_date if self.vocabulary.byte_level else "",
            libraries=get_library_versions(),
            **self._get_provenance_fields(step),
        )


@functools.cache
def get_library_versions() -> dict[str, str]:
    """Returns the installed versions. Glimpse's own is absent when it runs from a source checkout."""
    versions = {
        name: distribution.version
        for name in _LIBRARIES
        for distribution in importlib.metadata.distributions(name=name)
    }
    return {"python": platform.python_version(), **versions}
