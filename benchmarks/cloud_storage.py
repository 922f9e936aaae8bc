"""Counts the Cloud Storage requests and bytes of mining and sharding, with the real gs:// client and an emulator.

    python -m benchmarks.cloud_storage DUMPS [flags for glimpse_shards]

DUMPS is a directory of Reddit dumps that fit in memory. Each job runs twice: on the local runner, with its shuffle
spilled to the bucket, and as the Dataflow graph, on one worker in this process. All connections are to loopback.
"""

import argparse
import contextlib
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from unittest import mock

import pytest_socket
from apache_beam.runners.dataflow.dataflow_runner import DataflowRunner

import pipelines
from pipelines import glimpse_shards
from pipelines.runtime import job, shuffle
from schemas.support import storage
from tests.pipelines.runtime import fake_cloud
from tests.pipelines.runtime.emulator import BUCKET, Traffic, run_emulator, upload_directory

_DATAFLOW_FLAGS = ["--runner=DataflowRunner", "--project=example-project", "--region=us-central1", "--dry_run=True"]


@contextlib.contextmanager
def run_dataflow_in_process() -> Iterator[None]:
    build_job = DataflowRunner.run_pipeline

    def run_pipeline(*arguments: object) -> object:
        result = build_job(*arguments)
        fake_cloud.run_graph(result.job.proto_pipeline)
        return result

    with mock.patch.object(DataflowRunner, "run_pipeline", run_pipeline):
        yield


def measure_job(name: str, run_job: Callable[[], object], output_directory: str, traffic: Traffic) -> None:
    """Runs the job, and prints its row of the table."""
    block_sizes: list[int] = []
    serialize_table = shuffle._serialize_table

    def serialize_and_count(table: object) -> bytes:
        block_sizes.append(len(content := serialize_table(table)))
        return content

    vars(traffic).update(vars(Traffic()))
    with mock.patch.object(shuffle, "_serialize_table", serialize_and_count), contextlib.redirect_stdout(None):
        run_job()
    request_count, stored_bytes = traffic.request_count, sum(traffic.object_sizes.values())
    output_sizes = storage.list_files(output_directory)
    print(
        f"| {name} | {stored_bytes / 1e6:.1f} | {traffic.fetched_bytes / stored_bytes:.2f} | {request_count} "
        f"| {sum(block_sizes) / 1e6:.1f} | {sum(output_sizes.values()) / 1e6:.1f} in {len(output_sizes)} |",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("dumps", type=Path)
    flags, shard_flags = parser.parse_known_args()
    pytest_socket.socket_allow_hosts(["127.0.0.1"], allow_unix_socket=True)
    dumps, pairs, shards = (f"{BUCKET}/{name}" for name in ("dumps", "pairs", "shards"))

    print("| Job | Objects read, MB | Read amplification | Requests | Shuffled, MB | Output, MB and files |")
    print("|---" * 6 + "|")
    # Disables the local runner's process pool, because shuffle blocks are counted in this process.
    with run_dataflow_in_process(), mock.patch.object(job, "_MIN_POOL_INPUT_BYTES", float("inf")):
        for runner, runner_flags in (("local", []), ("Dataflow's graph", _DATAFLOW_FLAGS)):
            beam_flags = [*runner_flags, f"--temp_location={BUCKET}/temp"]
            mine_pairs = partial(pipelines.mine, "reddit", dumps, pairs, beam_flags=beam_flags)
            shard_arguments = ["--input", pairs, "--output", shards, *beam_flags, *shard_flags]
            with run_emulator() as traffic:
                upload_directory(flags.dumps, dumps)
                measure_job(f"Mining, {runner}", mine_pairs, pairs, traffic)
                measure_job(f"Shards, {runner}", partial(glimpse_shards.main, shard_arguments), shards, traffic)


if __name__ == "__main__":
    main()
