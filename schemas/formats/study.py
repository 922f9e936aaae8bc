"""The schemas of a human evaluation study.

study.json      the items that raters see, without system names
key.json        the system that generated each reply; it may be stored in another directory
ratings.jsonl   see `schemas.formats.ratings`
"""

import hashlib
from typing import Annotated, Literal, Self

import msgspec

from schemas.formats import versioned

FORMAT_VERSION = 1
STUDY_FILE, KEY_FILE = "study.json", "key.json"

ProtocolName = Literal["shao", "henderson"]


class StudyItem(msgspec.Struct, frozen=True):
    """A prompt and the replies that are displayed together, in display order."""

    prompt: str
    replies: tuple[str, ...]


class Study(msgspec.Struct, frozen=True, kw_only=True):
    """The contents of `study.json`."""

    format_version: int = FORMAT_VERSION
    protocol: ProtocolName
    raters: Annotated[int, msgspec.Meta(ge=1)]  # the number of ratings required per item
    items: tuple[StudyItem, ...]

    @classmethod
    def from_json(cls, data: bytes, path: str) -> Self:
        """Parses `data`. Error messages name `path`."""
        return versioned.decode_json(data, cls, path, FORMAT_VERSION, "restore it from a backup")

    def compute_fingerprint(self) -> str:
        """Hashes the protocol and the ordered items. The key and each rating store the hash to identify their study."""
        texts = [self.protocol, *([item.prompt, *item.replies] for item in self.items)]
        return hashlib.sha256(msgspec.json.encode(texts)).hexdigest()[:16]


class System(msgspec.Struct, frozen=True):
    name: str
    source: str  # a model directory, or a file of replies
    method: str | None = None  # the decoding method, or None for a file


class StudyKey(msgspec.Struct, frozen=True, kw_only=True):
    """The contents of `key.json`."""

    format_version: int = FORMAT_VERSION
    study: str  # the study's fingerprint
    seed: int
    systems: tuple[System, ...]
    authors: tuple[tuple[int, ...], ...]  # [item][reply] -> index into `systems`
