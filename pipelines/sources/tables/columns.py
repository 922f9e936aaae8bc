"""The fields of a table, and the column names that are recognized for each."""

import functools
import itertools
import re
from collections.abc import Iterable, Mapping
from typing import Any

from pipelines.sources.cell_parsing import MalformedRowError
from pipelines.sources.csv_rows import MAX_COLUMNS
from pipelines.sources.json_rows import RowPredicate

type Fields = dict[str, Any]  # The non-null values of a row or of a nested turn, by field.

LABEL_FIELDS = ("label", "feedback", "preference", "thumbs", "rating")  # Any of them can reject a response.

_EVENT_WORDS = "created create creation sent send posted post received message msg event"


def _combine_words(first_words: str, second_words: str) -> str:
    return " | ".join(map("".join, itertools.product(first_words.split(), second_words.split())))


_TIMESTAMP_ALIASES = (
    f"timestamp | datetime | {_combine_words(_EVENT_WORDS, 'at timestamp datetime time utc on')}"
    " | timestamputc | timestampms | unixtime"
)
_TIME_ALIASES = "time | ts | created | sent | posted | when"
_DATE_ALIASES = f"date | {_combine_words(_EVENT_WORDS, 'date')} | datecreated | datesent | dateposted | day"

# Each field's column names, as `normalize_name` returns them. "|" separates priority tiers, highest first.
_ALIAS_TABLE = {
    "prompt": "prompt question instruction query q prompts questions problem inputtext usermessage userinput"
    " | user human customer input inputs request src message utterance | context",
    "response": "response answer output completion reply a responses answers outputs chosen targettext outputtext"
    " botresponse assistantresponse | assistant bot chatbot agent gpt target targets tgt solution",
    "input": "input",
    "context": "context | contexts",
    "chosen": "chosen",
    "rejected": "rejected",
    "history": "history",
    "speakers": "speakers",
    "system": "system | systemprompt | systemmessage | systeminstruction",
    "turns": "messages conversations conversation turns dialog dialogue utterances chat | contents",
    "text": "text content utterance | message body value | msg",
    "parts": "parts",
    "replies": "replies | children",
    "id": "responseid | messageid | utteranceid | tweetid | commentid | id | msgid | turnid",
    "parent": "parentid | replyto | inresponsetotweetid | inreplytostatusid | inreplytoid | inreplyto | replytoid"
    " | replytomessageid | parentmessageid | parent",
    "conversation": "conversationid | messagetreeid | dialogueid | dialogid | convid | threadid | chatid | sessionid"
    " | ticketid | conversation | dialogue | dialog | thread | session",
    "order": _combine_words("turn utterance message msg sequence seq", "index idx number num no nr order position")
    + " | turn | turnid | order | sortorder | ordinal | position | sequence | seq | step | round",
    "timestamp": f"{_TIMESTAMP_ALIASES} | {_TIME_ALIASES}",
    "date": _DATE_ALIASES,
    "createdat": f"{_TIMESTAMP_ALIASES} | {_DATE_ALIASES} | {_TIME_ALIASES}",  # Unlike those two, it never sorts rows.
    "index": "index | idx",
    "role": "role | inbound",
    "speaker": "speaker | from | author | sender | authorid | speakerid | userid | username | user",
    "deleted": "deleted | isdeleted",
    "toolcalls": "toolcalls | functioncall",
    "userid": "userid | customerid | clientid | useremail | customeremail | username | customername",
    **{field: field for field in LABEL_FIELDS},
    "weight": "weight | sampleweight",
    "lossweight": "lossweight | lossscale | lossmask",
    "loss": "loss | train | training | trainable",
    "approval": "ktotag | thumbsup | desirable | isdesirable | isgood",
    "image": "image | images | imageurl | imagepath",
    "audio": "audio | audios",
    "video": "video | videos",
    "split": "split | datasplit | datasetsplit | splitname",
    "sheet": "xlsxsheet",
    "community": "community | subreddit",
    "score": "score",
    "accepted": "accepted",
    "link": "link",
    "licence": "licence | license",
    "credit": "credit",
}
_ALIAS_TIERS = {field: [tier.split() for tier in aliases.split("|")] for field, aliases in _ALIAS_TABLE.items()}
_ALIASES = {field: aliases.replace("|", "").split() for field, aliases in _ALIAS_TABLE.items()}
_FIELDS_BY_ALIAS = {
    alias: [field for field in _ALIASES if alias in _ALIASES[field]] for alias in itertools.chain(*_ALIASES.values())
}

