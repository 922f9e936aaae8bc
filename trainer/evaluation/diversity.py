"""Diversity metrics of a set of replies."""

import collections
from collections.abc import Sequence

from schemas.formats.metrics import DiversityMetrics
from trainer.evaluation.text import split_words


def compute_diversity(replies: Sequence[str]) -> DiversityMetrics:
    counts = collections.Counter(replies)
    [(top_reply, top_count)] = counts.most_common(1)
    word_lists = [split_words(reply) for reply in replies]
    return DiversityMetrics(
        distinct_1=_compute_distinct_n(word_lists, 1),
        distinct_2=_compute_distinct_n(word_lists, 2),
        distinct_replies=len(counts),
        commonest_reply=top_reply,
        commonest_share=top_count / len(replies),
    )


def _compute_distinct_n(word_lists: Sequence[Sequence[str]], n: int) -> float | None:
    """Returns the number of unique n-grams divided by the number of words (Li et al. 2015)."""
    word_count = sum(map(len, word_lists))
    unique_ngrams = {tuple(words[start : start + n]) for words in word_lists for start in range(len(words) - n + 1)}
    return len(unique_ngrams) / word_count if word_count else None
