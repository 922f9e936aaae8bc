"""The --input, --output and --overwrite flags that the pipeline commands share."""

import argparse

BEAM_HELP = """\
Other flags are passed to Beam, such as --direct_num_workers N, --temp_location DIR (for shuffle files),
--runner=DaskRunner --dask_client_address HOST:PORT, or
--runner=DataflowRunner --project ID --region NAME --temp_location gs://BUCKET/DIRECTORY."""


def add_io_flags(
    parser: argparse.ArgumentParser,
    output_description: str,
    input_help: str = "pair directories, or glob patterns",
    metavar: str = "DIR",
) -> None:
    """The parsed values have the API's parameter names: `inputs`, `output` and `overwrite`."""
    add_argument = parser.add_argument
    add_argument("--input", nargs="+", action="extend", required=True, dest="inputs", metavar=metavar, help=input_help)
    add_argument("--output", required=True, metavar="DIR", help=f"output directory for the {output_description}")
    add_argument("--overwrite", action="store_true", help="replace a previous run's output after this run succeeds")
