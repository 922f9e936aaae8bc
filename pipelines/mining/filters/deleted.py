"""Drops turns that their author or a moderator deleted. This runs first, so that deletion is the reason reported."""

from pipelines.mining.filters.base import DropMasks, FilterBatch, SensitiveTurnFilter
from pipelines.sources.base import DELETION_REASONS


def filter_batch(batch: FilterBatch) -> DropMasks:
    return [(reason, mask) for reason in DELETION_REASONS if (mask := batch.source_drop_masks.get(reason)) is not None]


FILTER = SensitiveTurnFilter(filter_batch, reasons=DELETION_REASONS)
