"""What the exporters share: a model whose weights map to those of a pretrained model, and that model's files."""

import copy
import dataclasses
import functools
from typing import Any

from schemas.formats import model_card
from schemas.formats.export import ExportMetadata
from schemas.support.errors import UserError
from schemas.text.hub import ModelRepository
from trainer.jobs.source import ModelSource
from trainer.models.backbone import Backbone
from trainer.models.builder import is_output_bias
from trainer.models.registry import PretrainedModelSpec, get_pretrained_spec
from trainer.models.weight_mapping import WeightMapping

# The default sampling settings for engines without segment sampling.
TEMPERATURE, TOP_P = 0.7, 0.9


@dataclasses.dataclass(frozen=True)
class ExportableModel:
    """Construction raises UserError if the base model's architecture cannot represent `network`."""

    source: ModelSource
    network: Backbone  # with LoRA's adapters merged
    metadata: ExportMetadata

    def __post_init__(self) -> None:
        config = self.source.config
        if not config.training.pretrained:
            reason = "it was not fine-tuned from a pretrained model"
        elif self.source.glimpse_length or config.task.prompt_free:
            reason = "it is a glimpse or prompt-free model"
        elif any(is_output_bias(weight) and weight.numpy().any() for weight in self.network.weights):
            reason = "an earlier release trained its output bias"
        else:
            return
        raise UserError(f"{self.source.name} can only be a SavedModel, because {reason}: omit --format")

    @property
    def spec(self) -> PretrainedModelSpec:
        return get_pretrained_spec(self.source.vocabulary)

    @functools.cached_property
    def base_repository(self) -> ModelRepository:
        repository = self.source.base_repository
        assert repository
        return repository

    @property
    def base_model_id(self) -> str | None:
        """The base model's Hub id. It is None for a directory, whose path must not leak into an export."""
        return self.base_repository.name if self.base_repository.revision else None

    @functools.cached_property
    def export_layout(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """The tokenizer files by name, and the token id fields of config.json and generation_config.json."""
        source = self.source
        return self.spec.get_export_layout(self.base_repository, source.vocabulary, source.preprocessing_config.system)

    def get_weight_mappings(self) -> list[WeightMapping]:
        return list(self.spec.get_weight_mappings(self.network, self.source.vocabulary))

    def read_base_config(self) -> dict[str, Any]:
        return self.base_repository.read_json("config.json", dict[str, Any], "a model")

    def render_card(self, library_name: str = "") -> str:
        """Returns the model card. With `library_name`, it starts with the Hub's metadata."""
        card = model_card.render_markdown(copy.replace(self.metadata, decoding={}))  # It has no Glimpse samplers.
        base_model_line = f"base_model: {self.base_model_id}\n" if self.base_model_id else ""
        return f"---\nlibrary_name: {library_name}\n{base_model_line}---\n\n{card}" if library_name else card
