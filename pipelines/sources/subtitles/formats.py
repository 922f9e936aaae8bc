"""Reads subtitle files and archives into tracks. Formats are detected by content, since extensions are often wrong."""

import io
import re
import tarfile
from collections.abc import Iterator

from pipelines.sources.base import Broken, Skipped
from pipelines.sources.files import MAX_DOCUMENT_BYTES, MAX_RECORD_BYTES, InputFile, is_hidden
from pipelines.sources.subtitles import opus
from pipelines.sources.subtitles.cues import TIMING_LINE, Cue, parse_subrip, parse_substation
from pipelines.sources.subtitles.films import OTHER_UPLOAD, Track, build_content_keyed_track, build_track
from schemas.support.errors import UserError
from schemas.text.decoding import decode_text, detect_encoding

ARCHIVE_SUFFIXES = (".zip", ".tar")

_CUE_SUFFIXES = (".srt", ".vtt", ".ass", ".ssa")
# OPUS's plain text: en.txt, en.tok, OpenSubtitles.raw.en, or one side of a bitext, OpenSubtitles.en-fr.en.
_PLAIN_TEXT_FILE_NAME = re.compile(
    r"(?!readme|licen[cs]e|copying).*\.(?:txt|tok|raw)|opensubtitles.*\.[a-z]{2}(?:_[a-z]{2})?"
)
# OPUS ships a sentence alignment file, such as en-fr.xml, with each bitext.
_ALIGNMENT_FILE_NAME = re.compile(r"(?:^|\.)[a-z_]{2,5}-[a-z_]{2,5}\.xml$")
_XML_ROOT = re.compile(r"(?:\s|<\?.*?\?>|<!--.*?-->|<!DOCTYPE[^>]*>)*+<([\w:]+)", re.DOTALL | re.IGNORECASE)
_OTHER_FORMAT = re.compile(r'\A\s*(?:\[\s*)?\{\s*"|\AWARC/|\A\{\d+\}\{|\+\+\+\$\+\+\+|\x00|\A\w+(?:[,;\t]\w+){2,}\r?\n')
_LINE_END = re.compile(r"\r{1,3}\n|\r")  # Each repeated conversion to CRLF adds a "\r".
# A long film has 200,000 lines or tags in OPUS XML and 100,000 characters of text, and compresses about 10:1.
_MAX_LINES_OR_TAGS = 1_000_000
_MAX_TEXT_CHARS = 4 << 20
_MAX_COMPRESSION_RATIO, _MIN_SIZE_LIMIT_BYTES = 100, 256 << 10
_HEAD_BYTES = 1 << 16


def is_subtitle_file(file: InputFile) -> bool:
    if file.suffix == ".xml":
        return not _ALIGNMENT_FILE_NAME.search(file.name)
    return file.suffix in _CUE_SUFFIXES or bool(_PLAIN_TEXT_FILE_NAME.fullmatch(file.name))


def read_archive(archive: InputFile) -> Iterator[Track | Broken | Skipped]:
    """Reads the subtitle files in a zip or tar `archive`. Yields `Broken` for a member in an unsupported format."""
    is_empty = True
    for member in archive.zip_members() if archive.suffix == ".zip" else _iter_tar_members(archive):
        if is_subtitle_file(member):
            is_empty = False
            try:
                yield from read_file(member)
            except _UnsupportedFormatError:
                yield Broken(0, "not a subtitle file", member.path)
    if is_empty and archive.parts == 1:
        raise UserError(f"{archive.path} contains no subtitles (.srt, .vtt, .ass, or OPUS's .xml or .txt)")


def read_file(file: InputFile) -> Iterator[Track | Broken | Skipped]:
    """Yields one track for a film, or one track per block for a plain text file."""
    with file.open() as stream:
        head = stream.peek(_HEAD_BYTES)[:_HEAD_BYTES]
        # OPUS XML, the most common format, is detected without decoding.
        is_opus = head.startswith(b"<?xml") and b"<document" in head[:200]
        file_format = "opus" if is_opus else _detect_format(file, decode_text(head))
        if file_format == "plain":
            lines = io.TextIOWrapper(stream, detect_encoding(stream.peek()), errors="replace")
            yield from _read_plain_text(lines, file)
            return
        max_bytes = min(_get_size_limit(file), MAX_DOCUMENT_BYTES)
        content = stream.read(max_bytes + 1)
    if len(content) > max_bytes:
        limits = f"{MAX_DOCUMENT_BYTES >> 20} MiB, or {_MAX_COMPRESSION_RATIO} times its compressed size"
        yield Broken(0, f"larger than the limit for one film ({limits})", file.path)
    elif max(map(content.count, b"\r\n<")) > _MAX_LINES_OR_TAGS:
        yield Broken(0, f"more than the limit of {_MAX_LINES_OR_TAGS:,} lines or tags for one film", file.path)
    else:
        for item in _parse_film(file_format, content, file.path.lower().removesuffix(file.compression)):
            yield Broken(item.line, item.why, file.path) if isinstance(item, Broken) else item


