"""The distribution of reply lengths in characters (Shao et al., figure 2c)."""

from collections.abc import Sequence

import numpy as np

from schemas.formats.metrics import LengthMetrics

_THRESHOLD_STEP = 10
_MIN_LAST_THRESHOLD = 300  # every system has the thresholds up to this value


def compute_length_metrics(replies: Sequence[str]) -> LengthMetrics:
    lengths = np.array([len(reply) for reply in replies])
    thresholds = range(0, max(_MIN_LAST_THRESHOLD, lengths.max()) + _THRESHOLD_STEP, _THRESHOLD_STEP)
    fractions = {threshold: float(np.mean(lengths > threshold)) for threshold in thresholds}
    return LengthMetrics(float(np.mean(lengths)), float(np.median(lengths)), fractions)
