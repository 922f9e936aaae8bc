"""Drops responses that have the same author and role as their prompt, except accepted answers."""

from pipelines.mining.filters.base import DropMasks, FilterBatch, ResponseFilter
from pipelines.sources.kernels import to_mask


def filter_batch(batch: FilterBatch) -> DropMasks:
    yield "self_reply", batch.flag_same_speaker(batch.prompt_rows) & ~to_mask(batch.turns["accepted"])


FILTER = ResponseFilter(filter_batch, reasons=("self_reply",))
