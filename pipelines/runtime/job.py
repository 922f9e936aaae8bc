"""One run of a Beam pipeline, on any runner."""

import abc
import contextlib
import functools
import logging
import pickle
import re
import tempfile
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Self

import apache_beam as beam
from apache_beam.metrics import Metrics
from apache_beam.options.pipeline_options import DirectOptions, GoogleCloudOptions, PipelineOptions, StandardOptions

from pipelines.runtime import dataflow, local
from pipelines.runtime.options import DASK_RUNNER, DATAFLOW_RUNNER, LOCAL_RUNNER
from pipelines.runtime.output import OutputDirectory
from schemas.support import storage
from schemas.support.errors import UserError, convert_file_errors, get_root_cause, to_single_line

_MIN_POOL_INPUT_BYTES = 1 << 20  # A smaller input does not justify starting worker processes.
_MAX_DASK_IN_MEMORY_BUCKETS = 64  # About 2 GB.
_MAX_DASK_PARTITIONS = 256  # Dask's GroupByKey creates about 60 tasks for each partition.
# Captures the message of the last UserError in a traceback, without the stage name that Beam appends.
_USER_ERROR_PATTERN = re.compile(rf".*{UserError.__module__}\.UserError: (.*?)\s*(?:\[while running |\Z)", re.DOTALL)


class TaskResult(abc.ABC):
    """A task's result for the commit stage. It is passed as data, because not every runner supports metrics."""

    @abc.abstractmethod
    def get_metrics(self) -> Mapping[str, int]:
        """Returns {counter name: increment} for the runner's metrics."""


