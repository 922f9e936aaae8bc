"""Tests the validation, reading and sampling of --input."""

import shutil

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from pipelines import glimpse_shards
from pipelines.shards import sampling, shares
from pipelines.shards.inputs import open_directories, read_text
from pipelines.shards.options import ShardOptions
from schemas.formats.manifest import Manifest
from schemas.support.errors import UserError
from schemas.text.vocabulary import SPECIAL_TOKENS, Vocabulary
from tests.pipelines.shards.corpus import generate_pairs, write_pairs

CONFIG = ShardOptions().resolve_config(None)


@pytest.fixture
def pair_directory(tmp_path):
    write_pairs(tmp_path / "all" / "pairs", train=generate_pairs(20, "a"), test=generate_pairs(2, "b"))
    return tmp_path / "all" / "pairs"


@pytest.fixture
def get_error(tmp_path):
    """Runs the job, checks that it fails without output, and returns the error message."""

    def run_job(*flags):
        with pytest.raises(UserError) as error_info:
            glimpse_shards.main(["--output", str(tmp_path / "output"), "--input", *map(str, flags)])
        assert not (tmp_path / "output").exists()
        assert "\n" not in str(error_info.value)
        return str(error_info.value)

    return run_job


def test_invalid_input_is_rejected_with_the_cause(pair_directory, shard_run, tmp_path, get_error):
    assert "does not exist" in get_error(tmp_path / "nowhere")
    assert "matches no pair directory" in get_error(tmp_path / "no*")
    assert "is a file" in get_error(pair_directory / "train-00000.parquet")
    assert "contains shards" in get_error(shard_run.directory)
    assert f"but {pair_directory} is" in get_error(pair_directory.parent)
    (tmp_path / "dump").mkdir()
    (tmp_path / "dump" / "RC_2006-01.zst").touch()
    assert "mine it first" in get_error(tmp_path / "dump")


def test_incomplete_directory_is_rejected_within_a_glob(pair_directory, get_error):
    incomplete_directory = shutil.copytree(pair_directory, pair_directory.with_name("incomplete"))
    (incomplete_directory / "_report.json").unlink()
    assert f"{incomplete_directory} is incomplete" in get_error(pair_directory.parent / "*")


def test_missing_file_is_named(pair_directory, get_error):
    (pair_directory / "test-00000.parquet").unlink()
    assert "test-00000.parquet is listed in _report.json but is missing" in get_error(pair_directory)


@pytest.mark.parametrize("name", ["train-00000.parquet", "test-00000.parquet"], ids=["driver", "worker"])
def test_truncated_file_is_named(pair_directory, get_error, name):
    (pair_directory / name).write_bytes((pair_directory / name).read_bytes()[:-20])
    assert get_error(pair_directory, "--unit", "char").startswith(f"{pair_directory / name} is truncated or corrupt")


def test_invalid_flags_are_rejected(pair_directory, get_error):
    assert "one value per --input" in get_error(pair_directory, "--weights", 1, 2)
    assert "twice, with different --weights" in get_error(pair_directory, pair_directory, "--weights", 1, 2)
    assert "no training pairs" in get_error(pair_directory, "--weights", 0)
    assert "one value per distinct --input: expected 1, got 2" in get_error(pair_directory, "--shares", 1, 2)
    assert "mutually exclusive" in get_error(pair_directory, "--shares", 1, "--weights", 1)
    assert "every value of --shares is 0" in get_error(pair_directory, "--shares", 0)
    assert "within --max_characters 1" in get_error(pair_directory, "--max_characters", 1)
    assert "--glimpse_lenght" in get_error(pair_directory, "--glimpse_lenght", 1)


def test_glob_weight_applies_to_each_directory_once(pair_directory):
    bracketed_directory = shutil.copytree(pair_directory, pair_directory.with_name("pairs[1]"))
    directories = open_directories(
        [f"{pair_directory}/", f"{pair_directory.parent}/*", str(bracketed_directory)], [2, 2, 2]
    )
    assert [(directory.path, directory.weight) for directory in directories] == [
        (str(pair_directory), 2),
        (str(bracketed_directory), 2),
    ]


@pytest.mark.parametrize(
    ("sizes", "expected_weights"),
    [([10, 30, 30], [2, 1, 1]), ([10, 3000, 3000], [100, 0.5, 0.5]), ([90, 10, 20], [1, 9, 9])],
)
def test_shares_upsample_up_to_the_maximum_weight_and_treat_a_glob_as_one_input(
    sizes, expected_weights, pair_directory
):
    for name in ("forum1", "forum2"):
        shutil.copytree(pair_directory, pair_directory.with_name(name))
    directories = open_directories([str(pair_directory), f"{pair_directory.parent}/forum*"])
    weights = [directory.weight for directory in shares.assign_weights(directories, [0.25, 0.75], sizes)]
    assert weights == pytest.approx(expected_weights)


