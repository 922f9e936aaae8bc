"""A scheduler and two workers, as separate processes on the loopback interface."""

import dataclasses
import gzip
import importlib
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import pipelines
from pipelines import reddit_pairs
from pipelines.mining import inputs
from pipelines.mining.command import run_mining_command
from pipelines.runtime import job, shuffle
from pipelines.sources.reddit.source import Reddit
from schemas.support import storage
from schemas.support.errors import UserError
from schemas.support.settings import setting
from tests.helpers import EXAMPLES
from tests.pipelines.mining_helpers import run_mining
from tests.pipelines.runtime.samples import SAMPLES, write_sample
from tests.pipelines.shards.corpus import generate_pairs, read_records, write_pairs, write_tree_inputs
from tests.pipelines.sources.reddit.dumps import THREAD, THREAD_PAIRS, encode_json_lines, generate_threads, write_dump

distributed = pytest.importorskip("distributed")
pytestmark = pytest.mark.integration


@pytest.fixture(scope="module")
def dask_flags(tmp_path_factory):
    """Starts the cluster, and yields the flags that submit a job to the cluster."""
    directory = tmp_path_factory.mktemp("dask")
    common_flags = [
        "--host=127.0.0.1",
        "--no-dashboard",
        "--dashboard-address=127.0.0.1:0",
        f"--scheduler-file={directory}/scheduler.json",
    ]
    worker_arguments = ["worker", "--no-nanny", "--nthreads=1", f"--local-directory={directory}"]
    processes = [
        subprocess.Popen([sys.executable, "-m", "dask", *role, *common_flags], stderr=subprocess.DEVNULL)
        for role in (["scheduler", "--port=0"], worker_arguments, worker_arguments)
    ]
    try:
        with distributed.Client(scheduler_file=f"{directory}/scheduler.json", timeout=60) as client:
            client.wait_for_workers(2, timeout=60)
            address = client.scheduler.address
        yield ["--runner=DaskRunner", f"--dask_client_address={address}"]
    finally:
        for process in processes:
            process.kill()
            process.wait()


@pytest.mark.parametrize("command", SAMPLES)
def test_mining_output_matches_the_local_runner(command, tmp_path, dask_flags):
    main = importlib.import_module(f"pipelines.{command}").main
    write_sample(command, tmp_path)
    local, remote = run_mining(main, tmp_path, tmp_path), run_mining(main, tmp_path, tmp_path, *dask_flags)
    assert (remote.rows, remote.report) == (local.rows, local.report)


def test_preferences_match_the_local_runner(tmp_path, dask_flags):
    pipelines.mine("reddit", EXAMPLES / "reddit", tmp_path / "pairs")
    local, remote = (
        pipelines.write_preferences(tmp_path / "pairs", tmp_path / name, beam_flags=flags)
        for name, flags in [("local", []), ("remote", dask_flags)]
    )
    assert remote == local
    assert (tmp_path / "remote/train.jsonl").read_bytes() == (tmp_path / "local/train.jsonl").read_bytes()


def test_shards_match_the_local_runner(tmp_path, dask_flags):
    pairs = write_pairs(tmp_path / "pairs", train=[*generate_pairs(50, "tea"), ("Tea?", "Yes."), ("TEA", "yes")])
    local, remote = (
        pipelines.make_shards(pairs, tmp_path / name, unit="char", glimpse_length=9, beam_flags=flags)
        for name, flags in [("local", []), ("remote", dask_flags)]
    )
    assert local.drops == {"near_duplicate": 1}
    assert remote == local


def test_tree_shards_match_the_local_runner(tmp_path, dask_flags):
    model, pairs = write_tree_inputs(tmp_path)
    local, remote = (
        pipelines.make_shards(pairs, tmp_path / name, pretrained=model, beam_flags=flags)
        for name, flags in [("local", []), ("remote", dask_flags)]
    )
    assert 0 < local.counts["train"].trees < local.counts["train"].pairs
    assert remote == local
    assert read_records(tmp_path / "remote", "trees", "train") == read_records(tmp_path / "local", "trees", "train")


@pytest.mark.parametrize(("max_buckets", "expect_spill"), [(1, False), (0, True)])
def test_shuffle_spills_only_above_the_bucket_limit(tmp_path, dask_flags, monkeypatch, max_buckets, expect_spill):
    monkeypatch.setattr(job, "_MAX_DASK_IN_MEMORY_BUCKETS", max_buckets)
    monkeypatch.setattr(storage, "delete_directory", lambda _: None)
    result = run_mining(reddit_pairs.main, tmp_path, write_dump(tmp_path / "RC_1", THREAD), *dask_flags)
    assert result.pairs == THREAD_PAIRS
    assert any(result.output_directory.rglob("*.arrow")) == expect_spill


def test_worker_user_error_is_reported_in_one_line(tmp_path, dask_flags):
    (dump := tmp_path / "RC_1.gz").write_bytes(gzip.compress(encode_json_lines(THREAD))[:-9])
    with pytest.raises(UserError, match=r"^\S+RC_1.gz is .*download it again$"):
        run_mining(reddit_pairs.main, tmp_path, dump, *dask_flags)


@dataclasses.dataclass(frozen=True)
class CrashingReddit(Reddit):
    """Writes a marker file per worker that reads, and kills the first worker to reach thread p150, in mid-write."""

    marker_directory: str = setting("", "directory for the marker files")

    def for_report(self):
        return Reddit().for_report()

    def read(self, file):
        Path(self.marker_directory, f".worker-{os.getpid()}").touch()
        return super().read(file)

    def assemble(self, records):
        if "p150" in records["key"].to_pylist() and not (marker := Path(self.marker_directory, ".killed")).exists():
            marker.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return super().assemble(records)


def test_both_workers_get_tasks_and_the_job_survives_a_killed_worker(tmp_path, dask_flags, monkeypatch):
    rows = generate_threads(300)
    for index in range(8):
        write_dump(tmp_path / f"RC_{index}", rows[index::8])
    monkeypatch.setattr(inputs, "_TASK_BYTES", 1)
    monkeypatch.setattr(shuffle, "_INPUT_BYTES_PER_BUCKET", (20_000, 20_000))

    local = run_mining(reddit_pairs.main, tmp_path, tmp_path)
    remote = run_mining(
        lambda argv: run_mining_command(CrashingReddit, "test", None, [*argv, f"--marker_directory={tmp_path}"]),
        tmp_path,
        tmp_path,
        *dask_flags,
    )

    assert (tmp_path / ".killed").exists()
    assert len(list(tmp_path.glob(".worker-*"))) == 2
    assert (remote.rows, remote.report) == (local.rows, local.report)
    assert sorted(os.listdir(remote.output_directory)) == sorted(os.listdir(local.output_directory))
