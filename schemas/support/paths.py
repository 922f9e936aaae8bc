"""Paths as users pass them: strings or `Path`s, either local or URLs such as gs://bucket/name."""

import os
from collections.abc import Sequence

from schemas.support.errors import UserError

PathLike = str | os.PathLike[str]


def to_path_list(paths: PathLike | Sequence[PathLike]) -> list[str]:
    if path_list := [os.fspath(path) for path in ([paths] if isinstance(paths, str | os.PathLike) else paths)]:
        return path_list
    raise UserError("the list of inputs is empty")


def is_local(path: str) -> bool:
    return "://" not in path


def to_absolute(path: PathLike) -> str:
    """Returns an absolute path or a URL, without a trailing slash."""
    path = os.fspath(path)
    return os.path.abspath(os.path.expanduser(path)) if is_local(path) else path.rstrip("/")


def to_relative(path: PathLike, directory: PathLike) -> str:
    """Returns `path` relative to `directory`, for metadata that must not reveal the user's directory layout.

    If the two have only the root in common, a relative path would contain all of `path`, so this returns its base name.
    """
    path, directory = to_absolute(path), to_absolute(directory)
    if is_local(path) != is_local(directory):
        return os.path.basename(path)
    relative_path = os.path.relpath(path, directory)
    depth = directory.rpartition("://")[2].strip("/").count("/") + 1
    return relative_path if relative_path.split("/").count("..") < depth else os.path.basename(path)


def to_portable_path(path: str, directory: str) -> str:
    """Like `to_relative`, but returns a path that `resolve_portable_path` can resolve.

    A relative path, a model ID and a URL in another bucket are returned unchanged.
    """
    if is_local(path) and not os.path.isabs(path):
        return path
    relative_path, home = "./" + to_relative(path, directory), os.path.expanduser("~/")
    if resolve_portable_path(relative_path, directory) == path or (is_local(path) and not is_local(directory)):
        return relative_path[2:] if relative_path.startswith("./../") else relative_path
    if not is_local(path):
        return path
    return f"~/{path.removeprefix(home)}" if path.startswith(home) else os.path.relpath(path, to_absolute(directory))


def resolve_portable_path(portable_path: str, directory: str) -> str:
    """The inverse of `to_portable_path`."""
    if not portable_path.startswith((".", "~")):
        return portable_path
    scheme, separator, base_path = to_absolute(directory).rpartition("://")
    return scheme + separator + os.path.normpath(os.path.join(base_path, os.path.expanduser(portable_path)))


def strip_directory(path_or_id: str) -> str:
    """Returns the base name of a path. Any other string, such as a Hugging Face model ID, is returned unchanged."""
    return os.path.basename(path_or_id) if path_or_id.startswith((".", "~", "/")) else path_or_id
