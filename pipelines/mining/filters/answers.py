"""Under --answers_only, drops responses that do not answer the thread's asker. The wording rules are for English."""

import numpy as np
import pyarrow.compute as pc

from pipelines.mining.filters.base import DropMasks, FilterBatch, ResponseFilter
from pipelines.sources.kernels import match_pattern, to_mask

_QUESTION_END = r'[?？؟](?:[^\w"”]|$)'  # Not in a URL or a quotation.
_QUESTION = rf"[^.!?。！？؟\n]*{_QUESTION_END}"
_REQUEST = (
    r"(?i)(?:^|[.!\n] *)(?:how (?:do|does|can|to|would|should)|(?:what|which|where|why) (?:is|are|do|does)|what['’]?s"
    r"|(?:is|are) there|(?:does |can |has )?any(?:one|body)|can (?:i|you|someone)|help|question)\b"
    r"|\b(?:(?:need|want|please|pls) (?:some )?help|any (?:advice|tips|help|ideas|suggestions)|wondering (?:if|how|wh))"
)
# A reply that starts like this reports the same problem, or that its author does not know.
_NON_ANSWER_OPENING = (
    r"(?i)^(?:\S+ ){0,8}?(?:same (?:here|issues?|problems?|thing|question|error|boat|for me|with me)|the same[.,!]"
    r"|(?:me|this|that|it) (?:too|as well|also)[.,!]|(?:happen\w+|this) (?:to|for) me|no (?:idea|clue)"
    r"|(?:i['’]?m|i am|i was) (?:also )?wondering|like to know|(?:not|ain['’]?t) (?:just|only) me|not the only one)"
    r"|^(?:same|me too|ditto|bump|following|thank(?:s| you) for reporting)\b"
)
_JOKE_MARKER = r"(?i)\b(?:lol|lmf?ao|rofl|a?ha(?:ha)+h?|xd|jk)\b|(?:^|\s)/[sj]\b|[😂🤣😭💀🤡]"
_MIN_STATEMENT_CHARS = 160  # A response with this much besides its questions is an answer.
_MIN_ANSWER_CHARS, _MAX_JOKE_CHARS = 40, 200


def filter_batch(batch: FilterBatch) -> DropMasks:
    if not batch.settings.answers_only:
        return
    has_role, is_accepted = to_mask(batch.turns["role"].is_valid()), to_mask(batch.turns["accepted"])
    is_by_asker = np.where(
        has_role, to_mask(pc.equal(batch.turns["role"], "user")), batch.flag_same_speaker(batch.roots)
    )
    yield "by_asker", is_by_asker & ~is_accepted

    statement_lengths = pc.utf8_length(pc.replace_substring_regex(batch.texts, _QUESTION, "")).to_numpy()
    yield "bare_question", (statement_lengths < np.minimum(batch.lengths / 2, _MIN_STATEMENT_CHARS)) & ~is_accepted

    # A table's responses, and posts that could have been accepted, are answers by construction.
    is_forum_reply = to_mask(batch.turns["accepted"].is_null()) & (not batch.curated)
    is_asking = (is_by_asker | (batch.parents < 0)) & match_pattern(batch.texts, f"{_QUESTION_END}|{_REQUEST}")
    yield "not_asked", is_forum_reply & ~is_asking[batch.prompt_rows]
    is_short_or_joke = batch.lengths < np.where(
        match_pattern(batch.texts, _JOKE_MARKER), _MAX_JOKE_CHARS, _MIN_ANSWER_CHARS
    )
    yield "non_answer", is_forum_reply & (is_short_or_joke | match_pattern(batch.texts, _NON_ANSWER_OPENING))


_REASONS = ("by_asker", "bare_question", "not_asked", "non_answer")
FILTER = ResponseFilter(filter_batch, reasons=_REASONS, flags=dict.fromkeys(_REASONS, "--answers_only"))
