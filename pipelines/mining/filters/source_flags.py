"""Drops turns for which the source set `Turn.drop` or `Conversation.drop`. The source declares these reasons."""

from pipelines.mining.filters.base import DropMasks, FilterBatch, SensitiveTurnFilter


def filter_batch(batch: FilterBatch) -> DropMasks:
    return sorted(batch.source_drop_masks.items())


FILTER = SensitiveTurnFilter(filter_batch, reasons=())
