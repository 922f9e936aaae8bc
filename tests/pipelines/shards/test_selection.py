"""Tests deduplication and resampling, below Beam."""

from collections import Counter

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipelines.runtime.shuffle import HASH_COLUMN
from pipelines.shards import near_duplicates, selection
from pipelines.shards.inputs import PairDirectory
from pipelines.shards.options import ShardOptions
from pipelines.shards.stats import ShardStats
from schemas.formats.manifest import InputSummary
from schemas.formats.pair import SPLITS
from tests.pipelines.shards.corpus import label_pair, write_pairs

INPUTS = SCRAPED, CURATED = InputSummary("", source="reddit"), InputSummary("", source="table")
QUESTION, ANSWER = "How do I reset my password?", "Click the link that we send you by e-mail."


def select_pairs(*pairs, inputs=INPUTS, conversation_ids=None):
    """Returns the index in `pairs` and the final split of each kept pair, and the drop counts."""
    table = pa.concat_tables(pairs)
    bands = near_duplicates.compute_bands(
        table.set_column(4, "conversation_id", [conversation_ids or [""] * len(table)])
    )
    markers, edges = near_duplicates.find_near_duplicates(pa.concat_tables(bands), inputs)
    table = table.set_column(4, "conversation_id", pa.array(map(str, range(len(table)))))
    rows = [table, *map(selection.to_labeled_schema, (markers, near_duplicates.propagate_splits(edges)))]
    kept = selection.select_pairs(pa.concat_tables(rows), inputs, stats := ShardStats())
    return {int(row["conversation_id"]): SPLITS[row["split"]] for row in kept.to_pylist()}, +stats.drops


@pytest.mark.parametrize("context", [{"system": "Be brief."}, {"history": "Hello.\x1e"}])
@pytest.mark.parametrize(
    ("response", "duplicate_reason", "leak_reason"),
    [(ANSWER, "duplicate", "also_in_training"), (ANSWER.upper(), "near_duplicate", "close_to_training")],
)
def test_context_distinguishes_duplicates_but_not_leaks(context, response, duplicate_reason, leak_reason):
    first, second = label_pair(QUESTION, ANSWER), label_pair(QUESTION, response, **context)
    assert select_pairs(first, second) == ({0: "train", 1: "train"}, {})
    assert select_pairs(label_pair(QUESTION, ANSWER, **context), second)[1] == {duplicate_reason: 1}
    assert select_pairs(first, label_pair(QUESTION, response, "test", **context)) == ({0: "train"}, {leak_reason: 1})
    assert select_pairs(first, label_pair(QUESTION, response, "test", 1, **context)) == ({0: "train", 1: "train"}, {})


@pytest.mark.parametrize(("source", "expected_count"), [("reddit", 1), ("table", 2)])
def test_history_of_scraped_pairs_is_not_compared_without_a_chat_model(source, expected_count, tmp_path):
    rows = [{"prompt": "Tea?", "response": "Yes.", "history": [turn]} for turn in ("Hi.", "Ho.")]
    directory = PairDirectory.open(write_pairs(tmp_path / "pairs", source=source, train=rows))
    config = ShardOptions(history=1).resolve_config(None)
    (pairs,) = selection.read_labeled_pairs(directory.files[0], 0, directory.is_curated, config, ShardStats())
    assert len(selection.select_pairs(pairs, INPUTS, ShardStats())) == expected_count


@pytest.mark.parametrize("response", [ANSWER, ANSWER.upper()])
def test_a_moved_pair_takes_its_conversation_along(response):
    pairs = [
        label_pair(QUESTION, ANSWER),
        label_pair("Do you deliver?", "Only within the city.", "test", 1),
        label_pair(QUESTION, response, "test", 1, history="Do you deliver?\x1eOnly within the city.\x1e"),
        label_pair("Are you open?", "Until six.", "test", 1),
    ]
    splits, _ = select_pairs(*pairs, conversation_ids=["a", "b", "b", "c"])
    assert splits == {0: "train", 1: "train", 2: "train", 3: "test"}


def test_curated_pairs_move_together_with_the_pairs_that_they_would_leak():
    words = [first + second for first in "abcd" for second in "efgh"]
    # Each response differs from the previous one in 3 of 16 words, so only consecutive ones are similar.
    chain = [" ".join([word + "x" for word in words[:count]] + words[count:]) for count in (0, 3, 6, 9)]
    labels = [("train", 1), ("test", 1), ("test", 1), ("test", 0)]
    pairs = [label_pair("Why?", response, *label) for response, label in zip(chain, labels, strict=True)]
    assert select_pairs(pairs[0], pairs[2])[0] == {0: "train", 1: "test"}
    assert select_pairs(*pairs) == (dict.fromkeys(range(3), "train"), {"close_to_training": 1})
    assert select_pairs(*pairs[1:]) == (dict.fromkeys(range(3), "test"), {})
    assert select_pairs(label_pair("Why?", chain[0], "validation", 1), *pairs[1:3])[0] == dict.fromkeys(
        range(3), "validation"
    )


def test_curated_pair_replaces_its_scraped_duplicate():
    pairs = (
        label_pair(QUESTION, ANSWER),
        label_pair(QUESTION, ANSWER, "test", 1),
        label_pair(QUESTION, ANSWER, "test", 1),
    )
    assert select_pairs(*pairs) == ({1: "train"}, {"duplicate": 1, "also_in_training": 1})


texts = st.sampled_from(["a", "b", "ab"])


@given(st.lists(st.tuples(texts, texts, st.sampled_from(SPLITS), st.integers(0, 1)), min_size=1))
def test_text_is_compared_when_all_keys_collide(rows):
    weights = [1.0, 2.0]
    table = pa.concat_tables(label_pair(*row) for row in rows)
    table = table.drop_columns(HASH_COLUMN).append_column(HASH_COLUMN, pa.array([7] * len(rows), pa.uint64()))
    kept = selection.select_pairs(table, [InputSummary("", weight) for weight in weights], stats := ShardStats())

    expected, drops = {}, Counter()
    for prompt, response, split_name, input_index in sorted(
        rows, key=lambda row: (SPLITS.index(row[2]), -weights[row[3]])
    ):
        split = SPLITS.index(split_name)
        if first := expected.get((prompt, response)):
            drops["also_in_training" if split and not first[0] else "duplicate"] += 1
        else:
            expected[prompt, response] = (split, input_index, 1 if split else weights[input_index])
    actual = [
        ((row["prompt"], row["response"]), (row["split"], row["input"], row["copies"])) for row in kept.to_pylist()
    ]
    assert sorted(actual) == sorted(expected.items())
    assert +stats.drops == drops


def test_fractional_weight_is_the_mean_copy_count():
    columns = dict.fromkeys(("response", "history", "system", "conversation_id"), ["Yes."] * 5000)
    pairs = selection.label_pairs(pa.table(columns | {"prompt": list(map(str, range(5000)))}), 0, "train")
    copies = selection.select_pairs(pairs, [InputSummary("", 2.3)], ShardStats())["copies"].to_numpy()
    assert set(copies) == {2, 3}
    assert abs(copies.mean() - 2.3) < 0.02
