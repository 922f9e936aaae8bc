"""Fine-tunes a chat model for one epoch with Glimpse and then with TRL, and compares speed, memory and validation loss.

    python -m benchmarks.conversations SHARDS --peer PEERS/bin/python [--precision float32] [--lora_rank 16]

TRL gets the same token ids, with one conversation for each root-to-leaf path of a thread. Both supervise each response
once, and take about the same number of steps. Throughput excludes the first step, validation and checkpoints.
"""

import argparse
import json
import math
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.mining import measure_command
from schemas.support.tensorflow_import import import_tensorflow
from trainer import api

type Conversation = dict[str, list[int]]  # TRL's `input_ids` and `assistant_masks`

_LEARNING_RATE, _LORA_LEARNING_RATE, _WARMUP_STEPS = 2e-4, 1e-3, 3
_PEER_MICRO_BATCH_TOKENS = 1024  # like the preset's tokens_at_once


def merge_paths(examples: list[Conversation]) -> list[Conversation]:
    """Merges each example into the first one that continues it."""
    paths: list[Conversation] = []
    for example in sorted(examples, key=lambda example: example["input_ids"]):
        length = len(paths[-1]["input_ids"]) if paths else 0
        if paths and paths[-1]["input_ids"] == example["input_ids"][:length]:
            masks = paths.pop()["assistant_masks"] + example["assistant_masks"][length:]
            example = example | {"assistant_masks": masks}
        paths.append(example)
    return paths


def create_peer_task(flags: argparse.Namespace, learning_rate: float) -> dict:
    import_tensorflow()
    from schemas.text.special_tokens import EOS_ID, PAD_ID
    from trainer.jobs.shards import Shards

    shards = Shards.open(flags.shards)
    tokenizer = shards.vocabulary.byte_level
    hf_token_ids, header_end = np.array(tokenizer.hf_token_ids), tokenizer.start_id

    def read_examples(split: str, count: int) -> list[Conversation]:
        pairs, examples = shards.read_first_pairs(split, count), []
        for prompt, response in zip(pairs.prompt_ids.numpy(), pairs.response_ids.numpy(), strict=True):
            prompt, labels = [*prompt[prompt != PAD_ID], header_end], [*response[response != PAD_ID], EOS_ID]
            masks = [0] * len(prompt) + [1] * len(labels)
            examples.append({"input_ids": hf_token_ids[prompt + labels].tolist(), "assistant_masks": masks})
        return examples

    pair_count = shards.manifest.counts["train"].pairs
    paths = merge_paths(read_examples("train", pair_count))
    paths_per_step = len(paths) * flags.batch_size / pair_count
    mean_length = np.mean([len(path["input_ids"]) for path in paths])
    accumulation_steps = math.ceil(paths_per_step * mean_length / _PEER_MICRO_BATCH_TOKENS)
    micro_batch_size = max(round(paths_per_step / accumulation_steps), 1)
    return {
        "model": shards.vocabulary.pretrained,
        "lora_rank": flags.lora_rank,
        "train": paths,
        "validation": read_examples("validation", flags.validation_pairs),
        "arguments": {
            "per_device_train_batch_size": micro_batch_size,
            "gradient_accumulation_steps": round(paths_per_step / micro_batch_size),
            "learning_rate": learning_rate,
            "warmup_steps": _WARMUP_STEPS,
            "bf16": flags.precision == "mixed_bfloat16",
        },
    }


def train_with_glimpse(flags: argparse.Namespace, learning_rate: float) -> None:
    """Runs in a child process, and writes the same report as the peer."""
    import_tensorflow()
    from trainer.training.train_step import StepMetrics, TrainStep

    run_step, steps = TrainStep.run_step, []

    def run_timed_step(*arguments: object) -> StepMetrics:
        start, metrics = time.time(), run_step(*arguments)
        steps.append({"start": start, "label_count": metrics.label_count, "end": time.time()})
        return metrics

    TrainStep.run_step = run_timed_step
    settings = {name: vars(flags)[name] for name in ("precision", "lora_rank", "batch_size", "validation_pairs")}
    settings |= {"learning_rate": learning_rate, "warmup_steps": _WARMUP_STEPS, "sample_replies": 0}
    job = api.train(flags.shards, flags.child_directory / "job", epochs=1, **settings)
    report = {"steps": steps, "validation_loss": job.progress.validations[-1].loss}
    (flags.child_directory / "report.json").write_text(json.dumps(report))


def measure_trainer(name: str, command: list[str], directory: Path) -> float:
    """Prints one row of the table, and returns the supervised tokens per second."""
    start, usage = time.time(), measure_command(command)
    report = json.loads((directory / "report.json").read_text())
    first_step, *steps = report["steps"]
    rate = sum(step["label_count"] for step in steps) / sum(step["end"] - step["start"] for step in steps)
    label_count = sum(step["label_count"] for step in report["steps"])
    print(
        f"| {name} | {len(report['steps'])} | {label_count:,} | {rate:.1f} | {report['validation_loss']:.3f} "
        f"| {usage['peak_rss_mb'] / 1000:.1f} | {first_step['end'] - start:.0f} |",
        flush=True,
    )
    return rate


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("shards")
    parser.add_argument("--peer", required=True)
    parser.add_argument("--precision", default="mixed_bfloat16", choices=("float32", "mixed_bfloat16"))
    parser.add_argument("--lora_rank", type=int, default=0)
    parser.add_argument("--batch_size", type=int, default=32, help="responses per step")
    parser.add_argument("--validation_pairs", type=int, default=50)
    parser.add_argument("--child_directory", type=Path, help=argparse.SUPPRESS)
    flags = parser.parse_args()
    learning_rate = _LORA_LEARNING_RATE if flags.lora_rank else _LEARNING_RATE
    if flags.child_directory:
        train_with_glimpse(flags, learning_rate)
        return

    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        (directory / "task.json").write_text(json.dumps(create_peer_task(flags, learning_rate)))
        print("| Trainer | Steps | Supervised tokens | Per second | Validation loss | Peak GB | First step, s |")
        command = [sys.executable, "-m", "benchmarks.conversations", *sys.argv[1:], f"--child_directory={name}"]
        rate = measure_trainer("Glimpse", command, directory)
        peer_script = str(Path(__file__).with_name("peers") / "sft_in_trl.py")
        peer_rate = measure_trainer("TRL", [flags.peer, peer_script, name], directory)
    print(f"Glimpse trains {rate / peer_rate:.2f} times as many supervised tokens per second")


if __name__ == "__main__":
    main()
