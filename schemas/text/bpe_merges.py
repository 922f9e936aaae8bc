"""Converts the merges of a BPE to a SentencePiece model that tokenizes identically.

BPE merges only the listed pairs. SentencePiece merges any two adjacent pieces that form a token, by that token's score.
However, the steps inside a token's span do not depend on its context, so BPE can form a token from one pair only: the
last merge on the token's own characters. Scoring each token by that merge, and disabling the tokens that BPE never
forms, therefore makes the two algorithms equal on all text.
"""

import itertools
import struct
from collections.abc import Sequence

import numpy as np
import sentencepiece

from schemas.text.special_tokens import UNK_ID
from schemas.text.vocabulary import SPECIAL_TOKENS

_NO_MERGE = -1


def build_sentencepiece_model(tokens: Sequence[str], merges: Sequence[tuple[str, str]]) -> bytes:
    """Returns a serialized SentencePiece BPE model whose pieces are SPECIAL_TOKENS and then `tokens`.

    sentencepiece_model.proto is encoded by hand, because its generated classes need a newer protobuf than Beam allows.
    """

    def encode_piece(token: str, rank: int, is_unknown: bool = False) -> bytes:
        # A leading space disables a piece, since byte-mapped text has no spaces.
        piece = f" {token}" if rank == _NO_MERGE and len(token) != 1 else token
        score_and_type = struct.pack("<BfBB", 0x15, -max(rank, 0), 0x18, 1 + is_unknown)
        return _encode_field(1, _encode_field(1, piece.encode()) + score_and_type)

    pieces = [encode_piece(f" {token}", _NO_MERGE, index == UNK_ID) for index, token in enumerate(SPECIAL_TOKENS)]
    pieces += map(encode_piece, tokens, _find_final_ranks(tokens, merges).tolist())
    # SentencePiece logs a message whenever it loads a model without normalization rules. This rule never matches.
    sentencepiece.set_min_log_level(2)
    normalizer = sentencepiece.SentencePieceNormalizer(
        norm_map=[(" ", "_")], add_dummy_prefix=False, escape_whitespaces=True
    )
    trainer_spec = _encode_field(2, b"\x18\x02")  # model_type: BPE
    normalizer_spec = _encode_field(3, normalizer.serialized_normalizer_spec())
    return b"".join([*pieces, trainer_spec, normalizer_spec])


def _find_final_ranks(tokens: Sequence[str], merges: Sequence[tuple[str, str]]) -> np.ndarray:
    """Runs BPE on all `tokens` at once. Returns the rank of the merge that completes each, or else _NO_MERGE."""
    token_ids, unknown_id = dict(zip(tokens, itertools.count())), len(tokens)

    def find_ids(texts: Sequence[str]) -> np.ndarray:
        return np.fromiter(map(token_ids.get, texts, itertools.repeat(unknown_id)), np.int64)

    left_ids, right_ids = find_ids([*itertools.chain.from_iterable(merges)]).reshape(-1, 2).T
    merged_ids = find_ids([*map("".join, merges)])
    valid_ranks = np.flatnonzero(np.max([left_ids, right_ids, merged_ids], axis=0) < unknown_id)[::-1]
    # A pair is one integer key. If a pair is listed twice, its last rank applies, as in the tokenizers library.
    keys, key_indices = np.unique((left_ids << 32 | right_ids)[valid_ranks], return_index=True)
    no_rank = len(merges)
    keys, key_ranks = np.append(keys, np.iinfo(np.int64).max), np.append(valid_ranks[key_indices], no_rank)

    def find_ranks(positions: np.ndarray) -> np.ndarray:
        """Returns the rank of the pair that starts at each of `positions` in `symbols`."""
        next_positions = (positions + 1) % len(symbols)
        pair_keys = symbols[positions] << 32 | symbols[next_positions]
        indices = np.searchsorted(keys, pair_keys)
        is_merge = (keys[indices] == pair_keys) & (rows[positions] == rows[next_positions])
        return np.where(is_merge, key_ranks[indices], no_rank)

    # The unfinished tokens' symbols in one array, and the token that each belongs to.
    symbols, rows = find_ids("".join(tokens)), np.repeat(np.arange(len(tokens)), [*map(len, tokens)])
    ranks, final_ranks = find_ranks(np.arange(len(symbols))), np.full(len(tokens), _NO_MERGE)
    while len(symbols):
        starts = np.flatnonzero(np.diff(rows, prepend=-1))
        # Each token's lowest rank, at its leftmost position.
        best_ranks, positions = np.divmod(np.minimum.reduceat(ranks << 32 | np.arange(len(ranks)), starts), 1 << 32)
        lengths, can_merge = np.diff(starts, append=len(rows)), best_ranks < no_rank
        is_complete = can_merge & (lengths == 2)
        final_ranks[rows[starts[is_complete]]] = best_ranks[is_complete]

        continues = can_merge & ~is_complete
        positions = positions[continues]
        symbols[positions] = merged_ids[best_ranks[continues]]
        is_kept, is_changed = np.repeat(continues, lengths), np.zeros(len(symbols), bool)
        is_kept[positions + 1], is_changed[positions], is_changed[positions - 1] = False, True, True
        symbols, rows, ranks = symbols[is_kept], rows[is_kept], ranks[is_kept]
        changed_positions = np.flatnonzero(is_changed[is_kept])
        ranks[changed_positions] = find_ranks(changed_positions)
    return final_ranks


def _encode_field(field_number: int, payload: bytes) -> bytes:
    """Encodes a length-delimited protobuf field. The length is a two-byte varint, so `payload` must be under 16 KiB."""
    return struct.pack("BBB", field_number << 3 | 2, len(payload) & 127 | 128, len(payload) >> 7) + payload
