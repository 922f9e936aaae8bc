"""Drops responses whose prompt was dropped, and pairs that exceed --max_response_chars or --max_prompt_chars."""

from pipelines.mining.filters.base import DropMasks, FilterBatch, ResponseFilter


def filter_batch(batch: FilterBatch) -> DropMasks:
    yield "prompt_dropped", ~batch.is_usable[batch.prompt_rows]
    yield "response_too_long", batch.lengths > (batch.settings.max_response_chars or float("inf"))
    yield "prompt_too_long", ~batch.is_context[batch.prompt_rows]


FILTER = ResponseFilter(
    filter_batch,
    reasons=("prompt_dropped", "response_too_long", "prompt_too_long"),
    flags={"response_too_long": "--max_response_chars", "prompt_too_long": "--max_prompt_chars"},
)
