"""A loaded model with its serving metadata. `loading` creates one."""

import dataclasses
import functools
import hashlib
import time
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import msgspec

if TYPE_CHECKING:
    from trainer.inference.model import Model

type Row = dict[str, Any]  # one value for each input, or each output, of a signature
type SignatureDef = Mapping[str, Any]  # the protocol buffer of that name, as JSON


@dataclasses.dataclass(frozen=True)
class Servable:
    name: str
    version: int
    signatures: Mapping[str, SignatureDef]
    model: "Model"
    generation_defaults: Mapping[str, float] = dataclasses.field(default_factory=dict)  # of the model type
    alias: str | None = None  # the `--model` argument, such as a Hub id, which a chat completion may name instead
    loaded_at: int = dataclasses.field(default_factory=lambda: int(time.time()))

    @functools.cached_property
    def fingerprint(self) -> str:
        """Stable across restarts, and distinguishes two exports with the same name and version."""
        return hashlib.sha256(msgspec.json.encode([self.name, self.version, self.model.about])).hexdigest()[:16]
