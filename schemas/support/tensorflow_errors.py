"""Converts TensorFlow's file errors into OSErrors."""

import contextlib
import errno
import os
from collections.abc import Iterator

import tensorflow as tf

from schemas.support.errors import get_root_cause, to_single_line


@contextlib.contextmanager
def convert_tensorflow_errors() -> Iterator[None]:
    """Wrap only file I/O in this, because it interprets ResourceExhaustedError as a full disk."""
    try:
        yield
    except Exception as error:
        cause = get_root_cause(error)
        if isinstance(cause, tf.errors.ResourceExhaustedError):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC)) from None
        if isinstance(cause, tf.errors.OpError):
            raise OSError(to_single_line(cause.message)) from None
        raise
