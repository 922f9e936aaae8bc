"""Runs each architecture's XLA-compiled TensorFlow train step on JAX's runtime, so a GPU needs no TensorFlow.

    python -m benchmarks.gpu lower DIR [PRESET...]    needs TensorFlow, and writes a few MB
    python -m benchmarks.gpu run DIR [--peer]         needs JAX; --peer also needs PyTorch and transformers

It fails unless each preset's first losses match TensorFlow's on the CPU, and its loss then decreases.
"""

import argparse
import gc
import json
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.random_weights import generate_weight

DEFAULT_PRESETS = ("gnmt", "small", "lstm_target_attention", "lstm_word", "bytenet_gated", "t5", "llama")
_LOSS_TOLERANCE = 0.01  # relative, for a bfloat16 loss against float32
_LOSS_DELTA_TOLERANCE = 0.1  # relative, for one step's loss decrease, which can be below _LOSS_TOLERANCE


def load_train_step(program: bytes, metadata: dict[str, Any]) -> Callable[[], Any]:
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # leaves GPU memory for PyTorch
    import jax
    from jax.extend import backend

    jax.config.update("jax_enable_x64", True)  # The step counter and the seeds are int64.
    device = jax.devices()[0]
    executable = backend.get_backend().compile_and_load(program, [device], backend.get_compile_options(1, 1))
    inputs = [jax.device_put(generate_weight(*weight_spec), device) for weight_spec in metadata["variables"]]
    inputs[:0] = [jax.device_put(np.array(ids, np.int32), device) for ids in metadata["batch"]]

    def train_step() -> Any:
        outputs = executable.execute(inputs)
        for input_index, output_index in metadata["output_aliases"]:
            inputs[input_index] = outputs[output_index]
        return outputs[0]

    return train_step


def build_torch_train_step(metadata: dict[str, Any]) -> Callable[[], Any]:
    import torch
    from transformers import AutoConfig

    from benchmarks.peers import training_in_torch

    config = AutoConfig.for_model(**metadata["hf_config"])
    model = (
        training_in_torch.get_model_class(config).from_config(config).to("cuda" if torch.cuda.is_available() else "cpu")
    )
    train_step = training_in_torch.make_train_step(model, metadata["precision"], compiled=True)
    batch = {name: torch.tensor(ids, device=model.device) for name, ids in metadata["hf_batch"].items()}
    return lambda: train_step(batch)


def time_steps(train_step: Callable[[], Any], warmup_steps: int, steps: int) -> tuple[list[float], float]:
    """Returns the losses, and the milliseconds per step after the warmup. Reading a loss synchronizes the device."""
    losses = [float(train_step()) for _ in range(warmup_steps)]
    start = time.perf_counter()
    losses += map(float, [train_step() for _ in range(steps)])
    return losses, 1000 * (time.perf_counter() - start) / steps


def run_benchmark(directory: Path, steps: int, should_time_peer: bool) -> None:
    print("| Preset | Losses | On the CPU | Last | ms a step | Compiled PyTorch |\n|---|---|---|--:|--:|--:|")
    failed_presets = []
    for path in sorted(directory.glob("*.json")) or sys.exit(f"{directory} is empty: run the lower stage first"):
        metadata = json.loads(path.read_text())
        expected_losses = metadata["losses"]
        losses, step_ms = time_steps(
            load_train_step(path.with_suffix(".stablehlo").read_bytes(), metadata), len(expected_losses), steps
        )
        initial_losses, peer_step_ms = losses[: len(expected_losses)], ""
        if should_time_peer and "hf_config" in metadata:
            peer_step_ms = f"{time_steps(build_torch_train_step(metadata), len(expected_losses), steps)[1]:.1f}"
        loss_cells = (
            ", ".join(f"{loss:.3f}" for loss in values) for values in (initial_losses, expected_losses, losses[-1:])
        )
        print("|", " | ".join([path.stem, *loss_cells, f"{step_ms:.1f}", peer_step_ms]), "|", flush=True)
        deltas_match = np.allclose(np.diff(initial_losses), np.diff(expected_losses), rtol=_LOSS_DELTA_TOLERANCE)
        if not (
            np.allclose(initial_losses, expected_losses, rtol=_LOSS_TOLERANCE)
            and deltas_match
            and losses[-1] < losses[0]
        ):
            failed_presets.append(path.stem)

    import jax

    print(f"On {jax.devices()[0].device_kind}, with JAX {jax.__version__}")
    if failed_presets:
        sys.exit(f"The losses differ from the CPU's or do not decrease: {', '.join(failed_presets)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add_argument = parser.add_argument
    add_argument("stage", choices=("lower", "run"))
    add_argument("directory", type=Path)
    add_argument("presets", nargs="*", default=DEFAULT_PRESETS)
    add_argument("--batch", type=int, default=256)
    add_argument("--length", type=int, default=32)
    add_argument("--precision", default="mixed_bfloat16", choices=("mixed_bfloat16", "float32"))
    add_argument("--set", nargs="+", default=[], metavar="FIELD=VALUE")
    add_argument("--steps", type=int, default=20)
    add_argument("--peer", action="store_true")
    flags = parser.parse_args()
    if flags.stage == "run":
        run_benchmark(flags.directory, flags.steps, flags.peer)
        return

    from schemas.support import tensorflow_import

    tensorflow_import.import_tensorflow()
    from benchmarks import lowering

    flags.directory.mkdir(parents=True, exist_ok=True)
    for preset in flags.presets:
        program, metadata = lowering.lower_train_step(preset, flags.set, flags.batch, flags.length, flags.precision)
        (flags.directory / f"{preset}.stablehlo").write_bytes(program)
        (flags.directory / f"{preset}.json").write_text(json.dumps(metadata))
        gc.collect()  # Graphs and their variables form reference cycles.


if __name__ == "__main__":
    main()
