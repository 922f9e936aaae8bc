"""Derives the default token limits of scraped inputs from the lengths of their pairs."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from schemas.text.vocabulary import Unit

_CHARACTERS_PER_TOKEN = 4  # Typical of English subwords, so that every unit keeps about the same amount of text.


class LengthLimitPolicy(NamedTuple):
    """Doubles `minimum` until it covers the `quantile` of every input's lengths, or reaches `maximum`."""

    quantile: float
    minimum: int
    maximum: int

    def compute_limit(self, lengths_by_input: Sequence[np.ndarray]) -> int:
        target = max(
            (np.quantile(lengths, self.quantile, method="inverted_cdf") for lengths in lengths_by_input), default=0
        )
        limit = self.minimum
        while limit < min(target, self.maximum):
            limit *= 2
        return limit


def get_limit_policies(unit: Unit, history: int) -> tuple[LengthLimitPolicy, LengthLimitPolicy]:
    """Returns the policies for prompts and responses. A long prompt is truncated, but a long response drops its pair.

    The maximum is 512 tokens because T5 was pretrained on that length, and because attention memory and the size of a
    response's glimpses grow quadratically with length.
    """
    scale = _CHARACTERS_PER_TOKEN if unit == "char" else 1
    prompt_scale = scale * (2 if history else 1)
    return (
        LengthLimitPolicy(0.9, 64 * prompt_scale, 256 * prompt_scale),
        LengthLimitPolicy(0.99, 128 * scale, 512 * scale),
    )
