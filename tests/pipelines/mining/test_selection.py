"""Selecting pairs by time, by votes, by wording and by the user's functions."""

import datetime

import pytest

from pipelines.mining.settings import MiningSettings
from pipelines.mining.user_function import UserFunction
from pipelines.sources.base import Turn
from pipelines.sources.timestamps import parse_timestamp
from schemas.support.errors import UserError
from schemas.support.settings import build_config
from tests.pipelines.mining.test_pairing import make_chain, pair_turns

QUESTION = Turn("q", None, "How do I keep bread fresh?", "ann")
ANSWER_TEXT = "Wrap it in a cloth, and keep it out of the fridge."
LEAP_DAY_SECONDS = 1_709_164_800  # 2024-02-29T00:00:00Z


def select_ids(*turns, **settings):
    return [row["response_id"] for row in pair_turns(QUESTION, *turns, **settings)[0]]


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        *((LEAP_DAY_SECONDS * unit, LEAP_DAY_SECONDS) for unit in (1, 10**3, 10**6, 10**9)),
        ("2024-02-29", LEAP_DAY_SECONDS),
        ("2024-02-29T01:00:00.5+01:00", LEAP_DAY_SECONDS + 0.5),
        ("Thu Feb 29 00:00:07 +0000 2024", LEAP_DAY_SECONDS + 7),
        (datetime.date(2024, 2, 29), LEAP_DAY_SECONDS),
        ("Wed, 28 Feb 2024 19:00:00 EST", LEAP_DAY_SECONDS),
        ("Thu Feb 29 2024 01:00:00 GMT+0100 (Central European Standard Time)", LEAP_DAY_SECONDS),
        ("Wed, 28 Feb 2024 19:00:00 -0500 (GMT-05:00)", LEAP_DAY_SECONDS),
        ("28 Feb 2024 19.00.00 -0500", LEAP_DAY_SECONDS),
        *((value, LEAP_DAY_SECONDS) for value in ("2024/02/29", "29 Feb 2024", "2024-02-29 9:30 America/Lima")),
        *((value, LEAP_DAY_SECONDS + 16 * 3600) for value in ("Feb 29, 2024 4:00 PM", "2024-02-29 4:00 PM")),
        ("1969-12-31", -86_400),
        *(
            (value, None)
            for value in (None, True, 12.5, "nan", 1e400, 20240229, "09:30", "09:30 +0100", "0001-01-01", [])
        ),
    ],
)
def test_timestamp_parsing(value, expected):
    assert parse_timestamp(value) == expected


@pytest.mark.parametrize(
    "date", ["01/02/2024", "31/01/2024", "1/31/24 9:30", "Wed 31.01.2024", "1. 2. 2024", "01 02 2024"]
)
def test_ambiguous_date_is_null_and_counted(date):
    (row,), stats = pair_turns(QUESTION, Turn("a", "q", "Yes.", created_at=parse_timestamp(date)))
    assert (row["created_at"], +stats.notes) == (None, {"ambiguous_date": 1})


def test_rejected_response_does_not_decide_the_language():
    text = "Das Brot bleibt am längsten frisch, wenn man es in ein sauberes Tuch wickelt und kühl lagert."
    rejected_turns = [Turn(f"r{index}", None, text, context_only=True, preferred_id="a") for index in range(3)]
    assert select_ids(Turn("a", "q", ANSWER_TEXT), *rejected_turns, language="en") == ["a"]


@pytest.mark.parametrize(
    ("settings", "expected_ids"),
    [
        ({}, ["-1", "0", "86399", "86400", "undated"]),
        ({"since": "2024-02-29"}, ["0", "86399", "86400"]),
        ({"until": "2024-02-29"}, ["-1", "0", "86399"]),
        ({"since": "2024-02", "until": "2024-02"}, ["-1", "0", "86399"]),
        ({"since": "2024-03", "until": "2024"}, ["86400"]),
        ({"until": "2024-02-29T01:00:00+01:00"}, ["-1", "0"]),
        ({"until": "2023"}, []),
    ],
)
def test_date_range_includes_both_periods_and_ignores_the_prompt(settings, expected_ids):
    turns = [Turn(str(offset), "q", "Yes.", created_at=LEAP_DAY_SECONDS + offset) for offset in (-1, 0, 86_399, 86_400)]
    assert select_ids(*turns, Turn("undated", "q", "No."), **settings) == expected_ids


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"since": "01/02/2024"}, "--since must be a date such as"),
        ({"until": "2024-13"}, "--until must be a date such as"),
        ({"since": datetime.date(2024, 1, 1), "until": 2023}, "--since 2024-01-01 must not be after --until 2023"),
    ],
)
def test_invalid_date_range_is_rejected(settings, message):
    with pytest.raises(UserError, match=message):
        build_config(MiningSettings, settings)


