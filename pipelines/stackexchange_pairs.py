"""Mines pairs from Stack Exchange dumps: a site's .7z, its extracted directory, or Posts.xml and Comments.xml."""

from collections.abc import Sequence

from pipelines.mining.command import run_mining_command
from schemas.support import cli


def main(argv: Sequence[str] | None = None) -> None:
    run_mining_command("stackexchange", "python -m pipelines.stackexchange_pairs", __doc__, argv)


if __name__ == "__main__":
    cli.run_command(main)
