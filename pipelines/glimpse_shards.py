"""Tokenizes pair directories into shuffled TFRecord shards of pairs, glimpses or trees, with their vocabulary.

Deduplication removes exact and near-duplicate pairs, and validation or test pairs that are similar to a training pair.
A table loses only exact duplicates: its other held-out pairs move to training instead.
"""

from collections.abc import Sequence

from pipelines import api
from pipelines.io_flags import add_io_flags
from pipelines.shards.options import ShardOptions
from pipelines.views.manifest import format_manifest, get_warnings
from schemas.support import cli, settings
from schemas.support.terminal import escape_line, print_note

_BEAM_HELP = """\
Other flags are passed to Beam, such as --temp_location DIR (for shuffle files),
--runner=DaskRunner --dask_client_address HOST:PORT, or
--runner=DataflowRunner --project ID --region NAME --temp_location gs://BUCKET/DIR."""


def main(argv: Sequence[str] | None = None) -> None:
    parser = cli.ArgumentParser("python -m pipelines.glimpse_shards", __doc__, epilog=_BEAM_HELP)
    add_io_flags(parser, "shards")
    settings.add_flags(parser, ShardOptions, "shards")
    flags, beam_flags = parser.parse_known_args(argv)

    if manifest := api.make_shards(beam_flags=beam_flags, **vars(flags)):
        print(f"Wrote {escape_line(flags.output)}: {format_manifest(manifest)}")
        for warning in get_warnings(manifest):
            print_note(warning)


if __name__ == "__main__":
    cli.run_command(main)
