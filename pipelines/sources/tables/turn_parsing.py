"""Parses a row's fields into turns. The row may contain a pair, a list of turns, a reply tree or a single turn."""

import hashlib
import itertools
import json
import math
import re
from collections.abc import Iterator
from typing import Any

import msgspec

from pipelines.sources.base import DELETED, REMOVED
from pipelines.sources.cell_parsing import (
    MalformedRowError,
    check_turn_count,
    is_empty,
    is_negative_label,
    is_zero_or_false,
    parse_bool,
    parse_float,
    parse_identifier,
    parse_int,
    parse_list,
    parse_objects,
    parse_text,
)
from pipelines.sources.tables.columns import LABEL_FIELDS, MEDIA_FIELDS, WEIGHT_FIELDS, Fields, extract_turn_fields
from pipelines.sources.tables.content import (
    ASSISTANT,
    ROLES_BY_ALIAS,
    SYSTEM,
    TOOL,
    USER,
    parse_content,
    parse_messages,
)
from pipelines.sources.timestamps import parse_timestamp

ZERO_WEIGHT, REJECTED = "zero_weight", "rejected"

_PLACEHOLDER_REASONS = {"[deleted]": DELETED, "[removed]": REMOVED}
_METADATA_FIELDS = frozenset({"score", "accepted", "link", "licence", "credit", "createdat"})
_EXCLUSION_FIELDS = frozenset({*LABEL_FIELDS, *WEIGHT_FIELDS, *MEDIA_FIELDS})
_TRANSCRIPT_ROLE = re.compile(r"(?:\A\s*|\n\n)(Human|Assistant): ?")  # The format of Anthropic's HH-RLHF.
_SERIALIZED_TURNS = re.compile(r"""\s*(?:\[\s*[{"']|Human:)""")


class TableTurn(msgspec.Struct, array_like=True, gc=False):
    """A turn as the table has it. After the shuffle it is linked, and converted to a `base.Turn`."""

    text: str
    role: str | None = None  # USER, ASSISTANT, SYSTEM or TOOL.
    speaker: str | None = None
    drop_reason: str | None = None
    is_context: bool = False  # Never a response, and not counted: the prompt and history of a pair.
    exclusion_reason: str | None = None  # ZERO_WEIGHT or REJECTED: the table says that it must not be learned.
    lacks_context: bool = False  # It has media. `linking` extends this to all turns after media or a tool call.
    id: str | None = None
    has_generated_id: bool = False  # `id` is derived from a digest of text.
    parent_id: str | None = None
    score: int | None = None
    rating: float | None = None
    accepted: bool | None = None
    link: str | None = None
    licence: str | None = None
    credit: str | None = None
    created_at: float | None = None
    rejected_texts: list[str] = []  # The responses that the table ranks below this one.
    # Set after the shuffle.
    system: str | None = None  # Its row's system prompt, which `linking` replaces with the one in force.
    splits: tuple[str, ...] = ()


def compute_digest(*values: Any) -> str:
    return hashlib.blake2b(msgspec.msgpack.encode(values), digest_size=8).hexdigest()


def parse_pair(fields: Fields) -> list[TableTurn]:
    """Returns the history, the prompt and the response. All but the response are marked as context."""
    history = []
    if "history" in fields:  # A list of turns, or of [prompt, response] lists.
        nested_items = (item if type(item) is list else [item] for item in parse_list(fields["history"]))
        history = _parse_items(parse_list([item for items in nested_items for item in items]))
    prompts = _parse_pair_cell(fields.get("prompt"))
    for field in ("input", "context"):
        if field in fields and (input_text := _format_input(fields[field])).strip():
            prompts[-1].text += "\n\n" + input_text
    responses = _parse_pair_cell(fields.get("response"))
    if len(responses) > 1 and responses[0].role in (USER, SYSTEM):  # The response cell has the entire conversation.
        _apply_exclusions(responses, fields)
        for turn in responses:
            _set_metadata(turn, fields)
        return responses
    turns = [*history, *prompts, *responses]
    for turn in turns[: -len(responses)]:
        turn.is_context = True
    if "speakers" in fields and len(speakers := parse_list(fields["speakers"])) == len(turns):
        for turn, speaker in zip(turns, speakers, strict=True):
            turn.role, turn.speaker = _parse_role_and_speaker({"role": speaker})
    if len(fields) > 2:  # Fast path: most rows have only a prompt and a response.
        _apply_exclusions(responses, fields)
        _set_metadata(turns[-1], fields)
        turns[-1].id = parse_identifier(fields.get("id"))
    return turns


