"""Converts conversations to Arrow record batches of pairs."""

import functools
from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc

from pipelines.mining.batch_masking import BatchMasker
from pipelines.mining.conversation_batch import split_into_masks
from pipelines.mining.filters.base import FilterBatch
from pipelines.mining.filters.runner import apply_filters
from pipelines.mining.masking.contacts import ContactSurvey
from pipelines.mining.masking.policy import MaskingPolicy
from pipelines.mining.pair_columns import build_pairs
from pipelines.mining.samples import add_masked_responses, add_samples
from pipelines.mining.settings import MiningSettings
from pipelines.mining.stats import AMBIGUOUS_DATE_NOTE, UNUSABLE_REJECTED_NOTE, MiningStats
from pipelines.sources.conversation_table import ConversationTable
from pipelines.sources.kernels import to_mask


def make_pairs(
    table: ConversationTable,
    source: str,
    settings: MiningSettings,
    stats: MiningStats,
    curated: bool = False,
    survey: ContactSurvey | None = None,
) -> Iterator[tuple[str, pa.RecordBatch]]:
    """Yields record batches, each with the name of its split, and counts every turn in `stats`."""
    batch = FilterBatch(table, curated, settings, stats)
    policy = None if settings.no_masking else MaskingPolicy(settings.keep_values, curated, survey or ContactSurvey())
    masker = BatchMasker(batch, policy)
    # The pairs that filters see have their own masker, so that their masks are not counted.
    apply_filters(batch, masker, functools.partial(build_pairs, batch, BatchMasker(batch, policy), source))
    stats.input_count += int(batch.is_counted.sum())
    stats.dropped.update({reason: len(rows) for reason, rows in batch.get_dropped_rows().items()})
    add_samples(batch, stats)
    stats.conversation_count += len(batch.conversations)
    stats.notes.update({note: int(mask.sum()) for note, mask in split_into_masks(batch.conversations["note"]).items()})
    stats.notes[AMBIGUOUS_DATE_NOTE] += int((batch.is_counted & to_mask(pc.is_nan(batch.turns["created_at"]))).sum())
    rejected_rows, preferred_rows = batch.rejections
    stats.notes[UNUSABLE_REJECTED_NOTE] += int(
        (batch.is_response[preferred_rows] & ~batch.is_usable[rejected_rows]).sum()
    )

    for split, rows, pairs in build_pairs(batch, masker, source):
        stats.kept[split] += len(rows)
        stats.add_lengths("prompt", batch.lengths[batch.parents[rows]])
        stats.add_lengths("response", batch.lengths[rows])
        if curated:
            add_masked_responses(pairs, [masker.kinds_by_row.get(row) for row in rows.tolist()], stats)
        yield split, pairs
    stats.masked.update(masker.count_masks(batch.flag_paired_turns()))
