"""Converts the votes in pair directories to `prompt`, `chosen` and `rejected` messages, for DPO and reward models."""

from collections.abc import Sequence

from pipelines import api
from pipelines.io_flags import BEAM_HELP, add_io_flags
from pipelines.ranking.settings import PreferenceSettings
from schemas.support import cli, settings
from schemas.support.terminal import escape_line


def main(argv: Sequence[str] | None = None) -> None:
    parser = cli.ArgumentParser("python -m pipelines.preferences", __doc__, epilog=BEAM_HELP)
    add_io_flags(parser, "preferences")
    settings.add_flags(parser, PreferenceSettings, "votes")
    flags, beam_flags = parser.parse_known_args(argv)

    if summary := api.write_preferences(beam_flags=beam_flags, **vars(flags)):
        line_count = sum(summary.splits.values())
        split_counts = ", ".join(f"{count:,} {split}" for split, count in summary.splits.items())
        print(
            f"Wrote {line_count:,} preferences ({split_counts}) to {escape_line(flags.output)}, "
            f"from {summary.pair_count:,} pairs."
        )
        for reason, count in summary.skipped.items():
            print(f"{count:>12,}  {reason}")
        print(f"The chosen response is the longer one in {summary.longer_chosen_count / line_count:.0%} of them.")


if __name__ == "__main__":
    cli.run_command(main)