def parse_turn_list(fields: Fields) -> tuple[list[TableTurn], bool]:
    """Returns the turns, and whether they form a tree with parent ids."""
    items = list(map(_extract_item_fields, _parse_turns_cell(fields.get("turns"))))
    if not items:
        raise MalformedRowError("no turns")
    if is_tree := any("replies" in item or "parent" in item for item in items):
        turns = [turn for item in items for turn in parse_tree(item)]
    else:
        turns = [turn for item in items for turn in _parse_item(item)]
        # A preference dataset stores its final response outside the list.
        if "response" in fields and infer_role(turns[-1]) == USER:
            turns.append(_parse_pair_cell(fields["response"])[-1])
            turns[-1].role, turns[-1].speaker = ASSISTANT, None
    _apply_exclusions(turns, fields)
    if not _METADATA_FIELDS.isdisjoint(fields):
        for turn in turns:
            _set_metadata(turn, fields)
    return turns, is_tree


def parse_rejected(cell: Any, turns: list[TableTurn], is_turn_list: bool, is_text_list: bool) -> list[str]:
    """Returns the alternatives to the last of `turns`. One that is unusable is "", so that it is counted.

    Args:
        is_turn_list: Whether `turns` came from one cell, in which case `cell` has the same format.
        is_text_list: Whether `cell` is a list of responses.
    """
    if cell in ("", []) or cell != cell:
        return []
    try:
        if is_text_list:
            return list(map(parse_text, parse_list(cell)))
        if is_turn_list and (isinstance(cell, list) or _SERIALIZED_TURNS.match(str(cell))):
            *context, response = _parse_items(_parse_turns_cell(cell))
        else:
            *context, response = _parse_pair_cell(cell)
    except ValueError:  # The cell is malformed or has no turns. The pair does not depend on it.
        return [""]
    has_same_context = [turn.text for turn in context] == [turn.text for turn in turns[-len(context) - 1 : -1]]
    is_usable = has_same_context and not (response.drop_reason or response.lacks_context or response.role == TOOL)
    return [response.text if is_usable else ""]


def parse_tree(root: Fields) -> Iterator[TableTurn]:
    """Yields a turn and its nested replies, breadth first. A turn without an id is assigned one."""
    root_id = None
    queue: list[tuple[Fields, str | None]] = [(root, parse_identifier(root.get("parent")))]
    for index, (fields, parent_id) in enumerate(queue):
        turn = parse_turn(fields)
        if not turn.id:
            turn.id, turn.has_generated_id = f"{root_id}.{index}" if index else compute_digest(repr(root)), True
        root_id = root_id or turn.id
        turn.parent_id = None if parent_id == turn.id else parent_id
        yield turn
        if "replies" in fields:
            queue += [(extract_turn_fields(reply), turn.id) for reply in parse_objects(fields["replies"])]
            check_turn_count(len(queue))


def parse_turn(fields: Fields) -> TableTurn:
    turn = TableTurn("", *_parse_role_and_speaker(fields))
    has_tool_call = "toolcalls" in fields and not is_empty(fields["toolcalls"])
    if has_tool_call or infer_role(turn) == TOOL or (content := parse_content(fields.get("text"))).has_tool_part:
        turn.role = TOOL
    elif "deleted" in fields and parse_bool(fields["deleted"]):
        turn.drop_reason = DELETED
    else:
        turn.text, turn.lacks_context = content.text, content.has_media
        turn.drop_reason = _PLACEHOLDER_REASONS.get(turn.text)
    if not _METADATA_FIELDS.isdisjoint(fields):
        _set_metadata(turn, fields)
    _apply_exclusions([turn], fields)
    if "id" in fields:
        turn.id = parse_identifier(fields["id"])
    return turn


def parse_system_prompt(cell: Any) -> str:
    """Parses text, a list of content parts, or a message."""
    if type(cell) is str:
        return parse_text(cell)
    contents = (_extract_item_fields(item).get("text", item) for item in _wrap_in_list(cell))
    return "\n\n".join(parse_content(content).text for content in contents)


def _parse_pair_cell(cell: Any) -> list[TableTurn]:
    """Parses a prompt or a response: usually text, but some datasets store messages."""
    if type(cell) is str:
        return [TableTurn(parse_text(cell), drop_reason=_PLACEHOLDER_REASONS.get(cell))]
    items = _wrap_in_list(cell)
    if parse_messages(cell) or (cell and isinstance(cell, list) and all(map(_is_named_turn, cell))):
        return _parse_items(items)
    return [TableTurn(parse_text(items[0] if len(items) == 1 else cell))]


