"""Converts between rows of Python values and the column tensors of a signature, and groups rows into batches."""

import itertools
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

type Row = dict[str, Any]  # one value for each input, or each output, of a signature
type ProgressCallback = Callable[[int], object]  # receives the number of newly completed rows


def convert_to_tensor(values: list[Any]) -> tf.Tensor:
    if isinstance(values[0], int):
        return tf.constant(values, tf.int64)
    # Undecodable bytes in a command-line argument reach Python as lone surrogates.
    return tf.constant([value.encode(errors="replace") if isinstance(value, str) else value for value in values])


def convert_to_rows(columns: Mapping[str, tf.Tensor]) -> list[Row]:
    lists = [_convert_to_list(name, tensor) for name, tensor in columns.items()]
    return [dict(zip(columns, row, strict=True)) for row in zip(*lists, strict=True)]


def map_batches(
    function: Callable[[Sequence[Row]], list[Row]],
    rows: Sequence[Row],
    get_batch_size: Callable[[Row], int],
    on_progress: ProgressCallback | None,
) -> list[Row]:
    """Applies `function` to batches of similar length, and returns its outputs in the order of `rows`."""
    outputs: dict[int, Row] = {}
    for indices in _batch_by_length(rows, get_batch_size):
        outputs |= zip(indices, function([rows[index] for index in indices]), strict=True)
        if on_progress:
            on_progress(len(indices))
    return [outputs[index] for index in range(len(rows))]


def split_into_batches[T](items: Iterable[T], get_batch_size: Callable[[T], int]) -> Iterator[list[T]]:
    """Yields consecutive batches, none of them larger than `get_batch_size` of any of its items."""
    batch: list[T] = []
    max_size = sys.maxsize
    for item in items:
        item_max_size = get_batch_size(item)
        if len(batch) >= min(max_size, item_max_size):
            yield batch
            batch, max_size = [], sys.maxsize
        batch.append(item)
        max_size = min(max_size, item_max_size)
    if batch:
        yield batch


def _batch_by_length(rows: Sequence[Row], get_batch_size: Callable[[Row], int]) -> Iterator[list[int]]:
    """Yields row indices. Sorting minimizes padding and groups equal prompts, which a batch encodes only once."""

    def get_bucket(index: int) -> int:
        return len(rows[index].get("response", "")).bit_length()

    texts = [row["system"] + row["prompt"] for row in rows]
    order = sorted(range(len(rows)), key=lambda index: (get_bucket(index), len(texts[index]), texts[index]))
    for _, indices in itertools.groupby(order, get_bucket):
        yield from split_into_batches(indices, lambda index: get_batch_size(rows[index]))


def _convert_to_list(name: str, tensor: tf.Tensor) -> list[Any]:
    if tensor.dtype == tf.string and name != "token_bytes":  # A token can be part of a UTF-8 character.
        return np.vectorize(bytes.decode, otypes=[object])(tensor.numpy()).tolist()
    return tensor.numpy().tolist()
