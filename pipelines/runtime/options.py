"""Strict parsing of Beam's pipeline options."""

import argparse
import importlib
import importlib.util
from collections.abc import Sequence

import fsspec
from apache_beam.internal.gcp import auth
from apache_beam.options.pipeline_options import GoogleCloudOptions, PipelineOptions, StandardOptions

from schemas.support.cli import ArgumentParser
from schemas.support.errors import UserError

LOCAL_RUNNER = "FnApiRunner"
DASK_RUNNER = "apache_beam.runners.dask.dask_runner.DaskRunner"
DATAFLOW_RUNNER = "DataflowRunner"

# DirectRunner would first try to download Prism, and then fall back to FnApiRunner.
_RUNNERS_BY_ALIAS = {
    "direct": LOCAL_RUNNER,
    "switchingdirect": LOCAL_RUNNER,
    "fnapi": LOCAL_RUNNER,
    "dask": DASK_RUNNER,
    "dataflow": DATAFLOW_RUNNER,
}


def parse_beam_options(flags: Sequence[str]) -> PipelineOptions:
    """Parses the flags that the command's own parser did not recognize. Unlike Beam, rejects unknown flags."""
    runner_name = _parse_flags(flags, strict=False).runner or LOCAL_RUNNER
    runner = _RUNNERS_BY_ALIAS.get(runner_name.rpartition(".")[2].lower().removesuffix("runner"), runner_name)
    if runner == DASK_RUNNER:
        if not importlib.util.find_spec("distributed"):
            raise UserError("--runner=DaskRunner requires Dask: in the Glimpse checkout, pip install '.[dask]'")
        importlib.import_module(DASK_RUNNER.rpartition(".")[0])  # Defines the --dask_ flags.

    parsed_flags = _parse_flags(flags, strict=True)
    defaults = ["--direct_num_workers=0"] if runner == LOCAL_RUNNER else []  # 0 means every core.
    if runner == DASK_RUNNER and not parsed_flags.npartitions:
        defaults = ["--dask_partition_size=1"]  # Dask would put 128 elements in a partition, and so use one worker.
    options = PipelineOptions([*defaults, *flags])
    options.view_as(StandardOptions).runner = runner
    impersonated_account = options.view_as(GoogleCloudOptions).impersonate_service_account
    if impersonated_account and (credentials := auth.get_service_credentials(options)):
        # Files are accessed with the identity that submits the job.
        fsspec.config.conf.setdefault("gs", {})["token"] = credentials.get_google_auth_credentials()
    return options


def _parse_flags(flags: Sequence[str], strict: bool) -> argparse.Namespace:
    beam_parsers: list[argparse.ArgumentParser] = []
    # Beam passes this callback a parser that has all of its flags.
    PipelineOptions([]).get_all_options(add_extra_args_fn=beam_parsers.append)
    parser = ArgumentParser("the command", parents=beam_parsers, add_help=False, conflict_handler="resolve")
    return parser.parse_args(flags) if strict else parser.parse_known_args(flags)[0]
