"""Loads and calls the function of --drop_if, --drop_pair_if or --rewrite. Imports nothing heavy."""

import contextlib
import dataclasses
import functools
import itertools
import pkgutil
import sys
import types
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, Self

from pipelines.sources.plain_text import remove_surrogates
from schemas.support.errors import UserError

type BatchFunction = Callable[[list[Any]], Iterable[Any]]  # Returns one result for each item.

_BATCH_SIZE = 256  # A classifier may load a whole batch into memory.

_registered_functions: dict[int, BatchFunction] = {}


@dataclasses.dataclass(frozen=True)
class UserFunction:
    flag: str
    name: str  # Stored in the report, so it excludes the directory.
    load_function: Callable[[], BatchFunction]

    @classmethod
    def parse(cls, flag: str, spec: BatchFunction | str) -> Self:
        """Takes a callable, "module:function" or "file.py:function". A file's source code is sent to the workers."""
        if callable(spec):
            return cls(flag, getattr(spec, "__name__", type(spec).__name__), lambda: spec)
        location, _, name = str(spec).rpartition(":")
        if not (location and name):
            raise UserError(f"{flag} must be a function, module:function or file.py:function, not {spec!r}")
        with _wrap_errors(f"{flag} {spec} cannot be loaded:"):
            code = Path(location).expanduser().read_bytes() if location.endswith(".py") else None
            load_function = functools.partial(_load_function, location, name, code)
            if not callable(load_function()):
                raise TypeError(f"{name} is not a function")
        return cls(flag, Path(spec).name, load_function)

    def flag_items(self, items: Iterable[Any], noun: str) -> list[bool]:
        """Returns True for each item to drop. `noun` names an item in error messages."""
        flags = []
        for result in self._map_items(items, noun):
            # A score, a label or a regex match is nearly always truthy, and would drop every item.
            if hasattr(result, "__len__") or result not in (False, True):
                raise self._create_type_error(result, noun, "True to drop it or False to keep it")
            flags.append(bool(result))
        return flags

    def rewrite_texts(self, texts: Iterable[str]) -> list[str]:
        new_texts = []
        for result in self._map_items(texts, "text"):
            if not isinstance(result, str):
                raise self._create_type_error(result, "text", 'a string, or "" to drop it')
            new_texts.append(remove_surrogates(result))
        return new_texts

    @contextlib.contextmanager
    def register_for_fork(self) -> Iterator[Self]:
        """Yields a picklable proxy that is valid in this process and its forks, so the function is never pickled."""
        _registered_functions[id(self)] = self.load_function()
        try:
            yield dataclasses.replace(self, load_function=functools.partial(_get_registered_function, id(self)))
        finally:
            del _registered_functions[id(self)]

    def check_picklable(self, serialize: Callable[[Any], object]) -> None:
        with _wrap_errors(
            f"{self.flag} {self.name} cannot be pickled for the workers, so pass it as file.py:function:"
        ):
            serialize(self)

    def _map_items(self, items: Iterable[Any], noun: str) -> Iterator[Any]:
        for batch in itertools.batched(items, _BATCH_SIZE, strict=False):
            with _wrap_errors(f"{self.flag} {self.name} raised"):
                output = self.load_function()(list(batch))
                output = output.tolist() if hasattr(output, "tolist") else output  # An array, a tensor or a Series.
                results = list(output) if isinstance(output, Iterable) and not isinstance(output, str) else None
            if results is None or len(results) != len(batch):
                actual = f"a {type(output).__name__}" if results is None else f"{len(results)} value(s)"
                raise UserError(
                    f"{self.flag} {self.name} returned {actual} for {len(batch)} {noun}(s); return one value for each"
                )
            yield from results

    def _create_type_error(self, result: Any, noun: str, expected: str) -> UserError:
        return UserError(f"{self.flag} {self.name} returned a {type(result).__name__} for a {noun}; return {expected}")


def _get_registered_function(key: int) -> BatchFunction:
    return _registered_functions[key]


def _load_function(location: str, name: str, code: bytes | None) -> BatchFunction:
    return pkgutil.resolve_name(f"{location}:{name}") if code is None else getattr(_load_module(location, code), name)


@functools.lru_cache(maxsize=3)  # One for each flag.
def _load_module(path: str, code: bytes) -> types.ModuleType:
    sys.path.append(str(Path(path).expanduser().resolve().parent))  # Like a script, it may import sibling modules.
    name = f"user_{Path(path).stem}"
    module = sys.modules[name] = types.ModuleType(name)
    module.__file__ = path
    exec(compile(code, path, "exec"), vars(module))
    return module


@contextlib.contextmanager
def _wrap_errors(prefix: str) -> Iterator[None]:
    """Converts any exception to a one-line UserError."""
    try:
        yield
    except (Exception, SystemExit) as error:
        raise UserError(" ".join(f"{prefix} {type(error).__name__}: {error}".split())) from None
