"""Perplexity and bits per character. Both include each response's EOS token."""

import itertools
from collections.abc import Sequence

import numpy as np

from schemas.formats.metrics import LikelihoodMetrics
from schemas.formats.trainer_state import compute_perplexity
from trainer.inference.likelihood import compute_bits_per_character


def compute_likelihood(
    log_probs: np.ndarray, token_counts: np.ndarray, responses: Sequence[str], is_in_vocabulary: np.ndarray
) -> LikelihoodMetrics:
    """All arguments have shape [responses]. `log_probs` include EOS, and `token_counts` exclude it.

    Bits per character cover only the responses where `is_in_vocabulary` is true, because the probability of the
    unknown token does not account for the characters of the word that it replaces.
    """
    texts = list(itertools.compress(responses, is_in_vocabulary))
    return LikelihoodMetrics(
        compute_perplexity(-log_probs.sum() / (token_counts + 1).sum()),
        compute_bits_per_character(-log_probs[is_in_vocabulary].sum(), texts) if texts else None,
    )
