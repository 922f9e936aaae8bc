"""Times mining and sharding of Reddit dumps on a local Dask cluster, with each worker pinned to one core.

    python -m benchmarks.dask_cluster DUMPS --workers N [--kill_after SECONDS] [flags for glimpse_shards]

Runs that wrote the same records print the same fingerprint.
"""

import argparse
import contextlib
import json
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path

import distributed


@contextlib.contextmanager
def run_cluster(worker_count: int, directory: Path) -> Iterator[tuple[str, list[subprocess.Popen[bytes]]]]:
    dask = [sys.executable, "-m", "dask"]
    common_flags = [
        "--host=127.0.0.1",
        "--no-dashboard",
        "--dashboard-address=127.0.0.1:0",
        f"--scheduler-file={directory}/dask.json",
    ]
    worker = [*dask, "worker", "--no-nanny", "--nthreads=1", f"--local-directory={directory}"]
    commands = [
        [*dask, "scheduler", "--port=0"],
        *(["taskset", "-c", str(core), *worker] for core in range(worker_count)),
    ]
    processes = [subprocess.Popen([*command, *common_flags], stderr=subprocess.DEVNULL) for command in commands]
    try:
        with distributed.Client(scheduler_file=f"{directory}/dask.json", timeout=60) as client:
            client.wait_for_workers(worker_count, timeout=60)
            address = client.scheduler.address
        yield address, processes
    finally:
        for process in processes:
            process.kill()
            process.wait()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("dumps")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--kill_after", type=float, metavar="SECONDS", help="kill one worker after this many seconds")
    flags, shard_flags = parser.parse_known_args()

    with (
        tempfile.TemporaryDirectory() as directory,
        run_cluster(flags.workers, Path(directory)) as (address, processes),
    ):
        if flags.kill_after:
            kill_timer = threading.Timer(flags.kill_after, lambda: (processes[-1].kill(), print("Killed a worker.")))
            kill_timer.daemon = True
            kill_timer.start()
        for job, arguments in (
            ("reddit_pairs", ["--input", flags.dumps, "--output", f"{directory}/pairs"]),
            ("glimpse_shards", ["--input", f"{directory}/pairs", "--output", f"{directory}/shards", *shard_flags]),
        ):
            start_time, dask_flags = time.monotonic(), ["--runner=DaskRunner", f"--dask_client_address={address}"]
            command = [sys.executable, "-m", f"pipelines.{job}", *arguments, *dask_flags]
            subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
            print(f"{job}: {time.monotonic() - start_time:.1f} s", flush=True)
        print(f"fingerprint: {json.loads(Path(directory, 'shards/manifest.json').read_text())['fingerprint']}")


if __name__ == "__main__":
    main()
