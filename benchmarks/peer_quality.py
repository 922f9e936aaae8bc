"""Trains OpenNMT-py's 2 x 256 LSTM on our tokens for --minutes, and prints its test bits per character."""

import math
import tempfile
from pathlib import Path

from benchmarks.peers.opennmt import OpenNmt
from schemas.support import cli
from trainer.inference.likelihood import compute_bits_per_character
from trainer.jobs.shards import Shards
from trainer.models.input_feeding_lstm import InputFeedingLstmConfig

_MODEL_CONFIG = InputFeedingLstmConfig(embedding_size=256, layers=2, units=256, dropout=0.1)


def main() -> None:
    parser = cli.ArgumentParser("python -m benchmarks.peer_quality", __doc__)
    parser.add_argument("shards")
    parser.add_argument("--peer", required=True, metavar="PYTHON", help="the Python executable that has OpenNMT-py")
    parser.add_argument("--minutes", type=float, default=20.0)
    flags = parser.parse_args()

    shards = Shards.open(flags.shards)
    test_pairs = shards.read_first_pairs("test", shards.manifest.counts["test"].pairs)
    with tempfile.TemporaryDirectory() as temp_dir:
        result = OpenNmt(flags.peer, Path(temp_dir), shards, _MODEL_CONFIG).train_and_score(flags.minutes, test_pairs)
    bits = compute_bits_per_character(result["loss"], map(bytes.decode, test_pairs.response.numpy()))
    print(
        f"OpenNMT-py after {flags.minutes:g} minutes and {result['steps']:,} steps, on {result['labels']:,} labels: "
        f"perplexity {math.exp(result['loss'] / result['labels']):.1f}, "
        f"{bits:.3f} bits per character"
    )


if __name__ == "__main__":
    cli.run_command(main)
