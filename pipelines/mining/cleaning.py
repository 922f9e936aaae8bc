"""Normalizes Unicode and whitespace, preserving line breaks, paragraphs, indentation and code."""

import re
import unicodedata
from collections.abc import Sequence

import ftfy
import pyarrow as pa
import pyarrow.compute as pc

from pipelines.mining.control_characters import INVISIBLE_PATTERN, remove_invisible
from pipelines.sources.kernels import map_matches, match_pattern, replace_rows

_RARE_SPACE = "[\xa0\u1680\u2000-\u200a\u202f\u205f\u3000]"
_RARE_LINE_BREAK = "[\r\x0b\x0c\x1c-\x1f\x85\u2028\u2029]"
_COMBINING = "[\u0300-\u036f\u1161-\u11c2\u3099\u309a]"
_MOJIBAKE = "[ÂÃÐÑâð][\x80-\xbf€‚ƒ„…†‡‰ŠŒŽ‘’“”•–—™šœžŸ]"  # UTF-8 decoded as Latin-1: "rÃ©sumÃ©"
_SPECIAL_CHAR = "|".join([INVISIBLE_PATTERN, _MOJIBAKE, _RARE_SPACE, _RARE_LINE_BREAK, _COMBINING])
_MAX_MOJIBAKE_FIX_CHARS = 100_000
_EXTRA_SPACE = r"^\s|\s$|\t| \s|\n\n\n"
_CODE_OR_INDENTATION = r"[`\t]|(?:^|\n) +[^ \n]"
_NEEDS_STRIP = f"{_EXTRA_SPACE}|^{_RARE_SPACE}|{_RARE_SPACE}$"  # RE2's \s is ASCII-only.

_replace_line_breaks = re.compile(f"\r\r?\n|{_RARE_LINE_BREAK}").sub
_find_mojibake = re.compile(_MOJIBAKE).search
_replace_spaces = re.compile(_RARE_SPACE).sub
# NFC normalization is quadratic in the length of a run of combining marks, so long runs are split.
_split_mark_runs = re.compile(r"([^\w\0-\x7f]{64})").split
_match_opening_fence = re.compile(r"\s*(`{3,}+)[^`]*").fullmatch
_split_at_inline_code = re.compile(r"(`[^`]+`)").split
_replace_whitespace = re.compile(r"\s+").sub


def clean_texts(values: Sequence[str | None] | pa.Array, curated: bool = False) -> pa.Array:
    """Removes invisible characters, applies NFC and strips. Unless `curated`, also fixes mojibake and whitespace."""
    texts = pa.array(values, pa.large_string())
    if not (is_match := match_pattern(texts, f"{_SPECIAL_CHAR}|{_EXTRA_SPACE}")).any():  # One pass for both.
        return texts
    matches = map_matches(texts.filter(is_match), _SPECIAL_CHAR, lambda text: _normalize_characters(text, curated))
    matches = map_matches(matches, _NEEDS_STRIP, _strip_text) if curated else _normalize_scraped_texts(matches)
    return replace_rows(texts, is_match, matches)


def clean_labels(labels: pa.Array) -> pa.Array:
    """Reduces each short value, such as a name or a URL, to one line without invisible characters."""
    return map_matches(
        labels,
        rf"{_SPECIAL_CHAR}|{_EXTRA_SPACE}|\n",
        lambda label: " ".join(remove_invisible(label).split()),
    )


def _normalize_characters(text: str, curated: bool) -> str:
    if not curated and len(text) <= _MAX_MOJIBAKE_FIX_CHARS and _find_mojibake(text):
        text = ftfy.fix_encoding(text)
    parts = _split_mark_runs(_replace_line_breaks("\n", remove_invisible(text)))
    text = "".join([unicodedata.normalize("NFC", part) for part in parts])
    return text if curated else _replace_spaces(" ", text)


def _normalize_scraped_texts(texts: pa.Array) -> pa.Array:
    """A vectorized `_normalize_whitespace`. Only the texts that may have code reach Python."""
    is_prose = ~match_pattern(texts, _CODE_OR_INDENTATION)
    prose = texts.filter(is_prose)
    for pattern, replacement in (("  +", " "), (" \n", "\n"), ("\n\n\n+", "\n\n")):
        prose = pc.replace_substring_regex(prose, pattern, replacement)
    other_texts = map_matches(texts.filter(~is_prose), _NEEDS_STRIP, _normalize_whitespace)
    return replace_rows(replace_rows(texts, is_prose, pc.ascii_trim_whitespace(prose)), ~is_prose, other_texts)


def _normalize_whitespace(text: str) -> str:
    """Collapses repeated spaces and blank lines, except in code."""
    if "\n" not in text:
        return _collapse_spaces(text.strip())
    lines: list[str] = []
    fence = ""
    for line in text.split("\n"):
        if fence:
            if line.lstrip().startswith(fence) and not line.strip().strip("`"):
                fence, line = "", line.rstrip()
        else:
            line = line.rstrip()
            if "```" in line and (opening := _match_opening_fence(line)):
                fence = opening[1]
            elif not line.startswith(("    ", "\t")):  # An indented code block.
                line = _collapse_spaces(line)
            if not line and lines and not lines[-1]:
                continue
        lines.append(line)
    return _strip_text("\n".join(lines))


def _collapse_spaces(line: str) -> str:
    if "  " not in line and "\t" not in line:
        return line
    content = line.lstrip()
    indentation = line[: len(line) - len(content)]
    if "`" not in content:
        return indentation + " ".join(content.split())
    parts = _split_at_inline_code(content)
    parts[::2] = [_replace_whitespace(" ", part) for part in parts[::2]]
    return indentation + "".join(parts)


def _strip_text(text: str) -> str:
    """Strips `text`, but keeps the first line's indentation if the next line is indented too, so that they align."""
    stripped = text.strip()
    if not stripped.partition("\n")[2].lstrip("\n").startswith((" ", "\t")):
        return stripped
    return text[: len(text) - len(text.lstrip())].rpartition("\n")[2] + stripped
