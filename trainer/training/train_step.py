"""The distributed training step: gradient accumulation, all-reduce, the optimizer update and weight averaging."""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from schemas.records import TreeBatch
from schemas.text.glimpse import Glimpses
from trainer.config import Config, TrainingConfig
from trainer.jobs import checkpoints
from trainer.models import lora
from trainer.models.backbone import Backbone
from trainer.models.builder import build_network
from trainer.training.batches import Batch, PackedGlimpses, compute_lengths, compute_loss, select_rows, shard_batch
from trainer.training.devices import Devices
from trainer.training.optimizers import make_optimizer
from trainer.training.packing import PackingLayout

_AVERAGING_INTERVAL = 8  # in steps; the weights of consecutive steps hardly differ
_SEEDS_PER_MICRO_BATCH = 1000  # more than the dropout calls in any network
_MAX_MICRO_BATCHES = 1 << 16  # per step
_MAX_ATTENTION_SIZE = 1 << 26  # rows x width x width, which bounds the memory of very long examples in any preset


class StepMetrics:
    """A step's metrics, over all replicas. They stay on the device until one is read, which blocks on the step."""

    def __init__(self, values: tf.Tensor) -> None:
        self._device_values = values

    @cached_property
    def _host_values(self) -> list[float]:
        return self._device_values.numpy().tolist()

    @property
    def loss(self) -> float:
        """Summed over the labels."""
        return self._host_values[0]

    @property
    def label_count(self) -> int:
        return round(self._host_values[1])

    @property
    def gradient_norm(self) -> float:
        """Before clipping."""
        return self._host_values[2]

    @property
    def stop_flags(self) -> list[int]:
        """The workers' stop flags, summed."""
        return [round(flag) for flag in self._host_values[3:]]


class AccumulatedGradients(NamedTuple):
    gradients: list[tf.Tensor]
    loss: tf.Tensor
    label_count: tf.Tensor


