"""Makes prompt-response pairs from your own tables of conversations: CSV, TSV, JSON, JSON Lines, Parquet or .xlsx."""

from collections.abc import Sequence

from pipelines.mining.command import run_mining_command
from schemas.support import cli


def main(argv: Sequence[str] | None = None) -> None:
    run_mining_command("table", "python -m pipelines.table_pairs", __doc__, argv)


if __name__ == "__main__":
    cli.run_command(main)
