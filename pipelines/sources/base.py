"""The interface of a source of conversations. Nothing in this package imports Beam.

    files --read--> Records --(shuffle by key)--assemble--> Conversations of Turns --(pipelines.mining)--> pairs

A source parses its format. The shared mining stage does the rest: whitespace normalization, PII masking, deduplication,
filtering (block lists, slurs, length, score, language), speaker pseudonyms, history, splitting, counting and writing.

The report counts turns. Each Turn that is not `context_only` either becomes the response of one pair or is dropped for
one reason. Each Broken and Skipped adds to both the input count and the dropped count.
"""

import abc
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self, override

import msgspec

from pipelines.sources.files import InputFile
from pipelines.sources.list_flags import redact_settings

if TYPE_CHECKING:
    import pyarrow as pa

    from pipelines.sources.conversation_table import ConversationTable

# Drop reasons that the mining stage recognizes. The report never includes samples of these turns.
DELETED = "deleted"  # By its author. This and the next two are never kept.
REMOVED = "removed"  # By moderators.
DELETED_LATER = "deleted_later"  # The dump still has the text, but records that it was deleted afterwards.
BOT = "bot"  # This and the next two are kept under `--keep bot moderator adult`.
MODERATOR = "moderator"
ADULT = "adult"
DELETION_REASONS = (DELETED, REMOVED, DELETED_LATER)

_CURATED_DEFAULTS = {"language": "any", "max_response_chars": None, "max_prompt_chars": None}


class Record(msgspec.Struct, array_like=True, gc=False):
    """The unit that is shuffled. Subclass it with as few fields as possible, of types that msgspec can encode.

    A source with several record types gives each `tag=True` and names their union as its `record_type`.
    """

    key: str  # Records with the same key go to one call of `assemble`. It identifies a thread, post, film or page.


class Broken(msgspec.Struct):
    """A malformed record. The job continues unless their fraction exceeds `--max_broken_share`."""

    line: int  # From 1, or 0 for the entire file.
    why: str  # The error message. It goes into the report, so it must not quote the record.
    file: str | None = None  # Set it for a member of an archive; otherwise the file being read.


class Skipped(msgspec.Struct):
    """Valid input that yields no turns, such as a tag wiki or a duplicate upload of a film."""

    reason: str
    count: int = 1


class Turn(msgspec.Struct, gc=False):
    """One message. It is paired with its parent unless either is dropped, and never with a more distant ancestor."""

    id: str  # Unique within the conversation. A repeated id is counted as a duplicate.
    parent_id: str | None  # None for a root turn. An id that no turn has is counted as a missing parent.
    # Plain text, without markup. The mining stage preserves line breaks, paragraph breaks, indentation and fenced code
    # blocks, so a source whose line breaks are not meaningful must collapse them itself.
    text: str
    author: str | None = None  # Set it if known. Only a pseudonym is stored.
    score: int | None = None
    drop: str | None = None  # The drop reason, if the turn is usable as neither a prompt nor a response.
    context_only: bool = False  # A prompt here, but counted and paired as a response in another Conversation.
    link: str | None = None  # Stored only if it is an http or https address.
    licence: str | None = None
    credit: str | None = None  # Stored on every pair that contains this turn's text.
    accepted: bool | None = None  # Whether the asker accepted this answer. None if not applicable.
    role: Literal["user", "assistant"] | None = None
    prompt_only: str | None = None  # The drop reason, if the turn is usable as a prompt but not as a response.
    created_at: float | None = None  # In Unix seconds. NaN marks an ambiguous date, which the report counts.
    # Marks a rejected alternative to the response with this id, whose pair stores its text. Also set `context_only`.
    preferred_id: str | None = None
    rating: float | None = None  # A score that may be fractional. It replaces `score` in filters, and is not stored.


class Conversation(msgspec.Struct, gc=False):
    """A set of turns, in any order. Language detection runs on all of them together."""

    id: str  # The split is a hash of this. Conversations that belong in one split may share it.
    turns: list[Turn]
    community: str | None = None  # The subreddit or site.
    drop: str | None = None  # A drop reason that applies to every turn.
    note: str | None = None  # A key of `Source.notes`, counted in the report.
    system: str | None = None  # The system prompt.
    # The allowed splits, or () for all. It goes to the first, unless its hash selects another of them.
    splits: tuple[str, ...] = ()
    user_id: str | None = None  # Identifies the user across conversations, for PII masking. It is never stored.
    # Those of its own id and its turns' ids that a curated source derived from unmasked text.
    generated_ids: tuple[str, ...] = ()
    has_handles: bool = False  # Whether "@name" in its text denotes a user, and is masked.


