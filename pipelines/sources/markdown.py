"""Converts Markdown to plain text, via HTML."""

import re
from collections.abc import Sequence

import pyromark

from pipelines.sources.html_text import convert_html_to_text
from pipelines.sources.plain_text import decode_entities

_RENDERER = pyromark.Markdown(options=pyromark.Options.ENABLE_TABLES | pyromark.Options.ENABLE_STRIKETHROUGH)
_LINE_MARKUP = re.compile(r"\n(?:[ \t]*+(?:[-+=>#|:]|\d+[.)])|[ \t])")
_SOFT_LINE_BREAK = re.compile(r"\n(?<!\n\n)(?<!  \n)(?!\n)")  # Rendered as a space.
_STRUCTURAL_TAG = re.compile(r"<(?!/?(?:p|em|strong|code)>)")
_INLINE_TAG = re.compile(r"</?\w+>")
# Half of the renderer's tags and line breaks, which `convert_html_to_text` would visit one by one to no effect.
_IGNORED_MARKUP = re.compile(
    r"</?(?:em|strong|code)>|</p>\n(?=</?(?:p|blockquote)>)|\n(?=</?(?:p|blockquote|li|ul|ol)>)"
)
_UNDERSCORE_AT_WORD_START = re.compile(r"_(?<![^\W_]_)")

# An RE2 pattern that matches every text that `convert_markdown_to_text` would change.
MARKUP_PREFILTER = r"[*\]`~\\<&\r]|(?:^|[^[:alnum:]])_|^[-+>#| \t]|\n(?:[-+=>#|: \t]|\p{Nd})|(?:^|[^\n])\n(?:$|[^\n])"

# During parsing, Unicode noncharacters replace what CommonMark treats as markup but forums display literally: the
# asterisks of "2*3*4" (but not of "*un*fit"), and HTML tags.
_ASTERISK_PLACEHOLDER, _LESS_THAN_PLACEHOLDER = "\ufdd0", "\ufdd1"
_INTRAWORD_ASTERISKS = re.compile(r"\*(?:(?<![\w*]\*)\**+[^\W_]++\*++|(?<=[^\W_]\*)(\**+)(?=[^\W_]))")
_LESS_THAN_OUTSIDE_LINK = re.compile(r"\\?<(?<!\]\(<)(?!https?://[^\s<>]*+>|[\w.+-]++@[\w.-]++>)")


def convert_markdown_to_text(markdown: str, ancestor_texts: Sequence[str] = ()) -> str:
    """Renders `markdown` and applies `convert_html_to_text`, which documents `ancestor_texts`."""
    if "\r" in markdown:
        markdown = markdown.replace("\r\n", "\n").replace("\r", "\n")
    if not _may_have_markup(markdown):
        return _SOFT_LINE_BREAK.sub(" ", markdown) if "\n" in markdown else markdown
    if "*" in markdown:
        markdown = _INTRAWORD_ASTERISKS.sub(
            lambda match: match[0] if match[1] is None else _ASTERISK_PLACEHOLDER * len(match[0]), markdown
        )
    if "<" in markdown:
        markdown = _LESS_THAN_OUTSIDE_LINK.sub(_LESS_THAN_PLACEHOLDER, markdown)
    html = _RENDERER.html(markdown).replace(_ASTERISK_PLACEHOLDER, "*").replace(_LESS_THAN_PLACEHOLDER, "&lt;")
    if _STRUCTURAL_TAG.search(html):
        return convert_html_to_text(_IGNORED_MARKUP.sub("", html), ancestor_texts=ancestor_texts)
    # Fast path: emphasis and paragraphs, the most common markup, can be stripped without parsing the HTML.
    return decode_entities(_INLINE_TAG.sub("", html.replace("\n", " ").replace("</p> ", "\n\n"))).strip()


def _may_have_markup(text: str) -> bool:
    """False for five comments in six. These substring tests are several times faster than one character class."""
    return bool(
        "*" in text
        or "]" in text
        or "`" in text
        or "~" in text
        or "\\" in text
        or "<" in text
        or ("&" in text and ";" in text)
        or ("_" in text and _UNDERSCORE_AT_WORD_START.search(text))
        or text[:1] in "-+>#| \t"
        or ("\n" in text and _LINE_MARKUP.search(text))
    )
