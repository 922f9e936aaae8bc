"""Streams the members of a 7z archive, without extracting them to disk or loading them into memory.

py7zr can only push bytes into a writer, so it runs in a thread and writes each member into a pipe.
"""

import contextlib
import io
import os
import queue
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import IO, override

import py7zr

from pipelines.sources.files import InputFile, is_hidden
from schemas.support.errors import UserError

_MAX_HEADER_BYTES = 64 << 10  # Enough for hundreds of members, where a dump has eight.
_OPEN_LOCK = threading.Lock()


def stream_members(file: InputFile, is_selected: Callable[[InputFile], bool]) -> Iterator[InputFile]:
    """Yields the selected members in archive order. Each must be read once, to its end, before the next."""
    with file.open_raw() as raw_file:
        try:
            archive = _open_archive(raw_file)
            sizes = {entry.filename: entry.uncompressed for entry in archive.list() if not entry.is_directory}
            file.check_expansion(sum(sizes.values()))
            targets = [name for name in sizes if not is_hidden(name) and is_selected(InputFile(name, sizes[name]))]
            for name, pipe in _extract_to_pipes(archive, targets):
                yield InputFile(f"{file.path}/{name}", sizes[name], lambda _, pipe=pipe: pipe)  # type: ignore[misc]
        except UserError:
            raise
        except Exception as error:  # Each of py7zr's codecs raises its own exception types.
            raise UserError(f"{file.path} is truncated, corrupt or not a 7z ({error}); download it again") from None


def _open_archive(raw_file: IO[bytes]) -> py7zr.SevenZipFile:
    """Lowers py7zr's header size limit, whose default lets a few compressed kilobytes expand to gigabytes."""
    with _OPEN_LOCK:
        previous_limit, py7zr.archiveinfo.MAX_HEADER_SIZE = py7zr.archiveinfo.MAX_HEADER_SIZE, _MAX_HEADER_BYTES
        try:
            return py7zr.SevenZipFile(raw_file)
        finally:
            py7zr.archiveinfo.MAX_HEADER_SIZE = previous_limit


def _extract_to_pipes(archive: py7zr.SevenZipFile, targets: list[str]) -> Iterator[tuple[str, IO[bytes]]]:
    pipe_factory = _PipeFactory()
    with ThreadPoolExecutor(1) as pool:
        extraction = pool.submit(archive.extract, targets=targets, factory=pipe_factory)
        extraction.add_done_callback(lambda _: pipe_factory.close_pipes())
        readers = iter(pipe_factory.readers.get, None)
        try:
            for name, pipe in readers:
                with pipe:
                    if pipe.peek(1):  # An empty pipe means that extraction failed; its error is raised below.
                        yield name, pipe
        finally:
            for _, pipe in readers:  # If the reader stopped early, closing the pipes stops the thread.
                pipe.close()
        extraction.result()


class _PipeFactory(py7zr.io.WriterFactory):
    def __init__(self) -> None:
        self.readers: queue.SimpleQueue[tuple[str, io.BufferedReader] | None] = queue.SimpleQueue()
        self._writer: IO[bytes] | None = None

    @override
    def create(self, filename: str) -> py7zr.io.Py7zIO:
        self._close_writer()
        read_fd, write_fd = os.pipe()
        self._writer = open(write_fd, "wb")  # noqa: SIM115
        self.readers.put((filename, open(read_fd, "rb")))  # noqa: SIM115
        return self._writer  # type: ignore[return-value]

    def close_pipes(self) -> None:
        self._close_writer()
        self.readers.put(None)

    def _close_writer(self) -> None:
        if self._writer:
            with contextlib.suppress(OSError):  # The reader has closed the pipe.
                self._writer.close()
