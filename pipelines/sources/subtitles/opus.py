"""Parses OPUS OpenSubtitles: tokenized or raw XML, and plain text with one sentence per line."""

import re
import zlib
from collections.abc import Iterable, Iterator

import msgspec
from lxml import etree

from pipelines.sources.base import Broken
from pipelines.sources.plain_text import decode_entities
from pipelines.sources.subtitles.cues import Cue, convert_to_seconds
from pipelines.sources.subtitles.detokenization import attach_quotes, detokenize, is_tokenized

MIN_BLOCK_LINES = 50  # For plain text. The mean block length is twice this.

_MAX_BLOCK_CHARS = 1 << 20
_MIN_DISTINCTIVE_LINE_CHARS = 30  # Shorter lines, such as "What are you doing here?", recur in any film.
_DUPLICATE_FRACTION = 0.25
_MAX_CACHED_LINES, _MAX_CACHED_LINE_CHARS = 50_000, 80  # About 100 films, in a few megabytes.

# Private-use characters mark cue and sentence boundaries, so that a film can be processed as one string.
_CUE_START, _SENTENCE_START = "\ue000", "\ue001"
_TIMESTAMP = re.compile(r"(\d{1,4}):(\d{1,2}):(\d{1,2})(?:[,.:](\d{1,6}))?")
_TOKENIZED_TAG = re.compile(r"< ?/? ?(?:[ibu]|font[^<>]{0,60}) ?> ?|\{ [^{}]{0,20}\} ?")
_WORD_START_TAG = re.compile(rb'<w(?=[\s>])(?:[^<>"]++|"[^"<]*+")*+>')
_LINE_BREAK = re.compile(rf" ?{_SENTENCE_START} ?")


class Document(msgspec.Struct):
    cues: list[Cue]
    errors: list[Broken]
    disc_number: int = 1
    disc_count: int = 1


def parse_xml(content: bytes) -> Document:
    """Parses OPUS XML, regrouping its sentences into the original cues."""
    parser = etree.XMLParser(recover=True, resolve_entities=False, remove_comments=True, collect_ids=False)
    # Tokenized XML has an element for each word, and building their nodes would take most of the time.
    content, word_count = _WORD_START_TAG.subn(b"", content)
    root = etree.fromstring(content.replace(b"</w>", b" ").lstrip(), parser)
    errors = [Broken(error.line, "malformed XML") for error in parser.error_log.filter_from_errors()][:1]
    if root is None:
        return Document([], errors)
    disc_match = re.fullmatch(r"\s*(\d{1,2})/(\d{1,2})\s*", root.findtext("meta/subtitle/cds") or "")
    etree.strip_elements(root, "meta")
    spans = _mark_cue_starts(root)
    has_word_tags = word_count > 0 or root.find(".//w") is not None  # In UTF-16, the tags are still there.
    texts = _extract_text(root, has_word_tags).split(_CUE_START)
    if spans:
        cues = [Cue(*span, text.strip()) for span, text in zip(spans, texts[1:], strict=False)]
    else:
        cues = convert_lines_to_cues(texts[0].split("\n"))
    if has_word_tags:
        for cue in cues:
            cue.text = attach_quotes(cue.text)
    return Document(cues, errors, int(disc_match[1]), int(disc_match[2])) if disc_match else Document(cues, errors)


def _mark_cue_starts(root: etree._Element) -> list[tuple[float, float]]:
    """Inserts `_CUE_START` into the tree at each cue, and returns the cues' (start, end) times in seconds."""
    spans: list[tuple[float, float]] = []
    for element in root.iter("time"):
        if not (timestamp := _TIMESTAMP.search(element.get("value", ""))):
            continue
        seconds = convert_to_seconds(*timestamp.groups())
        if not element.get("id", "").endswith("E"):
            element.text = _CUE_START
            spans.append((seconds, seconds))
        elif spans:
            spans[-1] = (spans[-1][0], seconds)
    return spans


def _extract_text(root: etree._Element, has_word_tags: bool) -> str:
    """Returns the detokenized text of `root`, one sentence per line."""
    for sentence in root.iter("s"):
        sentence.tail = _SENTENCE_START
    text = " ".join(etree.tostring(root, method="text", encoding="unicode").split())
    text = _LINE_BREAK.sub("\n", decode_entities(text))
    return detokenize(_TOKENIZED_TAG.sub("", text)) if has_word_tags else text


def split_into_blocks(lines: Iterable[str]) -> Iterator[list[str]]:
    """Splits plain text, which has no film boundaries, into blocks that are treated as films.

    Boundaries are content-defined, so overlapping files soon synchronize and yield identical blocks.
    """
    block: list[str] = []
    is_mid_cue, char_count = False, 0
    for line in lines:
        if line := line.strip():
            block.append(line)
            char_count += len(line)
            is_mid_cue = line.startswith("-") and not is_mid_cue
            is_boundary = len(block) >= 10 * MIN_BLOCK_LINES or (
                len(block) >= MIN_BLOCK_LINES and zlib.crc32("".join(block[-2:]).encode()) % MIN_BLOCK_LINES == 0
            )
            if char_count > _MAX_BLOCK_CHARS or (is_boundary and not is_mid_cue):
                yield block
                block, char_count = [], 0
    if block:
        yield block


class DuplicateBlockDetector:
    """Detects duplicate uploads of a film. In OPUS plain text they follow the original, with small differences."""

    def __init__(self) -> None:
        self._current_lines: set[str] = set()
        self._previous_lines: set[str] = set()

    def check_and_add(self, block: list[str]) -> bool:
        """Returns whether over `_DUPLICATE_FRACTION` of the long lines in `block` are cached, then caches them."""
        lines = {
            line.lstrip("- ").lower()[:_MAX_CACHED_LINE_CHARS]
            for line in block
            if len(line) >= _MIN_DISTINCTIVE_LINE_CHARS
        }
        seen_lines = (lines & self._current_lines) | (lines & self._previous_lines)
        self._current_lines |= lines
        if len(self._current_lines) > _MAX_CACHED_LINES:
            self._previous_lines, self._current_lines = self._current_lines, set()
        return len(seen_lines) > max(1, _DUPLICATE_FRACTION * len(lines))


def convert_lines_to_cues(lines: list[str]) -> list[Cue]:
    """Makes an untimed cue from each line, or from two consecutive lines that both start with a dash."""
    if is_tokenized(text := "\n".join(lines) + "\n"):
        lines = [attach_quotes(line) for line in detokenize(decode_entities(text)).split("\n")]
    groups: list[list[str]] = []
    for line in filter(None, lines):
        # A cue has at most two speakers, so a third dash starts a new cue.
        if line.startswith("-") and groups and len(groups[-1]) == 1 and groups[-1][0].startswith("-"):
            groups[-1].append(line)
        else:
            groups.append([line])
    return [Cue(0, 0, "\n".join(group)) for group in groups]
