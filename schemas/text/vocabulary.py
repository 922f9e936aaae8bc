"""The schema of `vocabulary.json`, for subword, word and character vocabularies."""

import copy
import hashlib
import itertools
import posixpath
import re
from typing import Literal, NamedTuple

import msgspec

from schemas.formats import versioned
from schemas.support import paths, storage
from schemas.text.special_tokens import EOS_ID, FIRST_REGULAR_ID

FILE_NAME = "vocabulary.json"
FORMAT_VERSION = 3

Unit = Literal["subword", "word", "char"]

# The display names of the special token ids, in id order. In input text, these strings are tokenized as regular text.
SPECIAL_TOKENS = ("<pad>", "</s>", "<unk>", "<s>")

# SentencePiece represents a space as "▁", so a literal "▁" is escaped as a Unicode noncharacter.
SPACE_SYMBOL = "\u2581"
ESCAPED_SPACE_SYMBOL = "\ufdd0"

# T5's vocabulary has no "<", so PII placeholders such as <user> and <url> are rewritten as [user] and [url].
T5_PLACEHOLDER_SUBSTITUTION = (r"<([a-z]+)>", r"[\1]")

# Byte-level BPE maps each byte to a printable character: itself if printable, or else the next one from U+0100 up.
_UNPRINTABLE_BYTES = [byte for byte in range(256) if byte == ord(" ") or not chr(byte).isprintable()]
BYTE_TO_UNICODE = [
    chr(256 + _UNPRINTABLE_BYTES.index(byte) if byte in _UNPRINTABLE_BYTES else byte) for byte in range(256)
]
_UNICODE_TO_BYTE = str.maketrans(dict(zip(BYTE_TO_UNICODE, range(256), strict=True)))


class ChatDelimiters[T](msgspec.Struct, frozen=True, omit_defaults=True):
    """What a chat template puts around messages, as text or as token ids. Each role has a (prefix, suffix).

    A prompt is `bos`, the system message or `default_system`, the turns, and `generation_prompt`. The defaults give the
    behavior of format 2, and are not stored, so that its vocabularies keep their hash.
    """

    bos: T = msgspec.field(name="beginning")
    system: tuple[T, T]
    user: tuple[T, T]
    assistant: tuple[T, T]
    default_system: T | None = None  # with its delimiters
    generation_prompt: T | None = None  # None means the assistant's prefix
    # The text between `system` and the system prompt. It can merge with the prompt, so they are tokenized together.
    system_text_prefix: str = ""
    system_text_suffix: str = ""
    response_end: str = ""  # the token after the last assistant turn, if it is not the one after earlier turns
    # An earlier assistant turn loses its text through the last `reasoning_end`, such as "</think>", and then any of the
    # characters in `reasoning_padding`.
    reasoning_end: str = ""
    reasoning_padding: str = ""
    # Strings such as "/think", which are removed from a system prompt and select other delimiters. The prompt's
    # keywords form a bit mask, and a mask m above 0 selects `variants[m - 1]`.
    system_keywords: tuple[str, ...] = ()
    variants: "tuple[ChatDelimiters[T], ...]" = ()

    @property
    def all_variants(self) -> "tuple[ChatDelimiters[T], ...]":
        """Indexed by the bit mask of `system_keywords`."""
        return (self, *self.variants)

    def get_generation_prompt(self) -> T:
        return self.assistant[0] if self.generation_prompt is None else self.generation_prompt


class AddedTokens(NamedTuple):
    """The ids of the non-special added tokens, such as `<think>`, by their text. They are matched before the BPE."""

    raw: dict[str, int]  # matched before normalization
    normalized: dict[str, int]  # matched after it


class ByteLevelConfig(msgspec.Struct, frozen=True, omit_defaults=True):
    """The settings of a byte-level BPE tokenizer. `Vocabulary.hash` depends on the stored keys and their order."""

    # Applied in order. Each splits the text before every match.
    pretokenizer_patterns: tuple[str, ...] = msgspec.field(name="word_patterns")
    # Whether a word that is in the vocabulary becomes one token, regardless of the merges.
    ignore_merges: bool = msgspec.field(name="whole_words")
    # The regular tokens follow SPECIAL_TOKENS, and precede the model's own special tokens.
    num_regular_tokens: int = msgspec.field(name="text_tokens")
    eos_token: str = msgspec.field(name="end_token")
    delimiters: ChatDelimiters[str] = msgspec.field(name="marks")
    delimiter_ids: ChatDelimiters[tuple[int, ...]] = msgspec.field(name="mark_ids")
    # Indexed by Glimpse's token id. PAD_ID, UNK_ID and BOS_ID have no equivalent, and map to a regular token.
    hf_token_ids: tuple[int, ...] = msgspec.field(name="their_ids")
    normalizes_to_nfc: bool = False
    added_tokens: AddedTokens | None = None  # They count as regular tokens.
    template_date: str = ""  # the ISO date in `delimiters`, if the chat template prints the current date

    @property
    def start_id(self) -> int:
        """The last token of the generation prompt, for which BOS_ID stands in the model's input."""
        return self.delimiter_ids.get_generation_prompt()[-1]


