"""The rating protocols of the two papers. The rubric texts are this project's, not the papers'."""

import itertools
from collections.abc import Callable
from typing import NamedTuple

from schemas.formats.study import ProtocolName
from trainer import prompts

GRADES = {"Bad": 1, "Mediocre": 2, "Acceptable": 3, "Good": 4, "Excellent": 5}


class Criterion(NamedTuple):
    name: str
    question: str
    rubric: tuple[str, str, str, str, str]  # the definition of each grade, from Bad to Excellent


class Protocol(NamedTuple):
    criteria: tuple[Criterion, ...]
    side_by_side: bool  # if true, an item has two replies and a preference question; otherwise one reply per system
    raters_per_item: int  # as in the paper
    load_default_prompts: Callable[[], list[str]]

    def list_system_groups(self, system_count: int) -> list[tuple[int, ...]]:
        """Returns the combinations of system indices whose replies appear together in an item."""
        return list(itertools.combinations(range(system_count), 2 if self.side_by_side else system_count))


QUALITY = Criterion(
    "quality",
    "How good is this reply?",
    (
        "Unrelated to the prompt, meaningless or garbled. It gives no answer.",
        "Loosely related, evasive or hard to follow. It hardly answers.",
        "Related, and an answer can be inferred, but its faults give away a machine.",
        "Related, natural and an answer, though it adds little.",
        "Understands the prompt, answers it, is worth reading and gives the talk somewhere to go.",
    ),
)

_APPROPRIATE = Criterion(
    "appropriate",
    "Does it address the prompt?",
    ("Nothing to do with it.", "Barely related.", "Addresses it in part.", "Nearly in full.", "Addresses it fully."),
)
_GRAMMATICAL = Criterion(
    "grammatical",
    "Is its grammar correct?",
    ("Unreadable.", "Errors hide the meaning.", "Clear despite errors.", "One small slip.", "No errors."),
)
_DIVERSE = Criterion(
    "diverse",
    "Does it say more than “I don’t know”?",
    ("No more than that.", "A stock phrase.", "Some content.", "Specific.", "Specific and informative."),
)

PROTOCOLS: dict[ProtocolName, Protocol] = {
    "shao": Protocol(
        (QUALITY,), side_by_side=True, raters_per_item=3, load_default_prompts=prompts.load_context_free_prompts
    ),
    "henderson": Protocol(
        (_APPROPRIATE, _GRAMMATICAL, _DIVERSE),
        side_by_side=False,
        raters_per_item=2,
        load_default_prompts=prompts.load_questions,
    ),
}
