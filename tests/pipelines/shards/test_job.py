"""Runs `pipelines.glimpse_shards`, and reads its output back."""

import itertools
import shutil
import subprocess
import sys
import zlib
from collections import Counter

import numpy as np
import pytest
import sentencepiece
import tensorflow as tf

from pipelines import glimpse_shards
from pipelines.runtime import shuffle
from pipelines.shards import DROP_REASONS, encoding, layout, sampling
from schemas import records
from schemas.formats.pair import SPLITS
from schemas.support.errors import UserError
from schemas.text.special_tokens import BOS_ID, EOS_ID
from schemas.text.vocabulary import Vocabulary
from tests import tiny_t5
from tests.pipelines.shards.corpus import generate_pairs, read_manifest, read_records, read_texts, write_pairs


def run_job(input_path, output, *flags):
    glimpse_shards.main(["--input", str(input_path), "--output", str(output), *flags])


def read_vocabulary(directory):
    return Vocabulary.from_bytes((directory / "vocabulary.json").read_bytes())


def read_files(directory):
    return {file.name: file.read_bytes() for file in directory.iterdir()}


def generate_reference_glimpses(prompt, response, glimpse_length):
    target = (BOS_ID, *response, EOS_ID)
    for start in range(0, len(target) - 1, glimpse_length):
        end = start + glimpse_length
        yield (*prompt, *target[:start], EOS_ID), target[:-1][start:end], target[1:][start:end]


def test_training_pairs_are_resampled_by_weight(shard_run):
    copies = Counter(read_texts(shard_run.directory, "train"))
    downsampled_copies = [copies.pop(pair) for pair in shard_run.downsampled_pairs if pair in copies]
    assert set(downsampled_copies) == {1}
    assert 70 < len(downsampled_copies) < 130
    assert copies == Counter([*shard_run.unweighted_pairs, shard_run.long_prompt_pair, *shard_run.upsampled_pairs * 3])


def test_held_out_splits_are_unweighted_and_disjoint(shard_run):
    assert sorted(read_texts(shard_run.directory, "validation")) == sorted(
        shard_run.validation_pairs + generate_pairs(5, "other")
    )
    assert sorted(read_texts(shard_run.directory, "test")) == sorted(shard_run.test_pairs)


def test_every_pair_is_kept_or_dropped_for_one_reason(shard_run):
    manifest = read_manifest(shard_run.directory)
    downsampled_count = len(set(read_texts(shard_run.directory, "train")) & set(shard_run.downsampled_pairs))
    assert set(manifest.drops) <= set(DROP_REASONS)
    assert manifest.drops == {
        "duplicate": 3,
        "also_in_training": 2,
        "near_duplicate": 1,
        "close_to_training": 1,
        "max_response_tokens": 1,
        "max_characters": 1,
        "weight": 400 - downsampled_count,
    }
    inputs = [(summary.pairs, summary.kept, summary.training_records) for summary in manifest.inputs]
    assert inputs == [(390, 381, 301), (45, 45, 120), (400, downsampled_count, downsampled_count)]


@pytest.mark.parametrize("split", SPLITS)
def test_records_match_sentencepiece_the_paper_and_the_manifest(shard_run, split):
    manifest, vocabulary = read_manifest(shard_run.directory), read_vocabulary(shard_run.directory)
    assert (manifest.vocabulary_hash, manifest.vocabulary_size) == (vocabulary.hash, vocabulary.size)
    processor = sentencepiece.SentencePieceProcessor(model_proto=vocabulary.sentencepiece_model)
    pairs, glimpses = (read_records(shard_run.directory, record_type, split) for record_type in ("pairs", "glimpses"))

    for prompt_ids, response_ids, context, response, _ in pairs:
        full_ids = processor.encode(context)
        assert list(prompt_ids) == (full_ids[:10] + full_ids[-10:] if len(full_ids) > 20 else full_ids)
        assert list(response_ids) == processor.encode(response)
    assert Counter(glimpses) == Counter(
        glimpse for pair in pairs for glimpse in generate_reference_glimpses(*pair[:2], 3)
    )

    counts = manifest.counts[split]
    assert (counts.pairs, counts.glimpses) == (len(pairs), len(glimpses))
    assert counts.cut_prompts == sum(len(processor.encode(pair[2])) > 20 for pair in pairs)
    assert counts.response_tokens == sum(len(pair[1]) for pair in pairs)
    assert counts.response_characters == sum(len(pair[3]) for pair in pairs)


