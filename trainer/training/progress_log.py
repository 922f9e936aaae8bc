"""The trainer's text output, on stdout and in a file, with a periodic progress line."""

import contextlib
import datetime
import threading
import time
from collections.abc import Iterator
from typing import Self

from schemas.support import storage
from schemas.support.errors import UserError
from schemas.support.terminal import escape_line

_PROGRESS_INTERVAL_SECONDS = 20.0
_MIN_ACTIVITY_SECONDS = 1.0


class ProgressLog:
    """A context manager. Its thread prints the progress line, because one step or validation can take minutes."""

    def __init__(self, interval_seconds: float = _PROGRESS_INTERVAL_SECONDS) -> None:
        self.status = "starting"  # the progress line
        self._activity: tuple[str, float] | None = None  # its name and start time
        self._path: str | None = None
        self._unwritten_lines: list[str] = []
        self._lock, self._is_closed = threading.RLock(), threading.Event()
        self._thread = threading.Thread(target=self._print_periodically, args=[interval_seconds], daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, error_type: object, error: BaseException | None, traceback: object) -> None:
        self._is_closed.set()
        self._thread.join()
        if isinstance(error, UserError):  # The caller prints it.
            self._record_line(f"error: {error}")
        self._flush_file()

    def attach_file(self, path: str) -> None:
        """Appends all lines, including the earlier ones, to `path`."""
        self._path = path
        self._flush_file()

    def write_line(self, line: str) -> None:
        with self._lock:
            self._record_line(line)
            if self._path and storage.is_local(self._path):
                self._flush_file()
            print(escape_line(line), flush=True)

    @contextlib.contextmanager
    def track_activity(self, name: str) -> Iterator[None]:
        """Adds `name` and its duration to the progress line, once it has taken a second."""
        previous_activity, self._activity = self._activity, (name, time.monotonic())
        try:
            yield
        finally:
            self._activity = previous_activity

    def _print_periodically(self, interval_seconds: float) -> None:
        while not self._is_closed.wait(interval_seconds):
            activity = self._activity
            seconds = time.monotonic() - activity[1] if activity else 0
            suffix = (
                f"; {activity[0]} for {format_duration(seconds)}"
                if activity and seconds >= _MIN_ACTIVITY_SECONDS
                else ""
            )
            with contextlib.suppress(BrokenPipeError):  # The main thread raises it at its next line.
                self.write_line(self.status + suffix)
            self._flush_file()

    def _record_line(self, line: str) -> None:
        timestamp = datetime.datetime.now().astimezone().isoformat(timespec="seconds")
        self._unwritten_lines.append(f"{timestamp} {escape_line(line)}\n")

    def _flush_file(self) -> None:
        """A failure does not end the run: the next call retries. Other workers have no file, and keep their lines."""
        with self._lock, contextlib.suppress(OSError):
            if not (self._path and self._unwritten_lines):
                return
            content = "".join(self._unwritten_lines).encode(errors="backslashreplace")
            if storage.is_local(self._path):
                with open(self._path, "ab") as file:
                    file.write(content)
            else:  # Object stores cannot append.
                previous_content = storage.read_bytes(self._path) if storage.exists(self._path) else b""
                storage.write_bytes(self._path, previous_content + content)
            self._unwritten_lines.clear()


def format_duration(seconds: float) -> str:
    return str(datetime.timedelta(seconds=round(seconds)))
