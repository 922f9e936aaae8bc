"""The limits on an inference batch, which bound its memory.

The same rule runs in Python and inside an exported graph, where the settings are tensors. `ops` is the module that
provides `maximum`, `minimum` and `where`: `numpy` or `tensorflow`.
"""

import functools
import math
from collections.abc import Collection, Mapping
from fractions import Fraction
from types import ModuleType
from typing import Any

import numpy as np

from schemas.formats.export import ExportMetadata
from schemas.text.conversation import TURN_SEPARATOR
from trainer.decoding.methods import METHODS
from trainer.decoding.settings import GenerationConfig

_MAX_BATCH_TOKENS = 1 << 15  # for the prompts, and separately for all their beams and candidates
_MAX_BATCH_SIZE, _MAX_SCORING_BATCH_SIZE = 32, 128
_SCORING_ROW_TOKENS = 128  # typical of a prompt and its response
_MEMORY_BUDGET_BYTES = 9 * 10**9  # for a chat model's weights and KV caches, so that the process needs about 10 GB
_CACHE_COPY_COUNT = 3  # at the peak, because the graph copies a cache to extend or gather it
_MIN_CACHE_BYTES = 5 * 10**8  # for a model whose weights leave less of the budget
_MAX_DELIMITER_TOKENS = 16  # per turn

# For each stage of decoding, the settings whose product is the number of tokens that one prompt keeps in memory.
_TOKEN_COUNT_FACTORS = (
    ("max_tokens",),
    ("max_tokens", "beam_width"),
    ("max_tokens", "n_best"),
    ("max_tokens", "num_random_prompts"),
    ("segment_beams", "samples_per_beam"),
    ("segment_beams", "segment_length", "num_random_prompts"),
)


def estimate_peak_tokens(config: GenerationConfig, setting_names: Collection[str], ops: ModuleType = np) -> Any:
    """Returns the peak number of tokens in memory for one prompt, for a method that reads `setting_names`."""
    return functools.reduce(ops.maximum, _count_stage_tokens(config, setting_names))


def get_peak_token_limit(default_config: GenerationConfig, setting_names: Collection[str]) -> int:
    """Returns the largest `estimate_peak_tokens` allowed for a request. The model's defaults are always allowed."""
    return max(_MAX_BATCH_TOKENS, int(estimate_peak_tokens(default_config, setting_names)))


def estimate_prompt_tokens(byte_count: Any, turn_count: Any, max_prompt_tokens: int, ops: ModuleType = np) -> Any:
    """Returns an upper bound that needs no tokenizer, since a token has at least one byte."""
    return ops.minimum(byte_count + _MAX_DELIMITER_TOKENS * turn_count, max_prompt_tokens)


def _estimate_row_tokens(metadata: ExportMetadata, row: Mapping[str, Any]) -> int:
    """Returns `estimate_prompt_tokens` for the `prompt` and `system` of `row`, or 0 for a format 1 export."""
    if not (preprocessing_config := metadata.preprocessing_config):
        return 0
    byte_count = len((row["prompt"] + (row.get("system") or preprocessing_config.system)).encode(errors="replace"))
    turn_count = row["prompt"].count(TURN_SEPARATOR) + 1
    return int(
        estimate_prompt_tokens(
            byte_count, turn_count, metadata.context_length or preprocessing_config.max_prompt_tokens
        )
    )


def get_scoring_batch_size(metadata: ExportMetadata) -> int:
    return min(max(_get_cache_token_limit(metadata) // _SCORING_ROW_TOKENS, 1), _MAX_SCORING_BATCH_SIZE)


def get_max_batch_size(
    metadata: ExportMetadata,
    config: GenerationConfig,
    setting_names: Collection[str],
    prompt_tokens: Any,
    ops: ModuleType = np,
) -> Any:
    """Returns how many prompts of `prompt_tokens` may share a generation batch."""
    batch_size = _get_row_capacity(metadata, config, setting_names, prompt_tokens, ops)
    # Above half the context, a long prompt lowers `max_tokens`, which its whole batch would share.
    if metadata.context_length:
        batch_size = ops.where(config.max_tokens > metadata.context_length // 2, 1, batch_size)
    return batch_size


def get_row_batch_size(metadata: ExportMetadata, method: str, config: GenerationConfig, row: Mapping[str, Any]) -> int:
    """Returns the size of the largest batch that may contain `row`."""
    prompt_tokens = _estimate_row_tokens(metadata, row)
    return int(get_max_batch_size(metadata, config, METHODS[method].setting_names, prompt_tokens))


def estimate_row_load(
    metadata: ExportMetadata, method: str, config: GenerationConfig, row: Mapping[str, Any]
) -> Fraction:
    """Returns the fraction of a full batch's memory that `row` may need."""
    prompt_tokens = _estimate_row_tokens(metadata, row)
    return Fraction(1, int(_get_row_capacity(metadata, config, METHODS[method].setting_names, prompt_tokens, np)))


def _get_row_capacity(
    metadata: ExportMetadata,
    config: GenerationConfig,
    setting_names: Collection[str],
    prompt_tokens: Any,
    ops: ModuleType,
) -> Any:
    """Returns how many prompts of `prompt_tokens` fit in a batch's memory, and at least 1."""
    peak_tokens = ops.maximum(estimate_peak_tokens(config, setting_names, ops), prompt_tokens)
    cached_tokens = prompt_tokens + sum(_count_stage_tokens(config, setting_names))
    row_count = ops.minimum(_MAX_BATCH_TOKENS // peak_tokens, _get_cache_token_limit(metadata) // cached_tokens)
    return ops.minimum(ops.maximum(row_count, 1), _MAX_BATCH_SIZE)


def _count_stage_tokens(config: GenerationConfig, setting_names: Collection[str]) -> list[Any]:
    stages = [factors for factors in _TOKEN_COUNT_FACTORS if all(name in setting_names for name in factors)]
    return [math.prod(getattr(config, name) for name in stage) for stage in stages]


def _get_cache_token_limit(metadata: ExportMetadata) -> int:
    """Returns how many tokens a batch's KV caches may hold."""
    if not metadata.cache_bytes_per_token:
        return np.iinfo(np.int32).max
    free_bytes = _MEMORY_BUDGET_BYTES - (metadata.parameters or 0) * np.dtype("float32").itemsize
    return max(free_bytes // _CACHE_COPY_COUNT, _MIN_CACHE_BYTES) // metadata.cache_bytes_per_token
