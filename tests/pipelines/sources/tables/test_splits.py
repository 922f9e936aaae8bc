import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pipelines.sources.tables.splits import find_split, infer_file_splits
from tests.pipelines.sources.tables.samples import encode_json_lines, make_chat, mine_tables


@pytest.mark.parametrize(
    ("expected", "names"),
    [
        ("train", "Train train_sft training-2"),
        ("validation", "dev validation_matched val2"),
        ("test", "holdout held-out test_sft"),
        (None, "pretrain not_train train+test 0 extra"),
    ],
)
def test_split_names(expected, names):
    assert set(map(find_split, names.split())) == {expected}


@pytest.mark.parametrize(
    ("paths", "expected"),
    [
        ("/d/train.csv /d/dev.csv.gz /d/test_data.csv", ["train", "validation", "test"]),
        ("/d/faqTrain.csv /d/faq_test.csv", ["train validation", "test"]),
        ("/d/faq.csv /d/test-00000-of-00001-0a1b2c3d4e5f6a7b.parquet", ["train validation", "test"]),
        ("/test/train/a.csv /test/test/a.csv /test/more.csv", ["train validation", "test", "train validation"]),
        ("/d/train.csv /d/driving_test_faq.csv /d/test_drives/a.csv /d/latest.csv", []),
        ("/train/test.csv", []),
        ("/d/train-1.csv /d/train-2.csv", []),
    ],
)
def test_file_name_selects_split_only_if_it_says_nothing_else(paths, expected):
    assert [" ".join(names) for names in infer_file_splits(paths.split()).values()] == expected


def test_each_row_of_conversation_keeps_its_split():
    result = mine_tables({"a.csv": "chat_id,text,subset\n1,A,train\n1,B,train\n1,C,holdout\n"})
    assert {text: row["split"] for text, row in result.rows.items()} == {"B": "train", "C": "test"}


def test_deduplication_keeps_training_copy():
    row = encode_json_lines(make_chat("user: Hi", "assistant: Hello"))
    result = mine_tables({"test.jsonl": row, "train.jsonl": row})
    assert [conversation.splits for conversation in result.conversations] == [("train", "validation")]
    assert result.dropped["duplicate"] == 2


@settings(max_examples=20)
@given(st.permutations(range(6)), st.sampled_from(["comment", "id", "conversation_id"]))
def test_prefix_rows_give_each_pair_once_in_one_conversation(row_order, id_column):
    conversations = [
        ["system: Be brief.", *(f"{role}: {name}{index}" for index, role in enumerate(["user", "assistant"] * 3))]
        for name in "AB"
    ]
    prefixes = [turns[:length] for turns in conversations for length in (3, 5, 7)]
    rows = [make_chat(*prefixes[index], **{id_column: index}) for index in row_order]
    result = mine_tables({"a.jsonl": encode_json_lines(*rows)})
    assert result.pairs == [(f"{name}{index}", f"{name}{index + 1}") for name in "AB" for index in (0, 2, 4)]
    assert len({(text[0], row["conversation_id"]) for text, row in result.rows.items()}) == 2


def test_overlapping_windows_with_one_id_give_each_pair_once():
    turns = ["user: A", "assistant: B", "user: C", "assistant: D", "user: E", "assistant: F"]
    rows = [make_chat(*window, conversation_id=1) for window in (turns[:4], turns[2:])]
    assert mine_tables({"a.jsonl": encode_json_lines(*rows)}).pairs == [("A", "B"), ("C", "D"), ("E", "F")]
