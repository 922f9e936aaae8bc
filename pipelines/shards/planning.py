"""Runs on the driver: derives the vocabulary, the token limits and the file layout from a sample of the input."""

import copy
import sys
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipelines.shards import encoding, limits, sampling, shares, tokenization
from pipelines.shards.config import MAX_TOKENS, ShardConfig
from pipelines.shards.inputs import PairDirectory
from pipelines.shards.layout import ShardLayout
from pipelines.shards.selection import TRAIN_INDEX
from schemas.formats.manifest import InputSummary, Manifest
from schemas.formats.pair import SPLITS
from schemas.records import RecordType
from schemas.support import paths
from schemas.support.errors import UserError
from schemas.text import vocabulary_training
from schemas.text.tokenizer import create_tokenizer
from schemas.text.vocabulary import Vocabulary

_SIZE_ESTIMATE_PAIRS = 500  # The driver encodes this many pairs per input to estimate the size of their records.
_DEFAULT_CONTEXT_LENGTH = 2048  # transformers' default for a Llama config that states none
_MAX_RESPONSE_FRACTION = 7 / 8  # of a chat model's context, which leaves room for the delimiters and a short prompt


class InputGroup(NamedTuple):
    """The curated or the scraped inputs, which have separate token limits."""

    is_curated: bool
    manifest: Manifest  # with the group's limits
    graph_path: str  # the saved tokenizer graph


class ShardPlan(NamedTuple):
    vocabulary: Vocabulary
    # Without the counts, checksums and fingerprint. The commit raises its token limits to fit the curated pairs.
    partial_manifest: Manifest
    layout: ShardLayout
    groups: list[InputGroup]


def create_plan(
    directories: Sequence[PairDirectory],
    config: ShardConfig,
    vocabulary: Vocabulary | None,
    output_path: str,
    scratch_directory: str,
) -> ShardPlan:
    sample = sampling.sample_pairs(directories, config)
    if not len(sample.mixture):
        raise UserError(f"no training pair is within --max_characters {config.max_characters}; increase it")
    texts = sample.get_unique_texts()
    if vocabulary is None:
        print(f"Training a {config.unit} vocabulary on a sample of the training pairs.", file=sys.stderr)
        vocabulary = vocabulary_training.train_vocabulary(texts, config.unit, config.vocabulary_size)

    languages = {directory.report.language for directory in directories}
    manifest = Manifest(
        unit=config.unit,
        glimpse_length=config.glimpse_length,
        max_prompt_tokens=MAX_TOKENS,
        max_response_tokens=MAX_TOKENS,
        max_characters=config.max_characters,
        history=config.history,
        keep_near_duplicates=config.keep_near_duplicates,
        cut_keeps="start_and_end",
        # If the training text has no newline, the model handles a user's newline better as a space.
        line_breaks=config.always_keeps_line_breaks
        or (vocabulary.can_encode_line_breaks and any("\n" in text for text in texts)),
        system=config.system,
        has_system_prompts=True,  # An empty one adds no tokens. The commit sets the actual value.
        pretrained=paths.strip_directory(vocabulary.pretrained),
        context_length=vocabulary.context_length or (_DEFAULT_CONTEXT_LENGTH if config.is_chat_model else 0),
        vocabulary_size=vocabulary.size,
        vocabulary_hash=vocabulary.hash,
        language=languages.pop() if len(languages) == 1 else "any",
        counts={},
        fingerprint="",
    )
    prompt_policy, response_policy = limits.get_limit_policies(config.unit, config.history)
    manifests = {  # by `is_curated`
        True: _set_limits(manifest, config, MAX_TOKENS, MAX_TOKENS),
        False: _set_limits(manifest, config, prompt_policy.maximum, response_policy.maximum),
    }
    tokenizer = create_tokenizer(vocabulary)
    # An input without training pairs uses the mixture as its sample.
    batches = [
        tokenization.tokenize_eagerly(
            pairs or sample.mixture[: sampling.PAIRS_PER_INPUT], tokenizer, manifests[directory.is_curated]
        )
        for pairs, directory in zip(sample.by_input, directories, strict=True)
    ]
    scraped_batches = [
        batch
        for batch, directory in zip(batches, directories, strict=True)
        if directory.weight and not directory.is_curated
    ]
    manifests[False] = _set_limits(
        manifest,
        config,
        prompt_policy.compute_limit([_get_lengths(batch, "prompt_ids") for batch in scraped_batches]),
        response_policy.compute_limit([_get_lengths(batch, "response_ids") for batch in scraped_batches]),
    )

    input_manifests = [manifests[directory.is_curated] for directory in directories]
    if config.shares:
        token_counts = map(
            _estimate_supervised_tokens, directories, batches, input_manifests, sample.distinct_fractions
        )
        directories = shares.assign_weights(directories, config.shares, list(token_counts))
    inputs = tuple(_summarize_input(directory, output_path) for directory in directories)
    manifests = {is_curated: copy.replace(value, inputs=inputs) for is_curated, value in manifests.items()}
    return ShardPlan(
        vocabulary,
        manifests[False],
        _estimate_layout(directories, batches, input_manifests, config.has_trees),
        [
            InputGroup(
                is_curated, group_manifest, tokenization.save_graph(vocabulary, group_manifest, scratch_directory)
            )
            for is_curated, group_manifest in manifests.items()
            if any(directory.is_curated == is_curated for directory in directories)
        ],
    )


def _set_limits(manifest: Manifest, config: ShardConfig, prompt_default: int, response_default: int) -> Manifest:
    max_response_tokens = config.max_response_tokens or response_default
    if config.is_chat_model:
        max_response_tokens = min(max_response_tokens, int(_MAX_RESPONSE_FRACTION * manifest.context_length))
    return copy.replace(
        manifest, max_prompt_tokens=config.max_prompt_tokens or prompt_default, max_response_tokens=max_response_tokens
    )


def _get_lengths(batch: pa.RecordBatch, column: str) -> np.ndarray:
    return pc.list_value_length(batch[column]).to_numpy()


def _estimate_supervised_tokens(
    directory: PairDirectory, batch: pa.RecordBatch, manifest: Manifest, distinct_fraction: float
) -> float:
    lengths = _get_lengths(batch, "response_ids")[batch["split"].to_numpy() == TRAIN_INDEX]
    mean_label_count = np.sum(lengths[lengths <= manifest.max_response_tokens] + 1) / max(len(lengths), 1)
    return float(mean_label_count * distinct_fraction * directory.report.splits["train"])


def _estimate_layout(
    directories: Sequence[PairDirectory],
    batches: Sequence[pa.RecordBatch],
    manifests: Sequence[Manifest],
    has_trees: bool,
) -> ShardLayout:
    sizes: dict[RecordType, np.ndarray] = {}
    for directory, batch, manifest in zip(directories, batches, manifests, strict=True):
        pair_counts = np.array(
            [directory.report.splits[split] * (directory.weight if split == "train" else 1) for split in SPLITS]
        )
        bytes_per_pair = encoding.estimate_bytes_per_pair(batch[:_SIZE_ESTIMATE_PAIRS], manifest, has_trees)
        for record_type, pair_bytes in bytes_per_pair.items():
            sizes[record_type] = sizes.get(record_type, 0) + pair_bytes * pair_counts
    return ShardLayout.from_sizes(sizes)


def _summarize_input(directory: PairDirectory, output_path: str) -> InputSummary:
    path = paths.to_relative(directory.path, output_path)
    report = directory.report
    return InputSummary(path, directory.weight, source=report.source, licence=report.licence, curated=report.curated)