def _get_size_limit(file: InputFile) -> int:
    return max(_MIN_SIZE_LIMIT_BYTES, _MAX_COMPRESSION_RATIO * file.size)


class _UnsupportedFormatError(UserError):
    """The file is not in a supported subtitle format."""


def _detect_format(file: InputFile, head: str) -> str:
    root = _XML_ROOT.match(head)
    if root and root[1] == "document":
        return "opus"
    if "[script info]" in head.lower() or "\n[events]" in head.lower():
        return "substation"
    if file.suffix in _CUE_SUFFIXES or not head.strip():
        return "subrip"  # If parsing finds no cues, the file is counted as broken and the job continues.
    may_have_cues = head.lstrip().startswith("WEBVTT") or (not root and TIMING_LINE.search(head) and "\x00" not in head)
    if may_have_cues and any(isinstance(cue, Cue) for cue in parse_subrip(head.replace("\r", "\n"))):
        return "subrip"
    if (root and root[1] not in ("i", "b", "font")) or _OTHER_FORMAT.search(head):
        raise _UnsupportedFormatError(
            f"{file.path} is not a subtitle file (.srt, .vtt, .ass, or OPUS's XML or plain text)"
        )
    return "plain"


def _parse_film(file_format: str, content: bytes, path: str) -> Iterator[Track | Broken]:
    if file_format == "opus":
        document = opus.parse_xml(content)
    else:
        text = _LINE_END.sub("\n", decode_text(content))
        items = list(parse_substation(text) if file_format == "substation" else parse_subrip(text))
        errors = [item for item in items if isinstance(item, Broken)] if items else [Broken(0, "no subtitle cues")]
        document = opus.Document([item for item in items if isinstance(item, Cue)], errors)
    yield from document.errors
    if sum(len(cue.text) for cue in document.cues) > _MAX_TEXT_CHARS:
        yield Broken(0, f"more than the limit of {_MAX_TEXT_CHARS:,} characters of text for one film")
    elif document.cues:
        yield build_track(path, document.cues, document.disc_number, document.disc_count)


def _read_plain_text(stream: io.TextIOWrapper, file: InputFile) -> Iterator[Track | Skipped]:
    def read_lines() -> Iterator[str]:
        remaining_chars = _get_size_limit(file)
        while line := stream.readline(MAX_RECORD_BYTES):
            if (remaining_chars := remaining_chars - len(line)) < 0:
                raise UserError(f"{file.path} expands more than {_MAX_COMPRESSION_RATIO} times; expected subtitles")
            if len(line) == MAX_RECORD_BYTES:
                raise UserError(f"{file.path} has a line of over {MAX_RECORD_BYTES:,} characters; expected subtitles")
            yield line

    detector = opus.DuplicateBlockDetector()
    for block in opus.split_into_blocks(read_lines()):
        if detector.check_and_add(block):
            yield Skipped(OTHER_UPLOAD, len(block))
        else:
            yield build_content_keyed_track(opus.convert_lines_to_cues(block))


def _iter_tar_members(archive: InputFile) -> Iterator[InputFile]:
    """Streams the members of a tar `archive`, the format of OPUS releases up to 2016."""
    try:
        with archive.open() as stream, tarfile.open(fileobj=stream, mode="r|") as tar:
            while entry := tar.next():
                tar.members.clear()  # type: ignore[attr-defined]  # tarfile caches every member.
                if entry.isfile() and not is_hidden(entry.name) and (content := tar.extractfile(entry)):
                    yield InputFile(f"{archive.path}/{entry.name}", entry.size, lambda _: content)
    except tarfile.TarError:
        raise UserError(f"{archive.path} is truncated or is not a tar file; download it again") from None
