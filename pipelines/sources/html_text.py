"""Converts a post's HTML to plain text, preserving paragraphs, lists and code blocks.

A Markdown renderer generated the HTML, so its tags nest properly and it needs no tree construction. One pass over the
tags takes linear time, whereas an HTML5 parser is quadratic in nesting depth and in a tag's attribute count.
"""

import itertools
import re
from collections.abc import Sequence

from pipelines.sources.plain_text import decode_entities
from pipelines.sources.quotations import remove_ancestor_quotes
from pipelines.sources.references import IMAGE_PLACEHOLDER, format_link

_TAG = re.compile(r"""<!--.*?(?:-->|\Z)|<(/?[a-zA-Z][a-zA-Z0-9]*+)((?:="[^"<]*+"|[^<>])*+)>""", re.DOTALL)
_HREF = re.compile(r"""\shref=["']?(https?://[^\s"']+)""", re.IGNORECASE)
_START_ATTRIBUTE = re.compile(r"""\sstart=["']?(\d{1,9})""", re.IGNORECASE)
_BACKTICKS = re.compile("```+")
_SUPERSCRIPT_SUFFIX = re.compile(r"st|nd|rd|th|TM|\W+|\[.*\]")
_SINGLE_TERM = re.compile(r"[-−–+]?\w+[-−+]?")

_SPACE, _LINE, _PARAGRAPH = 1, 2, 3  # Indices into _SEPARATORS. Between two words, the largest one is written.
_SEPARATORS = ("", " ", "\n", "\n\n")
_BLOCK_TAGS = "p h1 h2 h3 h4 h5 h6 hr div table caption dl section article figure figcaption details summary"
_SEPARATOR_BY_TAG = dict.fromkeys(_BLOCK_TAGS.split(), _PARAGRAPH) | dict.fromkeys(("br", "tr", "dt", "dd"), _LINE)
_HIDDEN_TAGS = frozenset(("script", "style", "template", "noscript", "s", "del", "strike"))
_REWRITTEN_TAGS = frozenset(("a", "sup", "sub", "blockquote"))  # Their text is rewritten at the closing tag.
_MAX_INDENT_LEVEL = 6


def convert_html_to_text(html: str, *, ancestor_texts: Sequence[str] = (), keep_code: bool = True) -> str:
    """Returns the text of an HTML fragment, with `references.IMAGE_PLACEHOLDER` for each image.

    Scripts and strikethrough text are removed, and a link is replaced by its label.

    Args:
        ancestor_texts: Earlier turns, after `quotations.normalize_for_matching`. Quotations of them are removed.
        keep_code: Whether to keep code blocks, as fenced blocks.
    """
    builder = _TextBuilder(ancestor_texts, keep_code)
    leading_text, *tokens = _TAG.split(html)
    builder.add_text(leading_text)
    for tag, attributes, text in itertools.batched(tokens, 3, strict=True):
        if tag:
            builder.add_tag(tag.lower(), attributes)
        if text:
            builder.add_text(text)
    builder.close_code_block()
    return "".join(builder.pieces).strip()


