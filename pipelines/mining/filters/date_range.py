"""Drops responses that were written before --since or after --until, or whose time is unknown."""

import numpy as np

from pipelines.mining.filters.base import DropMasks, FilterBatch, ResponseFilter


def filter_batch(batch: FilterBatch) -> DropMasks:
    if batch.settings.since or batch.settings.until:
        start, end = batch.settings.compute_time_range()
        times = batch.turns["created_at"].to_numpy(zero_copy_only=False)
        yield "undated", np.isnan(times)
        yield "too_early", times < start
        yield "too_late", times >= end


FILTER = ResponseFilter(
    filter_batch,
    reasons=("undated", "too_early", "too_late"),
    flags={"undated": "--since and --until", "too_early": "--since", "too_late": "--until"},
)
