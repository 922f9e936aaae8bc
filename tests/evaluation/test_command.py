import json
import math
import shutil
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import pipelines
import trainer
from schemas.formats.metrics import Metrics
from schemas.records import PairTexts
from schemas.support import storage
from schemas.support.errors import UserError
from schemas.text.special_tokens import EOS_ID
from tests.evaluation.conftest import HELD_OUT_PAIRS, write_job
from tests.trainer import factories
from trainer import evaluate
from trainer.evaluation import dataset
from trainer.evaluation.model_set import assign_short_names
from trainer.evaluation.text import Pair
from trainer.inference.model import Model
from trainer.jobs.job import Job
from trainer.jobs.shards import Shards


def run_evaluation(output_dir, *flags):
    evaluate.main(["--output", str(output_dir), *map(str, flags)])
    return Metrics.from_json(storage.read_bytes(f"{output_dir}/metrics.json"))


@pytest.fixture(scope="module")
def job(glimpse_job):
    return Job.open(glimpse_job)


@pytest.fixture(scope="module")
def glimpse_model(job):
    """Shared, so that its graphs are traced once."""
    return trainer.load(job)


@pytest.fixture(scope="module")
def log_probs(job, glimpse_model):
    """The log-probability of each response in `HELD_OUT_PAIRS`, summed token by token with incremental decoding."""
    context, totals = glimpse_model.context, []
    for prompt, response in HELD_OUT_PAIRS:
        tokens = job.tokenizer.encode(tf.constant([response])).to_tensor()
        prompt_ids = context.encode_prompts(tf.constant([prompt])).token_ids
        state = context.model.start_segment(context.model.prefill(prompt_ids), 1)
        totals.append(0.0)
        for token in [*tokens[0].numpy(), EOS_ID]:
            logits, _, state = context.model.predict_next_token(state)
            totals[-1] += float(tf.nn.log_softmax(logits)[0, token])
            state = context.model.reorder_and_append(state, tf.constant([0]), tf.constant([token]))
    return np.array(totals)


def test_batched_scores_match_incremental_decoding(glimpse_model, log_probs):
    rows, progress_updates = np.random.default_rng(0).integers(len(HELD_OUT_PAIRS), size=40), []
    result = glimpse_model.score(
        *zip(*(HELD_OUT_PAIRS[row] for row in rows), strict=True), on_progress=progress_updates.append
    )
    np.testing.assert_allclose(result, log_probs[rows], atol=1e-3)
    assert sum(progress_updates) == 40 > len(progress_updates) > 1


def test_evaluate_writes_metrics_replies_and_report(glimpse_job, marginal_job, job, log_probs, tmp_path, capsys):
    flags = ["--job_dir", glimpse_job, "--marginal", marginal_job, "--methods", "sample", "--max_tokens", 6]
    metrics = run_evaluation(tmp_path, *flags, "--replies", 4)
    [(name, model)] = metrics.models.items()
    assert name == "$glimpse<i>$"

    responses = [response for _, response in HELD_OUT_PAIRS]
    token_count = sum(len(ids) + 1 for ids in job.tokenizer.encode(tf.constant(responses)).to_list())
    character_count = len("".join(responses)) + len(responses)
    assert model.likelihood.perplexity == pytest.approx(math.exp(-log_probs.sum() / token_count), rel=1e-4)
    assert model.likelihood.bits_per_character == pytest.approx(
        -log_probs.sum() / math.log(2) / character_count, rel=1e-4
    )
    assert list(model.n_choose_k) == ["raw", "marginal", "random_prompts"]
    assert [(point.step, point.minutes, point.bits_per_character) for point in model.curve] == [
        (10, 0.5, 2.5),
        (20, 1, 2),
    ]

    records = [json.loads(line) for line in (tmp_path / "replies.jsonl").read_bytes().splitlines()]
    assert [(row["prompt"], row["response"]) for row in records] == HELD_OUT_PAIRS[:4]
    assert model.methods["sample"].length.mean == np.mean([len(row["replies"][name]["sample"]) for row in records]) > 0
    assert metrics.corpus.length.mean == np.mean([len(response) for response in responses[:4]])

    html = (tmp_path / "report.html").read_text()
    assert "&lt;b&gt;cat" in html
    assert "<b>" not in html
    assert "<i>" not in html
    assert html.count("<img") == 3
    stdout = capsys.readouterr().out
    for formatted_value in (f"{model.likelihood.bits_per_character:.3f}", f"{metrics.bm25[0].accuracy:.1%}"):
        assert formatted_value in html
        assert formatted_value in stdout
    assert f"{model.likelihood.bits_per_character:.3f}" in pipelines.describe(tmp_path)
    assert str(tmp_path.parent) not in html + (tmp_path / "metrics.json").read_text()


def test_models_with_different_shards_use_pairs_valid_for_both(glimpse_job, bytenet_job, log_probs):
    metrics = run_evaluation("ram://evaluation", "--job_dir", glimpse_job, bytenet_job, "--replies", 0, "--trials", 0)
    data = metrics.data
    assert (data.pairs, data.left_out_as_seen, data.left_out_as_too_long, data.spelt_pairs) == (2, 2, 1, 1)
    glimpse, bytenet = metrics.models.values()
    expected = -log_probs[0] / math.log(2) / (len(HELD_OUT_PAIRS[0][1]) + 1)
    assert glimpse.likelihood.bits_per_character == pytest.approx(expected, rel=1e-4)
    assert (bytenet.unit, bytenet.methods, bytenet.n_choose_k) == ("char", {}, {})


