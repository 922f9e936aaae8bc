"""Responses that the table marks as bad, or whose context a pair cannot store."""

import pytest

from pipelines.sources.cell_parsing import is_negative_label
from tests.pipelines.sources.tables.samples import encode_csv, encode_json_lines, make_chat, mine_tables

BAD_MARKS = [
    ({"label": False}, "rejected"),
    ({"feedback": "thumbs_down"}, "rejected"),
    ({"feedback": "negative"}, "rejected"),
    ({"label": "billing", "rating": "bad"}, "rejected"),
    ({"weight": 0}, "zero_weight"),
    ({"loss": False, "weight": 1}, "zero_weight"),
    ({"loss_weight": 0.0}, "zero_weight"),
    ({"kto_tag": False}, "zero_weight"),
]


def make_response(text, **fields):
    return {"role": "assistant", "content": text, **fields}


@pytest.mark.parametrize(("mark", "reason"), BAD_MARKS)
def test_mark_excludes_response_in_every_row_format(mark, reason):
    for row, other_rows in [
        ({"prompt": "Hi", "completion": "Go away", **mark}, []),
        (make_chat("user: Hi", "assistant: Go away", **mark), []),
        (make_chat("user: Hi", make_response("Go away", **mark)), []),
        ({"chat_id": 1, **make_response("Go away", **mark)}, [{"chat_id": 1, "role": "user", "content": "Hi"}]),
    ]:
        rows = [*other_rows, row]
        csv_text = encode_csv(row, *([other_row.get(name) for name in row] for other_row in rows))
        for files in ({"a.jsonl": encode_json_lines(*rows)}, {"a.csv": csv_text}):
            result = mine_tables(files)
            assert (result.pairs, result.dropped[reason]) == ([], 1)


def test_numeric_label_excludes_only_with_weight_column():
    table = {"a.csv": "q,a,label\nA,B,0\nC,D,1\n"}
    assert mine_tables(table, weight_column="label").pairs == [("C", "D")]
    assert len(mine_tables(table, ignore_columns=("Label",)).pairs) == 2
    assert len(mine_tables({"a.csv": table["a.csv"] + "E,F,2\n"}).pairs) == 3


def test_zero_weight_turn_stays_in_history():
    turns = ["user: Hi", "assistant: Dunno.", "user: Try again.", "assistant: Hello"]
    for row in (
        make_chat(turns[0], make_response("Dunno.", weight=0), *turns[2:]),
        make_chat(*turns, loss_mask=[0, 0, 0, 1]),
    ):
        result = mine_tables({"a.jsonl": encode_json_lines(row)})
        assert (result.pairs, result.rows["Hello"]["history"]) == ([("Try again.", "Hello")], ["Hi", "Dunno."])


@pytest.mark.parametrize(
    ("weights", "expected_response"), [((1, 0), "0"), ((0, 1), "1"), ((1, 0, 1), "0\n\n2"), ((0, 0, 1), "2")]
)
def test_zero_weight_turn_is_not_merged_into_response(weights, expected_response):
    responses = [make_response(str(index), weight=weight) for index, weight in enumerate(weights)]
    result = mine_tables({"a.jsonl": encode_json_lines(make_chat("user: Hi", *responses))})
    assert (result.pairs, result.dropped["zero_weight"]) == ([("Hi", expected_response)], weights.count(0))


def test_response_in_tree_skips_zero_weight_parent_of_same_role():
    table = "id,parent_id,role,text,weight\n1,,user,Hi,\n2,1,assistant,Go away,0\n3,2,assistant,Hello,1\n"
    assert mine_tables({"a.csv": table}).pairs == [("Hi", "Hello")]


def test_rejected_response_stays_rejected_inside_longer_row():
    turns = ["user: Hi", "assistant: Go away", "user: Rude.", "assistant: Sorry."]
    rows = encode_json_lines(make_chat(*turns[:2], label=False), make_chat(*turns, label=True))
    assert mine_tables({"a.jsonl": rows}).pairs == [("Rude.", "Sorry.")]


@pytest.mark.parametrize(
    "call",
    [
        make_response(None, tool_calls=[{"id": "1"}]),
        make_response("Let me look.", function_call={"name": "stock"}),
        make_response([{"type": "reasoning", "value": "Hm."}, {"type": "tool_use", "id": "1"}]),
        {"role": "model", "parts": [{"functionCall": {"name": "stock"}}]},
        {"from": "function_call", "value": "{}"},
    ],
)
def test_response_after_tool_call_is_dropped_unless_kept(call):
    response = make_response([{"type": "reasoning", "text": "So."}, {"type": "text", "text": "Three."}])
    row = make_chat("user: Hi", "assistant: Hello", "user: How many?", call, "tool: 3", response)
    table = {"a.jsonl": encode_json_lines(row)}
    result = mine_tables(table)
    assert (result.pairs, result.dropped["tool_call"], result.dropped["lost_context"]) == ([("Hi", "Hello")], 2, 1)
    assert ("How many?", "Three.") in mine_tables(table, keep={"lost_context"}).pairs


def test_tool_call_affects_only_its_own_branch():
    rows = ["1,,user,How many?", "2,1,function_call,{}", "3,2,tool,3", "4,3,assistant,Three.", "5,1,assistant,Of what?"]
    table = {"a.csv": "\n".join(["id,parent_id,role,text", *rows])}
    assert mine_tables(table).pairs == [("How many?", "Of what?")]
    assert mine_tables(table, keep={"lost_context"}).pairs == [("How many?", "Of what?"), ("How many?", "Three.")]


@pytest.mark.parametrize(
    "row",
    [
        make_chat({"role": "user", "content": ["What?", {"type": "image_url", "image_url": "a.png"}]}, "bot: A dog."),
        make_chat({"role": "user", "parts": [{"text": "What?"}, {"inlineData": {"data": "AA"}}]}, "model: A dog."),
        make_chat("user: <audio>What?", "assistant: A dog.", images=[], audios=["a.wav"]),
        {"image": "a.png", "question": "What?", "answer": "A dog."},
    ],
)
def test_response_after_media_is_dropped(row):
    result = mine_tables({"a.jsonl": encode_json_lines(row)})
    assert (result.pairs, result.dropped["lost_context"]) == ([], 1)


def test_a_sentiment_label_rejects_nothing():
    assert not is_negative_label("label", "Negative")
    assert is_negative_label("label", "Bad")
