"""Times `glimpse_shards` against a baseline from the same run: only tokenizing the same text with SentencePiece.

    python -m benchmarks.shards PAIRS [flags for glimpse_shards]

PAIRS is a pair directory. Startup time is the command's CPU time on 100 of its pairs. Vocabulary time is the CPU time
of sampling the pairs and training the vocabulary. Both are subtracted before dividing by the baseline.
"""

import argparse
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import msgspec
import pyarrow.parquet as pq
import sentencepiece

from benchmarks.mining import measure_command
from pipelines.shards import sampling
from pipelines.shards.inputs import PairDirectory, read_text
from pipelines.shards.options import ShardOptions
from schemas.formats import pair
from schemas.support import tensorflow_import
from schemas.text.vocabulary import Vocabulary


def run_job(pairs: str, output: Path, flags: Sequence[str]) -> dict[str, float]:
    command = [sys.executable, "-m", "pipelines.glimpse_shards", "--input", pairs, "--output", str(output)]
    return measure_command([*command, *flags])


def write_tiny_copy(directory: PairDirectory, path: Path) -> str:
    name = pair.format_file_name("train", 0)
    rows = pq.read_table(directory.get_files("train")[0].path)[:100]
    report = msgspec.structs.replace(
        directory.report, files=[name], splits={"train": len(rows), "validation": 0, "test": 0}
    )
    pq.write_table(rows, path / name)
    (path / pair.REPORT_FILE).write_bytes(report.to_json())
    return str(path)


def time_vocabulary_training(directory: PairDirectory) -> tuple[Vocabulary, float]:
    tensorflow_import.import_tensorflow()
    from schemas.text.vocabulary_training import train_vocabulary

    start_time = time.process_time()
    config = ShardOptions().resolve_config(None)
    texts = sampling.sample_pairs([directory], config).get_unique_texts()
    vocabulary = train_vocabulary(texts, config.unit, config.vocabulary_size)
    return vocabulary, time.process_time() - start_time


def time_baseline(directory: PairDirectory, vocabulary: Vocabulary) -> float:
    """Times only the encoder calls, excluding file reads and conversion to Python strings."""
    encoder = sentencepiece.SentencePieceProcessor(model_proto=vocabulary.sentencepiece_model)
    seconds = 0.0
    for file in directory.files:
        for pairs in read_text(file):
            texts = [*pairs["prompt"].to_pylist(), *pairs["response"].to_pylist()]
            start_time = time.process_time()
            encoder.encode(texts, num_threads=1)
            seconds += time.process_time() - start_time
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("pairs")
    flags, job_flags = parser.parse_known_args()
    directory = PairDirectory.open(flags.pairs)
    with tempfile.TemporaryDirectory() as temp_directory:
        scratch_directory = Path(temp_directory)
        startup_seconds = run_job(write_tiny_copy(directory, scratch_directory), scratch_directory / "tiny", job_flags)[
            "cpu_seconds"
        ]
        metrics = run_job(directory.path, scratch_directory / "full", job_flags)
        metrics["output_mb"] = sum(file.stat().st_size for file in (scratch_directory / "full").iterdir()) / 1e6
    vocabulary, vocabulary_seconds = time_vocabulary_training(directory)
    baseline_seconds = time_baseline(directory, vocabulary)
    metrics |= {
        "startup_seconds": startup_seconds,
        "vocabulary_seconds": vocabulary_seconds,
        "baseline_seconds": baseline_seconds,
        "net_ratio": (metrics["cpu_seconds"] - startup_seconds - vocabulary_seconds) / baseline_seconds,
        "total_ratio": metrics["cpu_seconds"] / baseline_seconds,
    }
    print(f"{directory.report.kept:,} pairs")
    for name, value in metrics.items():
        print(f"{name:>18} {value:8.2f}")


if __name__ == "__main__":
    main()
