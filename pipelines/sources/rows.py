"""Reads rows from JSON Lines, JSON, CSV, TSV or Parquet. Each source interprets the rows itself."""

import codecs
import re
from collections.abc import Collection, Iterator
from typing import Any

from pipelines.sources.csv_rows import read_csv_rows
from pipelines.sources.files import InputFile
from pipelines.sources.json_rows import JsonDocumentReader, RowPredicate, is_json_document, read_json_lines
from schemas.support.errors import UserError

SUFFIXES = (".json", ".jsonl", ".ndjson", ".csv", ".tsv", ".parquet")

_JSON_START = re.compile(rb'\s*(\{\s*"|\[\s*[\[{"\]])')
_MIN_PART_BYTES = 64 << 20
_MAX_PARQUET_BATCH_ROWS = 1024


def read_rows(
    file: InputFile, is_row: RowPredicate, *, columns: Collection[str] | None = None, row_type: Any = dict
) -> Iterator[tuple[int, Any]]:
    """Yields each row, as a dict or a Broken, with its line number (in a JSON document or Parquet, its position).

    Args:
        is_row: Distinguishes a row from a wrapper such as `{"data": [...]}`, and a CSV header from a title.
        columns: The columns to load from Parquet, or None for all.
        row_type: A `msgspec.Struct`. JSON lines that validate are yielded as one, or as a `RowBlock` of them.
            With it, a file of unknown extension is always read as JSON. Without it, a JSON float is a string.
    """
    if file.suffix == ".parquet":
        yield from _read_parquet_rows(file, columns)
        return
    if file.part:  # `count_file_parts` has verified that it is JSON Lines.
        with file.open() as stream:
            yield from read_json_lines(stream, is_row, row_type)
        return
    may_be_csv = row_type is dict and file.suffix not in SUFFIXES
    with file.open_utf8() as stream:
        if file.suffix in (".csv", ".tsv") or (may_be_csv and not _JSON_START.match(stream.peek(1))):
            yield from read_csv_rows(stream, file.path, is_row)
        elif is_json_document(stream.peek(1)):
            yield from JsonDocumentReader(stream, file.path, is_row, row_type).read_rows()
        else:
            yield from read_json_lines(stream, is_row, row_type)


def count_file_parts(file: InputFile) -> int:
    """Returns how many workers can read `file`. Only Parquet and uncompressed UTF-8 JSON Lines are splittable."""
    part_count = file.size // _MIN_PART_BYTES
    if part_count < 2 or file.compression or file.suffix in (".csv", ".tsv"):
        return 1
    if file.suffix == ".parquet":
        return part_count
    with file.open() as stream:
        sample = stream.peek(1).removeprefix(codecs.BOM_UTF8)
    return part_count if _JSON_START.match(sample) and not is_json_document(sample) else 1


def _read_parquet_rows(file: InputFile, columns: Collection[str] | None) -> Iterator[tuple[int, Any]]:
    import pyarrow as pa  # Lazy, to keep `--help` fast.
    import pyarrow.parquet as pq

    with file.open_raw() as raw_file:
        try:
            table = pq.ParquetFile(raw_file, pre_buffer=False, buffer_size=1 << 20, page_checksum_verification=True)
            row_groups = [table.metadata.row_group(index) for index in range(table.num_row_groups)]
            file.check_expansion(encoded_bytes := sum(group.total_byte_size for group in row_groups))
            # With dictionary encoding, every row of a batch may repeat one long string that the file stores once.
            batch_size = min(file.max_decompressed_bytes // max(encoded_bytes, 1), _MAX_PARQUET_BATCH_ROWS)
            column_names = [name for name in table.schema_arrow.names if columns is None or name in columns]
            start, stop = (len(row_groups) * part // file.parts for part in (file.part, file.part + 1))
            row_count, decoded_bytes = sum(group.num_rows for group in row_groups[:start]), 0
            for batch in table.iter_batches(batch_size, range(start, stop), columns=column_names, use_threads=False):
                file.check_expansion(decoded_bytes := decoded_bytes + batch.nbytes + len(batch))
                yield from enumerate(batch.to_pylist(), row_count + 1)
                row_count += len(batch)
        except (pa.ArrowException, OSError, ValueError, OverflowError) as error:
            raise UserError(f"{file.path} is truncated or is not Parquet ({str(error).strip()})") from None
