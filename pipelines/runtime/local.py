"""Runs a stage's tasks on all of this machine's cores, with a progress bar.

The local runner's own `multi_processing` mode imports Beam again in each worker, assigns tasks to workers
statically, and listens on every network interface. A forked pool does none of these, and its workers inherit filters
that cannot be pickled. Python warns about the fork if the calling program has other threads.
"""

import contextlib
import gc
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent import futures
from concurrent.futures.process import BrokenProcessPool
from typing import Any

import pyarrow as pa
import tqdm

from schemas.support.errors import UserError

_BYTES_PER_WORKER = 3 << 30  # Reading a monthly Reddit dump takes a 2 GiB window.

# Module state, because Beam pickles a stage's function even for an in-process run, and a pool cannot be pickled.
_pool: futures.ProcessPoolExecutor | None = None
_worker_count = 1
_record_counter: Any = None  # A shared counter, which the workers inherit.


def get_default_worker_count() -> int:
    """Returns the number of available cores, limited by physical memory."""
    memory_bytes = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return max(1, min(os.process_cpu_count() or 1, memory_bytes // _BYTES_PER_WORKER))


@contextlib.contextmanager
def start_worker_pool(worker_count: int) -> Iterator[None]:
    """Makes `run_tasks` use worker processes. Enter it before threads start, as it forks."""
    global _pool, _worker_count, _record_counter
    context = multiprocessing.get_context("fork")
    existing_children = set(multiprocessing.active_children())
    _record_counter = context.Value("q", 0)
    _pool, _worker_count = futures.ProcessPoolExecutor(worker_count, context, _initialize_worker), worker_count
    try:
        _pool.submit(int).result()  # Forces the workers to fork now.
        yield
    except BaseException:
        for worker in set(multiprocessing.active_children()) - existing_children:
            worker.terminate()  # Otherwise, shutdown would wait for the running tasks.
        raise
    finally:
        _pool.shutdown(cancel_futures=True)
        _pool = _record_counter = None


def run_tasks(tasks: list[Any], label: str, function: Callable[[Any], Iterable[Any]], fork: bool) -> Iterator[Any]:
    """Yields the results of `function` for each task. Uses the worker processes if `fork` is set, else threads."""
    if _pool is None:
        for task in tasks:
            yield from function(task)
        return

    _record_counter.value = 0
    thread_pool = futures.ThreadPoolExecutor(_worker_count)
    with _create_progress_bar(label, len(tasks)) as bar:
        try:
            pending = {(_pool if fork else thread_pool).submit(_run_task, function, task) for task in tasks}
            while pending:
                done, pending = futures.wait(pending, timeout=0.5, return_when=futures.FIRST_EXCEPTION)
                for future in done:
                    yield from future.result()
                record_count = _record_counter.value
                bar.set_postfix_str(f"{record_count:,} records" if record_count else "", refresh=False)
                bar.update(len(done))
        except BrokenProcessPool:
            raise UserError(
                f"a worker process was killed, possibly out of memory; lower --direct_num_workers (now {_worker_count})"
            ) from None
        finally:
            thread_pool.shutdown(cancel_futures=True)


def report_progress(record_count: int) -> None:
    """Adds to the progress bar's record count from inside a task. Does nothing on other runners."""
    if _record_counter is not None:
        with _record_counter.get_lock():
            _record_counter.value += record_count


def _create_progress_bar(label: str, total: int) -> tqdm.tqdm:
    # If stderr is not a terminal, print every 30 seconds, and nothing for a shorter stage.
    timing_options: dict[str, Any] = {"delay": 1} if sys.stderr.isatty() else {"delay": 30, "mininterval": 30}
    return tqdm.tqdm(desc=label, total=total, unit="task", miniters=0, smoothing=0, **timing_options)


def _run_task(function: Callable[[Any], Iterable[Any]], task: Any) -> list[Any]:
    return list(function(task))


def _initialize_worker() -> None:
    gc.freeze()  # Otherwise, each collection would touch, and so copy, the pages inherited from the driver.
    gc.set_threshold(100_000)  # Workers allocate millions of records, which have no reference cycles.
    pa.set_memory_pool(pa.system_memory_pool())  # Arrow's default allocator retains about 60 MB more.
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The driver handles Ctrl-C, and terminates the workers.
    threading.Thread(target=_exit_with_driver, daemon=True).start()


def _exit_with_driver() -> None:
    if driver := multiprocessing.parent_process():
        driver.join()
        os._exit(1)
