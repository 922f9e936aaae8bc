"""Detects deleted and removed messages, bots, moderator notices and remarks about votes."""

import re
from collections.abc import Callable

import pyarrow as pa
import pyarrow.compute as pc

from pipelines.sources.base import BOT, DELETED, DELETED_LATER, MODERATOR, REMOVED
from pipelines.sources.kernels import map_distinct, match_pattern, replace_rows
from pipelines.sources.reddit.cells import is_flag_set
from pipelines.sources.reddit.rows import Row
from pipelines.sources.references import SITE_TALK

_PLACEHOLDER_REASONS = {
    "[deleted]": DELETED,
    "[deleted by user]": DELETED,
    "[removed]": REMOVED,
    "[removed by reddit]": REMOVED,
    "[removed by moderator]": REMOVED,
    "[unavailable]": REMOVED,
}
# "Bot" must be delimited by a capital, a digit or punctuation, so that "Talbot" and "abbot" do not match.
_BOT_NAME = re.compile(r"(?:[\W\d_]bot|(?<![Rr]o)Bot|[^A-Z]BOT|[\W\d_][Bb]0[Tt])[\W\d_]*$|^(?i:bot)[_-]")
_NEGATED_BOT_NAME = re.compile(r"not[_-]?an?[_-]?bot", re.IGNORECASE)
_KNOWN_BOTS = {"autotldr", "autowikibot", "totesmessenger", "haikusbot", "sneakpeekbot", "savevideo", "remindditbot"}
_AUTHOR_PREFILTER = f"(?i)b[o0]t|automoderator|-modteam|{'|'.join(sorted(_KNOWN_BOTS))}"
_BOT_SIGNATURE = re.compile(
    r"(?<!think )(?<!if )\bi(?: am|'m|’m) a bot\b(?! too|\?)|beep,? boop.{0,20}\bbot\b", re.IGNORECASE
)
_BOT_COMMANDS = ("!remindme", "!RemindMe", "!Remindme", "remindme!", "RemindMe!", "Remindme!")
# Users overwrite their history with tools that leave a signature, or with a notice of their own.
_DELETION_TOOL = (
    r"(?:redact(?:\.dev)?\b|power ?delete ?suite|social amnesia|shreddit|nuke ?reddit(?: history)?|ereddicator"
    r"|reddit (?:overwrite|secure delete))"
)
_DELETION_VERB = (
    r"(?:deleted|removed|edited|overwritten|redacted|anonymi[sz]ed|scrubbed|erased|purged|wiped|shredded|nuked)"
)
_CONTENT_NOUN = r"(?:comment|post|content|message|submission|account|history)s?"
_DELETION_MOTIVE = (
    r"(?:in (?:protest|response to reddit)|(?:by|at the request of) (?:the |its )?(?:user|author)"
    r"|(?:for|to protect) (?:\S+ ){0,2}privacy|(?:due to|because of|over) (?:the )?(?:reddit|api))"
)
_DELETION_NOTICE = re.compile(
    rf"\W*(?:(?:(?:this|the original|my|original) )?{_CONTENT_NOUN} (?:(?:has|have) been |was |were |is )?(?:mass )?"
    rf"(?:overwritten|redacted|scrubbed|{_DELETION_VERB}(?:\W*$| {_DELETION_MOTIVE}))"
    rf"|(?:i(?: have|['’]ve| am|['’]m)? )?"
    rf"(?:{_DELETION_VERB}|delet(?:e|ing)|removing|overwriting|(?:left|leaving) reddit)"
    rf"(?: (?:all |this |my |of )*{_CONTENT_NOUN})? {_DELETION_MOTIVE}"
    r"|(?:deleted|removed|redacted|overwritten)\W*(?:0\.\d+\W*)?(?:what is this\W*)?$)"
)
_TOOL_SIGNATURE = re.compile(
    rf"(?:(?:^|[.!\n`*]|--)\W*|mass |has been |was ){_DELETION_VERB}(?:(?:/| and ){_DELETION_VERB})? "
    rf"(?:with|by|using|via) (?:https?://\S*?|r/)?{_DELETION_TOOL}"
)
_TOOL_SIGNATURE_PREFILTER = re.compile(r"e[dn] (?:with|by|using|via) ")
_VOTE_REMARK = re.compile(
    r"\b(?:(?:up|down)[ -]?(?:vot|mod)\w*|(?:mod(?:ded|ding)?|vot(?:e|ed|ing)) (?:(?:this|it|me|you) (?:\w+ )?)?"
    r"(?:up|down)|(?:my|your|comment|for|for the|free|negative) karma|dupe|repost(?:ed)?)\b"
)
_MAX_REMARK_CHARS = 250  # A longer comment that mentions votes has other content too.
_MAX_PLACEHOLDER_CHARS = 200

