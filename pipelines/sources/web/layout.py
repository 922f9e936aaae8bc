"""Renders a page as lines of visible text, with the style attributes that help to identify speech."""

import re
import unicodedata
from collections.abc import Callable
from html import escape
from typing import NamedTuple

from lxml import etree

from pipelines.sources.web import limits

type Element = etree._Element

HORIZONTAL_RULE = "* * *"  # The text rendered for <hr>.

_HEADING_TAGS = {"h1", "h2", "h3", "h4", "h5", "h6"}
_CONTAINER_TAGS = {"div", "section", "article", "main", "header", "td", "th"}
_BLOCK_TAGS = {
    *_HEADING_TAGS,
    *_CONTAINER_TAGS,
    *("p", "li", "dt", "dd", "blockquote", "pre", "center", "summary", "ul", "ol", "hr"),
}
_NON_CONTENT_TAGS = {
    *("head", "script", "style", "noscript", "template", "svg", "iframe", "object", "video", "audio", "rt"),
    *("nav", "aside", "footer", "figure", "figcaption", "button", "select", "textarea", "label", "del", "s"),
}
_BOILERPLATE_CLASS = re.compile(
    r"caption|pull-?quote|page-?num|line-?num|footnote|sr-only|screen-reader|visually-?hidden"
)
_HIDDEN_STYLE = re.compile(r"display\s*:\s*none")
_BOLD_STYLE = re.compile(r"font-weight\s*:\s*(?:bold|[6-9]00)")
# Browsers ignore these, but libxml2 stops parsing at them.
_DOCUMENT_END_TAG = re.compile(r"</(?:html|body)\s*>", re.IGNORECASE)
_BLANK_LINES = re.compile(r"\n\s*\n")
# Unicode normalization is quadratic in the number of combining marks on a letter.
_COMBINING_MARK_RUN = re.compile(r"[^\w\s -~]{32,}")
_INVISIBLE_CHARACTERS = dict.fromkeys(map(ord, "\u00ad\u200b\ufeff"))


class Line(NamedTuple):
    text: str
    bold_prefix: str = ""  # The bold text at the start of the line.
    is_heading: bool = False
    is_italic: bool = False  # True only if the entire line is italic.
    is_link: bool = False  # True only if the entire line is link text.
    is_continuation: bool = False  # Follows a <br> or is a list item, so it does not start a paragraph.
    # A hash of the tags and classes of the enclosing containers, equal for an article's paragraphs.
    container_id: int = 0

    @property
    def is_bold(self) -> bool:
        return len(self.bold_prefix) >= len(self.text.rstrip(".:?! "))


class _Style(NamedTuple):
    is_bold: bool = False
    is_italic: bool = False
    is_link: bool = False
    is_heading: bool = False
    is_preformatted: bool = False
    is_list_item: bool = False
    container_id: int = 0


_EXCLUDED_STYLE = _Style()  # A sentinel, compared by identity.


def parse_html(html: str) -> Element:
    """Parses `html`. Raises TooComplexError, before building the tree, if the page exceeds a limit."""
    limits.TAG_COUNT.check(html.count("<"))
    html = html.replace("\0", "").replace("\r\n", "\n").replace("\r", "\n")  # Faster than leaving it to libxml2.
    limits.SEPARATOR_COUNT.check(sum(map(html.count, " \t\n\f/\"'")))
    content = _DOCUMENT_END_TAG.sub("", html).encode(errors="replace")
    limit_checker = _LimitChecker(html.count("</"))
    etree.fromstring(content, etree.HTMLParser(encoding="utf-8", huge_tree=True, target=limit_checker))
    parser = etree.HTMLParser(encoding="utf-8", huge_tree=True, remove_comments=True, remove_pis=True)
    root = etree.fromstring(content, parser)
    return etree.Element("html") if root is None else root


class _LimitChecker:
    """An lxml parser target that checks `limits` without building a tree."""

    def __init__(self, end_tag_count: int) -> None:
        self._end_tag_count = end_tag_count
        self._open_tags: list[str] = []
        self._attribute_count = self._character_count = 0

    def start(self, tag: str, attributes: dict[str, str]) -> None:
        self._open_tags.append(tag)
        self._attribute_count += len(attributes)
        limits.DEPTH.check(len(self._open_tags) + 1)  # The element's text is one level deeper.
        limits.DEPTH_TIMES_END_TAGS.check(len(self._open_tags) * self._end_tag_count)
        limits.ATTRIBUTES_PER_TAG.check(len(attributes))
        limits.ATTRIBUTE_COUNT.check(self._attribute_count)

    def end(self, _: str) -> None:
        del self._open_tags[-1:]

    def data(self, text: str) -> None:
        if self._open_tags[-1:] not in (["script"], ["style"]):
            self._character_count += len(text)
            limits.TEXT_LENGTH.check(self._character_count)

    def close(self) -> None:
        pass


def split_plain_text(text: str) -> list[Line]:
    limits.TEXT_LENGTH.check(len(text))
    lines = list(filter(str.strip, text.splitlines()))
    limits.LINE_COUNT.check(len(lines))
    return [Line(line) for line in map(_normalize_text, lines) if line]


