"""Trains a response model on shards. The same command resumes from the last checkpoint."""

import os
import signal
import sys
from collections.abc import Sequence

from schemas.support import cli, settings
from schemas.support.terminal import escape_line
from trainer import api
from trainer.training.config_file import resolve_arguments
from trainer.training.settings import TrainingArguments, TrainingInterrupted, WorkerLostError

# Vertex AI retries a job only after the exit statuses of SIGABRT and SIGSEGV.
_RETRYABLE_EXIT_STATUS = 128 + signal.SIGABRT


def main(argv: Sequence[str] | None = None) -> None:
    parser = cli.ArgumentParser("python -m trainer.task", __doc__)
    parser.add_argument("--data", metavar="SHARDS", help="the output of pipelines.glimpse_shards (required)")
    parser.add_argument("--job_dir", metavar="DIR", help="for checkpoints and logs (required)")
    settings.add_flags(parser, TrainingArguments, "training")
    flags = vars(parser.parse_args(argv))

    try:
        job = api.train(**flags)
    except TrainingInterrupted:
        sys.exit(_RETRYABLE_EXIT_STATUS if os.environ.get("AIP_CHECKPOINT_DIR") else 128 + signal.SIGTERM)
    except WorkerLostError as error:
        print(f"error: {escape_line(str(error))}", file=sys.stderr)
        sys.exit(_RETRYABLE_EXIT_STATUS)
    from trainer.training.devices import get_rank_and_world_size

    if os.environ.get("AIP_MODEL_DIR") and get_rank_and_world_size()[0] == 0:
        random_prompts = resolve_arguments(flags)[2].random_prompts
        pool_flags = ["--random_prompts", random_prompts] if random_prompts else []
        # Replace this process, because its cluster would report the workers that have exited as crashed.
        os.execv(sys.executable, [sys.executable, "-m", "trainer.export", "--job_dir", job.directory, *pool_flags])


if __name__ == "__main__":
    cli.run_command(main)
