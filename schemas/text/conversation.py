"""Serializes a conversation as one string: its turns, oldest first, with the prompt last.

Every input of an exported signature then has one value per row, and a single prompt is a conversation of one turn.
"""

from collections.abc import Iterable

# The ASCII record separator. A newline would split a message of several paragraphs into several turns.
TURN_SEPARATOR = "\x1e"
MAX_HISTORY = 100


def join_turns(turns: Iterable[str]) -> str:
    return TURN_SEPARATOR.join(turn.replace(TURN_SEPARATOR, " ") for turn in turns)


def get_last_turn(conversation: str) -> str:
    return conversation.rpartition(TURN_SEPARATOR)[2]


def format_for_display(conversation: str) -> str:
    return conversation.replace(TURN_SEPARATOR, " ⏵ ")
