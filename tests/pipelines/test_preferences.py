import datetime
import json
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

import pipelines
from pipelines import preferences
from pipelines.ranking.comparisons import build_preferences
from pipelines.ranking.settings import PreferenceSettings
from schemas.formats import pair
from schemas.support.errors import UserError
from tests.pipelines.mining_helpers import read_mining_result
from tests.pipelines.sources.reddit.dumps import TIMESTAMP_2024, make_comment, make_post, write_dump
from tests.pipelines.sources.stackexchange import dumps as stackexchange


def make_row(response, score, created_at, **columns):
    row = {"prompt": "Tea?", "response": response, "score": score, "created_at": created_at}
    return dict.fromkeys(pair.SCHEMA.names) | row | columns


def compare_rows(rows, **settings):
    skip_counts = Counter()
    rows = sorted(rows, key=lambda row: -row["score"])
    lines = build_preferences(rows, PreferenceSettings(**settings), skip_counts)
    return [(line.chosen[0].content, line.rejected[0].content) for line in lines], skip_counts


def read_lines(directory):
    return [json.loads(line) for line in (directory / "train.jsonl").read_text().splitlines()]


@given(st.lists(st.tuples(st.integers(-2, 4), st.integers(0, 3)), max_size=6), st.integers(1, 6), st.integers(1, 2))
def test_preferences_are_the_largest_gaps_that_a_later_response_won(votes, max_count, min_gap):
    votes_by_text = {str(index): vote for index, vote in enumerate(votes)}
    gaps = {
        (chosen, rejected): chosen_score - rejected_score
        for chosen, (chosen_score, chosen_time) in votes_by_text.items()
        for rejected, (rejected_score, rejected_time) in votes_by_text.items()
        if chosen_score >= rejected_score + min_gap and chosen_time >= rejected_time
    }
    rows = [make_row(text, *vote) for text, vote in votes_by_text.items()]
    lines, skip_counts = compare_rows(rows, max_per_prompt=max_count, min_score_gap=min_gap)
    assert [gaps[line] for line in dict.fromkeys(lines)] == sorted(gaps.values(), reverse=True)[:max_count]
    assert len({text for line in lines for text in line}) + skip_counts.total() == len(votes)


@pytest.mark.parametrize(
    ("other_row", "expected_counts"),
    [
        (make_row("No.", 1, 6), {"earlier_response_won": 2}),
        (make_row("No.", 3, 0), {"same_score": 2}),
        (make_row("Yes.", 1, 0), {"duplicate": 1, "only_response": 1}),
        (make_row("No.", 1, 0, accepted=False), {"only_response": 2}),
        (make_row("No.", 1, 0, speakers=["speaker_1", "speaker_1"]), {"self_reply": 1, "only_response": 1}),
    ],
)
def test_skip_reasons(other_row, expected_counts):
    assert compare_rows([make_row("Yes.", 3, 5), other_row]) == ([], expected_counts)


def test_votes_in_several_directories_become_messages(tmp_path, capsys):
    post = make_post("p", "Why is my bread so dense?")
    for name, start in (("first", 0), ("second", 30)):
        comments = [
            make_comment(f"c{n}", None, f"Let it rise for {n} minutes.", score=n, created_utc=TIMESTAMP_2024 + n)
            for n in range(start, start + 30)
        ]
        pipelines.mine("reddit", write_dump(tmp_path / "RC", [post, *comments]), tmp_path / "pairs" / name)
    preferences.main(["--input", f"{tmp_path}/pairs/*", "--output", f"{tmp_path}/out", "--max_per_prompt", "1"])

    (line,) = read_lines(tmp_path / "out")
    assert [line[name] for name in ("prompt", "chosen", "rejected", "chosen_score", "rejected_score")] == [
        [{"role": "user", "content": "Why is my bread so dense?"}],
        [{"role": "assistant", "content": "Let it rise for 59 minutes."}],
        [{"role": "assistant", "content": "Let it rise for 10 minutes."}],
        59,
        10,
    ]
    assert [line.strip() for line in capsys.readouterr().out.splitlines()[1:]] == [
        "48  max_per_prompt",
        "10  beyond_top_responses",
        "The chosen response is the longer one in 0% of them.",
    ]


