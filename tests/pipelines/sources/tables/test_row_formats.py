import json
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipelines.sources.tables import roots
from schemas.support.errors import UserError
from tests.pipelines.sources.tables.samples import encode_csv, encode_json_lines, make_chat, mine_tables


def test_text_is_preserved_verbatim():
    pairs = [
        ("> 3.11 is required?", "print(__name__) & **more** &amp; <b>"),
        ("Wo ist der Laden?", "Hier. " * 5000 + "Ja."),
    ]
    result = mine_tables(
        {"a.jsonl": encode_json_lines(*[{"prompt": prompt, "completion": response} for prompt, response in pairs])}
    )
    assert result.pairs == pairs


def test_instruction_includes_input_history_and_system_prompt():
    basic_row = {"instruction": "Add these.", "input": "", "output": 0}
    extended_row = {
        "instruction": "Add these.",
        "input": "2, 2",
        "output": 4,
        "history": [["Hi", "Hello"]],
        "system": "Be brief.",
    }
    result = mine_tables({"a.json": json.dumps([basic_row] * 150 + [extended_row])})
    assert result.pairs == [("Add these.", "0"), ("Add these.\n\n2, 2", "4")]
    assert (result.rows["4"]["history"], result.rows["4"]["system"]) == (["Hi", "Hello"], "Be brief.")
    assert result.dropped == {"duplicate": 149}


def test_same_prompt_and_chained_rows_share_conversation_id():
    table = encode_csv(("q", "a"), ("Hi?", "One."), ("One.", "Two."), ("Other?", "Three."), ("hi? ", "Four."))
    ids = {text: row["conversation_id"] for text, row in mine_tables({"/here/a.csv": table}).rows.items()}
    assert ids["One."] == ids["Two."] == ids["Four."] != ids["Three."]
    assert ids == {text: row["conversation_id"] for text, row in mine_tables({"/there/b.csv": table}).rows.items()}


TEXTS = ["Hi", "Hello", "A bell?", "Here."]
TURN_LIST_ROWS = {
    "roles": make_chat("user: Hi", "assistant: Hello", "user: A bell?", "assistant: Here."),
    "speakers": {
        "conversations": [
            {"from": speaker, "value": text} for speaker, text in zip(["human", "gpt"] * 2, TEXTS, strict=True)
        ]
    },
    "task": {
        "turns": [
            {"speaker": speaker, "utterance": text} for speaker, text in zip(["USER", "SYSTEM"] * 2, TEXTS, strict=True)
        ]
    },
    "exchanges": {"conversation": [{"human": "Hi", "assistant": "Hello"}, {"human": "A bell?", "assistant": "Here."}]},
    "preferred": make_chat(
        "user: Hi", "assistant: Hello", "user: A bell?", chosen={"role": "assistant", "content": "Here."}
    ),
    "whole_answer": {
        "prompt": "Hi",
        "chosen": make_chat("user: Hi", "bot: Hello", "user: A bell?", "bot: Here.")["messages"],
    },
    "chosen_only": {
        "chosen": make_chat("user: Hi", "bot: Hello", "user: A bell?", "bot: Here.")["messages"],
        "rejected": make_chat("user: Hi", "bot: No.")["messages"],
    },
    "transcript": {"chosen": "\n\nHuman: Hi\n\nAssistant: Hello\n\nHuman: A bell?\n\nAssistant: Here."},
    "gemini": {
        "contents": [
            {"role": role, "parts": [{"text": "Hm.", "thought": True}, {"text": text, "fileData": None}]}
            for role, text in zip(["user", "model"] * 2, TEXTS, strict=True)
        ]
    },
    "printed": {
        "messages": str(make_chat("user: Hi", "assistant: Hello", "user: A bell?", "assistant: Here.")["messages"])
    },
}


