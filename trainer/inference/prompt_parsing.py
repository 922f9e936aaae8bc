"""Converts the `prompts` and `system` arguments of `Model`'s methods to rows."""

import reprlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import msgspec

from schemas.support.errors import UserError
from schemas.text import conversation
from trainer.inference.chat_messages import NO_SYSTEM_PROMPT_REASON, ChatMessage, convert_messages

type Messages = Sequence[Mapping[str, Any]]  # in OpenAI's format
type Prompt = str | Sequence[str] | Messages  # one turn, or a conversation with the user's turn last
type Prompts = str | Messages | Sequence[Prompt]
type SystemPrompts = str | Sequence[str] | None  # one for all prompts, or one per prompt


def is_single_prompt(prompts: Any) -> bool:
    """A list of strings is several prompts, whereas a list of messages is one conversation."""
    return isinstance(prompts, str) or (isinstance(prompts, Sequence) and any(map(_is_message, prompts)))


def parse_prompts(prompts: Prompts, system: SystemPrompts, supports_system_prompt: bool) -> list[dict[str, str]]:
    """Returns each row's `prompt` and `system`. A conversation's own system messages replace `system`."""
    prompt_list = [prompts] if is_single_prompt(prompts) else _convert_to_list(prompts, "prompts")
    system_prompts = parse_texts([""] if system is None else system, "system")
    if system is None or isinstance(system, str):
        system_prompts *= len(prompt_list)
    if len(system_prompts) != len(prompt_list):
        raise UserError(f"system has {len(system_prompts)} values for {len(prompt_list)} prompts: pass one per prompt")
    if not supports_system_prompt and any(map(str.strip, system_prompts)):
        raise UserError(f"system is set, but {NO_SYSTEM_PROMPT_REASON}: omit it")
    return [
        {"system": system_prompt} | _parse_prompt(prompt, supports_system_prompt)
        for prompt, system_prompt in zip(prompt_list, system_prompts, strict=True)
    ]


def parse_texts(texts: Any, name: str) -> list[str]:
    """Accepts one string or several. An error names the argument `name`."""
    text_list = [texts] if isinstance(texts, str) else _convert_to_list(texts, name)
    if not all(isinstance(text, str) for text in text_list):
        raise UserError(f"{name} must be a string or a list of strings, not {reprlib.repr(texts)}")
    return text_list


def _parse_prompt(prompt: Any, supports_system_prompt: bool) -> dict[str, str]:
    if isinstance(prompt, str):
        return {"prompt": prompt}
    turns = _convert_to_list(prompt, "each of prompts")
    if not any(map(_is_message, turns)):
        return {"prompt": conversation.join_turns(parse_texts(turns, "each of prompts"))}
    try:
        messages = msgspec.convert(turns, list[ChatMessage], from_attributes=True)
    except msgspec.ValidationError as error:
        raise UserError(f"invalid messages: {str(error).replace('`$', '`messages')}") from None
    return convert_messages(messages, supports_system_prompt)


def _convert_to_list(values: Any, name: str) -> list[Any]:
    if isinstance(values, Mapping) or not isinstance(values, Iterable):
        raise UserError(f"{name} must be a string or a list, not {reprlib.repr(values)}")
    return list(values)


def _is_message(value: Any) -> bool:
    """The `openai` library returns messages as objects."""
    return isinstance(value, Mapping) or hasattr(value, "role")
