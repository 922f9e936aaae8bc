"""Flag parsing and error reporting for all commands.

This module imports only the standard library, so that `--help` does not wait for TensorFlow or Beam to load.
"""

import argparse
import gc
import os
import re
import sys
from collections.abc import Callable
from typing import Any, NoReturn, override

from schemas.support.errors import UserError, convert_file_errors
from schemas.support.terminal import escape_line

_FLAG_NAME = re.compile(r"(?<=^--)\w[\w-]*(?==|$)")


class ArgumentParser(argparse.ArgumentParser):
    """Accepts `--job-dir` for `--job_dir`, rejects abbreviated flags, and raises UserError instead of exiting."""

    def __init__(self, prog: str, description: str | None = None, **options: Any) -> None:
        formatter = argparse.RawDescriptionHelpFormatter
        super().__init__(prog, description=description, allow_abbrev=False, formatter_class=formatter, **options)

    @override
    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        arguments = list(sys.argv[1:] if args is None else args)
        end_index = arguments.index("--") if "--" in arguments else len(arguments)
        flags = [
            _FLAG_NAME.sub(lambda match: match[0].replace("-", "_"), argument) for argument in arguments[:end_index]
        ]
        return super().parse_known_args(flags + arguments[end_index:], namespace)

    @override
    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message} (see --help)")


def run_command(main: Callable[[], object]) -> None:
    """Runs `main`. On a UserError or an OSError, prints one line and exits with a non-zero status."""
    gc.set_threshold(100_000)  # Each collection would rescan the millions of objects in a TensorFlow graph.
    try:
        with convert_file_errors():
            main()
    except BrokenPipeError:
        # The reader, such as `head`, closed the pipe. Redirect stdout, or the flush at exit would raise again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(141)
    except UserError as error:
        sys.exit(f"error: {escape_line(str(error))}")
    except KeyboardInterrupt:
        sys.exit(130)
