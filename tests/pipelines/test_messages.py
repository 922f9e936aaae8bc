import json
from collections import Counter

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import pipelines
from pipelines import messages, table_pairs
from pipelines.chat import DROP_REASONS
from pipelines.chat.conversations import convert_conversation
from schemas.formats import pair
from schemas.support.errors import UserError
from tests.pipelines.mining_helpers import run_mining

DEFAULT_ROW = {"prompt": "Oil?", "response": "Weekly.", "history": [], "source": "forum", "conversation_id": "c"}


def write_pair_directory(directory, version=pair.FORMAT_VERSION, **splits):
    directory.mkdir()
    schema = pa.schema(list(pair.SCHEMA)[: 12 if version == 1 else None])
    for split, rows in splits.items():
        full_rows = [DEFAULT_ROW | {"split": split, "response_id": "r"} | row for row in rows]
        pq.write_table(pa.Table.from_pylist(full_rows, schema), directory / pair.format_file_name(split, 0))
    counts = {split: len(splits.get(split, ())) for split in pair.SPLITS}
    report = pair.Report(
        format_version=version,
        source="forum",
        language="en",
        input=sum(counts.values()),
        kept=sum(counts.values()),
        splits=counts,
        files=[pair.format_file_name(split, 0) for split in splits],
        licence="Share alike.",
    )
    (directory / pair.REPORT_FILE).write_bytes(report.to_json())
    (directory / pair.CARD_FILE).write_text("Terms.")
    return directory


def format_messages(line):
    return [f"{message['role']}: {message['content']}" for message in line["messages"]]


