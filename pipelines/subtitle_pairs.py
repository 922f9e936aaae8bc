"""Mines pairs from subtitle files or archives: .srt, .vtt, .ass, and OPUS OpenSubtitles as XML or plain text."""

from collections.abc import Sequence

from pipelines.mining.command import run_mining_command
from schemas.support import cli


def main(argv: Sequence[str] | None = None) -> None:
    run_mining_command("subtitles", "python -m pipelines.subtitle_pairs", __doc__, argv)


if __name__ == "__main__":
    cli.run_command(main)
