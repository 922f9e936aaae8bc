"""N-choose-K accuracy (Shao et al., section 5.1): how often the true response ranks in the top K of N candidates."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from schemas.formats.metrics import Accuracy
from trainer.evaluation.trials import Block

_N_VALUES = (2, 10, 50)
_TIE_TOLERANCE = 1e-3  # in float32, the score of one text varies slightly with the rest of its batch
_Z_95 = 1.959964  # the normal quantile of a two-sided 95% confidence interval

# prompts [n], responses [n], system prompts [n] -> log P [n]
type ScoreFunction = Callable[[Sequence[str], Sequence[str], Sequence[str]], np.ndarray]


def score_block(block: Block, score_fn: ScoreFunction, marginal_fn: ScoreFunction | None) -> dict[str, np.ndarray]:
    """Returns a matrix [prompts, responses] for each score of section 5.2, with the true pairs on the diagonal."""
    prompts, block_size = block.prompts + block.random_prompts, len(block.responses)
    system_prompts = block.system_prompts + [""] * len(block.random_prompts)
    log_probs = score_fn(
        [prompt for prompt in prompts for _ in range(block_size)],
        block.responses * len(prompts),
        [system for system in system_prompts for _ in range(block_size)],
    )
    raw_scores, random_prompt_scores = np.split(log_probs.reshape(-1, block_size), [block_size])
    matrices = {"raw": raw_scores}
    if marginal_fn:
        matrices["marginal"] = raw_scores - marginal_fn([""] * block_size, block.responses, [""] * block_size)
    return matrices | {"random_prompts": raw_scores - np.logaddexp.reduce(random_prompt_scores, axis=0)}


def compute_accuracies(score_matrices: Sequence[np.ndarray], k_values: Sequence[int]) -> list[Accuracy]:
    """`score_matrices` has one matrix per block. Values of N above the block size are skipped."""
    scores = np.stack(score_matrices)  # [blocks, prompts, responses]
    block_size = scores.shape[2]
    margins = (scores - np.diagonal(scores, axis1=1, axis2=2)[:, :, None]).reshape(-1, block_size)
    ranks = (margins > _TIE_TOLERANCE).sum(axis=1)  # zero-based
    tie_counts = (np.abs(margins) <= _TIE_TOLERANCE).sum(axis=1)  # including the true response

    results = []
    for n, k in ((n, k) for k in k_values for n in _N_VALUES if k < n <= block_size):
        # Ties are broken uniformly at random, so a trial's accuracy is the mean over its tied ranks.
        probabilities = [_compute_top_k_probability(rank, block_size, n, k) for rank in range(block_size)]
        prefix_sums = np.cumsum([0, *probabilities])
        accuracy = float(np.mean((prefix_sums[ranks + tie_counts] - prefix_sums[ranks]) / tie_counts))
        results.append(Accuracy(n, k, k / n, accuracy, *compute_wilson_interval(accuracy, len(margins))))
    return results


def _compute_top_k_probability(rank: int, block_size: int, n: int, k: int) -> float:
    """Returns the probability that fewer than `k` of `n - 1` random distractors outscore the response at `rank`.

    This hypergeometric expectation needs no more model calls than one sample of distractors, and has lower variance.
    """
    lower_count = block_size - 1 - rank
    subset_count = sum(math.comb(rank, count) * math.comb(lower_count, n - 1 - count) for count in range(k))
    return subset_count / math.comb(block_size - 1, n - 1)


def compute_wilson_interval(proportion: float, trial_count: int) -> tuple[float, float]:
    """Returns the 95% Wilson score interval."""
    correction = _Z_95**2 / trial_count
    center = (proportion + correction / 2) / (1 + correction)
    half_width = math.sqrt(correction * max(proportion * (1 - proportion), 0) + correction**2 / 4) / (1 + correction)
    return max(center - half_width, 0.0), min(center + half_width, 1.0)
