"""Times training against a peer on the same pairs and tokens.

    python -m benchmarks.training SHARDS --peer PEERS/bin/python

Shards for a pretrained model time its preset against the transformers library, from the same weights. The two
alternate on each batch, so load affects both equally. Other shards time the 2 x 500 LSTM against OpenNMT-py.
"""

import argparse
import itertools
import math
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.peers import transformers_training
from benchmarks.peers.opennmt import OpenNmt
from schemas.formats.trainer_state import DataPosition
from schemas.text.glimpse import Glimpses
from trainer.config import Config
from trainer.jobs.shards import Shards
from trainer.models import pretrained
from trainer.models.builder import get_preset_config
from trainer.models.registry import get_model_spec
from trainer.training.devices import initialize_devices, resolve_precision
from trainer.training.input import TrainingInput
from trainer.training.train_step import TrainStep

WARM_UP_STEPS = 3
_LATE_STEP = 1000  # late enough that weight averaging runs at its steady-state interval


def run_glimpse_steps(
    shards: Shards, config: Config, precision: str, steps: int
) -> Iterator[tuple[Glimpses, int, float, float]]:
    """Yields each batch with its label count, its mean loss and its seconds, including the input pipeline's."""
    train_step = TrainStep(config, shards.vocabulary.size, initialize_devices(cpu_only=True), precision)
    if name := config.training.pretrained:
        pretrained.load_weights(
            pretrained.get_model_repository(name, shards.vocabulary), train_step.network, shards.vocabulary
        )
    # Without `pretrained`, the input is pairs, which the peer can read too. `benchmarks.conversations` times trees.
    batches = TrainingInput(shards, config.with_training(pretrained="")).iterate_batches(DataPosition())
    for step in range(_LATE_STEP, _LATE_STEP + WARM_UP_STEPS + steps):
        start = time.perf_counter()
        batch, _ = next(batches)
        metrics = train_step.run_step([batch], step)
        yield batch, metrics.label_count, metrics.loss / metrics.label_count, time.perf_counter() - start


def compare_with_transformers(shards: Shards, peer: str, precision: str, steps: int) -> None:
    config = pretrained.resolve_pretrained_config(
        get_preset_config(get_model_spec(shards.vocabulary).preset), shards.vocabulary, None
    )
    with transformers_training.start_peer(peer, config, shards.vocabulary, precision) as update:
        rows = [
            (len(batch.labels), loss, seconds, *update(batch))
            for batch, _, loss, seconds in run_glimpse_steps(shards, config, precision, steps)
        ]
    pair_count, _, glimpse_seconds, _, peer_seconds = np.sum(rows[WARM_UP_STEPS:], axis=0)
    if not math.isclose(rows[0][1], rows[0][3], rel_tol=0.01):
        sys.exit(f"the first losses differ: {rows[0][1]:.3f} in Glimpse, {rows[0][3]:.3f} in transformers")
    rate, peer_rate = pair_count / glimpse_seconds, pair_count / peer_seconds
    print(f"{precision}: {rate:.1f} pairs/s, {rate / peer_rate:.2f} times transformers' {peer_rate:.1f}")


def compare_with_opennmt(shards: Shards, peer: str, precision: str, steps: int) -> None:
    """The peer, which has only float32 on a CPU, runs before and after us."""
    config = get_preset_config("lstm_word")

    def run_peer() -> list[tuple[float, float]]:
        with tempfile.TemporaryDirectory() as directory:
            return OpenNmt(peer, Path(directory), shards, config.network).train(steps // 2 + 5, 5, pairs=50_000)[1:]

    before = run_peer()
    timed = itertools.islice(run_glimpse_steps(shards, config, precision, steps), WARM_UP_STEPS, None)
    rate, peer_rate = (
        np.divide(*np.sum(reports, axis=0))
        for reports in ([(labels, seconds) for _, labels, _, seconds in timed], before + run_peer())
    )
    print(f"{precision}: {rate:,.0f} target tokens/s, {rate / peer_rate:.2f} times OpenNMT-py's {peer_rate:,.0f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("shards")
    parser.add_argument("--peer", required=True)
    parser.add_argument("--precision", default="auto", choices=("auto", "float32", "mixed_bfloat16"))
    parser.add_argument("--steps", type=int, default=100, help="100 is one whole window of our batches")
    flags = parser.parse_args()

    shards = Shards.open(flags.shards)
    compare = compare_with_transformers if shards.vocabulary.pretrained else compare_with_opennmt
    compare(shards, flags.peer, resolve_precision(flags.precision), flags.steps)


if __name__ == "__main__":
    main()
