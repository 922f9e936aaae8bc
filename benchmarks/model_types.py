"""Measures the time and peak memory that pretrained models need for LoRA fine-tuning and for a reply.

    python -m benchmarks.model_types smollm2-360m flan-t5-small random-qwen3-0.6b --peer PYTHON

Fine-tuning is one step at rank 16 on a random example of --tokens tokens, half of which are labels. The reply uses the
default method, and stops after 32 tokens. Each runs in its own process, and its second repetition is timed.
A "random-NAME" model is as in benchmarks.llama, and needs --peer.
"""

import argparse
import multiprocessing
import resource
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from benchmarks.llama_peer import resolve_model_name
from schemas.support.tensorflow_import import import_tensorflow


def prepare_training_step(name: str, flags: argparse.Namespace) -> Callable[[], object]:
    import tensorflow as tf

    from schemas.records import TreeBatch
    from schemas.text import glimpse
    from schemas.text.special_tokens import FIRST_REGULAR_ID, PAD_ID
    from trainer.jobs.resolution import open_source
    from trainer.models import pretrained
    from trainer.training.devices import initialize_devices, resolve_precision
    from trainer.training.train_step import TrainStep

    source, length = open_source(name), flags.tokens
    config, precision = source.config.with_training(lora_rank=16), resolve_precision(flags.precision)
    train_step = TrainStep(config, source.vocabulary.size, initialize_devices(cpu_only=True), precision)
    pretrained.load_weights(source.base_repository, train_step.network, source.vocabulary)
    token_ids = tf.random.stateless_uniform([1, length], [0, 0], FIRST_REGULAR_ID, 10_000, tf.int32)
    if source.is_decoder_only:
        labels = tf.where(tf.range(length) < length // 2, PAD_ID, token_ids)
        batch = TreeBatch(token_ids, tf.range(length, 0, -1)[None], labels)
    else:
        batch, _ = glimpse.split_pairs(*tf.split(token_ids, 2, axis=1), 0)
    return lambda: train_step.run_step([batch], 1).loss


def prepare_reply(name: str, flags: argparse.Namespace) -> Callable[[], object]:
    import trainer

    model = trainer.load(name)
    return lambda: model.reply("Explain in detail how to brew green tea.", seed=0, max_tokens=32)


def measure_task(prepare_task: Callable[..., Callable[[], object]], name: str, flags: argparse.Namespace) -> str:
    import_tensorflow()
    run_task = prepare_task(name, flags)
    run_task()
    start_time = time.perf_counter()
    run_task()
    peak_gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    return f"{time.perf_counter() - start_time:.1f} s, {peak_gigabytes:.1f} GB"


def main() -> None:
    tasks = {"train": prepare_training_step, "reply": prepare_reply}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", metavar="MODEL")
    parser.add_argument("--tasks", nargs="+", choices=tasks, default=list(tasks))
    parser.add_argument("--tokens", type=int, default=512)
    parser.add_argument("--precision", choices=("auto", "float32", "mixed_bfloat16"), default="auto")
    parser.add_argument("--peer", metavar="PYTHON", help="the Python interpreter of the environment with PyTorch")
    flags = parser.parse_args()
    for name in flags.models:
        with tempfile.TemporaryDirectory() as work_dir:
            source = resolve_model_name(name, flags.peer, Path(work_dir))
            for task_name in flags.tasks:
                with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
                    result = executor.submit(measure_task, tasks[task_name], source, flags).result()
                print(f"{name}, {task_name}: {result}", flush=True)


if __name__ == "__main__":
    main()
