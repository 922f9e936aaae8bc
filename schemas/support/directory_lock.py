"""An exclusive write lock on a directory. A second writer is rejected, and a killed writer blocks no one.

On a local disk the lock is `flock` on a hidden file, which the kernel releases when the process ends. An object store
has no locks, so there each writer holds a lease: a file that a heartbeat thread keeps rewriting. A lease whose content
stops changing has expired, so no two machines' clocks are ever compared.
"""

import contextlib
import errno
import fcntl
import itertools
import os
import sys
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Self

from schemas.support import storage
from schemas.support.errors import UserError
from schemas.support.terminal import escape_line

LOCK_FILE = ".writer"
LEASE_DIRECTORY = ".writers"
HEARTBEAT_SECONDS = 3.0  # Cloud Storage allows one write per second to an object.
LEASE_TIMEOUT_SECONDS = 30.0

_PENDING_STATE, _ACQUIRED_STATE = b"asking", b"holding"  # The start of a lease file's content.
_FLOCK_UNSUPPORTED_ERRNOS = (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP)
_locked_descriptors: set[int] = set()


@contextlib.contextmanager
def lock_directory(directory: str) -> Iterator[Callable[[], None]]:
    """Locks `directory`, and yields a function that raises UserError if the lock has been lost.

    Call that function before each commit, because the lease of a suspended process can expire. If this creates
    `directory` and it is still empty on exit, it is removed.
    """
    directory = storage.to_absolute(directory)
    if os.path.isfile(directory):
        raise UserError(f"{directory} is a file; specify a directory")
    with contextlib.ExitStack() as stack:
        if storage.is_local(directory):
            stack.enter_context(_create_directory(Path(directory)))
            if stack.enter_context(_acquire_flock(Path(directory))):
                yield lambda: None
                return
        yield stack.enter_context(_Lease(directory)).check_valid


def _create_conflict_error(directory: str | Path) -> UserError:
    return UserError(f"another job is writing to {directory}; wait for it to finish, or specify another directory")


@contextlib.contextmanager
def _create_directory(directory: Path) -> Iterator[None]:
    """Creates `directory` and its parents. On exit, removes those that it created and that are empty."""
    missing_directories = [path for path in (directory, *directory.parents) if not path.exists()]
    directory.mkdir(parents=True, exist_ok=True)
    try:
        yield
    finally:
        with contextlib.suppress(OSError):
            for path in missing_directories:
                path.rmdir()


@contextlib.contextmanager
def _acquire_flock(directory: Path) -> Iterator[bool]:
    """Yields False on a network file system that does not support `flock`."""
    lock_path = directory / LOCK_FILE
    with lock_path.open("ab") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            is_locked = True
        except OSError as error:
            if error.errno not in _FLOCK_UNSUPPORTED_ERRNOS:
                raise _create_conflict_error(directory) from None
            is_locked = False
        # If the previous owner has just unlinked the file, a lock on it excludes no one.
        if is_locked and not (lock_path.exists() and os.path.samestat(os.fstat(file.fileno()), lock_path.stat())):
            raise _create_conflict_error(directory)
        _locked_descriptors.add(file.fileno())
        try:
            yield is_locked
        finally:
            _locked_descriptors.remove(file.fileno())
            lock_path.unlink(missing_ok=True)


def _release_inherited_locks() -> None:
    """A forked worker inherits its parent's locks, and could hold them after the parent is killed."""
    with open(os.devnull, "rb") as null_file:
        for descriptor in _locked_descriptors:
            os.dup2(null_file.fileno(), descriptor)


os.register_at_fork(after_in_child=_release_inherited_locks)


class _Lease:
    """Each writer creates its lease file before it lists the others, so of any two writers one sees the other."""

    def __init__(self, directory: str) -> None:
        self._directory = directory
        self._lease_directory = storage.join(directory, LEASE_DIRECTORY)
        self._path = storage.join(self._lease_directory, uuid.uuid4().hex)
        self._state = _PENDING_STATE
        self._stop_event = threading.Event()
        self._heartbeat_thread = threading.Thread(target=self._send_heartbeats, daemon=True)

    def __enter__(self) -> Self:
        storage.write_bytes(self._path, self._state)
        self._heartbeat_thread.start()
        try:
            self._wait_for_other_leases()
        except BaseException:
            self.__exit__()
            raise
        self._state = _ACQUIRED_STATE
        return self

    def __exit__(self, *_: object) -> None:
        self._stop_event.set()
        self._heartbeat_thread.join()
        storage.delete_files([self._path])

    def check_valid(self) -> None:
        if not storage.exists(self._path):
            raise UserError(f"this job's lock on {self._directory} expired, and another job has taken over")

    def _send_heartbeats(self) -> None:
        for sequence_number in itertools.count():
            if self._stop_event.wait(HEARTBEAT_SECONDS):
                return
            with contextlib.suppress(OSError):  # The next heartbeat may succeed.
                if storage.exists(self._path):
                    storage.write_bytes(self._path, b"%s %d" % (self._state, sequence_number))

    def _wait_for_other_leases(self) -> None:
        """Waits until the existing leases are released or expire. Raises UserError if one is renewed instead."""
        initial_leases = self._read_other_leases()
        if initial_leases:
            print(f"Waiting to see whether the lock on {escape_line(self._directory)} expires.", file=sys.stderr)
        leases, deadline = initial_leases, time.monotonic() + LEASE_TIMEOUT_SECONDS
        while leases and time.monotonic() < deadline:
            time.sleep(HEARTBEAT_SECONDS / 3)
            leases = {path: content for path, content in self._read_other_leases().items() if path in initial_leases}
            # Of two pending leases, the one whose path sorts first has priority.
            renewed_paths = [path for path, content in leases.items() if content != initial_leases[path]]
            if any(path < self._path or leases[path].startswith(_ACQUIRED_STATE) for path in renewed_paths):
                raise _create_conflict_error(self._directory)
        if any(content != initial_leases[path] for path, content in leases.items()):
            raise _create_conflict_error(self._directory)
        storage.delete_files(list(leases))

    def _read_other_leases(self) -> dict[str, bytes]:
        leases = {}
        for path in storage.list_files(self._lease_directory).keys() - {self._path}:
            try:
                leases[path] = storage.read_bytes(path)
            except OSError:  # The lease was released, or rewritten during the read.
                if storage.exists(path):
                    leases[path] = storage.read_bytes(path)
        return leases
