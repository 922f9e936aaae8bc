"""Quotes dropped and masked texts in the report. Reports are shared, so only text that a pair could contain is used."""

import copy
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from pipelines.mining.filters.base import FilterBatch
from pipelines.mining.filters.runner import run_text_filters
from pipelines.mining.masking import mask_pii
from pipelines.mining.stats import SAMPLES_PER_REASON, MiningStats
from schemas.formats.pair import MaskedResponse

_SAMPLE_CHARS = 200
_EXCERPT_CHARS = 80


def add_samples(batch: FilterBatch, stats: MiningStats) -> None:
    """Checks each text, since its drop reason is only the first that applied. Ignores --keep and --no_masking."""
    reason_by_row: dict[int, str] = {}
    for reason, rows in batch.get_dropped_rows().items():
        missing_count = SAMPLES_PER_REASON - len(stats.samples.get(reason, ()))
        reason_by_row |= dict.fromkeys(rows[batch.can_be_sampled[rows]][:missing_count].tolist(), reason)
    rows = np.array(list(reason_by_row), int)
    has_handles = batch.conversations["has_handles"].take(batch.conversation_indices[rows]).to_pylist()
    texts = list(map(mask_pii, batch.texts.take(rows).to_pylist(), has_handles))
    settings = copy.replace(batch.settings, keep=frozenset())
    rejected = set().union(*run_text_filters(pa.array(texts, batch.texts.type), settings, batch.curated).values())
    for index, (reason, text) in enumerate(zip(reason_by_row.values(), texts, strict=True)):
        if index not in rejected:
            stats.add_samples(reason, [text[:_SAMPLE_CHARS]])


def add_masked_responses(pairs: pa.RecordBatch, mask_kinds: Sequence[list[str] | None], stats: MiningStats) -> None:
    """Records the pairs whose response changed. `mask_kinds` has the kinds of each response's masks, if any."""
    rows = pairs.select(["conversation_id", "response_id", "prompt", "response"]).filter(list(map(bool, mask_kinds)))
    stats.masked_response_count += len(rows)
    stats.add_masked_responses(
        MaskedResponse(
            row["conversation_id"],
            row["response_id"],
            _extract_excerpt(row["prompt"], 0),
            _extract_excerpt(row["response"], row["response"].find(f"<{kinds[0]}>")),
        )
        for row, kinds in zip(rows.to_pylist(), filter(None, mask_kinds), strict=True)
    )


def _extract_excerpt(text: str, offset: int) -> str:
    """Returns one line of the text around `offset`."""
    start = max(0, min(offset - _EXCERPT_CHARS // 2, len(text) - _EXCERPT_CHARS))
    end = start + _EXCERPT_CHARS
    return "…" * (start > 0) + " ".join(text[start:end].split()) + "…" * (end < len(text))
