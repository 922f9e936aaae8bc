"""Parses the `<row .../>` elements of a dump's table.

Rows are parsed individually, because an XML parser over the whole file would stop at the first invalid byte.
"""

import re
from collections.abc import Iterator
from typing import IO
from xml.etree import ElementTree

from pipelines.sources.base import Broken
from pipelines.sources.files import MAX_RECORD_BYTES, InputFile
from schemas.support.errors import UserError

type Row = dict[str, str]

_BLOCK_BYTES = 1 << 20
_ROW_START = b"<row"  # XML allows no "<" in an attribute, so this cannot be part of a post.
_PROLOGUE = re.compile(rb"(?:\s|<\?.*?\?>|<!--.*?-->)*+<(\w+)[^<>]*>", re.DOTALL)
_ROW = re.compile(rb"""(?:[^"'>]++|"[^"]*+"|'[^']*+')*+(?<!/)(?=>)|(?:[^"'/]++|"[^"]*+"|'[^']*+')*+(?=/>)""")
# The dumps contain raw user input, including characters that XML forbids.
_FORBIDDEN = re.compile(
    rb"[\x00-\x08\x0b\x0c\x0e-\x1f]|\xef\xbf[\xbe\xbf]"
    rb"|&#x0*(?:[0-8bcef]|1[0-9a-f]|d[89a-f][0-9a-f]{2}|fff[ef]);|&#0*(?:[0-8]|1[124-9]|2[0-9]|3[01]);",
    re.IGNORECASE,
)


def read_table(file: InputFile) -> Iterator[tuple[str, int, Row] | Broken]:
    """Yields the table's name ("posts", "comments", ...), a line number and the attributes of each row."""
    with file.open_utf8() as stream:
        first_block = stream.read(_BLOCK_BYTES)
        prologue = _PROLOGUE.match(first_block)
        if not prologue or prologue[1].lower() not in (b"posts", b"comments", b"users"):
            raise UserError(f"{file.path} is not a Stack Exchange dump; pass a site's .7z, directory or Posts.xml")
        table, line = prologue[1].decode().lower(), 1 + prologue[0].count(b"\n")
        fragments = _split_at_rows(first_block[prologue.end() :], stream)
        fragment, line_count = next(fragments)  # The bytes before the first row.
        for fragment, fragment_line_count in fragments:
            line, line_count = line + line_count, fragment_line_count
            if len(fragment) > MAX_RECORD_BYTES:
                yield Broken(line, f"a row is longer than {MAX_RECORD_BYTES >> 20} MiB", file.path)
            elif (row := _parse_row(fragment)) is None:
                yield Broken(line, "a row is not well-formed XML", file.path)
            else:
                yield table, line, row
        if b"</" + prologue[1] not in fragment and not prologue[0].endswith(b"/>"):
            yield Broken(line, f"the file ends before </{table}>", file.path)


def _split_at_rows(first_block: bytes, stream: IO[bytes]) -> Iterator[tuple[bytes, int]]:
    """Yields the bytes between consecutive "<row" tags, with their line count."""
    remainder, discarded_lines = b"", 0
    block = first_block or stream.read(_BLOCK_BYTES)
    while block:
        *fragments, remainder = (remainder + block).split(_ROW_START)
        for fragment in fragments:
            yield fragment, fragment.count(b"\n") + discarded_lines
            discarded_lines = 0
        if (excess := len(remainder) - MAX_RECORD_BYTES - 1) > 0:  # Keep enough bytes to detect the oversized row.
            discarded_lines += remainder.count(b"\n", 0, excess)
            remainder = remainder[excess:]
        block = stream.read(_BLOCK_BYTES)
    yield remainder, remainder.count(b"\n") + discarded_lines


def _parse_row(fragment: bytes) -> Row | None:
    if b"<" not in fragment and (row := _parse_attributes(fragment)) is not None:
        return row
    # The fragment has trailing content, such as the table's closing tag, or a forbidden character.
    attributes = _ROW.match(_FORBIDDEN.sub(b"", fragment))
    return _parse_attributes(attributes[0] + b"/>") if attributes else None


def _parse_attributes(element: bytes) -> Row | None:
    try:  # Not lxml, whose time is quadratic in the number of attributes.
        return ElementTree.fromstring(_ROW_START + element).attrib
    except ElementTree.ParseError:
        return None
