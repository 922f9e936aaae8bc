"""Splits a large line-delimited file into byte ranges that workers read in parallel."""

import dataclasses
import io
from typing import IO, Any, override

from pipelines.sources.files import InputFile

_BLOCK_BYTES = 1 << 16


class FileSplit:
    """The lines that start within one byte range of a file.

    Attributes:
        file: A view of the file that contains only those lines.
        line_count: The lines read so far. The commit step uses it to compute absolute line numbers.
    """

    def __init__(self, full_file: InputFile) -> None:
        self._full_file, self.line_count = full_file, 0
        self.file = dataclasses.replace(full_file, opener=self._open_range)

    def _open_range(self, _: str) -> Any:
        full_file, stream = self._full_file, self._full_file.open_raw()
        range_start, range_end = (
            full_file.size * index // full_file.parts for index in (full_file.part, full_file.part + 1)
        )
        start = _find_line_start(stream, range_start, range_end)
        end = _find_line_start(stream, range_end, full_file.size) if start < range_end else start
        stream.seek(start)
        return _RangeReader(stream, end - start, self)


class _RangeReader(io.BufferedIOBase):
    def __init__(self, stream: IO[bytes], size: int, file_split: FileSplit) -> None:
        self._stream, self._remaining_bytes, self._file_split = stream, size, file_split

    @override
    def read(self, size: int | None = -1) -> bytes:
        block = self._stream.read(
            self._remaining_bytes if size is None or size < 0 else min(size, self._remaining_bytes)
        )
        self._remaining_bytes -= len(block)
        self._file_split.line_count += block.count(b"\n")
        return block

    @override
    def close(self) -> None:
        self._stream.close()


def _find_line_start(stream: IO[bytes], offset: int, limit: int) -> int:
    """Returns the offset of the first line that starts at or after `offset`, capped at `limit`."""
    if not offset:
        return 0
    stream.seek(offset - 1)
    for start in range(offset, limit, _BLOCK_BYTES):
        if (newline_index := stream.read(_BLOCK_BYTES).find(b"\n")) >= 0:
            return min(start + newline_index, limit)
    return limit
