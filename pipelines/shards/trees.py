"""Merges tokenized examples into prefix tries, in the depth-first layout that `schemas.records.TreeBatch` defines."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from schemas.text.special_tokens import BOS_ID, EOS_ID, PAD_ID

# A batch of a few large trees is less varied than a batch of separate examples, and attention is quadratic in a row.
MAX_TREE_TOKENS = 1024
MAX_TREE_RESPONSES = 16


class Tree(NamedTuple):
    input_ids: list[int]
    subtree_sizes: list[int]
    labels: list[int]


class _Branch(NamedTuple):
    """An example, and the length of the prefix that it shares with the previous one."""

    shared_length: int
    prompt_ids: Sequence[int]
    response_ids: Sequence[int]


def build_trees(
    examples: Iterable[tuple[Sequence[int], Sequence[int]]],
    header_end_id: int,
    max_tokens: int = MAX_TREE_TOKENS,
    max_responses: int = MAX_TREE_RESPONSES,
) -> Iterator[Tree]:
    """Yields trees that contain each (prompt_ids, response_ids) of `examples` once, regardless of their order.

    `header_end_id` is the last token of the assistant's header. BOS_ID replaces it before a supervised response, and
    the model embeds both alike, so a response is shared with the later examples that have it in their history.

    A tree exceeds `max_tokens` or `max_responses` only if it is one path. Splitting a path would not shorten its last
    example, and would repeat its history.
    """
    branches: list[_Branch] = []
    previous_sequence: list[int] = []
    token_count = 0
    for sequence, prompt_length in sorted(
        ([*prompt_ids, header_end_id, *response_ids], len(prompt_ids)) for prompt_ids, response_ids in examples
    ):
        # Only the prompt is shared, because a position has one label.
        shared_length = _get_common_prefix_length(previous_sequence, sequence[:prompt_length])
        token_count += len(sequence) - shared_length
        if token_count > len(sequence) and (len(branches) >= max_responses or token_count > max_tokens):
            yield _flatten_branches(branches)
            branches, shared_length, token_count = [], 0, len(sequence)
        branches.append(_Branch(shared_length, sequence[:prompt_length], sequence[prompt_length + 1 :]))
        previous_sequence = sequence
    if branches:
        yield _flatten_branches(branches)


def _flatten_branches(branches: Iterable[_Branch]) -> Tree:
    input_ids: list[int] = []
    labels: list[int] = []
    subtree_ends: dict[int, int] = {}
    path: list[int] = []  # the indices of the previous example's tokens
    for shared_length, prompt_ids, response_ids in branches:
        start = len(input_ids)
        input_ids += [*prompt_ids[shared_length:], BOS_ID, *response_ids]
        labels += [PAD_ID] * (len(prompt_ids) - shared_length) + [*response_ids, EOS_ID]
        path[shared_length:] = range(start, len(input_ids))
        subtree_ends |= dict.fromkeys(path, len(input_ids))
    return Tree(input_ids, [subtree_ends[index] - index for index in range(len(input_ids))], labels)


def _get_common_prefix_length(left: Sequence[int], right: Sequence[int]) -> int:
    length = min(len(left), len(right))
    return next((index for index in range(length) if left[index] != right[index]), length)
