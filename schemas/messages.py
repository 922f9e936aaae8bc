"""Chat messages, and the one rule that assigns roles to the turns of a pair."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Final, Literal

import msgspec

from schemas.text import conversation

type Role = Literal["system", "user", "assistant"]

SYSTEM: Final = "system"
USER: Final = "user"
ASSISTANT: Final = "assistant"


class Message(msgspec.Struct, frozen=True):
    role: Role
    content: str


def convert_pair(pair: Mapping[str, Any]) -> list[Message]:
    """Converts a row of `schemas.formats.pair.SCHEMA` to messages, in which user and assistant alternate.

    The response's speaker is the assistant, and every other speaker is the user, unless `speakers` names the roles.

        A: a   B: b   C: c   A: d   B: e    ->    user: a   assistant: b   user: c d   assistant: e
    """
    turns = [*(pair.get("history") or ()), pair["prompt"], pair["response"]]
    speakers = list(pair.get("speakers") or [None] * len(turns))
    if pair.get("accepted") and speakers[-2] == speakers[-1]:  # An accepted self-answer has one author in both roles.
        speakers[-2] = USER
    messages = merge_consecutive(map(Message, _assign_roles(speakers), turns))
    return [Message(SYSTEM, pair["system"]), *messages] if pair.get("system") else messages


def merge_consecutive(messages: Iterable[Message]) -> list[Message]:
    """Joins consecutive messages of one role with a blank line."""
    groups = itertools.groupby(messages, lambda message: message.role)
    return [Message(role, "\n\n".join([message.content for message in group])) for role, group in groups]


def format_prompt(messages: Iterable[Message]) -> str:
    """Returns the non-system messages as a `schemas.text.conversation`. The last message must be the user's.

    That string stores no roles. The tokenizer recovers them, since they alternate after merging.
    """
    turns = merge_consecutive(message for message in messages if message.role != SYSTEM)
    return conversation.join_turns(turn.content for turn in turns)


def format_system_prompt(messages: Iterable[Message]) -> str:
    """Joins the system messages, or returns "" if there are none."""
    return "\n\n".join(message.content for message in messages if message.role == SYSTEM)


def _assign_roles(speakers: Sequence[str | None]) -> list[Role]:
    """Iterates backward from the response. An unknown speaker gets the opposite of the next turn's role."""
    role_by_speaker: dict[str | None, Role] = {speakers[-1]: ASSISTANT, USER: USER, ASSISTANT: ASSISTANT}
    roles: list[Role] = [USER]  # a sentinel after the response
    for speaker in reversed(speakers):
        opposite: Role = ASSISTANT if roles[-1] == USER else USER
        roles.append(role_by_speaker.setdefault(speaker, USER if speakers[-1] else opposite) if speaker else opposite)
    return roles[:0:-1]
