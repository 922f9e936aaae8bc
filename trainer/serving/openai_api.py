"""The requests and responses of OpenAI's Chat Completions API, following the types of the `openai` library."""

import secrets
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Annotated, Any

import msgspec
from starlette.exceptions import HTTPException

from schemas.messages import ASSISTANT
from schemas.support.errors import UserError
from trainer.decoding.methods import METHODS
from trainer.inference.chat_messages import ChatMessage, MessageError, convert_messages
from trainer.serving import logprobs, tasks
from trainer.serving.client_fields import FieldError
from trainer.serving.servable import Row, Servable
from trainer.serving.stop_sequences import truncate_at_stop

# The other outputs go in `details`.
_STANDARD_OUTPUTS = {"response", "finish_reason", "prompt_tokens", "response_tokens"}
_STANDARD_OUTPUTS |= {"token_bytes", "token_log_probabilities"}
_ERROR_CODES = {401: "invalid_api_key"}


class _StreamOptions(msgspec.Struct):
    include_usage: bool | None = None


class _RequestFields(msgspec.Struct):
    """The fields other than generation settings. `method` is an extension to OpenAI's API."""

    messages: list[ChatMessage]
    model: str | None = None
    method: str | None = None
    n: Annotated[int, msgspec.Meta(ge=1)] = 1
    seed: int | None = None
    stop: str | Annotated[list[str], msgspec.Meta(max_length=16)] = ""
    logprobs: bool = False
    stream: bool = False
    stream_options: _StreamOptions | None = None


class ChatCompletion:
    """A validated request, and the current state of its choices."""

    def __init__(self, body: Mapping[str, Any], servable: Servable, max_rows: int) -> None:
        request, extra_fields = tasks.parse_request(body, _RequestFields)
        check_model_name(servable, request.model)
        method = servable.model.default_method if request.method is None else request.method
        try:
            servable.model.check_method_available(method)
        except UserError as error:
            raise FieldError("method", str(error)) from None
        if request.n > max_rows:
            raise FieldError("n", f"n may be at most {max_rows}: lower it, or raise --max_rows")

        self.task = tasks.create_generation_task(servable.model, method, extra_fields, needs_logprobs=request.logprobs)
        try:
            self.rows: list[Row] = [
                convert_messages(request.messages, servable.model.supports_system_prompt)
            ] * request.n
        except MessageError as error:
            raise FieldError(error.field, str(error)) from None
        if METHODS[method].is_seeded:
            self.rows = tasks.assign_seeds(self.rows, request.seed)
        self.is_streamed = request.stream
        self._include_usage = bool(request.stream_options and request.stream_options.include_usage)
        self._stop_sequences = [
            stop for stop in ([request.stop] if isinstance(request.stop, str) else request.stop) if stop
        ]
        self._choices: list[Row] = [{} for _ in self.rows]
        self._sent_token_counts = [0] * len(self.rows)  # of `logprobs`
        self._common_fields = {
            "id": f"chatcmpl-{secrets.token_hex(12)}",
            "created": int(time.time()),
            "model": servable.name,
            "system_fingerprint": servable.fingerprint,
        }

    @property
    def is_finished(self) -> bool:
        return all(choice.get("finish_reason") for choice in self._choices)

    def update_choices(self, outputs: Sequence[Row]) -> list[dict[str, Any]]:
        """Stores the rows' cumulative `outputs`, and returns the stream chunks for the changes."""
        chunks = [
            self._build_chunk([delta]) for index, row in enumerate(outputs) for delta in self._update_choice(index, row)
        ]
        if self._include_usage and self.is_finished:
            chunks.append(self._build_chunk([]) | {"usage": self._compute_usage()})
        return chunks

    def build_response(self) -> dict[str, Any]:
        choices = [
            self._build_choice(index)
            | {"message": {"role": ASSISTANT, "content": choice["response"], "refusal": None}}
            | {"logprobs": self._build_logprobs(index, 0)}
            for index, choice in enumerate(self._choices)
        ]
        return self._common_fields | {"object": "chat.completion", "choices": choices, "usage": self._compute_usage()}

    def _update_choice(self, index: int, row: Row) -> Iterator[dict[str, Any]]:
        """Yields the choice's deltas."""
        previous = self._choices[index]
        if previous.get("finish_reason"):
            return
        text, has_stopped = truncate_at_stop(row["response"], self._stop_sequences, is_final=bool(row["finish_reason"]))
        self._choices[index] = current = row | {"response": text}
        if has_stopped:  # The log-probability is that of the untruncated text.
            current |= {"finish_reason": "stop", "log_probability": None}
        unfinished_choice = {"index": index, "finish_reason": None, "logprobs": None}
        if not previous:
            yield unfinished_choice | {"delta": {"role": ASSISTANT, "content": ""}}
        new_text, start = text[len(previous.get("response", "")) :], self._sent_token_counts[index]
        if self.task.needs_logprobs and "token_bytes" in row:  # A row that is still queued has no tokens.
            self._sent_token_counts[index] = max(start, logprobs.count_sent_tokens(row, text))
        if new_text or self._sent_token_counts[index] > start:
            yield unfinished_choice | {"delta": {"content": new_text}, "logprobs": self._build_logprobs(index, start)}
        if current["finish_reason"]:
            yield self._build_choice(index) | {"delta": {}}

    def _build_choice(self, index: int) -> dict[str, Any]:
        choice = self._choices[index]
        details = {name: value for name, value in choice.items() if name not in _STANDARD_OUTPUTS}
        details["seed"] = self.rows[index].get("seed")
        return {"index": index, "finish_reason": choice["finish_reason"], "logprobs": None, "details": details}

    def _build_logprobs(self, index: int, start: int) -> dict[str, Any] | None:
        if not self.task.needs_logprobs:
            return None
        return logprobs.build_logprobs(self._choices[index], start, self._sent_token_counts[index])

    def _build_chunk(self, choices: list[dict[str, Any]]) -> dict[str, Any]:
        usage = {"usage": None} if self._include_usage else {}
        return self._common_fields | {"object": "chat.completion.chunk", "choices": choices} | usage

    def _compute_usage(self) -> dict[str, int] | None:
        if (prompt_tokens := self._choices[0]["prompt_tokens"]) is None:  # a format 1 export
            return None
        completion_tokens = sum(choice["response_tokens"] for choice in self._choices)
        return {
            "prompt_tokens": prompt_tokens,
            "completion_tokens": completion_tokens,
            "total_tokens": prompt_tokens + completion_tokens,
        }


def build_model_object(servable: Servable) -> dict[str, Any]:
    return {"id": servable.name, "object": "model", "created": servable.loaded_at, "owned_by": "glimpse"}


def check_model_name(servable: Servable, name: str | None) -> None:
    if name not in (None, servable.name, servable.alias):
        raise FieldError("model", f"this server has only the model {servable.name}", 404)


def build_error_body(error: HTTPException) -> dict[str, Any]:
    field = error.field if isinstance(error, FieldError) else None
    code = "model_not_found" if (error.status_code, field) == (404, "model") else _ERROR_CODES.get(error.status_code)
    error_type = "server_error" if error.status_code >= 500 else "invalid_request_error"
    return {"error": {"message": error.detail, "type": error_type, "param": field, "code": code}}