def test_edited_file_with_nulls_is_read(pair_directory):
    columns = {"response": ["Yes.", None, ""], "prompt": ["Tea?"] * 3}
    table = pa.table({name: pa.array(texts, pa.large_string()) for name, texts in columns.items()})
    pq.write_table(table, pair_directory / "train-00000.parquet")
    assert sampling.sample_pairs(open_directories([str(pair_directory)], [1]), CONFIG).get_unique_texts() == [
        "Tea?",
        "Yes.",
    ]


@pytest.mark.parametrize(
    ("speakers", "is_chat_model", "expected"),
    [
        ("1 2 1 2 1", True, "b|c|"),
        ("1 2 3 1 2", True, "b|c+"),
        ("1 2 3 4 5", True, "b+c+"),
        ("1 2 3 4 5", False, "b|c|"),
        ("1 2 3 4 4", True, "b|c|"),
        ("user user user assistant user", True, "b|c|"),
        ("1 2", True, "b|c|"),
    ],
)
def test_history_merges_turns_of_one_role_only_if_roles_are_assigned(speakers, is_chat_model, expected, tmp_path):
    path = write_pairs(tmp_path / "pairs", history=["a", "b", "c"], speakers=speakers.split(), train=[("d", "e")])
    (batch,) = read_text(open_directories([path])[0].files[0], 2, is_chat_model)
    history = expected.replace("|", "\x1e").replace("+", "\n\n")
    assert batch["history"].to_pylist() == [history]


def test_history_is_read_from_a_file_without_speakers(pair_directory):
    pq.write_table(
        pa.table({"history": [["a", None]], "prompt": ["b"], "response": ["c"]}), pair_directory / "train-00000.parquet"
    )
    (batch,) = read_text(open_directories([str(pair_directory)])[0].get_files("train")[0], 2, is_chat_model=True)
    assert batch["history"].to_pylist() == ["a\x1e"]


def test_sample_is_bounded_and_follows_the_weights(tmp_path, monkeypatch):
    paths = [
        write_pairs(tmp_path / tag, train=generate_pairs(count, tag)) for tag, count in [("LARGE", 3000), ("few", 500)]
    ]
    directories = open_directories(paths, [0.5, 3])
    monkeypatch.setattr(sampling, "MAX_PAIRS", 600)
    prompts = sampling.sample_pairs(directories, CONFIG).mixture["prompt"].to_pylist()
    assert (len(prompts), sum("LARGE" in prompt for prompt in prompts)) == (600, 300)

    monkeypatch.setattr(sampling, "MAX_CHARACTERS", 15_000)
    sample = sampling.sample_pairs(directories, CONFIG)
    assert 14_000 < sum(map(len, sample.get_unique_texts())) < 15_200
    assert 0.4 < sum("LARGE" in prompt for prompt in sample.mixture["prompt"].to_pylist()) / len(sample.mixture) < 0.6


@pytest.mark.parametrize(("sample_size", "tolerance"), [(1000, 0), (400, 0.03)])
def test_sample_estimates_the_fraction_of_distinct_pairs(sample_size, tolerance, tmp_path, monkeypatch):
    monkeypatch.setattr(sampling, "MAX_PAIRS", 1)
    monkeypatch.setattr(sampling, "PAIRS_PER_INPUT", sample_size)
    directories = open_directories([write_pairs(tmp_path / "pairs", train=generate_pairs(1000, "a") * 4)])
    assert sampling.sample_pairs(directories, CONFIG).distinct_fractions == [pytest.approx(0.25, abs=tolerance)]


def test_vocabulary_flag_sets_the_tokenizer_and_the_unit(pair_directory, tmp_path, get_error):
    vocabulary = Vocabulary(unit="char", tokens=(*SPECIAL_TOKENS, "z", "a"))
    path = tmp_path / "vocabulary.json"
    path.write_bytes(vocabulary.to_bytes())
    assert "6 char tokens: remove --unit" in get_error(pair_directory, "--vocabulary", path, "--unit", "word")
    assert "is not a file" in get_error(pair_directory, "--vocabulary", tmp_path)
    glimpse_shards.main([f"--input={pair_directory}", f"--output={tmp_path / 'output'}", f"--vocabulary={path}"])
    manifest = Manifest.from_json((tmp_path / "output/manifest.json").read_bytes())
    assert (manifest.unit, manifest.glimpse_length, manifest.vocabulary_hash) == ("char", 0, vocabulary.hash)
