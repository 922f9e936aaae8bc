import itertools
import math
import os
import re
import shutil
import signal
import subprocess

import numpy as np
import pytest
import tensorflow as tf
from msgspec.structs import replace

import pipelines
import trainer
from schemas.formats.manifest import InputSummary, Manifest
from schemas.formats.trainer_state import DataPosition, ValidationResult
from schemas.support.directory_lock import lock_directory
from schemas.support.errors import UserError
from tests.trainer import factories
from trainer import chat, export, task
from trainer.config import TaskConfig
from trainer.jobs.job import Job
from trainer.jobs.shards import Shards
from trainer.presets import PRESETS
from trainer.training.devices import Devices
from trainer.training.input import TrainingInput
from trainer.training.job_resolution import resolve_job
from trainer.training.settings import TrainingArguments
from trainer.training.train_step import TrainStep
from trainer.training.validation import ValidationSet


def read_progress(job_dir):
    return Job.open(str(job_dir)).checkpoints.read_trainer_state()


def read_latest_tensors(job_dir):
    reader = tf.train.load_checkpoint(f"{job_dir}/checkpoints/step-{read_progress(job_dir).step}")
    return {name: reader.get_tensor(name) for name in reader.get_variable_to_shape_map()}


def read_summary_tags(log_dir):
    events = (event for path in log_dir.glob("events.*") for event in tf.compat.v1.train.summary_iterator(str(path)))
    return {value.tag for event in events for value in event.summary.value}


@pytest.fixture
def job_copy(job_dir, tmp_path):
    return shutil.copytree(job_dir, tmp_path / "copy")


def test_tensorboard_has_losses_and_speed(job_dir):
    expected = {"train/loss", "train/perplexity", "train/tokens_per_second", "validation/bits_per_character"}
    assert expected <= read_summary_tags(job_dir / "logs")


def test_bits_per_character_are_the_models_score_over_the_characters_and_end_marks(job_dir):
    prompts, responses = zip(*factories.PAIRS[:3], strict=True)
    scores = trainer.load(job_dir).score(prompts, responses)
    expected = -np.sum(scores) / math.log(2) / sum(len(response) + 1 for response in responses)
    assert read_progress(job_dir).best.bits_per_character == pytest.approx(expected, rel=0.01)


@pytest.mark.integration
def test_a_run_that_is_stopped_and_killed_ends_as_an_uninterrupted_one(tmp_path):
    shards = factories.write_shards(tmp_path / "shards", validation=[("Why?", "Zebras quiz jumpy oxen.")])
    settings = ["layers=2", "dropout=0.2", "averaging=0.3", "accumulation_steps=2", "validation_steps=20", "patience=6"]
    settings.append("monitor=validation_loss")

    def interrupt(line_start, signal_number):
        flags = factories.make_train_flags(shards, tmp_path / "interrupted", 1000, *settings)
        process = factories.start_python("-m", "trainer.task", "--checkpoint_steps", 1, *flags)
        lines = []
        for line in process.stdout:
            lines.append(line)
            if line.startswith(line_start):
                process.send_signal(signal_number)
        return "".join(lines), process.wait()

    output, status = interrupt("step 1:", signal.SIGTERM)
    assert (output.splitlines()[0], status) == ("Training on 1 x CPU", 143)
    stopped_at = re.search(r"Stopped at step (\d+)", output)[1]
    output, status = interrupt("step 60: validation", signal.SIGKILL)
    assert (f"Resuming from step {stopped_at}\n" in output, status) == (True, -9)

    for name in ("interrupted", "uninterrupted"):
        factories.train(shards, tmp_path / name, 1000, *settings)
    interrupted, uninterrupted = (read_progress(tmp_path / name) for name in ("interrupted", "uninterrupted"))
    assert (interrupted.step, interrupted.positions, interrupted.best.step) == (
        uninterrupted.step,
        uninterrupted.positions,
        uninterrupted.best.step,
    )
    assert uninterrupted.step == uninterrupted.best.step + 6 * 20 < 1000
    np.testing.assert_equal(
        read_latest_tensors(tmp_path / "interrupted"), read_latest_tensors(tmp_path / "uninterrupted")
    )
    assert [trainer.load(tmp_path / "interrupted", checkpoint=name).about.step for name in ("best", "latest")] == [
        interrupted.best.step,
        interrupted.step,
    ]


@pytest.mark.parametrize(
    "settings",
    [
        {"learning_rate": 100},
        {"learning_rate": 1e9, "checkpoint_steps": 1},
        {"learning_rate": 1e9, "checkpoint_steps": 1, "precision": "mixed_float16"},
    ],
)
def test_a_run_that_diverges_keeps_its_checkpoint_and_its_settings(shards, job_copy, settings):
    before, description = read_latest_tensors(job_copy), (job_copy / "job.json").read_bytes()
    with pytest.raises(UserError, match=r"(diverged to \S+|not finite) at step 15\d; the checkpoints are intact"):
        trainer.train(shards, job_copy, max_steps=158, sample_replies=0, **settings)
    np.testing.assert_equal(read_latest_tensors(job_copy), before)
    assert (job_copy / "job.json").read_bytes() == description


