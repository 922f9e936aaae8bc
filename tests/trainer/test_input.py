import collections
import itertools

import pytest

from schemas.formats.trainer_state import DataPosition
from schemas.support.errors import UserError
from schemas.text.special_tokens import BOS_ID, EOS_ID
from tests.trainer.factories import make_toy_config, strip_padding, write_shards
from trainer.jobs.shards import Shards
from trainer.training.input import TrainingInput, get_resume_position

PAIRS = [(f"{number} " + "a" * (number % 23), "b" * (1 + number * 7 % 55)) for number in range(240)]


@pytest.fixture(scope="module")
def numbered_shards(tmp_path_factory):
    return Shards.open(str(write_shards(tmp_path_factory.mktemp("numbered_shards"), PAIRS, unit="char", files=6)))


def take_batches(data, count, start=None, **worker):
    batches = itertools.islice(data.iterate_batches(start or DataPosition(), **worker), count)
    return [([strip_padding(part) for part in batch], position) for batch, position in batches]


def count_sources(batches):
    return collections.Counter(tuple(row) for (rows, _, _), _ in batches for row in rows)


def test_an_epoch_has_every_record_once_in_batches_of_similar_lengths_and_equal_labels(numbered_shards):
    batches = take_batches(TrainingInput(numbered_shards, make_toy_config("gnmt")), 30)
    assert sorted(count_sources(batches).values()) == [1] * 240
    lengths = [list(map(len, labels)) for (_, _, labels), _ in batches]
    assert sum(map(sum, lengths)) > 0.8 * sum(len(batch) * max(batch) for batch in lengths)
    # Within a response of the mean, apart from the batch of the very shortest, whose rows are capped.
    totals = sorted(map(sum, lengths))
    assert all(abs(total - sum(totals) / 30) <= 56 for total in totals[1:])
    assert [max(batch) for batch in lengths] != sorted(max(batch) for batch in lengths)


def test_workers_read_different_records_that_make_up_the_epoch(numbered_shards):
    data = TrainingInput(numbered_shards, make_toy_config("gnmt"))
    first, second = (count_sources(take_batches(data, 30, rank=rank, world_size=2)) for rank in (0, 1))
    assert (len(first), len(second), len(first | second)) == (120, 120, 240)


def test_more_workers_than_files_shard_the_records(numbered_shards):
    data = TrainingInput(numbered_shards, make_toy_config("gnmt", "batch_size=240"))
    shard_counts = [count_sources(take_batches(data, 1, rank=rank, world_size=8)) for rank in range(8)]
    assert sorted(sum(shard_counts, collections.Counter()).values()) == [1] * 240


def test_a_position_resumes_the_same_stream(numbered_shards):
    data = TrainingInput(numbered_shards, make_toy_config("tiny", "batch_size=7"))
    uninterrupted = take_batches(data, 460)
    assert uninterrupted[-1][1].file > 6  # into the second epoch
    for consumed in (1, 100, 457):
        assert take_batches(data, 3, uninterrupted[consumed - 1][1]) == uninterrupted[consumed : consumed + 3]


def test_another_number_of_workers_resumes_from_the_same_files():
    saved = [DataPosition(9, 3, 20, 5), DataPosition(9, 3, 20, 7)]
    assert get_resume_position(1, 2, saved) == saved[1]
    assert get_resume_position(0, 1, saved) == DataPosition(window=10, file=40)


def test_a_prompt_free_model_sees_no_prompt(numbered_shards):
    batches = take_batches(TrainingInput(numbered_shards, make_toy_config("tiny", "prompt_free=true")), 20)
    assert {source[0] for source in count_sources(batches)} == {BOS_ID, EOS_ID}


def test_bytenet_skips_and_counts_long_pairs(numbered_shards):
    data = TrainingInput(numbered_shards, make_toy_config("bytenet"))
    assert data.record_count == sum(len(response) <= 49 for _, response in PAIRS)
    assert f"({len(PAIRS) - data.record_count} more have a side over 49 tokens)" in data.describe()
    assert max(len(row) for (_, _, labels), _ in take_batches(data, 30) for row in labels) == 50


def test_a_missing_file_is_detected(tmp_path):
    next(write_shards(tmp_path).glob("glimpses-train-00000*")).unlink()
    with pytest.raises(UserError, match="tfrecord is missing"):
        TrainingInput(Shards.open(str(tmp_path)), make_toy_config("tiny"))


def test_emptied_files_are_detected(tmp_path):
    for path in write_shards(tmp_path).glob("glimpses-train-*"):
        path.write_bytes(b"")
    with pytest.raises(UserError, match="tfrecord is truncated"):
        TrainingInput(Shards.open(str(tmp_path)), make_toy_config("tiny"))
