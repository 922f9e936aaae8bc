"""Translates the optional fields that clients of OpenAI, vLLM and llama.cpp send into generation settings."""

import json
from collections.abc import Collection, Mapping
from typing import Any

from starlette.exceptions import HTTPException

# Fields that never affect the response. A text response is valid whatever tools the client offers.
_IGNORED_FIELDS = {
    *("functions", "parallel_tool_calls", "tools"),
    *("metadata", "prediction", "safety_identifier", "service_tier", "store", "user"),
    *("prompt_cache_key", "prompt_cache_options", "prompt_cache_retention"),
}
# Unsupported fields, each with the values that are no-ops. Many clients send those values with every request.
_NO_OP_VALUES: dict[str, list[Any]] = {
    "audio": [],
    "function_call": ["auto", "none"],
    "logit_bias": [{}],
    "logprobs": [False],
    "modalities": [["text"]],
    "moderation": [],
    "reasoning_effort": ["none"],
    "response_format": [{"type": "text"}],
    "tool_choice": ["auto", "none"],
    "top_logprobs": [0],
    "verbosity": ["medium"],
    "web_search_options": [],
}
# The value that disables each sampling setting, which is accepted even if the method or the export lacks the setting.
_NEUTRAL_VALUES = {
    "frequency_penalty": 0,
    "min_p": 0,
    "presence_penalty": 0,
    "repetition_penalty": 1,
    "temperature": 0,  # for a deterministic method
    "top_k": 0,
    "top_p": 1,
}
ALIASES = {"max_completion_tokens": "max_tokens", "repeat_penalty": "repetition_penalty"}
_NO_LIMIT = -1


class FieldError(HTTPException):
    """An HTTP error that identifies the invalid request field."""

    def __init__(self, field: str | None, message: str, status_code: int = 400) -> None:
        super().__init__(status_code, message)
        self.field = field


def extract_overrides(fields: Mapping[str, Any], supported_names: Collection[str]) -> dict[str, Any]:
    """Returns the fields that request a change, under their settings' names, and rejects unsupported features.

    `supported_names` lists the settings that both the method and the model have.
    """
    overrides: dict[str, Any] = {}
    for field, value in fields.items():
        name = ALIASES.get(field, field)
        if name in _NO_OP_VALUES:
            _check_no_op(name, value)
        elif name in _IGNORED_FIELDS or (name, value) == ("max_tokens", _NO_LIMIT):
            continue
        elif fields.get(name, value) not in (value, _NO_LIMIT):
            raise FieldError(name, f"{name} and {field} differ: set only one of them")
        else:
            overrides[name] = 0 if (name, value) == ("top_k", _NO_LIMIT) else value
    return {
        name: value
        for name, value in overrides.items()
        if name in supported_names or value != _NEUTRAL_VALUES.get(name)
    }


def _check_no_op(name: str, value: Any) -> None:
    match name, value:
        case "tool_choice", {"allowed_tools": {"mode": "auto"}}:
            return
    if value not in _NO_OP_VALUES[name]:
        hint = "".join(f", or set it to {json.dumps(no_op)}" for no_op in _NO_OP_VALUES[name][:1])
        raise FieldError(name, f"this server does not support {name}: omit it{hint}")
