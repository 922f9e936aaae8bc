"""The optimizers and the learning-rate schedule."""

import math
from collections.abc import Sequence
from typing import Any, override

import keras
import tensorflow as tf

from trainer.config import TrainingConfig


class Schedule(keras.optimizers.schedules.LearningRateSchedule):
    """A linear warmup times a decay. `settings.decay_steps` must be resolved, so not 0."""

    def __init__(self, settings: TrainingConfig) -> None:
        self.settings = settings

    def __call__(self, completed_steps: Any) -> tf.Tensor:
        step = tf.cast(completed_steps, tf.float32)
        warmup = tf.minimum((step + 1) / max(self.settings.warmup_steps, 1), 1)
        return self.settings.learning_rate * warmup * self._compute_decay(step)

    def _compute_decay(self, step: tf.Tensor) -> tf.Tensor | float:
        warmup_steps, decay_steps = self.settings.warmup_steps, self.settings.decay_steps
        match self.settings.decay:
            case "none":
                return 1.0
            case "inverse_sqrt":
                return tf.math.rsqrt(tf.maximum((step + 1) / decay_steps, 1))
            case "linear":
                return tf.maximum(1 - step / decay_steps, 0)
            case "cosine":  # It starts after the warmup, as in Keras and transformers.
                fraction = tf.clip_by_value((step - warmup_steps) / max(decay_steps - warmup_steps, 1), 0, 1)
                return (1 + tf.cos(math.pi * fraction)) / 2


class Optimizer(keras.optimizers.Optimizer):
    """Applies decoupled weight decay (Loshchilov and Hutter 2019) before the subclass's update."""

    def build(self, variables: Sequence[keras.Variable]) -> None:
        super().build(variables)
        # Norm scales and biases are vectors, except for T5's relative position bias.
        self._is_decayed = [len(variable.shape) > 1 and "bias" not in variable.name for variable in variables]

    def step(self, gradients: Sequence[tf.Tensor], weights: Sequence[tf.Variable]) -> None:
        """Updates this replica's weights, in the order of `build`.

        Keras's `apply` would sum the gradients over the replicas. These are already summed, for clipping.
        """
        rate = self.learning_rate
        for index, (gradient, weight) in enumerate(zip(gradients, weights, strict=True)):
            if self.weight_decay and self._is_decayed[index]:
                tf.raw_ops.AssignSubVariableOp(resource=weight.handle, value=rate * self.weight_decay * weight)
            self.update_weight(index, weight.handle, gradient, rate)
        # The variable's own `assign_add` would wait for all replicas, which is invalid under XLA or tf.cond.
        tf.raw_ops.AssignAddVariableOp(resource=self.iterations.handle, value=tf.ones([], self.iterations.dtype))

    def update_weight(self, index: int, weight: tf.Tensor, gradient: tf.Tensor, rate: tf.Tensor) -> None:
        """`weight` is the handle of this replica's copy."""
        raise NotImplementedError


class Adam(Optimizer):
    """Keras's Adam in one fused kernel per weight, which makes one pass over memory instead of a dozen."""

    @override
    def build(self, variables: Sequence[keras.Variable]) -> None:
        super().build(variables)
        self.momentums, self.velocities = self.add_optimizer_variables(variables, ["mean", "square"])

    @override
    def update_weight(self, index: int, weight: tf.Tensor, gradient: tf.Tensor, rate: tf.Tensor) -> None:
        step = tf.cast(self.iterations + 1, tf.float32)
        beta1, beta2 = 0.9, 0.999
        tf.raw_ops.ResourceApplyAdam(
            var=weight,
            m=self.momentums[index].handle,
            v=self.velocities[index].handle,
            beta1_power=beta1**step,
            beta2_power=beta2**step,
            lr=rate,
            beta1=beta1,
            beta2=beta2,
            epsilon=1e-8,
            grad=gradient,
        )


class MaxProp(Optimizer):
    """Henderson's optimizer: each gradient is divided by a decaying maximum of its magnitude."""

    @override
    def build(self, variables: Sequence[keras.Variable]) -> None:
        super().build(variables)
        self.maxima = self.add_optimizer_variables(variables, "maximum")

    @override
    def update_weight(self, index: int, weight: tf.Tensor, gradient: tf.Tensor, rate: tf.Tensor) -> None:
        maximum = tf.maximum(0.99 * self.maxima[index] + 1e-8, tf.abs(gradient))
        tf.raw_ops.AssignVariableOp(resource=self.maxima[index].handle, value=maximum)
        tf.raw_ops.AssignSubVariableOp(resource=weight, value=rate * gradient / maximum)


def make_optimizer(settings: TrainingConfig) -> Optimizer:
    optimizer_class = MaxProp if settings.optimizer == "maxprop" else Adam
    return optimizer_class(Schedule(settings), weight_decay=settings.weight_decay, name=settings.optimizer)
