"""Detects repetition within a text and restatement of its prompt, for both decoding and evaluation.

The rules apply to any language that separates words with spaces. Case and punctuation are ignored, and word length
approximates whether a word is a content word. `texts` and `prompts` are string [n].
"""

from typing import NamedTuple

import tensorflow as tf

from trainer.models.conditional import find_first_occurrences

_MIN_LONG_WORD_LENGTH = 5  # characters
_QUESTION_MARK = "[?？؟]"
# What a restatement may add when it changes the speaker. In other languages, any new word makes a text exempt.
_PARAPHRASE_WORDS = "i|im|ive|me|my|we|us|our|you|youre|youve|your|am|are|was|were|have|a|the|yes|no|oh|so"


class _Items(NamedTuple):
    """The words, n-grams or sentences of all texts, flattened. Ragged tensors would make the graph ten times larger."""

    rows: tf.Tensor  # [items], the index of each item's text
    values: tf.Tensor

    def apply_mask(self, mask: tf.Tensor) -> "_Items":
        indices = tf.where(mask)[:, 0]
        return _Items(tf.gather(self.rows, indices), tf.gather(self.values, indices))

    def count_per_text(self, mask: tf.Tensor, texts: tf.Tensor) -> tf.Tensor:
        return tf.math.unsorted_segment_sum(tf.cast(mask, tf.int32), self.rows, tf.size(texts))


def count_repetitions_and_restatements(texts: tf.Tensor, prompts: tf.Tensor) -> tf.Tensor:
    return count_repetitions(texts) + tf.cast(is_restatement(texts, prompts), tf.int32)


def count_repetitions(texts: tf.Tensor) -> tf.Tensor:
    """Returns int32 [n]: the maximum of the counts of repeated trigrams, bigrams with a long word, and sentences."""
    words = _split_texts(_normalize_texts(texts))
    is_long = _is_long(words)
    sentences = _split_texts(tf.strings.regex_replace(texts, r"[.!?…\n]+", "\n"), "\n")
    sentences = sentences._replace(values=_normalize_texts(sentences.values))
    item_groups = [
        _extract_ngrams(words, 3),
        _extract_ngrams(words, 2, is_long[:-1] | is_long[1:]),
        sentences.apply_mask(sentences.values != ""),
    ]
    return tf.reduce_max(
        [
            items.count_per_text(_find_first_in_text(items) < tf.range(tf.size(items.rows)), texts)
            for items in item_groups
        ],
        axis=0,
    )


def is_restatement(texts: tf.Tensor, prompts: tf.Tensor) -> tf.Tensor:
    """Returns bool [n]: whether a text only restates its prompt or the prompt's last sentence, and so answers nothing.

    A paraphrase has most of the sentence's words, and no other word that could be a fact: "No, you lost your keys."
    restates "I lost my keys." It is exempt if it has a digit, or if it is a statement in reply to a question.
    """
    sentences = tf.strings.regex_replace(prompts, r"(?s)^.*(?:[.!?…]\s|\n)\s*(\S)", r"\1")
    normalized_texts, normalized_prompts = _normalize_texts(texts), _normalize_texts(prompts)
    words, sentence_words = _split_texts(normalized_texts), _split_texts(_normalize_texts(sentences))
    is_copied = _is_in(sentence_words, words)
    copied_count, omitted_count = (sentence_words.count_per_text(mask, texts) for mask in (is_copied, ~is_copied))
    is_new = ~_is_in(words, sentence_words) & ~tf.strings.regex_full_match(words.values, _PARAPHRASE_WORDS)
    is_paraphrase = (copied_count > tf.maximum(omitted_count, 1)) & (words.count_per_text(is_new, texts) == 0)
    is_answer = _contains(prompts, _QUESTION_MARK) & ~_contains(texts, _QUESTION_MARK) | _contains(texts, r"\pN")
    return is_paraphrase & ~is_answer | (normalized_texts == normalized_prompts) & (normalized_texts != "")


def _contains(texts: tf.Tensor, pattern: str) -> tf.Tensor:
    return tf.strings.regex_full_match(texts, f"(?s).*{pattern}.*")


def _normalize_texts(texts: tf.Tensor) -> tf.Tensor:
    lowercase = tf.strings.regex_replace(tf.strings.lower(texts, "utf-8"), "['’]", "")
    return tf.strings.strip(tf.strings.regex_replace(lowercase, r"[^\pL\pM\pN]+", " "))


def _split_texts(texts: tf.Tensor, separator: str = "") -> _Items:
    indices, values, _ = tf.raw_ops.StringSplitV2(input=texts, sep=separator)
    return _Items(indices[:, 0], values)


def _is_long(words: _Items) -> tf.Tensor:
    return tf.strings.length(words.values, unit="UTF8_CHAR") >= _MIN_LONG_WORD_LENGTH


def _extract_ngrams(words: _Items, size: int, mask: tf.Tensor | bool = True) -> _Items:
    shifted_words = [words.values[offset : (offset + 1 - size) or None] for offset in range(size)]
    rows = words.rows[: 1 - size]
    return _Items(rows, tf.strings.join(shifted_words, " ")).apply_mask((rows == words.rows[size - 1 :]) & mask)


def _find_first_in_text(items: _Items) -> tf.Tensor:
    """Returns, for each item, the index of the first equal item in the same text."""
    return find_first_occurrences(tf.strings.join([tf.strings.as_string(items.rows), items.values], " "))


def _is_in(items: _Items, reference: _Items) -> tf.Tensor:
    combined = _Items(*(tf.concat(pair, axis=0) for pair in zip(reference, items, strict=True)))
    return _find_first_in_text(combined)[tf.size(reference.rows) :] < tf.size(reference.rows)