@pytest.mark.parametrize("name", TURN_LIST_ROWS)
def test_only_assistant_turns_are_responses_by_default(name):
    table = {"a.jsonl": encode_json_lines(TURN_LIST_ROWS[name])}
    result = mine_tables(table)
    assert result.pairs == [("A bell?", "Here."), ("Hi", "Hello")]
    assert result.rows["Here."]["speakers"] == ["user", "assistant"] * 2
    assert result.dropped == {"starts_conversation": 1, "user_turn": 1}
    assert ("Hello", "A bell?") in mine_tables(table, responses="all").pairs


def test_all_speakers_respond_without_roles():
    named_turns = [
        {"speaker": speaker, "text": text} for speaker, text in zip(["rider7", "bot"] * 2, TEXTS, strict=True)
    ]
    for turns in (TEXTS, named_turns):
        assert len(mine_tables({"a.jsonl": encode_json_lines({"dialog": turns})}).pairs) == 3


def test_consecutive_messages_of_one_speaker_are_merged():
    result = mine_tables(
        {"a.jsonl": encode_json_lines(make_chat("user: Hi.", "user: A bell?", "assistant: Yes.", "assistant: Here."))}
    )
    assert (result.pairs, result.dropped["joined"]) == ([("Hi.\n\nA bell?", "Yes.\n\nHere.")], 2)


def test_rows_with_colliding_ids_stay_separate():
    result = mine_tables(
        {
            name: encode_json_lines(make_chat(f"user: {name}?", f"assistant: {name}!", id=0))
            for name in ("a.jsonl", "b.jsonl")
        }
    )
    assert result.pairs == [("a.jsonl?", "a.jsonl!"), ("b.jsonl?", "b.jsonl!")]


def test_nested_replies_need_no_ids():
    tree = {"text": "Tyres?", "replies": [{"text": "Wide.", "replies": [{"text": "Why?"}]}, {"text": "Thin."}]}
    for row in (tree, {"prompt": tree}, {"prompt": str(tree)}, tree | {"replies": str(tree["replies"])}):
        assert mine_tables({"a.jsonl": encode_json_lines(row)}).pairs == [
            ("Tyres?", "Thin."),
            ("Tyres?", "Wide."),
            ("Wide.", "Why?"),
        ]


def test_no_pair_spans_deleted_turn():
    rows = [(1, "A", "FALSE"), (1, "B", "TRUE"), (1, "C", ""), (1, "D", ""), (1, "[deleted]", ""), (1, "F", "")]
    result = mine_tables({"a.csv": encode_csv(("thread_id", "text", "deleted"), *rows)})
    assert (result.pairs, result.dropped["deleted"]) == ([("C", "D")], 2)


@pytest.mark.parametrize("parent", ["7", "7.0", "7,0", " 7"])
def test_parent_id_matches_in_any_number_format(parent):
    header = ("tweet_id", "inbound", "text", "in_response_to_tweet_id")
    rows = [(8, "FALSE", "Sorry!", parent), (7, "TRUE", "It broke.", "NaN"), (9, "TRUE", "Thanks.", 8)]
    result = mine_tables({"a.csv": encode_csv(header, *rows, (10, "FALSE", "Oh.", "1.23457E+18"))})
    assert result.pairs == [("It broke.", "Sorry!")]
    assert "rounded" in result.broken[0].why


@given(st.lists(st.integers(0, 1000), min_size=1, max_size=25), st.randoms(use_true_random=False))
def test_tree_is_independent_of_row_order_and_files(random_values, rng):
    parents = [None] + [value % turn if value % 5 else None for turn, value in enumerate(random_values, 1)]
    rows = [
        {"id": f"t{index}", "reply-to": None if parent is None else f"t{parent}", "text": f"T{index}"}
        for index, parent in enumerate(parents)
    ]
    rng.shuffle(rows)
    result = mine_tables({"a.jsonl": encode_json_lines(*rows[::2]), "b.jsonl": encode_json_lines(*rows[1::2])})

    def find_root(turn):
        return turn if parents[turn] is None else find_root(parents[turn])

    expected = {
        f"T{index}": (f"T{parent}", f"t{find_root(index)}")
        for index, parent in enumerate(parents)
        if parent is not None
    }
    assert {text: (row["prompt"], row["conversation_id"]) for text, row in result.rows.items()} == expected


