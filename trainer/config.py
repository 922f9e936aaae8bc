"""The typed config of a job. `--set FIELD=VALUE` addresses every field by its name, without the section."""

import copy
from collections.abc import Sequence
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import asdict

from schemas.formats.manifest import Manifest
from schemas.formats.trainer_state import Monitor
from schemas.support.errors import UserError

PositiveInt = Annotated[int, Meta(gt=0)]
NonNegativeInt = Annotated[int, Meta(ge=0)]
Fraction = Annotated[float, Meta(ge=0, lt=1)]
PositiveFloat = Annotated[float, Meta(gt=0)]
NonNegativeFloat = Annotated[float, Meta(ge=0, le=1e9)]


class ModelConfig(Struct, frozen=True, kw_only=True, tag_field="family"):
    """The hyperparameters of a backbone. Each architecture has a subclass, whose `tag` is stored as `family`."""

    embedding_size: PositiveInt
    dropout: Fraction = 0.0

    @property
    def length_limit(self) -> int | None:
        """The maximum prompt and response length, excluding EOS, or None if the architecture has no fixed length."""
        return None

    @property
    def supports_packing(self) -> bool:
        """Whether the backbone supports sequence packing (several examples in a row), which XLA training requires."""
        return False

    @property
    def supports_gradient_checkpointing(self) -> bool:
        """Whether the backbone can recompute its activations in the backward pass."""
        return False

    @property
    def cache_bytes_per_token(self) -> int:
        """The size of the float32 KV cache, which limits inference batches; 0 if it is too small to matter."""
        return 0

    def build(self, vocabulary_size: int, task: "TaskConfig") -> Any:
        """Returns a new `Backbone` of this architecture."""
        raise NotImplementedError


class TaskConfig(Struct, frozen=True, kw_only=True):
    """The training objective."""

    glimpses: bool = False  # train on glimpses, with the shards' glimpse length K
    prompt_free: bool = False  # model P(response), with the prompts removed
    unit: Literal["any", "subword", "word", "char"] = "any"  # the tokenizer unit that the shards must have


class TrainingConfig(Struct, frozen=True, kw_only=True):
    """The optimization hyperparameters and the initial weights."""

    batch_size: PositiveInt = 64  # the mean record count of a batch, summed over all devices
    accumulation_steps: PositiveInt = 1  # gradient accumulation: the batch count of one optimizer step
    tokens_at_once: NonNegativeInt = 0  # the token limit of a micro-batch on one device, to save memory; 0 for no limit
    optimizer: Literal["adam", "adamw", "maxprop"] = "adam"  # adamw is another name for adam; see weight_decay
    learning_rate: NonNegativeFloat = 1e-3
    warmup_steps: NonNegativeInt = 0
    decay: Literal["none", "inverse_sqrt", "linear", "cosine"] = "none"
    # The step at which inverse_sqrt starts, or at which linear and cosine reach 0. For those two, 0 is the last step.
    decay_steps: NonNegativeInt = 10_000
    clip_norm: NonNegativeFloat = 5.0  # the maximum global gradient norm; 0 disables clipping
    l2: NonNegativeFloat = 0.0
    weight_decay: NonNegativeFloat = 0.0  # decoupled from the gradient, as in AdamW; not applied to norms or biases
    averaging: Fraction = 0.0  # weight averaging over about this final fraction of the steps; 0 disables it
    precision: Literal["auto", "float32", "mixed_bfloat16", "mixed_float16"] = "auto"
    xla: Literal["auto", "on", "off"] = "auto"  # XLA compilation; auto enables it for a Transformer on a GPU
    # Recomputes each layer's activations in the backward pass, to save memory; auto does so above 1e9 parameters.
    gradient_checkpointing: Literal["auto", "on", "off"] = "auto"
    validation_steps: NonNegativeInt = 1000  # the validation interval, capped at one epoch; 0 for once an epoch
    validation_pairs: PositiveInt = 4000  # the maximum pair count of a validation
    monitor: Literal["auto", Monitor] = "auto"  # the loss that selects the best checkpoint and stops the run
    patience: PositiveInt = 5  # early stopping: stop after this many validations without improvement
    seed: Annotated[int, Meta(ge=0, lt=2**31)] = 0
    pretrained: str = ""  # the base model: a hub id, a directory, or "auto" for the one that the shards name
    lora_rank: Annotated[int, Meta(ge=0, le=1024)] = 0  # the rank of LoRA adapters; 0 trains all weights
    lora_alpha: NonNegativeFloat = 0.0  # the adapters are scaled by lora_alpha / lora_rank; 0 for a scale of 1
    lora_targets: str = ""  # comma-separated projection names, as in the transformers library; empty for all

    @property
    def lora_scale(self) -> float:
        return self.lora_alpha / self.lora_rank if self.lora_alpha and self.lora_rank else 1.0

    @property
    def lora_target_names(self) -> list[str]:
        return self.lora_targets.replace(",", " ").split()

    @property
    def decays_to_zero(self) -> bool:
        return self.decay in ("linear", "cosine")


