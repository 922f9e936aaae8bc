"""Classifies whether a line is another speaker's reply to the previous line.

Only about half of all cues change speaker, and many speaker changes are not replies. For English, a linear model with
the weights in replies.txt gives log-odds, from which penalties are subtracted. The penalty weights are rounded from a
logistic regression on 3,800 model-labelled pairs. Other languages use a rule based on punctuation and timing.
"""

import functools
import math
import re
from collections.abc import Mapping
from importlib import resources
from typing import NamedTuple

from pipelines.sources.regex_prefilter import compile_prefiltered_search
from pipelines.sources.subtitles.reply_features import ParsedLine, extract_features, find_names, parse_line, split_words
from pipelines.sources.subtitles.utterances import Utterance

_LOG_ODDS_THRESHOLD = 0.3  # Lowering it by 0.1 gives about 8% more pairs, of which only half are usable.
# Slightly above the fitted value, since markers are more reliable in captions than in films.
_SPEAKER_MARKER_WEIGHT = 0.7
# The fraction of words in `common_words` is about 0.7 in English and under 0.25 in other languages.
_MIN_ENGLISH_WORD_FRACTION = 0.35
_MAX_REPLY_GAP_SECONDS = 2.0
_SHORT_REPLY_TOKENS = 5
_ACKNOWLEDGMENT = re.compile(
    r"(?:(?:yes|no|yeah|yep|okay|ok|all right|alright|right|sure|uh-huh|mm-hmm|oh|ah|uh|um|h?mm)\b\W*+)++",
    re.IGNORECASE,
)
_is_malformed = compile_prefiltered_search(
    r"""^[^\w"'‘“$]|^[a-z]|\bi\b| - |[.,?],|[a-z] (?:You|What|It's|Yes|No|We|That|Oh|Well|Like|If|In|Go|He)\b"""
)


class ClassifierWeights(NamedTuple):
    common_words: frozenset[str]
    feature_weights: Mapping[str, float]


@functools.cache
def load_default_weights() -> ClassifierWeights:
    """Loads replies.txt, which `benchmarks.speaker_changes` writes."""
    text = resources.files(__package__).joinpath("replies.txt").read_text("utf-8")
    _, common_words, rows = text.split("\n\n")
    weights = (row.split(" ", 1) for row in rows.splitlines())
    return ClassifierWeights(frozenset(common_words.split()), {feature: float(weight) for weight, feature in weights})


class ReplyClassifier:
    """Classifies pairs of adjacent utterances in one film."""

    def __init__(self, texts: list[str], weights: ClassifierWeights) -> None:
        film_text = "\n".join(texts)
        words = split_words(film_text.replace(",", " "))
        self.vocabulary = set(words)
        self.is_english = sum(map(weights.common_words.__contains__, words)) >= _MIN_ENGLISH_WORD_FRACTION * len(words)
        self._feature_weights = weights.feature_weights
        # Few contractions and many errors indicate a poor translation. The pseudocounts match a typical film, and
        # smooth both rates for short files.
        contraction_rate = (sum("'" in word for word in words) + 45) / (len(words) + 700)
        self._is_malformed = functools.cache(_is_malformed)
        error_rate = sum(map(self._is_malformed, texts)) / (len(texts) + 100)
        self._film_bias = 18 * min(contraction_rate, 0.08) - 8.5 * min(error_rate, 0.2) - 1.5
        # Cached because each response is also the next pair's prompt.
        self._parse_line = functools.lru_cache(2)(
            functools.partial(parse_line, common_words=weights.common_words, names=find_names(film_text))
        )

    def is_reply(self, prompt: Utterance, response: Utterance) -> bool:
        if self.is_english:
            return self.compute_log_odds(prompt, response) >= _LOG_ODDS_THRESHOLD
        prompt_line, response_line = self._parse_line(prompt.text), self._parse_line(response.text)
        gap_seconds = response.start - prompt.end
        return _is_reply_by_punctuation(prompt_line, response_line, response.is_new_speaker, gap_seconds)

    def get_features(self, prompt: Utterance, response: Utterance) -> list[str]:
        return extract_features(self._parse_line(prompt.text), self._parse_line(response.text))

    def compute_log_odds(
        self, prompt: Utterance, response: Utterance, min_marked_log_odds: float = _LOG_ODDS_THRESHOLD
    ) -> float:
        """Returns the log-odds that two English utterances form a usable pair.

        If `response` has a speaker marker, the log-odds before the penalty are at least `min_marked_log_odds`.
        """
        prompt_line, response_line = self._parse_line(prompt.text), self._parse_line(response.text)
        active_weights = filter(None, map(self._feature_weights.get, extract_features(prompt_line, response_line)))
        log_odds = self._film_bias + math.fsum(active_weights)
        has_errors = self._is_malformed(prompt.text) or self._is_malformed(response.text)
        penalty = _compute_usability_penalty(prompt_line, response_line, has_errors)
        if response.is_new_speaker:
            return max(log_odds + _SPEAKER_MARKER_WEIGHT, min_marked_log_odds) - penalty
        return log_odds - penalty - _compute_same_speaker_penalty(prompt, response, prompt_line, response_line)


