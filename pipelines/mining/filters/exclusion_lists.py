"""Drops the turns and conversations that --exclude_authors and --exclude_ids list."""

import pyarrow as pa

from pipelines.mining.filters.base import DropMasks, FilterBatch, SensitiveTurnFilter
from pipelines.sources.kernels import map_distinct, to_mask


def filter_batch(batch: FilterBatch) -> DropMasks:
    if authors := batch.settings.exclude_authors:
        is_listed = map_distinct(batch.turns["author"], lambda author: author.lower() in authors, pa.bool_())
        yield "excluded_author", to_mask(is_listed)
    if ids := batch.settings.exclude_ids:
        is_listed_conversation, is_listed_turn = (
            to_mask(map_distinct(table["id"], ids.__contains__, pa.bool_()))
            for table in (batch.conversations, batch.turns)
        )
        yield "excluded_id", is_listed_conversation[batch.conversation_indices] | is_listed_turn


FILTER = SensitiveTurnFilter(filter_batch, reasons=("excluded_author", "excluded_id"))
