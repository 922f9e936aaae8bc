"""Finds the conversation of a turn that has a parent id but no conversation id."""

import itertools
from collections.abc import Iterable

from schemas.support.errors import UserError

MAX_INDEXED_TURNS = 10_000_000  # Their ids take about 2.5 GB in each worker.


class RootIndex:
    """A union-find structure over turn ids, in which each set's representative is the conversation's first turn.

    An edge to a missing parent is ignored, since its id may be a sentinel such as "0" or "-1" that all roots share.
    """

    def __init__(self, edges: Iterable[tuple[str, str | None]]) -> None:
        """Each edge is a turn's id and its parent's id."""
        turn_ids, parent_ids = [], []
        for turn_id, parent_id in itertools.islice(edges, MAX_INDEXED_TURNS + 1):
            turn_ids.append(turn_id)
            parent_ids.append(parent_id)
        if len(turn_ids) > MAX_INDEXED_TURNS:
            raise UserError(
                f"--input has more than the limit of {MAX_INDEXED_TURNS:,} turns with no conversation id; "
                "add a conversation_id column, or mine fewer files per job"
            )
        known_ids = set(turn_ids)
        self._parents: dict[str, str] = {}
        for turn_id, parent_id in zip(turn_ids, parent_ids, strict=True):
            if parent_id in known_ids and (root := self.find_root(turn_id)) != (new_root := self.find_root(parent_id)):
                self._parents[root] = new_root

    def find_root(self, turn_id: str) -> str:
        parents = self._parents
        while (parent := parents.get(turn_id)) is not None:
            parents[turn_id] = turn_id = parents.get(parent, parent)  # Path halving.
        return turn_id