def _compute_usability_penalty(prompt: ParsedLine, response: ParsedLine, has_errors: bool) -> float:
    """Returns the log-odds penalty for evidence that the pair is unintelligible without context."""
    return (
        1.2 * bool(_ACKNOWLEDGMENT.fullmatch(prompt.text))
        + 0.9 * (" " not in prompt.text)
        + 1.2 * (prompt.last_sentence.terminator == "…")
        + 0.9 * (response.last_sentence.terminator == "…")
        + 0.6 * (response.last_sentence.terminator == "!")
        + 0.6 * _has_vocative(response)
        + 1.4 * has_errors
    )


def _compute_same_speaker_penalty(
    prompt: Utterance, response: Utterance, prompt_line: ParsedLine, response_line: ParsedLine
) -> float:
    """Returns the log-odds penalty for evidence that both utterances have the same speaker."""
    left, right = prompt_line.last_sentence, response_line.first_sentence
    return (
        (0.2 * max(response.start - prompt.end, 0) if response.end else 0.2)  # Plain text is untimed.
        + 1.2 * (response.start < prompt.end == response.end)  # Both are in one cue.
        + 1.1 * prompt.text[-1].isalnum()
        + 0.6 * (prompt.text.count(" ") == 1 and left.terminator != "?")
        + 0.5 * (prompt.text.count(" ") > 15)
        + 0.2 * (response.text.count(" ") > 9)
        + 0.2 * (response_line.last_sentence.terminator == "?")
        + 1.0 * (left.tokens[:2] == right.tokens[:2] and left.terminator == right.terminator)
        + 0.7 * ('"' in prompt.text or '"' in response.text)
    )


def _has_vocative(line: ParsedLine) -> bool:
    tokens = line.first_sentence.tokens[:-1]
    return tokens[:2] in (["N"], ["N", ","]) or tokens[-2:] == [",", "N"]


def _is_reply_by_punctuation(prompt: ParsedLine, response: ParsedLine, is_marked: bool, gap_seconds: float) -> bool:
    """Accepts a marked speaker change that is not an interruption or a bare name, or a quick, short answer."""
    tokens = response.first_sentence.tokens[:-1]
    if prompt.last_sentence.terminator != "?":
        is_interruption = prompt.last_sentence.terminator == "…" and response.last_sentence.terminator != "?"
        return is_marked and not is_interruption and not {*tokens, *response.last_sentence.tokens[:-1]} <= {"N", ","}
    is_short = len(tokens) < _SHORT_REPLY_TOKENS or tokens[:2] == ["_", ","]  # Such as "Ja, ..." or "Non, ...".
    is_vocative = prompt.last_sentence.tokens == ["N", "?"]
    return is_marked or (
        gap_seconds <= _MAX_REPLY_GAP_SECONDS
        and is_short
        and response.first_sentence.terminator in ".…"
        and not is_vocative
    )
