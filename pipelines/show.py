"""Describes a directory of pairs or shards, with sample records, or a job, an export, an evaluation or a study."""

from collections.abc import Sequence

from pipelines import api
from pipelines.views.settings import SampleOptions
from schemas.support import cli, settings


def main(argv: Sequence[str] | None = None) -> None:
    parser = cli.ArgumentParser("python -m pipelines.show", __doc__)
    parser.add_argument("folder", metavar="DIR", help="the output directory of another command")
    settings.add_flags(parser, SampleOptions, "pairs and shards")
    print(api.describe(**vars(parser.parse_args(argv))))


if __name__ == "__main__":
    cli.run_command(main)
