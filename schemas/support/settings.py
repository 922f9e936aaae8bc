"""Settings declared as dataclass fields, from which their flags, help text and validation are derived.

    @dataclasses.dataclass(frozen=True)
    class TrainingConfig:
        epochs: int = setting(20, "number of epochs", minimum=1)

    add_flags(parser, TrainingConfig, "training")  # --epochs N    number of epochs (default: 20)
    build_config(TrainingConfig, {"epochs": 0})    # UserError: --epochs must be at least 1, not 0

The parser's result omits flags that were not passed, so a command can forward it to the API as keyword arguments.
"""

import argparse
import dataclasses
import difflib
import math
import os
import types
import typing
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal

import msgspec

from schemas.support.errors import UserError

_COLLECTION_TYPES = (frozenset, tuple, list)
_METADATA_KEY = "setting"


@dataclasses.dataclass(frozen=True)
class _SettingSpec:
    help: str
    minimum: float
    maximum: float
    metavar: str | None
    parse: Callable[[Any], Any] | None
    const: str | None


def setting(
    default: Any,
    help: str,  # noqa: A002
    *,
    minimum: float = -math.inf,
    maximum: float = math.inf,
    metavar: str | None = None,
    parse: Callable[[Any], Any] | None = None,
    const: str | None = None,
) -> Any:
    """Declares a field whose type is a number, a string, a bool, a `Literal` or a collection of these, or None.

    `help`, `metavar` and `const` are as in argparse: `const` is the value of a flag passed without an argument.
    `parse` replaces validation by type: it converts the user's value, or raises UserError.
    """
    spec = _SettingSpec(help, minimum, maximum, metavar, parse, const)
    return dataclasses.field(default=default, metadata={_METADATA_KEY: spec})


def get_setting_names(config_class: Any) -> list[str]:
    return list(_get_setting_fields(config_class))


def get_setting_bounds(config_class: Any) -> dict[str, tuple[float, float]]:
    """Returns {setting name: (minimum, maximum)}."""
    specs = {name: field.metadata[_METADATA_KEY] for name, field in _get_setting_fields(config_class).items()}
    return {name: (spec.minimum, spec.maximum) for name, spec in specs.items()}


def add_flags(parser: argparse.ArgumentParser, config_class: Any, title: str, defaults: Mapping[str, Any] = {}) -> None:
    """Adds an argument group with a flag for each setting. `defaults` overrides the defaults that the help shows."""
    group = parser.add_argument_group(title)
    for name, field in _get_setting_fields(config_class).items():
        spec, (item_type, is_collection) = field.metadata[_METADATA_KEY], _parse_annotation(field.type)
        options: dict[str, Any] = {"nargs": "+", "action": "extend"} if is_collection else {}
        if item_type is bool:
            options["action"] = "store_true"
        elif typing.get_origin(item_type) is Literal:
            options["choices"] = typing.get_args(item_type)
        elif item_type in (int, float):
            options |= {"type": item_type, "metavar": spec.metavar or "N"}
        else:
            options["metavar"] = spec.metavar
        if spec.const:
            options |= {"nargs": "?", "const": spec.const}
        default = defaults.get(name, field.default)
        default_text = f" (default: {default})" if type(default) in (int, float, str) and default != "" else ""
        group.add_argument(f"--{name}", default=argparse.SUPPRESS, help=spec.help + default_text, **options)


def pop_fields(values: dict[str, Any], config_class: Any) -> dict[str, Any]:
    """Removes the settings of `config_class` from `values`, and returns them."""
    return {name: values.pop(name) for name in get_setting_names(config_class) if name in values}


def build_config[T](config_class: Callable[..., T], values: Mapping[str, Any]) -> T:
    """Validates `values`, and instantiates `config_class`. A value of None selects the default."""
    return config_class(**validate_fields(config_class, values))


def build_configs(config_classes: Sequence[Any], values: Mapping[str, Any]) -> list[Any]:
    """Instantiates each class with the values that it declares."""
    reject_unknown_settings(
        values, [name for config_class in config_classes for name in get_setting_names(config_class)]
    )
    return [build_config(config_class, pop_fields(dict(values), config_class)) for config_class in config_classes]


def validate_fields(config_class: Any, values: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the values that are not None, validated and converted to their fields' types."""
    fields = _get_setting_fields(config_class)
    reject_unknown_settings(values, fields)
    return {name: _validate_value(fields[name], value) for name, value in values.items() if value is not None}


def reject_unknown_settings(setting_names: Iterable[str], known_names: Iterable[str]) -> None:
    for name in setting_names:
        if name not in known_names:
            matches = difflib.get_close_matches(name, known_names, n=1)
            raise UserError(f"there is no setting {name}" + (f"; did you mean {matches[0]}?" if matches else ""))


def _validate_value(field: dataclasses.Field, raw_value: Any) -> Any:
    spec, (item_type, is_collection) = field.metadata[_METADATA_KEY], _parse_annotation(field.type)
    items = (
        raw_value
        if is_collection and isinstance(raw_value, Iterable) and not isinstance(raw_value, str)
        else [raw_value]
    )
    items = [os.fspath(item) if isinstance(item, os.PathLike) else item for item in items]
    value = items if is_collection else items[0]
    if spec.parse:
        return spec.parse(value)
    try:
        value = msgspec.convert(value, field.type)
    except msgspec.ValidationError:
        choices = typing.get_args(item_type)
        expected = f"one of {', '.join(choices)}" if choices else f"of type {item_type.__name__}"
        raise UserError(f"--{field.name} must be {expected}, not {raw_value!r}") from None
    minimum, maximum = spec.minimum, spec.maximum
    for number in items if item_type in (int, float) else ():
        if not minimum <= number <= maximum or abs(number) == math.inf:
            expected = f"at least {minimum}" if maximum == math.inf else f"from {minimum} to {maximum}"
            raise UserError(f"--{field.name} must be {expected}, not {number}")
    return value


def _get_setting_fields(config_class: Any) -> dict[str, dataclasses.Field]:
    return {field.name: field for field in dataclasses.fields(config_class) if _METADATA_KEY in field.metadata}


def _parse_annotation(annotation: Any) -> tuple[Any, bool]:
    """Returns (item type, is_collection): for example, (str, True) for `frozenset[str] | None`."""
    if typing.get_origin(annotation) in (typing.Union, types.UnionType):
        annotation = typing.get_args(annotation)[0]
    is_collection = typing.get_origin(annotation) in _COLLECTION_TYPES
    return typing.get_args(annotation)[0] if is_collection else annotation, is_collection
