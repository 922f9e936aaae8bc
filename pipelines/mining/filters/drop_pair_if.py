"""Drops the pairs for which the user's --drop_pair_if function returns True."""

import numpy as np

from pipelines.mining.filters.base import DropMasks, FilterBatch, PairBuilder, PairFilter


def filter_batch(batch: FilterBatch, build_pairs: PairBuilder) -> DropMasks:
    if function := batch.settings.drop_pair_if:
        mask = np.zeros(len(batch.turns), bool)
        for _, rows, pairs in build_pairs():
            mask[rows] = function.flag_items(pairs.to_pylist(), "pair")
        yield "user_pair_filter", mask


FILTER = PairFilter(filter_batch, reasons=("user_pair_filter",), flags={"user_pair_filter": "--drop_pair_if"})
