"""Format 2 opens completely, resumes, and scores as it did.

Commit 3da758d wrote format_2.tar.xz from examples/reddit and a tiny random Llama (`base`): pairs, messages, two shard
directories, three jobs and their exports. answers.json holds that commit's replies, scores and validation losses five
steps after each job's last checkpoint. Never regenerate the archive with a later commit.
"""

import json
import tarfile
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

import pipelines
import trainer

# One stored prompt is too long on purpose.
pytestmark = [pytest.mark.integration, pytest.mark.filterwarnings("ignore::trainer.TruncationWarning")]


@pytest.fixture
def stored(tmp_path):
    with tarfile.open(Path(__file__).with_name("format_2.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path


@pytest.fixture
def answers(stored):
    return json.loads((stored / "answers.json").read_bytes())


def assert_scores_match(model, answers, name):
    scores = model.score(answers["prompts"], [answers["scored"]] * 3)
    assert scores == pytest.approx(answers[name]["scores"], abs=1e-3)


def test_every_directory_describes_itself(stored):
    for name, expected in {
        "pairs": "108 reddit pairs",
        "shards": "1,602 subword tokens",
        "llama_shards": "342 subword tokens",
        "lstm_job": "A job at step 100",
        "llama_job": "A job at step 60",
        "lora_job": "A job at step 60",
        "lstm_export": "50 steps from the preset `tiny`",
        "llama_export": "50 steps from the preset `llama`",
    }.items():
        assert expected in pipelines.describe(stored / name)


def test_the_pairs_overwrite_the_stored_messages_with_the_same_records(stored):
    def read_records():
        paths = sorted((stored / "messages").glob("*.jsonl"))
        return [json.loads(line) for path in paths for line in path.read_bytes().splitlines()]

    expected = read_records()
    assert len(expected) == 108
    pipelines.write_messages(stored / "pairs", stored / "messages", overwrite=True)
    assert read_records() == expected


@pytest.mark.parametrize(("job", "shards"), [("lstm_job", "shards"), ("llama_job", "llama_shards")])
def test_the_pairs_make_shards_with_a_stored_vocabulary(stored, job, shards):
    vocabulary = stored / job / "vocabulary.json"
    manifest = pipelines.make_shards(stored / "pairs", stored / "new", vocabulary=vocabulary, history=1)
    expected = json.loads((stored / shards / "manifest.json").read_bytes())
    assert manifest.vocabulary_hash == expected["vocabulary_hash"]
    assert manifest.counts["train"].response_tokens == expected["counts"]["train"]["response_tokens"]


@pytest.mark.parametrize(
    ("name", "shards", "last_step"),
    [("lstm", "shards", 100), ("llama", "llama_shards", 60), ("lora", "llama_shards", 60)],
)
def test_a_job_scores_and_resumes_as_it_did(stored, answers, name, shards, last_step):
    assert_scores_match(trainer.load(stored / f"{name}_job"), answers, name)
    job = trainer.train(stored / shards, stored / f"{name}_job", max_steps=last_step + 5, sample_replies=0)
    assert job.progress.validations[-1].loss == pytest.approx(answers[name]["resumed_loss"], abs=2e-3)


@pytest.mark.parametrize("name", ["lstm", "llama"])
def test_an_export_replies_and_scores_as_it_did(stored, answers, name):
    model, prompts = trainer.load(stored / f"{name}_export"), answers["prompts"]
    assert_scores_match(model, answers, name)
    assert model.reply(prompts, method="beam_search") == answers[name]["beam_search"]
    assert model.reply(prompts, seed=1) == answers[name]["segment_sample"]
    if name == "llama":
        assert model.reply(prompts[0], method="beam_search", system="Be brief.") == answers[name]["with_system"]


def test_the_lora_job_exports_the_same_merged_weights(stored):
    trainer.load(stored / "lora_job").export(stored / "new", format="huggingface")
    actual, expected = (load_file(stored / name / "model.safetensors") for name in ("new", "lora_transformers"))
    assert actual.keys() == expected.keys()
    for name, values in expected.items():
        np.testing.assert_allclose(actual[name], values, atol=1e-6)