@pytest.mark.integration
def test_deferred_metrics_stop_training_on_a_signal_or_divergence(shards, job_copy, monkeypatch):
    """As on a GPU. A signal comes in step 157, and step 163 has no finite gradient."""
    monkeypatch.setattr(Devices, "is_asynchronous", True)
    run_step, metrics, read_after = TrainStep.run_step, {}, []

    def run_faulty_step(train_step, batches, number, scale, get_stop_flags):
        if number - 1 in metrics and "_host_values" in vars(metrics[number - 1]):
            read_after.append(number - 1)
        if number == 157:
            signal.raise_signal(signal.SIGTERM)
        metrics[number] = run_step(train_step, batches, number, math.inf if number == 163 else scale, get_stop_flags)
        return metrics[number]

    monkeypatch.setattr(TrainStep, "run_step", run_faulty_step)
    with pytest.raises(KeyboardInterrupt):
        trainer.train(shards, job_copy, max_steps=200, checkpoint_steps=11, sample_replies=0, learning_rate=1e-4)
    assert read_progress(job_copy).step == 157
    before = read_latest_tensors(job_copy)
    with pytest.raises(UserError, match="gradients are not finite at step 163"):
        trainer.train(shards, job_copy, max_steps=200, checkpoint_steps=11, sample_replies=0)
    assert (read_after, max(metrics)) == ([151, 154, 157, 158, 160], 165)
    np.testing.assert_equal(read_latest_tensors(job_copy), before)


@pytest.mark.integration
def test_a_small_table_trains_until_it_is_learned_although_the_validation_loss_rises(tmp_path):
    shards = factories.write_shards(tmp_path / "shards", validation=[("Why?", "Zebras quiz jumpy oxen.")])
    manifest = Manifest.from_json((shards / "manifest.json").read_bytes())
    (shards / "manifest.json").write_bytes(replace(manifest, inputs=(InputSummary("faq", source="table"),)).to_json())
    settings = factories.make_toy_settings("small")
    job = trainer.train(shards, tmp_path / "job", set=settings, sample_replies=0, device="cpu")

    state, log = job.progress, (tmp_path / "job/train.log").read_text()
    assert state.best.step == state.step < 3000
    assert state.best.loss > state.get_validation(0).loss
    assert f"Stopped at step {state.step}: the model has learned the training pairs" in log
    # Each response is then more likely than all others together.
    assert min(trainer.load(job).score(*zip(*factories.PAIRS, strict=True))) > math.log(0.5)


def test_a_second_trainer_is_rejected(shards, job_copy):
    with lock_directory(str(job_copy)), pytest.raises(UserError, match="another job is writing"):
        trainer.train(shards, job_copy, max_steps=151)
    assert read_progress(job_copy).step == 150


@pytest.mark.integration
def test_a_job_inherits_the_network_that_it_starts_from_and_records_it(shards, job_dir, tmp_path):
    for preset in (None, "tiny"):
        arguments = TrainingArguments(preset=preset, init_from=str(job_dir))
        assert resolve_job(str(tmp_path / "job"), Shards.open(str(shards)), arguments).config.network.units == 24
    for steps in (1, 2):  # the second call resumes
        job = trainer.train(
            shards, tmp_path / "job", init_from=job_dir, max_steps=steps, learning_rate=0, sample_replies=0
        )
    assert (job.config.network.units, job.progress.step) == (24, 2)
    assert job.progress.best.loss == pytest.approx(read_progress(job_dir).best.loss, abs=0.01)
    assert f"It began as step 150 of the job `{job_dir.name}`" in pipelines.describe(job)
    assert str(tmp_path.parent) not in (tmp_path / "job/job.json").read_text()


@pytest.mark.parametrize(
    ("preset", "settings", "message"),
    [
        ("tiny", ["layers=2", "units=32"], "trained with units=24, not 32"),
        ("tiny", ["layers=2", "prompt_free=true"], "prompt_free=False, not True"),
        ("lstm_attention", [], "another architecture, from the preset tiny"),
    ],
)
def test_resuming_as_another_model_is_rejected(shards, job_copy, preset, settings, message):
    with pytest.raises(UserError, match=message):
        factories.train(shards, job_copy, 200, *settings, preset=preset)


def test_a_job_keeps_its_settings_when_its_preset_changes(shards, job_copy, monkeypatch):
    monkeypatch.setitem(PRESETS, "tiny", replace(PRESETS["tiny"], task=TaskConfig(glimpses=False)))
    factories.train(shards, job_copy, 150, "layers=2")
    assert Job.open(str(job_copy)).glimpse_length == 3


@pytest.mark.integration
def test_a_failed_validation_loses_no_steps_and_is_retried(shards, tmp_path, monkeypatch):
    arguments = shards, tmp_path, 12, "layers=2", "validation_steps=10"

    def fail_after_step_0(validation_set, train_step, progress, on_schedule):
        return ValidationResult(0, 0, 1 / (progress.step == 0), 1, on_schedule)

    with monkeypatch.context() as patch:
        patch.setattr(ValidationSet, "evaluate", fail_after_step_0)
        with pytest.raises(ZeroDivisionError):
            factories.train(*arguments)
    assert read_progress(tmp_path).step == 10
    factories.train(*arguments)
    assert [(result.step, result.on_schedule) for result in read_progress(tmp_path).validations] == [
        (0, False),
        (10, True),
        (12, False),
    ]


