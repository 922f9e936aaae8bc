import numpy as np
import pyarrow as pa
import pytest

from pipelines.runtime import shuffle
from pipelines.runtime.shuffle import HASH_COLUMN, Shuffle, _create_bucket, compute_bucket_count

HASHES = np.random.default_rng(0).integers(0, 1 << 32, 500, np.uint32).repeat(8)
TABLE = pa.table({HASH_COLUMN: np.random.default_rng(1).permutation(HASHES), "row": np.arange(4_000)})


def run_shuffle(shuffler: Shuffle, table, max_bytes):
    """Partitions the chunks out of order, and one of them twice, as after a retry."""
    blocks = [
        block for index in (2, 0, 3, 1, 0) for block in shuffler.partition(table.slice(index * 1_000, 1_000), (index,))
    ]
    coarse_buckets = [
        _create_bucket(index, [block for block in blocks if block.bucket_index == index])
        for index in {block.bucket_index for block in blocks}
    ]
    buckets = [bucket for coarse_bucket in coarse_buckets for bucket in shuffler.repartition(max_bytes, coarse_bucket)]
    assert len({bucket.index for bucket in buckets}) == len(buckets)
    return {bucket.index: bucket.read_table() for bucket in buckets}


def test_rows_are_grouped_by_hash_in_order_without_duplicates_in_bounded_buckets():
    tables = run_shuffle(Shuffle("test", 3, None), TABLE, 4_000).values()
    assert max(table.nbytes for table in tables) < 6_000
    assert sum(len(table[HASH_COLUMN].unique()) for table in tables) == 500
    assert all(table["row"].to_pylist() == sorted(table["row"].to_pylist()) for table in tables)
    assert pa.concat_tables(tables).sort_by("row") == TABLE


@pytest.mark.parametrize("bucket_count", [1, 4, 7])
def test_spilling_produces_the_same_buckets_in_one_or_two_passes(tmp_path, monkeypatch, bucket_count):
    monkeypatch.setattr(shuffle, "_SPILL_FAN_OUT", 4)
    expected = run_shuffle(Shuffle("test", bucket_count, None), TABLE, 4_000)
    assert run_shuffle(Shuffle("test", bucket_count, str(tmp_path)), TABLE, 4_000) == expected


def test_frequent_hash_stays_in_one_bucket_with_few_other_rows():
    skewed_table = TABLE.set_column(0, HASH_COLUMN, pa.array(np.where(np.arange(4_000) % 2, 7, TABLE[HASH_COLUMN])))
    tables = run_shuffle(Shuffle("test", 1, None), skewed_table, 2_000).values()
    (hot_table,) = [table for table in tables if 7 in table[HASH_COLUMN].to_numpy()]
    assert 2_000 <= len(hot_table) < 2_200


def test_bucket_count_grows_with_the_input_size():
    assert [compute_bucket_count(megabytes << 20) for megabytes in (0, 9, 1_000, 256_000)] == [1, 3, 64, 8_000]
