import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from trainer.evaluation import n_choose_k, trials
from trainer.evaluation.text import Pair

PAIRS = [Pair(f"prompt {index}", f"response {index}") for index in range(170)]
PROMPT_POOL = [f"random {index}" for index in range(30)]


def parse_index(text):
    return int(text.split()[1])


def create_score_fn(log_probability):
    return lambda prompts, responses, system_prompts: np.array(list(map(log_probability, prompts, responses)))


def run_trials(score_fn, marginal_fn, k_values=(1, 5)):
    matrices = [
        n_choose_k.score_block(block, score_fn, marginal_fn)
        for block in trials.sample_blocks(PAIRS, 100, PROMPT_POOL, 15, seed=0)
    ]
    return {
        name: n_choose_k.compute_accuracies([matrix[name] for matrix in matrices], k_values) for name in matrices[0]
    }


@pytest.mark.parametrize("noise_scale", [0, 1e-4])
def test_unconditional_model_has_chance_accuracy(noise_scale):
    rng = np.random.default_rng(0)
    unconditional_fn = create_score_fn(lambda prompt, response: -parse_index(response) + noise_scale * rng.random())
    results_by_score = run_trials(unconditional_fn, unconditional_fn)
    assert list(results_by_score) == ["raw", "marginal", "random_prompts"]
    for results in results_by_score.values():
        assert [(result.n, result.k) for result in results] == [(2, 1), (10, 1), (50, 1), (10, 5), (50, 5)]
        assert [result.accuracy for result in results] == pytest.approx([0.5, 0.1, 0.02, 0.5, 0.1])
        assert [result.chance for result in results] == [0.5, 0.1, 0.02, 0.5, 0.1]


def test_normalized_scores_detect_small_preference_for_true_response():
    score_fn = create_score_fn(
        lambda prompt, response: -parse_index(response) + 0.5 * (prompt == f"prompt {parse_index(response)}")
    )
    results_by_score = run_trials(
        score_fn, create_score_fn(lambda prompt, response: -parse_index(response)), k_values=[1]
    )
    assert {name: results[1].accuracy for name, results in results_by_score.items()} == pytest.approx(
        {"raw": 0.1, "marginal": 1, "random_prompts": 1}
    )


def test_random_prompt_score_does_not_underflow():
    block = trials.Block(["one", "other"], ["true"], ["response"], [""])
    score_fn = create_score_fn(lambda prompt, response: {"true": -200, "one": -210, "other": -211}[prompt])
    matrices = n_choose_k.score_block(block, score_fn, None)
    assert {name: matrix.item() for name, matrix in matrices.items()} == pytest.approx(
        {"raw": -200, "random_prompts": 9.686738}
    )


@pytest.mark.parametrize("seed", range(3))
def test_accuracy_matches_exhaustive_enumeration_of_distractors(seed):
    matrix = np.random.default_rng(seed).integers(4, size=(12, 12)).astype(float)
    results = n_choose_k.compute_accuracies([matrix], [1, 3])
    assert [(result.n, result.k) for result in results] == [(2, 1), (10, 1), (10, 3)]
    for result in results:
        trial_accuracies = []
        for row, scores in enumerate(matrix):
            for distractors in itertools.combinations(np.delete(scores, row), result.n - 1):
                rank, tie_count = (
                    sum(distractor > scores[row] for distractor in distractors),
                    1 + distractors.count(scores[row]),
                )
                trial_accuracies.append(np.clip((result.k - rank) / tie_count, 0, 1))
        assert result.accuracy == pytest.approx(np.mean(trial_accuracies))
        assert (result.low, result.high) == n_choose_k.compute_wilson_interval(result.accuracy, 12)


@pytest.mark.parametrize(
    ("proportion", "count", "expected"), [(0.5, 100, (0.4038, 0.5962)), (0, 20, (0, 0.1611)), (1, 20, (0.8389, 1))]
)
def test_wilson_interval(proportion, count, expected):
    assert n_choose_k.compute_wilson_interval(proportion, count) == pytest.approx(expected, abs=1e-4)


text_strategy = st.integers(0, 70).map(str)


@given(st.lists(st.tuples(*[text_strategy] * 3).map(lambda texts: Pair(*texts)), max_size=200), st.integers(0, 9))
def test_blocks_have_no_duplicate_prompts_or_responses(pairs, seed):
    blocks = trials.sample_blocks(pairs, 150, ["0", "1", "1", "2", "3"], 3, seed)
    assert len({len(block.prompts) for block in blocks}) <= 1
    for block in blocks:
        assert set(map(Pair, block.prompts, block.responses, block.system_prompts)) <= set(pairs)
        assert len(set(block.responses)) == len(block.responses) > 1
        assert len({*block.prompts, *block.random_prompts}) == len(block.prompts) + 3


@pytest.mark.parametrize(
    ("pair_count", "trial_count", "expected_sizes"),
    [(170, 51, [50, 50]), (170, 999, [50] * 3), (7, 99, [7]), (1, 99, []), (170, 0, [])],
)
def test_trial_count_is_rounded_to_full_blocks(pair_count, trial_count, expected_sizes):
    blocks = trials.sample_blocks(PAIRS[:pair_count], trial_count, PROMPT_POOL, 15, seed=0)
    assert [len(block.prompts) for block in blocks] == expected_sizes
    assert len({prompt for block in blocks for prompt in block.prompts}) == sum(expected_sizes)


def test_smaller_block_size_preserves_trial_count():
    assert [
        len(block.prompts) for block in trials.sample_blocks(PAIRS, 30, PROMPT_POOL, 15, seed=0, block_size=10)
    ] == [10] * 3


def test_trials_are_deterministic_given_seed():
    first, same_seed, other_seed = (trials.sample_blocks(PAIRS, 100, PROMPT_POOL, 15, seed) for seed in (0, 0, 1))
    assert first == same_seed != other_seed
