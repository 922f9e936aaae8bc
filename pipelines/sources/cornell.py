"""The source for the Cornell Movie-Dialogs Corpus: one file of lines, and one of each conversation's line ids."""

import dataclasses
import re
from collections.abc import Iterator
from itertools import pairwise
from typing import override

from pipelines.sources.base import Broken, Conversation, Record, Skipped, Source, Turn
from pipelines.sources.files import InputFile
from pipelines.sources.plain_text import decode_entities
from schemas.support.errors import UserError
from schemas.text.decoding import decode_text

_LINES_FILE = "movie_lines.txt"
_CONVERSATIONS_FILE = "movie_conversations.txt"
_SEPARATOR = "+++$+++"
_MAX_LINES_PER_SEPARATOR = 10  # A valid line has 3 or 4 separators.
_LINE_ID = re.compile(r"L\d+")
_CLEANING_PREFILTER = re.compile(r"[<&\[*_|]|\w- |\. \.|- -")
_STAGE_DIRECTION_OR_MARGIN_MARK = re.compile(r"\[[A-Za-z][A-Za-z ,']{0,40}\]| \*+$| _ \d+\.$|\|")
# Emphasis, or speech in another language.
_DELIMITED_TEXT = re.compile(r"(?<!\w)(?:\*(\w[^*]*)\*|_([^\W_][^_]*)_|<(\w[^<>]*)>|\[([^\[\]]+)\])(?!\w)")
_WORD = re.compile(r"[a-z]+(?:-[a-z]+)?")
_HYPHENATED_WORD = re.compile(r"\b([A-Za-z]++)- ([a-z]+)")
_CONTINUATION_PREFIX = re.compile(r"(?:\.\.|--|\))[.\- ]*+(?=\w)")
_DOUBLE_PAUSE = re.compile(r"(\.\.\.|--) (?:\.\.\.|--) ?")  # Remains where the corpus removed a stage direction.
# Words that cannot end a sentence, followed by a dash or an ellipsis.
_UNFINISHED_ENDING = re.compile(
    r"\b(?:an?|the|my|your|our|their|and|but|or|if|because|I|I'm|I'll|I've|we|they|it's|you're|just)(?: ?(?:\.\.+|-+))$"
    r"|\b(?:to|of|for|with|about|from|is|was) ?-+$",
    re.IGNORECASE,
)
_TAG_OR_FOOTNOTE = re.compile(r"</?(?:[biu]|pre|html)>|\[\d+\]", re.IGNORECASE)


class LineRecord(Record, tag=True):
    """One line of dialogue. Both record types use the film id as `key`."""

    id: str
    speaker: str
    text: str


class ConversationRecord(Record, tag=True):
    line_ids: tuple[str, ...]


