import hashlib
import io

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from schemas.formats import pair
from schemas.support.errors import UserError
from tests.pipelines.sources.reddit.dumps import THREAD, mine_rows

FILE_NAME = "train-00000.parquet"
NEW_COLUMNS = ["speakers", "accepted", "system", "prompt_id", "created_at", "rejected"]


@pytest.fixture(scope="module")
def mining_result(tmp_path_factory):
    return mine_rows(tmp_path_factory.mktemp("pairs"), THREAD)


def read_rows(content, checksum):
    with pair.open_verified(io.BytesIO(content), FILE_NAME, checksum) as parquet:
        return parquet.read(use_threads=False).to_pylist()


def flip_bit(content, offset, bit=0):
    return content[:offset] + bytes([content[offset] ^ 1 << bit]) + content[offset + 1 :]


def test_checksum_detects_a_flipped_bit_at_every_offset(mining_result):
    content, checksum = (
        (mining_result.output_directory / FILE_NAME).read_bytes(),
        mining_result.report.checksums[FILE_NAME],
    )
    assert checksum == pair.Checksum(len(content), hashlib.sha256(content).hexdigest())
    assert read_rows(content, checksum) == mining_result.rows
    for offset in range(len(content)):
        with pytest.raises(UserError, match=f"^{FILE_NAME} is .* mine the pairs again"):
            read_rows(flip_bit(content, offset, offset % 8), checksum)


def test_page_checksums_detect_corruption(mining_result):
    prompts = pq.read_metadata(mining_result.output_directory / FILE_NAME).row_group(0).column(0)
    last_byte = prompts.data_page_offset + prompts.total_compressed_size - 1
    with pytest.raises(UserError, match="CRC"):
        read_rows(flip_bit((mining_result.output_directory / FILE_NAME).read_bytes(), last_byte), None)


def test_rewritten_file_opens_and_truncated_file_is_rejected(mining_result):
    pq.write_table(pq.read_table(mining_result.output_directory / FILE_NAME).slice(1), edited_file := io.BytesIO())
    assert read_rows(edited_file.getvalue(), mining_result.report.checksums[FILE_NAME]) == mining_result.rows[1:]
    with pytest.raises(UserError, match="mine the pairs again"):
        read_rows(
            (mining_result.output_directory / FILE_NAME).read_bytes()[:-1], mining_result.report.checksums[FILE_NAME]
        )


def test_format_1_is_upgraded(mining_result):
    format_1_table = (
        pq.read_table(mining_result.output_directory / FILE_NAME).drop_columns(NEW_COLUMNS).replace_schema_metadata()
    )
    for pairs in (format_1_table, format_1_table.to_batches()[0]):
        upgraded_pairs = pair.upgrade_schema(pairs)
        assert (type(upgraded_pairs), upgraded_pairs.schema) == (type(pairs), pair.SCHEMA)
        assert upgraded_pairs.to_pylist() == [row | dict.fromkeys(NEW_COLUMNS) for row in mining_result.rows]
    assert pair.upgrade_schema(pa.table({"prompt": ["Hi"]}), ["prompt", "system"]).to_pylist() == [
        {"prompt": "Hi", "system": None}
    ]
