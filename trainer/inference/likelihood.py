"""Bits per character, a likelihood metric that is comparable across tokenizers."""

import math
from collections.abc import Iterable


def compute_bits_per_character(total_nats: float, responses: Iterable[str]) -> float:
    """`total_nats` is the summed loss of `responses`. Each response's EOS token counts as one character."""
    return float(total_nats) / math.log(2) / sum(len(response) + 1 for response in responses)
