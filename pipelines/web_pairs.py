"""Mines pairs from HTML, WARC and WET files: interviews, transcripts, plays, and schema.org questions and forums."""

from collections.abc import Sequence

from pipelines.mining.command import run_mining_command
from schemas.support import cli


def main(argv: Sequence[str] | None = None) -> None:
    run_mining_command("web", "python -m pipelines.web_pairs", __doc__, argv)


if __name__ == "__main__":
    cli.run_command(main)
