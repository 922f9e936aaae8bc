import numpy as np
import pyarrow as pa
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from pipelines.shards import glimpses, keys, limits, tfrecord
from schemas.text import glimpse


def test_derived_keys_match_splitmix64():
    outputs = keys.derive_keys(np.zeros(2, np.uint64), [0, 1])
    assert outputs.tolist() == [0xE220A8397B1DCDAF, 0x6E789E6AA1B965F4]


def test_framing_matches_tfrecordwriter(tmp_path):
    records = [b"", b"one", b"two", bytes(range(256)) * 300]
    with tf.io.TFRecordWriter(str(tmp_path / "file")) as writer:
        for record in records:
            writer.write(record)
    framed_records = tfrecord.frame_records(pa.array(records, pa.large_binary()))
    assert b"".join(framed_records.to_pylist()) == (tmp_path / "file").read_bytes()


token_lists = st.lists(st.integers(4, 99), max_size=7)


@given(st.lists(st.tuples(token_lists, token_lists), min_size=1, max_size=4), st.integers(1, 4))
def test_arrow_glimpses_match_the_tensorflow_implementation(pairs, glimpse_length):
    sides = list(zip(*pairs, strict=True))
    padded = (tf.ragged.constant(side, tf.int32, ragged_rank=1).to_tensor() for side in sides)
    expected, expected_rows = glimpse.split_pairs(*padded, glimpse_length)
    features, rows = glimpses.split_pairs(
        *(pa.array(side, pa.large_list(pa.int64())) for side in sides), glimpse_length
    )
    assert rows.tolist() == expected_rows.numpy().tolist()
    for name, expected_ids in expected._asdict().items():
        assert features[name].to_pylist() == [list(filter(None, row)) for row in expected_ids.numpy().tolist()]


@pytest.mark.parametrize(
    ("unit", "history", "lengths", "expected"),
    [
        ("subword", 0, [[5] * 100], (64, 128)),
        ("subword", 0, [[5] * 99 + [9000]], (64, 128)),
        ("subword", 0, [[5] * 90 + [129] * 10], (64, 256)),
        ("word", 0, [[5] * 1000, [128]], (128, 128)),
        ("subword", 0, [[9000]], (256, 512)),
        ("subword", 2, [[9000]], (512, 512)),
        ("char", 0, [[5]], (256, 512)),
    ],
)
def test_limits_cover_the_input_with_the_longest_texts_up_to_a_maximum(unit, history, lengths, expected):
    assert tuple(policy.compute_limit(lengths) for policy in limits.get_limit_policies(unit, history)) == expected