class TrainStep:
    """With a `layout`, batches are packed into it, and XLA compiles everything except the all-reduce."""

    def __init__(
        self,
        config: Config,
        vocabulary_size: int,
        devices: Devices,
        precision: str,
        layout: PackingLayout | None = None,
    ) -> None:
        self._settings, self.devices, self.layout, self.precision = config.training, devices, layout, precision
        self.uses_loss_scaling = precision == "mixed_float16"
        with devices.strategy.scope():
            create_network = partial(
                build_network, config, vocabulary_size, precision, initialize=not config.training.pretrained
            )
            self.network = create_network()
            self.optimizer = make_optimizer(config.training)
            self.optimizer.build(self.network.trainable_weights)
            # The network that is validated and exported.
            self.averaged_network = create_network() if self._settings.averaging else self.network
        if self._settings.lora_rank:
            lora.share_frozen(self.averaged_network, self.network)
        self._weights = [weight.value for weight in self.network.trainable_weights]

        self._compute_gradients = self._distribute(self._differentiate_on_replica)
        self._accumulate = self._distribute(lambda first, second: tf.nest.map_structure(tf.add, first, second))
        self._update_weights = self._distribute(self._update_on_replica)
        self._update_average = self._distribute(self._average_on_replica)
        self._compute_averaged_loss = self._compute_current_loss = self._distribute(
            partial(_compute_distributed_loss, self.averaged_network)
        )
        if self._settings.averaging:
            self._compute_current_loss = self._distribute(partial(_compute_distributed_loss, self.network))

    @property
    def checkpoint_groups(self) -> dict[str, list[keras.Variable]]:
        """The variables to checkpoint, by group."""
        groups = {checkpoints.WEIGHTS: self.network.weights, checkpoints.OPTIMIZER: self.optimizer.variables}
        if self._settings.averaging:
            groups[checkpoints.AVERAGED] = self._get_mutable_weights(self.averaged_network)
        return groups

    def run_step(
        self,
        batches: Sequence[Batch],
        step: int,
        loss_scale: float = 1.0,
        get_stop_flags: Callable[[], Sequence[int]] = tuple,
    ) -> StepMetrics:
        """Applies update `step`, counted from 1, for the mean loss of all labels in all workers' batches.

        `get_stop_flags` is called as late as possible, and its result is all-reduced together with the gradients.
        In float16, an overflow skips the update. In other precisions it corrupts the weights, which must not be saved.
        """
        scale = tf.constant(loss_scale, tf.float32)
        micro_batches = [micro_batch for batch in batches for micro_batch in self._prepare_micro_batches(batch)]
        results = (
            self._compute_gradients(micro_batch, tf.constant(index, tf.int64), scale)
            for index, micro_batch in enumerate(micro_batches, step * _MAX_MICRO_BATCHES)
        )
        accumulated = next(results)
        for _ in micro_batches[1:]:  # Keep no reference to a micro-batch's gradients: they are large.
            accumulated = self._accumulate(accumulated, next(results))
        metrics = self._update_weights(accumulated, scale, tf.constant(get_stop_flags(), tf.float32))

        if self._settings.averaging:
            # With a rate proportional to 1 / step, the mean age of the averaged weights is `averaging * step`.
            rate = _AVERAGING_INTERVAL / (self._settings.averaging * step)
            if rate >= 1 or step % _AVERAGING_INTERVAL == 0:
                self._update_average(tf.constant(min(rate, 1.0)))
        return StepMetrics(self.devices.get_local_result(metrics))

    def measure_gradients(self, batch: Batch) -> list[AccumulatedGradients]:
        """Returns each local replica's results for `batch`, as in training but without dropout. No state changes."""
        dropout, self.network.dropout_rate = self.network.dropout_rate, 0.0
        statistics = [(weight, weight.numpy()) for weight in self._get_statistics()]
        # The dropout rate is a constant of the graph. Without dropout, training reuses this trace and compilation.
        differentiate = self._distribute(self._differentiate_on_replica) if dropout else self._compute_gradients
        index, scale = tf.constant(0, tf.int64), tf.constant(1.0)
        try:
            results = [differentiate(micro_batch, index, scale) for micro_batch in self._prepare_micro_batches(batch)]
        finally:
            self.network.dropout_rate = dropout
            for weight, value in statistics:
                weight.assign(value)
        return [local for result in results for local in self.devices.strategy.experimental_local_results(result)]

    def compute_total_loss(self, batches: Sequence[Batch]) -> float:
        """Returns the averaged network's summed loss. All workers pass the same batches, and shard each one."""
        micro_batches = (micro_batch for batch in batches for micro_batch in self._split_batch(batch))
        results = map(self.devices.get_local_result, map(self._compute_averaged_loss, micro_batches))
        return sum(float(result[0]) for result in results)

    def compute_mean_loss(self, batch: Batch) -> float:
        """Returns the current weights' loss per label on one micro-batch of `batch`. It is equal on all workers."""
        result = self._compute_current_loss(self._split_batch(batch)[0])
        loss, label_count = self.devices.get_local_result(result).numpy().tolist()
        return loss / max(label_count, 1)

    def apply_gradients(self, accumulated: AccumulatedGradients, loss_scale: tf.Tensor) -> tf.Tensor:
        """Applies the clipped gradient of the mean loss, and returns its norm before clipping."""
        gradients = accumulated.gradients
        # This factor is applied last, together with the clipping, to save a pass over the gradients.
        factor = 1 / (tf.maximum(accumulated.label_count, 1) * loss_scale)
        if l2 := self._settings.l2:
            gradients = [
                gradient + l2 / factor * weight for gradient, weight in zip(gradients, self._weights, strict=True)
            ]
        norm = tf.linalg.global_norm(gradients) * factor
        if self._settings.clip_norm:
            factor *= tf.minimum(1.0, self._settings.clip_norm / norm)

        def apply_update() -> None:
            self.optimizer.step([gradient * factor for gradient in gradients], self._weights)

        if self.uses_loss_scaling:
            tf.cond(tf.math.is_finite(norm), apply_update, lambda: None)
        else:
            apply_update()
        return norm

    def _get_mutable_weights(self, network: Backbone) -> list[keras.Variable]:
        """Returns the trainable weights and batch-norm statistics, without the weights that LoRA freezes."""
        return network.trainable_weights if self._settings.lora_rank else network.weights

    def _get_statistics(self) -> list[keras.Variable]:
        return [weight for weight in self._get_mutable_weights(self.network) if not weight.trainable]

    def _prepare_micro_batches(self, batch: Batch) -> Iterable[Batch]:
        return self.layout.pack(batch) if self.layout else self._split_batch(batch)

    def _split_batch(self, batch: Batch) -> list[Batch]:
        """Batches have equal label counts, so a batch of short responses has many prompts, and many more tokens."""
        row_count, max_tokens = len(batch.labels), get_max_micro_batch_tokens(self._settings, self.devices)
        lengths = compute_lengths(batch)
        attention_size = row_count * lengths.max(axis=0, initial=0).sum() ** 2 / self.devices.local_replica_count
        count = min(math.ceil(max(lengths.sum() / max_tokens, attention_size / _MAX_ATTENTION_SIZE)), row_count)
        if count <= 1:
            return [batch]
        return [select_rows(batch, tf.range(first, row_count, count)) for first in range(count)]

    def _distribute(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Returns `function` as a graph that runs on every replica, and is traced once for each type of batch."""
        run_on_replicas = tf.function(lambda *inputs: self.devices.strategy.run(function, inputs), autograph=False)
        graphs: dict[type, Callable[..., Any]] = {}

        def call_graph(first: Any, *others: Any) -> Any:
            if not isinstance(first, Glimpses | PackedGlimpses | TreeBatch):
                return run_on_replicas(first, *others)
            if type(first) not in graphs:
                batch_spec = tf.nest.map_structure(lambda _: tf.TensorSpec([None, None], tf.int32), first)
                graphs[type(first)] = run_on_replicas.get_concrete_function(batch_spec, *others)
            return graphs[type(first)](tf.nest.map_structure(tf.convert_to_tensor, first), *others)

        return call_graph

    def _compile_if_packed(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Creates a new function for each replica, because it captures that replica's copies of the variables."""
        return tf.function(function, autograph=False, jit_compile=True) if self.layout else function

    def _differentiate_on_replica(
        self, batch: Batch, micro_batch_index: tf.Tensor, loss_scale: tf.Tensor
    ) -> AccumulatedGradients:
        replica, count = tf.distribute.get_replica_context().replica_id_in_sync_group, self.devices.local_replica_count
        batch = shard_batch(batch, replica % count, count)
        # Dropout depends on only the seed, replica and micro-batch, so checkpoints need no RNG state.
        stream = tf.cast(replica, tf.int64) + self._settings.seed * self.devices.strategy.num_replicas_in_sync
        self.network.seed_generator.state.assign(tf.stack([stream, micro_batch_index * _SEEDS_PER_MICRO_BATCH]))
        return self._compile_if_packed(partial(compute_gradients, self.network))(batch, loss_scale)

    def _update_on_replica(
        self, accumulated: AccumulatedGradients, loss_scale: tf.Tensor, stop_flags: tf.Tensor
    ) -> tf.Tensor:
        """Returns the vector that `StepMetrics` wraps."""
        scalars = tf.concat([[accumulated.loss, accumulated.label_count], stop_flags], axis=0)
        *gradients, scalars = _all_reduce("SUM", [*accumulated.gradients, scalars])
        total = AccumulatedGradients(gradients, scalars[0], scalars[1])
        norm = self._compile_if_packed(self.apply_gradients)(total, loss_scale)
        if self.devices.strategy.num_replicas_in_sync > 1:
            # Each replica has updated its batch-norm statistics from its own batch only.
            statistics = self._get_statistics()
            means = _all_reduce("MEAN", [statistic.value for statistic in statistics])
            for statistic, mean in zip(statistics, means, strict=True):
                statistic.assign(mean)
        return tf.concat([scalars[:2], [norm], scalars[2:]], axis=0)

    def _average_on_replica(self, rate: tf.Tensor) -> None:
        averages, weights = map(self._get_mutable_weights, (self.averaged_network, self.network))
        for average, weight in zip(averages, weights, strict=True):
            average.assign((1 - rate) * average.value + rate * weight.value)


def compute_gradients(network: Backbone, batch: Batch, loss_scale: tf.Tensor | float) -> AccumulatedGradients:
    """The forward and backward pass on one replica."""
    with tf.GradientTape() as tape:
        loss, label_count = compute_loss(network, batch, training=True)
        scaled_loss = loss * loss_scale
    weights = [weight.value for weight in network.trainable_weights]
    gradients = tape.gradient(scaled_loss, weights, unconnected_gradients=tf.UnconnectedGradients.ZERO)
    return AccumulatedGradients([tf.convert_to_tensor(gradient) for gradient in gradients], loss, label_count)


def get_max_micro_batch_tokens(settings: TrainingConfig, devices: Devices) -> float:
    """Per worker. A micro-batch costs one addition of the gradients, which is cheap with LoRA, so it is smaller."""
    return settings.tokens_at_once * devices.local_replica_count / (2 if settings.lora_rank else 1) or math.inf


def _compute_distributed_loss(network: Backbone, batch: Batch) -> tf.Tensor:
    """Returns the summed loss and the number of labels, over all replicas."""
    context = tf.distribute.get_replica_context()
    batch = shard_batch(batch, context.replica_id_in_sync_group, context.num_replicas_in_sync)
    return context.all_reduce("SUM", tf.stack(compute_loss(network, batch, training=False)))


def _all_reduce(reduction: str, values: list[tf.Tensor]) -> list[tf.Tensor]:
    # A tf.function's arguments have no device, and a collective op needs one.
    placed = [tf.identity(value) for value in values]
    return tf.distribute.get_replica_context().all_reduce(reduction, placed) if placed else []
