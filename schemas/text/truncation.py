"""Truncates tokenized conversations to token budgets. Lengths, limits and budgets are int64."""

from typing import NamedTuple

import tensorflow as tf

from schemas.text import ragged


class Turns(NamedTuple):
    """The turns of n conversations, oldest first. Each conversation has at least one."""

    ids: tf.RaggedTensor  # int32 [turns, None]
    reverse_indices: tf.RaggedTensor  # [n, None], each turn's index from the end of its conversation
    is_truncated: tf.Tensor  # bool [n], whether the last turn lost tokens
    has_omitted_turns: tf.Tensor  # bool [n], whether an earlier turn lost tokens or was removed

    def get_last_lengths(self) -> tf.Tensor:
        return self._gather_last(self.ids.row_lengths())

    def compute_limits(self, budgets: tf.Tensor, overheads: tf.Tensor | int) -> tf.Tensor:
        """Returns [turns]: what remains of `budgets` [n] after each turn's later turns, with their `overheads`."""
        total_costs = tf.cumsum(self.ids.row_lengths() + overheads)
        return (
            tf.gather(budgets - self._gather_last(total_costs), ragged.get_row_indices(self.reverse_indices))
            + total_costs
        )

    def truncate(self, limits: tf.Tensor, keeps_start: bool, keeps_partial_turns: bool) -> "Turns":
        """Applies `limits` [turns]. An earlier turn over its limit keeps its end if `keeps_partial_turns`."""
        lengths, is_last = self.ids.row_lengths(), self.reverse_indices.values == 0
        is_too_long = lengths > limits
        omitted_turns = ragged.select_values(self.reverse_indices, is_too_long & ~is_last)
        return Turns(
            truncate_rows(self.ids, limits, is_last & keeps_start),
            self.reverse_indices,
            self.is_truncated | self._gather_last(is_too_long),
            self.has_omitted_turns | (omitted_turns.row_lengths() > 0),
        ).select(limits >= 0 if keeps_partial_turns else ~is_too_long)

    def select(self, mask: tf.Tensor) -> "Turns":
        """Keeps each last turn, and the earlier turns where `mask` [turns] is true."""
        mask |= self.reverse_indices.values == 0
        return self._replace(
            ids=tf.gather(self.ids, tf.where(mask)[:, 0]),
            reverse_indices=ragged.select_values(self.reverse_indices, mask),
        )

    def concatenate(self, turn_ids: tf.RaggedTensor) -> tf.RaggedTensor:
        """Concatenates `turn_ids` [turns, None] by conversation, to [n, None]."""
        return self.reverse_indices.with_values(turn_ids).merge_dims(1, 2)

    def _gather_last(self, values: tf.Tensor) -> tf.Tensor:
        return tf.gather(values, self.reverse_indices.row_limits() - 1)


def truncate_rows(ids: tf.RaggedTensor, limits: tf.Tensor, keeps_start: tf.Tensor | bool) -> tf.RaggedTensor:
    """Truncates `ids` [n, None] to `limits` [n]. A row loses its middle where `keeps_start`, or else its start."""
    lengths, rows = ids.row_lengths(), ragged.get_row_indices(ids)
    head_lengths = (limits + 1) // 2 * tf.cast(keeps_start, tf.int64)
    positions, tail_starts = tf.ragged.range(lengths).values, lengths - limits + head_lengths
    is_kept = (positions < tf.gather(head_lengths, rows)) | (positions >= tf.gather(tail_starts, rows))
    return ragged.select_values(ids, is_kept)


def fit_system_prompts(
    system_ids: tf.RaggedTensor, last_turn_lengths: tf.Tensor, budgets: tf.Tensor
) -> tuple[tf.RaggedTensor, tf.Tensor]:
    """Truncates `system_ids` [n, None] to what the last turns leave of `budgets` [n], but to no less than half.

    Also returns whether each was truncated [n].
    """
    limits = tf.maximum(budgets - last_turn_lengths, budgets // 2)
    return truncate_rows(system_ids, limits, keeps_start=True), system_ids.row_lengths() > limits
