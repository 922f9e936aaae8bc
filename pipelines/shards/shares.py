"""Converts --shares, which are fractions of the supervised tokens, to sampling weights."""

import copy
from collections.abc import Sequence

import numpy as np

from pipelines.shards.config import MAX_WEIGHT
from pipelines.shards.inputs import PairDirectory
from schemas.support.errors import UserError


def assign_weights(
    directories: Sequence[PairDirectory], shares: Sequence[float], sizes: Sequence[float]
) -> list[PairDirectory]:
    """Returns `directories` with weights that give each --input its share of the weighted `sizes`.

    The lowest weight is 1, so that no pair is dropped, unless the highest would then exceed MAX_WEIGHT.
    """
    pattern_indices = [directory.pattern_index for directory in directories]
    if set(pattern_indices) != set(range(len(shares))):
        raise UserError(
            f"--shares needs one value per distinct --input: expected {len(set(pattern_indices))}, got {len(shares)}"
        )
    pattern_sizes = np.bincount(pattern_indices, sizes)
    for directory in directories:
        if (share := shares[directory.pattern_index]) and not pattern_sizes[directory.pattern_index]:
            raise UserError(f"{directory.path} has no training pairs within the limits: change --shares {share:g} to 0")
    weights = np.divide(shares, pattern_sizes, out=np.zeros(len(shares)), where=pattern_sizes > 0)
    weights /= max(weights[weights > 0].min(), weights.max() / MAX_WEIGHT)
    return [copy.replace(directory, weight=float(weights[directory.pattern_index])) for directory in directories]
