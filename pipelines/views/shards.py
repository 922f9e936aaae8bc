"""Describes a shard directory: its counts, its length percentiles and sample records with their tokens."""

import random
from collections.abc import Iterator

import numpy as np
import tensorflow as tf

from pipelines.views.manifest import format_manifest, get_warnings
from pipelines.views.settings import SampleOptions
from pipelines.views.text import format_fields
from schemas import records
from schemas.formats.manifest import FILE_NAME as MANIFEST_FILE
from schemas.formats.manifest import Manifest
from schemas.support import storage
from schemas.support.errors import UserError
from schemas.support.terminal import format_table
from schemas.text import conversation, vocabulary
from schemas.text.glimpse import count_tokens
from schemas.text.special_tokens import PAD_ID, UNK_ID

_SAMPLE_SIZE = 10_000  # The records are shuffled, so the first ones are an unbiased sample.
_TREE_SAMPLE_SIZE = 500
_PERCENTILES = {"median": 50, "90%": 90, "99%": 99, "longest": 100}


def describe_shards(path: str, options: SampleOptions) -> Iterator[str]:
    split, manifest_path = options.split, storage.join(path, MANIFEST_FILE)
    manifest = Manifest.from_json(storage.read_bytes(manifest_path), manifest_path)
    shard_vocabulary = vocabulary.Vocabulary.from_bytes(storage.read_bytes(storage.join(path, vocabulary.FILE_NAME)))
    tokens = shard_vocabulary.tokens
    yield format_manifest(manifest)
    if shard_vocabulary.byte_level and (date := shard_vocabulary.byte_level.template_date):
        yield f"note: the chat template's date is fixed at {date}"
    yield from (f"note: {warning}" for warning in get_warnings(manifest))
    if not manifest.counts[split].pairs:
        return

    def format_tokens(ids: tf.Tensor) -> str:
        return "|".join(tokens[token_id] for token_id in ids.numpy() if token_id != PAD_ID).replace("\n", "\\n")

    def sample_rows(batch: tf.Tensor) -> list[int]:
        return random.Random(options.seed).sample(range(len(batch)), min(options.samples, len(batch)))

    pairs = records.parse_pairs(_read_first_records(path, "pairs", split))
    yield _format_length_table(pairs, split)
    for row in sample_rows(pairs.context):
        system = pairs.system[row].numpy().decode() or manifest.system
        yield f"{split} pair\n" + format_fields(
            *([("system", system)] if system else []),
            ("prompt", conversation.format_for_display(pairs.context[row].numpy().decode())),
            ("tokens", format_tokens(pairs.prompt_ids[row])),
            ("response", pairs.response[row].numpy().decode()),
            ("tokens", format_tokens(pairs.response_ids[row])),
        )
    if manifest.glimpse_length:
        glimpses = records.parse_glimpses(_read_first_records(path, "glimpses", split))
        for row in sample_rows(glimpses.labels):
            features = zip(("encoder", "decoder", "labels"), glimpses, strict=True)
            yield f"{split} glimpse\n" + format_fields(*((label, format_tokens(ids[row])) for label, ids in features))
    if manifest.counts[split].trees:
        trees = records.parse_trees(_read_first_records(path, "trees", split, _TREE_SAMPLE_SIZE))
        for row in sample_rows(trees.labels):
            branches = _split_into_branches(trees.subtree_sizes[row].numpy())
            yield (
                f"{split} tree, with each branch's start position; <s> starts a supervised response\n"
                + format_fields(
                    *(
                        (f"at {position}", format_tokens(trees.input_ids[row, indices]))
                        for position, indices in branches
                    )
                )
            )


def _split_into_branches(subtree_sizes: np.ndarray) -> Iterator[tuple[int, slice]]:
    """Yields the position and the indices of each run of tokens that ends in a leaf."""
    subtree_ends, start = np.arange(len(subtree_sizes)) + subtree_sizes, 0
    for leaf_index in np.flatnonzero(subtree_sizes == 1).tolist():
        yield int(np.sum(subtree_ends[:start] > start)), slice(start, leaf_index + 1)
        start = leaf_index + 1


def _read_first_records(path: str, record_type: records.RecordType, split: str, count: int = _SAMPLE_SIZE) -> tf.Tensor:
    pattern = records.get_file_pattern(path, record_type, split)
    files = sorted(storage.match_files(pattern))
    try:
        return next(iter(tf.data.TFRecordDataset(files, records.COMPRESSION).batch(count)))
    except (tf.errors.OpError, StopIteration):
        raise UserError(f"the files {pattern} are missing or corrupt; build the shards again") from None


def _format_length_table(pairs: records.PairBatch, split: str) -> str:
    rows: list[tuple[str | int, ...]] = [(f"tokens in {len(pairs.context):,} {split} pairs", *_PERCENTILES, "unknown")]
    for side, ids in {"prompt": pairs.prompt_ids, "response": pairs.response_ids}.items():
        token_counts = count_tokens(ids).numpy()
        unknown_rate = np.count_nonzero(ids == UNK_ID) / max(token_counts.sum(), 1)
        percentiles = np.percentile(token_counts, list(_PERCENTILES.values()), method="nearest")
        rows.append((side, *percentiles.tolist(), f"{unknown_rate:.2%}"))
    return format_table(rows)
