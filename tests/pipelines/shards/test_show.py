import re
import shutil

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from pipelines import show
from pipelines.views.manifest import get_warnings
from schemas.support.errors import UserError
from tests.pipelines.shards.corpus import read_manifest, write_pairs


@pytest.fixture
def run_show(capsys):
    def run_command(*flags):
        capsys.readouterr()
        show.main(list(map(str, flags)))
        return capsys.readouterr().out

    return run_command


def test_pairs_are_counted_and_sampled_without_replacement(shard_run, run_show):
    text = run_show(shard_run.inputs[1], "--samples", 99)
    assert re.search(r"^validation +5$", text, re.MULTILINE)
    assert sorted(re.findall(r"earlier: +Before.\n  prompt: +(.*)\n  response: (.*)", text)) == sorted(
        shard_run.upsampled_pairs
    )
    assert run_show(shard_run.inputs[1]) == run_show(shard_run.inputs[1]) != run_show(shard_run.inputs[1], "--seed", 1)
    assert "prompt:" not in run_show(shard_run.inputs[1], "--split", "test")


def test_control_characters_are_escaped(tmp_path, run_show):
    text = run_show(write_pairs(tmp_path / "pairs", train=[("Red\x1b[31m?", "Café\x9b.")]))
    assert "prompt:   Red\\x1b[31m?\n  response: Café\\x9b." in text


def test_shard_records_are_shown_with_their_tokens(shard_run, run_show):
    text = run_show(shard_run.directory, "--split", "validation", "--samples", 3)
    assert "2 also_in_training" in text
    assert "tokens in 35 validation pairs" in text
    responses = re.findall(r"response: (.*)\n  tokens: +(.*)", text)
    assert len(responses) == len(re.findall(r"encoder: .*\|</s>\n", text)) == 3
    for response, tokens in responses:
        assert tokens.replace("|", "").replace("▁", " ") == f" {response}"


def test_unknown_directory_and_corrupt_shards_raise_user_errors(shard_run, tmp_path, run_show):
    with pytest.raises(UserError, match="is not a complete pair, shard"):
        run_show(tmp_path)
    directory = shutil.copytree(shard_run.directory, tmp_path / "shards")
    next(directory.glob("pairs-train-00000-*")).write_bytes(b"not a record at all")
    with pytest.raises(UserError, match="missing or corrupt"):
        run_show(directory)


def test_multiline_text_is_indented_and_null_columns_are_omitted(tmp_path, run_show):
    directory = write_pairs(tmp_path / "pairs", train=[("Tea?", "Yes.")])
    pair = {"prompt": "Why?", "response": "So:\n\nif a:\n\tb"}
    pq.write_table(pa.Table.from_pylist([pair]), f"{directory}/train-00000.parquet")
    turns = "  prompt:   Why?\n  response: So:\n\n            if a:\n                b\n"
    assert run_show(directory).endswith(f"train pair\n{turns}")

    pair |= {"system": "Be brief.", "speakers": [None, "assistant"], "accepted": False, "score": None}
    pq.write_table(pa.Table.from_pylist([pair]), f"{directory}/train-00000.parquet")
    assert run_show(directory).endswith(f"  system:   Be brief.\n{turns}  speakers: ?, assistant\n  accepted: False\n")


def test_many_dropped_responses_cause_a_warning(shard_run):
    manifest = read_manifest(shard_run.directory)
    assert get_warnings(manifest) == []
    (warning,) = get_warnings(msgspec.structs.replace(manifest, drops={"max_response_tokens": 50}))
    assert warning.startswith("50 pairs were dropped for a long response")
