"""Ranks the responses to one prompt, by the rule of Stanford Human Preferences (Ethayarajh et al., 2022).

An earlier response is seen by more voters. One is therefore chosen only if it scored higher although it was written no
earlier than the other.
"""

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import msgspec

from pipelines.chat.rows import Row, convert_row, join_attributions
from pipelines.ranking.settings import PreferenceSettings
from schemas.messages import ASSISTANT, Message


class Preference(msgspec.Struct, kw_only=True):
    """One output line. No field is null, since `datasets` infers the types from the first lines."""

    prompt: Sequence[Message]
    chosen: tuple[Message]
    rejected: tuple[Message]
    chosen_score: int = 0  # Both scores are 0 if a table supplied the preference.
    rejected_score: int = 0
    source: str
    conversation_id: str
    chosen_link: str
    rejected_link: str
    licence: str
    credit: str


def build_preferences(
    rows: Iterable[Row], settings: PreferenceSettings, skip_counts: Counter[str]
) -> Iterator[Preference]:
    """Yields the preferences among pairs that share a prompt. Counts each pair that is in none.

    Args:
        rows: Sorted by descending score. `created_at` is a number.
    """
    candidates_by_prompt: dict[Any, list[Row]] = {}
    seen_responses = set()
    for row in rows:
        messages = convert_row(row)
        if isinstance(messages, str) or messages[-1].content != row["response"]:
            # A response that was merged into its author's previous turn has no prompt of its own.
            skip_counts[messages if isinstance(messages, str) else "self_reply"] += 1
            continue
        prompt = tuple(messages[:-1])
        rejected_texts = [text for text in row["rejected"] or () if text and text != row["response"]]
        if (key := (prompt, row["response"], *rejected_texts)) in seen_responses:
            skip_counts["duplicate"] += 1
        elif not row["rejected"]:
            # Roles depend on who responds. An answer's votes are also not comparable with a comment's.
            candidates_by_prompt.setdefault((prompt, row["accepted"] is None), []).append(row)
        elif rejected_texts:
            yield from (_create_preference(prompt, row, row | {"response": text}) for text in rejected_texts)
        else:
            skip_counts["duplicate"] += 1
        seen_responses.add(key)
    yield from _compare_votes(candidates_by_prompt, settings, skip_counts)


def _compare_votes(
    candidates_by_prompt: dict[Any, list[Row]], settings: PreferenceSettings, skip_counts: Counter[str]
) -> Iterator[Preference]:
    reason_by_row: dict[int, str] = {}  # By `id`. A later entry replaces an earlier one.
    comparisons = []
    for (prompt, _), rows in candidates_by_prompt.items():
        reason_by_row |= dict.fromkeys(map(id, rows), "same_score" if len(rows) > 1 else "only_response")
        for higher, lower in itertools.combinations(rows, 2):
            if (gap := higher["score"] - lower["score"]) >= settings.min_score_gap:
                reason_by_row[id(higher)] = reason_by_row[id(lower)] = "earlier_response_won"
                if settings.ignore_time or higher["created_at"] >= lower["created_at"]:
                    comparisons.append((gap, prompt, higher, lower))
    reason_by_row |= {id(row): "max_per_prompt" for _, _, *rows in comparisons for row in rows}
    for _, prompt, higher, lower in sorted(comparisons, key=lambda item: -item[0])[: settings.max_per_prompt]:
        reason_by_row.pop(id(higher), None)
        reason_by_row.pop(id(lower), None)
        yield _create_preference(prompt, higher, lower, chosen_score=higher["score"], rejected_score=lower["score"])
    skip_counts.update(reason_by_row.values())


def _create_preference(prompt: Sequence[Message], chosen: Row, rejected: Row, **scores: int) -> Preference:
    return Preference(
        prompt=prompt,
        chosen=(Message(ASSISTANT, chosen["response"]),),
        rejected=(Message(ASSISTANT, rejected["response"]),),
        source=chosen["source"] or "",
        conversation_id=chosen["conversation_id"] or "",
        chosen_link=chosen["link"] or "",
        rejected_link=rejected["link"] or "",
        licence=join_attributions([chosen, rejected], "licence"),
        credit=join_attributions([chosen, rejected], "credit"),
        **scores,
    )
