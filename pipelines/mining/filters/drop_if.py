"""Drops the texts for which the user's --drop_if function returns True."""

import numpy as np
import pyarrow as pa

from pipelines.mining.filters.base import DropMasks, TextFilter
from pipelines.mining.settings import MiningSettings


def filter_batch(texts: pa.Array, settings: MiningSettings) -> DropMasks:
    if settings.drop_if:
        yield "user_filter", np.array(settings.drop_if.flag_items(texts.to_pylist(), "text"), bool)


FILTER = TextFilter(filter_batch, reasons=("user_filter",), flags={"user_filter": "--drop_if"})