class BaseSource(abc.ABC):
    """One input format. Subclass `Source` as a frozen dataclass of its own `setting`s, and add it to `registry`."""

    name: ClassVar[str]  # The `source` column.
    expects: ClassVar[str]  # Describes the accepted files in error messages, such as "Reddit dumps (.zst, ...)".
    licence: ClassVar[str]  # A sentence for the dataset card.
    terms: ClassVar[str]  # What users must check before training on the data, for the dataset card.
    requirements: ClassVar[tuple[str, ...]] = ()  # Distributions that it imports, for Dataflow's workers to install.
    # The drop reasons that it may emit: in `Turn.drop`, `Turn.prompt_only`, `Conversation.drop` or `Skipped.reason`.
    drop_reasons: ClassVar[tuple[str, ...]] = ()
    notes: ClassVar[Mapping[str, str]] = {}  # Warning templates by `Conversation.note`, with a "{count}" placeholder.
    shared_defaults: ClassVar[Mapping[str, Any]] = {}  # Overrides the defaults of the shared mining settings.
    # Whether the user has curated the text. Its whitespace and bare URLs are then preserved, and the length and
    # language filters are off by default. Masking keeps values that are not personal.
    curated: ClassVar[bool] = False

    @override
    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if cls.curated:
            cls.shared_defaults = {**_CURATED_DEFAULTS, **cls.shared_defaults}

    def for_report(self) -> dict[str, Any]:
        """Returns the source's settings, as the report stores them."""
        return msgspec.to_builtins(redact_settings(self), order="deterministic")

    def canonical_id(self, raw_id: str) -> str:
        """Normalizes an item of --exclude_ids to the id of a Turn or a Conversation."""
        return raw_id

    @abc.abstractmethod
    def claims(self, file: InputFile) -> bool:
        """Returns whether to read a file that an input directory or glob matched, judging by its name only.

        A file that the user names explicitly is always read.
        """

    def for_files(self, files: Sequence[InputFile]) -> Self:
        """Receives all input files before the job starts, and returns the source instance that will read them."""
        return self

    def group_by_prompt(self) -> Self:
        """Returns a source that gives all responses to one prompt the same key, which --best_response needs."""
        return self

    def parts(self, file: InputFile) -> int:
        """Returns how many workers read `file` in parallel. Each receives a different `file.part`."""
        return 1

    def is_shared_by_lines(self, file: InputFile) -> bool:
        """Returns whether `file` is split by lines, so that each part sees its own lines as the entire file."""
        return False


class Source[R: Record](BaseSource):
    """A source whose records and conversations are Python objects."""

    record_type: ClassVar[Any]  # The Record subclass that `read` yields, or a union of tagged ones.

    def weight(self, record: R) -> int:
        """Returns how many input records, such as a film's cues, `record` counts as in the broken fraction."""
        return 1

    @abc.abstractmethod
    def read(self, file: InputFile) -> Iterable[R | Broken | Skipped]:
        """Streams a file. Raises UserError, naming `file.path`, if it has the wrong format.

        One file is read by one worker, so expensive text cleaning belongs in `assemble`.
        """

    @abc.abstractmethod
    def assemble(self, records: list[R]) -> Iterable[Conversation | Skipped]:
        """Builds the conversations of one key.

        `records` is sorted by file path, then by read order. It contains duplicates if dumps overlap.
        """


class ColumnarSource(BaseSource):
    """A source whose records stay in Arrow, for inputs of millions of short messages. It cannot be `curated`."""

    @abc.abstractmethod
    def read(self, file: InputFile) -> "Iterable[pa.Table | Broken]":
        """Like `Source.read`, but yields tables of a few megabytes, with one schema and a string column `key`."""

    @abc.abstractmethod
    def assemble(self, records: "pa.RecordBatch") -> "ConversationTable":
        """Builds the conversations of many keys. `records` has all their rows, each key's in read order."""
