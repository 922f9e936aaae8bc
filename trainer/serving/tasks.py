"""The protocol-independent task of a request, and the limits on one batch of that task."""

import dataclasses
import re
from collections.abc import Iterator, Mapping, Sequence
from fractions import Fraction
from typing import TYPE_CHECKING, Any

import msgspec

from schemas.support.errors import UserError
from trainer.decoding.methods import METHODS
from trainer.decoding.settings import GenerationConfig
from trainer.inference import batching
from trainer.inference.seeds import MAX_SEED, SeedGenerator
from trainer.serving.client_fields import ALIASES, FieldError, extract_overrides
from trainer.serving.servable import Row

if TYPE_CHECKING:
    from trainer.inference.model import Model


_MAX_SCORING_BYTES = 2_048  # per batch; about the longest response that can be scored
_MAX_PROMPT_CHARACTERS = 1 << 18  # per batch, because prompts are tokenized before they are truncated


@dataclasses.dataclass(frozen=True)
class GenerationTask:
    """Rows whose tasks compare equal can share a batch."""

    model: "Model" = dataclasses.field(compare=False)
    method: str
    config: GenerationConfig
    needs_logprobs: bool = False

    def run_steps(self, rows: Sequence[Row]) -> Iterator[list[Row]]:
        # The check may trace the method, so it runs here, in the worker thread, and not when the request is parsed.
        if self.needs_logprobs and not self.model.supports_logprobs(self.method):
            raise FieldError(
                "logprobs",
                f"this model has no logprobs for the method {self.method}: "
                "omit logprobs, or use a sampling method of a job or a new export",
            )
        for outputs in self.model.generate_steps(self.method, rows, self.config):
            yield list(map(_strip_partial_character, outputs))

    def is_within_batch_limits(self, rows: Sequence[Row]) -> bool:
        character_count = sum(len(row["prompt"]) + len(row.get("system", "")) for row in rows)
        max_batch_size = min(
            batching.get_row_batch_size(self.model.about, self.method, self.config, row) for row in rows
        )
        return len(rows) <= max_batch_size and character_count <= _MAX_PROMPT_CHARACTERS

    def estimate_cache_load(self, rows: Sequence[Row]) -> Fraction:
        """Returns the memory that a batch of `rows` keeps between steps, as a fraction of a full batch's."""
        loads = (batching.estimate_row_load(self.model.about, self.method, self.config, row) for row in rows)
        return len(rows) * max(loads)


@dataclasses.dataclass(frozen=True)
class ScoringTask:
    model: "Model" = dataclasses.field(compare=False)
    signature: str

    def run_steps(self, rows: Sequence[Row]) -> Iterator[list[Row]]:
        yield [outputs | {"finish_reason": "stop"} for outputs in self.model.call_signature(self.signature, rows)]

    def is_within_batch_limits(self, rows: Sequence[Row]) -> bool:
        """Counts padding to the longest text. A repeated prompt counts once, because it is encoded once."""
        columns = {row.get("system", "") + row["prompt"] for row in rows}, [row["response"] for row in rows]
        return sum(len(texts) * max(len(text.encode()) for text in texts) for texts in columns) <= _MAX_SCORING_BYTES

    def estimate_cache_load(self, rows: Sequence[Row]) -> Fraction:
        """Scoring takes one step, and so keeps nothing."""
        return Fraction(0)


type Task = GenerationTask | ScoringTask


def parse_request[T: msgspec.Struct](body: Mapping[str, Any], request_type: type[T]) -> tuple[T, dict[str, Any]]:
    """Splits `body` into a `request_type` and the remaining fields. A null field is treated as absent."""
    fields = {name: value for name, value in body.items() if value is not None}
    try:
        request = msgspec.convert(fields, request_type)
    except msgspec.ValidationError as error:
        path_match = re.search(r"`(?:\$\.)?([^`]+)`$", str(error))
        raise FieldError(path_match and path_match[1], str(error)) from None
    return request, {name: value for name, value in fields.items() if name not in request_type.__struct_fields__}


def create_generation_task(
    model: "Model", method: str, fields: Mapping[str, Any], *, needs_logprobs: bool = False
) -> GenerationTask:
    supported_names = model.about.decoding.keys() & METHODS[method].setting_names
    if METHODS[method].is_seeded:  # Segment sampling takes these as aliases of its own settings.
        supported_names |= {"temperature", "top_p"}
    overrides = extract_overrides(fields, supported_names)
    try:
        return GenerationTask(model, method, model.resolve_config(method, overrides), needs_logprobs)
    except UserError as error:
        message = str(error).removeprefix("--")  # a request has fields, not flags
        for alias in ALIASES.keys() & fields.keys():
            message = message.replace(ALIASES[alias], alias)
        field = min((name for name in fields if name in message), key=message.index, default=None)
        raise FieldError(field, message) from None


def create_scoring_task(model: "Model", signature: str, fields: Mapping[str, Any]) -> ScoringTask:
    for name in extract_overrides(fields, ()):
        raise FieldError(name, f"{signature} does not support {name}: omit it")
    return ScoringTask(model, signature)


def assign_seeds(rows: Sequence[Row], base_seed: int | None) -> list[Row]:
    """Gives each row without a `seed` the seed that `Model.reply` would use."""
    seeds = SeedGenerator(None if base_seed is None else base_seed % (MAX_SEED + 1))
    return [row if row.get("seed") is not None else row | {"seed": seeds.generate_seed(row["prompt"])} for row in rows]


def _strip_partial_character(row: Row) -> Row:
    """An earlier export's graph writes U+FFFD where `max_tokens` ends a response inside a character."""
    return row if row["finish_reason"] == "stop" else row | {"response": row["response"].rstrip("\ufffd")}
