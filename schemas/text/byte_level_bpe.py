"""A pretrained model's byte-level BPE in TensorFlow ops. Input text never encodes to a special token."""

import itertools
import re
from collections.abc import Callable, Iterable, Mapping

import numpy as np
import tensorflow as tf
import tensorflow_text

from schemas.text import ragged
from schemas.text.base_tokenizer import build_lookup_table
from schemas.text.special_tokens import FIRST_REGULAR_ID, UNK_ID
from schemas.text.vocabulary import BYTE_TO_UNICODE, Vocabulary

_SPLIT_SENTINEL = b"\xff"  # a byte that never occurs in UTF-8

type _Encoder = Callable[[tf.Tensor], tf.RaggedTensor]


class ByteLevelBpe(tf.Module):
    """Follows the tokenizers library: added tokens, normalization, pre-tokenization, and then the merges."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        super().__init__()
        assert vocabulary.byte_level
        self._config = config = vocabulary.byte_level
        self._sentencepiece = tensorflow_text.SentencepieceTokenizer(vocabulary.sentencepiece_model)
        raw_ids, normalized_ids = config.added_tokens or ({}, {})
        self._raw_tokens, self._normalized_tokens = _AddedTokenMatcher(raw_ids), _AddedTokenMatcher(normalized_ids)

        tokens = vocabulary.tokens[FIRST_REGULAR_ID:][: config.num_regular_tokens]
        # An added token can have the same text as a token of the BPE, which precedes it.
        word_ids = dict(reversed([*zip(tokens, itertools.count(FIRST_REGULAR_ID))]))
        self._word_table = build_lookup_table([*word_ids], [*word_ids.values()]) if config.ignore_merges else None
        # A byte that has no token is skipped, as in the tokenizers library.
        self._byte_to_unicode = np.array([symbol * (symbol in word_ids) for symbol in BYTE_TO_UNICODE], object)
        self._token_bytes = np.array(vocabulary.get_token_bytes(), object)

    def encode(self, text: tf.Tensor) -> tf.RaggedTensor:
        """Tokenizes valid UTF-8, string [n], to int32 [n, None]."""
        return self._raw_tokens.encode(text, self._normalize_and_encode)

    def decode(self, ids: tf.RaggedTensor) -> tf.Tensor:
        """Returns the bytes, string [n], of `ids` [n, None]. Special tokens have none."""
        return tf.strings.reduce_join(tf.gather(self._token_bytes, ids), axis=1)

    def _normalize_and_encode(self, text: tf.Tensor) -> tf.RaggedTensor:
        if self._config.normalizes_to_nfc:
            text = tensorflow_text.normalize_utf8(text, "NFC")
        return self._normalized_tokens.encode(text, self._encode_words)

    def _encode_words(self, text: tf.Tensor) -> tf.RaggedTensor:
        words = tf.RaggedTensor.from_row_splits(text, tf.range(tf.size(text, tf.int64) + 1), validate=False)
        for pattern in self._config.pretokenizer_patterns:
            words = words.with_values(_split_text(words.values, pattern, _SPLIT_SENTINEL + rb"\0")).merge_dims(1, 2)
        unique_words, word_indices = tf.unique(words.values)
        byte_values = tf.cast(tf.io.decode_raw(tf.strings.reduce_join(unique_words), tf.uint8), tf.int32)
        symbols = tf.RaggedTensor.from_row_lengths(
            tf.gather(self._byte_to_unicode, byte_values), tf.strings.length(unique_words), False
        )
        mapped_words = tf.strings.reduce_join(symbols, axis=1)
        ids = self._sentencepiece.tokenize(mapped_words)
        if self._word_table is not None:
            whole_word_ids = self._word_table.lookup(mapped_words)
            ids = tf.concat([ids, whole_word_ids[:, None]], axis=0)
            word_indices += tf.gather(tf.where(whole_word_ids == UNK_ID, 0, tf.size(mapped_words)), word_indices)
        return words.with_values(tf.gather(ids, word_indices)).merge_dims(1, 2)


class _AddedTokenMatcher(tf.Module):
    def __init__(self, token_ids: Mapping[str, int]) -> None:
        super().__init__()
        self._pattern = build_token_pattern(token_ids)
        self._table = build_lookup_table([*token_ids], [*token_ids.values()]) if token_ids else None

    def encode(self, text: tf.Tensor, encode_remainder: _Encoder) -> tf.RaggedTensor:
        """Tokenizes string [n] to int32 [n, None], with `encode_remainder` for the text between the added tokens."""
        if self._table is None:
            return encode_remainder(text)
        parts = _split_text(text, self._pattern, _SPLIT_SENTINEL + rb"\0" + _SPLIT_SENTINEL)
        added_ids = self._table.lookup(parts.values)
        is_added = added_ids != UNK_ID
        ids = ragged.concat_rows(
            encode_remainder(tf.where(is_added, "", parts.values)),
            tf.RaggedTensor.from_row_lengths(added_ids[is_added], tf.cast(is_added, tf.int64), validate=False),
        )
        return parts.with_values(ids).merge_dims(1, 2)


def build_token_pattern(tokens: Iterable[str]) -> str:
    """Returns a regex, for Python and for RE2, that matches the longest of `tokens` at a position."""
    return "|".join(map(re.escape, sorted(tokens, key=len, reverse=True)))


def _split_text(text: tf.Tensor, pattern: str, rewrite: bytes) -> tf.RaggedTensor:
    """Replaces each match of `pattern` with `rewrite`, and splits at the sentinels in that."""
    return tf.strings.split(tf.strings.regex_replace(text, pattern, rewrite), _SPLIT_SENTINEL)
