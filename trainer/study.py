"""Runs a blind study in which people rate the replies of two or more systems."""

from collections.abc import Sequence

from schemas.support import cli, settings
from trainer import api
from trainer.studies.settings import RatingServerConfig, StudyConfig


def main(argv: Sequence[str] | None = None) -> None:
    parser = cli.ArgumentParser("python -m trainer.study", __doc__)
    subparsers = parser.add_subparsers(required=True, metavar="prepare|rate|report")
    prepare_parser, rate_parser, report_parser = (
        subparsers.add_parser(name, help=description, description=description, prog=f"{parser.prog} {name}")
        for name, description in {
            "prepare": "collect each system's replies, and write a shuffled study and its key",
            "rate": "serve the rating page",
            "report": "join the ratings with the key, and write a report",
        }.items()
    )
    prepare_parser.add_argument("--output", required=True, metavar="DIR", help="output directory for the study")
    for flag, metavars, help_text in [
        ("--model", ("NAME", "MODEL", "METHOD"), "add a system: a job, export or pretrained model, and a method"),
        ("--replies", ("NAME", "FILE"), "add a system: a CSV of prompts and replies, or one reply per line"),
    ]:
        prepare_parser.add_argument(
            flag, nargs=len(metavars), action="append", dest="systems", metavar=metavars, help=help_text
        )
    settings.add_flags(prepare_parser, StudyConfig, "study")
    for subparser in (rate_parser, report_parser):
        subparser.add_argument("--study", required=True, metavar="DIR", help="the --output of prepare")
    settings.add_flags(rate_parser, RatingServerConfig, "server")
    report_parser.add_argument("--key", metavar="FILE", help="the key file (default: key.json in --study)")
    report_parser.add_argument("--output", metavar="DIR", help="output directory for the report (default: --study)")

    prepare_parser.set_defaults(run=api.prepare_study, systems=[])
    rate_parser.set_defaults(run=api.serve_study)
    report_parser.set_defaults(run=api.report_study)
    flags = vars(parser.parse_args(argv))
    flags.pop("run")(**flags)


if __name__ == "__main__":
    cli.run_command(main)
