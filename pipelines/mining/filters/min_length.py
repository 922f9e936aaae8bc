"""Drops turns that are empty, consist only of URLs, or are shorter than --min_chars."""

from pipelines.mining.filters.base import DropMasks, FilterBatch, TurnFilter
from pipelines.sources.kernels import match_pattern


def filter_batch(batch: FilterBatch) -> DropMasks:
    yield "empty", batch.lengths == 0
    if not batch.curated:
        yield "only_a_link", match_pattern(batch.texts, r"^(?:[(<]?(?:https?://|www\.)\S+\s*)+$")
    yield "too_short", batch.lengths < batch.settings.min_chars


FILTER = TurnFilter(filter_batch, reasons=("empty", "only_a_link", "too_short"))