@pytest.mark.parametrize("is_supported", [True, False])
def test_each_prompt_is_scored_and_decoded_with_its_system_prompt(glimpse_job, tmp_path, monkeypatch, is_supported):
    prompts, responses = zip(*HELD_OUT_PAIRS[:3], strict=True)
    system_prompts = ["Be brief.", "", "Be rude."]
    batch = PairTexts(*map(tf.constant, (prompts, responses, system_prompts, [-1] * 3)))
    requests = []

    def record_request(model, prompts, responses=None, *, system, **options):
        requests.append(set(zip(prompts, system or [""] * len(prompts), strict=True)))
        return (
            np.full(len(prompts), -1.0) if responses else [{"response": "No.", "prompt_was_cut": False}] * len(prompts)
        )

    monkeypatch.setattr(Shards, "iterate_texts", lambda shards, split: [batch])
    monkeypatch.setattr(Model, "supports_system_prompt", is_supported)
    monkeypatch.setattr(Model, "score", record_request)
    monkeypatch.setattr(Model, "decode", record_request)
    monkeypatch.setattr("trainer.evaluation.report.render_page", lambda metrics, records: "")
    run_evaluation(tmp_path, "--job_dir", glimpse_job, "--methods", "sample")

    expected = set(zip(prompts, system_prompts if is_supported else [""] * 3, strict=True))
    likelihood_request, trial_request, decoding_request = requests
    assert likelihood_request == decoding_request == expected
    assert expected < trial_request
    assert {system for _, system in trial_request - expected} == {""}  # the random prompts


def test_training_pairs_are_excluded_from_other_shards(job, tmp_path):
    other_shards = factories.write_shards(tmp_path, train=HELD_OUT_PAIRS, validation=factories.PAIRS, unit="word")
    with pytest.raises(UserError, match="8 were seen in training"):
        dataset.load_evaluation_set([job], [str(other_shards)], "validation", 100)


def test_moved_or_replaced_shards_require_data_flag(tmp_path):
    original_dir = factories.write_shards(tmp_path / "first", unit="char", glimpse_length=0, files=1)
    jobs = [Job.open(write_job(tmp_path / "job", original_dir, preset="bytenet"))]
    moved_dir = shutil.move(original_dir, tmp_path / "moved")
    with pytest.raises(UserError, match=r"are no longer at .*first.*--data"):
        dataset.load_evaluation_set(jobs, [], "test", 100)
    factories.write_shards(original_dir, validation=[], unit="char", glimpse_length=0)
    with pytest.raises(UserError, match="have been replaced"):
        dataset.load_evaluation_set(jobs, [], "test", 100)
    with pytest.raises(UserError, match="has no test pairs"):
        dataset.load_evaluation_set(jobs, [str(original_dir), str(moved_dir)], "test", 100)
    assert dataset.load_evaluation_set(jobs, [str(moved_dir)], "test", 2).pairs == [
        Pair(*pair) for pair in factories.PAIRS[:2]
    ]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--methods", "backoff"], "needs --baseline"),
        (["--methods", "rerank"], "needs --marginal"),
        (["--pairs", "0"], "--pairs must be from 1"),
        ([], "has no saved_model.pb, job.json"),
    ],
)
def test_invalid_flags_fail_before_writing_output(tmp_path, flags, message):
    with pytest.raises(UserError, match=message):
        run_evaluation(tmp_path / "report", "--job_dir", tmp_path, *flags)
    assert not list(tmp_path.iterdir())


def test_marginal_model_must_be_prompt_free(bytenet_job, tmp_path):
    with pytest.raises(UserError, match="prompt_free=true"):
        run_evaluation(tmp_path, "--job_dir", bytenet_job, "--marginal", bytenet_job)


def test_existing_results_are_not_overwritten(tmp_path):
    (tmp_path / "report.html").write_text("mine")
    with pytest.raises(UserError, match="--overwrite"):
        run_evaluation(tmp_path, "--job_dir", tmp_path)
    with pytest.raises(UserError, match="is neither an output"):
        run_evaluation(tmp_path, "--job_dir", tmp_path, "--overwrite")
    with pytest.raises(UserError, match="is a file"):
        run_evaluation(tmp_path / "report.html", "--job_dir", tmp_path, "--overwrite")
    assert (tmp_path / "report.html").read_text() == "mine"


def test_model_names_are_shortest_unique_path_suffixes():
    assert list(assign_short_names(["runs/a/", "runs/b", str(Path("runs/a").absolute())])) == ["a", "b"]
    assert assign_short_names(["x/job", "ram://y/job/"]) == {"x/job": "x/job", "y/job": "ram://y/job/"}


def test_pairs_use_longest_history_and_overlap_check_ignores_history(job, tmp_path):
    pairs = [(f"Hello.\x1e{prompt}", response) for prompt, response in [factories.PAIRS[0], ("Tea?", "Yes.")]]
    shards = factories.write_shards(tmp_path / "shards", factories.PAIRS[1:], pairs, history=1)
    jobs = [job, Job.open(write_job(tmp_path / "job", shards))]
    result = dataset.load_evaluation_set(jobs, [], "test", 10)
    assert (result.pairs, result.seen_count) == ([Pair(*pairs[1])], 1)
    with pytest.raises(UserError, match="built with --history 1"):
        dataset.load_evaluation_set(jobs, [job.data_dir], "test", 10)
