"""Opens input files, with decompression, truncation checks and size limits."""

import bz2
import codecs
import contextlib
import dataclasses
import gzip
import io
import lzma
import os
import posixpath
import zipfile
import zlib
from collections.abc import Callable, Iterator
from typing import IO, Any, override

import numpy as np
from backports import zstd

from schemas.support.errors import UserError
from schemas.text.decoding import get_bom_encoding

MAX_RECORD_BYTES = 4 << 20  # One line of a dump. Reddit's longest posts have 40,000 characters.
MAX_DOCUMENT_BYTES = 64 << 20  # A file that is loaded into memory at once.
MAX_EXPANSION = 500  # The decompression ratio allowed beyond MAX_DOCUMENT_BYTES. Real dumps have 5 to 20.

_BLOCK_BYTES = 1 << 20
_DECOMPRESSORS: dict[str, Callable[[IO[bytes]], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    # Reddit's dumps are compressed with a 2 GiB window.
    ".zst": lambda raw_file: zstd.open(raw_file, options={zstd.DecompressionParameter.window_log_max: 31}),
}
_CORRUPTION_ERRORS = (EOFError, OSError, zlib.error, lzma.LZMAError, zstd.ZstdError, zipfile.BadZipFile)


def _open_local(path: str) -> IO[bytes]:
    return open(path, "rb")


@dataclasses.dataclass(frozen=True)
class InputFile:
    """A local or remote file, or a member of a zip. In a test, create one with `InputFile.local(path)`."""

    path: str
    size: int  # In bytes, before decompression.
    opener: Callable[[str], IO[bytes]] = _open_local
    part: int = 0  # The index of the part to read, out of `parts`. See `BaseSource.parts`.
    parts: int = 1

    @classmethod
    def local(cls, path: str | os.PathLike[str]) -> "InputFile":
        return cls(os.path.abspath(path), os.path.getsize(path))

    @property
    def name(self) -> str:
        """The base name, in lowercase and without a compression extension: "a/Film.XML.gz" gives "film.xml"."""
        return posixpath.basename(self.path).lower().removesuffix(self.compression)

    @property
    def suffix(self) -> str:
        """The extension of `name`: ".xml", or "" for "RC_2006-01.bz2"."""
        return posixpath.splitext(self.name)[1]

    @property
    def compression(self) -> str:
        """One of ".gz", ".bz2", ".xz" and ".zst", or ""."""
        extension = posixpath.splitext(self.path)[1].lower()
        return extension if extension in _DECOMPRESSORS else ""

    def open_raw(self) -> IO[bytes]:
        """Opens a seekable stream without decompression, for formats such as 7z and Parquet."""
        return self.opener(self.path)

    @contextlib.contextmanager
    def open(self) -> Iterator[io.BufferedReader]:
        """Opens a sequential stream of the decompressed bytes, which supports `peek`.

        Reading raises UserError if the file is truncated or corrupt, or exceeds MAX_EXPANSION.
        """
        if self.compression and not self.size:
            raise UserError(f"{self.path} is truncated (it is empty); download it again")
        with (
            self.open_raw() as raw_file,
            _DECOMPRESSORS.get(self.compression, contextlib.nullcontext)(raw_file) as stream,
        ):
            yield io.BufferedReader(_CheckedStream(stream, self), _BLOCK_BYTES)

    @contextlib.contextmanager
    def open_utf8(self) -> Iterator[io.BufferedReader]:
        """Like `open`, but strips a byte order mark, and transcodes UTF-16 or UTF-32 that has one to UTF-8."""
        with self.open() as stream:
            encoding = get_bom_encoding(stream.peek(4))
            if encoding in ("utf-16", "utf-32"):
                text = io.TextIOWrapper(stream, encoding, errors="replace", newline="")
                yield io.BufferedReader(_Utf8Stream(text), _BLOCK_BYTES)
            else:
                stream.read(len(codecs.BOM_UTF8) if encoding else 0)
                yield stream

    @property
    def max_decompressed_bytes(self) -> int:
        return max(MAX_DOCUMENT_BYTES, MAX_EXPANSION * self.size)

    def check_expansion(self, decompressed_bytes: int) -> None:
        if decompressed_bytes > self.max_decompressed_bytes:
            raise UserError(
                f"{self.path} expands more than {MAX_EXPANSION} times; if you trust it, decompress it first"
            )

    def read_bytes(self) -> bytes:
        """Returns the entire decompressed file."""
        with self.open() as stream:
            content = stream.read(MAX_DOCUMENT_BYTES + 1)
        if len(content) > MAX_DOCUMENT_BYTES:
            raise UserError(f"{self.path} is larger than the limit of {MAX_DOCUMENT_BYTES >> 20} MiB for one document")
        return content

    def zip_members(self) -> Iterator["InputFile"]:
        """Yields this part's members of a zip archive, in storage order, each with the path "archive.zip/member".

        A member can be opened only until the iteration ends.
        """
        with self.open_raw() as raw_file:
            try:
                archive = zipfile.ZipFile(raw_file)
            except zipfile.BadZipFile:
                raise UserError(f"{self.path} is truncated or is not a zip file; download it again") from None
            members = sorted(
                (member for member in archive.infolist() if not member.is_dir() and not is_hidden(member.filename)),
                key=lambda member: member.header_offset,  # Any other order would need a seek per member.
            )
            start, stop = (len(members) * part // self.parts for part in (self.part, self.part + 1))
            for member in members[start:stop]:
                yield InputFile(f"{self.path}/{member.filename}", member.compress_size, _ZipOpener(archive, member))


def is_hidden(relative_path: str) -> bool:
    """Recognizes the metadata of operating systems and tools: `.git/`, `._film.srt`, `__MACOSX/`."""
    return any(name.startswith((".", "__MACOSX")) and name not in (".", "..") for name in relative_path.split("/"))


def read_line_blocks(stream: io.BufferedReader) -> Iterator[tuple[bytes, int]]:
    """Yields blocks of lines, each with its line count. A line is truncated only after MAX_RECORD_BYTES."""
    while block := stream.read(_BLOCK_BYTES):
        block += (line_end := stream.readline(MAX_RECORD_BYTES))
        while line_end and not line_end.endswith(b"\n"):
            line_end = stream.readline(MAX_RECORD_BYTES)
        # NumPy counts several times faster than `bytes.count`.
        yield block, int(np.count_nonzero(np.frombuffer(block, np.uint8)[:-1] == ord("\n"))) + 1


def read_bounded_lines(stream: IO[bytes]) -> Iterator[bytes | None]:
    """Yields each line with its line terminator, or None for one that is longer than MAX_RECORD_BYTES."""
    while line := stream.readline(MAX_RECORD_BYTES):
        if len(line) < MAX_RECORD_BYTES or line.endswith(b"\n"):
            yield line
            continue
        yield None
        while line and not line.endswith(b"\n"):
            line = stream.readline(MAX_RECORD_BYTES)


@dataclasses.dataclass(frozen=True)
class _ZipOpener:
    archive: zipfile.ZipFile
    member: zipfile.ZipInfo

    def __call__(self, path: str) -> IO[bytes]:
        try:
            return self.archive.open(self.member)
        except (RuntimeError, zipfile.BadZipFile) as error:  # Encrypted, or an unsupported compression method.
            raise UserError(f"{path} cannot be unzipped ({error}); extract the archive first") from None


class _CheckedStream(io.RawIOBase):
    def __init__(self, stream: IO[bytes], file: InputFile) -> None:
        self._stream = stream
        self._file = file
        self._bytes_read = 0

    @override
    def readable(self) -> bool:
        return True

    @override
    def readinto(self, buffer: Any) -> int:
        try:
            block = self._stream.read(min(len(buffer), _BLOCK_BYTES))
        except (ConnectionError, FileNotFoundError, PermissionError):  # Storage errors, not corrupt content.
            raise
        except _CORRUPTION_ERRORS as error:
            raise UserError(f"{self._file.path} is truncated or corrupt ({error}); download it again") from None
        self._bytes_read += len(block)
        self._file.check_expansion(self._bytes_read)
        buffer[: len(block)] = block
        return len(block)


class _Utf8Stream(io.RawIOBase):
    def __init__(self, text: io.TextIOWrapper) -> None:
        self._text = text
        self._pending = b""

    @override
    def readable(self) -> bool:
        return True

    @override
    def readinto(self, buffer: Any) -> int:
        self._pending = self._pending or self._text.read(len(buffer)).encode()
        block, self._pending = self._pending[: len(buffer)], self._pending[len(buffer) :]
        buffer[: len(block)] = block
        return len(block)
