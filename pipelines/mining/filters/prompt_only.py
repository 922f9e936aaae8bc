"""Drops responses for which the source set `Turn.prompt_only`. The source declares these reasons."""

from pipelines.mining.conversation_batch import split_into_masks
from pipelines.mining.filters.base import DropMasks, FilterBatch, ResponseFilter


def filter_batch(batch: FilterBatch) -> DropMasks:
    return sorted(split_into_masks(batch.turns["prompt_only"]).items())


FILTER = ResponseFilter(filter_batch, reasons=())