class Vocabulary(msgspec.Struct, frozen=True, kw_only=True):
    """The data from which `schemas.text.tokenizer.create_tokenizer` builds a tokenizer."""

    format_version: int = FORMAT_VERSION
    unit: Unit
    tokens: tuple[str, ...]  # indexed by id, starting with SPECIAL_TOKENS
    sentencepiece_model: bytes = b""  # for subwords; base64 in the file
    pretrained: str = ""  # the Hub id or directory of the source model; see schemas.text.pretrained
    revision: str = ""  # that model's Hub commit hash
    model_type: str | None = None  # from that model's config.json; None for a vocabulary that was trained here
    context_length: int = 0  # that model's number of positions, or 0 if it is unknown
    byte_level: ByteLevelConfig | None = None

    @property
    def size(self) -> int:
        return len(self.tokens)

    @property
    def can_encode_line_breaks(self) -> bool:
        """Trained subword vocabularies have byte fallback. T5 and word vocabularies have no whitespace but spaces."""
        return "\n" in self.tokens or (self.unit == "subword" and not self.pretrained)

    @property
    def hash(self) -> str:
        """Hashes the content rather than the file, so that a new format version can keep the same hash."""
        content = msgspec.json.encode(
            [self.unit, self.tokens, self.sentencepiece_model, *filter(None, [self.byte_level])]
        )
        return hashlib.sha256(content).hexdigest()

    def get_special_token_ids(self) -> dict[str, int]:
        """Returns the ids of a chat model's own special tokens, by their text."""
        assert self.byte_level
        first_id = FIRST_REGULAR_ID + self.byte_level.num_regular_tokens
        return {self.byte_level.eos_token: EOS_ID} | dict(zip(self.tokens[first_id:], itertools.count(first_id)))

    def get_token_bytes(self) -> list[bytes]:
        """Returns the text of each id in UTF-8. It can be part of a character, and is empty for a special token."""
        tokens = self.tokens[FIRST_REGULAR_ID:]
        if self.byte_level:
            regular_tokens = tokens[: self.byte_level.num_regular_tokens]
            token_bytes = [token.translate(_UNICODE_TO_BYTE).encode("latin-1", "ignore") for token in regular_tokens]
        else:
            token_bytes = [*map(_decode_piece if self.unit == "subword" else str.encode, tokens)]
        return [b""] * FIRST_REGULAR_ID + token_bytes + [b""] * (len(tokens) - len(token_bytes))

    def has_same_tokens(self, other: "Vocabulary") -> bool:
        """Returns whether weights for `other` fit this vocabulary. Unlike `hash`, this ignores the chat template."""
        if self.byte_level and other.byte_level:
            return (self.tokens, self.byte_level.hf_token_ids) == (other.tokens, other.byte_level.hf_token_ids)
        return self.hash == other.hash

    @classmethod
    def read(cls, path: str) -> "Vocabulary":
        return cls.from_bytes(storage.read_bytes(path), path)

    @classmethod
    def from_bytes(cls, data: bytes, path: str = FILE_NAME) -> "Vocabulary":
        vocabulary = versioned.decode_json(
            data, cls, path, FORMAT_VERSION, hint="copy it again from the shard directory"
        )
        if vocabulary.pretrained and not vocabulary.model_type:  # Earlier releases had only these two types.
            vocabulary = copy.replace(vocabulary, model_type="llama" if vocabulary.byte_level else "t5")
        return copy.replace(
            vocabulary, pretrained=paths.resolve_portable_path(vocabulary.pretrained, posixpath.dirname(path))
        )

    def to_bytes(self, directory: str = "") -> bytes:
        """Serializes the vocabulary for a file in `directory`, to which a local `pretrained` path is made relative."""
        return versioned.encode_json(
            copy.replace(self, pretrained=paths.to_portable_path(self.pretrained, directory)), 1
        )


def _decode_piece(piece: str) -> bytes:
    if byte_fallback := re.fullmatch("<0x([0-9A-F]{2})>", piece):
        return bytes.fromhex(byte_fallback[1])
    return piece.replace(SPACE_SYMBOL, " ").replace(ESCAPED_SPACE_SYMBOL, SPACE_SYMBOL).encode()
