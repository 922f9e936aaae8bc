"""Imports TensorFlow with its startup logging suppressed. Set TF_CPP_MIN_LOG_LEVEL=0 to see it."""

import contextlib
import importlib
import logging
import os
import sys

from schemas.support import cuda
from schemas.support.errors import UserError


def import_tensorflow() -> None:
    """Call this before any other import of TensorFlow."""
    with contextlib.suppress(UserError):  # The trainer reports the error if the machine has a GPU.
        cuda.load_libraries()
    if os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3") == "0" or "tensorflow" in sys.modules:
        return
    # TensorFlow's libraries write to file descriptor 2 as they load, before they read any log level.
    stderr_descriptor = os.dup(2)
    try:
        with open(os.devnull, "wb") as null_file:
            os.dup2(null_file.fileno(), 2)
            importlib.import_module("tensorflow")
    finally:
        os.dup2(stderr_descriptor, 2)
        os.close(stderr_descriptor)
    for name in ("tensorflow", "absl"):
        logging.getLogger(name).setLevel(logging.ERROR)
