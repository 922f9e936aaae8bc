"""The schema of a shard directory's `manifest.json`. It is written last, so it also marks the directory as complete."""

import zlib
from typing import Literal, Self

import msgspec

from schemas.formats import versioned
from schemas.text.vocabulary import Unit

FILE_NAME = "manifest.json"
FORMAT_VERSION = 3
CHECKSUM_PREFIX_BYTES = 4096
CURATED_SOURCE = "table"  # The only curated source in a directory that predates the `curated` field.
MIN_VALIDATION_PAIRS = 50  # The loss of fewer pairs is too noisy to rank checkpoints.


class SplitCounts(msgspec.Struct, frozen=True):
    """Record counts for one split. An upsampled pair counts once per copy."""

    pairs: int = 0
    glimpses: int = 0
    response_tokens: int = 0  # excluding BOS and EOS
    response_characters: int = 0
    cut_prompts: int = 0  # pairs whose last turn was truncated to max_prompt_tokens
    system_prompts: int = 0  # pairs that have their own
    trees: int = 0  # only in the training split of a decoder-only model
    tree_tokens: int = 0


class FileChecksum(msgspec.Struct, frozen=True):
    """Detects a truncated record file, or another run's file, without reading the whole file."""

    size: int  # in bytes
    crc32: int  # of the first CHECKSUM_PREFIX_BYTES

    @classmethod
    def from_prefix(cls, size: int, prefix: bytes) -> Self:
        return cls(size, zlib.crc32(prefix[:CHECKSUM_PREFIX_BYTES]))


class InputSummary(msgspec.Struct, frozen=True):
    """The weight and pair counts of one input directory."""

    path: str  # relative to the shard directory; absolute in format 1
    weight: float = 1.0
    pairs: int = 0  # read, in all splits
    kept: int = 0  # in all splits, each pair once
    training_records: int = 0  # pair records in the training split, including copies
    source: str = ""  # `source` and `licence` are copied from the directory's report
    licence: str = ""
    supervised_tokens: int = 0  # response tokens and EOS in the training split, including copies
    moved: int = 0  # held-out pairs that moved to the earlier split of an equal or similar pair
    truncated_prompts: int = 0  # kept pairs that lost any part of their system prompt, history or prompt
    long_responses: int = 0  # pairs that were dropped for max_response_tokens
    curated: bool = False  # copied from the directory's report

    @property
    def is_curated(self) -> bool:
        return self.curated or self.source == CURATED_SOURCE


class Manifest(msgspec.Struct, frozen=True, kw_only=True):
    """The settings and statistics of a shard directory. The defaults give the behavior of format 1."""

    format_version: int = FORMAT_VERSION
    unit: Unit
    glimpse_length: int  # K; 0 means that there are no glimpse records
    max_prompt_tokens: int  # neither limit counts BOS or EOS
    max_response_tokens: int
    max_characters: int | None = None  # per prompt or response
    history: int = 0  # the maximum number of turns before the prompt in the model input
    keep_near_duplicates: bool = True
    cut_keeps: Literal["end", "start_and_end"] = "end"  # the part of the last turn that truncation keeps
    line_breaks: bool = False  # whether newlines and indentation are kept; otherwise whitespace is collapsed
    system: str = ""  # the default system prompt of a decoder-only model
    has_system_prompts: bool = False  # whether any training example has one; an encoder-decoder then reads it
    pretrained: str = ""  # the name of the model that the vocabulary is from
    context_length: int = 0  # that model's number of positions; above 0 for every chat model since format 3
    vocabulary_size: int
    vocabulary_hash: str
    language: str
    counts: dict[str, SplitCounts]  # by split
    fingerprint: str  # a hash of the records and their order
    drops: dict[str, int] = {}  # the number of dropped pairs, by reason
    unknown_characters: dict[str, int] = {}  # counts of out-of-vocabulary characters, most frequent first
    inputs: tuple[InputSummary, ...] = ()
    files: dict[str, FileChecksum] = {}  # every record file, by name

    @classmethod
    def from_json(cls, data: bytes, path: str = FILE_NAME) -> Self:
        """Parses `data`. Error messages name `path`."""
        return versioned.decode_json(data, cls, path, FORMAT_VERSION, hint="build the shards again")

    def to_json(self) -> bytes:
        return versioned.encode_json(self)
