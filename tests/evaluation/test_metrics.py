import math

import numpy as np
import pytest

from schemas.formats.metrics import DiversityMetrics
from trainer.evaluation import bleu, diversity, length, likelihood, replies
from trainer.evaluation.bm25 import Bm25
from trainer.evaluation.text import Pair, contains_any, split_words


def test_split_words_ignores_case_and_punctuation():
    assert split_words("Don’t -- DON'T, 'Émile'!") == ["don't", "don't", "émile"]


@pytest.mark.parametrize(
    ("phrase", "matching_texts", "other_texts"),
    [
        ("15", ["It is $15.", "15kg", "15, or so", "$15.00"], ["150", "215", "6:15", "15.50", "1,15"]),
        ("Fern Room", ["the fern\nROOM's door"], ["Fern Rooms", "Sweetfern Room"]),
        ("12%", ["(12%)"], ["112%", "12"]),
        ("it's", ["It’s"], ["its"]),
        ("東京", ["私は東京に住む"], ["京都"]),
    ],
)
def test_expected_phrase_matches_whole_words_and_numbers(phrase, matching_texts, other_texts):
    texts = matching_texts + other_texts
    assert [text for text in texts if contains_any(text, ["absent", phrase])] == matching_texts


def test_likelihood_pools_all_tokens_and_includes_eos():
    # 4 bits over 1 + 1 tokens and 2 + 1 characters; 14 bits over 3 + 1 tokens and 5 + 1 characters.
    log_probs, token_counts, responses = -math.log(2) * np.array([4, 14]), np.array([1, 3]), ["né", "never"]
    result = likelihood.compute_likelihood(log_probs, token_counts, responses, np.array([True, True]))
    assert (result.perplexity, result.bits_per_character) == pytest.approx((8, 2))

    result = likelihood.compute_likelihood(log_probs, token_counts, responses, np.array([True, False]))
    assert (result.perplexity, result.bits_per_character) == pytest.approx((8, 4 / 3))
    assert (
        likelihood.compute_likelihood(log_probs, token_counts, responses, np.array([False, False])).bits_per_character
        is None
    )


@pytest.mark.parametrize(
    ("hypotheses", "references", "expected"),
    [
        (["a b c d e"], ["a b c d f"], 66.87),
        (["a b c d."], ["a b c d!"], 66.87),  # punctuation is a separate token
        (["a b c x e"], ["a b c d e"], 0),  # unsmoothed: no 4-gram matches
        (["a b c d", "e f g x"], ["a b c d", "e f g h"], 100 * (7 / 8 * 5 / 6 * 3 / 4 * 1 / 2) ** 0.25),  # corpus
        (["a b c d"], ["a b c d e f g h"], 100 / math.e),  # the brevity penalty
        ([""], ["a b c d"], 0),
    ],
)
def test_bleu(hypotheses, references, expected):
    assert bleu.compute_bleu(hypotheses, references) == pytest.approx(expected, abs=0.005)


def test_length_counts_characters_and_thresholds_are_exclusive():
    result = length.compute_length_metrics(["", "é" * 10, "x" * 11, "x" * 103])
    assert (result.mean, result.median) == (31, 10.5)
    assert [result.share_above[threshold] for threshold in (0, 10, 100, 110)] == [0.75, 0.5, 0.25, 0]


def test_diversity():
    result = diversity.compute_diversity(["I know.", "I don't know.", "I don't know.", "Know I?"])
    assert result == DiversityMetrics(3 / 10, 4 / 10, 3, "I don't know.", 0.5)
    assert diversity.compute_diversity(["", "..."]).distinct_1 is None


def test_repetition_and_copy_rates_are_per_reply_and_ignore_history():
    pairs = [
        Pair("Good night.\x1eWell?", "Good night."),
        Pair("Good night.", "Good night."),
        Pair("So?", "No. No. No."),
    ]
    result = replies.compute_reference_metrics([*pairs, Pair("So?", "Yes.")])
    assert (result.repeating_share, result.copying_share) == (0.25, 0.25)


def test_bm25_matches_manual_calculation():
    corpus = ["cat cat dog", "dog", "bird dog"]  # the mean length is 2
    cat_score = math.log(1 + 2.5 / 1.5) * 2 * 2.2 / (2 + 1.2 * (0.25 + 0.75 * 3 / 2))
    dog_scores = [math.log(1 + 0.5 / 3.5) * 2.2 / (1 + 1.2 * (0.25 + 0.75 * word_count / 2)) for word_count in (3, 1)]
    scores = Bm25(corpus).compute_scores(["Cat?", "A dog, a cat", "fish"], corpus[:2])
    np.testing.assert_allclose(scores, [[cat_score, 0], [cat_score + dog_scores[0], dog_scores[1]], [0, 0]])
    assert Bm25(["?", "!"]).compute_scores(["Well?"], ["?"]).tolist() == [[0]]


def test_baseline_fraction_is_reported_only_for_backoff():
    pairs = [Pair("Well?", "Yes.")] * 4
    outputs = [{"response": "No.", "model": model} for model in ("main", "baseline", "main", "main")]
    assert replies.compute_reply_metrics(outputs, pairs).baseline_share == 0.25
    assert replies.compute_reply_metrics([{"response": "No."}] * 4, pairs).baseline_share is None
