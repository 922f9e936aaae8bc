"""Compares the training path's loss and gradient with a float32 reference on the CPU.

A faulty GPU kernel, cuDNN call or XLA compilation would otherwise show only as a model that learns badly.
"""

from functools import partial

import keras
import numpy as np
import tensorflow as tf

from schemas.records import TreeBatch
from schemas.support.errors import UserError
from schemas.text.special_tokens import PAD_ID
from trainer.config import Config
from trainer.models import lora, recurrence
from trainer.models.backbone import Backbone
from trainer.models.builder import build_network
from trainer.training.batches import Batch, select_rows
from trainer.training.train_step import AccumulatedGradients, TrainStep, compute_gradients

_MAX_EXAMPLES = 4
_MAX_LABELS = 32  # per example, so that the CPU needs only seconds
_MAX_PROMPT_TOKENS = 96  # per example; with _MAX_LABELS, this bounds the activations in host memory
# Both tolerances are relative, and far above the rounding error of bfloat16.
_LOSS_TOLERANCE = 0.05
_GRADIENT_TOLERANCE = 0.5  # for the distance between the two gradients
# On memorized examples the loss and the gradient are near zero, and a relative error means nothing.
_MIN_MAGNITUDE = 0.5


def check_gradients(train_step: TrainStep, config: Config, vocabulary_size: int, batch: Batch) -> str:
    """Returns a line for the log, or raises UserError if the two disagree. It changes no training state."""
    batch = _take_sample(batch)
    results = train_step.measure_gradients(batch)
    with tf.device("CPU:0"):
        loss, gradients = _average_over_labels(results)
        expected_loss, expected_gradients = _average_over_labels(
            _compute_reference(train_step, config, vocabulary_size, batch)
        )
        differences = tf.nest.map_structure(tf.subtract, gradients, expected_gradients)
        norm, expected_norm, distance = (
            float(tf.linalg.global_norm(tensors)) for tensors in (gradients, expected_gradients, differences)
        )

    summary = (
        f"loss {loss:.4g} and gradient norm {norm:.4g} in training, {expected_loss:.4g} and {expected_norm:.4g} "
        f"in float32 on the CPU; the gradients are {distance:.3g} apart"
    )
    # Written so that NaN fails.
    if not (
        abs(loss - expected_loss) <= _LOSS_TOLERANCE * max(expected_loss, _MIN_MAGNITUDE)
        and distance <= _GRADIENT_TOLERANCE * max(expected_norm, _MIN_MAGNITUDE)
    ):
        hints = ["--set precision=float32"] if train_step.precision != "float32" else []
        hints += ["--set xla=off"] if train_step.layout else []
        raise UserError(
            f"the gradient check failed ({summary}): try {', then '.join([*hints, '--device cpu'])}; "
            "--skip_gradient_check trains anyway"
        )
    return f"The gradient check passed: {summary}"


def _take_sample(batch: Batch) -> Batch:
    if isinstance(batch, TreeBatch):  # One tree is several examples.
        return _slice_tree(select_rows(batch, [0]))
    batch = batch._replace(
        encoder_input=batch.encoder_input[:, :_MAX_PROMPT_TOKENS],
        decoder_input=batch.decoder_input[:, :_MAX_LABELS],
        labels=batch.labels[:, :_MAX_LABELS],
    )
    return select_rows(batch, tf.range(min(len(batch.labels), _MAX_EXAMPLES)))


def _slice_tree(tree: TreeBatch) -> TreeBatch:
    """Returns the tokens around the first label. Any slice of a depth-first order is a valid forest."""
    start = max(int(np.argmax(tree.labels[0] != PAD_ID)) - _MAX_PROMPT_TOKENS, 0)
    tree = TreeBatch(*(field[:, start : start + _MAX_PROMPT_TOKENS + _MAX_LABELS] for field in tree))
    return tree._replace(subtree_sizes=tf.minimum(tree.subtree_sizes, tf.range(tree.labels.shape[1], 0, -1)))


def _compute_reference(
    train_step: TrainStep, config: Config, vocabulary_size: int, batch: Batch
) -> list[AccumulatedGradients]:
    """Runs eagerly and without cuDNN. The rows are divided as among the replicas, since batch norm depends on that."""
    with recurrence.disable_cudnn():
        network = build_network(config, vocabulary_size, "float32", initialize=False)
        network.dropout_rate = 0.0
        _copy_weights(train_step.network, network)
        row_count, replica_count = len(batch.labels), train_step.devices.local_replica_count
        shards = [tf.range(first, row_count, replica_count) for first in range(min(replica_count, row_count))]
        return [compute_gradients(network, select_rows(batch, rows), 1.0) for rows in shards]


def _copy_weights(source: Backbone, destination: Backbone) -> None:
    """LoRA's frozen kernels are nearly the whole model, so each is copied only for the duration of its matmuls."""

    def apply_kernel(kernel: keras.Variable, rows: tf.Tensor) -> tf.Tensor:
        return rows @ tf.cast(kernel.value, tf.float32)

    frozen_paths = set()
    for source_layer, layer in zip(*map(lora.list_lora_layers, (source, destination)), strict=True):
        layer.apply_frozen_kernel = tf.recompute_grad(partial(apply_kernel, source_layer.kernel))
        frozen_paths.add(layer.kernel.path)
    for source_weight, weight in zip(source.weights, destination.weights, strict=True):
        if weight.path not in frozen_paths:
            weight.assign(tf.cast(source_weight.value, weight.dtype))


def _average_over_labels(results: list[AccumulatedGradients]) -> tuple[float, list[tf.Tensor]]:
    """Returns the loss and the gradients per label."""
    total = tf.nest.map_structure(lambda *tensors: tf.add_n(tensors), *results)
    return float(total.loss / total.label_count), [gradient / total.label_count for gradient in total.gradients]
