"""Applies the registered filters to a batch."""

import numpy as np
import pyarrow as pa

from pipelines.mining.batch_masking import BatchMasker
from pipelines.mining.cleaning import clean_texts
from pipelines.mining.filters import pair_limits, registry
from pipelines.mining.filters.base import (
    Filter,
    FilterBatch,
    PairBuilder,
    PairFilter,
    SensitiveTurnFilter,
    TextFilter,
    TurnFilter,
)
from pipelines.mining.settings import MiningSettings
from pipelines.sources.kernels import nullify_empty, replace_rows, to_mask


def apply_filters(batch: FilterBatch, masker: BatchMasker, build_pairs: PairBuilder) -> None:
    """Runs every filter. PII masking and the text filters process only the turns that would otherwise be in a pair."""
    for filter_ in registry.FILTERS:
        if isinstance(filter_, SensitiveTurnFilter):
            _apply_filter(filter_, batch)
    _rewrite_texts(batch)
    for filter_ in registry.FILTERS:
        if not isinstance(filter_, SensitiveTurnFilter | TextFilter | PairFilter):
            _apply_filter(filter_, batch)
    is_paired = batch.flag_paired_turns()
    masker.mask_turns(is_paired)
    _drop_by_text(batch, is_paired)
    _apply_filter(pair_limits.FILTER, batch)  # Again, because text filters drop prompts and masking changes lengths.
    for filter_ in registry.FILTERS:
        if isinstance(filter_, PairFilter):
            _apply_filter(filter_, batch, build_pairs)


def run_text_filters(texts: pa.Array, settings: MiningSettings, curated: bool) -> dict[str, np.ndarray]:
    """Returns the indices of the texts to drop, by reason. A filter does not see texts that an earlier one dropped."""
    dropped_indices, indices = {}, np.arange(len(texts))
    for filter_ in registry.FILTERS:
        if isinstance(filter_, TextFilter) and len(texts) and not settings.keep.issuperset(filter_.reasons):
            is_kept = np.ones(len(texts), bool)
            filter_batch = (curated and filter_.filter_curated_batch) or filter_.filter_batch
            for reason, mask in filter_batch(texts, settings):
                if reason not in settings.keep and mask.any():
                    dropped_indices[reason], is_kept = indices[mask & is_kept], is_kept & ~mask
            if not is_kept.all():
                indices, texts = indices[is_kept], texts.filter(is_kept)
    return dropped_indices


def _apply_filter(filter_: Filter[...], batch: FilterBatch, *arguments: PairBuilder) -> None:
    drop = batch.drop_turns if isinstance(filter_, TurnFilter) else batch.drop_responses
    for reason, mask in filter_.filter_batch(batch, *arguments):
        if isinstance(filter_, SensitiveTurnFilter | PairFilter):
            batch.can_be_sampled &= ~mask
        if reason not in batch.settings.keep:
            drop(reason, mask)


def _rewrite_texts(batch: FilterBatch) -> None:
    """Applies --rewrite before masking and the remaining filters, so that they also check its results."""
    if not (function := batch.settings.rewrite):
        return

    def rewrite_rows(texts: pa.Array, mask: np.ndarray) -> pa.Array:
        new_texts = function.rewrite_texts(texts.filter(mask).to_pylist())
        return replace_rows(texts, mask, clean_texts(new_texts, batch.curated))

    batch.set_texts(rewrite_rows(batch.texts, batch.is_usable & (batch.lengths > 0)))
    batch.can_be_sampled &= batch.lengths > 0
    batch.system_prompts = nullify_empty(rewrite_rows(batch.system_prompts, to_mask(batch.system_prompts.is_valid())))


def _drop_by_text(batch: FilterBatch, is_paired: np.ndarray) -> None:
    """Filters the paired turns and their system prompts. A dropped system prompt drops its whole conversation."""
    rows = np.flatnonzero(is_paired)
    with_system = np.intersect1d(batch.conversation_indices[rows], np.flatnonzero(batch.system_prompts.is_valid()))
    texts = pa.concat_arrays([batch.texts.take(rows), batch.system_prompts.take(with_system)])
    for reason, indices in run_text_filters(texts, batch.settings, batch.curated).items():
        mask = is_paired & np.isin(batch.conversation_indices, with_system[indices[indices >= len(rows)] - len(rows)])
        mask[rows[indices[indices < len(rows)]]] = True
        batch.clear_response_reasons(mask)  # A prompt is counted under `reason` too, since it loses its responses.
        batch.drop_turns(reason, mask)
        batch.can_be_sampled &= ~mask
