"""Under --best_response, keeps one response to each prompt. It runs last, so that no filter can drop that one."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipelines.mining.filters.base import DropMasks, FilterBatch, PairBuilder, PairFilter

# Nulls and NaN sort last. An answer that could have been accepted thus precedes a comment, whose votes differ in kind.
_RANKING = ("accepted", "score", "length")


def filter_batch(batch: FilterBatch, _: PairBuilder) -> DropMasks:
    if batch.settings.best_response:
        rows = np.flatnonzero(batch.is_response)
        conversation_indices = batch.conversation_indices[rows]
        # A table has one conversation for each row, so a prompt is identified by its ids and not by its row.
        prompt_keys = {
            "conversation_id": batch.conversations["id"].take(conversation_indices),
            "system": batch.system_prompts.dictionary_encode().indices.take(conversation_indices),
            "prompt_id": batch.turns["id"].take(batch.prompt_rows[rows]),
            "prompt": batch.texts.dictionary_encode().indices.take(batch.prompt_rows[rows]),
        }
        ranking = {name: batch.turns[name].take(rows) for name in ("accepted", "id")}
        ranking |= {"score": batch.scores[rows], "length": batch.lengths[rows]}
        responses = pa.table(prompt_keys | ranking | {"row": rows})
        order = pc.sort_indices(responses, [*((name, "descending") for name in _RANKING), ("id", "ascending")])
        best = responses.take(order).group_by(list(prompt_keys), use_threads=False).aggregate([("row", "first")])
        yield "not_best", batch.is_response & ~np.isin(np.arange(len(batch.turns)), best["row_first"].to_numpy())


FILTER = PairFilter(filter_batch, reasons=("not_best",), flags={"not_best": "--best_response"})
