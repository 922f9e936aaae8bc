"""What users stored with release 0.1.0 opens completely.

format_1.tar.xz holds pairs, shards, a job, an export and a study that commit 3ce5651 made from examples/reddit, and
answers.json, which has what that commit's export replied and scored. Never regenerate it with a later commit.
"""

import json
import tarfile
from pathlib import Path

import pytest

import pipelines
import trainer
from schemas.support.errors import UserError

# One stored prompt is too long on purpose.
pytestmark = [pytest.mark.integration, pytest.mark.filterwarnings("ignore::trainer.TruncationWarning")]


@pytest.fixture
def stored(tmp_path):
    with tarfile.open(Path(__file__).with_name("format_1.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path


def test_every_directory_describes_itself(stored):
    for name, expected in {
        "pairs": "108 reddit pairs",
        "shards": "Kept 108 of 108 pairs",
        "job": "A job at step 120",
        "model": "50 steps from the preset `tiny`",
        "study": "A study of 2 items by the protocol shao, with 1 of 2 ratings",
    }.items():
        assert expected in pipelines.describe(stored / name)


def test_the_pairs_make_shards_with_the_stored_vocabulary(stored):
    manifest = pipelines.make_shards(
        stored / "pairs", stored / "new", vocabulary=stored / "job/vocabulary.json", history=1
    )
    old = json.loads((stored / "shards/manifest.json").read_bytes())
    assert manifest.vocabulary_hash == old["vocabulary_hash"]
    assert manifest.counts["train"].response_tokens == old["counts"]["train"]["response_tokens"]


@pytest.mark.parametrize(("directory", "settings"), [("job", {"max_tokens": 30, "paper": True}), ("model", {})])
def test_a_model_answers_as_it_did_and_truncates_a_long_prompt_by_its_own_rule(stored, directory, settings):
    model, answers = trainer.load(stored / directory, **settings), json.loads((stored / "answers.json").read_bytes())
    assert model.reply(answers["prompts"], method="beam_search") == answers["beam_search"]
    assert model.reply(answers["prompts"][:2], seed=1) == answers["segment_sample"]
    assert model.score(answers["prompts"], [answers["scored"]] * 3) == pytest.approx(answers["scores"], abs=1e-3)


def test_the_export_streams_one_chunk_and_rejects_settings_other_than_its_own(stored):
    model, answers = trainer.load(stored / "model"), json.loads((stored / "answers.json").read_bytes())
    assert list(model.stream(answers["prompts"][0], seed=1, segment_beams=2)) == answers["segment_sample"][:1]
    with pytest.raises(UserError, match="segment_temperature is fixed"):
        model.reply("Hi.", temperature=0.5)


def test_the_job_resumes_with_its_weights_and_optimizer_state(stored):
    job = trainer.train(stored / "shards", stored / "job", max_steps=121, sample_replies=0)
    before, after = job.progress.validations[-2:]
    assert (before.step, after.step) == (120, 121)
    assert after.loss == pytest.approx(before.loss, abs=0.05)
    assert job.data_dir == str(stored / "shards")
    assert "/tmp/format1" not in (stored / "job/job.json").read_text()


def test_shards_that_have_lost_complete_records_are_rejected(stored):
    (path := stored / "shards/glimpses-train-00003-of-00008.tfrecord").write_bytes(b"")
    with pytest.raises(UserError, match=f"not 141, and {path} has the fewest"):
        trainer.train(stored / "shards", stored / "job", max_steps=121)


@pytest.mark.parametrize(
    "name", ["saved_model.pb", "variables/variables.index", "variables/variables.data-00000-of-00001"]
)
@pytest.mark.parametrize("size", [0, 100])
def test_a_partially_copied_export_gives_a_clear_error(stored, name, size):
    path = stored / "model/1" / name
    path.write_bytes(path.read_bytes()[:size])
    with pytest.raises(UserError, match="corrupt or incomplete"):
        trainer.load(stored / "model")


def test_the_study_is_reported(stored):
    assert {system.name for system in trainer.report_study(stored / "study").systems} == {"beam", "segments"}
