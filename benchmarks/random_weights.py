"""Deterministic random weights, which `benchmarks.lowering` and `benchmarks.gpu` both generate instead of storing."""

import numpy as np


def generate_weight(seed: int, shape: list[int], dtype: str, mean: float, stddev: float) -> np.ndarray:
    return (mean + stddev * np.random.default_rng(seed).standard_normal(shape, np.float32)).astype(dtype)
