"""Drops responses that have no parent turn, or whose ancestors form a cycle."""

from pipelines.mining.filters.base import DropMasks, FilterBatch, ResponseFilter
from pipelines.sources.conversation_table import MISSING_PARENT, NO_PARENT


def filter_batch(batch: FilterBatch) -> DropMasks:
    yield "starts_conversation", batch.parents == NO_PARENT
    yield "missing_parent", batch.parents == MISSING_PARENT
    yield "cycle", batch.parents[batch.roots] >= 0


FILTER = ResponseFilter(filter_batch, reasons=("starts_conversation", "missing_parent", "cycle"))
