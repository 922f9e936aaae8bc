"""Timestamps, rejected responses and handles."""

import pytest

from tests.pipelines.sources.tables.samples import encode_csv, encode_json_lines, make_chat, mine_tables


def make_messages(*turns):
    return make_chat(*turns)["messages"]


def mine_rows(*rows, **flags):
    return mine_tables({"a.jsonl": encode_json_lines(*rows)}, **flags)


@pytest.mark.parametrize(
    "row",
    [
        {"question": "Tea?", "answer": "Yes.", "date": "2024-02-29", "time": "late"},
        {"prompt": "Tea?", "chosen": make_messages("user: Tea?", "assistant: Yes."), "created_at": "2024-02-29"},
        make_chat("user: Tea?", "assistant: Yes.", created_at=1_709_164_800),
        make_chat("user: Tea?", {"role": "assistant", "content": "Yes.", "timestamp": "2024-02-29"}, date="2020-01-01"),
    ],
)
def test_timestamp_is_read_from_the_message_or_its_row(row):
    assert mine_rows(row).rows["Yes."]["created_at"].isoformat() == "2024-02-29T00:00:00+00:00"


@pytest.mark.parametrize(
    "row",
    [
        {"prompt": "Tea?", "chosen": "Yes.", "rejected": "No."},
        {
            "prompt": make_messages("user: Tea?"),
            "chosen": make_messages("assistant: Yes."),
            "rejected": make_messages("assistant: No."),
        },
        {
            "chosen": make_messages("user: Tea?", "assistant: Yes."),
            "rejected": make_messages("user: Tea?", "assistant: No."),
        },
        {
            "prompt": "Tea?",
            "chosen": make_messages("user: Tea?", "assistant: Yes."),
            "rejected": make_messages("user: Tea?", "assistant: No."),
        },
        {"chosen": "\n\nHuman: Tea?\n\nAssistant: Yes.", "rejected": "\n\nHuman: Tea?\n\nAssistant: No."},
        {
            "conversations": [{"from": "human", "value": "Tea?"}],
            "chosen": {"from": "gpt", "value": "Yes."},
            "rejected": {"from": "gpt", "value": "No."},
        },
        {"prompt": "Tea?", "response": "Yes.", "history": [], "speakers": None, "rejected": ["No."]},
    ],
    ids=["text", "messages", "implicit_prompt", "repeated_prompt", "hh_rlhf", "sharegpt", "glimpse"],
)
@pytest.mark.parametrize("is_csv", [False, True])
def test_rejected_response_is_stored_with_its_pair(row, is_csv):
    result = mine_tables({"a.csv": encode_csv(row, row.values())}) if is_csv else mine_rows(row)
    assert (result.pairs, result.rows["Yes."]["rejected"]) == ([("Tea?", "Yes.")], ["No."])


def test_duplicate_rows_merge_their_rejected_responses_which_are_masked_and_filtered():
    texts = ["No.", "No.", "Ask ann@gmail.com", "Hush, wetback", ""]
    result = mine_rows(*({"prompt": "Tea?", "chosen": "Yes.", "rejected": text} for text in texts))
    assert result.rows["Yes."]["rejected"] == ["No.", "Ask <email>"]
    assert (result.dropped, result.notes) == ({"duplicate": 4}, {"unusable_rejected": 1})


def test_rejected_response_to_another_context_is_counted():
    chosen, rejected = make_messages("user: Tea?", "assistant: Yes."), make_messages("user: Rum?", "assistant: No.")
    result = mine_rows({"chosen": chosen, "rejected": rejected})
    assert (result.rows["Yes."]["rejected"], result.notes) == (None, {"unusable_rejected": 1})


def test_rejected_column_without_chosen_needs_its_flag():
    row = {"question": "Tea?", "answer": "Yes.", "rejected": "false"}
    assert mine_rows(row).rows["Yes."]["rejected"] is None
    assert mine_rows(row, rejected_column="rejected").rows["Yes."]["rejected"] == ["false"]


@pytest.mark.parametrize(
    ("answers", "columns", "flags", "expected_answers"),
    [
        (["Ask .@Ann_1 @5pm, or help@mill.example"], {"tweet_id": 1}, {}, ["Ask .<user> @5pm, or help@mill.example"]),
        (["@115712 Yes.", "@ann No."], {}, {}, ["<user> No.", "<user> Yes."]),
        (["Ask @ann@bob"], {}, {"handles": "mask"}, ["Ask <user>"]),
        (["Ask @ann"], {"tweet_id": 1}, {"handles": "keep"}, ["Ask @ann"]),
        (["@property makes a getter.", "Use @cache."], {}, {}, ["@property makes a getter.", "Use @cache."]),
    ],
)
def test_handles_are_masked_only_in_tweets(answers, columns, flags, expected_answers):
    result = mine_rows(*({"question": "Who?", "answer": answer} | columns for answer in answers), **flags)
    assert sorted(result.rows) == expected_answers


def test_handles_are_masked_if_only_some_rows_have_a_system_prompt():
    row = {"question": "Who?", "tweet_id": 1}
    result = mine_rows(row | {"answer": "Ask @ann", "system": "Be @bob"}, row | {"answer": "Nobody."})
    assert {response: row["system"] for response, row in result.rows.items()} == {
        "Ask <user>": "Be <user>",
        "Nobody.": None,
    }


def test_generated_id_of_every_prompt_is_listed_for_masking():
    turns = [{"speaker": "ab"[index % 2], "text": f"Turn {index}"} for index in range(4)]
    result = mine_rows(*({"conversation_id": "c", "turns": window} for window in (turns[:3], turns[1:])))
    listed_ids = {id_ for conversation in result.conversations for id_ in conversation.generated_ids}
    assert {row["prompt_id"] for row in result.rows.values()} <= listed_ids
