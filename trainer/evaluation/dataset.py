"""Selects the evaluation set: held-out pairs that no model was trained on and that fit every model's length limit."""

import itertools
import random
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import tensorflow as tf
from tqdm import tqdm

from schemas.formats.pair import SPLITS
from schemas.support import storage
from schemas.support.errors import UserError
from schemas.text.special_tokens import UNK_ID
from trainer.evaluation.pair_file import read_pair_file
from trainer.evaluation.text import Pair
from trainer.jobs.job import Job
from trainer.jobs.shards import Shards
from trainer.jobs.source import ModelSource


@dataclass(frozen=True)
class EvaluationSet:
    path: str  # of the shards or the file
    pairs: list[Pair]
    seen_count: int  # pairs excluded because a model was trained or validated on them
    too_long_count: int  # pairs excluded because the response exceeds a model's token limit


class TokenStats(NamedTuple):
    token_counts: np.ndarray  # [responses], excluding EOS
    is_in_vocabulary: np.ndarray  # [responses], true if the response has no unknown token


def compute_token_stats(model: ModelSource, responses: Sequence[str]) -> TokenStats:
    token_ids = model.tokenizer.encode_responses(tf.constant(responses, tf.string), model.preprocessing_config)
    return TokenStats(token_ids.row_lengths().numpy(), tf.reduce_all(token_ids != UNK_ID, axis=1).numpy())


def starts_with_file(data_paths: Sequence[str]) -> bool:
    return bool(data_paths) and storage.is_file(storage.to_absolute(data_paths[0]))


def load_evaluation_set(
    models: Sequence[ModelSource], data_paths: Sequence[str], split: str, max_pairs: int
) -> EvaluationSet:
    """Reads up to `max_pairs` from `data_paths[0]`, or else from the first job shards with the longest history."""
    is_file = starts_with_file(data_paths)
    explicit_shards = [Shards.open(directory) for directory in data_paths[is_file:]]
    jobs = [model for model in models if isinstance(model, Job)]
    training_shards = [_find_training_shards(job, explicit_shards) for job in jobs]
    other_shards = {shards.manifest.fingerprint: shards for shards in training_shards}
    if is_file:
        pairs = read_pair_file(path := storage.to_absolute(data_paths[0]))
        pairs = random.Random(0).sample(pairs, min(max_pairs, len(pairs)))  # A file may be sorted by topic.
    else:
        shards = _select_shards(explicit_shards, training_shards)
        path, pairs = shards.directory, list(itertools.islice(_read_pairs(shards, split), max_pairs))
        if not pairs:
            raise UserError(f"{path} has no {split} pairs: mine with a larger --{split}_share, or pass --data FILE")
        # The splits of one shard directory are disjoint, but other shards may have split the same corpus differently.
        other_shards.pop(shards.manifest.fingerprint, None)

    unseen_pairs = _remove_seen_pairs(pairs, other_shards.values(), split)
    responses = [pair.response for pair in unseen_pairs]
    length_masks = [
        compute_token_stats(model, responses).token_counts <= _get_response_limit(model)
        for model in models
        if responses
    ]
    selected_pairs = list(itertools.compress(unseen_pairs, np.all(length_masks, axis=0))) if responses else []
    seen_count, too_long_count = len(pairs) - len(unseen_pairs), len(unseen_pairs) - len(selected_pairs)
    if not selected_pairs:
        raise UserError(
            f"no {split} pair of {path} is valid for all models ({seen_count:,} were seen in training, and "
            f"{too_long_count:,} are too long): pass other pairs with --data, or evaluate the models separately"
        )
    return EvaluationSet(path, selected_pairs, seen_count, too_long_count)


def _select_shards(explicit_shards: Sequence[Shards], training_shards: Sequence[Shards]) -> Shards:
    if not (candidates := explicit_shards[:1] or training_shards):
        raise UserError("a pretrained model has no held-out pairs of its own: pass shards or a file with --data")
    shards = max(candidates, key=lambda shards: shards.manifest.history)
    required_history = max((shards.manifest.history for shards in training_shards), default=0)
    if shards.manifest.history < required_history:
        raise UserError(
            f"{shards.directory} has --history {shards.manifest.history}, which is less than a model needs: "
            f"start --data with shards built with --history {required_history}"
        )
    return shards


def _remove_seen_pairs(pairs: Sequence[Pair], training_shards: Iterable[Shards], split: str) -> list[Pair]:
    unseen_keys = set(map(Pair.strip_history, pairs))
    for shards in training_shards:
        for seen_split in SPLITS[: SPLITS.index(split)]:  # validation counts as seen: it selected the checkpoint
            total, label = shards.manifest.counts[seen_split].pairs, f"Checking {seen_split} pairs for overlap"
            seen_pairs = tqdm(_read_pairs(shards, seen_split), label, total, leave=False, disable=None)
            unseen_keys.difference_update(map(Pair.strip_history, seen_pairs))
    return [pair for pair in pairs if pair.strip_history() in unseen_keys]


def _get_response_limit(model: ModelSource) -> int:
    """A chat model was pretrained on long responses, whereas other models know only their shards' lengths."""
    is_chat_model = model.inference_config.context_length > 0
    return model.max_scored_tokens if is_chat_model else model.preprocessing_config.max_response_tokens


def _find_training_shards(job: Job, candidates: Sequence[Shards]) -> Shards:
    """Finds the job's shards by fingerprint, among `candidates` or at the path that the job recorded."""
    expected_fingerprint = job.metadata.shards.fingerprint
    for shards in candidates:
        if shards.manifest.fingerprint == expected_fingerprint:
            return shards
    try:
        shards = Shards.open(job.data_dir)
    except UserError:
        reason = "are no longer at"
    else:
        if shards.manifest.fingerprint == expected_fingerprint:
            return shards
        reason = "have been replaced at"
    raise UserError(
        f"the shards of {job.directory} {reason} {job.data_dir}, and are needed to exclude its training pairs: "
        "add their current path to --data"
    )


def _read_pairs(shards: Shards, split: str) -> Iterator[Pair]:
    source_names = [re.sub(r"^(\.\./)+", "", summary.path) for summary in shards.manifest.inputs]
    for batch in shards.iterate_texts(split):
        for *texts, input_index in zip(*(column.numpy() for column in batch), strict=True):
            prompt, response, system = map(bytes.decode, texts)
            yield Pair(prompt, response, system, source_names[input_index] if input_index >= 0 else "")
