"""An Arrow implementation of `schemas.text.glimpse.split_pairs`.

Each feature is a few spans of a pair's token ids. Copying spans is many times faster than operating on padded tensors.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipelines.shards.keys import compute_indices_within_groups
from schemas.text.special_tokens import BOS_ID, EOS_ID

type _Span = tuple[np.ndarray | int, np.ndarray | int]  # (offset into the id buffer, length), [glimpses] each


def split_pairs(prompts: pa.Array, responses: pa.Array, glimpse_length: int) -> tuple[dict[str, pa.Array], np.ndarray]:
    """Returns the glimpses' features, and the row index of each glimpse's pair."""
    prompt_lengths, response_lengths = (pc.list_value_length(side).to_numpy() for side in (prompts, responses))
    # The id buffer is EOS, then all prompts, then each response between BOS and EOS.
    response_ends = np.cumsum(response_lengths)
    targets = np.insert(
        responses.flatten().to_numpy(), response_ends.repeat(2), np.tile([EOS_ID, BOS_ID], len(responses))
    )
    ids = pa.array(np.concatenate([[EOS_ID], prompts.flatten().to_numpy(), [BOS_ID], targets]))

    glimpse_counts = response_lengths // glimpse_length + 1
    rows = np.repeat(np.arange(len(responses)), glimpse_counts)
    prefix_lengths = compute_indices_within_groups(glimpse_counts) * glimpse_length
    prompt_offsets = (1 + np.cumsum(prompt_lengths) - prompt_lengths)[rows]
    target_offsets = (1 + prompt_lengths.sum() + response_ends - response_lengths)[rows] + 2 * rows
    label_counts = np.minimum(glimpse_length, response_lengths[rows] + 1 - prefix_lengths)
    return {
        "encoder_input": _concat_spans(
            ids, (prompt_offsets, prompt_lengths[rows]), (target_offsets, prefix_lengths), (0, 1)
        ),
        "decoder_input": _concat_spans(ids, (target_offsets + prefix_lengths, label_counts)),
        "labels": _concat_spans(ids, (target_offsets + prefix_lengths + 1, label_counts)),
    }, rows


def _concat_spans(ids: pa.Array, *spans: _Span) -> pa.Array:
    offsets, lengths = (np.column_stack(np.broadcast_arrays(*arrays)) for arrays in zip(*spans, strict=True))
    shifts = offsets.ravel() - np.cumsum(lengths) + lengths.ravel()
    indices = np.arange(lengths.sum()) + np.repeat(shifts, lengths.ravel())
    return pa.LargeListArray.from_arrays(np.append(0, np.cumsum(lengths.sum(axis=1))), ids.take(indices))
