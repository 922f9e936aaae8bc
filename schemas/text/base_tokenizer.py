"""The tokenizer interface, and the encoding of conversations for an encoder-decoder model."""

import abc
from collections.abc import Callable, Sequence
from typing import NamedTuple

import tensorflow as tf

from schemas.formats.manifest import Manifest
from schemas.text import ragged, truncation
from schemas.text.conversation import TURN_SEPARATOR
from schemas.text.special_tokens import EOS_ID, FIRST_REGULAR_ID, PAD_ID, UNK_ID
from schemas.text.vocabulary import Vocabulary

# A subword has at most 16 characters of 4 bytes, and no natural word is longer.
_MAX_TOKEN_BYTES = 64

# The characters of Python's str.isspace. A single ASCII space is not collapsible, so clean text costs one scan.
WHITESPACE = r"[\t-\r\x1c-\x1f\x85\pZ]"
_COLLAPSIBLE_WHITESPACE = rf"{WHITESPACE}{{2,}}|[\t-\r\x1c-\x1f\x85]|[^\PZ ]"
_LINE_BREAK = r"\r\n?|[\v\f\x85\p{Zl}\p{Zp}]"
_NONSTANDARD_SPACE = r"[\x1c-\x1f]|[^\PZ ]"

_SYSTEM_SEPARATOR = (EOS_ID, EOS_ID)  # on an encoder. A single EOS would make the system prompt look like a turn.


class EncodedConversations(NamedTuple):
    ids: tf.RaggedTensor  # int32 [n, None]
    is_truncated: tf.Tensor  # bool [n], whether the last turn or the system prompt lost tokens
    has_omitted_turns: tf.Tensor  # bool [n], whether an earlier turn lost tokens or was removed


class Tokenizer(tf.Module, metaclass=abc.ABCMeta):
    """The base class of all tokenizers. A SavedModel that contains one needs no asset files."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        super().__init__()
        self._vocabulary = vocabulary

    def encode(self, text: tf.Tensor) -> tf.RaggedTensor:
        """Tokenizes string [n] to int32 [n, None]. The result never contains PAD_ID, EOS_ID or BOS_ID."""
        return self._encode(_replace_invalid_utf8(text))

    def decode(self, ids: tf.Tensor) -> tf.Tensor:
        """Detokenizes int32 [n, t] to valid UTF-8, string [n]. Special tokens are skipped."""
        ids = tf.convert_to_tensor(ids, tf.int32)
        return _replace_invalid_utf8(self._decode(tf.ragged.boolean_mask(ids, ids >= FIRST_REGULAR_ID)))

    def decode_to_token_bytes(self, ids: tf.Tensor) -> tf.Tensor:
        """Maps int32 [n, t] to each token's part of the text, string [n, t]. It can be part of a character."""
        return tf.gather(tf.constant(self._vocabulary.get_token_bytes()), ids)

    def encode_responses(self, text: tf.Tensor, manifest: Manifest) -> tf.RaggedTensor:
        """Tokenizes string [n] to int32 [n, None], with the shards' whitespace normalization and no truncation."""
        return self.encode(self._normalize_whitespace(text, manifest))

    def encode_conversations(self, text: tf.Tensor, manifest: Manifest) -> tf.Tensor:
        """Returns the ids of `encode_and_truncate`, padded to int32 [n, t]."""
        return self.encode_and_truncate(text, manifest).ids.to_tensor(PAD_ID)

    def encode_and_truncate(
        self,
        text: tf.Tensor,
        manifest: Manifest,
        system: tf.Tensor | None = None,
        reserved_tokens: tf.Tensor | int | None = None,
    ) -> EncodedConversations:
        """Tokenizes conversations, string [n], with EOS between turns, in at most `manifest.max_prompt_tokens`.

        Truncation removes the oldest turns first, and then the middle of the last turn: its start often has a title or
        an instruction, and its end has what the response refers to. If `manifest.has_system_prompts`, each row starts
        with its `system` [n], or with `manifest.system` where that is blank. Only chat models read `reserved_tokens`.
        """
        turns = self._encode_turns(text, manifest, drops_blank_turns=True)
        budgets = tf.fill(tf.shape(text), tf.constant(manifest.max_prompt_tokens, tf.int64))
        header, is_system_truncated = ragged.repeat_ids((), tf.zeros_like(text, tf.bool)), False
        if manifest.has_system_prompts:
            system_ids, is_system_truncated = truncation.fit_system_prompts(
                self._encode_bounded(self._resolve_system_prompts(text, system, manifest), manifest.max_prompt_tokens),
                turns.get_last_lengths(),
                tf.maximum(budgets - len(_SYSTEM_SEPARATOR), 0),
            )
            header = ragged.concat_rows(system_ids, ragged.repeat_ids(_SYSTEM_SEPARATOR, system_ids.row_lengths() > 0))
            budgets -= header.row_lengths()
        limits = turns.compute_limits(budgets, overheads=1)
        turns = turns.truncate(limits, manifest.cut_keeps == "start_and_end", keeps_partial_turns=True)
        separators = ragged.repeat_ids((EOS_ID,), turns.reverse_indices.values > 0)
        body = turns.concatenate(ragged.concat_rows(turns.ids, separators))
        return EncodedConversations(
            ragged.concat_rows(header, body), turns.is_truncated | is_system_truncated, turns.has_omitted_turns
        )

    def _encode_turns(self, text: tf.Tensor, manifest: Manifest, drops_blank_turns: bool) -> truncation.Turns:
        """Tokenizes the last turn of each conversation and the `manifest.history` turns before it."""
        turns = tf.strings.split(text, TURN_SEPARATOR)  # [n, None]
        turns = turns.with_values(_map_unique(lambda texts: self._normalize_whitespace(texts, manifest), turns.values))
        if drops_blank_turns:
            turns = ragged.select_values(turns, (turns.values != "") | (_get_reverse_indices(turns).values == 0))
        has_omitted_turns = turns.row_lengths() > 1 + manifest.history
        turns = ragged.select_values(turns, _get_reverse_indices(turns).values <= manifest.history)
        reverse_indices = _get_reverse_indices(turns)
        return truncation.Turns(
            self._encode_bounded(self._rewrite_turns(turns.values, reverse_indices.values), manifest.max_prompt_tokens),
            reverse_indices,
            tf.zeros_like(has_omitted_turns),
            has_omitted_turns,
        )

    def _rewrite_turns(self, turns: tf.Tensor, reverse_indices: tf.Tensor) -> tf.Tensor:
        """Lets a subclass edit `turns`, string [turns], given each one's index from the end of its conversation."""
        return turns

    def _resolve_system_prompts(self, text: tf.Tensor, system: tf.Tensor | None, manifest: Manifest) -> tf.Tensor:
        """Returns string [n], one per conversation of `text`: its `system`, or else `manifest.system`."""
        system = self._normalize_whitespace(tf.zeros_like(text) if system is None else system, manifest)
        default = self._normalize_whitespace(tf.constant([manifest.system]), manifest)
        return tf.where(system == "", default, system)

    def _encode_bounded(self, text: tf.Tensor, max_tokens: int) -> tf.RaggedTensor:
        """Like `encode`, but only the first and the last `max_tokens` of a longer text are exact."""
        return _map_unique(lambda texts: self.encode(_remove_middle_bytes(texts, max_tokens)), text)

    def _normalize_whitespace(self, text: tf.Tensor, manifest: Manifest) -> tf.Tensor:
        """Collapses whitespace, except in multi-line text when `manifest.line_breaks` is set."""
        if not manifest.line_breaks:
            return collapse_whitespace(text)
        lines = tf.strings.regex_replace(tf.strings.regex_replace(text, _LINE_BREAK, "\n"), _NONSTANDARD_SPACE, " ")
        lines = tf.strings.strip(tf.strings.regex_replace(lines, r"[ \t]+\n", "\n"))
        return tf.where(tf.strings.regex_full_match(lines, r"\C*\n\C*"), lines, collapse_whitespace(text))

    @abc.abstractmethod
    def _encode(self, text: tf.Tensor) -> tf.RaggedTensor: ...

    @abc.abstractmethod
    def _decode(self, ids: tf.RaggedTensor) -> tf.Tensor: ...


