"""Tokenizers built from TensorFlow ops alone, so that the shard job and the export run the same graph."""

from typing import override

import tensorflow as tf
import tensorflow_text

from schemas.text.base_tokenizer import Tokenizer, build_lookup_table, collapse_whitespace
from schemas.text.byte_level_bpe import ByteLevelBpe
from schemas.text.chat_tokenizer import ChatTokenizer
from schemas.text.special_tokens import FIRST_REGULAR_ID, UNK_ID
from schemas.text.vocabulary import ESCAPED_SPACE_SYMBOL, SPACE_SYMBOL, T5_PLACEHOLDER_SUBSTITUTION, Vocabulary

_ALPHANUMERIC = r"\pL\pM\pN"
_WORD = rf"[{_ALPHANUMERIC}]+(?:['’][{_ALPHANUMERIC}]+)*"
_PUNCTUATION = rf" ?[^{_ALPHANUMERIC} ] ?"


class _SubwordTokenizer(Tokenizer):
    def __init__(self, vocabulary: Vocabulary) -> None:
        super().__init__(vocabulary)
        self._sentencepiece = tensorflow_text.SentencepieceTokenizer(vocabulary.sentencepiece_model)
        self._space_id = vocabulary.tokens.index(SPACE_SYMBOL)

    @override
    def _encode(self, text: tf.Tensor) -> tf.RaggedTensor:
        # No subword spans a space, so each unique word of a batch is tokenized once, which is several times faster.
        words = tf.strings.split(text, " ")
        unique_words, word_indices = tf.unique(words.values)
        word_ids = tf.concat([tf.ragged.constant([[self._space_id]]), self._tokenize_words(unique_words)], axis=0)
        # An empty word represents a space that no word follows, unless the whole text is empty.
        is_extra_space = (words.values == "") & tf.gather(text != "", words.value_rowids())
        ids = tf.gather(word_ids, tf.where(is_extra_space, 0, word_indices + 1))  # [words, None]
        return tf.RaggedTensor.from_row_splits(ids.values, tf.gather(ids.row_splits, words.row_splits), validate=False)

    def _tokenize_words(self, words: tf.Tensor) -> tf.RaggedTensor:
        return self._sentencepiece.tokenize(words)

    @override
    def _decode(self, ids: tf.RaggedTensor) -> tf.Tensor:
        return tf.strings.regex_replace(self._sentencepiece.detokenize(ids), ESCAPED_SPACE_SYMBOL, SPACE_SYMBOL)


class _T5Tokenizer(_SubwordTokenizer):
    """Shifts T5's regular token ids up by one, since its vocabulary has no BOS token."""

    @override
    def _tokenize_words(self, words: tf.Tensor) -> tf.RaggedTensor:
        ids = super()._tokenize_words(tf.strings.regex_replace(words, *T5_PLACEHOLDER_SUBSTITUTION))
        return ids.with_values(tf.where(ids.values == UNK_ID, UNK_ID, ids.values + 1))

    @override
    def _decode(self, ids: tf.RaggedTensor) -> tf.Tensor:
        return super()._decode(ids - 1)


class _LookupTokenizer(Tokenizer):
    """Looks tokens up in a hash table. An out-of-vocabulary token becomes UNK_ID."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        super().__init__(vocabulary)
        self._token_table = build_lookup_table(
            vocabulary.tokens[FIRST_REGULAR_ID:], range(FIRST_REGULAR_ID, vocabulary.size)
        )


class _WordTokenizer(_LookupTokenizer):
    @override
    def _encode(self, text: tf.Tensor) -> tf.RaggedTensor:
        return self._token_table.lookup(split_words(text))

    @override
    def _decode(self, ids: tf.RaggedTensor) -> tf.Tensor:
        # Punctuation tokens include their spaces, so only adjacent words need one. Newlines, which no token contains,
        # delimit the words.
        delimited_tokens = tf.strings.regex_replace(self._vocabulary.tokens, f"^{_WORD}$", "\n\\0\n")
        text = tf.strings.reduce_join(tf.gather(delimited_tokens, ids), axis=1)
        return collapse_whitespace(tf.strings.regex_replace(tf.strings.regex_replace(text, "\n\n", " "), "\n", ""))

    @override
    def decode_to_token_bytes(self, ids: tf.Tensor) -> tf.Tensor:
        tokens = super().decode_to_token_bytes(ids)
        is_word = tf.strings.regex_full_match(tokens, _WORD)
        follows_word = tf.pad(is_word, [[0, 0], [1, 0]])[:, :-1]
        return tf.where(is_word & follows_word, " " + tokens, tokens)


class _CharacterTokenizer(_LookupTokenizer):
    @override
    def _encode(self, text: tf.Tensor) -> tf.RaggedTensor:
        return self._token_table.lookup(split_characters(text))

    @override
    def _decode(self, ids: tf.RaggedTensor) -> tf.Tensor:
        return tf.strings.reduce_join(tf.gather(tf.constant(self._vocabulary.tokens), ids), axis=1)


def create_tokenizer(vocabulary: Vocabulary) -> Tokenizer:
    if vocabulary.byte_level:
        return ChatTokenizer(vocabulary, ByteLevelBpe(vocabulary))
    class_by_unit = {"subword": _SubwordTokenizer, "word": _WordTokenizer, "char": _CharacterTokenizer}
    return _T5Tokenizer(vocabulary) if vocabulary.model_type == "t5" else class_by_unit[vocabulary.unit](vocabulary)


def split_words(text: tf.Tensor) -> tf.RaggedTensor:
    """Splits string [n] into words and punctuation, string [n, None]. Punctuation keeps its adjacent spaces.

    `Well, don't (re-)run` gives `Well` `, ` `don't` ` (` `re` `-` `)` `run`.
    """
    # The added spaces make a final period the same token as any other period.
    text = " " + collapse_whitespace(text) + " "
    token_pattern = f"{_WORD}|{_PUNCTUATION}"
    return tensorflow_text.regex_split(text, f"{token_pattern}| ", keep_delim_regex_pattern=token_pattern)


def split_characters(text: tf.Tensor) -> tf.RaggedTensor:
    """Splits string [n] into code points, string [n, None]."""
    return tf.strings.unicode_split(text, "UTF-8")
