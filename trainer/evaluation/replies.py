"""Combines the metrics of one decoding method's replies, or of the reference responses."""

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from schemas.formats.metrics import ReplyMetrics
from trainer.decoding import repetition
from trainer.evaluation.bleu import compute_bleu
from trainer.evaluation.diversity import compute_diversity
from trainer.evaluation.length import compute_length_metrics
from trainer.evaluation.text import Pair, contains_any


def compute_reply_metrics(outputs: Sequence[dict[str, Any]], pairs: Sequence[Pair]) -> ReplyMetrics:
    """`outputs` is the result of `Model.decode` for the prompts of `pairs`."""
    texts, models = [row["response"] for row in outputs], [row["model"] for row in outputs if "model" in row]
    return copy.replace(
        _compute_text_metrics(texts, pairs),
        bleu=compute_bleu(texts, [pair.response for pair in pairs]),
        baseline_share=models.count("baseline") / len(models) if models else None,
    )


def compute_reference_metrics(pairs: Sequence[Pair]) -> ReplyMetrics:
    return _compute_text_metrics([pair.response for pair in pairs], pairs)


def _compute_text_metrics(texts: Sequence[str], pairs: Sequence[Pair]) -> ReplyMetrics:
    replies = tf.constant(texts, tf.string)
    prompts = tf.constant([pair.strip_history().prompt for pair in pairs], tf.string)
    matches = [contains_any(text, pair.expected) for text, pair in zip(texts, pairs, strict=True) if pair.expected]
    return ReplyMetrics(
        None,
        compute_length_metrics(texts),
        compute_diversity(texts),
        repeating_share=float(np.mean(repetition.count_repetitions(replies) > 0)),
        copying_share=float(np.mean(repetition.is_restatement(replies, prompts))),
        correct_share=float(np.mean(matches)) if matches else None,
    )
