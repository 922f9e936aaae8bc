"""Finds near-duplicate pairs in linear time, with locality-sensitive hashing (LSH).

Each pair's sketch is shuffled once per band, under a key that similar pairs are likely to share: a few MinHash values,
or the hash of one side's normalized text. Pairs that share a key are then compared by edit distance, so LSH can cause
false negatives but no false positives.
"""

from collections.abc import Iterator, Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipelines.runtime.shuffle import HASH_COLUMN
from pipelines.shards import keys, similarity
from pipelines.shards.selection import TRAIN_INDEX
from pipelines.shards.similarity import SIDES, SimilarityThreshold
from schemas.formats.manifest import InputSummary
from schemas.formats.pair import SPLITS

BAND_COUNT = 16
_HASHES_PER_BAND = 3
_EDGE_COLUMNS = ["left_key", "right_key", "split"]
_WINDOW_SIZE = 8  # Frequent words put many pairs under one key, so each is compared with this many on either side.

# Leakage into a held-out split does more harm than a duplicate within a split, so its threshold is looser.
_WITHIN_SPLIT_THRESHOLD = SimilarityThreshold(Fraction(1, 8), Fraction(1, 4))
_CROSS_SPLIT_THRESHOLD = SimilarityThreshold(Fraction(1, 4), Fraction(1, 2), ignore_punctuation=True)


class Matches(NamedTuple):
    """The near-duplicates in one bucket of sketches."""

    # The hash of a pair, and in `similar_split` the split of a similar pair with a higher priority. A match within a
    # split applies only to its `context_key`. Across splits, that column is null.
    markers: pa.Table
    # The `left_key`, `right_key` and earlier `split` of each match that involves a curated held-out pair, and of each
    # link from such a pair to its conversation. The hash is constant, so that `propagate_splits` gets them all.
    edges: pa.Table


def compute_bands(pairs: pa.Table) -> Iterator[pa.Table]:
    """Yields the sketches of labeled `pairs` once per band. A row's hash modulo BAND_COUNT is its band index."""
    sketches = similarity.compute_sketches(pairs)
    minhash_band_count = BAND_COUNT - len(SIDES)
    signatures = similarity.compute_minhashes(sketches, minhash_band_count * _HASHES_PER_BAND, bigrams=False)
    minhash_keys = np.zeros((minhash_band_count, len(pairs)), np.uint64)
    for hashes in np.split(signatures.T, _HASHES_PER_BAND):
        minhash_keys = keys.derive_keys(minhash_keys ^ hashes, 0)
    side_keys = [keys.derive_keys(sketches[f"{side}_hash"].to_numpy().astype(np.uint64), 0) for side in SIDES]
    # Among the pairs that share a band key, sorting by bigram MinHash makes those with similar word order adjacent.
    bigram_signatures = similarity.compute_minhashes(sketches, BAND_COUNT + 3, bigrams=True).astype(np.uint16)

    labels = {"pair_key": pairs[HASH_COLUMN]} | {name: pairs[name] for name in ("context_key", "input", "split")}
    labels["conversation_key"] = _hash_held_out_conversations(pairs)
    for band_index, band_keys in enumerate([*minhash_keys, *side_keys]):
        sort_keys = bigram_signatures[:, band_index : band_index + 4].copy().view(np.uint64).ravel()
        columns = {HASH_COLUMN: band_keys - band_keys % BAND_COUNT + band_index, "sort_key": sort_keys} | labels
        yield pa.table(columns | dict(zip(sketches.column_names, sketches.columns, strict=True)))


def find_near_duplicates(sketches: pa.Table, inputs: Sequence[InputSummary]) -> Matches:
    """Marks the pair with the lower priority in each match.

    Priority is by split (train, validation, test), then curated before scraped, then by weight. The paraphrases of a
    curated input are deliberate, so its pairs are not marked within a split.
    """
    is_curated_input = np.array([summary.is_curated for summary in inputs])
    conversation_edges = _link_conversations(sketches, is_curated_input)
    sketches = _select_collisions(sketches, is_curated_input, np.array([summary.weight for summary in inputs]))
    splits, pair_keys, context_keys = (sketches[name].to_numpy() for name in ("split", "pair_key", "context_key"))
    is_curated = is_curated_input[sketches["input"].to_numpy()]
    is_movable = is_curated & (splits != TRAIN_INDEX)
    checker = similarity.SimilarityChecker(sketches)

    def select_matches(rows: np.ndarray, is_candidate: np.ndarray, threshold: SimilarityThreshold) -> np.ndarray:
        rows = rows[:, is_candidate]
        return rows[:, checker.is_similar(rows[0], rows[1], threshold)]

    similar_splits, is_duplicate, edge_rows = splits.copy(), np.zeros(len(sketches), bool), []
    for rows in map(np.stack, _generate_candidates(sketches[HASH_COLUMN].to_numpy(), sketches["sort_key"].to_numpy())):
        higher_rows, lower_rows = rows
        is_cross_split = splits[higher_rows] != splits[lower_rows]
        can_repeat = ~is_cross_split & ~is_curated[lower_rows] & (context_keys[higher_rows] == context_keys[lower_rows])
        is_duplicate[select_matches(rows, can_repeat, _WITHIN_SPLIT_THRESHOLD)[1]] = True
        # Two pairs of one held-out split would leak if only one of them moved.
        leaks = select_matches(rows, is_cross_split | is_movable[rows].any(axis=0), _CROSS_SPLIT_THRESHOLD)
        np.minimum.at(similar_splits, leaks[1], splits[leaks[0]])
        edge_rows.append(leaks[:, is_movable[leaks].any(axis=0)])

    is_leak = similar_splits < splits
    markers = pa.table(
        {HASH_COLUMN: pair_keys, "context_key": pa.array(context_keys, mask=is_leak), "similar_split": similar_splits}
    )
    higher_rows, lower_rows = np.concatenate(edge_rows, axis=1)
    match_edges = [pair_keys[higher_rows], pair_keys[lower_rows], splits[higher_rows]]
    edges = pa.concat_tables(pa.table(columns, _EDGE_COLUMNS) for columns in (match_edges, conversation_edges))
    edges = edges.append_column(HASH_COLUMN, pa.array(np.zeros(len(edges), np.uint64)))
    return Matches(markers.filter(is_duplicate | is_leak), edges)


