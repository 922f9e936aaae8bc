"""Reads pages from HTML files and from WARC and WET archives."""

import codecs
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from http import HTTPStatus
from typing import Literal

from fastwarc.warc import WarcRecord, WarcRecordType

from pipelines.sources.base import Broken, Skipped
from pipelines.sources.files import InputFile
from schemas.support.errors import UserError
from schemas.text.decoding import decode_text

HTML_SUFFIXES = (".html", ".htm", ".xhtml", ".shtml")
ARCHIVE_SUFFIXES = (".warc", ".wet")
MAX_PAGE_BYTES = 16 << 20

_HTML_MEDIA_TYPES = ("text/html", "application/xhtml+xml")
_HTML_TAG = re.compile(r"<(?:!doctype html|html|body|div|p|br)[\s/>]", re.IGNORECASE)
_MAX_HEADER_BYTES = 32 << 10
_MAX_UNPARSED_LINES = 500_000
_CONTENT_LENGTH = re.compile(rb"^Content-Length:\s*(\d{1,15})\r", re.IGNORECASE | re.MULTILINE)
_PAGE_RECORD = re.compile(rb"^WARC-Type:\s*(?:response|resource|conversion)\r", re.IGNORECASE | re.MULTILINE)
_BLANK_LINE = re.compile(rb"\r?\n\r?\n")
_CHUNK_SIZE = re.compile(rb"[0-9A-Fa-f]{1,16}[ \t]*(?:;|\r?\n)")


@dataclass(frozen=True)
class Page:
    text: str
    is_html: bool = True
    url: str | None = None
    is_truncated: bool = False  # The record has a WARC-Truncated header.
    record_number: int = 0  # 1-based index in the archive, or 0 for an HTML file.
    http_headers: tuple[tuple[str, str], ...] = ()


def read_pages(file: InputFile) -> Iterator[Page | Broken | Skipped]:
    with file.open() as stream:
        if stream.peek(3).startswith(codecs.BOM_UTF8):
            stream.read(3)
        if stream.peek(64).lstrip().startswith(b"WARC/"):
            yield from _read_warc_pages(stream, file.path)
            return
        content = stream.read(MAX_PAGE_BYTES + 1)
    text = decode_text(content)
    if file.suffix in ARCHIVE_SUFFIXES or not (file.suffix in HTML_SUFFIXES or _HTML_TAG.search(text)):
        raise UserError(f"{file.path} is not an HTML, WARC or WET file")
    yield (
        Page(text)
        if len(content) <= MAX_PAGE_BYTES
        else Broken(0, f"page exceeds the {MAX_PAGE_BYTES >> 20} MiB limit")
    )


def _read_warc_pages(stream: io.BufferedReader, path: str) -> Iterator[Page | Broken | Skipped]:
    """Splits `stream` into records, and parses each with fastwarc.

    fastwarc's own iterator requires a seekable stream, does not detect truncation, and aborts on an undecodable body.
    """
    for record_number, header_and_length in enumerate(_iter_record_headers(stream, path), 1):
        if header_and_length is None:
            yield Broken(record_number, "not a WARC record")
            continue
        header, length = header_and_length
        block = b""
        for start in range(0, length, MAX_PAGE_BYTES):
            chunk_size = min(MAX_PAGE_BYTES, length - start)
            if len(block := stream.read(chunk_size)) < chunk_size:
                raise _make_truncation_error(path)
        if not _PAGE_RECORD.search(header):
            continue
        try:
            yield _parse_record(header, block, record_number) if length <= MAX_PAGE_BYTES else Skipped("too_large")
        except OSError:
            yield Broken(record_number, "cannot decode the record's headers or body")


def _make_truncation_error(path: str) -> UserError:
    return UserError(f"{path} is truncated in the middle of a record; download it again")


def _iter_record_headers(stream: io.BufferedReader, path: str) -> Iterator[tuple[bytes, int] | None]:
    """Yields each record's (header, content length), with `stream` at its body, or None for each invalid region."""
    header, is_resynchronizing, line_count = bytearray(), False, 0
    while line := stream.readline(_MAX_HEADER_BYTES):
        if (line_count := line_count + 1) > _MAX_UNPARSED_LINES:
            raise UserError(f"{path} is corrupt: no WARC record in {_MAX_UNPARSED_LINES:,} consecutive lines")
        if line.strip() and (len(header) < _MAX_HEADER_BYTES if header else line.startswith(b"WARC/"[: len(line)])):
            header += line.rstrip() + b"\r\n"
            continue
        if content_length := _CONTENT_LENGTH.search(header):
            yield bytes(header), int(content_length[1])
            is_resynchronizing, line_count = False, 0
        elif (header or line.strip()) and not is_resynchronizing:
            is_resynchronizing = True
            yield None
        header.clear()
    if header:
        raise _make_truncation_error(path)


def _parse_record(header: bytes, block: bytes, record_number: int) -> Page | Skipped:
    record = WarcRecord.from_bytes(header + b"\r\n" + block)
    http_headers: tuple[tuple[str, str], ...] = ()
    media_type, charset = (record.headers.get("Content-Type") or "").partition(";")[0], None
    if record.is_http:
        record.parse_http(auto_decode=_detect_decode_mode(block), quirks_mode=True)
        http_headers = record.http_headers.astuples()
        if record.http_headers.status_code != HTTPStatus.OK:
            return Skipped("http_error_or_redirect")
        media_type, charset = record.http_content_type or "text/html", record.http_charset
        block = record.reader.read(MAX_PAGE_BYTES + 1) if media_type.lower() in _HTML_MEDIA_TYPES else b""
    is_html = media_type.lower() in _HTML_MEDIA_TYPES
    if not is_html and record.record_type != WarcRecordType.conversion:
        return Skipped("not_html")
    if len(block) > MAX_PAGE_BYTES:
        return Skipped("too_large")
    text = decode_text(block, charset) if is_html else block.decode(errors="replace")  # WET is always UTF-8.
    url = (record.headers.get("WARC-Target-URI") or "").strip("<>")  # wget adds angle brackets.
    return Page(text, is_html, url or None, "WARC-Truncated" in record.headers, record_number, http_headers)


def _detect_decode_mode(response: bytes) -> Literal["none", "content", "all"]:
    """Returns fastwarc's `auto_decode` mode. Some crawlers dechunk or decompress a body but keep its headers."""
    body = _BLANK_LINE.split(response, maxsplit=1)[-1]
    if body.removeprefix(codecs.BOM_UTF8).lstrip().startswith(b"<"):
        return "none"
    return "all" if _CHUNK_SIZE.match(body) else "content"
