"""Detects replies that depend on context that their pair would lack. English only.

Such a reply is dropped as a response but kept as a prompt, since later pairs have the entire exchange in their history.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipelines.sources.conversation_table import TurnLinks
from pipelines.sources.kernels import label_rows, match_pattern
from pipelines.sources.references import LOST_CONTEXT, count_non_url_chars
from pipelines.sources.regex_prefilter import search_lowercase

REPLY_TO_LINK = "reply_to_link"

_MAX_CAPTION_CHARS = 80  # A comment with more text besides its link is self-contained.
_POST_NOUN = (
    r"(?:article|author|writer|essay|piece|story|post(?:ing|er)?|submi(?:ssion|tter)|headline|title|link|(?:web ?)?site"
    r"|page|blog(?:ger)?|video|clip|pic(?:ture)?|photo|image|screenshot|graph|list|review|paragraph|joke|op)s?"
)
_POST_MENTION = (
    rf"\b(?:(?:the|this|that|these|those|your|good|great|nice|interesting|excellent) (?:\w+ )?{_POST_NOUN}"
    r"|th(?:is|e) guy|tfa)\b"
)
_PRONOUN = (
    r"(?:(?:this|these|he|she|his|him)\b(?! (?:country|year|week|morning|days|world)\b)"
    r"|that(?:['’]s| is| was| would| one|\W*$)"
    r"|it\b(?!(?:['’]s| is| would be)(?: \w+){1,3} (?:to|that|if|how|when)\b| just me| me\b| with\b| seems))"
)
# A pronoun among the first words has no antecedent within the comment.
_LEADING_PRONOUN = rf"^(?:\S+\s+){{0,3}}?\W*{_PRONOUN}"
_IMPLICIT_REFERENCE = rf"\b(?:{_PRONOUN}|(?:they|them|those|cool|awesome|amazing|nice|funny|hilarious|old news|wow)\b)"
_LEADING_PERSONAL_PRONOUN = r"^(?:\S+\s+){0,8}?(?:he|she|his|him|her)\b"
# A longer comment is more likely to be self-contained, so weaker evidence has a lower limit on the comment's length.
_MAX_CHARS_FOR_ANY_REFERENCE, _MAX_CHARS_FOR_LEADING_PRONOUN = 75, 180
_MAX_CHARS_FOR_POST_MENTION, _MAX_CHARS_FOR_STRONG_EVIDENCE = 250, 450
_PREFIX_CHARS = 150


def label_dependent_replies(
    texts: pa.Array,
    is_dropped: np.ndarray,
    links: TurnLinks,
    is_top_level: np.ndarray,
    is_bare_link_post: np.ndarray,
    require_post: bool,
) -> pa.Array:
    """Returns `Turn.prompt_only` for replies to a link or an image, and for exchanges about a post that is missing.

    Each array has a value for each turn.
    """
    # A last entry stands for an absent parent. A turn is dropped if any copy of it is.
    parents = np.where(links.parents >= 0, links.parents, len(texts))
    is_prompt = np.bincount(links.first_copies[is_dropped], minlength=len(texts) + 1) == 0
    is_prompt[-1] = False
    is_bare_link = np.append(is_bare_link_post | _flag_bare_links(texts), False)
    is_reply_to_link = (is_prompt & is_bare_link)[parents]

    lacks_post = is_top_level & (~is_prompt | np.append(is_bare_link_post, False))[parents]
    is_lost = (is_prompt & np.append(lacks_post, False))[parents] & ~is_reply_to_link
    if not require_post:
        is_lost[is_lost] = _flag_exchanges_about_post(texts.take(parents[is_lost]), texts.filter(is_lost))
    return pc.coalesce(label_rows(is_reply_to_link, REPLY_TO_LINK), label_rows(is_lost, LOST_CONTEXT))


def _flag_bare_links(texts: pa.Array) -> np.ndarray:
    is_link = match_pattern(texts, "://")
    is_link[is_link] = [
        len(text) < _MAX_CHARS_FOR_STRONG_EVIDENCE and count_non_url_chars(text) < _MAX_CAPTION_CHARS
        for text in texts.filter(is_link).to_pylist()
    ]
    return is_link


def _flag_exchanges_about_post(comments: pa.Array, replies: pa.Array) -> np.ndarray:
    lengths, is_about_post = pc.utf8_length(comments).to_numpy(), np.zeros(len(comments), bool)

    def search_undecided(texts: pa.Array, max_chars: int, pattern: str, mask: np.ndarray) -> np.ndarray:
        """Searches the first `max_chars` of the texts in `mask` whose exchange is not flagged yet."""
        is_match = mask & ~is_about_post
        is_match[is_match] = search_lowercase(pc.utf8_slice_codeunits(texts.filter(is_match), 0, max_chars), pattern)
        return is_match

    for max_chars, pattern in (
        (_MAX_CHARS_FOR_ANY_REFERENCE, _IMPLICIT_REFERENCE),
        (_MAX_CHARS_FOR_LEADING_PRONOUN, _LEADING_PRONOUN),
        (_MAX_CHARS_FOR_POST_MENTION, _POST_MENTION),
    ):
        is_about_post |= search_undecided(comments, max_chars, pattern, lengths < max_chars)
    has_reference = search_undecided(replies, _PREFIX_CHARS, _POST_MENTION, ~is_about_post)
    is_about_post |= has_reference & (lengths < _MAX_CHARS_FOR_STRONG_EVIDENCE)
    has_reference |= search_undecided(replies, _PREFIX_CHARS, _LEADING_PERSONAL_PRONOUN, ~has_reference)
    is_about_post |= search_undecided(comments, _MAX_CHARS_FOR_POST_MENTION, _LEADING_PRONOUN, has_reference)
    return is_about_post | search_undecided(comments, _PREFIX_CHARS, _POST_MENTION, has_reference)
