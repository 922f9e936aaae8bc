"""Trains `small` on glimpses and on whole responses, with the same number of labels per step, and compares the two.

    python -m benchmarks.glimpses SHARDS --output DIR

A glimpse step is slower, so the plain model is evaluated twice: at equal steps and at equal training time. Rerunning
the command resumes it.
"""

import itertools
import shutil
from pathlib import Path

import numpy as np
import tensorflow as tf

import trainer
from benchmarks.steps import Step
from schemas.records import PairBatch
from schemas.support import cli
from schemas.text import glimpse
from schemas.text.special_tokens import BOS_ID, PAD_ID
from trainer.jobs.job import Job
from trainer.jobs.shards import Shards
from trainer.models.builder import get_preset_config
from trainer.models.conditional import compute_label_losses
from trainer.training.devices import initialize_devices
from trainer.training.train_step import TrainStep

_GLIMPSE_BATCH_SIZE = 96
_POSITION_BOUNDARIES = (0, 10, 20, 40, 80, 160, 1 << 20)
_SCORING_BATCH_SIZE = 8
_MEMORY_LABEL_COUNT, _MEMORY_PROMPT_LENGTH, _MEMORY_RESPONSE_LENGTHS = 960, 64, (10, 60, 240, 960)


def train_jobs(shards: Path, output_dir: Path, seed: int, minutes: float) -> dict[str, Path]:
    """Returns the three job directories, keyed by table label."""
    counts = Shards.open(str(shards)).manifest.counts["train"]
    glimpse_dir, equal_steps_dir, equal_time_dir = (
        output_dir / f"{name}_{seed}" for name in ("glimpses", "by_steps", "by_minutes")
    )

    def run_job(job_dir: Path, limit: tuple[str, float], *overrides: str) -> None:
        common_overrides = f"seed={seed}", "validation_steps=500"
        Step(
            job_dir,
            "trainer.task",
            ("--data", shards, "--job_dir", job_dir, *limit, "--set", *common_overrides, *overrides),
        ).run()

    plain_overrides = "glimpses=false", f"batch_size={round(_GLIMPSE_BATCH_SIZE * counts.pairs / counts.glimpses)}"
    run_job(glimpse_dir, ("--max_minutes", minutes), "glimpses=true", f"batch_size={_GLIMPSE_BATCH_SIZE}")
    run_job(equal_steps_dir, ("--max_steps", Job.open(str(glimpse_dir)).progress.step), *plain_overrides)
    if not equal_time_dir.exists():
        shutil.copytree(equal_steps_dir, equal_time_dir)
    run_job(equal_time_dir, ("--max_minutes", minutes), *plain_overrides)
    return {"K = 10": glimpse_dir, "Plain, as many steps": equal_steps_dir, "Plain, as many minutes": equal_time_dir}


def compute_token_losses(job_dir: Path, pairs: PairBatch) -> np.ndarray:
    """Returns the loss of each response token in order, using the job's best checkpoint."""
    model = trainer.load(job_dir).context.model

    @tf.function(input_signature=[tf.TensorSpec([None, None], tf.int32)] * 2)
    def compute_batch_losses(prompts: tf.Tensor, responses: tf.Tensor) -> tf.Tensor:
        (source, tokens, labels), _ = glimpse.split_pairs(prompts, responses, model.glimpse_length)
        return compute_label_losses(model.network, model.network.compute_hidden_states(source, tokens), labels)[
            labels != PAD_ID
        ]

    batches = tf.data.Dataset.from_tensor_slices((pairs.prompt_ids, pairs.response_ids)).batch(_SCORING_BATCH_SIZE)
    return np.concatenate([compute_batch_losses(*batch) for batch in batches])


def print_losses(shards: Shards, jobs: dict[int, dict[str, Path]]) -> None:
    pairs = shards.read_first_pairs("test", shards.manifest.counts["test"].pairs)
    order = np.argsort(lengths := glimpse.count_tokens(pairs.response_ids).numpy() + 1)
    pairs = PairBatch(*(tf.gather(column, order) for column in pairs))
    positions = np.concatenate([np.arange(length) for length in lengths[order]])
    position_masks = [
        (start <= positions) & (positions < end) for start, end in itertools.pairwise(_POSITION_BOUNDARIES)
    ]
    position_masks = [mask for mask in position_masks if mask.any()]
    column_names = [f"{positions[mask].min() + 1} to {positions[mask].max() + 1}" for mask in position_masks]
    _print_header("Model", "Seed", "Steps", "All", *column_names)
    _print_row("Labels", "", "", len(positions), *(mask.sum() for mask in position_masks))
    for seed, job_dirs in jobs.items():
        for name, job_dir in job_dirs.items():
            losses, steps = compute_token_losses(job_dir, pairs), Job.open(str(job_dir)).progress.step
            _print_row(name, seed, steps, *(f"{losses[mask].mean():.2f}" for mask in (positions >= 0, *position_masks)))


def print_memory(vocabulary_size: int) -> None:
    """Prints the peak memory of one training step in MB, excluding weights and optimizer state."""
    models = {
        "Plain": (get_preset_config("small").apply_overrides(["glimpses=false"]), 0),
        "K = 10": (get_preset_config("small").apply_overrides(["glimpses=true"]), 10),
        "Target-side attention": (
            get_preset_config("lstm_target_attention").apply_overrides(["layers=2", "units=256", "embedding_size=256"]),
            0,
        ),
    }
    _print_header("MB per step, by response length", *_MEMORY_RESPONSE_LENGTHS)
    for name, (config, glimpse_length) in models.items():
        train_step, peak_megabytes = (
            TrainStep(config, vocabulary_size, initialize_devices(cpu_only=True), "float32"),
            [],
        )
        for length in _MEMORY_RESPONSE_LENGTHS:
            token_ids = (
                tf.fill([_MEMORY_LABEL_COUNT // length, width], BOS_ID + 1)
                for width in (_MEMORY_PROMPT_LENGTH, length - 1)
            )
            batch, _ = glimpse.split_pairs(*token_ids, glimpse_length)
            tf.config.experimental.reset_memory_stats("CPU:0")
            train_step.run_step([batch], 1)
            usage = tf.config.experimental.get_memory_info("CPU:0")
            peak_megabytes.append(round((usage["peak"] - usage["current"]) / 1e6))
        _print_row(name, *peak_megabytes)


def _print_header(*cells: object) -> None:
    print()
    _print_row(*cells)
    _print_row(*["---"] * len(cells))


def _print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def main() -> None:
    parser = cli.ArgumentParser("python -m benchmarks.glimpses", __doc__)
    parser.add_argument("shards", type=Path)
    parser.add_argument("--output", required=True, type=Path, metavar="DIR")
    parser.add_argument("--minutes", type=int, default=15, help="training time per model")
    parser.add_argument("--seeds", type=int, default=2)
    flags = parser.parse_args()
    shards = Shards.open(str(flags.shards))
    print_losses(
        shards, {seed: train_jobs(flags.shards, flags.output, seed, flags.minutes) for seed in range(flags.seeds)}
    )
    print_memory(shards.vocabulary.size)


if __name__ == "__main__":
    cli.run_command(main)