def test_other_shards_are_rejected(shards, job_copy, tmp_path):
    other = factories.write_shards(tmp_path / "other", factories.PAIRS[1:])
    with pytest.raises(UserError, match="trained on other shards"):
        factories.train(other, job_copy, 200, "layers=2")
    with pytest.raises(UserError, match="is not a job directory"):
        factories.train(shards, other, 1)
    with pytest.raises(UserError, match="another vocabulary"):
        task.main([f"--init_from={job_copy}", *factories.make_train_flags(other, tmp_path / "new", 1, "layers=2")])


@pytest.mark.parametrize(
    ("preset", "settings", "message"),
    [
        ("tiny", [], "the shards hold whole pairs only"),
        ("lstm_word", [], "requires word shards, but these are char shards"),
        ("bytenet", ["glimpses=true"], "ByteNet cannot be a glimpse model"),
        ("bytenet", ["length=3"], "no training pairs of at most 2 tokens"),
    ],
)
def test_shards_that_do_not_fit_the_preset_are_rejected(tmp_path, preset, settings, message):
    shards = factories.write_shards(tmp_path / "shards", unit="char", glimpse_length=0)
    with pytest.raises(UserError, match=message):
        factories.train(shards, tmp_path / "job", 1, *settings, preset=preset)
    assert not (tmp_path / "job").exists()


@pytest.mark.parametrize(
    "corrupt",
    [lambda data: data[:-9], lambda data: b"", lambda data: data[:-20] + bytes(20), lambda data: data[::-1]],
    ids=["truncated", "emptied", "end changed", "start changed"],
)
def test_the_error_names_a_corrupt_shard(tmp_path, corrupt):
    shards = factories.write_shards(tmp_path / "shards", factories.PAIRS * 8)
    path = next(shards.glob("glimpses-train-00001*"))
    path.write_bytes(corrupt(path.read_bytes()))
    with pytest.raises(UserError, match=rf"^{path} is truncated[^\n]*$"):
        factories.train(shards, tmp_path / "job", 5, "layers=2")


def test_shards_that_are_rebuilt_under_a_reader_are_detected(tmp_path):
    batches = TrainingInput(
        Shards.open(str(factories.write_shards(tmp_path))), factories.make_toy_config("tiny")
    ).iterate_batches(DataPosition())
    next(batches)
    factories.write_shards(tmp_path, factories.PAIRS[::-1])
    with pytest.raises(UserError, match=r"glimpses-train-\S+ is truncated, or was overwritten by another run"):
        list(itertools.islice(batches, 100))


@pytest.mark.integration
def test_a_job_on_vertex_ai_starts_from_other_weights_and_leaves_an_export(shards, job_dir, tmp_path, monkeypatch):
    for name in ("CHECKPOINT_DIR", "TENSORBOARD_LOG_DIR", "MODEL_DIR"):
        monkeypatch.setenv(f"AIP_{name}", str(tmp_path / name))
    monkeypatch.setenv("TF_CONFIG", '{"cluster": {"chief": ["127.0.0.1:1"]}, "task": {"type": "chief", "index": 0}}')
    settings = [*factories.make_toy_settings("tiny"), "layers=2", "learning_rate=0"]
    monkeypatch.setattr(os, "execv", lambda _, command: subprocess.run(command, check=True))
    task.main([f"--data={shards}", f"--init_from={job_dir}", "--max_minutes=0.001", "--device=cpu", "--set", *settings])
    assert read_progress(tmp_path / "CHECKPOINT_DIR").best.loss == pytest.approx(
        read_progress(job_dir).best.loss, rel=0.01
    )
    assert "replies" in read_summary_tags(tmp_path / "TENSORBOARD_LOG_DIR")
    assert (tmp_path / "MODEL_DIR/1/saved_model.pb").exists()


@pytest.mark.integration
def test_remote_directories_without_validation_pairs_train_to_an_end_and_export(tmp_path, capsys):
    for path in factories.write_shards(tmp_path, factories.PAIRS[:2], validation=[]).iterdir():
        tf.io.gfile.copy(path, f"ram://remote/shards/{path.name}")
    settings = [*factories.make_toy_settings("tiny"), "layers=2", "batch_size=100"]
    task.main(["--data=ram://remote/shards", "--job_dir=ram://remote/job", "--device=cpu", "--set", *settings])
    output = capsys.readouterr().out
    assert "nothing is validated" in output
    assert "Stopped at step 20" in output
    export.main(["--job_dir=ram://remote/job", "--output=ram://remote/export", "--methods=beam_search"])
    chat.main(["--model=ram://remote/export", "--method=beam_search", "Is it raining?"])
    assert capsys.readouterr().out.endswith("\nNo.\n")
