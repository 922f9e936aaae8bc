"""One training step on a fixed global batch, on whatever devices there are: `one_step.py OUTPUT LOGICAL_CPUS`."""

import sys

import numpy as np
import tensorflow as tf

from schemas.text import glimpse
from tests.trainer.factories import get_step_metrics, make_toy_config, pad_sequences
from trainer.training.batches import select_rows
from trainer.training.devices import initialize_devices
from trainer.training.packing import PackingLayout
from trainer.training.train_step import TrainStep


def run_one_step(devices):
    """Returns named arrays, each with one entry a local replica."""
    prompts, responses = (
        pad_sequences([4, 5, 6], [7], [8, 9], [5]),
        pad_sequences([5, 6, 7, 8, 9], [4], [10, 11], [6, 6, 6]),
    )
    batch, _ = glimpse.split_pairs(prompts, responses, 0)
    # The workers' batches differ in rows and in labels.
    local_batch = select_rows(batch, tf.constant([[0, 2, 3], [1]][devices.rank])) if devices.world_size > 1 else batch
    results = {}
    for preset, settings, layout in [
        ("gnmt", ["layers=2", "dropout=0", "clip_norm=0.1"], None),
        ("bytenet", ["blocks_per_stack=1"], None),
        ("llama", ["layers=1"], PackingLayout(2, (8, 8))),
    ]:
        train_step = TrainStep(make_toy_config(preset, "averaging=0.5", *settings), 12, devices, "float32", layout)
        metrics = train_step.run_step([local_batch], 1)
        scalars = [*get_step_metrics(metrics), train_step.compute_total_loss([batch])]
        results[f"{preset}/metrics"] = [scalars] * devices.local_replica_count
        for group, variables in train_step.checkpoint_groups.items():
            for variable in variables:
                copies = devices.strategy.experimental_local_results(variable.value)
                results[f"{preset}/{group}/{variable.path}"] = [copy.numpy() for copy in copies]
    return results


if __name__ == "__main__":
    (cpu,) = tf.config.list_physical_devices("CPU")
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * int(sys.argv[2]))
    np.savez(sys.argv[1], **run_one_step(initialize_devices(cpu_only=True)))