def propagate_splits(edges: pa.Table) -> pa.Table:
    """Returns markers that give each pair of `Matches.edges` the earliest split of its connected component.

    A curated pair that moves to training would otherwise leak the held-out pairs that resemble it or precede it.
    """
    pair_keys, nodes = np.unique([edges["left_key"].to_numpy(), edges["right_key"].to_numpy()], return_inverse=True)
    node_splits, edge_splits = np.full(len(pair_keys), len(SPLITS), np.int8), edges["split"].to_numpy()
    while (node_splits[nodes] > edge_splits).any():  # `nodes` is [2, edges].
        for endpoints in nodes:
            np.minimum.at(node_splits, endpoints, edge_splits)
        edge_splits = node_splits[nodes].min(axis=0)
    return pa.table({HASH_COLUMN: pair_keys, "similar_split": node_splits})


def _hash_held_out_conversations(pairs: pa.Table) -> keys.Keys:
    """Returns 0 for a training pair, and for a pair without a conversation id."""
    has_key = (pairs["split"].to_numpy() != TRAIN_INDEX) & (pc.binary_length(pairs["conversation_id"]).to_numpy() > 0)
    conversation_keys, held_out = np.zeros(len(pairs), np.uint64), pairs.filter(has_key)
    conversation_keys[has_key] = keys.derive_keys(keys.hash_rows(held_out["conversation_id"]), held_out["input"])
    return conversation_keys


def _link_conversations(sketches: pa.Table, is_curated: np.ndarray) -> list[np.ndarray]:
    """Returns an edge from each curated held-out pair to its conversation, with the pair's earliest split."""
    names = ("pair_key", "conversation_key", "input", "split")
    is_first_band = sketches[HASH_COLUMN].to_numpy() % BAND_COUNT == 0  # Equal pairs share a bucket in every band.
    pair_keys, conversation_keys, inputs, splits = (sketches[name].to_numpy()[is_first_band] for name in names)
    _, indices = np.unique(pair_keys, return_inverse=True)
    earliest_splits = np.full(len(splits), len(SPLITS), np.int8)
    np.minimum.at(earliest_splits, indices, splits)
    is_linked = is_curated[inputs] & (conversation_keys != 0)
    return [pair_keys[is_linked], conversation_keys[is_linked], earliest_splits[indices[is_linked]]]


def _select_collisions(sketches: pa.Table, is_curated: np.ndarray, weights: np.ndarray) -> pa.Table:
    """Returns the rows whose hash is not unique, sorted by hash and priority. Of identical pairs, the first is kept."""
    hashes = sketches[HASH_COLUMN].to_numpy()
    rows = np.argsort(hashes)
    rows = rows[~_is_unique(hashes[rows])]
    hashes, pair_keys, context_keys, inputs, splits = (
        sketches[name].to_numpy()[rows] for name in (HASH_COLUMN, "pair_key", "context_key", "input", "split")
    )
    order = np.lexsort((context_keys, inputs, pair_keys, -weights[inputs], ~is_curated[inputs], splits, hashes))
    _, first_indices = np.unique((hashes ^ pair_keys)[order], return_index=True)
    return sketches.take(rows[order[np.sort(first_indices)]])


def _generate_candidates(hashes: keys.Keys, sort_keys: keys.Keys) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yields candidate matches among equal `hashes`, as (higher-priority rows, lower-priority rows)."""
    rows = np.arange(len(hashes))
    # Rows are also compared with the first of their group. Otherwise a large cluster would keep one pair per window.
    first_rows = np.searchsorted(hashes, hashes)
    yield first_rows[rows - first_rows > _WINDOW_SIZE], rows[rows - first_rows > _WINDOW_SIZE]
    order = np.lexsort((sort_keys, hashes))
    for distance in range(1, _WINDOW_SIZE + 1):
        is_same_group = hashes[:-distance] == hashes[distance:]
        left_rows, right_rows = order[:-distance][is_same_group], order[distance:][is_same_group]
        yield np.minimum(left_rows, right_rows), np.maximum(left_rows, right_rows)


def _is_unique(sorted_keys: keys.Keys) -> np.ndarray:
    is_boundary = np.concatenate([[True], sorted_keys[1:] != sorted_keys[:-1], [True]])
    return is_boundary[:-1] & is_boundary[1:]