def test_root_index_handles_long_chain_cycle_and_limit(monkeypatch):
    edges = [(str(index + 1), str(index)) for index in range(50_000)]
    random.Random(0).shuffle(edges)
    root_index = roots.RootIndex([*edges, ("0", "-1"), ("other", "-1"), ("a", "b"), ("b", "a")])
    assert {root_index.find_root(str(index)) for index in range(50_001)} == {"0"}
    assert root_index.find_root("other") == "other"
    assert root_index.find_root("a") == root_index.find_root("b")
    monkeypatch.setattr(roots, "MAX_INDEXED_TURNS", 10)
    with pytest.raises(UserError, match="limit of 10 turns"):
        roots.RootIndex(edges)


@pytest.mark.parametrize(
    "table",
    [
        "dialog_id,text\n1,{0}?\n1,{0}!\n",
        "dialog_id,turn,text\n1,1,{0}?\n1,2,{0}!\n",
        "id,parent,text\n1,,{0}?\n2,1,{0}!\n",
    ],
)
def test_files_with_conflicting_numbering_stay_separate(table):
    assert mine_tables({f"{name}.csv": table.format(name) for name in "ab"}).pairs == [("a?", "a!"), ("b?", "b!")]


def test_conversation_over_expansion_limit_is_dropped():
    result = mine_tables({"a.jsonl": encode_json_lines({"text": "a" * 200_000, "replies": [{"text": "b"}] * 1000})})
    assert (result.pairs, result.dropped) == ([], {"too_large": 1001})


def test_long_conversation_is_kept_with_maximum_history():
    turns = [f"{role}: {index}" for index in range(300) for role in ("user", "assistant")]
    result = mine_tables({"a.jsonl": encode_json_lines(make_chat(*turns))})
    assert (len(result.pairs), len(result.rows["5"]["history"]), len(result.rows["299"]["history"])) == (300, 10, 100)


def test_many_distinct_system_messages_are_dropped_as_too_large():
    turns = [turn for index in range(4000) for turn in (f"system: {index:0200}", "user: a", "assistant: b")]
    assert mine_tables({"a.jsonl": encode_json_lines(make_chat(*turns))}).dropped == {"too_large": 8000}


def test_json_and_numbers_are_preserved_as_text():
    responses = ['{"from": "Oslo", "to": "Rome"}', '{"role": "cook"}', json.dumps(TURN_LIST_ROWS["roles"]["messages"])]
    for pair in [("As JSON?", response) for response in responses]:
        assert mine_tables({"a.csv": encode_csv(("prompt", "completion"), pair)}).pairs == [pair]
        assert mine_tables({"a.jsonl": encode_json_lines({"q": pair[0], "a": pair[1]})}).pairs == [pair]
    rows = ['{"q": "A", "a": 1.10}', '{"q": "B", "a": 2e3, "x": NaN}', '{"q": "C", "a": true}']
    for content in ("\n".join(rows), f"[{', '.join(rows)}]"):
        assert mine_tables({"a.json": content}).pairs == [("A", "1.10"), ("B", "2e3"), ("C", "true")]


def test_messages_serialized_in_csv_are_parsed():
    user, assistant = make_chat("user: Hi", "assistant: Hello")["messages"]
    for rows in (
        [("prompt", "completion"), ([user], [assistant])],
        [("prompt", "chosen"), ("Hi", [user, assistant])],
        [("messages", "chosen"), ([user], assistant)],
    ):
        assert mine_tables({"a.csv": encode_csv(*rows)}).pairs == [("Hi", "Hello")]


def test_gemini_system_instruction_is_parsed():
    row = TURN_LIST_ROWS["gemini"] | {"systemInstruction": {"parts": [{"text": "Be brief."}]}}
    for files in ({"a.jsonl": encode_json_lines(row)}, {"a.csv": encode_csv(row, row.values())}):
        assert mine_tables(files).rows["Hello"]["system"] == "Be brief."