class Job:
    """Builds and runs a pipeline. As a context manager, it cleans up and re-raises a worker's UserError.

    Attributes:
        temp_directory: A directory private to this run, which every worker can access. It is deleted on exit.
    """

    def __init__(
        self, options: PipelineOptions, output: OutputDirectory, *, requirements: Sequence[str], input_bytes: int
    ):
        """
        Args:
            requirements: The distributions that Dataflow's workers must install besides Beam.
        """
        self._options = options
        self._output = output
        self._requirements = requirements
        self._is_large_input = input_bytes > _MIN_POOL_INPUT_BYTES
        self._runner = options.view_as(StandardOptions).runner
        self._direct_options = options.view_as(DirectOptions)
        self._uses_pool = self._runner == LOCAL_RUNNER and self._direct_options.direct_running_mode == "in_memory"
        temp_location = options.view_as(GoogleCloudOptions).temp_location
        if not temp_location and self._runner == LOCAL_RUNNER and not storage.is_local(output.path):
            temp_location = tempfile.gettempdir()
        self.temp_directory = (
            storage.join(storage.to_absolute(temp_location), f"glimpse-{output.run_id}")
            if temp_location
            else output.staging_directory
        )
        self._write_destination = f"{output.path} or {temp_location}" if temp_location else output.path

    def __enter__(self) -> Self:
        logging.getLogger("apache_beam").setLevel(logging.FATAL)
        with contextlib.ExitStack() as stack:
            if self._runner == DATAFLOW_RUNNER:
                stack.enter_context(dataflow.configure_options(self._options, self._output, self._requirements))
            try:
                self._pipeline = beam.Pipeline(options=self._options)
            except ValueError as error:  # An unknown runner, or invalid flags for the runner.
                raise UserError(to_single_line(error)) from None
            stack.callback(self._clean_up)
            self._output.begin()
            if self._uses_pool:
                worker_count = self._direct_options.direct_num_workers
                self._direct_options.direct_num_workers = 1
                if worker_count or self._is_large_input:
                    stack.enter_context(local.start_worker_pool(worker_count or local.get_default_worker_count()))
            self._exit_stack = stack.pop_all()
        return self

    def __exit__(self, _error_type: Any, error: BaseException | None, _traceback: Any) -> None:
        with self._exit_stack:
            if not isinstance(error, Exception):
                return
            if isinstance(cause := get_root_cause(error), UserError | OSError) and self._runner == LOCAL_RUNNER:
                with convert_file_errors(self._write_destination):
                    raise cause from None
            # A remote runner may return only the text of the traceback that ended the job.
            if match := _USER_ERROR_PATTERN.match("".join(traceback.format_exception_only(error))):
                raise UserError(match[1]) from None

    def must_spill(self, bucket_count: int) -> bool:
        """Returns whether a shuffle must use files. Dask also shuffles in memory, and stalls when memory is full."""
        return self._runner == LOCAL_RUNNER or (
            self._runner == DASK_RUNNER and bucket_count > _MAX_DASK_IN_MEMORY_BUCKETS
        )

    def create_tasks(self, tasks: Sequence[Any], parallelism: int = 1) -> beam.PCollection:
        """Distributes picklable tasks to the workers through a file, so that the size of the graph is constant.

        `parallelism` is the number of workers that a later stage can use, since Dask keeps the initial partitions.
        """
        tasks_path = storage.join(self.temp_directory, "tasks.pickle")
        storage.write_bytes(tasks_path, pickle.dumps(list(tasks)))
        partition_count = min(max(len(tasks), parallelism), _MAX_DASK_PARTITIONS) if self._runner == DASK_RUNNER else 1
        return (
            self._pipeline
            | "Start" >> beam.Create(range(partition_count), reshuffle=False)
            | "List tasks" >> beam.FlatMap(_get_partition_tasks, partition_count, tasks_path)
            | "Distribute tasks" >> beam.Reshuffle()
        )

    def map(
        self, label: str, function: Callable[..., Iterable[Any]], *arguments: Any, fork: bool = True
    ) -> beam.PTransform:
        """Flat-maps `function(*arguments, element)` over a few large elements. It must be picklable and idempotent.

        Pass `fork=False` for code that is not fork-safe, such as TensorFlow. The local runner then uses threads.
        """
        function = functools.partial(_run_stage, self._write_destination, function, arguments)
        if self._uses_pool:
            return label >> (
                beam.combiners.ToList() | beam.FlatMap(local.run_tasks, label, function, fork).with_output_types(Any)
            )
        return label >> beam.FlatMap(function).with_output_types(Any)

    def run(self, stages: Mapping[str, beam.PCollection], commit: Callable[[Iterable[Any]], object]) -> bool:
        """Appends a stage that calls `commit` with the TaskResults of `stages`, runs the pipeline, and waits.

        Returns False for a dry run. There is a single final stage because Dask computes only the last branch.
        """
        task_results = [results | f"Count {name}" >> beam.FlatMap(_record_metrics) for name, results in stages.items()]
        function = functools.partial(_run_stage, self._write_destination, _commit_results, [commit])
        grouped_results = task_results | "Flatten results" >> beam.Flatten() | "Group results" >> beam.GroupByKey()
        _ = grouped_results | "Commit" >> beam.FlatMap(function)

        result: Any = self._pipeline.run()
        if self._runner == DATAFLOW_RUNNER:
            if not getattr(result, "has_job", False):
                return False
            self._output.is_detached = True
            dataflow.print_job_url(self._options, result.job_id())
        try:
            state = result.wait_until_finish()
        finally:
            self._output.is_detached = self._output.is_detached and not result.is_in_terminal_state()
            if client := getattr(result, "client", None):  # Dask leaves its connection open.
                client.close()
        if state != "DONE":
            raise UserError(f"the job ended in state {state}, and wrote nothing to --output {self._output.path}")
        return True

    def _clean_up(self) -> None:
        if not self._output.is_detached:
            storage.delete_directory(self.temp_directory)


def increment_counter(name: str, amount: int) -> None:
    """Adds to a Beam counter, if the runner supports metrics."""
    if amount:
        Metrics.counter("glimpse", name).inc(amount)


def _get_partition_tasks(partition_index: int, partition_count: int, tasks_path: str) -> list[Any]:
    return _load_tasks(tasks_path)[partition_index::partition_count]


@functools.lru_cache(maxsize=1)
def _load_tasks(tasks_path: str) -> list[Any]:
    return pickle.loads(storage.read_bytes(tasks_path))


def _record_metrics(result: Any) -> Iterator[tuple[int, Any]]:
    if isinstance(result, TaskResult):
        for name, amount in result.get_metrics().items():
            increment_counter(name, amount)
        yield 0, result


def _commit_results(commit: Callable[[Iterable[Any]], object], group: tuple[int, Iterable[Any]]) -> Iterable[Any]:
    commit(group[1])
    return ()


def _run_stage(destination: str, function: Callable[..., Any], arguments: Sequence[Any], task: Any) -> Iterator[Any]:
    with convert_file_errors(destination):
        yield from function(*arguments, task)
