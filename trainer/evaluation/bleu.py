"""BLEU as Moses's scripts compute it: corpus-level, unsmoothed, and on word tokens regardless of the model's tokens."""

from collections.abc import Sequence

from sacrebleu.metrics import BLEU


def compute_bleu(replies: Sequence[str], references: Sequence[str]) -> float:
    """Returns a score from 0 to 100."""
    # `force` disables a warning about replies that end in " .", which is valid model output.
    return BLEU(tokenize="13a", smooth_method="none", force=True).corpus_score(replies, [references]).score