@pytest.mark.integration
def test_both_answers_are_credited(tmp_path):
    posts = [
        stackexchange.make_question(1, "Why is my beer flat?"),
        stackexchange.make_answer(2, 1, "It is old.", Score=1, CreationDate="2018-01-01T00:00:00", OwnerUserId=7),
        stackexchange.make_answer(3, 1, "The cap leaks.", Score=4, CreationDate="2019-01-01T00:00:00", OwnerUserId=8),
    ]
    site = stackexchange.write_site(tmp_path / "beer.stackexchange.com", posts)
    pipelines.mine("stackexchange", site, tmp_path / "pairs", validation_share=0, test_share=0, language="any")
    created_at = read_mining_result(tmp_path / "pairs").get_row("It is old.")["created_at"]
    assert created_at == datetime.datetime(2018, 1, 1, tzinfo=datetime.UTC)
    assert pipelines.write_preferences(tmp_path / "pairs", tmp_path / "out").longer_chosen_count == 1
    (line,) = read_lines(tmp_path / "out")
    assert (line["chosen_link"][-4:], line["rejected_link"][-4:]) == ("/a/3", "/a/2")
    assert {"CC BY-SA 3.0", "CC BY-SA 4.0"} <= set(line["licence"].split("; "))
    assert "/users/7" in line["credit"]
    assert "/users/8" in line["credit"]


def test_table_preferences_pass_through_without_a_limit(tmp_path):
    rows = [{"system": "Be brief.", "prompt": "Tea?", "chosen": "Yes.", "rejected": f"No {n}."} for n in range(3)]
    pipelines.mine("table", rows, tmp_path / "pairs")
    pipelines.write_preferences(tmp_path / "pairs", tmp_path / "out", max_per_prompt=1)
    lines = read_lines(tmp_path / "out")
    assert [line["rejected"][0]["content"] for line in lines] == ["No 0.", "No 1.", "No 2."]
    assert lines[0]["prompt"] == [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Tea?"}]


@pytest.mark.integration
@pytest.mark.parametrize(
    ("options", "expected_scores"),
    [({"best_response": True}, ["4,5"]), ({"min_score": 0.9}, ["1,234", "3.25", "4", "4,5"])],
)
def test_fractional_scores_select_responses(tmp_path, options, expected_scores):
    scores = ["4", "4,5", "1,234", "3.25", "0,875", "1e-05"]
    rows = [{"question": "Tea?", "answer": score, "score": score} for score in scores]
    pipelines.mine("table", rows, tmp_path / "pairs", **options)
    assert sorted(response for _, response in read_mining_result(tmp_path / "pairs").pairs) == expected_scores


@pytest.mark.integration
def test_rated_table_needs_ignore_time_and_has_a_best_response(tmp_path, monkeypatch):
    rows = [{"question": "Tea?", "answer": f"Yes, {score} cups.", "score": score} for score in range(20)]
    pipelines.mine("table", rows, tmp_path / "pairs")
    with pytest.raises(UserError, match=r"no preferences \(undated 20\).*--ignore_time"):
        pipelines.write_preferences(tmp_path / "pairs", tmp_path / "out")
    assert pipelines.write_preferences(tmp_path / "pairs", tmp_path / "out", ignore_time=True).splits["train"] == 5

    monkeypatch.setattr("pipelines.mining.serialization._SLICE_BYTES", 500)
    pipelines.mine("table", rows, tmp_path / "best", best_response=True)
    assert read_mining_result(tmp_path / "best").pairs == [("Tea?", "Yes, 19 cups.")]