def _is_named_turn(item: Any) -> bool:
    fields = extract_turn_fields(item) if isinstance(item, dict) else {}
    return "text" in fields and ("role" in fields or "speaker" in fields)


def _wrap_in_list(cell: Any) -> list[Any]:
    return cell if isinstance(cell, list) else [cell]


def _format_input(cell: Any) -> str:
    """A retrieval dataset's context is a list of passages, each of which may be an object."""
    return "\n\n".join(
        parse_text(json.dumps(item, ensure_ascii=False, default=str) if isinstance(item, dict | list) else item)
        for item in _wrap_in_list(cell)
    )


def _parse_turns_cell(cell: Any) -> list[Any]:
    if isinstance(cell, str) and _TRANSCRIPT_ROLE.match(cell):
        role_text_pairs = itertools.batched(_TRANSCRIPT_ROLE.split(cell)[1:], 2, strict=True)
        cell = [{"role": role, "text": text} for role, text in role_text_pairs]
    return parse_list(cell)


def _parse_items(items: list[Any]) -> list[TableTurn]:
    return [turn for item in items for turn in _parse_item(_extract_item_fields(item))]


def _extract_item_fields(item: Any) -> Fields:
    return extract_turn_fields(item) if isinstance(item, dict) else {"text": parse_text(item)}


def _parse_item(fields: Fields) -> list[TableTurn]:
    """Parses a list item, which is either one turn or a prompt with its response."""
    if "prompt" in fields and "response" in fields and fields.get("text", fields["prompt"]) is fields["prompt"]:
        response = TableTurn(parse_text(fields["response"]), ASSISTANT)
        _apply_exclusions([response], fields)
        return [TableTurn(parse_text(fields["prompt"]), USER), response]
    if "text" not in fields and "role" not in fields and "speaker" not in fields:
        raise MalformedRowError("a turn with no text, content or value")
    return [parse_turn(fields)]


def infer_role(turn: TableTurn) -> str | None:
    return turn.role or ROLES_BY_ALIAS.get((turn.speaker or "").lower())


def _parse_role_and_speaker(fields: Fields) -> tuple[str | None, str | None]:
    """An unrecognized role is treated as the speaker's name."""
    speaker = fields.get("speaker")
    if isinstance(speaker, dict):
        speaker = speaker.get("id") or speaker.get("name") or speaker.get("role")
    speaker = None if speaker in (None, "[deleted]") else parse_identifier(speaker)
    if (role_cell := fields.get("role")) is None:
        return None, speaker
    if type(role_cell) is str and (role := ROLES_BY_ALIAS.get(role_cell.strip().lower())):
        return role, speaker
    if type(role_cell) is not int and str(role_cell).lower() in ("true", "false"):  # An "inbound" column.
        return USER if parse_bool(role_cell) else ASSISTANT, speaker
    return None, speaker or parse_identifier(role_cell)


def _apply_exclusions(turns: list[TableTurn], fields: Fields) -> None:
    """Applies the labels, weights and media of a row or message to `turns`. A list of weights has one per turn."""
    if _EXCLUSION_FIELDS.isdisjoint(fields):
        return
    for weights in (parse_list(fields[field]) for field in WEIGHT_FIELDS if field in fields):
        if len(weights) not in (0, 1, len(turns)):
            raise MalformedRowError(f"{len(weights)} weights for {len(turns)} turns")
        for turn in itertools.compress(turns, itertools.cycle(map(is_zero_or_false, weights))):
            turn.exclusion_reason = ZERO_WEIGHT
    if any(is_negative_label(field, fields[field]) for field in LABEL_FIELDS if field in fields):
        for turn in turns:
            turn.exclusion_reason = REJECTED
    if not all(is_empty(fields.get(field)) for field in MEDIA_FIELDS):
        turns[0].lacks_context = True


def _set_metadata(turn: TableTurn, fields: Fields) -> None:
    if "score" in fields:
        turn.score, turn.rating = parse_int(fields["score"]), parse_float(fields["score"])
    if "accepted" in fields:
        turn.accepted = parse_bool(fields["accepted"])
    # A message's own time has priority over its row's, unless it is ambiguous.
    if "createdat" in fields and (turn.created_at is None or math.isnan(turn.created_at)):
        turn.created_at = parse_timestamp(fields["createdat"]) or turn.created_at
    for field in ("link", "licence", "credit"):
        if isinstance(value := fields.get(field), str):
            setattr(turn, field, parse_text(value).strip() or None)
