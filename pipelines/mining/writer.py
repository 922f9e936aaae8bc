"""Writes one Parquet file of pairs."""

import hashlib
import io
from typing import IO, Any, override

import pyarrow as pa
import pyarrow.parquet as pq

from schemas.formats import pair

_ROW_GROUP_BYTES = 16 << 20


class PairWriter:
    """Buffers record batches into row groups of about `_ROW_GROUP_BYTES`. `close` also closes `file`."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._sink = file, _ChecksumWriter(file)
        self._writer = pq.ParquetWriter(
            self._sink,
            pair.SCHEMA,
            compression="zstd",
            use_dictionary=["split", "source", "community", "licence", "speakers.list.element"],
            write_statistics=["split", "source", "community", "score", "created_at"],
            write_page_checksum=True,
        )
        self._buffer: list[pa.RecordBatch] = []
        self._buffered_bytes = 0

    def write(self, batch: pa.RecordBatch) -> None:
        self._buffer.append(batch)
        self._buffered_bytes += batch.nbytes
        if self._buffered_bytes >= _ROW_GROUP_BYTES:
            self._flush()

    def close(self) -> None:
        with self._file, self._writer:
            self._flush()

    def get_checksum(self) -> pair.Checksum:
        """Returns the checksum of the bytes written so far, which after `close` is the whole file."""
        return pair.Checksum(self._sink.size, self._sink.sha256.hexdigest())

    def _flush(self) -> None:
        if self._buffer:
            self._writer.write_table(pa.Table.from_batches(self._buffer))
        self._buffer, self._buffered_bytes = [], 0


class _ChecksumWriter(io.RawIOBase):
    """Hashes bytes as they are written, so that the file need not be read back."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self.size, self.sha256 = file, 0, hashlib.sha256()

    @override
    def writable(self) -> bool:
        return True

    @override
    def write(self, content: Any) -> int:
        self.size += len(content)
        self.sha256.update(content)
        return self._file.write(content)