def read_jsonl(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def test_conversation_starts_with_the_user_and_ends_with_the_assistant(tmp_path):
    rows = [
        {"history": ["Hi"], "speakers": ["speaker_1", "speaker_2", "speaker_1"], "system": "Be brief."},
        {"speakers": ["assistant", "user"]},
        {"speakers": ["speaker_1", "speaker_1"], "system": "Be brief."},
    ]
    summary = pipelines.write_messages(write_pair_directory(tmp_path / "pairs", train=rows), tmp_path / "messages")
    (line,) = read_jsonl(tmp_path / "messages/train.jsonl")
    assert format_messages(line) == ["system: Be brief.", "user: Oil?", "assistant: Weekly."]
    assert summary.skipped == {"user_response": 1, "self_reply": 1}
    assert set(summary.skipped) == set(DROP_REASONS)


def test_both_pair_formats_are_written_by_split_with_their_licenses(tmp_path, capsys):
    format_1_input = write_pair_directory(
        tmp_path / "old", 1, train=[{"history": ["Hi", "Hello"], "licence": "CC BY", "credit": "rider7"}]
    )
    self_answer = {"speakers": ["speaker_1"] * 2}
    format_2_input = write_pair_directory(
        tmp_path / "new", test=[self_answer | {"accepted": True, "system": "Be brief."}], validation=[self_answer]
    )
    output_directory = tmp_path / "messages"
    messages.main(["--input", str(format_1_input), str(format_2_input), "--output", str(output_directory)])

    assert "2 conversations (1 train, 0 validation, 1 test)" in capsys.readouterr().out
    assert sorted(path.name for path in output_directory.glob("[!_]*")) == ["test.jsonl", "train.jsonl"]
    ((train,), (test,)) = read_jsonl(output_directory / "train.jsonl"), read_jsonl(output_directory / "test.jsonl")
    assert format_messages(train) == ["user: Hi", "assistant: Hello", "user: Oil?", "assistant: Weekly."]
    assert format_messages(test) == ["system: Be brief.", "user: Oil?", "assistant: Weekly."]
    assert [(line["licence"], line["credit"]) for line in (train, test)] == [("CC BY", "rider7"), ("", "")]
    summary = json.loads((output_directory / "_messages.json").read_text())
    assert (summary["skipped"], summary["licences"]) == ({"self_reply": 1}, {"forum": "Share alike."})
    assert (output_directory / "_card-1.md").read_text() == "Terms."


def test_output_is_replaced_atomically_and_only_with_overwrite(tmp_path):
    first_input, second_input = (
        write_pair_directory(tmp_path / "a", test=[{}]),
        write_pair_directory(tmp_path / "b", train=[{}]),
    )
    output_directory = tmp_path / "messages"
    pipelines.write_messages(first_input, output_directory)
    with pytest.raises(UserError, match="--overwrite"):
        pipelines.write_messages(second_input, output_directory)
    with pytest.raises(UserError, match="would mix"):
        pipelines.write_messages(first_input, second_input)
    corrupt_input = write_pair_directory(tmp_path / "c", train=[{}])
    (corrupt_input / pair.format_file_name("train", 0)).write_bytes(b"PAR1")
    with pytest.raises(UserError, match="truncated or corrupt"):
        pipelines.write_messages([second_input, corrupt_input], output_directory, overwrite=True)
    assert [path.name for path in output_directory.glob("**/*.jsonl")] == ["test.jsonl"]
    assert not list(output_directory.glob("_staging*"))
    pipelines.write_messages(second_input, output_directory, overwrite=True)
    assert [path.name for path in output_directory.glob("*.jsonl")] == ["train.jsonl"]


def test_messages_round_trip_through_table_pairs(tmp_path):
    rows = [{"prompt": "Hi", "response": "Hello"}, {"history": ["Hi", "Hello"], "credit": "rider7"}]
    pipelines.write_messages(write_pair_directory(tmp_path / "pairs", train=rows), tmp_path / "messages")
    result = run_mining(table_pairs.main, tmp_path, tmp_path / "messages")
    assert result.pairs == [("Hi", "Hello"), ("Oil?", "Weekly.")]
    row = result.get_row("Weekly.")
    assert (row["history"], row["conversation_id"], row["credit"]) == (["Hi", "Hello"], "c", "rider7")


def convert_conversations(rows, max_history=None):
    """Returns the lines, with "!" after a role that has weight 0, and the skip counts."""
    skip_counts = Counter()
    full_rows = [{"speakers": None, "system": None, "accepted": None} | row for row in rows]
    return [
        [f"{message.role}{'' if message.weight else '!'}: {message.content}" for message in line_messages]
        for line_messages, _ in convert_conversation(full_rows, max_history, skip_counts)
    ], skip_counts


def make_row(texts, speakers=None):
    """Each character is one turn's text or speaker."""
    *history, prompt, response = texts
    return {"history": history, "prompt": prompt, "response": response, "speakers": speakers and list(speakers)}


def test_tree_gives_one_line_per_leaf_and_supervises_each_response_once():
    rows = [make_row("abcd", "1212"), make_row("abef", "1212"), make_row("ab", "12"), make_row("abc", "121")]
    assert convert_conversations(rows) == (
        [
            ["user: a", "assistant: b", "user: c", "assistant: d"],
            ["user: a", "assistant!: b", "user: e", "assistant: f"],
        ],
        {"user_response": 1},
    )


def test_truncated_histories_are_joined():
    rows = [make_row(texts) for texts in ("def", "cde", "ab", "bcd", "abc")]
    lines, _ = convert_conversations(rows, max_history=1)
    assert lines == [["user: a", "assistant: b", "user: c", "assistant: d", "user: e", "assistant: f"]]


def test_truncated_histories_that_overlap_in_a_cycle_give_one_line():
    lines, _ = convert_conversations([make_row("aba"), make_row("bab")], max_history=1)
    assert lines == [["user: b", "assistant!: a", "user: b", "assistant: a"]]


def test_pair_with_an_odd_history_and_no_speakers_keeps_its_response():
    assert convert_conversations([make_row("abc")]) == ([["assistant!: a", "user: b", "assistant: c"]], {})


def test_messages_file_is_unchanged_by_a_round_trip(tmp_path):
    def make_exchange(name, **fields):
        return [{"role": "user", "content": f"{name}?"}, {"role": "assistant", "content": f"{name}.", **fields}]

    brief, french = ({"role": "system", "content": text} for text in ("Be brief.\n\nBe kind.", "Use French."))
    expected = [
        make_exchange("Oil"),
        [brief, *make_exchange("Oil")],
        [message for n in range(8) for message in make_exchange(f"Step {n}")],
        [brief, *make_exchange("Tea"), french, *make_exchange("Milk")],
        [*make_exchange("Wrong", weight=0), *make_exchange("Right")],
    ]
    (tmp_path / "chats.jsonl").write_text("".join(json.dumps({"messages": line}) + "\n" for line in expected))
    pairs = run_mining(table_pairs.main, tmp_path, tmp_path / "chats.jsonl").output_directory
    messages.main(["--input", str(pairs), "--output", str(tmp_path / "out"), "--whole_conversations"])
    lines = [line["messages"] for path in (tmp_path / "out").glob("*.jsonl") for line in read_jsonl(path)]
    assert sorted(lines, key=str) == sorted(expected, key=str)