class Config(Struct, frozen=True):
    """The complete config of a job, as stored in job.json."""

    network: ModelConfig
    task: TaskConfig
    training: TrainingConfig

    def get_fields(self) -> dict[str, Any]:
        return {name: value for section in asdict(self).values() for name, value in asdict(section).items()}

    def apply_overrides(self, assignments: Sequence[str]) -> "Config":
        """Returns a copy with the `FIELD=VALUE` assignments applied."""
        config = self
        for assignment in assignments:
            name, separator, value = assignment.partition("=")
            if not separator or name not in self.get_fields():
                raise UserError(
                    f"--set {assignment}: expected FIELD=VALUE, where FIELD is one of {', '.join(self.get_fields())}"
                )
            section_name, section = next(
                (key, section) for key, section in asdict(config).items() if name in asdict(section)
            )
            try:
                new_section = msgspec.convert(asdict(section) | {name: value}, type(section), strict=False)
            except msgspec.ValidationError as error:
                raise UserError(f"--set {assignment}: {_describe_expected_value(section, name, error)}") from None
            config = copy.replace(config, **{section_name: new_section})
        return config

    def with_training(self, **fields: Any) -> "Config":
        return copy.replace(self, training=copy.replace(self.training, **fields))

    def with_pretrained(self, pretrained: str) -> "Config":
        return self.with_training(pretrained=pretrained)

    def without_lora(self) -> "Config":
        return self.with_training(lora_rank=0)

    def check_compatibility(self, manifest: Manifest) -> None:
        """Raises UserError if fields conflict with each other or with the shards' `manifest`."""
        if self.training.lora_rank and not self.training.pretrained:
            raise UserError(
                "lora_rank adapts a pretrained model: build the shards with --pretrained, or omit lora_rank"
            )
        if self.training.decay == "inverse_sqrt" and not self.training.decay_steps:
            raise UserError("decay=inverse_sqrt starts at decay_steps, which must be at least 1: --set decay_steps=N")
        if self.task.glimpses and self.network.length_limit:
            raise UserError(
                "ByteNet cannot be a glimpse model: it aligns the response with the prompt position by position, "
                "so its encoder cannot also read the response prefix; remove --set glimpses=true"
            )
        if self.training.xla == "on" and not self.network.supports_packing:
            raise UserError("only the Transformers (llama, t5, transformer) support XLA training: remove --set xla=on")
        if self.training.gradient_checkpointing == "on" and not self.network.supports_gradient_checkpointing:
            raise UserError(
                "gradient_checkpointing=on needs the preset llama with dropout=0: remove one of the settings"
            )
        if self.task.unit not in ("any", manifest.unit):
            raise UserError(
                f"the preset requires {self.task.unit} shards, but these are {manifest.unit} shards; "
                f"build them with --unit {self.task.unit}, or add --set unit={manifest.unit}"
            )
        if self.task.glimpses and not manifest.glimpse_length:
            raise UserError(
                "the preset is a glimpse model, but the shards hold whole pairs only; "
                "build them with --glimpse_length 10, or add --set glimpses=false"
            )


def _describe_expected_value(section: Struct, name: str, error: msgspec.ValidationError) -> str:
    field = next(field for field in msgspec.structs.fields(section) if field.name == name)
    type_info = msgspec.inspect.type_info(field.type)
    if isinstance(type_info, msgspec.inspect.LiteralType):
        return f"choose from {', '.join(map(str, type_info.values))}"
    return str(error).partition(" - at ")[0].replace("Expected", "expected")
