import base64
import html
import json
import re

import msgspec
import pytest

from schemas.formats.ratings import RatingSubmission
from schemas.formats.study import System
from schemas.support.errors import UserError
from tests.studies.factories import MARKUP_TEXT, create_submission, prepare_study
from trainer import study
from trainer.studies import blinding, ratings, report, results, storage


def simulate_study(protocol, replies, rate_prompt, rater_count=3):
    """`replies` is {system: [text]}. `rate_prompt(index)` returns each rater's (grades by system, preferred system)."""
    prompts = [str(index) for index in range(len(next(iter(replies.values()))))]
    blind_study, key = blinding.create_blind_study(
        protocol, prompts, {System(name, "file"): texts for name, texts in replies.items()}, rater_count, 5
    )
    submissions = []
    for index, (item, authors) in enumerate(zip(blind_study.items, key.authors, strict=True)):
        names = [key.systems[author].name for author in authors]
        for rater, (grades, preferred_system) in enumerate(rate_prompt(int(item.prompt))):
            preference = dict(zip(names, ["first", "second"], strict=False)).get(preferred_system, "neither")
            ordered_grades = tuple(
                grades[name] if protocol == "henderson" else {"quality": grades[name]} for name in names
            )
            submissions.append(
                RatingSubmission(study="", rater=str(rater), item=index, grades=ordered_grades, preference=preference)
            )
    return results.compute_results(blind_study, key, submissions)


@pytest.mark.parametrize(
    ("wins", "losses", "expected_p_value"),
    [(103, 77, 0.062), (77, 103, 0.062), (5, 0, 1 / 16), (8, 2, 112 / 1024), (4, 4, 1), (0, 0, None)],
)
def test_sign_test(wins, losses, expected_p_value):
    assert results.compute_sign_test(wins, losses) == pytest.approx(expected_p_value, abs=5e-4)


@pytest.fixture(scope="module")
def example_results():
    #              prompt 0   prompt 1   prompt 2   prompt 3
    long_grades = [(5, 5, 1), (1, 3, 5), (2, 2, 5), (3, 3, 3)]
    preferences = [("long", "long", "short"), ("long", None, None), ("long", "short", None), ("short",) * 3]
    replies = {"long": ["é" * 25, "x" * 11, "x" * 10, "x"], "short": ["No."] * 4}

    def rate_prompt(prompt):
        return [
            ({"long": grade, "short": 4}, best)
            for grade, best in zip(long_grades[prompt], preferences[prompt], strict=True)
        ]

    return simulate_study("shao", replies, rate_prompt)


def test_histogram_counts_ratings_and_agreement_needs_majority(example_results):
    long, short = (system.scores["quality"] for system in example_results.systems)
    assert long.histogram == {"Bad": 2, "Mediocre": 2, "Acceptable": 4, "Good": 0, "Excellent": 4}
    assert long.mean == pytest.approx(38 / 12)
    assert long.standard_error == pytest.approx(1 / 6)  # of the means 11/3, 3, 3 and 3
    assert (long.major_agreement, short.major_agreement, short.histogram["Good"]) == (0.75, 1, 12)


def test_length_curve_counts_replies_and_empty_threshold_is_none(example_results):
    long, short = ([msgspec.structs.astuple(point) for point in system.by_length] for system in example_results.systems)
    assert long == [(0, 4, 0.75, 0.25), (10, 2, 1, 0.5), (20, 1, 1, 1)]
    assert short == [(0, 4, 1, 0), (10, 0, None, None), (20, 0, None, None)]


def test_preference_counts_prompts_not_votes(example_results):
    assert example_results.comparisons == [results.Comparison("long", "short", 1, 1, 2, p_value=1)]


@pytest.mark.parametrize(
    ("votes", "expected"),
    [("a--", (0, 0, 2)), ("aa-", (2, 0, 0)), ("abb", (0, 2, 0)), ("a-", (0, 0, 2)), ("aab-", (0, 0, 2))],
)
def test_preference_requires_majority_of_raters(votes, expected):
    replies = dict.fromkeys("ab", ("Yes.", "No."))
    study_results = simulate_study(
        "shao", replies, lambda _: [({"a": 3, "b": 3}, vote) for vote in votes], rater_count=len(votes)
    )
    assert msgspec.structs.astuple(study_results.comparisons[0])[2:5] == expected


def test_agreement_counts_each_reply_once_across_presentations():
    # Prompt 0 has unanimous grades in all three system pairs. Prompt 1 has three different grades in one pair.
    grades_by_prompt = {0: iter([(4, 4, 4)] * 3), 1: iter([(1, 2, 3), (), ()])}
    replies = dict.fromkeys("abc", ("Yes.", "No."))
    study_results = simulate_study(
        "shao",
        replies,
        lambda prompt: [(dict.fromkeys("abc", grade), None) for grade in next(grades_by_prompt[prompt])],
    )
    scores = [system.scores["quality"] for system in study_results.systems]
    assert sorted((score.panels, score.major_agreement) for score in scores) == [(1, 1), (2, 0.5), (2, 0.5)]


def test_three_systems_are_compared_pairwise_and_replies_count_once():
    study_results = simulate_study(
        "shao", dict.fromkeys("abc", ("Yes.",) * 6), lambda _: [({"a": 1, "b": 3, "c": 5}, "c")] * 3
    )
    assert [msgspec.structs.astuple(comparison) for comparison in study_results.comparisons] == [
        ("a", "b", 0, 0, 6, None),
        ("a", "c", 0, 6, 0, 1 / 32),
        ("b", "c", 0, 6, 0, 1 / 32),
    ]
    best = study_results.systems[2]
    assert (best.scores["quality"].histogram["Excellent"], best.by_length[0].replies) == (36, 6)


