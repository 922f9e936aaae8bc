"""UserError, which commands report without a traceback, and conversions to it."""

import contextlib
import errno
from collections.abc import Iterator

_DISK_FULL_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class UserError(Exception):
    """An error that the user can fix. Its message is one line that names the file or flag, and the fix."""


@contextlib.contextmanager
def convert_file_errors(destination: object = "the output") -> Iterator[None]:
    """Converts an OSError into a UserError. A disk-full error has no file name, so its message names `destination`."""
    try:
        yield
    except BrokenPipeError:  # A closed stdout, which `run_command` handles.
        raise
    except OSError as error:
        if error.errno in _DISK_FULL_ERRNOS:
            raise UserError(f"cannot write {destination} ({error.strerror}): free some disk space") from None
        raise UserError(to_single_line(error)) from None


def get_root_cause(error: BaseException) -> BaseException:
    """Returns the innermost exception in the chain, since libraries wrap errors in their own types."""
    while error.__context__ and not error.__suppress_context__:
        error = error.__context__
    return error


def to_single_line(text: object) -> str:
    return " ".join(str(text).split())
