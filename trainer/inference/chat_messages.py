"""Converts OpenAI-style messages to a model's inputs, for the Python API and the server.

`schemas.text.chat_template.build_template` applies the same rules in an export for transformers.
"""

from collections.abc import Sequence
from typing import Any, Literal

import msgspec

from schemas.messages import ASSISTANT, SYSTEM, USER, Message, format_prompt, format_system_prompt
from schemas.support.errors import UserError

NO_SYSTEM_PROMPT_REASON = "this model does not support a system prompt, because its shards had none"


class _ContentPart(msgspec.Struct):
    type: str
    text: str = ""


class ChatMessage(msgspec.Struct):
    role: Literal["system", "developer", "user", "assistant", "tool", "function"]
    content: str | list[_ContentPart] | None = None
    tool_calls: Any = None
    function_call: Any = None
    audio: Any = None


class MessageError(UserError):
    """Identifies the invalid part of a conversation, such as `messages[2]`."""

    def __init__(self, field: str, problem: str) -> None:
        super().__init__(f"{field} {problem}")
        self.field = field


def convert_messages(chat_messages: Sequence[ChatMessage], supports_system_prompt: bool) -> dict[str, str]:
    """Returns the `prompt`, and the `system` prompt if any: the non-blank `system` and `developer` messages."""
    messages = []
    for index, message in enumerate(chat_messages):
        field = f"messages[{index}]"
        text = _extract_text(message, field)
        if message.role in (USER, ASSISTANT):
            messages.append(Message(USER if message.role == USER else ASSISTANT, text))
        elif text.strip() and supports_system_prompt:
            messages.append(Message(SYSTEM, text))
        elif text.strip():
            raise MessageError(field, f"is a {message.role} message, but {NO_SYSTEM_PROMPT_REASON}: omit it")
    turns = [message for message in messages if message.role != SYSTEM]
    if not turns or turns[-1].role != USER or not turns[-1].content.strip():
        raise MessageError("messages", "must end with a non-blank user message")
    system_prompt = format_system_prompt(messages)
    return {"prompt": format_prompt(messages)} | ({"system": system_prompt} if system_prompt else {})


def _extract_text(message: ChatMessage, field: str) -> str:
    parts = message.content if isinstance(message.content, list) else [_ContentPart("text", message.content or "")]
    unsupported = [part.type for part in parts if part.type != "text"]
    unsupported += [name for name in ("tool_calls", "function_call", "audio") if getattr(message, name)]
    unsupported += [f"the role {message.role}"] if message.role in ("tool", "function") else []
    if unsupported:
        raise MessageError(field, f"has {unsupported[0]}, but this model supports only text messages")
    return "\n".join(part.text for part in parts)
