"""The command-line interface of a mining job."""

import gc
from collections.abc import Sequence

from pipelines import api
from pipelines.io_flags import BEAM_HELP, add_io_flags
from pipelines.mining.settings import MiningSettings
from pipelines.sources.base import BaseSource
from pipelines.sources.registry import get_source_class
from schemas.support import settings
from schemas.support.cli import ArgumentParser
from schemas.support.terminal import escape_line


def run_mining_command(
    source: str | type[BaseSource], prog: str, description: str | None, argv: Sequence[str] | None
) -> None:
    source_type = get_source_class(source)
    parser = ArgumentParser(prog, description, epilog=BEAM_HELP)
    add_io_flags(parser, "pairs", "files, directories or globs", "PATH")
    settings.add_flags(parser, source_type, source_type.name)
    settings.add_flags(parser, MiningSettings, "all sources", source_type.shared_defaults)
    flags, beam_flags = parser.parse_known_args(argv)

    gc.set_threshold(100_000)  # At the default, garbage collection takes a quarter of Beam's import time.
    if report := api.mine(source, beam_flags=beam_flags, **vars(flags)):
        from pipelines.mining import dataset_card

        print(dataset_card.format_summary(report, escape_line(flags.output)))
