"""Dataflow itself is never called: these are dry runs against test doubles."""

import ast
import importlib
import importlib.metadata
import json
import logging
import os
import re
import shutil
import subprocess
import sys
import traceback
from pathlib import Path
from unittest import mock

import pytest
from apache_beam.options.pipeline_options import SetupOptions
from apache_beam.runners.dataflow.dataflow_runner import DataflowRunner, DataflowRuntimeException
from apache_beam.runners.portability.stager import Stager

import pipelines
from pipelines import preferences, reddit_pairs
from schemas.support import storage
from schemas.support.errors import UserError
from tests.helpers import EXAMPLES, ROOT
from tests.pipelines.mining_helpers import read_mining_result, run_mining
from tests.pipelines.runtime import fake_cloud
from tests.pipelines.runtime.samples import write_sample

COMMANDS = sorted(path.stem for path in Path(pipelines.__path__[0]).glob("*_pairs.py"))
FLAGS = [
    *["--runner=DataflowRunner", "--project=example-project", "--region=us-central1", "--dry_run=True"],
    *["--temp_location=gs://example-bucket/t", "--output=gs://example-bucket/pairs"],
]
INPUT_FLAG = "--input=gs://example-bucket/in"

pytestmark = pytest.mark.integration


@pytest.fixture
def bucket(tmp_path, monkeypatch):
    fake_cloud.install(tmp_path / "gcs", monkeypatch.setattr)
    monkeypatch.setattr(Stager, "_create_stage_submission_env_dependencies", lambda _: [])  # Skips `pip freeze`.
    return tmp_path / "gcs" / "example-bucket"


@pytest.fixture
def on_submission(monkeypatch):
    """Registers a callback that receives the graph and the staged packages while the job's files still exist."""
    build_job = DataflowRunner.run_pipeline

    def register(callback):
        def run_pipeline(runner, pipeline, options):
            result = build_job(runner, pipeline, options)
            callback(result.job.proto_pipeline, options.view_as(SetupOptions).extra_packages)
            return result

        monkeypatch.setattr(DataflowRunner, "run_pipeline", run_pipeline)

    return register


def unpack_worker_package(packages, directory):
    """Returns the directory of the staged code, and the names of the distributions that it requires."""
    (package,) = packages
    shutil.unpack_archive(package, directory, filter="data")
    (setup,) = directory.glob("*/setup.py")
    return setup.parent, set(re.findall(r"'([\w.-]+)==", setup.read_text()))


def run_as_worker(graph, package_root, bucket, directory):
    """Runs the graph in a process that has only the staged code. Returns the modules that this loaded."""
    (directory / "graph").write_bytes(graph.SerializeToString())
    worker = [sys.executable, shutil.copy(fake_cloud.__file__, directory), bucket.parent, "graph"]
    modules = json.loads(subprocess.check_output(worker, cwd=directory, env=os.environ | {"PYTHONPATH": package_root}))
    assert all(path.startswith(str(package_root)) for path in get_project_module_paths(modules))
    return modules


def get_project_module_paths(modules):
    return [path for name, path in modules.items() if name.startswith(("pipelines", "schemas"))]


