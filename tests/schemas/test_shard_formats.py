"""Literal format 1 manifest and vocabulary files, which every later release must read."""

import hashlib

import pytest
import tensorflow as tf

from schemas import records
from schemas.formats.manifest import Manifest, SplitCounts
from schemas.support.errors import UserError
from schemas.text.vocabulary import Vocabulary

MANIFEST = b"""{"format_version": 1, "unit": "word", "glimpse_length": 3, "max_prompt_tokens": 64,
    "max_response_tokens": 128, "max_characters": null, "vocabulary_size": 5, "vocabulary_hash": "ab", "language": "en",
    "counts": {"train": {"pairs": 2, "glimpses": 3, "response_tokens": 6, "response_characters": 20}},
    "fingerprint": "cd", "drops": {"duplicate": 1},
    "inputs": [{"path": "/pairs", "weight": 1.0, "pairs": 3, "kept": 2, "training_records": 2}]}"""
VOCABULARY = b"""{"format_version": 1, "unit": "word", "tokens": ["<pad>", "</s>", "<unk>", "<s>", "tea"],
    "sentencepiece_model": ""}"""


def test_format_1_manifest_round_trips():
    manifest = Manifest.from_json(MANIFEST)
    assert manifest.counts == {"train": SplitCounts(pairs=2, glimpses=3, response_tokens=6, response_characters=20)}
    assert (manifest.cut_keeps, manifest.line_breaks, manifest.files) == ("end", False, {})
    assert Manifest.from_json(manifest.to_json()) == manifest


def test_format_1_vocabulary_round_trips_with_the_same_hash():
    vocabulary = Vocabulary.from_bytes(VOCABULARY)
    assert vocabulary.size == 5
    assert vocabulary.hash == hashlib.sha256(b'["word",["<pad>","</s>","<unk>","<s>","tea"],""]').hexdigest()
    assert Vocabulary.from_bytes(vocabulary.to_bytes()) == vocabulary


@pytest.mark.parametrize(("parse", "valid_data"), [(Manifest.from_json, MANIFEST), (Vocabulary.from_bytes, VOCABULARY)])
def test_corruption_and_a_newer_version_raise_different_errors(parse, valid_data):
    for corrupt_data in (
        b"",
        valid_data[:-9],
        valid_data.replace(b"word", b"w\xffrd"),
        valid_data.replace(b'"word"', b"7"),
        b"[]",
    ):
        with pytest.raises(UserError, match=r"\.json is corrupt"):
            parse(corrupt_data)
    with pytest.raises(UserError, match="format version 9"):
        parse(b'{"format_version": 9, "unit": ["anything"]}')


def test_glob_characters_in_a_directory_name_are_escaped(tmp_path):
    expected_path = tmp_path / "run[1]" / records.format_file_name("pairs", "test", 0, 1)
    for file in (expected_path, tmp_path / "run1" / expected_path.name):
        file.parent.mkdir()
        file.touch()
    assert tf.io.gfile.glob(records.get_file_pattern(str(expected_path.parent), "pairs", "test")) == [
        str(expected_path)
    ]
