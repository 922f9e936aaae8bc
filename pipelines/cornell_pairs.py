"""Mines prompt-response pairs from the Cornell Movie-Dialogs Corpus, as a zip or a directory."""

from collections.abc import Sequence

from pipelines.mining.command import run_mining_command
from schemas.support import cli


def main(argv: Sequence[str] | None = None) -> None:
    run_mining_command("cornell", "python -m pipelines.cornell_pairs", __doc__, argv)


if __name__ == "__main__":
    cli.run_command(main)
