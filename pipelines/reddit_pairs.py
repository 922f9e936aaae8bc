"""Mines prompt-response pairs from Reddit dumps: monthly or by subreddit, comments and submissions, as downloaded."""

from collections.abc import Sequence

from pipelines.mining.command import run_mining_command
from schemas.support import cli


def main(argv: Sequence[str] | None = None) -> None:
    run_mining_command("reddit", "python -m pipelines.reddit_pairs", __doc__, argv)


if __name__ == "__main__":
    cli.run_command(main)