@dataclasses.dataclass(frozen=True)
class Cornell(Source[LineRecord | ConversationRecord]):
    name = "cornell"
    expects = f"Cornell's zip, or its {_LINES_FILE} and {_CONVERSATIONS_FILE}"
    licence = "The scripts remain their owners'. Check the corpus's README for its conditions of use."
    terms = (
        "Work that uses the corpus should cite Danescu-Niculescu-Mizil and Lee (2011), "
        '"Chameleons in imagined conversations".'
    )
    record_type = LineRecord | ConversationRecord
    drop_reasons = ("breaks_off", "duplicate", "not_in_movie_conversations", "not_in_movie_lines", "part_of_a_sentence")

    @override
    def claims(self, file: InputFile) -> bool:
        return file.name in (_LINES_FILE, _CONVERSATIONS_FILE) or file.suffix == ".zip"

    @override
    def read(self, file: InputFile) -> Iterator[LineRecord | ConversationRecord | Broken]:
        if file.suffix != ".zip":
            yield from _read_records(file)
            return
        missing_files = {_LINES_FILE, _CONVERSATIONS_FILE}
        for member in file.zip_members():
            if member.name in missing_files:
                missing_files.remove(member.name)
                yield from _read_records(member)
        if missing_files:
            raise UserError(f"{file.path} is not the Cornell Movie-Dialogs Corpus: it has no {max(missing_files)}")

    @override
    def assemble(self, records: list[LineRecord | ConversationRecord]) -> Iterator[Conversation | Skipped]:
        line_records = [record for record in records if isinstance(record, LineRecord)]
        lines = {line.id: line for line in line_records}
        conversations = dict.fromkeys(record.line_ids for record in records if isinstance(record, ConversationRecord))
        if not lines:
            yield Skipped("not_in_movie_lines", sum(map(len, conversations)))
            return
        vocabulary = set(_WORD.findall(" ".join(line.text for line in lines.values()).lower()))
        duplicate_count = len(line_records) - len(lines)
        for line_ids in conversations:  # `pop` uses each line once, even if it is listed repeatedly.
            turns = [
                _build_turn(line, parent_id, vocabulary)
                for parent_id, line_id in pairwise((None, *line_ids))
                if (line := lines.pop(line_id or "", None))
            ]
            yield Conversation(f"{records[0].key}-{line_ids[0]}", turns)
        yield Skipped("duplicate", duplicate_count)
        yield Skipped("not_in_movie_conversations", len(lines))


def _build_turn(line: LineRecord, parent_id: str | None, vocabulary: set[str]) -> Turn:
    text = _clean_text(" ".join(line.text.split()), vocabulary)
    turn = Turn(line.id, parent_id, text, line.speaker)
    if prefix := _CONTINUATION_PREFIX.match(text):
        turn.text = text[prefix.end() :]
        if turn.text[0].islower():
            turn.drop = "part_of_a_sentence"
    if _UNFINISHED_ENDING.search(text, max(len(text) - 16, 0)):
        turn.prompt_only = "breaks_off"
    return turn


def _read_records(file: InputFile) -> Iterator[LineRecord | ConversationRecord | Broken]:
    text = decode_text(file.read_bytes(), "cp1252")  # The original is Windows-1252; re-saved copies are Unicode.
    if text.count(_SEPARATOR) * _MAX_LINES_PER_SEPARATOR <= max(map(text.count, "\r\n")):
        raise UserError(f"{file.path} is not from the Cornell Movie-Dialogs Corpus: its lines have no '{_SEPARATOR}'")

    for line_number, line in enumerate(re.split(r"\r\n?|\n", text), 1):
        fields = [field.strip() for field in line.split(_SEPARATOR, 4)]
        if len(fields) == 5 and _LINE_ID.fullmatch(fields[0]):
            yield LineRecord(fields[2], fields[0], fields[1], fields[4])
        elif len(fields) == 4 and fields[3].endswith("]") and (line_ids := _LINE_ID.findall(fields[3])):
            yield ConversationRecord(fields[2], tuple(line_ids))
        elif line.strip():
            yield Broken(line_number, "neither a dialogue line nor a list of line ids", file.path)


def _clean_text(text: str, vocabulary: set[str]) -> str:
    """Removes markup and typing artifacts from `text`. `vocabulary` has the film's lowercased words."""

    def dehyphenate(match: re.Match[str]) -> str:
        # Join "mem- ber" only if "member" occurs elsewhere in the film, so that "ask- why" is unchanged.
        spellings = match[1] + match[2], f"{match[1]}-{match[2]}"
        return next((word for word in spellings if word.lower() in vocabulary), match[0])

    if not _CLEANING_PREFILTER.search(text):
        return text
    text = decode_entities(_TAG_OR_FOOTNOTE.sub("", text))
    text = _STAGE_DIRECTION_OR_MARGIN_MARK.sub(" ", text)
    text = _DELIMITED_TEXT.sub(lambda match: match[match.lastindex or 0], text)
    return _HYPHENATED_WORD.sub(dehyphenate, _DOUBLE_PAUSE.sub(r"\1 ", " ".join(text.split())))
