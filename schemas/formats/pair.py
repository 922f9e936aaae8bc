"""The schema of a prompt-response pair, and the layout of the pair directory that every mining job writes.

    train-00000.parquet  validation-00000.parquet  test-00000.parquet  ...
    _dataset_card.md
    _report.json

A split with no pairs has no file. The report is written last, so a directory without one is incomplete. pandas,
pyarrow and Hugging Face `datasets` ignore the files whose names start with an underscore.
"""

import contextlib
import hashlib
import io
import re
from collections.abc import Iterator, Sequence
from typing import IO, Any, Self

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq

from schemas.formats import versioned
from schemas.support.errors import UserError

FORMAT_VERSION = 2
SPLITS = ("train", "validation", "test")
REPORT_FILE = "_report.json"
CARD_FILE = "_dataset_card.md"

SCHEMA = pa.schema(
    [
        pa.field("prompt", pa.string(), nullable=False),  # Plain text, with its line breaks. Never empty.
        pa.field("response", pa.string(), nullable=False),  # Same as `prompt`.
        pa.field("history", pa.list_(pa.string()), nullable=False),  # The turns before the prompt, oldest first.
        pa.field("split", pa.string(), nullable=False),
        pa.field("source", pa.string(), nullable=False),  # "reddit", "cornell", ...
        pa.field("conversation_id", pa.string(), nullable=False),  # Its hash, before masking, determines the split.
        pa.field("response_id", pa.string(), nullable=False),  # Unique within its conversation.
        pa.field("community", pa.string()),  # The subreddit or site.
        pa.field("score", pa.int64()),  # The response's vote score.
        pa.field("link", pa.string()),  # The response's URL.
        pa.field("licence", pa.string()),  # The distinct licenses of the pair's turns, joined by "; ".
        pa.field("credit", pa.string()),  # Attributions that the licenses require, joined in the same way.
        # Since format 2. One speaker for each turn of history, prompt and response: "user" or "assistant", or else a
        # pseudonym that is stable within a conversation, or null. The whole list is null only when read from format 1.
        pa.field("speakers", pa.list_(pa.string())),
        pa.field("accepted", pa.bool_()),  # Whether the asker accepted the response; null if not applicable.
        pa.field("system", pa.string()),  # The system prompt.
        # Earlier releases omit the next three. They also ignore them, so the format's version is the same.
        pa.field("prompt_id", pa.string()),  # The `response_id` that the prompt has, or would have.
        pa.field("created_at", pa.timestamp("ms", "UTC")),  # When the response was written.
        pa.field("rejected", pa.list_(pa.string())),  # The responses that a table ranks below this one.
    ],
    metadata={"glimpse_pair_format": str(FORMAT_VERSION)},
)

_PAIR_FILE_PATTERN = re.compile(rf"({'|'.join(SPLITS)})-\d{{5,}}\.parquet")


def upgrade_schema[Pairs: (pa.Table, pa.RecordBatch)](pairs: Pairs, columns: Sequence[str] = SCHEMA.names) -> Pairs:
    """Converts pairs of any format version to `columns` of SCHEMA. A missing column is filled with nulls."""
    schema = pa.schema(map(SCHEMA.field, columns), SCHEMA.metadata)
    arrays = [
        pairs[field.name] if field.name in pairs.column_names else pa.nulls(len(pairs), field.type) for field in schema
    ]
    return type(pairs).from_arrays(arrays, schema=schema)


def format_file_name(split: str, index: int) -> str:
    return f"{split}-{index:05d}.parquet"


def parse_split(name: str) -> str | None:
    """Returns the split in a pair file's name, or None if `name` is not a pair file."""
    match = _PAIR_FILE_PATTERN.fullmatch(name)
    return match[1] if match else None


class Checksum(msgspec.Struct, frozen=True):
    """A whole-file checksum. Parquet's page checksums miss corruption in the footer and the page headers."""

    size: int
    sha256: str


@contextlib.contextmanager
def open_verified(stream: IO[bytes], path: str, checksum: Checksum | None) -> Iterator[pq.ParquetFile]:
    """Opens a pair file. Corruption that is detected now, or by a later read, raises a UserError that names `path`.

    `checksum` is `report.checksums.get(name)`, which is None for format 1. A readable file whose size differs
    from `checksum.size` is assumed to be deliberately edited, and only its page checksums are verified.
    """
    try:
        if checksum and stream.seek(0, io.SEEK_END) == checksum.size:
            stream.seek(0)
            digest = hashlib.sha256()
            while block := stream.read(1 << 20):
                digest.update(block)
            if digest.hexdigest() != checksum.sha256:
                raise pa.ArrowInvalid(f"its SHA-256 does not match {REPORT_FILE}")
        yield pq.ParquetFile(stream, pre_buffer=False, page_checksum_verification=True)
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        cause = " ".join(str(error).split())
        raise UserError(f"{path} is truncated or corrupt ({cause}); copy or mine the pairs again") from None


class ParseFailure(msgspec.Struct, order=True):
    """An input record that could not be parsed."""

    file: str
    line: int  # 1-based; 0 if the error applies to the whole file.
    reason: str = msgspec.field(name="why")


class MaskedResponse(msgspec.Struct, order=True):
    """A pair whose response PII masking changed. The texts are excerpts, after masking."""

    conversation_id: str
    response_id: str
    prompt: str
    response: str


class Report(msgspec.Struct, kw_only=True):
    """`_report.json`. Each input turn is the response of one pair or is dropped once: input = kept + all dropped."""

    format_version: int = FORMAT_VERSION
    source: str
    curated: bool = False  # Whether the user wrote or chose the pairs. Earlier releases omit it, even for a table.
    language: str  # An ISO 639-1 code, or "any".
    input: int
    kept: int
    splits: dict[str, int]  # Pairs in each of SPLITS.
    dropped: dict[str, int] = {}  # Turn counts by drop reason.
    files: list[str] = []  # The names of the Parquet files, sorted.
    checksums: dict[str, Checksum] = {}  # Keyed by file name.
    conversations: int = 0
    notes: dict[str, int] = {}  # Conversation counts by the source's `Conversation.note`.
    masked: dict[str, int] = {}  # Mask counts by kind: "email", "phone", ... Empty if an earlier release wrote it.
    masked_response_count: int = 0  # For a curated source, the responses that masking changed.
    masked_responses: list[MaskedResponse] = []  # The first of them, by id.
    samples: dict[str, list[str]] = {}  # Sample dropped texts by drop reason.
    broken: list[ParseFailure] = []  # The first few parse failures.
    lengths: dict[str, dict[str, int]] = {}  # {"prompt" or "response": {"16-31": pairs, ...}}, in characters.
    licence: str = ""
    inputs: list[str] = []  # The values of --input.
    settings: dict[str, Any] = {}

    def to_json(self) -> bytes:
        return versioned.encode_json(self)

    @classmethod
    def from_json(cls, content: bytes, path: str) -> Self:
        """Parses `content`. Error messages name `path`."""
        return versioned.decode_json(content, cls, path, FORMAT_VERSION, hint="mine the pairs again")
