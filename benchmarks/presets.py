"""Trains each preset at its published size for a few steps, exports it and generates a response.

    python -m benchmarks.presets --subword SHARDS --word SHARDS --char SHARDS --pretrained SHARDS --llama SHARDS \\
        --output DIR [PRESET...]

Prints a Markdown table. The step time is the mean after the first step, which traces the graph.
"""

import argparse
import os
import re
import subprocess
import sys
from pathlib import Path

from trainer.models.builder import get_preset_config
from trainer.presets import PRESETS


def run_command(module: str, *arguments: object) -> tuple[str, float]:
    """Returns a command's output and its peak memory in GB."""
    process = subprocess.Popen([sys.executable, "-m", module, *map(str, arguments)], stdout=subprocess.PIPE, text=True)
    output = process.stdout.read()
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{module} failed:\n{output}")
    return output, usage.ru_maxrss / 2**20


def read_step_seconds(logs: Path) -> float:
    from tensorboard.backend.event_processing.event_file_loader import EventFileLoader

    events = (event for path in logs.iterdir() for event in EventFileLoader(str(path)).Load())
    values = [value for event in events for value in event.summary.value if value.tag == "train/seconds_per_step"]
    return memoryview(values[-1].tensor.tensor_content).cast("f")[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("presets", nargs="*", default=list(PRESETS))
    for flag in ("subword", "word", "char", "pretrained", "llama", "output"):
        parser.add_argument(f"--{flag}", required=True, type=Path)
    parser.add_argument("--steps", type=int, default=6)
    flags = parser.parse_args()

    print("| Preset | Parameters | Batch | Seconds a step | Peak memory, GB | Reply |\n|---|---|---|---|---|---|")
    for preset in flags.presets:
        config, job_dir, export_dir = (
            get_preset_config(preset),
            flags.output / preset,
            flags.output / f"{preset}_export",
        )
        shards = flags.pretrained if config.training.pretrained else getattr(flags, config.task.unit, flags.subword)
        shards = flags.llama if preset == "llama" else shards
        limit_flags = "--max_steps", flags.steps, "--set", "validation_pairs=16"
        log, peak_memory_gb = run_command(
            "trainer.task", "--data", shards, "--job_dir", job_dir, "--preset", preset, *limit_flags
        )
        run_command("trainer.export", "--job_dir", job_dir, "--output", export_dir, "--max_tokens", 10)
        reply, _ = run_command("trainer.chat", "--model", export_dir, "--seed", 0, "Where have you been?")
        parameter_count, seconds = re.search(r"([\d,]+) parameters", log)[1], read_step_seconds(job_dir / "logs")
        cells = (
            preset,
            parameter_count,
            config.training.batch_size,
            f"{seconds:.2f}",
            f"{peak_memory_gb:.1f}",
            reply.strip(),
        )
        print("|", " | ".join(map(str, cells)), "|", flush=True)


if __name__ == "__main__":
    main()
