"""The order of turns, and the system prompt, input and history that each pair gets."""

import pytest

from tests.pipelines.sources.tables.samples import encode_csv, encode_json_lines, make_chat, mine_tables


def test_input_and_context_are_appended_to_prompt():
    table = {"a.jsonl": encode_json_lines({"instruction": "Say.", "input": "Who?", "context": ["A.", "B."], "a": "Jo"})}
    assert mine_tables(table).pairs == [("Say.\n\nWho?\n\nA.\n\nB.", "Jo")]
    assert mine_tables(table, prompt_column="instruction", response_column="a").pairs == mine_tables(table).pairs
    assert mine_tables(table, ignore_columns=("context",)).pairs == [("Say.\n\nWho?", "Jo")]


def test_system_message_applies_only_to_later_turns():
    row = make_chat("system: Formal.", "user: A", "assistant: B", "system: Brief.", "user: C", "assistant: D")
    tree = [{"id": index + 1, "parent_id": index or None, **turn} for index, turn in enumerate(row["messages"])]
    for rows in ([row], tree[::-1]):
        result = mine_tables({"a.jsonl": encode_json_lines(*rows)})
        assert result.pairs == [("A", "B"), ("C", "D")]
        assert [result.rows[text]["system"] for text in "BD"] == ["Formal.", "Formal.\n\nBrief."]
        assert (result.rows["D"]["history"], result.dropped.total()) == (["A", "B"], 2)
        assert result.rows["B"]["conversation_id"] == result.rows["D"]["conversation_id"]


def test_equal_exchange_with_different_context_is_not_duplicate():
    rows = [
        make_chat("user: Hi", "bot: Hello", f"user: {text}", "bot: Sure?", "user: Yes", "bot: Done") for text in "AB"
    ]
    assert mine_tables({"a.jsonl": encode_json_lines(*rows)}).pairs.count(("Yes", "Done")) == 2


@pytest.mark.parametrize(
    ("column", "first", "second"),
    [
        ("turn_no", 9, 10),
        ("message_index", 9, 10),
        ("timestamp", "2024-01-31T23:00:00+02:00", "2024-01-31 22:00:00"),
        ("date", "31/01/2024 9:00", "01/02/2024 8:00"),
        ("sentAt", "1/2/2024 9:00 AM", "1/2/2024 1:00 PM"),
        ("created_at", "Tue Oct 31 22:10:47 +0000 2017", "Fri Nov 03 01:00:00 +0000 2017"),
        ("time", "9:59", "10:00"),
    ],
)
def test_turns_are_sorted_within_and_across_files(column, first, second):
    header, *rows = ("conversation_id", column, "text"), (1, second, "Second"), (1, first, "First")
    assert mine_tables({"a.csv": encode_csv(header, *rows)}).pairs == [("First", "Second")]
    files = {"a.csv": encode_csv(header, rows[0]), "b.csv": encode_csv(header, rows[1])}
    assert mine_tables(files).pairs == [("First", "Second")]


def test_date_and_time_columns_are_combined():
    table = "chat_id,date,time,role,text\n1,2024-02-01,00:01,bot,B\n1,,,system,S\n1,2024-01-31,23:59,user,A\n"
    result = mine_tables({"a.csv": table})
    assert (result.pairs, result.rows["B"]["system"], result.notes) == ([("A", "B")], "S", {})


@pytest.mark.parametrize("times", [("02/01/2024", "01/02/2024"), ("23:59", "00:01"), ("2", ""), ("late", "early")])
def test_ambiguous_order_keeps_file_order_with_note(times):
    result = mine_tables({"a.csv": "chat_id,timestamp,text\n1,{},First\n1,{},Second\n".format(*times)})
    assert (result.pairs, result.notes["file_order"]) == ([("First", "Second")], 1)


@pytest.mark.parametrize("texts", ["DCBA", "CDAB"])
def test_equal_timestamps_in_descending_file_start_with_user(texts):
    rows = [(1, "09:01" if text in "CD" else "09:00", "user" if text in "AC" else "bot", text) for text in texts]
    table = encode_csv(("chat_id", "time", "role", "text"), *rows)
    assert mine_tables({"a.csv": table}).pairs == [("A", "B"), ("C", "D")]


def test_numbered_pairs_get_history_from_accepted_alternative():
    rows = ["1,2,C,D,true,Brief.", "1,1,A,Bad,false,", "1,1,A,B,true,", "2,1,E,F,true,", "1,2,C,D,true,Brief."]
    result = mine_tables({"a.csv": "\n".join(["conversation_id,turn,question,answer,label,system", *rows])})
    contexts = {text: (row["system"], row["history"], row["prompt"]) for text, row in result.rows.items()}
    assert contexts == {"B": (None, [], "A"), "D": ("Brief.", ["A", "B"], "C"), "F": (None, [], "E")}
    assert result.dropped == {"rejected": 1, "duplicate": 1}


def test_overlapping_pairs_do_not_repeat_turns():
    result = mine_tables({"a.csv": "conversation_id,turn,q,a\n1,1,A,B\n1,2,B,C\n"})
    assert (result.pairs, result.rows["C"]["history"]) == ([("A", "B"), ("B", "C")], ["A"])


def test_pairs_without_order_column_get_history_in_file_order():
    result = mine_tables({"a.csv": "conversation_id,q,a\n1,C,D\n2,E,F\n1,A,B\n1,A,G\n"})
    histories = {text: row["history"] for text, row in result.rows.items()}
    assert histories == {"D": [], "F": [], "B": ["C", "D"], "G": ["C", "D"]}


def test_pairs_with_history_column_are_not_chained():
    result = mine_tables({"a.csv": "conversation_id,history,q,a\n1,[],A,B\n1,[],A,C\n1,[],D,E\n"})
    assert {text: row["history"] for text, row in result.rows.items()} == {"B": [], "C": [], "E": []}
