"""Handles Reddit's HTML escaping and its extensions to Markdown."""

import re
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from pipelines.sources.markdown import MARKUP_PREFILTER, convert_markdown_to_text
from pipelines.sources.references import IMAGE_PLACEHOLDER

_BARE_AMPERSAND = re.compile(r"&(?!amp;|lt;|gt;)")
_PASTED_IMAGE = re.compile(r"(?:(?<!\S)|\[[^\[\]]*\]\()https://(?:preview|i)\.redd\.it/\S+")
# Reddit generates this selftext for a poll or an app. The wording is localized, so the patterns match the links.
_BOILERPLATE = re.compile(
    r"\[[^\[\]]*\]\(https://(?:www\.)?reddit\.com/poll/\w+\)"
    r"|^This post contains content not supported on old Reddit\b.*"
    r"|^[^\[\]\n]{1,100}\. \[[^\[\]]*\]\(https://sh\.reddit\.com/r/\w+/comments/\w+\)\s*\Z",
    re.MULTILINE,
)
# A last line that was added to report a typo fix or to thank voters.
_EDIT_NOTE = re.compile(
    r"(?:\n|(?<=[.!?)]) )[ (\[]*(?i:edit(?:ed(?: for| to)|(?:ed)? ?\d?[]:-]))(?=.*\Z)"
    r"(?i:[^\n]*\b(?:typos?|spelling|grammar|formatting|wording|punctuation|clarity|a word|markdown"
    r"|(?:for the|kind) (?:gold|silver|awards?|stranger)|(?:up|down) ?vot\w+|blew up)\b.*)"
)
_MAX_EDIT_NOTE_CHARS = 130
_CODE = re.compile(r"(```.*?(?:```|\Z)|`[^`]*`|^(?: {4}|\t)[^\n]*)", re.DOTALL | re.MULTILINE)
_LITERAL_HTML = re.compile(r"</(?:a|b|i|u|p|em|strong|blockquote|quote|font|sup|li)>|<br ?/?>|<a href|<img src", re.I)
# Reddit's two editors and some dumps double the backslash of an escape. In the shrug emoticon it is intentional.
_DOUBLED_ESCAPE = re.compile(r"(?<![\\¯])\\\\(?=[][*_~^#>-])")
_LEADING_MENTION = re.compile(r"\A@[\w-]+[:,] +")
_SPOILER = re.compile(r">!([^\n<>]*)!<")
# A caret at the start of a word is superscript markup. Inside a word, as in 2^10, it is kept.
_SUPERSCRIPT = re.compile(r"(?<![^\s\[(*])\^++(?:\(([^()\n]*)\)|(?=[^\W_]|[\[*]))")

# An RE2 pattern that matches every body that `convert_body_to_text` would change.
CONVERSION_PREFILTER = rf"{MARKUP_PREFILTER}|^@|\^|old Reddit|redd\.it/|Edit|EDIT|\sedit"


def unescape_html(text: str) -> str:
    """Reverses the older dumps' escaping of &, < and >. Text with any of them unescaped is returned unchanged."""
    if "<" in text or ">" in text or _BARE_AMPERSAND.search(text):
        return text
    return text.replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&")


def normalize_line_breaks(bodies: pa.Array) -> pa.Array:
    """Early comments have CRLF line breaks, which alone would otherwise send them through `convert_body_to_text`."""
    return pc.replace_substring_regex(bodies, "\r\n", "\n")


def convert_body_to_text(body: str, ancestor_texts: Sequence[str] = ()) -> str:
    """Converts Markdown to text, and removes Reddit's boilerplate, a leading @mention and a trailing edit note."""
    if "@" in body:
        body = _LEADING_MENTION.sub("", body)
    if "/" in body and ("/poll/" in body or "/sh.reddit" in body or "old Reddit" in body):
        body = _BOILERPLATE.sub("", body)
    if "^" in body or "\\" in body or "<" in body or ("/" in body and "redd.it/" in body):
        segments = _CODE.split(body) if "`" in body or "    " in body or "\t" in body else [body]
        segments[::2] = map(_convert_to_commonmark, segments[::2])
        body = "".join(segments)
    text = convert_markdown_to_text(body, ancestor_texts)
    suffix = text[-_MAX_EDIT_NOTE_CHARS:]
    if "Edit" in suffix or " edit" in suffix or "\nedit" in suffix or "EDIT" in suffix:
        return text[: -len(suffix)] + _EDIT_NOTE.sub("", suffix.rstrip())
    return text


def has_literal_html(body: str) -> bool:
    """Detects HTML formatting tags outside code, which Reddit displays literally."""
    return bool(_LITERAL_HTML.search(_CODE.sub("", body)))


def _convert_to_commonmark(prose: str) -> str:
    if "redd.it/" in prose:
        prose = _PASTED_IMAGE.sub(IMAGE_PLACEHOLDER, prose)
    if "\\" in prose:
        prose = _DOUBLED_ESCAPE.sub(r"\\", prose)
    if "<" in prose:
        prose = _SPOILER.sub(r"\1", prose)
    return _SUPERSCRIPT.sub(r"\1", prose) if "^" in prose else prose
