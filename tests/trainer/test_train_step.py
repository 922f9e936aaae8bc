import keras
import numpy as np
import pytest
import tensorflow as tf

from schemas.text import glimpse
from tests.trainer.factories import make_toy_config, pad_sequences
from trainer.config import TrainingConfig
from trainer.training.batches import select_rows
from trainer.training.devices import Devices
from trainer.training.optimizers import Schedule, make_optimizer
from trainer.training.train_step import TrainStep

BATCH, _ = glimpse.split_pairs(pad_sequences([4, 5, 6], [7], [8, 9]), pad_sequences([5, 6, 7, 8, 9], [4], [10, 11]), 3)


def make_train_step(*settings):
    config = make_toy_config("tiny", "layers=2", "dropout=0", *settings)
    return TrainStep(config, 12, Devices(tf.distribute.get_strategy()), config.training.precision)


def compute_updates(optimizer, gradients):
    weight, values = keras.Variable(0.0), [0.0]
    optimizer.build([weight])
    for gradient in gradients:
        getattr(optimizer, "step", optimizer.apply)([tf.constant(gradient)], [weight])
        values.append(float(weight.numpy()))
    return np.diff(values)


def get_applied_gradients(train_step, batches, **options):
    """After one step, Adam's mean is a tenth of the gradient."""
    metrics = train_step.run_step(batches, 1, **options)
    return metrics, np.concatenate([10 * mean.numpy().ravel() for mean in train_step.optimizer.momentums])


def test_maxprop():
    optimizer = make_optimizer(TrainingConfig(optimizer="maxprop", learning_rate=0.1))
    np.testing.assert_allclose(compute_updates(optimizer, [2.0, 1.0, -4.0]), [-0.1, -0.050505, 0.1], rtol=1e-5)


def test_adam_equals_keras_adam():
    gradients = [2.0, 1.0, -4.0, 0.5]
    optimizer, reference = make_optimizer(TrainingConfig(learning_rate=0.1)), keras.optimizers.Adam(0.1, epsilon=1e-8)
    np.testing.assert_allclose(compute_updates(optimizer, gradients), compute_updates(reference, gradients), rtol=1e-3)


@pytest.mark.parametrize(
    ("decay", "expected"), [("none", [0.25, 1, 1]), ("inverse_sqrt", [0.25, 1, 0.5]), ("linear", [0.25, 0.7, 0])]
)
def test_warm_up_and_decay(decay, expected):
    schedule = Schedule(TrainingConfig(learning_rate=1, warmup_steps=4, decay=decay, decay_steps=10))
    assert [float(schedule(done)) for done in (0, 3, 39)] == pytest.approx(expected)


def test_a_step_follows_the_mean_loss_of_all_accumulated_batches_with_l2_and_clipping():
    train_step = make_train_step("l2=0.01", "clip_norm=0.1")
    weights = train_step.network.trainable_weights
    with tf.GradientTape() as tape:
        logits = train_step.network(BATCH.encoder_input, BATCH.decoder_input)
        loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(BATCH.labels, logits)[BATCH.labels != 0])
        objective = loss + 0.01 * sum(tf.nn.l2_loss(weight) for weight in weights)
    expected = np.concatenate([np.ravel(tf.convert_to_tensor(part)) for part in tape.gradient(objective, weights)])

    uneven = [select_rows(BATCH, tf.constant(rows, tf.int32)) for rows in ([2], [], [0, 1, 3])]
    metrics, gradients = get_applied_gradients(train_step, uneven, loss_scale=8)
    assert (metrics.label_count, metrics.loss / 11) == (11, pytest.approx(float(loss), rel=1e-5))
    assert metrics.gradient_norm == pytest.approx(np.linalg.norm(expected), rel=1e-4)
    np.testing.assert_allclose(gradients, 0.1 * expected / np.linalg.norm(expected), atol=1e-6)


@pytest.mark.parametrize("precision", ["mixed_bfloat16", "mixed_float16"])
def test_mixed_precision_gives_nearly_the_same_gradients(precision):
    _, exact = get_applied_gradients(make_train_step(), [BATCH])
    _, approximate = get_applied_gradients(make_train_step(f"precision={precision}"), [BATCH])
    assert 0 < np.linalg.norm(approximate - exact) < 0.05 * np.linalg.norm(exact)


def test_an_overflow_skips_the_update():
    train_step = make_train_step("precision=mixed_float16")
    before = train_step.network.get_weights()
    assert not np.isfinite(train_step.run_step([BATCH], 1, loss_scale=1e9).gradient_norm)
    np.testing.assert_equal(train_step.network.get_weights(), before)


def test_the_average_equals_the_weights_at_first_and_lags_later():
    train_step = make_train_step("averaging=0.5")
    train_step.run_step([BATCH], 1)
    early = train_step.network.get_weights()[0]
    np.testing.assert_array_equal(train_step.averaged_network.get_weights()[0], early)
    train_step.run_step([BATCH], 64)  # at a rate of 8 / (0.5 * 64)
    expected = 0.75 * early + 0.25 * train_step.network.get_weights()[0]
    np.testing.assert_allclose(train_step.averaged_network.get_weights()[0], expected, atol=1e-6)