def find_imported_distributions(paths):
    """Returns the distributions that the files import, except the project, Beam and those that Beam installs."""
    nodes = [node for path in paths for node in ast.walk(ast.parse(Path(path).read_text()))]
    names = [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
    names += [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    packages = {name.split(".")[0] for name in names} - sys.stdlib_module_names
    distributions = importlib.metadata.packages_distributions() | {"backports": ["backports.zstd"]}
    third_party_packages = packages - {"apache_beam", "google", "numpy", "pipelines", "schemas"}
    return {distributions[package][0].lower().replace("_", "-") for package in third_party_packages}


@pytest.mark.parametrize("command", COMMANDS)
def test_staged_package_runs_the_graph_outside_the_checkout(command, tmp_path, bucket, on_submission):
    def act_as_worker(graph, packages):
        package_root, requirements = unpack_worker_package(packages, tmp_path / "staged")
        modules = run_as_worker(graph, package_root, bucket, tmp_path)
        assert "tensorflow" not in modules
        assert requirements == find_imported_distributions(get_project_module_paths(modules))

    main = importlib.import_module(f"pipelines.{command}").main
    write_sample(command, bucket / "in")
    on_submission(act_as_worker)
    main([INPUT_FLAG, *FLAGS])

    assert read_mining_result(bucket / "pairs").rows == run_mining(main, tmp_path, bucket / "in").rows
    assert not [path for path in (bucket / "t").rglob("*") if path.is_file()]


def test_staged_package_writes_the_same_preferences(tmp_path, bucket, on_submission):
    def act_as_worker(graph, packages):
        package_root, requirements = unpack_worker_package(packages, tmp_path / "staged")
        modules = run_as_worker(graph, package_root, bucket, tmp_path)
        assert find_imported_distributions(get_project_module_paths(modules)) <= requirements

    pipelines.mine("reddit", EXAMPLES / "reddit", bucket / "in")
    pipelines.write_preferences(bucket / "in", tmp_path / "local")
    on_submission(act_as_worker)
    preferences.main(["--input=gs://example-bucket/in", *FLAGS, "--output=gs://example-bucket/preferences"])
    assert (bucket / "preferences/train.jsonl").read_bytes() == (tmp_path / "local/train.jsonl").read_bytes()


def test_pip_installs_every_file_of_the_staged_package(tmp_path, bucket, on_submission):
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-index", "--no-deps", "--no-build-isolation"]
    on_submission(lambda _, staged: subprocess.run([*pip, "--no-compile", "-t", tmp_path, *staged], check=True))
    write_sample("reddit_pairs", bucket / "in")
    reddit_pairs.main([INPUT_FLAG, *FLAGS])
    sources = [path for pattern in ("*.py", "*.txt") for path in Path(pipelines.__path__[0]).rglob(pattern)]
    assert all((tmp_path / path.relative_to(ROOT)).exists() for path in sources)


@pytest.mark.parametrize(
    ("flags", "expect_package", "gigabytes"),
    [
        (["--temp_location=gs://example-bucket"], True, 8),
        (["--sdk_container_image=example.org/glimpse", "--resource_hints=min_ram=5GB"], False, 5),
        (["--machine_type=n2-highmem-4"], True, 0),
    ],
)
def test_worker_package_and_memory_hint_are_added_unless_overridden(
    bucket, on_submission, flags, expect_package, gigabytes
):
    submitted_arguments = []
    on_submission(lambda *arguments: submitted_arguments.extend(arguments))
    write_sample("reddit_pairs", bucket / "in")
    reddit_pairs.main([INPUT_FLAG, *FLAGS, *flags])
    graph, packages = submitted_arguments
    (environment,) = graph.components.environments.values()
    assert bool(packages) == expect_package
    assert (b"example.org/glimpse" in environment.payload) != expect_package
    assert int(environment.resource_hints.get("beam:resources:min_ram_bytes:v1", 0)) == gigabytes * 10**9


def test_rows_use_the_runner_shuffle_and_counts_become_metrics(bucket, on_submission):
    counters = {}

    def act_as_worker(graph, _):
        result = fake_cloud.run_graph(graph)
        counters.update(
            {counter.key.metric.name: counter.committed for counter in result.metrics().query()["counters"]}
        )
        assert not list(bucket.rglob("*.arrow"))

    write_sample("reddit_pairs", bucket / "in")
    on_submission(act_as_worker)
    reddit_pairs.main([INPUT_FLAG, *FLAGS])
    assert counters == {"records_read": 4, "turns": 4, "pairs_train": 3, "dropped_starts_conversation": 1}


def test_graph_size_is_independent_of_the_file_count(bucket, on_submission):
    sizes = []
    on_submission(lambda graph, _: sizes.append(graph.ByteSize()))
    write_sample("reddit_pairs", bucket / "in")
    reddit_pairs.main([INPUT_FLAG, *FLAGS])
    for index in range(500):
        (bucket / "in" / f"RC_{index}").touch()
    reddit_pairs.main([INPUT_FLAG, *FLAGS])
    assert sizes[1] == pytest.approx(sizes[0], abs=300)


@pytest.mark.parametrize(
    ("flag", "expected_message"),
    [
        ("--temp_location=", "requires --temp_location gs://"),
        ("--temp_location=local", "requires --temp_location gs://"),
        ("--input=local", "--input local is on this machine"),
        ("--output=local", "--output .*local is on this machine"),
        ("--project=Not A Project", "Invalid Project ID"),
    ],
)
def test_invalid_flags_are_rejected_before_submission(bucket, on_submission, flag, expected_message):
    on_submission(lambda *_: pytest.fail("the job was submitted"))
    write_sample("reddit_pairs", bucket / "in")
    with pytest.raises(UserError, match=expected_message):
        reddit_pairs.main([INPUT_FLAG, *FLAGS, flag])


@pytest.mark.parametrize(
    ("error", "expected_type", "expected_message", "has_ended"),
    [
        (DataflowRuntimeException("Traceback", None), DataflowRuntimeException, "Traceback", True),
        (KeyboardInterrupt(), KeyboardInterrupt, None, False),
    ],
)
def test_temporary_files_are_kept_while_the_job_runs(
    bucket, monkeypatch, error, expected_type, expected_message, has_ended, capsys
):
    job = mock.Mock(["has_job", "job_id", "wait_until_finish", "is_in_terminal_state"])
    job.job_id.return_value = "42"
    job.wait_until_finish.side_effect = error
    job.is_in_terminal_state.return_value = has_ended
    monkeypatch.setattr(DataflowRunner, "run_pipeline", lambda *_: job)
    write_sample("reddit_pairs", bucket / "in")
    with pytest.raises(expected_type, match=expected_message):
        reddit_pairs.main([INPUT_FLAG, *FLAGS])
    assert any(path.is_file() for path in (bucket / "t").rglob("*")) != has_ended
    assert "/dataflow/jobs/us-central1/42?project=example-project" in capsys.readouterr().err
    assert logging.getLogger(DataflowRunner.__module__).isEnabledFor(logging.INFO)


def run_until_failure(graph):
    """Returns the exception that Dataflow would raise, which has only the text of the worker's traceback."""
    with pytest.raises((UserError, ZeroDivisionError)) as failure:
        fake_cloud.run_graph(graph)
    text = "".join(traceback.format_exception(failure.value))
    return DataflowRuntimeException(f"Dataflow pipeline failed. State: FAILED, Error:\n{text}", None)


def test_worker_user_error_is_reported_in_one_line(bucket, on_submission):
    def act_as_worker(graph, _):
        raise run_until_failure(graph)

    (bucket / "in").mkdir(parents=True)
    (bucket / "in/RC_1.gz").write_bytes(b"\x1f\x8b")
    on_submission(act_as_worker)
    with pytest.raises(UserError, match=r"^gs://example-bucket/in/RC_1.gz is [^\n]*again$"):
        reddit_pairs.main([INPUT_FLAG, *FLAGS])


def test_retried_storage_error_does_not_hide_the_final_error(bucket, on_submission):
    def act_as_worker(graph, _):
        with mock.patch.object(
            storage, "create_file", side_effect=[ConnectionError("reset"), ZeroDivisionError("bug")]
        ):
            assert "UserError: reset" in str(run_until_failure(graph))
            raise run_until_failure(graph)

    write_sample("reddit_pairs", bucket / "in")
    on_submission(act_as_worker)
    with pytest.raises(DataflowRuntimeException, match="ZeroDivisionError"):
        reddit_pairs.main([INPUT_FLAG, *FLAGS])
