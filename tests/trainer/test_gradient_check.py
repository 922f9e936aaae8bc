"""The check that precedes training on a GPU, run here with the CPU in the GPU's role."""

import numpy as np
import pytest
import tensorflow as tf

from schemas.records import TreeBatch
from schemas.support.errors import UserError
from tests.trainer import factories
from tests.trainer.test_task import read_latest_tensors
from trainer import task
from trainer.training import batches
from trainer.training.devices import Devices
from trainer.training.gradient_check import check_gradients
from trainer.training.train_step import TrainStep


@pytest.fixture
def fake_gpu(monkeypatch):
    monkeypatch.setattr(Devices, "has_gpu", True)


def corrupt_graph_gradients(monkeypatch, factor):
    """Like a faulty kernel, it leaves the loss correct. The eager reference is not affected."""
    compute_losses = batches.compute_label_losses
    scale_gradient = tf.custom_gradient(lambda losses: (tf.identity(losses), lambda upstream: factor * upstream))

    def compute_faulty_losses(*arguments):
        losses = compute_losses(*arguments)
        return losses if tf.executing_eagerly() else scale_gradient(losses)

    monkeypatch.setattr(batches, "compute_label_losses", compute_faulty_losses)


@pytest.mark.parametrize(
    ("preset", "settings"), [("tiny", ["layers=2", "dropout=0.5"]), ("bytenet", ["blocks_per_stack=1", "unit=any"])]
)
@pytest.mark.integration
def test_the_check_passes_and_changes_no_result(shards, tmp_path, monkeypatch, capsys, preset, settings):
    """The first preset has dropout, and the second has batch-norm statistics."""
    factories.train(shards, tmp_path / "unchecked", 2, *settings, preset=preset)
    assert "gradient check" not in capsys.readouterr().out
    monkeypatch.setattr(Devices, "has_gpu", True)
    factories.train(shards, tmp_path / "checked", 2, *settings, preset=preset)
    assert "The gradient check passed" in capsys.readouterr().out
    np.testing.assert_equal(read_latest_tensors(tmp_path / "checked"), read_latest_tensors(tmp_path / "unchecked"))


@pytest.mark.parametrize(
    ("factor", "setting", "hint"),
    [(-1.0, "precision=mixed_bfloat16", "--set precision=float32"), (np.nan, "xla=on", "--set xla=off")],
)
def test_a_wrong_gradient_stops_the_run(shards, tmp_path, fake_gpu, monkeypatch, factor, setting, hint):
    corrupt_graph_gradients(monkeypatch, factor)
    message = (
        rf"loss \S+ and gradient norm \S+ in training, \S+ and \S+ in float32 on the CPU.*try {hint}, then --device"
    )
    with pytest.raises(UserError, match=message):
        factories.train(shards, tmp_path, 1, "layers=1", setting, preset="llama")
    assert not list(tmp_path.glob("checkpoints/step-*"))


def test_the_check_reads_a_bounded_slice_of_a_long_tree_with_lora(monkeypatch):
    config = factories.make_toy_config("llama", "layers=1", "lora_rank=2", "averaging=0")
    train_step = TrainStep(config, 12, Devices(tf.distribute.get_strategy()), "mixed_bfloat16")
    samples, measure_gradients = [], train_step.measure_gradients
    monkeypatch.setattr(
        train_step, "measure_gradients", lambda batch: samples.append(batch) or measure_gradients(batch)
    )
    positions = tf.range(3000)[None]
    tree = TreeBatch(4 + positions % 8, 3000 - positions, tf.where(positions >= 2000, 5, 0))
    assert "passed" in check_gradients(train_step, config, 12, tree)
    assert samples[0].subtree_sizes.numpy().tolist() == [list(range(128, 0, -1))]
    assert np.count_nonzero(samples[0].labels) == 32


def test_the_check_can_be_skipped(shards, tmp_path, fake_gpu, monkeypatch):
    corrupt_graph_gradients(monkeypatch, 3.0)
    task.main(["--skip_gradient_check", *factories.make_train_flags(shards, tmp_path, 1, "layers=1", preset="llama")])
    assert (tmp_path / "checkpoints/step-1.index").exists()
