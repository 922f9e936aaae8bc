"""Tests the comparison with base models and the metrics by source, with stubs for scoring and decoding."""

import copy
import math
import shutil
import weakref

import numpy as np
import pytest
import tensorflow as tf

import trainer
from schemas.formats.manifest import InputSummary, Manifest
from schemas.records import PairTexts
from schemas.support.errors import UserError
from schemas.text.pretrained import load_vocabulary
from tests import tiny_llama
from tests.evaluation.conftest import write_job
from tests.trainer import factories
from trainer.evaluation import report
from trainer.inference.model import Model
from trainer.jobs.shards import Shards


@pytest.fixture(scope="module")
def runs_dir(tmp_path_factory):
    """Contains the pretrained model "base", and the job "tuned", whose shards have two inputs and a system prompt."""
    directory = tmp_path_factory.mktemp("runs")
    tiny_llama.write_model(directory / "base", ["user", "assistant"])
    shards_dir = factories.write_shards(
        directory / "shards", glimpse_length=0, words=load_vocabulary(str(directory / "base"))
    )
    manifest = Manifest.from_json((shards_dir / "manifest.json").read_bytes())
    manifest = copy.replace(manifest, system="Be brief.", inputs=(InputSummary("../films"), InputSummary("../faq")))
    (shards_dir / "manifest.json").write_bytes(manifest.to_json())
    write_job(directory / "tuned", shards_dir, f"pretrained={directory / 'base'}", preset="llama")
    return directory


@pytest.fixture(autouse=True)
def default_system_prompts(monkeypatch):
    """Stubs the models, and records each one's default system prompt. The base has twice the loss."""
    system_prompts, networks = [], weakref.WeakSet()

    def score_responses(model, prompts, responses, **_):
        networks.add(model.context.model.network)
        assert len(networks) == 1  # The previous model has been freed.
        system_prompts.append(model.context.preprocessing_config.system)
        return np.full(len(responses), -math.log(2) * (12 if model.about.step else 24))

    def decode_prompts(model, prompts, **_):
        return [{"response": "At 9." if model.about.step else "Who knows?", "prompt_was_cut": False}] * len(prompts)

    monkeypatch.setattr(Model, "score", score_responses)
    monkeypatch.setattr(Model, "decode", decode_prompts)
    monkeypatch.setattr("trainer.pages.html.render_plot", lambda *_: "")
    return system_prompts


@pytest.fixture
def pair_file(tmp_path):
    rows = ["question,answer,expected", "When?,At 9 am.,9|nine", "Where?,Here.,here", "Why?,No.", "Is it raining?,No."]
    (path := tmp_path / "test.csv").write_text("\n".join(rows))
    return path


def test_job_is_evaluated_beside_its_base_model(runs_dir, pair_file, tmp_path, default_system_prompts):
    metrics = trainer.evaluate_jobs(runs_dir / "tuned", tmp_path / "report", data=pair_file)
    assert (metrics.data.pairs, metrics.data.left_out_as_seen, metrics.data.trials) == (3, 1, 0)
    assert [
        (
            name,
            model.step,
            round(19 * model.likelihood.bits_per_character),
            model.methods["segment_sample"].correct_share,
        )
        for name, model in metrics.models.items()
    ] == [("tuned", 20, 3 * 12, 0.5), ("base", 0, 3 * 24, 0)]  # The responses have 19 characters, with EOS.
    assert default_system_prompts == ["Be brief."] * 2
    assert "Correct" in report.format_summary(metrics)


def test_job_is_evaluated_without_the_files_of_its_base_model(runs_dir, pair_file, tmp_path, capsys):
    shutil.copytree(runs_dir, tmp_path / "runs", ignore=shutil.ignore_patterns("model.safetensors"))
    metrics = trainer.evaluate_jobs(tmp_path / "runs/tuned", tmp_path / "report", data=pair_file, replies=0)
    assert list(metrics.models) == ["tuned"]
    assert "note: the base model base is skipped" in capsys.readouterr().err


def test_pretrained_model_requires_data(runs_dir, tmp_path):
    with pytest.raises(UserError, match="pass shards or a file with --data"):
        trainer.evaluate_jobs(runs_dir / "base", tmp_path)


def test_each_source_has_its_own_metrics(runs_dir, tmp_path, monkeypatch):
    batch = PairTexts(*map(tf.constant, (["a", "b", "c"], ["x", "xyz", "xyzxy"], [""] * 3, [0, 1, 0])))
    monkeypatch.setattr(Shards, "iterate_texts", lambda shards, split: [batch])
    settings = {"skip_base_models": True, "trials": 0, "replies": 1, "methods": "sample"}
    [model] = trainer.evaluate_jobs(runs_dir / "tuned", tmp_path, **settings).models.values()
    assert {name: (source.pairs, source.replies, list(source.methods)) for name, source in model.sources.items()} == {
        "faq": (1, 0, []),
        "films": (2, 1, ["sample"]),
    }
    bits_per_character = [source.likelihood.bits_per_character for source in model.sources.values()]
    assert bits_per_character == pytest.approx([12 / 4, 2 * 12 / (2 + 6)])
    assert "By source" in (tmp_path / "report.html").read_text()
