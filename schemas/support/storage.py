"""File operations on local paths and on URLs such as gs://bucket/name, through fsspec.

Every failure is an OSError. Files are never decompressed here.
"""

import contextlib
import glob
import io
import logging
import os
import posixpath
import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from typing import IO, Any, override

import fsspec
from fsspec.spec import AbstractBufferedFile

from schemas.support import paths

_MIN_READ_AHEAD_BYTES, _MAX_READ_AHEAD_BYTES = 1 << 20, 16 << 20

to_absolute = paths.to_absolute
is_local = paths.is_local
join = posixpath.join


def exists(path: str) -> bool:
    return _get_entry_type(path) is not None


def is_file(path: str) -> bool:
    return _get_entry_type(path) == "file"


def get_size(path: str) -> int:
    with _resolve_path(path) as (file_system, key):
        return file_system.size(key)


def list_directory(directory: str) -> list[str]:
    """Returns the sorted names of the files and subdirectories in `directory`, which need not exist."""
    with _resolve_path(directory) as (file_system, key), contextlib.suppress(FileNotFoundError):
        entries = (entry.rstrip("/") for entry in file_system.ls(key, detail=False))
        return sorted({posixpath.basename(entry) for entry in entries if entry != key})
    return []


def list_files(directory: str) -> dict[str, int]:
    """Returns {path: size} for the files under `directory`, recursively."""
    with _resolve_path(directory) as (file_system, key):
        sizes = _get_file_sizes(file_system.find(key, detail=True))
    prefix = join(key, "")
    return {join(directory, path.removeprefix(prefix)): size for path, size in sizes.items() if path != key}


def match_files(pattern: str) -> dict[str, int]:
    """Returns {path: size} for the files that match a glob pattern, in which `**` matches across directories."""
    # fsspec accepts `**` only as a whole path component.
    pattern = re.sub(r"(?<!/)\*\*+", "*", re.sub(r"/\*\*+(?=[^/*])", "/**/*", pattern))
    with _resolve_path(pattern) as (file_system, key):
        sizes = _get_file_sizes(file_system.glob(key, detail=True))
    scheme, separator, _ = pattern.rpartition("://")
    return {scheme + separator + path: size for path, size in sizes.items()}


def open_file(path: str) -> IO[bytes]:
    """Opens a seekable binary stream for reading."""
    if is_local(path):
        return open(path, "rb")
    return _RemoteReader(None, path, block_size=_MIN_READ_AHEAD_BYTES, size=get_size(path))


def create_file(path: str) -> IO[bytes]:
    """Opens a binary stream for writing, and creates the parent directories."""
    with _resolve_path(path) as (file_system, key):
        return file_system.open(key, "wb")


def read_bytes(path: str, max_bytes: int | None = None) -> bytes:
    end = max_bytes and min(max_bytes, get_size(path))  # Cloud Storage rejects a range request on an empty object.
    with _resolve_path(path) as (file_system, key):
        return file_system.cat_file(key, end=end)


def read_range(path: str, offset: int, size: int) -> bytes:
    with _resolve_path(path) as (file_system, key):
        return file_system.cat_file(key, offset, offset + size)


def write_bytes(path: str, content: bytes) -> None:
    """Writes a file, and creates the parent directories."""
    with _resolve_path(path) as (file_system, key):
        file_system.pipe_file(key, content)


def write_atomically(path: str, content: bytes) -> None:
    """Writes through a temporary file, so that a crash or a full disk leaves the previous file intact."""
    temporary_path = path + ".partial"
    try:
        write_bytes(temporary_path, content)
        sync_file(temporary_path)
        move_files([temporary_path], [path])
    except OSError:
        delete_files([temporary_path])
        raise


def sync_file(path: str) -> None:
    """Calls fsync on a local file, because a preempted machine loses its page cache."""
    if is_local(path):
        with open(path, "rb") as file:
            os.fsync(file.fileno())


def copy_file(source: str, destination: str) -> None:
    """Copies a file, within one file system or between two."""
    with (
        open_file(source) as reader,
        _resolve_path(destination) as (file_system, key),
        file_system.open(key, "wb") as writer,
    ):
        shutil.copyfileobj(reader, writer, _MAX_READ_AHEAD_BYTES)


def move_files(sources: Sequence[str], destinations: Sequence[str]) -> None:
    """Moves files within one file system, and overwrites existing destinations. Each file appears atomically."""
    if all(map(is_local, sources)):
        for source, destination in zip(sources, destinations, strict=True):
            os.replace(source, destination)
        return
    with _resolve_path(destinations[0]) as (file_system, _):
        file_system.copy(list(map(_to_key, sources)), list(map(_to_key, destinations)))
    delete_files(sources)