def render_lines(root: Element, is_excluded: Callable[[Element], bool] = lambda _: False) -> list[Line]:
    writer = _LineWriter()
    styles = [_Style()]
    walker = etree.iterwalk(root, events=("start", "end"))
    for event, element in walker:
        if event == "end":
            if styles.pop() is not _EXCLUDED_STYLE and element.tag in _BLOCK_TAGS:
                writer.end_paragraph()
            if element is not root:
                writer.write_text(element.tail, styles[-1])
        elif element is not root and (_is_non_content(element) or is_excluded(element)):
            walker.skip_subtree()
            styles.append(_EXCLUDED_STYLE)
        else:
            styles.append(_compute_style(element, styles[-1]))
            writer.start_element(element, styles[-1])
    writer.end_paragraph()
    return writer.lines


def serialize_content(root: Element, is_excluded: Callable[[Element], bool]) -> str:
    """Serializes the visible content of `root` as HTML, with every tag closed."""
    fragments = []
    excluded_element = None
    walker = etree.iterwalk(root, events=("start", "end"))
    for event, element in walker:
        if event == "end":
            fragments.append("" if element is excluded_element or element.tag == "br" else f"</{element.tag}>")
            fragments.append("" if element is root else escape(element.tail or "", quote=False))
        elif element is not root and (_is_non_content(element) or is_excluded(element)):
            walker.skip_subtree()
            excluded_element = element
        else:
            attributes = "".join(
                f' {name}="{escape(value)}"' for name, value in element.items() if name in ("href", "start")
            )
            fragments.append(f"<{element.tag}{attributes}>{escape(element.text or '', quote=False)}")
    return "".join(fragments)


def _is_non_content(element: Element) -> bool:
    if element.tag in _NON_CONTENT_TAGS or (element.tag == "sup" and element.find("a") is not None):
        return True
    if not element.attrib or element.tag == "body":
        return False
    return bool(_BOILERPLATE_CLASS.search(element.get("class", "")) or _HIDDEN_STYLE.search(element.get("style", "")))


def _compute_style(element: Element, parent_style: _Style) -> _Style:
    tag = element.tag
    return _Style(
        parent_style.is_bold or tag in ("b", "strong", "dt") or bool(_BOLD_STYLE.search(element.get("style", ""))),
        parent_style.is_italic or tag in ("i", "em"),
        parent_style.is_link or (tag == "a" and "href" in element.attrib),
        parent_style.is_heading or tag in _HEADING_TAGS,
        parent_style.is_preformatted or tag == "pre",
        parent_style.is_list_item or tag == "li",
        hash((parent_style.container_id, tag, element.get("class")))
        if tag in _CONTAINER_TAGS
        else parent_style.container_id,
    )


def _normalize_text(text: str) -> str:
    text = unicodedata.normalize("NFC", _COMBINING_MARK_RUN.sub("", text))
    return " ".join(text.translate(_INVISIBLE_CHARACTERS).split())


class _LineWriter:
    def __init__(self) -> None:
        self.lines: list[Line] = []
        self._runs: list[tuple[str, _Style]] = []
        self._is_continuation = False

    def start_element(self, element: Element, style: _Style) -> None:
        if element.tag == "br":
            self._end_line()
        elif element.tag in _BLOCK_TAGS:
            self.end_paragraph()
        if element.tag == "hr":
            self.lines.append(Line(HORIZONTAL_RULE, container_id=style.container_id))
        self.write_text(element.text, style)

    def write_text(self, text: str | None, style: _Style) -> None:
        if not text:
            return
        first_line, *remaining_lines = _BLANK_LINES.sub("\n\n", text).split("\n") if style.is_preformatted else [text]
        self._runs.append((first_line, style))
        for line in remaining_lines:
            self._end_line()
            self._runs.append((line, style))

    def end_paragraph(self) -> None:
        self._end_line()
        self._is_continuation = False

    def _end_line(self) -> None:
        """Flushes the buffered runs as one line. An empty line, as between two <br> tags, also ends the paragraph."""
        runs, self._runs = self._runs, []
        text = _normalize_text("".join(run_text for run_text, _ in runs)) if runs else ""
        if text:
            limits.LINE_COUNT.check(len(self.lines) + 1)
            styles = [style for run_text, style in runs if any(map(str.isalnum, run_text))] or [runs[0][1]]
            first_non_bold_index = next(
                (index for index, (run_text, style) in enumerate(runs) if run_text.strip() and not style.is_bold), None
            )
            self.lines.append(
                Line(
                    text,
                    bold_prefix=_normalize_text("".join(run_text for run_text, _ in runs[:first_non_bold_index])),
                    is_heading=styles[0].is_heading,
                    is_italic=all(style.is_italic for style in styles),
                    is_link=all(style.is_link for style in styles),
                    is_continuation=self._is_continuation or styles[0].is_list_item,
                    container_id=styles[0].container_id,
                )
            )
        self._is_continuation = bool(text)
