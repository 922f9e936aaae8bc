"""Reads `--config`, a TOML file whose keys are the flags of `trainer.task` and the fields of `--set`."""

import os
import tomllib
from collections.abc import Mapping
from typing import Any

from schemas.support import settings, storage
from schemas.support.errors import UserError
from trainer.training.settings import CONFIG_FIELDS, TrainingArguments

_DIRECTORY_NAMES = ("data", "job_dir")


def resolve_arguments(values: Mapping[str, Any]) -> tuple[str, str, TrainingArguments]:
    """Returns `data`, `job_dir` and the other arguments. `values` override the file that `values["config"]` names."""
    values = {name: value for name, value in values.items() if value is not None}
    file_values = _read_config_file(os.fspath(values["config"])) if "config" in values else {}
    values = _normalize_values(values)
    merged: dict[str, Any] = file_values | values | {"set": (*file_values.get("set", ()), *values["set"])}
    merged.setdefault("job_dir", os.environ.get("AIP_CHECKPOINT_DIR"))  # set by Vertex AI
    if missing_names := [f"--{name}" for name in _DIRECTORY_NAMES if not merged.get(name)]:
        raise UserError(f"the following arguments are required: {', '.join(missing_names)}")
    data, job_dir = (os.fspath(merged.pop(name)) for name in _DIRECTORY_NAMES)
    return data, job_dir, TrainingArguments(**merged)


def _read_config_file(path: str) -> dict[str, Any]:
    try:
        values = tomllib.loads(storage.read_bytes(storage.to_absolute(path)).decode("utf-8-sig"))
        if isinstance(values.get("set"), dict):
            values |= values.pop("set")
        if "config" in values:
            raise UserError("a config file cannot include another: remove config")
        known_names = [*_DIRECTORY_NAMES, *settings.get_setting_names(TrainingArguments), *CONFIG_FIELDS]
        settings.reject_unknown_settings(values, known_names)
        for name in _DIRECTORY_NAMES:
            if not isinstance(values.get(name, ""), str):
                raise UserError(f"{name} must be a string, not {values[name]!r}")
        return _normalize_values(values)
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise UserError(f"--config {path} is not valid TOML: {error}") from None
    except UserError as error:
        raise UserError(f"--config {path}: {error}") from None


def _normalize_values(values: Mapping[str, Any]) -> dict[str, Any]:
    """Validates the flags, and appends every other value to "set" as a FIELD=VALUE assignment."""
    fields = dict(values)
    directories = {name: fields.pop(name) for name in _DIRECTORY_NAMES if name in fields}
    flags = settings.validate_fields(TrainingArguments, settings.pop_fields(fields, TrainingArguments))
    assignments = (f"{name}={_format_value(value)}" for name, value in fields.items())
    return directories | flags | {"set": (*flags.get("set", ()), *assignments)}


def _format_value(value: object) -> str:
    if isinstance(value, list | tuple | set):
        return ",".join(map(str, value))
    return os.fspath(value) if isinstance(value, os.PathLike) else str(value)
