"""Gathers the columns of `pair.SCHEMA` for the responses of a filtered batch."""

import hashlib
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipelines.mining.batch_masking import BatchMasker
from pipelines.mining.cleaning import clean_labels
from pipelines.mining.filters.base import FilterBatch, PairChunk
from pipelines.mining.settings import MiningSettings
from pipelines.mining.speakers import assign_speakers
from pipelines.sources.kernels import match_pattern
from schemas.formats import pair

# A prompt is copied into each of its pairs, so a record batch is limited by its text and not by its number of turns.
_BATCH_CHARS = 8 << 20
_HTTP_URL = "(?i)^https?://"  # Any other link may run a script when displayed, or disclose a local path.


def compute_split(source: str, conversation_id: str, settings: MiningSettings) -> str:
    """Hashes the id to [0, 1). Test and validation take opposite ends, so resizing one does not change the other."""
    digest = hashlib.blake2b(f"{source}:{conversation_id}".encode(), digest_size=6).digest()
    position = int.from_bytes(digest, "big") / 2**48
    if position < settings.test_share:
        return "test"
    return "validation" if position >= 1 - settings.validation_share else "train"


def build_pairs(batch: FilterBatch, masker: BatchMasker, source: str) -> Iterator[PairChunk]:
    chains = batch.build_chains()
    speakers = assign_speakers(batch, batch.flag_chain_turns(chains))
    splits = _assign_splits(batch, batch.conversation_indices[chains[:, -1]], source)
    for split in pair.SPLITS:
        if len(split_chains := chains[splits == split]):
            char_counts = np.where(split_chains >= 0, batch.lengths[split_chains], 0).sum(axis=1)
            for chunk in np.split(split_chains, np.flatnonzero(np.diff(np.cumsum(char_counts) // _BATCH_CHARS)) + 1):
                yield PairChunk(split, chunk[:, -1], _build_record_batch(batch, masker, speakers, chunk, source, split))


def _assign_splits(batch: FilterBatch, conversation_indices: np.ndarray, source: str) -> np.ndarray:
    indices, inverse = np.unique(conversation_indices, return_inverse=True)
    ids, allowed_splits = (batch.conversations[name].take(indices).to_pylist() for name in ("id", "splits"))
    splits = [
        split if (split := compute_split(source, id_, batch.settings)) in (allowed or pair.SPLITS) else allowed[0]
        for id_, allowed in zip(ids, allowed_splits, strict=True)
    ]
    return np.array(splits, str)[inverse]


def _build_record_batch(
    batch: FilterBatch, masker: BatchMasker, speakers: pa.Array, chains: np.ndarray, source: str, split: str
) -> pa.RecordBatch:
    prompt_rows, response_rows = chains[:, -2], chains[:, -1]
    responses = batch.turns.select(["id", "score", "link", "accepted", "created_at"]).take(response_rows)
    conversation_indices = batch.conversation_indices[response_rows]
    conversations = batch.conversations.select(["id", "community"]).take(conversation_indices)
    links, communities = clean_labels(responses["link"]), clean_labels(conversations["community"])
    licences, credit = (clean_labels(_join_values(chains, batch.turns[name])) for name in ("licence", "credit"))
    if batch.curated:  # A table can have any text in these columns.
        communities, licences = masker.mask_labels(communities), masker.mask_labels(licences)
    milliseconds = pc.round(pc.multiply(responses["created_at"], 1000))
    columns = {
        "prompt": batch.texts.take(prompt_rows),
        "response": batch.texts.take(response_rows),
        "history": _gather_lists(chains[:, :-2], batch.texts),
        "split": pa.repeat(split, len(chains)),
        "source": pa.repeat(source, len(chains)),
        "conversation_id": masker.mask_ids(conversations["id"]),
        "response_id": masker.mask_ids(responses["id"]),
        "community": communities,
        "score": responses["score"],
        "link": masker.mask_labels(pc.if_else(match_pattern(links, _HTTP_URL), links, None)),
        "licence": licences,
        "credit": masker.mask_labels(credit),
        "speakers": _gather_lists(chains, speakers),
        "accepted": responses["accepted"],
        "system": batch.system_prompts.take(conversation_indices),
        "prompt_id": masker.mask_ids(batch.turns["id"].take(prompt_rows)),
        "created_at": pc.if_else(pc.is_nan(milliseconds), None, milliseconds).cast(pa.int64()),
        "rejected": _gather_rejected(batch, response_rows),
    }
    return pa.RecordBatch.from_pydict(columns, pair.SCHEMA)


def _gather_lists(chains: np.ndarray, values: pa.Array) -> pa.ListArray:
    offsets = np.append(0, np.cumsum((chains >= 0).sum(axis=1))).astype(np.int32)
    return pa.ListArray.from_arrays(offsets, values.take(chains[chains >= 0]))


def _gather_rejected(batch: FilterBatch, response_rows: np.ndarray) -> pa.ListArray:
    """`response_rows` must be sorted."""
    rejected_rows, preferred_rows = batch.rejections
    is_selected = batch.is_usable[rejected_rows] & np.isin(preferred_rows, response_rows)
    pair_indices = np.searchsorted(response_rows, preferred_rows[is_selected])
    counts = np.bincount(pair_indices, minlength=len(response_rows))
    texts = batch.texts.take(rejected_rows[is_selected][np.argsort(pair_indices, kind="stable")])
    return pa.ListArray.from_arrays(np.append(0, np.cumsum(counts)).astype(np.int32), texts, mask=pa.array(counts == 0))


def _join_values(chains: np.ndarray, values: pa.Array) -> pa.Array:
    """Joins the distinct values of each chain's turns."""
    if values.null_count == len(values):
        return pa.nulls(len(chains), pa.string())
    lists = _gather_lists(chains, values).to_pylist()
    return pa.array(["; ".join(dict.fromkeys(filter(None, items))) or None for items in lists], pa.string())
