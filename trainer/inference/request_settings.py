"""Validates one request's generation settings, and merges them with the model's defaults."""

import copy
from collections.abc import Mapping
from typing import Any

from schemas.formats.export import ExportMetadata
from schemas.support import settings
from schemas.support.errors import UserError
from trainer.decoding.methods import METHODS
from trainer.decoding.settings import MIN_TOP_P, SEGMENT_ALIASES, GenerationConfig, expand_paper_defaults
from trainer.inference import batching


def get_default_config(metadata: ExportMetadata) -> GenerationConfig:
    return GenerationConfig(
        **{
            name: metadata.decoding[name]
            for name in settings.get_setting_names(GenerationConfig)
            if name in metadata.decoding
        }
    )


def validate_overrides(metadata: ExportMetadata, method: str, overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Returns `overrides` with aliases and `paper` expanded. Raises UserError for a setting that `method` ignores."""
    setting_names = METHODS[method].setting_names
    if type(overrides.get("max_tokens")) is int:
        limit = metadata.context_length or get_default_config(metadata).max_tokens
        overrides = {**overrides, "max_tokens": min(overrides["max_tokens"], limit)}
    overrides = settings.validate_fields(
        GenerationConfig, {name: value for name, value in overrides.items() if value is not None}
    )
    for alias, name in SEGMENT_ALIASES.items():
        if (
            alias in overrides
            and name in setting_names
            and overrides.setdefault(name, overrides[alias]) != overrides.pop(alias)
        ):
            raise UserError(f"{alias} is an alias of {name} for the method {method}: set only one of them")
    if overrides.get("paper") and "segment_beams" not in setting_names:
        raise UserError(f"the method {method} does not support paper, which applies only to segment sampling")

    overrides = {name: value for name, value in expand_paper_defaults(overrides).items() if name != "paper"}
    for name, value in overrides.items():
        if name not in setting_names:
            raise UserError(f"the method {method} does not support {name}; it supports {', '.join(setting_names)}")
        # A graph from before format 3 has none of these settings, whose defaults have no effect.
        is_missing = name in METHODS[method].other_setting_names and "min_p" not in metadata.decoding
        if is_missing and value != getattr(GenerationConfig, name):
            raise UserError(f"this export's {method} does not support {name}: export the job again")
        if name in ("top_p", "segment_top_p"):  # The graphs of those exports also need a positive value.
            overrides[name] = max(value, MIN_TOP_P)
    return overrides


def resolve_config(metadata: ExportMetadata, method: str, overrides: Mapping[str, Any]) -> GenerationConfig:
    default_config, setting_names = get_default_config(metadata), METHODS[method].setting_names
    overrides = validate_overrides(metadata, method, overrides)
    config = copy.replace(default_config, **overrides)
    token_limit = batching.get_peak_token_limit(default_config, setting_names)
    if (token_count := batching.estimate_peak_tokens(config, setting_names)) > token_limit:
        raise UserError(
            f"{', '.join(overrides)} would need {token_count:,} tokens in memory per prompt, and the limit is "
            f"{token_limit:,}: use lower values"
        )
    return config


def check_pool_size(pool_size: int, num_random_prompts: int | None) -> None:
    assert num_random_prompts is not None  # Loading applies the model's defaults.
    if pool_size <= num_random_prompts:
        raise UserError(
            f"sampling {num_random_prompts} random prompts other than the input requires {num_random_prompts + 1} "
            f"distinct prompts, but there are {pool_size}: extend --random_prompts, or lower --num_random_prompts"
        )