def delete_files(file_paths: Sequence[str]) -> None:
    """Deletes files from one file system, and ignores those that do not exist."""
    if all(map(is_local, file_paths)):
        for path in filter(os.path.lexists, file_paths):
            os.remove(path)
        return
    # One call, which Cloud Storage takes in batches. Unescaped, a name such as "pairs[2]" would be a glob pattern.
    with _resolve_path(file_paths[0]) as (file_system, _), contextlib.suppress(FileNotFoundError):
        file_system.rm([glob.escape(_to_key(path)) for path in file_paths])


def delete_directory(directory: str) -> None:
    """Deletes `directory` recursively, if it exists."""
    if os.path.isdir(directory):
        shutil.rmtree(directory)
    else:
        delete_files(list(list_files(directory)))


class _RemoteReader(AbstractBufferedFile):
    """fsspec's read-ahead buffer over `read_range`, so that a failure in mid-stream is an OSError too."""

    _sequential_start = 0  # The offset of the last read that was not contiguous with the buffer.

    @override
    def read(self, length: int = -1) -> bytes:
        """Reads ahead by an eighth of the bytes read sequentially, which bounds what a zip or Parquet seek discards."""
        if not self.cache.start <= self.loc <= self.cache.end:
            self._sequential_start = self.loc
        read_ahead_bytes = (self.loc - self._sequential_start) // 8
        self.cache.blocksize = min(max(read_ahead_bytes, _MIN_READ_AHEAD_BYTES), _MAX_READ_AHEAD_BYTES)
        return super().read(length)

    @override
    def _fetch_range(self, start: int, end: int) -> bytes:
        return read_range(self.path, start, end - start)

    @override
    def seek(self, loc: int, whence: int = io.SEEK_SET) -> int:
        try:
            return super().seek(loc, whence)
        except ValueError as error:  # zipfile detects a truncated archive by the OSError that a local file raises.
            raise OSError(f"{self.path}: {error}") from None


@contextlib.contextmanager
def _resolve_path(path: str) -> Iterator[tuple[fsspec.AbstractFileSystem, str]]:
    """Yields the file system of `path` and its key there. Converts a remote client's errors into OSErrors."""
    if is_local(path):
        yield fsspec.filesystem("file", auto_mkdir=True), _to_key(path)
        return
    try:
        yield _get_remote_file_system(path.partition("://")[0]), _to_key(path)
    except FileNotFoundError:
        raise FileNotFoundError(f"{path} does not exist, or its bucket does not") from None
    except Exception as error:
        if getattr(error, "code", None) == 401:
            raise PermissionError(f"{path} requires credentials; run gcloud auth application-default login") from None
        if str(error).startswith("Forbidden"):  # gcsfs's message for HTTP 403
            raise PermissionError(f"access to {path} is denied; check the permissions of your credentials") from None
        raise ConnectionError(f"cannot access {path}: {error}") from None


def _get_remote_file_system(scheme: str) -> fsspec.AbstractFileSystem:
    """Disables the listings cache, because other processes write to the same directories."""
    if scheme != "gs":
        return fsspec.filesystem(scheme, use_listings_cache=False)
    # fsspec's default for gs:// is an experimental subclass, which opens gRPC channels. Those do not survive a fork.
    from gcsfs import core

    logging.getLogger("gcsfs").setLevel(logging.CRITICAL)  # It logs a traceback for each error that it raises.
    return core.GCSFileSystem(use_listings_cache=False)


def _to_key(path: str) -> str:
    return os.path.abspath(path) if is_local(path) else path.partition("://")[2].rstrip("/")


def _get_entry_type(path: str) -> str | None:
    """Unlike fsspec's `exists` and `isfile`, does not mistake a permission or network error for a missing file."""
    with _resolve_path(path) as (file_system, key), contextlib.suppress(FileNotFoundError, NotADirectoryError):
        return file_system.info(key)["type"]
    return None


def _get_file_sizes(entries: Mapping[str, Mapping[str, Any]]) -> dict[str, int]:
    """Keeps files and symbolic links to files. Drops directories, and the objects that mark them in a bucket."""
    return {
        path: entry["size"]
        for path, entry in entries.items()
        if (os.path.isfile(path) if entry.get("islink") else entry["type"] == "file" and not path.endswith("/"))
    }