def test_incomplete_study_is_flagged_and_surplus_ratings_are_excluded():
    grades_by_prompt = [[], [1, 5], [2, 2, 3, 5]]
    replies = dict.fromkeys("ab", ("Yes.",) * 3)
    study_results = simulate_study(
        "shao", replies, lambda prompt: [({"a": grade, "b": 1}, "a") for grade in grades_by_prompt[prompt]]
    )
    scores = study_results.systems[0].scores["quality"]
    assert (sum(scores.histogram.values()), scores.panels, scores.major_agreement) == (5, 1, 1)
    assert study_results.systems[0].by_length[0] == results.LengthPoint(0, 2, acceptable=0, excellent=0)
    assert re.fullmatch(r"1 of 3 items .* unfinished.* already had enough: 1\.", report.format_coverage(study_results))


def test_henderson_report_has_mean_per_criterion():
    def rate_prompt(prompt):
        model = {"appropriate": 1 + prompt, "grammatical": 5, "diverse": 1}
        people = {"appropriate": 5, "grammatical": 4, "diverse": 3}
        return [({"model": model | {"diverse": diverse}, "people": people}, None) for diverse in (1, 4)]

    study_results = simulate_study(
        "henderson", dict.fromkeys(["model", "people"], ("Yes.", "No.")), rate_prompt, rater_count=2
    )
    assert [[score.mean for score in system.scores.values()] for system in study_results.systems] == [
        [1.5, 5, 2.5],
        [5, 4, 3],
    ]
    assert [score.major_agreement for score in study_results.systems[0].scores.values()] == [1, 1, 0]
    assert "model 1.50 ± 0.50 5.00 ± 0.00 2.50 ± 0.00" in re.sub("(<.*?>)+", " ", report.render_page(study_results))


def prepare_rated_study(tmp_path, rater="a", **options):
    study_dir = prepare_study(tmp_path, **options)
    with ratings.RatingStore(study_dir, storage.read_study(study_dir)) as store:
        store.append(msgspec.convert(create_submission(study_dir, rater, 0), RatingSubmission))
    return study_dir


def test_report_escapes_prompts_replies_and_names(tmp_path):
    systems = [f"system {MARKUP_TEXT}", r"_$\oops$"]
    study_dir = prepare_rated_study(
        tmp_path, f"rater {MARKUP_TEXT}", prompts=[f"prompt {MARKUP_TEXT}"], systems=systems
    )
    study.main(["report", "--study", str(study_dir)])
    page = (study_dir / "report.html").read_text(encoding="utf-8")
    plots = [base64.b64decode(data).decode() for data in re.findall(r'base64,([^"]+)', page)]
    assert len(plots) == 4
    assert not any("<script" in text or "<img src=x" in text for text in [page, *plots])
    assert all(
        f">{html.escape(f'{prefix} {MARKUP_TEXT}')}<" in page for prefix in ("system", "rater", "prompt", "0 to prompt")
    )
    assert all(systems[1] in plot for plot in plots)
    assert [system["name"] for system in json.loads((study_dir / "report.json").read_bytes())["systems"]] == systems


def test_report_renders_each_prompt_turn(tmp_path):
    study_dir = prepare_rated_study(tmp_path, prompts=["Tea?\x1eNo."])
    study.main(["report", "--study", str(study_dir)])
    page = (study_dir / "report.html").read_text(encoding="utf-8")
    assert "<div><small>Turn 1</small> Tea?</div><div><small>Turn 2</small> No.</div>" in page
    assert "\x1e" not in page


def test_key_or_ratings_of_another_study_are_rejected(tmp_path):
    study_dir, other_dir = prepare_rated_study(tmp_path), tmp_path / "other"
    prepare_study(tmp_path, "--output", other_dir, prompts=["Four?"])
    with pytest.raises(UserError, match="key of another study"):
        study.main(["report", "--study", str(study_dir), "--key", str(other_dir / "key.json")])
    with pytest.raises(UserError, match="no ratings yet"):
        study.main(["report", "--study", str(other_dir)])
    (study_dir / "ratings.jsonl").rename(other_dir / "ratings.jsonl")
    with pytest.raises(UserError, match="line 1, belongs to another study"):
        study.main(["report", "--study", str(other_dir)])


def test_format_1_study_is_readable(tmp_path):
    files = {
        "study.json": '{"format_version":1,"protocol":"shao","raters":1,'
        '"items":[{"prompt":"Tea?","replies":["Sí.","No."]}]}',
        "key.json": '{"format_version":1,"study":"06f601d62059b662","seed":1,"authors":[[1,0]],'
        '"systems":[{"name":"a","source":"m","method":"sample"},{"name":"b","source":"b.txt","method":null}]}',
        "ratings.jsonl": '{"study":"06f601d62059b662","rater":"r","item":0,"grades":[{"quality":5},{"quality":2}],'
        '"preference":"first","time":"2026-01-01T00:00:00Z","format_version":1}\n',
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text, encoding="utf-8")
    saved_study = storage.read_study(tmp_path)
    study_results = results.compute_results(
        saved_study, storage.read_key(tmp_path / "key.json", saved_study), ratings.read_ratings(tmp_path, saved_study)
    )
    assert [(system.name, system.scores["quality"].mean) for system in study_results.systems] == [("a", 2), ("b", 5)]
