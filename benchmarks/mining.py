"""Times `reddit_pairs` against a floor from the same run, which only decompresses and parses the same dumps.

    python -m benchmarks.mining DUMPS [--against CHECKOUT PYTHON | --scaling] [flags for reddit_pairs]

DUMPS is a directory of .zst comment dumps. Memory is sampled ten times a second and summed over all processes.
"""

import argparse
import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import msgspec
import psutil
from backports import zstd


class Comment(msgspec.Struct, gc=False):
    id: str
    parent_id: str | int
    link_id: str
    author: str
    body: str


def measure_baseline_seconds(dumps: Path) -> float:
    decode = msgspec.json.Decoder(Comment).decode
    start = time.process_time()
    for path in sorted(dumps.glob("*.zst")):
        with zstd.open(path, options={zstd.DecompressionParameter.window_log_max: 31}) as stream:
            while lines := stream.readlines(1 << 20):
                for line in lines:
                    decode(line)
    return time.process_time() - start


def measure_command(command: list[str], working_directory: str | None = None) -> dict[str, float]:
    """Runs a command. RSS counts shared pages once per forked worker; PSS counts them once in total."""
    peak_rss = peak_pss = 0
    start = time.monotonic()
    with psutil.Popen(command, stdout=subprocess.DEVNULL, cwd=working_directory) as job:
        while not (status := os.wait4(job.pid, os.WNOHANG))[0]:
            with contextlib.suppress(psutil.Error):
                usage = [process.memory_full_info() for process in [job, *job.children(recursive=True)]]
                peak_rss = max(peak_rss, sum(memory.rss for memory in usage))
                peak_pss = max(peak_pss, sum(memory.pss for memory in usage))
            time.sleep(0.1)
    _, wait_status, resources = status
    if wait_status:
        sys.exit(os.waitstatus_to_exitcode(wait_status))
    return {
        "cpu_seconds": resources.ru_utime + resources.ru_stime,
        "wall_seconds": time.monotonic() - start,
        "peak_rss_mb": peak_rss / 1e6,
        "peak_pss_mb": peak_pss / 1e6,
    }


def measure_job(
    flags: list[str], cores: Sequence[int], checkout: str = ".", python: str = sys.executable
) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as output:
        command = ["taskset", "--cpu-list", ",".join(map(str, cores)), python, "-m", "pipelines.reddit_pairs"]
        metrics = measure_command([*command, "--output", output, *flags], checkout)
        report = json.loads(Path(output, "_report.json").read_text())
    return {"messages": report["input"], "pairs": report["kept"]} | metrics


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("dumps", type=Path)
    modes = parser.add_mutually_exclusive_group()
    modes.add_argument(
        "--against", nargs=2, metavar=("CHECKOUT", "PYTHON"), help="run beside another commit, on one core each"
    )
    modes.add_argument("--scaling", action="store_true", help="run on two cores, and then on one")
    flags, job_flags = parser.parse_known_args()
    job_flags, cores = ["--input", str(flags.dumps.resolve()), *job_flags], sorted(os.sched_getaffinity(0))

    if flags.against:
        with ThreadPoolExecutor(1) as pool:
            other_job = pool.submit(measure_job, job_flags, cores[1:2], *flags.against)
            results = {"this": measure_job(job_flags, cores[:1]), "other": other_job.result()}
    elif flags.scaling:
        results = {"two cores": measure_job(job_flags, cores[:2]), "one core": measure_job(job_flags, cores[:1])}
    else:
        initial_seconds, metrics = measure_baseline_seconds(flags.dumps), measure_job(job_flags, cores)
        floor_seconds = (
            initial_seconds + measure_baseline_seconds(flags.dumps)
        ) / 2  # A shared machine's speed drifts.
        results = {"job": metrics, "floor": {"cpu_seconds": floor_seconds}}

    first, second = results.values()
    print(" " * 12 + "".join(f"{name:>14}" for name in (*results, "ratio")))
    for name, value in first.items():
        comparison = f"{second[name]:14,.1f}{value / second[name]:14.2f}" if name in second else ""
        print(f"{name:>12}{value:14,.1f}{comparison}")


if __name__ == "__main__":
    main()