# An RE2 pattern that matches every text for which `_get_text_drop_reason` returns a reason.
_TEXT_PREFILTER = (
    rf"(?i:{_DELETION_VERB}|delet|removing|overwriting|(?:left|leaving) reddit|m a bot|boop|remindme"
    r"|(?:up|down)[ -]?(?:vot|mod)|(?:mod(?:ded|ding)?|vot(?:e|ed|ing)) (?:this|it|me|you|up|down)|karma|dupe|repost)"
)


def label_placeholders(texts: pa.Array) -> pa.Array:
    """Returns [texts]: the drop reason of a raw text that is a placeholder, such as "[deleted]", or else null."""
    return _label_matches(texts, r"^[^[:alnum:]]*\[", get_placeholder_reason)


def label_metadata(rows: list[Row], authors: pa.Array) -> pa.Array:
    """Returns [rows]: the drop reason that the row's flags or its author's name give, or null."""
    flag_reasons = [
        _get_flag_drop_reason(row) if row.meta or row.removed_by_category or row.distinguished else None for row in rows
    ]
    author_reasons = _label_matches(authors, _AUTHOR_PREFILTER, _get_author_drop_reason)
    return pc.coalesce(pa.array(flag_reasons, pa.string()), author_reasons)


def label_texts(texts: pa.Array) -> pa.Array:
    """Returns [texts]: a drop reason if the plain text has a bot or tool signature, or remarks on votes, or null."""
    return _label_matches(texts, _TEXT_PREFILTER, _get_text_drop_reason)


def get_placeholder_reason(text: str) -> str | None:
    if len(text) >= _MAX_PLACEHOLDER_CHARS:
        return None
    normalized_text = text.replace("\\", "").strip().lower().replace("[ ", "[").replace(" ]", "]")
    return REMOVED if normalized_text.startswith("[removed by reddit") else _PLACEHOLDER_REASONS.get(normalized_text)


def _get_text_drop_reason(text: str) -> str | None:
    suffix = text[-_MAX_REMARK_CHARS:].lower()
    is_short = len(text) < _MAX_REMARK_CHARS
    if _DELETION_NOTICE.match(suffix if is_short else text[:100].lower()):
        return DELETED
    if _BOT_SIGNATURE.search(suffix):
        return BOT
    if _TOOL_SIGNATURE_PREFILTER.search(suffix) and _TOOL_SIGNATURE.search(suffix):
        return DELETED
    if text.startswith(_BOT_COMMANDS):
        return BOT
    return SITE_TALK if is_short and _VOTE_REMARK.search(suffix) else None


def _label_matches(texts: pa.Array, prefilter: str, get_reason: Callable[[str], str | None]) -> pa.Array:
    is_match = match_pattern(texts, prefilter)
    reasons = map_distinct(texts.filter(is_match), get_reason, pa.string())
    return replace_rows(pa.nulls(len(texts), pa.string()), is_match, reasons)


def _get_flag_drop_reason(row: Row) -> str | None:
    if is_flag_set(row.removed_by_category):
        return DELETED if row.removed_by_category in ("deleted", "author") else REMOVED
    if _was_deleted_later(row):
        return DELETED_LATER
    return MODERATOR if row.distinguished in ("moderator", "admin") else None


def _was_deleted_later(row: Row) -> bool:
    if isinstance(row.meta, str):  # A CSV stores it as JSON, or as Python's repr.
        return bool(re.search(r"was_deleted_later['\"]: ?true", row.meta, re.IGNORECASE))
    return bool(row.meta and row.meta.was_deleted_later)


def _get_author_drop_reason(author: str) -> str | None:
    name = author.lower()
    if name == "automoderator" or name.endswith("-modteam"):
        return MODERATOR
    is_bot = name in _KNOWN_BOTS or (("bot" in name or "b0t" in name) and _BOT_NAME.search(author))
    return BOT if is_bot and not _NEGATED_BOT_NAME.search(name) else None