@pytest.mark.parametrize(
    ("best_fields", "other_fields"),
    [
        ({"accepted": True, "score": 1}, {"accepted": False, "score": 9}),
        ({"accepted": False, "score": 1}, {"score": 9}),
        ({"score": 2}, {"score": 1}),
        ({"score": -5}, {}),
        ({"text": "Freeze it."}, {}),
        ({"score": 1}, {"score": 9, "text": "Hush, wetback"}),
    ],
    ids=["accepted", "answer_over_comment", "score", "unscored", "length", "filtered_winner"],
)
def test_best_response_ranking(best_fields, other_fields):
    other, best = (
        Turn(**{"id": turn_id, "parent_id": "q", "text": "Eat it."} | fields)
        for turn_id, fields in (("a", other_fields), ("b", best_fields))
    )
    assert select_ids(other, best, best_response=True) == ["b"]


def test_outranked_response_is_still_a_prompt():
    turns = [Turn("a", "q", "A", score=1), Turn("b", "q", "B", score=2), Turn("c", "a", "C")]
    rows, stats = pair_turns(QUESTION, *turns, best_response=True)
    assert [(row["prompt_id"], row["response_id"]) for row in rows] == [("q", "b"), ("a", "c")]
    assert stats.dropped["not_best"] == 1


@pytest.mark.parametrize(
    ("parent_id", "text", "fields", "reason"),
    [
        ("q", ANSWER_TEXT, {}, None),
        ("follow_up", ANSWER_TEXT, {}, None),
        ("q", f"Is it rye? {ANSWER_TEXT}", {}, None),
        ("q", "Use the table at https://x.test/a?b=1 for the times", {}, None),
        ("q", "Freeze it.", {"author": "ann", "accepted": True}, None),
        ("answer", ANSWER_TEXT, {"author": "ann"}, "by_asker"),
        ("q", "Hm. What kind of bread is it? How old is it?", {}, "bare_question"),
        ("q", "是什么面包？", {}, "bare_question"),
        ("answer", ANSWER_TEXT, {}, "not_asked"),
        ("thanks", ANSWER_TEXT, {}, "not_asked"),
        ("q", "I have the same problem with every loaf that I bake.", {}, "non_answer"),
        ("q", "Eat the whole loaf before it has a chance, lol", {}, "non_answer"),
        ("q", "Magic.", {}, "non_answer"),
    ],
)
def test_answers_only(parent_id, text, fields, reason):
    context = [
        Turn("answer", "q", "Freeze it. Have you got room?", "bob", context_only=True),
        Turn("follow_up", "answer", "No. What else works?", "ann", context_only=True),
        Turn("thanks", "answer", 'Thanks. I thought "why not?" and did.', "ann", context_only=True),
    ]
    response = Turn(**{"id": "r", "parent_id": parent_id, "text": text, "author": "cy"} | fields)
    _, stats = pair_turns(QUESTION, *context, response, answers_only=True)
    assert set(+stats.dropped) - {"starts_conversation"} == ({reason} if reason else set())


def test_pair_filter_sees_the_output_columns_and_runs_before_the_ranking():
    seen_pairs = []
    function = UserFunction.parse(
        "--drop_pair_if", lambda pairs: [seen_pairs.append(pair) or pair["score"] > 5 for pair in pairs]
    )
    turns = [
        Turn("a", "q", "Secret", score=9),
        Turn("b", "q", "Mail ann@example.org", score=1, credit="bo@example.org"),
    ]
    rows, stats = pair_turns(QUESTION, *turns, drop_pair_if=function, best_response=True)
    assert rows == seen_pairs[1:]
    assert (rows[0]["response"], stats.masked, stats.dropped["user_pair_filter"]) == ("Mail <email>", {"email": 2}, 1)
    assert "Secret" not in str(stats.samples)


def test_rewritten_text_is_cleaned_filtered_masked_and_sampled():
    replacements = {"Ann asks": "Someone  asks", "B": "Mail ann@example.org", "C": ""}
    function = UserFunction.parse("--rewrite", lambda texts: [replacements[text] for text in texts])
    rows, stats = pair_turns(
        *make_chain("Ann asks", "B", "C"), Turn("3", "0", "D", drop="deleted_later"), rewrite=function
    )
    assert [(row["prompt"], row["response"]) for row in rows] == [("Someone asks", "Mail <email>")]
    assert (stats.dropped["empty"], stats.samples["starts_conversation"]) == (1, ["Someone asks"])


def test_rewrite_must_return_strings():
    with pytest.raises(UserError, match="--rewrite <lambda> returned a NoneType for a text"):
        pair_turns(*make_chain("A", "B"), rewrite=UserFunction.parse("--rewrite", lambda texts: [None] * len(texts)))
