import keras
import numpy as np
import pytest
import tensorflow as tf

from trainer.config import TrainingConfig
from trainer.training.optimizers import Schedule, make_optimizer


def test_adamw_equals_keras_adamw_without_decay_on_norms_and_biases():
    shapes = {"kernel": (2, 3), "table": (4, 2), "scale": (3,), "bias": (3,), "biases": (2, 2)}
    optimizer = make_optimizer(TrainingConfig(optimizer="adamw", learning_rate=0.1, weight_decay=0.5))
    reference = keras.optimizers.AdamW(0.1, weight_decay=0.5, epsilon=1e-8)
    reference.exclude_from_weight_decay(var_names=["scale", "bias"])
    actual, expected = (
        [keras.Variable(np.ones(shape, "f"), name=name) for name, shape in shapes.items()] for _ in "12"
    )
    optimizer.build(actual)
    rng = np.random.default_rng(0)
    for _ in range(3):
        gradients = [tf.constant(rng.normal(size=shape), tf.float32) for shape in shapes.values()]
        optimizer.step(gradients, [weight.value for weight in actual])
        reference.apply(gradients, expected)
    for weight, expected_weight in zip(actual, expected, strict=True):
        np.testing.assert_allclose(weight, expected_weight, atol=1e-4, err_msg=weight.name)


def test_cosine_decay_equals_keras_cosine_decay_after_the_warmup():
    schedule = Schedule(TrainingConfig(learning_rate=2, warmup_steps=4, decay="cosine", decay_steps=12))
    reference = keras.optimizers.schedules.CosineDecay(0.0, 8, warmup_target=2.0, warmup_steps=4)
    expected = [0.5, 1, 1.5, 2, *(float(reference(step)) for step in range(4, 15))]
    assert [float(schedule(step)) for step in range(15)] == pytest.approx(expected, abs=1e-6)
