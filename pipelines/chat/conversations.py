"""Rebuilds a conversation's tree from its pairs, and converts each root-to-leaf path to messages."""

import dataclasses
import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from schemas.messages import ASSISTANT, SYSTEM, USER, Message, Role


class WeightedMessage(Message, frozen=True, omit_defaults=True):
    weight: int = 1  # In OpenAI's format, 0 excludes an assistant message from the loss.


class _Turn(NamedTuple):
    speaker: str | None
    text: str


@dataclasses.dataclass(eq=False)
class _Node:
    """One pair. Its parent is the pair whose response is the latest in its context."""

    row: dict[str, Any]
    turns: tuple[_Turn, ...]  # The history, the prompt and the response.
    system: str
    parent: "_Node | None" = None
    shared_count: int = 0  # The number of leading `turns` that are on the parent's path.
    is_leaf: bool = True
    is_supervised: bool = False


def convert_conversation(
    rows: Sequence[dict[str, Any]], max_history: int | None, skip_counts: Counter[str]
) -> Iterator[tuple[list[WeightedMessage], list[dict[str, Any]]]]:
    """Yields each path's messages and pairs. A pair's response is supervised on at most one path.

    Args:
        rows: The pairs that have one conversation id, in any order.
        max_history: The --history that they were mined with. A history of that length may be truncated.
        skip_counts: Receives the count of responses that no path supervises.
    """
    nodes = list(map(_create_node, rows))
    _link_nodes(nodes, max_history)
    for leaf in (node for node in nodes if node.is_leaf):
        path = [leaf]
        while path[-1].parent:
            path.append(path[-1].parent)
        path.reverse()
        if messages := _convert_path(path):
            yield messages, [node.row for node in path]
    for node in nodes:
        if not node.is_supervised:
            speakers = {turn.speaker for turn in node.turns}
            is_monologue = len(speakers) == 1 and speakers.isdisjoint((None, USER))
            skip_counts["self_reply" if is_monologue else "user_response"] += 1


def _create_node(row: dict[str, Any]) -> _Node:
    texts = [*(row["history"] or ()), row["prompt"], row["response"]]
    return _Node(row, tuple(map(_Turn, row["speakers"] or [None] * len(texts), texts)), row["system"] or "")


def _link_nodes(nodes: Sequence[_Node], max_history: int | None) -> None:
    """Pairs do not store their context's ids, so turns are matched by speaker and text."""
    nodes_by_turns: dict[tuple[str, tuple[_Turn, ...]], _Node] = {}
    nodes_by_exchange: dict[tuple[str, tuple[_Turn, ...]], list[_Node]] = defaultdict(list)
    for node in nodes:
        nodes_by_turns.setdefault((node.system, node.turns), node)
        nodes_by_exchange[node.system, node.turns[-2:]].append(node)
    systems = {node.system for node in nodes}

    def find_parent(node: _Node, context: tuple[_Turn, ...], earlier_systems: list[str]) -> _Node | None:
        for system in earlier_systems:
            if parent := nodes_by_turns.get((system, context)):
                return parent
            # A truncated context is a suffix of the parent's turns. An ambiguous match would invent a history.
            candidates = nodes_by_exchange.get((system, context[-2:]), ()) if len(node.turns) - 2 == max_history else ()
            if len(candidates) == 1 and candidates[0].turns[-len(context) :] == context:
                return candidates[0]
        return None

    roots = {node: node for node in nodes}  # A union-find forest, which detects a link that would form a cycle.
    for node in nodes:
        earlier_systems = [system for system in _list_system_prefixes(node.system) if system in systems]
        for count in range(len(node.turns) - 1, 1, -1):
            parent = find_parent(node, node.turns[:count], earlier_systems)
            if parent and (root := _find_root(roots, parent)) is not node:
                node.parent, node.shared_count, parent.is_leaf, roots[node] = parent, count, False, root
                break


def _find_root(roots: dict[_Node, _Node], node: _Node) -> _Node:
    while roots[node] is not node:
        roots[node] = roots[roots[node]]
        node = roots[node]
    return node


def _list_system_prefixes(system: str) -> list[str]:
    """A later system message is appended to the system prompt, so "A\\n\\nB" gives ["A\\n\\nB", "A", ""]."""
    prefixes = itertools.accumulate(system.split("\n\n"), lambda prefix, paragraph: f"{prefix}\n\n{paragraph}")
    return ["", *prefixes][::-1]


def _convert_path(path: Sequence[_Node]) -> list[WeightedMessage]:
    """Supervises the responses that no earlier path has. Returns no messages if there are none."""
    turns: list[_Turn] = []
    nodes_by_index: dict[int, _Node] = {}
    system_by_index: dict[int, str] = {}  # The system message that precedes a turn.
    for node in path:
        previous_system, start_index = node.parent.system if node.parent else "", len(turns)
        turns += node.turns[node.shared_count :]
        nodes_by_index[len(turns) - 1] = node
        if node.system != previous_system:
            system_by_index[start_index] = node.system.removeprefix(f"{previous_system}\n\n")

    speakers = [turn.speaker for turn in turns]
    if path[-1].row["accepted"] and len(set(speakers)) == 1:  # An accepted self-answer has one author in both roles.
        speakers[-1] = ASSISTANT
    elif not any(speakers) and all(index % 2 == 0 for index in nodes_by_index):  # A pair with an odd history.
        speakers[0] = ASSISTANT
    messages, has_loss = [], False
    for index, (turn, role) in enumerate(zip(turns, _assign_roles(speakers), strict=True)):
        if index in system_by_index:
            messages.append(WeightedMessage(SYSTEM, system_by_index[index]))
        weight = int(role != ASSISTANT)
        if role == ASSISTANT and (response := nodes_by_index.get(index)) and not response.is_supervised:
            weight, response.is_supervised, has_loss = 1, True, True
        messages.append(WeightedMessage(role, turn.text, weight))
    groups = itertools.groupby(messages if has_loss else (), lambda message: (message.role, message.weight))
    return [
        WeightedMessage(role, "\n\n".join(item.content for item in group), weight) for (role, weight), group in groups
    ]


def _assign_roles(speakers: Sequence[str | None]) -> list[Role]:
    """The first speaker is the user, and the last other speaker is the assistant, unless `speakers` names the roles.

    An unknown speaker gets the opposite of the previous turn's role.
    """
    assistant = next((speaker for speaker in reversed(speakers) if speaker not in (speakers[0], USER)), None)
    roles: list[Role] = [ASSISTANT]  # A sentinel before the first turn.
    for speaker in speakers:
        is_assistant = speaker in (ASSISTANT, assistant) if speaker else roles[-1] == USER
        roles.append(ASSISTANT if is_assistant else USER)
    return roles[1:]
