"""The requests and responses of TF Serving's REST API (tensorflow.org/tfx/serving/api_rest), with one value per row.

There are two extensions: `seed` is optional, and every generation signature accepts its method's settings.
"""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any

import msgspec
from starlette.exceptions import HTTPException

from trainer.decoding.methods import METHODS
from trainer.serving import tasks
from trainer.serving.servable import Row, Servable

Int64 = Annotated[int, msgspec.Meta(ge=-(2**63), le=2**63 - 1)]


class _Base64(msgspec.Struct, forbid_unknown_fields=True):
    b64: bytes


_TEXT_COLUMN = list[str | _Base64]
_COLUMN_TYPES = {"prompt": _TEXT_COLUMN, "response": _TEXT_COLUMN, "system": _TEXT_COLUMN, "seed": list[Int64 | None]}
_SCORING_INPUTS = {
    "score": ("prompt", "response"),
    "score_with_system": ("prompt", "response", "system"),
    "score_with_details": ("prompt", "response", "system"),
}


class _RequestFields(msgspec.Struct):
    """The fields other than generation settings."""

    signature_name: str = ""
    instances: list[Any] | None = None  # row format
    inputs: Any = None  # columnar format
    seed: Int64 | None = None  # for rows without a seed


class PredictRequest:
    """A validated request, and the format of its response."""

    def __init__(self, body: Mapping[str, Any], servable: Servable, max_rows: int) -> None:
        request, extra_fields = tasks.parse_request(body, _RequestFields)
        signature = request.signature_name or "serving_default"
        method = get_method_name(signature, servable.model.default_method)
        if signature not in servable.signatures:
            raise HTTPException(400, f"signature_name must be one of {', '.join(servable.signatures)}")
        if (request.instances is None) == (request.inputs is None):
            raise HTTPException(400, 'a request needs either "instances" or "inputs", and not both')
        self._is_row_format = request.instances is not None
        self._output_names = sorted(servable.signatures[signature]["outputs"])

        required_names = _SCORING_INPUTS.get(method, ("prompt",))
        inputs = (
            _parse_inputs(request.inputs, required_names)
            if request.instances is None
            else _parse_instances(request.instances, required_names)
        )
        columns = {name: inputs.pop(name) for name in [*required_names, "seed"] if name in inputs}
        if duplicates := inputs.keys() & extra_fields.keys():
            raise HTTPException(400, f'{min(duplicates)} is set both in "inputs" and at the top level: set it once')
        self.rows = _build_rows(columns, max_rows)
        self.task: tasks.Task
        if method in _SCORING_INPUTS:
            self.task = tasks.create_scoring_task(servable.model, method, extra_fields | inputs)
        else:
            self.task = tasks.create_generation_task(servable.model, method, extra_fields | inputs)
        if method not in _SCORING_INPUTS and METHODS[method].is_seeded:
            self.rows = tasks.assign_seeds(self.rows, request.seed)
        else:
            self.rows = [{name: row[name] for name in required_names} for row in self.rows]

    def build_response(self, outputs: Sequence[Row]) -> dict[str, Any]:
        key = "predictions" if self._is_row_format else "outputs"
        if len(self._output_names) == 1:  # The API omits the name of a single output.
            return {key: [row[self._output_names[0]] for row in outputs]}
        if self._is_row_format:
            return {key: [{name: row[name] for name in self._output_names} for row in outputs]}
        return {key: {name: [row[name] for row in outputs] for name in self._output_names}}


def get_method_name(signature: str, default_method: str) -> str:
    return default_method if signature == "serving_default" else signature.removesuffix("_with_settings")


def build_status(servable: Servable) -> dict[str, Any]:
    status = {"error_code": "OK", "error_message": ""}
    return {"model_version_status": [{"version": str(servable.version), "state": "AVAILABLE", "status": status}]}


def build_metadata(servable: Servable) -> dict[str, Any]:
    return {
        "model_spec": {"name": servable.name, "signature_name": "", "version": str(servable.version)},
        "metadata": {"signature_def": {"signature_def": servable.signatures}},
    }


def _parse_instances(instances: list[Any], required_names: Sequence[str]) -> dict[str, Any]:
    """Converts the row format to columns."""
    if not instances:
        raise HTTPException(400, '"instances" is empty')
    if len(required_names) == 1 and not _has_named_inputs(instances[0]):
        return {required_names[0]: instances}
    allowed_names = [*required_names, "seed"]
    for index, instance in enumerate(instances):
        _check_required_inputs(instance, required_names, f"instances[{index}]")
        if extra_names := instance.keys() - allowed_names:
            raise HTTPException(
                400, f"instances[{index}] cannot have {min(extra_names)}: put settings at the top level"
            )
    return {name: [instance.get(name) for instance in instances] for name in allowed_names}


def _parse_inputs(inputs: Any, required_names: Sequence[str]) -> dict[str, Any]:
    if len(required_names) == 1 and not _has_named_inputs(inputs):
        return {required_names[0]: inputs}
    _check_required_inputs(inputs, required_names, '"inputs"')
    return dict(inputs)


def _has_named_inputs(value: Any) -> bool:
    return isinstance(value, dict) and value.keys() != {"b64"}


def _check_required_inputs(value: Any, required_names: Sequence[str], field: str) -> None:
    if not _has_named_inputs(value) or not value.keys() >= set(required_names):
        raise HTTPException(400, f"{field} must be an object with {' and '.join(required_names)}")


def _build_rows(columns: Mapping[str, Any], max_rows: int) -> list[Row]:
    parsed_columns = [_parse_column(column, name, max_rows) for name, column in columns.items()]
    if len({len(column) for column in parsed_columns}) > 1:
        raise HTTPException(400, f"{' and '.join(columns)} must have the same number of values")
    return [dict(zip(columns, values, strict=True)) for values in zip(*parsed_columns, strict=True)]


def _parse_column(column: Any, name: str, max_rows: int) -> list[Any]:
    if isinstance(column, list) and len(column) > max_rows:
        raise HTTPException(413, f"a request may have at most {max_rows} rows: split it, or raise --max_rows")
    try:
        values = msgspec.convert(column, _COLUMN_TYPES[name])
    except msgspec.ValidationError as error:
        raise HTTPException(400, f'input "{name}": {error}') from None
    return [value.b64.decode(errors="replace") if isinstance(value, _Base64) else value for value in values]
