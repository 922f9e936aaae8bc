"""Drops responses whose score is below --min_score. A response without a score is kept."""

from pipelines.mining.filters.base import DropMasks, FilterBatch, ResponseFilter


def filter_batch(batch: FilterBatch) -> DropMasks:
    if (min_score := batch.settings.min_score) is not None:
        yield "low_score", batch.scores < min_score


FILTER = ResponseFilter(filter_batch, reasons=("low_score",))