def collapse_whitespace(text: tf.Tensor) -> tf.Tensor:
    """Computes `" ".join(text.split())` with TensorFlow ops."""
    return tf.strings.strip(tf.strings.regex_replace(text, _COLLAPSIBLE_WHITESPACE, " "))


def build_lookup_table(tokens: Sequence[str], ids: Sequence[int]) -> tf.lookup.StaticHashTable:
    """Returns a table that maps `tokens` to int32 `ids`, and any other string to UNK_ID."""
    initializer = tf.lookup.KeyValueTensorInitializer(tf.constant(tokens, tf.string), tf.constant(ids, tf.int32))
    return tf.lookup.StaticHashTable(initializer, UNK_ID)


def _map_unique[Result](function: Callable[[tf.Tensor], Result], text: tf.Tensor) -> Result:
    """Computes `function(text)` once per unique string, since a batch repeats its earlier turns and system prompts."""
    unique_text, indices = tf.unique(text)
    return tf.gather(function(unique_text), indices)


def _get_reverse_indices(turns: tf.RaggedTensor) -> tf.RaggedTensor:
    return tf.ragged.range(turns.row_lengths() - 1, -1, -1)


def _remove_middle_bytes(text: tf.Tensor, token_count: int) -> tf.Tensor:
    """Bounds the cost of tokenizing a very long text.

    Each end keeps more than `token_count` tokens, so token truncation later removes any character that is split here.
    """
    byte_count = 2 * token_count * _MAX_TOKEN_BYTES
    head = tf.strings.substr(text, 0, byte_count)
    tail_start = tf.maximum(tf.strings.length(text) - byte_count, tf.strings.length(head))
    return head + tf.strings.substr(text, tail_start, tf.fill(tf.shape(tail_start), -1))


def _replace_invalid_utf8(text: tf.Tensor) -> tf.Tensor:
    return tf.strings.unicode_transcode(text, "UTF-8", "UTF-8", errors="replace")
