"""Lets `pipelines.mine` take a table in memory, by writing it to a temporary file for the job's workers."""

import contextlib
import itertools
import json
import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from schemas.support.errors import UserError
from schemas.support.paths import to_path_list

_FILE_NAME = "in_memory_table.jsonl"


@contextlib.contextmanager
def open_input_paths(inputs: Any, is_local_runner: bool) -> Iterator[list[str]]:
    """Yields `inputs` as a list if they are paths, or else the path of a temporary JSON Lines file of their rows."""
    items = _iterate_items(inputs)
    head = list(itertools.islice(items, 1))
    if not head or isinstance(head[0], str | os.PathLike):
        paths = [*head, *items]
        if invalid_paths := [path for path in paths if not isinstance(path, str | os.PathLike)]:
            raise UserError(f"inputs has both paths and a value of type {type(invalid_paths[0]).__name__}")
        yield to_path_list(paths)
        return
    if not is_local_runner:
        raise UserError("inputs is a table in memory, which remote workers cannot read; save it and pass its path")
    with tempfile.TemporaryDirectory() as directory:
        with open(path := os.path.join(directory, _FILE_NAME), "w", encoding="ascii") as file:
            for row in itertools.chain(head, items):
                if not isinstance(row, Mapping | list | tuple):
                    raise UserError(f"inputs has a row of type {type(row).__name__}; expected a dict")
                print(json.dumps(row, default=_convert_value), file=file)
        yield [path]


def _iterate_items(inputs: Any) -> Iterator[Any]:
    """Returns the paths or the rows. pandas is not a dependency, so a DataFrame is recognized by its methods."""
    if isinstance(inputs, str | os.PathLike):
        return iter([inputs])
    if hasattr(inputs, "itertuples"):
        frame = inputs.reset_index(allow_duplicates=True) if any(inputs.index.names) else inputs
        if len(duplicate_names := frame.columns[frame.columns.duplicated()]):
            raise UserError(f"inputs has several columns named {duplicate_names[0]!r}; rename or drop one")
        return iter(frame.astype(object).where(frame.notna(), None).to_dict("records"))
    if hasattr(inputs, "__arrow_c_stream__"):
        import pyarrow as pa

        return (row for batch in pa.RecordBatchReader.from_stream(inputs) for row in batch.to_pylist())
    if isinstance(inputs, Iterable) and not isinstance(inputs, Mapping | bytes):
        return iter(inputs)
    raise UserError(
        f"inputs must be paths, a DataFrame, an Arrow table or a list of dicts, not of type {type(inputs).__name__}"
    )


def _convert_value(value: Any) -> Any:
    """Converts a value that JSON has no type for."""
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if hasattr(value, "tolist"):  # A NumPy array or scalar.
        return value.tolist()
    return None if type(value).__name__ in ("NAType", "NaTType") else str(value)
