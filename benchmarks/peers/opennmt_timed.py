"""Runs in the peers' environment: trains OpenNMT-py for a time, and prints its summed loss on the `valid` corpus.

opennmt_timed.py MINUTES -config FILE
"""

import itertools
import json
import sys
import time

from onmt.bin import train
from onmt.trainer import Trainer


def main() -> None:
    seconds, train_by_steps = 60 * float(sys.argv.pop(1)), Trainer.train

    def train_by_time(trainer: Trainer, train_iter, train_steps, valid_iter, **_) -> None:
        batches = iter(train_iter)
        next(batches)  # reads the corpus, which is not counted
        deadline = time.monotonic() + seconds
        timed_batches = itertools.takewhile(lambda _: time.monotonic() < deadline, batches)
        train_by_steps(trainer, timed_batches, train_steps=0, save_checkpoint_steps=0)
        statistics = trainer.validate(valid_iter, trainer.moving_average)
        result = {"steps": trainer.optim.training_step - 1, "loss": statistics.loss, "labels": statistics.n_words}
        print(json.dumps(result), file=sys.stderr)

    Trainer.train = train_by_time
    train.main()


if __name__ == "__main__":
    main()
