import json
from pathlib import Path

import pytest

from schemas.support.errors import UserError
from trainer.evaluation.pair_file import read_pair_file
from trainer.evaluation.text import Pair, contains_any, split_words

EXAMPLES = Path(__file__).parents[2] / "examples/tables"


def test_csv_columns_are_matched_by_name(tmp_path, capsys):
    path = tmp_path / "test.CSV"
    path.write_text('Title\nid;Answer;Question;expected\n1;"At 9;\nsharp.";When? ;9| nine\n\n2;No.;Why?\n', "utf-16")
    assert read_pair_file(str(path)) == [Pair("When?", "At 9;\nsharp.", expected=("9", "nine")), Pair("Why?", "No.")]
    assert "ignored the columns id" in capsys.readouterr().err


def test_jsonl_rows_are_pairs_or_conversations(tmp_path):
    roles = ("developer", "user", "assistant", "user", "assistant")
    rows = [
        {"messages": [{"role": role, "content": text} for role, text in zip(roles, "sabcd", strict=True)]},
        {"system": "s", "history": ["a", "b"], "prompt": "c", "response": "d", "expected": None},
        {"prompt": "a\u2028b", "completion": "c", "expected": ["x|y", " "]},
    ]
    (path := tmp_path / "test.jsonl").write_text("".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows))
    assert read_pair_file(str(path)) == [Pair("a\x1eb\x1ec", "d", "s")] * 2 + [Pair("a\u2028b", "c", expected=("x|y",))]


@pytest.mark.parametrize(
    ("file_name", "content", "message"),
    [
        ("a.xlsx", "", "is not a .csv, .tsv or .jsonl file"),
        ("a.jsonl", "\n", "has no pairs"),
        ("a.csv", "q,a\nWhy?,No.", "has no recognized header"),
        ("a.csv", "prompt,response\nWhy?,No, never.", "line 2, has more cells"),
        ("a.csv", "prompt,response\nWhy?, ", "line 2: the prompt or the response is missing"),
        ("a.jsonl", "\n[1]", "line 2, is not a JSON object"),
        ("a.jsonl", '{"prompt": "a", "response": 1}', r"line 1: Expected `str`, got `int` - at `\$.response`"),
        ("a.jsonl", '{"messages": [{"role": "user", "content": "a"}]}', "must end with an assistant message"),
    ],
)
def test_invalid_file_is_rejected(tmp_path, file_name, content, message):
    (tmp_path / file_name).write_text(content)
    with pytest.raises(UserError, match=message):
        read_pair_file(str(tmp_path / file_name))


def test_example_questions_are_held_out_and_do_not_contain_their_answers():
    training_pairs, test_pairs = (read_pair_file(f"{EXAMPLES}/tea_shop{suffix}.csv") for suffix in ("", "_test"))
    training_prompts = [split_words(pair.prompt) for pair in training_pairs]
    assert {pair.response for pair in test_pairs} == {pair.response for pair in training_pairs}
    for pair in test_pairs:
        assert split_words(pair.prompt) not in training_prompts
        assert contains_any(pair.response, pair.expected)
        assert not contains_any(pair.prompt, pair.expected)
