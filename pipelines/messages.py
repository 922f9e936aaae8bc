"""Converts pair directories to chat `messages` in JSON Lines, one file per split, for other fine-tuning tools."""

from collections.abc import Sequence

from pipelines import api
from pipelines.io_flags import add_io_flags
from schemas.support import cli
from schemas.support.terminal import escape_line, print_note


def main(argv: Sequence[str] | None = None) -> None:
    parser = cli.ArgumentParser("python -m pipelines.messages", __doc__)
    add_io_flags(parser, "messages")
    parser.add_argument(
        "--whole_conversations", action="store_true", help="write one line per root-to-leaf path, instead of per pair"
    )
    flags = parser.parse_args(argv)

    summary = api.write_messages(**vars(flags))
    split_counts = ", ".join(f"{count:,} {split}" for split, count in summary.splits.items())
    print(f"Wrote {sum(summary.splits.values()):,} conversations ({split_counts}) to {escape_line(flags.output)}.")
    for reason, count in summary.skipped.items():
        print(f"{count:>12,}  {reason}")
    if summary.zero_weight_count:
        print_note(f'{summary.zero_weight_count:,} assistant message(s) have "weight": 0; exclude them from the loss')


if __name__ == "__main__":
    cli.run_command(main)