def test_manifest_has_file_checksums_and_relative_paths(shard_run):
    manifest = read_manifest(shard_run.directory)
    files = {name: content for name, content in read_files(shard_run.directory).items() if name.endswith(".tfrecord")}
    assert {name: (checksum.size, checksum.crc32) for name, checksum in manifest.files.items()} == {
        name: (len(content), zlib.crc32(content[:4096])) for name, content in files.items()
    }
    assert [(summary.path, summary.source) for summary in manifest.inputs] == [
        (f"../pairs{index}", "test") for index in range(3)
    ]
    assert not manifest.line_breaks


def test_vocabulary_is_trained_on_the_training_split_only(shard_run):
    tokens = read_vocabulary(shard_run.directory).tokens
    assert "▁bridge" in tokens
    assert not any("Z" in token or "zy" in token for token in tokens)


def test_records_are_shuffled_across_files_of_similar_size(shard_run):
    files = sorted(shard_run.directory.glob("glimpses-train-*"))
    sizes = [file.stat().st_size for file in files]
    assert len(files) == 8
    assert max(sizes) < 1.4 * min(sizes)

    texts = read_texts(shard_run.directory, "train")
    indices = [texts.index(pair) for pair in shard_run.unweighted_pairs]
    assert abs(np.corrcoef(indices, range(len(indices)))[0, 1]) < 0.2
    prefixes = [encoder_input[:6] for encoder_input, _, _ in read_records(shard_run.directory, "glimpses", "train")]
    for sequence in (texts, prefixes):  # A pair's copies and glimpses are shuffled too.
        assert np.mean([left == right for left, right in itertools.pairwise(sequence)]) < 0.02


@pytest.mark.integration
def test_output_is_independent_of_process_worker_count_and_input_order(shard_run, tmp_path):
    inputs = [
        write_pairs(
            tmp_path / f"pairs{index}", files_per_split=3, **{name: rows[::-1] for name, rows in splits.items()}
        )
        for index, splits in enumerate(shard_run.splits_by_input)
    ]
    flags = ["--input", *inputs, "--output", tmp_path / "shards", *shard_run.flags, "--direct_num_workers", "2"]
    process = subprocess.run([sys.executable, "-m", "pipelines.glimpse_shards", *flags], capture_output=True, text=True)
    assert process.stderr.startswith("Training a subword vocabulary")
    assert process.stderr.count("\n") == 1

    assert read_manifest(tmp_path / "shards").fingerprint == read_manifest(shard_run.directory).fingerprint
    expected, actual = read_files(shard_run.directory), read_files(tmp_path / "shards")
    del expected["manifest.json"], actual["manifest.json"]  # The input paths differ.
    assert actual == expected


def test_record_order_is_independent_of_file_bucket_and_chunk_sizes(shard_run, tmp_path, monkeypatch):
    monkeypatch.setattr(shuffle, "MAX_BUCKET_BYTES", 30_000)
    monkeypatch.setattr(encoding, "_MAX_CHUNK_TOKENS", 10_000)
    monkeypatch.setattr(layout, "TARGET_FILE_BYTES", 10_000)
    glimpse_shards.main(["--input", *shard_run.inputs, "--output", str(tmp_path), *shard_run.flags])
    assert len(list(tmp_path.glob("glimpses-train-*"))) > 16
    assert max(file.stat().st_size for file in tmp_path.glob("*.tfrecord")) < 20_000
    assert read_records(tmp_path, "glimpses", "train") == read_records(shard_run.directory, "glimpses", "train")
    assert read_manifest(tmp_path).counts == read_manifest(shard_run.directory).counts


def test_word_glimpses_match_hand_computed_values_and_parse_as_protobuf(tmp_path):
    input_path = write_pairs(tmp_path / "pairs", train=[("a a a b", "b c, a")], test=[("a", "d")], language="de")
    run_job(input_path, tmp_path / "shards", "--unit", "word", "--glimpse_length", "3", "--max_prompt_tokens", "2")
    assert read_vocabulary(tmp_path / "shards").tokens[4:] == ("a", "b", ", ", "c")
    assert read_manifest(tmp_path / "shards").language == "de"
    assert sorted(read_records(tmp_path / "shards", "glimpses", "train")) == [
        ((4, 5, EOS_ID), (BOS_ID, 5, 7), (5, 7, 6)),
        ((4, 5, BOS_ID, 5, 7, EOS_ID), (6, 4), (4, EOS_ID)),
    ]
    (record,) = tf.data.TFRecordDataset(list(map(str, tmp_path.glob("shards/pairs-test-*")))).as_numpy_iterator()
    features = tf.train.Example.FromString(record).features.feature
    assert (features["context"].bytes_list.value, features["response_ids"].int64_list.value) == ([b"a"], [2])


