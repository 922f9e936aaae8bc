"""Truncates a streamed response at a stop sequence. The result does not depend on the chunk boundaries."""

from collections.abc import Sequence


def truncate_at_stop(text: str, stop_sequences: Sequence[str], *, is_final: bool) -> tuple[str, bool]:
    """Returns the prefix of `text` that can be sent, and whether a stop sequence matched.

    The match that ends first is used. Unless `is_final`, a suffix that could start a stop sequence is withheld.
    """
    if matches := [(start + len(stop), start) for stop in stop_sequences if (start := text.find(stop)) >= 0]:
        return text[: min(matches)[1]], True
    if is_final:
        return text, False
    min_start = max(len(text) - max(map(len, stop_sequences), default=0), 0)
    partial_match_starts = (
        start for start in range(min_start, len(text)) if any(stop.startswith(text[start:]) for stop in stop_sequences)
    )
    return text[: next(partial_match_starts, len(text))], False
