"""Encodes conversations for a decoder-only model, with the token ids that its chat template gives."""

import enum
import re
from typing import override

import tensorflow as tf

from schemas.formats.manifest import Manifest
from schemas.text import ragged, truncation
from schemas.text.base_tokenizer import WHITESPACE, EncodedConversations, Tokenizer
from schemas.text.byte_level_bpe import ByteLevelBpe, build_token_pattern
from schemas.text.conversation import TURN_SEPARATOR
from schemas.text.vocabulary import ChatDelimiters, Vocabulary

_FORMAT_2_MAX_SYSTEM_TOKENS = 512  # for a system prompt that is passed with a request


class _Delimiter(enum.IntEnum):
    """The columns of the delimiter table. Adding 1 selects a system message's presence, or the assistant's role."""

    START = 0  # everything before the system prompt's text
    SYSTEM_END = 2
    TURN_PREFIX = 4
    TURN_SUFFIX = 6
    END = 8  # the generation prompt without its last token, for which BOS_ID stands


class ChatTokenizer(Tokenizer):
    """Roles alternate and end with the user's, as `schemas.messages.format_prompt` ensures.

    Shapes: `variants` is int64 [n], each conversation's row in the delimiter table.
    """

    def __init__(self, vocabulary: Vocabulary, bpe: ByteLevelBpe) -> None:
        super().__init__(vocabulary)
        assert vocabulary.byte_level
        self._bpe, self._delimiters = bpe, vocabulary.byte_level.delimiter_ids

    @override
    def encode_and_truncate(
        self,
        text: tf.Tensor,
        manifest: Manifest,
        system: tf.Tensor | None = None,
        reserved_tokens: tf.Tensor | int | None = None,
    ) -> EncodedConversations:
        """Renders the chat template, up to the last token of its generation prompt.

        `manifest.max_prompt_tokens` limits the turns alone. `manifest.context_length` limits all the ids, BOS and
        `reserved_tokens` (scalar or [n]) for the response. Truncation removes whole turns, except from the last one.
        """
        if not manifest.context_length:
            return self._encode_format_2_conversations(text, manifest, system)
        if reserved_tokens is None:
            reserved_tokens = min(manifest.max_response_tokens + 1, manifest.context_length // 2)
        turns = self._encode_turns(text, manifest, drops_blank_turns=False)
        system, variants = self._extract_keywords(self._resolve_system_prompts(text, system, manifest))
        has_system, table = system != "", _DelimiterTable(self._delimiters)
        system_ids = self._encode_bounded(self._add_system_affixes(system, variants), manifest.context_length)

        # What remains [n] for the text of the system prompt and the last turn, and for the earlier turns.
        budgets = manifest.context_length - 1 - tf.cast(reserved_tokens, tf.int64)
        budgets -= table.count_tokens(variants, has_system, _Delimiter.START, _Delimiter.SYSTEM_END)
        budgets -= table.count_tokens(variants, False, _Delimiter.TURN_PREFIX, _Delimiter.TURN_SUFFIX, _Delimiter.END)
        budgets = tf.maximum(budgets, 0)
        system_ids, is_system_truncated = truncation.fit_system_prompts(
            system_ids, tf.minimum(turns.get_last_lengths(), manifest.max_prompt_tokens), budgets
        )
        # Each turn's overhead is the delimiters of the turn before it, which has the other role.
        turn_variants, is_assistant = _describe_turns(turns, variants)
        overheads = table.count_tokens(turn_variants, ~is_assistant, _Delimiter.TURN_PREFIX, _Delimiter.TURN_SUFFIX)
        limits = tf.minimum(
            turns.compute_limits(tf.constant(manifest.max_prompt_tokens, tf.int64), overheads=1),
            turns.compute_limits(budgets - system_ids.row_lengths(), overheads),
        )
        turns = turns.truncate(limits, manifest.cut_keeps == "start_and_end", keeps_partial_turns=False)
        ids = table.add_delimiters(system_ids, has_system, turns, variants)
        return EncodedConversations(ids, turns.is_truncated | is_system_truncated, turns.has_omitted_turns)

    def _extract_keywords(self, system: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns `system` [n] without the template's `system_keywords`, and the `variants` that they select."""
        keywords, variants = self._delimiters.system_keywords, tf.zeros_like(system, tf.int64)
        for bit, keyword in enumerate(keywords):
            variants += 2**bit * tf.cast(tf.strings.regex_full_match(system, rf"\C*{re.escape(keyword)}\C*"), tf.int64)
        if keywords:
            system = tf.strings.regex_replace(system, build_token_pattern(keywords), "")
            system = tf.strings.regex_replace(system, f"{WHITESPACE}+$", "")
        return system, variants

    def _add_system_affixes(self, system: tf.Tensor, variants: tf.Tensor) -> tf.Tensor:
        affixes = [
            (variant.system_text_prefix, variant.system_text_suffix) for variant in self._delimiters.all_variants
        ]
        prefixes, suffixes = tf.unstack(tf.gather(affixes, variants), axis=1)
        return tf.where(system == "", "", prefixes + system + suffixes)

    def _encode_format_2_conversations(
        self, text: tf.Tensor, manifest: Manifest, system: tf.Tensor | None
    ) -> EncodedConversations:
        """Format 2 has no context length. It drops blank turns, keeps partial ones, and limits only `system`."""
        turns = self._encode_turns(text, manifest, drops_blank_turns=True)
        limits = turns.compute_limits(tf.constant(manifest.max_prompt_tokens, tf.int64), overheads=1)
        turns = turns.truncate(limits, manifest.cut_keeps == "start_and_end", keeps_partial_turns=True)
        turns = turns.select(turns.ids.row_lengths() > 0)

        system = tf.strings.strip(tf.zeros_like(text) if system is None else system)
        row_ids = self._encode_bounded(system, _FORMAT_2_MAX_SYSTEM_TOKENS)
        candidates = [self.encode(tf.constant([manifest.system])), row_ids[:, :_FORMAT_2_MAX_SYSTEM_TOKENS]]
        indices = tf.where(row_ids.row_lengths() > 0, 1 + tf.range(tf.size(system)), 0)
        system_ids = tf.gather(tf.concat(candidates, axis=0), indices)
        ids = _DelimiterTable(self._delimiters).add_delimiters(
            system_ids, system_ids.row_lengths() > 0, turns, tf.zeros_like(text, tf.int64)
        )
        is_truncated = turns.is_truncated | (row_ids.row_lengths() > _FORMAT_2_MAX_SYSTEM_TOKENS)
        return EncodedConversations(ids, is_truncated, turns.has_omitted_turns)

    @override
    def _rewrite_turns(self, turns: tf.Tensor, reverse_indices: tf.Tensor) -> tf.Tensor:
        """Removes the reasoning from the assistant's turns, if the template does."""
        if not (reasoning_end := self._delimiters.reasoning_end):
            return turns
        padding_pattern = build_token_pattern(self._delimiters.reasoning_padding)
        answers = tf.strings.regex_replace(turns, rf"^\C*{re.escape(reasoning_end)}(?:{padding_pattern})*", "")
        return tf.where(reverse_indices % 2 == 1, answers, turns)

    @override
    def _normalize_whitespace(self, text: tf.Tensor, manifest: Manifest) -> tf.Tensor:
        """Only strips the text, like the exported template. Leading whitespace could merge with a delimiter."""
        if not manifest.context_length:
            return super()._normalize_whitespace(text, manifest)
        text = tf.strings.regex_replace(text, f"^{WHITESPACE}+|{WHITESPACE}+$", "")
        return tf.strings.regex_replace(text, TURN_SEPARATOR, " ")

    @override
    def _encode(self, text: tf.Tensor) -> tf.RaggedTensor:
        return self._bpe.encode(text)

    @override
    def _decode(self, ids: tf.RaggedTensor) -> tf.Tensor:
        return self._bpe.decode(ids)


class _DelimiterTable:
    """The delimiters' token ids, with a row for each variant of the template and the columns of `_Delimiter`."""

    def __init__(self, delimiters: ChatDelimiters[tuple[int, ...]]) -> None:
        rows = [
            [
                *(variant.bos + (variant.default_system or ()), variant.bos + variant.system[0]),
                *((), variant.system[1]),
                *(variant.user[0], variant.assistant[0]),
                *(variant.user[1], variant.assistant[1]),
                variant.get_generation_prompt()[:-1],
            ]
            for variant in delimiters.all_variants
        ]
        self._column_count = len(rows[0])
        self._ids = tf.ragged.constant([ids for row in rows for ids in row], tf.int32)
        self._lengths = self._ids.row_lengths()

    def count_tokens(self, variants: tf.Tensor, offsets: tf.Tensor | bool, *columns: _Delimiter) -> tf.Tensor:
        """Returns the total length of `columns` for each of `variants`."""
        return sum(tf.gather(self._lengths, self._get_indices(variants, offsets, column)) for column in columns)

    def add_delimiters(
        self, system_ids: tf.RaggedTensor, has_system: tf.Tensor, turns: truncation.Turns, variants: tf.Tensor
    ) -> tf.RaggedTensor:
        """Returns each conversation's prompt, int32 [n, None]."""
        turn_variants, is_assistant = _describe_turns(turns, variants)
        turn_ids = ragged.concat_rows(
            self._gather_ids(turn_variants, is_assistant, _Delimiter.TURN_PREFIX),
            turns.ids,
            self._gather_ids(turn_variants, is_assistant, _Delimiter.TURN_SUFFIX),
        )
        return ragged.concat_rows(
            self._gather_ids(variants, has_system, _Delimiter.START),
            system_ids,
            self._gather_ids(variants, has_system, _Delimiter.SYSTEM_END),
            turns.concatenate(turn_ids),
            self._gather_ids(variants, False, _Delimiter.END),
        )

    def _gather_ids(self, variants: tf.Tensor, offsets: tf.Tensor | bool, column: _Delimiter) -> tf.RaggedTensor:
        return tf.gather(self._ids, self._get_indices(variants, offsets, column))

    def _get_indices(self, variants: tf.Tensor, offsets: tf.Tensor | bool, column: _Delimiter) -> tf.Tensor:
        return variants * self._column_count + column.value + tf.cast(offsets, tf.int64)


def _describe_turns(turns: truncation.Turns, variants: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns each turn's variant, and whether it is the assistant's."""
    return tf.gather(variants, ragged.get_row_indices(turns.reverse_indices)), turns.reverse_indices.values % 2 == 1
