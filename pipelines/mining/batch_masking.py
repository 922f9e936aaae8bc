"""Applies a masking policy to a batch, and records its masks for the report."""

import itertools
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipelines.mining.conversation_batch import ConversationBatch
from pipelines.mining.masking.policy import ID_KIND, MaskingPolicy
from pipelines.sources.kernels import match_pattern, replace_rows, to_mask

_REDDIT_MENTION = r"(?i)reddit|(?:^|[\s(])/?r/\w{3}"


class BatchMasker:
    """Masks nothing if `policy` is None.

    Attributes:
        kinds_by_row: The kinds of the masks in each turn that `mask_turns` changed.
    """

    def __init__(self, batch: ConversationBatch, policy: MaskingPolicy | None) -> None:
        self._batch, self._policy = batch, policy
        self.kinds_by_row: dict[int, list[str]] = {}
        self._kinds_by_conversation: dict[int, list[str]] = {}  # For system prompts.
        self._column_counts: Counter[str] = Counter()

    def mask_turns(self, is_selected: np.ndarray) -> None:
        """Masks the selected turns and all system prompts."""
        if not self._policy:
            return
        batch, rows, is_reddit = self._batch, np.flatnonzero(is_selected), self._flag_reddit_conversations()
        has_handles, indices = to_mask(batch.conversations["has_handles"]), batch.conversation_indices[rows]
        texts, kinds_by_index = self._policy.mask_texts(
            batch.texts.take(rows), is_reddit[indices], has_handles[indices]
        )
        self.kinds_by_row = {int(rows[index]): kinds for index, kinds in kinds_by_index.items()}
        batch.set_texts(replace_rows(batch.texts, is_selected, texts))
        batch.system_prompts, self._kinds_by_conversation = self._policy.mask_texts(
            batch.system_prompts, is_reddit, has_handles
        )

    def mask_labels(self, labels: pa.Array) -> pa.Array:
        if not self._policy:
            return labels
        labels, kinds_by_index = self._policy.mask_texts(
            labels, np.ones(len(labels), bool), np.zeros(len(labels), bool)
        )
        self._column_counts.update(itertools.chain(*kinds_by_index.values()))
        return labels

    def mask_ids(self, ids: pa.Array) -> pa.Array:
        """Only a curated source's ids are masked: the others come from a site, and do not identify a person."""
        if not (self._policy and self._policy.curated):
            return ids
        masked_ids, masked_count = self._policy.mask_ids(ids.to_pylist())
        self._column_counts[ID_KIND] += masked_count
        return pa.array(masked_ids, pa.string())

    def count_masks(self, is_written: np.ndarray) -> Counter[str]:
        """Counts by kind: once for each written turn and system prompt, and once for each pair in other columns."""
        written_conversations = set(self._batch.conversation_indices[is_written].tolist())
        kinds = itertools.chain(
            *(kinds for row, kinds in self.kinds_by_row.items() if is_written[row]),
            *(kinds for index, kinds in self._kinds_by_conversation.items() if index in written_conversations),
        )
        return self._column_counts + Counter(kinds)

    def _flag_reddit_conversations(self) -> np.ndarray:
        """Returns [conversations]: whether it may come from Reddit, or refers to it."""
        batch = self._batch
        if not batch.curated:
            return np.ones(len(batch.conversations), bool)
        is_reddit = to_mask(pc.not_equal(batch.conversations["community"], ""))
        has_mention = match_pattern(batch.texts, _REDDIT_MENTION) | match_pattern(batch.turns["link"], "redd.?it")
        is_reddit[batch.conversation_indices[has_mention]] = True
        return is_reddit
