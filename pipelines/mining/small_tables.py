"""Recognizes a curated input that is too small to hold out a useful validation split."""

import itertools
from collections.abc import Sequence
from typing import Any

from pipelines.mining.settings import MiningSettings
from pipelines.sources.base import Conversation, Record, Source
from pipelines.sources.files import InputFile
from schemas.formats.manifest import MIN_VALIDATION_PAIRS

MIN_PAIRS_TO_SPLIT = round(MIN_VALIDATION_PAIRS / MiningSettings.validation_share)

_MAX_INPUT_BYTES = 64 << 20  # A larger input is assumed to have enough pairs, without reading it.
# A record may have many pairs or none, so the input is read again with more records until the answer is certain.
_RECORD_LIMITS = (1_000, 4_000, 16_000, 64_000)


def is_too_small_to_split(source: Source[Any], files: Sequence[InputFile]) -> bool:
    """Returns whether the input has no splits of its own, and fewer than MIN_PAIRS_TO_SPLIT pairs before filtering.

    It runs before the job, so the result is the same on every runner.
    """
    if sum(file.size for file in files) > _MAX_INPUT_BYTES:
        return False
    for record_limit in _RECORD_LIMITS:
        items = list(itertools.islice(itertools.chain.from_iterable(map(source.read, files)), record_limit))
        records_by_key: dict[str, list[Record]] = {}
        for item in items:
            if isinstance(item, Record):
                records_by_key.setdefault(item.key, []).append(item)
        pair_count = 0
        for conversation in itertools.chain.from_iterable(map(source.assemble, records_by_key.values())):
            if isinstance(conversation, Conversation):
                pair_count += _count_responses(conversation)
                if conversation.splits or pair_count >= MIN_PAIRS_TO_SPLIT:
                    return False
        if len(items) < record_limit:
            return True
    return False


def _count_responses(conversation: Conversation) -> int:
    prompt_ids = {turn.id for turn in conversation.turns if turn.text and not turn.drop}
    responses = (turn for turn in conversation.turns if not turn.context_only and not turn.prompt_only)
    return len({turn.id for turn in responses if turn.id in prompt_ids and turn.parent_id in prompt_ids})