# These fields supply the training text, so an ambiguous column for one of them is an error.
TEXT_FIELDS = ("prompt", "response", "turns", "text")
ORDER_FIELDS = ("order", "timestamp", "date", "index")
WEIGHT_FIELDS = ("weight", "lossweight", "loss", "approval")  # Zero or false in any of them excludes a response.
MEDIA_FIELDS = ("image", "audio", "video")
_TURN_METADATA_FIELDS = {"id", "parent", "conversation", "replies", "role", "speaker"}
_IDENTIFIER = re.compile(r"[^\W\d][\w.-]*\w|\w")
NAME_CACHE_SIZE = 64  # Distinct tuples of column names.


def normalize_name(column_name: str) -> str:
    """Removes case and punctuation: "Parent_ID" gives "parentid"."""
    return re.sub(r"[\s_.:*-]+", "", column_name.casefold())


def get_column_names(row: Mapping[str, Any]) -> tuple[str, ...]:
    if len(row) > MAX_COLUMNS:
        raise MalformedRowError(f"more than the limit of {MAX_COLUMNS:,} fields")
    return tuple(row)


@functools.lru_cache(NAME_CACHE_SIZE)
def match_columns(column_names: tuple[str, ...]) -> dict[str, list[str]]:
    """Returns each field's candidate columns: those of `column_names` in the highest tier that has any."""
    columns_by_alias: dict[str, list[str]] = {}
    for name in column_names:  # A duplicate column of a CSV has a suffix such as "#2".
        columns_by_alias.setdefault(normalize_name(re.sub(r"#\d+$", "", name)), []).append(name)
    candidates: dict[str, list[str]] = {}
    for matched_alias in sorted(columns_by_alias.keys() & _FIELDS_BY_ALIAS.keys()):
        for field in _FIELDS_BY_ALIAS[matched_alias]:
            best_tier = next(tier for tier in _ALIAS_TIERS[field] if not columns_by_alias.keys().isdisjoint(tier))
            candidates[field] = [name for alias in best_tier for name in columns_by_alias.get(alias, ())]
    return candidates


def extract_turn_fields(turn: Mapping[str, Any]) -> Fields:
    """Maps an object that is nested in a cell, such as {"from": "gpt", "value": "Hi"}, to its fields."""
    candidates = match_columns(get_column_names(turn))
    fields = {field: value for field, names in candidates.items() if (value := turn[names[0]]) is not None}
    if "parts" in fields:  # Gemini's name for the content.
        fields.setdefault("text", fields["parts"])
    return fields


def create_row_predicate(overrides: Mapping[str, str]) -> RowPredicate:
    """Returns a test of whether a header, or an object's keys, could be the columns of a table of conversations.

    Args:
        overrides: The column of each field that has a `--*_column` flag.
    """

    @functools.lru_cache(NAME_CACHE_SIZE)
    def has_required_fields(column_names: tuple[str, ...]) -> bool:
        normalized_names = set(map(normalize_name, column_names))
        overridden_fields = {field for field, name in overrides.items() if normalize_name(name) in normalized_names}
        if any(field in TEXT_FIELDS and field not in overridden_fields for field in overrides):
            return False
        fields = match_columns(column_names).keys() | overridden_fields
        is_turn = bool(fields & {"prompt", "text"} and fields & _TURN_METADATA_FIELDS)
        return is_turn or not fields.isdisjoint(("turns", "chosen")) or {"prompt", "response"} <= fields

    return lambda column_names: has_required_fields(tuple(itertools.islice(column_names, MAX_COLUMNS)))


def may_be_header(first_row: Iterable[Any]) -> bool:
    """Tests whether every cell is a single word, or a phrase of up to three words that includes a text field's name."""
    text_aliases = {alias for field in TEXT_FIELDS for alias in _ALIASES[field] if len(alias) > 1}
    phrases = [str(cell).lower().split() for cell in first_row]
    return all(
        0 < len(words) <= 3
        and all(map(_IDENTIFIER.fullmatch, words))
        and (len(words) == 1 or text_aliases & set(words))
        for words in phrases
    )


def is_unambiguous_prompt(column_name: str) -> bool:
    """True for "question", but not for "user", which may contain either a prompt or a user name."""
    return normalize_name(column_name) in _ALIAS_TIERS["prompt"][0]