class _TextBuilder:
    def __init__(self, ancestor_texts: Sequence[str], keep_code: bool) -> None:
        self.pieces: list[str] = []  # Alternating separators and text.
        self._ancestor_texts, self._keep_code = ancestor_texts, keep_code
        self._pending_separator = 0
        self._list_marker = ""
        self._item_numbers: list[int | None] = []  # The next item's number in each open list, or None if unordered.
        self._hidden_depth = 0
        self._code_pieces: list[str] | None = None
        self._depth_by_tag: dict[str, int] = {}
        self._outermost_elements: dict[str, tuple[int, str]] = {}  # (index in `pieces`, attributes) by tag name.

    def add_text(self, html: str) -> None:
        if self._hidden_depth:
            return
        text = decode_entities(html)
        if self._code_pieces is not None:
            self._code_pieces.append(text)
            return
        if text[:1].isspace():
            self._pending_separator = self._pending_separator or _SPACE
        if words := text.split():
            self._write_text(" ".join(words))
            self._pending_separator = _SPACE if text[-1].isspace() else 0

    def add_tag(self, tag: str, attributes: str) -> None:
        name = tag.removeprefix("/")
        is_opening = name == tag
        if name in _HIDDEN_TAGS:
            self._hidden_depth = max(0, self._hidden_depth + (1 if is_opening else -1))
        elif self._hidden_depth:
            return
        elif name == "pre":
            self.close_code_block()
            self._code_pieces = [] if is_opening else None
        elif self._code_pieces is not None:
            self._code_pieces.append("\n" if name == "br" else "")
        elif name in _SEPARATOR_BY_TAG:
            is_blank_line = name == "br" and self._pending_separator == _LINE
            self._request_separator(_PARAGRAPH if is_blank_line else _SEPARATOR_BY_TAG[name])
        elif name in _REWRITTEN_TAGS:
            self._add_rewritten_tag(name, is_opening, attributes)
        elif name in ("ul", "ol", "li"):
            self._add_list_tag(tag, attributes)
        elif tag in ("td", "th") and self._pending_separator < _LINE:
            self._request_separator(_SPACE)
            self.add_text("| ")
        elif tag == "img":
            self.add_text(f" {IMAGE_PLACEHOLDER} ")

    def close_code_block(self) -> None:
        if self._code_pieces is None:
            return
        code, self._code_pieces = "".join(self._code_pieces).rstrip().lstrip("\r\n"), None
        self._request_separator(_PARAGRAPH)
        if code and self._keep_code:
            if self._list_marker:
                self._write_text("")
            fence = max(_BACKTICKS.findall(code), key=len, default="``") + "`"
            self.pieces += ("\n\n", f"{fence}\n{code}\n{fence}")
            self._pending_separator = _PARAGRAPH

    def _request_separator(self, separator: int) -> None:
        if separator > self._pending_separator and not self._list_marker:
            self._pending_separator = separator

    def _write_text(self, words: str) -> None:
        separator = _SEPARATORS[self._pending_separator]
        if self._item_numbers and self._pending_separator >= _LINE:
            separator += "  " * min(len(self._item_numbers) - bool(self._list_marker), _MAX_INDENT_LEVEL)
        self.pieces += (separator + self._list_marker, words)
        self._pending_separator, self._list_marker = 0, ""

    def _add_list_tag(self, tag: str, attributes: str) -> None:
        if self._list_marker[:1].isdigit():  # An empty item, as when a line starts with "1984."
            self._write_text("")
        self._list_marker = ""
        if tag == "li":
            number = self._item_numbers[-1] if self._item_numbers else None
            self._request_separator(_LINE)
            self._list_marker = "- " if number is None else f"{number}. "
            if number is not None:
                self._item_numbers[-1] = number + 1
        elif tag in ("ul", "ol"):
            self._request_separator(_LINE if self._item_numbers else _PARAGRAPH)
            start_match = _START_ATTRIBUTE.search(attributes)
            self._item_numbers.append(None if tag == "ul" else int(start_match[1]) if start_match else 1)
        elif tag != "/li":
            del self._item_numbers[-1:]
            self._request_separator(_LINE if self._item_numbers else _PARAGRAPH)

    def _add_rewritten_tag(self, name: str, is_opening: bool, attributes: str) -> None:
        if name == "blockquote":
            self._request_separator(_PARAGRAPH)
        depth = self._depth_by_tag.get(name, 0)
        self._depth_by_tag[name] = max(0, depth + (1 if is_opening else -1))
        if is_opening and depth and name == "sup":
            self.add_text("^")
        elif is_opening and not depth:
            self._outermost_elements[name] = len(self.pieces), attributes
        elif not is_opening and depth == 1:
            start, attributes = self._outermost_elements[name]
            if start < len(self.pieces):
                separator, text = self.pieces[start], "".join(self.pieces[start + 1 :])
                previous_char = self.pieces[start - 1][-1:] if start else ""
                if name == "blockquote":
                    text = remove_ancestor_quotes(text, self._ancestor_texts, is_introduced=previous_char == ":")
                elif name != "a":
                    separator, text = _format_script(name, previous_char, separator, text)
                elif href := _HREF.search(attributes):
                    text = format_link(text, decode_entities(href[1]))
                self.pieces[start:] = (separator, text) if text else ()


def _format_script(tag: str, previous_char: str, separator: str, text: str) -> tuple[str, str]:
    """Returns the separator and text of a <sup> or <sub>, so that 10<sup>6</sup> becomes 10^6 and not 106."""
    if separator == " " and previous_char.isdigit() and text.lstrip("-−").isdigit():
        separator = ""
    is_standalone = separator or not (previous_char.isalnum() or previous_char in (")", "]"))
    needs_no_operator = (
        _SUPERSCRIPT_SUFFIX.fullmatch(text) if tag == "sup" else text.isdigit() and not previous_char.isdigit()
    )
    if is_standalone or needs_no_operator:  # Such as 1st and H2O.
        return separator, text
    return "^" if tag == "sup" else "_", text if _SINGLE_TERM.fullmatch(text) else f"({text})"
