"""The filter types, and the batch that filters operate on. A filter's type determines the effect of its masks."""

import dataclasses
import math
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from pipelines.mining.conversation_batch import ConversationBatch
from pipelines.mining.settings import MiningSettings
from pipelines.mining.stats import MiningStats
from pipelines.sources.conversation_table import NO_PARENT, ConversationTable
from pipelines.sources.kernels import to_mask

# Drop reasons, each with a boolean mask that is True for the rows that it applies to.
type DropMasks = Iterable[tuple[str, np.ndarray]]

_NOT_DROPPED = -1


class PairChunk(NamedTuple):
    split: str
    rows: np.ndarray  # [pairs] The rows of the responses.
    pairs: pa.RecordBatch  # With the columns of `pair.SCHEMA`.


type PairBuilder = Callable[[], Iterable[PairChunk]]  # Builds the pairs that have passed the filters so far.


class FilterBatch(ConversationBatch):
    """A batch with the results of the filters that have run so far. A turn keeps its first drop reason.

    Attributes:
        prompt_rows: [turns] The parent's row, or 0 for a turn without a parent.
        is_counted: [turns] Whether the turn counts as input in the report.
        is_usable: [turns] Whether the turn may appear anywhere in a pair.
        can_be_sampled: [turns] Whether the report may quote the turn: it is not empty and no sensitive filter has
            matched it, regardless of --keep.
    """

    def __init__(self, table: ConversationTable, curated: bool, settings: MiningSettings, stats: MiningStats) -> None:
        super().__init__(table, curated, stats)
        self.settings = settings
        self.prompt_rows = np.maximum(self.parents, 0)
        self.is_counted = ~to_mask(self.turns["context_only"])
        self.is_usable = np.ones(len(self.turns), bool)
        self.can_be_sampled = self.lengths > 0
        self._code_by_reason: dict[str, int] = {}
        self._reason_codes = np.full(len(self.turns), _NOT_DROPPED)

    @property
    def is_response(self) -> np.ndarray:
        """[turns] Whether the turn is still the response of a pair."""
        return self.is_counted & (self._reason_codes == _NOT_DROPPED)

    @property
    def is_context(self) -> np.ndarray:
        """[turns] Whether the turn may be a prompt or part of a history."""
        return self.is_usable & (self.lengths <= (self.settings.max_prompt_chars or math.inf))

    def drop_responses(self, reason: str, mask: np.ndarray) -> None:
        """Drops turns as responses only."""
        code = self._code_by_reason.setdefault(reason, len(self._code_by_reason))
        self._reason_codes[mask & (self._reason_codes == _NOT_DROPPED)] = code

    def drop_turns(self, reason: str, mask: np.ndarray) -> None:
        """Drops turns as responses, prompts and history."""
        self.drop_responses(reason, mask)
        self.is_usable &= ~mask

    def clear_response_reasons(self, mask: np.ndarray) -> None:
        """Clears the reason of turns that were dropped as responses only, so that another can replace it."""
        self._reason_codes[mask & self.is_usable] = _NOT_DROPPED

    def get_dropped_rows(self) -> dict[str, np.ndarray]:
        """Returns the counted rows that are not responses, by reason."""
        return {
            reason: np.flatnonzero(self.is_counted & (self._reason_codes == code))
            for reason, code in self._code_by_reason.items()
        }

    def build_chains(self) -> np.ndarray:
        """Returns [pairs, max turns] rows: the history, left-padded with NO_PARENT, the prompt and the response."""
        has_context = (self.parents >= 0) & self.is_context[self.prompt_rows]
        # NO_PARENT is -1, so it indexes the appended entry and maps to itself.
        parents = np.append(np.where(has_context, self.prompt_rows, NO_PARENT), NO_PARENT)
        responses = np.flatnonzero(self.is_response)
        columns = [responses, parents[responses]]
        while len(columns) < self.settings.history + 2 and ((ancestors := parents[columns[-1]]) != NO_PARENT).any():
            columns.append(ancestors)
        return np.stack(columns[::-1], axis=1)

    def flag_chain_turns(self, chains: np.ndarray) -> np.ndarray:
        """Returns [turns]: whether the turn's row occurs in `chains`."""
        return np.bincount(chains[chains >= 0], minlength=len(self.turns)) > 0

    def flag_paired_turns(self) -> np.ndarray:
        """Returns [turns]: whether a pair has the turn's text, in any column."""
        is_paired = self.flag_chain_turns(self.build_chains())
        rejected_rows, preferred_rows = self.rejections
        is_paired[rejected_rows] |= self.is_usable[rejected_rows] & self.is_response[preferred_rows]
        return is_paired


@dataclasses.dataclass(frozen=True)
class Filter[**P]:
    """The value of `FILTER` in a filter's module. Instantiate one of the subclasses."""

    filter_batch: Callable[P, DropMasks]
    reasons: tuple[str, ...]  # Those that it yields, excluding any that a source declares.
    flags: Mapping[str, str] = dataclasses.field(default_factory=dict)  # By reason: the flag that the summary suggests.


class ResponseFilter(Filter[[FilterBatch]]):
    """Drops turns as responses. They can still be prompts or history."""


class TurnFilter(Filter[[FilterBatch]]):
    """Drops turns from every position in a pair."""


class SensitiveTurnFilter(TurnFilter):
    """A `TurnFilter` whose matches are also never sampled in the report."""


@dataclasses.dataclass(frozen=True)
class TextFilter(Filter[[pa.Array, MiningSettings]]):
    """An expensive `SensitiveTurnFilter` that sees only texts: those about to be written, after PII masking.

    These are the turns and system prompts of the remaining pairs, and the report's samples.
    """

    # If set, it replaces `filter_batch` for a curated source.
    filter_curated_batch: Callable[[pa.Array, MiningSettings], DropMasks] | None = None


class PairFilter(Filter[[FilterBatch, PairBuilder]]):
    """A `ResponseFilter` that runs after the text filters, and can see whole pairs. Its matches are never sampled."""