def test_existing_output_is_replaced_only_with_overwrite(shard_run, tmp_path, capsys):
    input_path, output = write_pairs(tmp_path / "pairs", train=[("Hé?", "Né.")]), tmp_path / "shards"
    shutil.copytree(shard_run.directory, output)
    (output / "notes.txt").write_text("mine")
    with pytest.raises(UserError, match="--overwrite"):
        run_job(input_path, output, "--unit", "char")

    run_job(input_path, output, "--unit", "char", "--overwrite")
    assert "will run without validation" in capsys.readouterr().err
    assert not list(output.glob("glimpses-*"))
    assert (output / "notes.txt").read_text() == "mine"
    assert read_records(output, "pairs", "train") == [((7, 4, 6), (8, 4, 5), "Hé?", "Né.", "")]
    assert read_records(output, "pairs", "validation") == []
    assert read_manifest(output).fingerprint != read_manifest(shard_run.directory).fingerprint


def test_run_that_drops_every_pair_fails_and_keeps_the_existing_output(shard_run, tmp_path):
    input_path, output = write_pairs(tmp_path / "pairs", train=[("Well?", "Too long.")]), tmp_path / "shards"
    shutil.copytree(shard_run.directory, output)
    with pytest.raises(UserError, match=r"^every training pair was dropped \(1 for max_response_tokens\)[^\n]*$"):
        run_job(input_path, output, "--unit", "char", "--max_response_tokens", "3", "--overwrite")
    assert read_files(output) == read_files(shard_run.directory)


def test_t5_shards_encode_the_history_and_count_unknown_characters(tmp_path, capsys):
    pairs = [*generate_pairs(20, "tea"), ("rain ☃☃ 1", "{tea} ☃ 1.")]
    input_path = write_pairs(tmp_path / "pairs", history=["north 1.", "cat walk", "green song"], train=pairs)
    tiny_t5.write_model(tmp_path / "t5", [text for pair in pairs[:-1] for text in pair])
    run_job(input_path, tmp_path / "shards", "--pretrained", str(tmp_path / "t5"), "--history", "2")

    manifest, processor = read_manifest(tmp_path / "shards"), sentencepiece.SentencePieceProcessor()
    assert (manifest.pretrained, manifest.history, manifest.max_prompt_tokens) == ("t5", 2, 128)
    assert list(manifest.unknown_characters.items()) == [("☃", 3), ("{", 1), ("}", 1)]
    assert "lacks 3 characters, which occur 5 times" in capsys.readouterr().err

    processor.load(str(tmp_path / "t5/spiece.model"))

    def encode_text(text):
        return tuple(token + (token >= BOS_ID) for token in processor.encode(text))

    history_ids = (*encode_text("cat walk"), EOS_ID, *encode_text("green song"), EOS_ID)
    expected = [
        (history_ids + encode_text(prompt), encode_text(response), f"cat walk\x1egreen song\x1e{prompt}", response, "")
        for prompt, response in pairs
    ]
    assert sorted(read_records(tmp_path / "shards", "pairs", "train")) == sorted(expected)


def test_small_input_of_long_responses_sets_the_limits_and_keeps_line_breaks(tmp_path, monkeypatch):
    monkeypatch.setattr(sampling, "MAX_PAIRS", 20)
    answer = "Try:\n\n```\nif tea:\n    " + "walk()" * 100 + "\n```"
    questions = [(f"Title {number}\n\n" + "Why? " * 80, answer) for number in range(3)] + [("Why?", "Because.")]
    films = write_pairs(tmp_path / "films", train=generate_pairs(1000, "film"))
    forum = write_pairs(tmp_path / "forum", train=[*questions, (questions[0][0].lower(), answer)])
    flags = ["--input", forum, "--unit", "char", "--keep_near_duplicates"]
    run_job(films, tmp_path / "shards", *flags)

    manifest, tokens = read_manifest(tmp_path / "shards"), read_vocabulary(tmp_path / "shards").tokens
    assert (manifest.max_prompt_tokens, manifest.max_response_tokens, manifest.drops) == (512, 1024, {})
    decoded_responses = [
        "".join(tokens[token] for token in ids) for _, ids, *_ in read_records(tmp_path / "shards", "pairs", "train")
    ]
    assert decoded_responses.count(answer) == 4


@pytest.mark.parametrize(("split", "expected_counts"), [("validation", {0: 30, 1: 5}), ("train", {})])
def test_only_held_out_pairs_store_their_input(shard_run, split, expected_counts):
    files = tf.io.gfile.glob(records.get_file_pattern(str(shard_run.directory), "pairs", split))
    serialized = next(iter(tf.data.TFRecordDataset(files, records.COMPRESSION).batch(10_000)))
    features = tf.io.parse_example(serialized, {"input_index": tf.io.RaggedFeature(tf.int64)})
    assert Counter(features["input_index"].values.numpy().tolist()) == expected_counts
