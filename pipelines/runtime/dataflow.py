"""Configures a job for Dataflow: the package that workers install, worker memory, and logging."""

import contextlib
import importlib.metadata
import logging
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from apache_beam.options.pipeline_options import (
    GoogleCloudOptions,
    PipelineOptions,
    SetupOptions,
    StandardOptions,
    WorkerOptions,
)

import pipelines
import schemas
from pipelines.runtime.options import DATAFLOW_RUNNER
from pipelines.runtime.output import OutputDirectory
from schemas.support import storage
from schemas.support.errors import UserError

# The dependencies of this package, except NumPy, which Beam installs.
_REQUIREMENTS = ("backports.zstd", "fsspec", "gcsfs", "msgspec", "pyarrow", "tqdm")
_MIN_RAM_HINT = "min_ram=8GB"  # Per worker. Each of two cores may allocate a Reddit dump's 2 GiB zstd window.
_CLOUD_STORAGE_URL = re.compile(r"(gs://[a-z0-9][-_.a-z0-9]+[a-z0-9])(/[^\r\n]*)?")
_CONSOLE_URL = "https://console.cloud.google.com/dataflow/jobs"
_SETUP_TEMPLATE = """\
from setuptools import find_packages, setup

setup(name="glimpse-worker", version="0", packages=find_packages(), package_data={{"": ["*.txt"]}}, install_requires={})
"""


def check_paths_accessible(options: PipelineOptions, flag: str, paths: Sequence[str]) -> None:
    """Raises UserError if the runner is Dataflow and any of `paths` is local."""
    if options.view_as(StandardOptions).runner == DATAFLOW_RUNNER:
        for path in filter(storage.is_local, paths):
            raise UserError(f"{flag} {path} is on this machine, which Dataflow workers cannot access; use a gs:// path")


@contextlib.contextmanager
def configure_options(options: PipelineOptions, output: OutputDirectory, requirements: Sequence[str]) -> Iterator[None]:
    """Validates and completes `options`. The worker package that it adds exists until the context exits."""
    cloud_options, setup_options = options.view_as(GoogleCloudOptions), options.view_as(SetupOptions)
    if not (match := _CLOUD_STORAGE_URL.fullmatch(temp_location := cloud_options.temp_location or "")):
        # Without a valid temp_location, Beam would create a bucket in the user's project.
        raise UserError(
            f"--runner=DataflowRunner requires --temp_location gs://BUCKET/DIRECTORY, not {temp_location!r}"
        )
    cloud_options.temp_location = match[1] + (match[2] or "/")
    check_paths_accessible(options, "--output", [output.path])
    _add_memory_hint(options)
    setup_options.save_main_session = False  # All stages are defined in the worker package.
    logging.getLogger("apache_beam").setLevel(logging.WARNING)
    logging.getLogger("apache_beam.runners.dataflow.dataflow_runner").setLevel(logging.INFO)  # Logs job progress.

    with tempfile.TemporaryDirectory() as directory:
        # A custom container image already contains Glimpse, unless it is only the base image for Beam's prebuild.
        if not options.view_as(WorkerOptions).sdk_container_image or setup_options.prebuild_sdk_container_engine:
            setup_options.extra_packages = [
                *(setup_options.extra_packages or []),
                _build_worker_package(Path(directory), requirements),
            ]
        yield


def print_job_url(options: PipelineOptions, job_id: str) -> None:
    cloud_options = options.view_as(GoogleCloudOptions)
    url = f"{_CONSOLE_URL}/{cloud_options.region}/{job_id}?project={cloud_options.project}"
    print(f"The job has started, and continues if this command exits: {url}", file=sys.stderr)


def _add_memory_hint(options: PipelineOptions) -> None:
    """Does nothing if the user set min_ram or a machine type, or chose FlexRS, which does not support hints."""
    standard_options = options.view_as(StandardOptions)
    if not (
        any(hint.startswith(("min_ram", "minRam")) for hint in standard_options.resource_hints)
        or options.view_as(WorkerOptions).machine_type
        or options.view_as(GoogleCloudOptions).flexrs_goal
    ):
        standard_options.resource_hints = [*standard_options.resource_hints, _MIN_RAM_HINT]


def _build_worker_package(directory: Path, requirements: Sequence[str]) -> str:
    """Archives the imported packages as an sdist, with `requirements` pinned to the installed versions.

    Glimpse's own setup.py would have every worker install TensorFlow and the trainer's libraries.
    """
    root = directory / "glimpse_worker-0"
    for package in (pipelines, schemas):
        shutil.copytree(package.__path__[0], root / package.__name__, ignore=shutil.ignore_patterns("__pycache__"))
    pinned_requirements = [
        f"{name}=={importlib.metadata.version(name)}" for name in sorted({*_REQUIREMENTS, *requirements})
    ]
    (root / "setup.py").write_text(_SETUP_TEMPLATE.format(pinned_requirements))
    return shutil.make_archive(str(root), "gztar", directory, root.name)
