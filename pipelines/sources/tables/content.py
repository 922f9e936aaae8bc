"""Parses a message's role and content parts, and tells a cell of messages from text that resembles them."""

import re
from typing import Any, NamedTuple

from pipelines.sources.cell_parsing import MalformedRowError, parse_list, parse_text
from pipelines.sources.tables.columns import extract_turn_fields

USER, ASSISTANT, SYSTEM, TOOL = "user", "assistant", "system", "tool"
ROLES_BY_ALIAS = {
    alias: role
    for role, aliases in {
        USER: "user human prompter customer client usr visitor",
        ASSISTANT: "assistant gpt chatgpt bot chatbot model ai agent support operator",
        SYSTEM: "system developer sys",
        TOOL: "tool function function_call function_response function-call function-response observation ipython "
        "tool_call tool_response tool_result",
    }.items()
    for alias in aliases.split()
}
_TOOL_PART = re.compile("tool|function", re.IGNORECASE)
_REASONING_PART = re.compile("reasoning|thinking", re.IGNORECASE)


class Content(NamedTuple):
    text: str
    has_tool_part: bool = False
    has_media: bool = False  # An image, audio, a file, or any other part that is not text.


def parse_content(cell: Any) -> Content:
    """Parses text, or a list of parts in the format of OpenAI, Anthropic or Gemini. Reasoning is omitted."""
    if isinstance(cell, dict) and "parts" in cell:
        cell = cell["parts"]
    if not isinstance(cell, list):
        return Content(parse_text(cell))
    texts, has_tool_part, has_media = [], False, False
    for item in cell:
        part = item if isinstance(item, dict) else {"text": item}
        # A Gemini part has no type, but a key such as "text", "fileData" or "functionCall".
        part_type = str(part.get("type") or [key for key, value in part.items() if value is not None])
        text = extract_turn_fields(part).get("text")
        if part.get("thought") or _REASONING_PART.search(part_type):
            continue
        if _TOOL_PART.search(part_type):
            has_tool_part = True
        elif part_type.endswith("text") or (text is not None and not part.get("type")):
            texts.append(parse_text(text))
        else:
            has_media = True
    return Content("\n\n".join(texts), has_tool_part, has_media)


def parse_messages(cell: Any) -> list[dict[str, Any]]:
    """Returns the messages that a cell contains or serializes, or [] unless each has a known role and content."""
    try:
        items = parse_list(cell)
        return items if all(map(_is_message, items)) else []
    except MalformedRowError:
        return []


def _is_message(item: Any) -> bool:
    fields = extract_turn_fields(item) if isinstance(item, dict) else {}
    role = str(fields.get("role", fields.get("speaker"))).lower()
    return role in ROLES_BY_ALIAS and ("text" in fields or "toolcalls" in fields)
