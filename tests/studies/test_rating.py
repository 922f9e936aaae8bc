import contextlib
import errno
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from schemas.formats.ratings import RatingSubmission
from schemas.formats.study import Study, StudyItem
from schemas.support.errors import UserError
from tests.serving.fakes import run_server
from tests.studies.factories import MARKUP_TEXT, create_submission, prepare_study
from trainer.studies import app, ratings, storage
from trainer.studies.assignment import Assignments


@pytest.fixture
def study_dir(tmp_path):
    return prepare_study(tmp_path)


@contextlib.contextmanager
def run_rating_server(study_dir):
    study = storage.read_study(study_dir)
    with (
        ratings.RatingStore(study_dir, study) as store,
        run_server(app.create_application(study, store)) as url,
        httpx.Client(base_url=url, trust_env=False, timeout=60) as client,
    ):
        yield client


def read_saved_ratings(study_dir):
    return [
        (line["rater"], line["item"])
        for line in map(json.loads, (study_dir / "ratings.jsonl").read_bytes().splitlines())
    ]


def test_rater_resumes_after_server_restart(study_dir):
    with run_rating_server(study_dir) as client:
        assert client.post("/next", json={"rater": "Zoë"}).json()["item"]["number"] == 0
        assert client.post("/ratings", json=create_submission(study_dir, "Zoë", 0)).json()["item"]["number"] == 1
    with run_rating_server(study_dir) as client:
        page_state = client.post("/next", json={"rater": " zoe\u0308 "}).json()
    assert (page_state["rated"], page_state["left"], page_state["item"]["number"]) == (1, 2, 1)


def test_name_is_in_use_after_assignment_and_after_restart(study_dir):
    def check_names_in_use(*names):
        return [client.post("/next", json={"rater": name}).json()["name_in_use"] for name in names]

    with run_rating_server(study_dir) as client:
        assert check_names_in_use("a", "b", "A ") == [False, False, True]
        client.post("/ratings", json=create_submission(study_dir, "b", 0))
    with run_rating_server(study_dir) as client:
        assert check_names_in_use("b", "c") == [True, False]


def test_concurrent_raters_complete_study_without_losing_ratings(tmp_path):
    study_dir = prepare_study(tmp_path, prompts=[f"{index}?" for index in range(10)])

    def rate_all_items(rater):
        acknowledged_ratings = []
        page_state = client.post("/next", json={"rater": rater}).json()
        while item := page_state["item"]:
            page_state = (
                client.post("/ratings", json=create_submission(study_dir, rater, item["number"]))
                .raise_for_status()
                .json()
            )
            acknowledged_ratings.append((rater, item["number"]))
        return acknowledged_ratings

    with run_rating_server(study_dir) as client, ThreadPoolExecutor(5) as pool:
        acknowledged_ratings = [pair for pairs in pool.map(rate_all_items, "abcde") for pair in pairs]
    assert sorted(read_saved_ratings(study_dir)) == sorted(set(acknowledged_ratings))
    assert all(sum(item == index for _, item in acknowledged_ratings) >= 3 for index in range(10))


def create_assignments(item_count, rater_count):
    return Assignments(Study(protocol="shao", raters=rater_count, items=(StudyItem("?", ("a", "b")),) * item_count), [])


def test_item_with_enough_pending_raters_has_lowest_priority():
    assignments = create_assignments(item_count=2, rater_count=2)
    assert [assignments.assign_item(rater) for rater in "abca"] == [0, 0, 1, 0]
    assignments.add_rating(RatingSubmission(study="", rater="c", item=1, grades=()))
    assert assignments.assign_item("c") == 0


@given(st.lists(st.sampled_from("abcde"), max_size=30))
def test_three_raters_complete_study_despite_abandoned_assignments(request_order):
    assignments = create_assignments(item_count=4, rater_count=3)
    current_items, raters_by_item = {}, [[] for _ in range(4)]
    for rater in [*request_order, *"abc" * 6]:
        if (item := current_items.get(rater)) is not None:
            assignments.add_rating(RatingSubmission(study="", rater=rater, item=item, grades=()))
            raters_by_item[item].append(rater)
        current_items[rater] = assignments.assign_item(rater)
    assert all(len(set(names)) == len(names) >= 3 for names in raters_by_item)


def test_retry_is_idempotent_and_conflicting_rating_is_rejected(study_dir):
    with run_rating_server(study_dir) as client:
        statuses = [
            client.post("/ratings", json=create_submission(study_dir, "a", 0, grades)).status_code
            for grades in [(4, 2), (4, 2), (1, 1)]
        ]
    assert statuses == [200, 200, 409]
    assert read_saved_ratings(study_dir) == [("a", 0)]


def test_invalid_or_cross_origin_rating_is_rejected(study_dir):
    invalid_overrides = [
        {"item": 3},
        {"item": -1},
        {"grades": [{"quality": 6}, {"quality": 1}]},
        {"grades": [{"quality": 3}]},
        {"grades": [{"quality": 3}, {"diverse": 3}]},
        {"preference": None},
        {"preference": "kestrel"},
        {"rater": " "},
        {"rater": "x" * 81},
    ]
    with run_rating_server(study_dir) as client:
        for override in invalid_overrides:
            assert client.post("/ratings", json=create_submission(study_dir, "a", 0) | override).status_code == 400, (
                override
            )
        assert (
            client.post("/ratings", json=create_submission(study_dir, "a", 0) | {"study": "other"}).status_code == 409
        )
        cross_origin_headers = {"origin": "http://other.example"}
        assert (
            client.post("/ratings", json=create_submission(study_dir, "a", 0), headers=cross_origin_headers).status_code
            == 403
        )
    assert read_saved_ratings(study_dir) == []


def test_server_does_not_expose_system_names(study_dir):
    with run_rating_server(study_dir) as client:
        page_state = client.post("/next", json={"rater": "a"})
        for name in ("key.json", "study.json", "ratings.jsonl", f"..%2F..%2F..%2F..%2F..{study_dir}/key.json"):
            assert client.get(f"/{name}").status_code == 404
    assert page_state.json()["item"].keys() == {"number", "prompt", "replies"}
    assert not any(word in page_state.text for word in ("kestrel", "osprey", ".txt"))


def test_rater_name_is_stored_verbatim(study_dir):
    names = [MARKUP_TEXT, "../x", 'a"\nb\u2028c']
    with run_rating_server(study_dir) as client:
        for name in names:
            client.post("/ratings", json=create_submission(study_dir, name, 0)).raise_for_status()
    assert [rating.rater for rating in ratings.read_ratings(study_dir, storage.read_study(study_dir))] == names
    assert {file.name for file in study_dir.iterdir()} == {"study.json", "key.json", "ratings.jsonl"}


def test_rating_is_not_acknowledged_if_fsync_fails(study_dir, monkeypatch):
    def raise_disk_full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    with run_rating_server(study_dir) as client:
        client.post("/ratings", json=create_submission(study_dir, "a", 0))
        with monkeypatch.context() as patch:
            patch.setattr(os, "fsync", raise_disk_full)
            assert client.post("/ratings", json=create_submission(study_dir, "a", 1)).status_code == 503
        assert read_saved_ratings(study_dir) == [("a", 0)]
        assert client.post("/ratings", json=create_submission(study_dir, "a", 1)).status_code == 200
    assert read_saved_ratings(study_dir) == [("a", 0), ("a", 1)]


def test_rating_fails_if_ratings_file_was_replaced(study_dir):
    with run_rating_server(study_dir) as client:
        (study_dir / "edited").touch()
        (study_dir / "edited").replace(study_dir / "ratings.jsonl")
        assert client.post("/ratings", json=create_submission(study_dir, "a", 0)).status_code == 503


@pytest.mark.parametrize(("truncated_bytes", "expected_items"), [(1, [0, 1, 2]), (20, [0, 2])])
def test_last_line_is_dropped_only_if_truncated(study_dir, truncated_bytes, expected_items):
    with run_rating_server(study_dir) as client:
        for item in 0, 1:
            client.post("/ratings", json=create_submission(study_dir, "a", item))
    (study_dir / "ratings.jsonl").write_bytes((study_dir / "ratings.jsonl").read_bytes()[:-truncated_bytes])
    with run_rating_server(study_dir) as client:
        client.post("/ratings", json=create_submission(study_dir, "a", 2))
    assert read_saved_ratings(study_dir) == [("a", item) for item in expected_items]


def test_corrupt_line_prevents_startup_and_file_is_unchanged(study_dir):
    (study_dir / "ratings.jsonl").write_bytes(b"{oops\n{")
    with pytest.raises(UserError, match="line 1, is "):
        ratings.RatingStore(study_dir, storage.read_study(study_dir))
    assert (study_dir / "ratings.jsonl").read_bytes() == b"{oops\n{"


def test_second_store_cannot_acquire_lock(study_dir):
    study = storage.read_study(study_dir)
    with ratings.RatingStore(study_dir, study), pytest.raises(UserError, match="already being served"):
        ratings.RatingStore(study_dir, study)


def test_commands_run_without_tensorflow_or_key_and_ratings_survive_sigkill(study_dir):
    program = "import sys; sys.modules['tensorflow'] = None; from trainer import study; study.main()"
    command = [sys.executable, "-c", program]
    key = (study_dir / "key.json").rename(study_dir.parent / "key.json")
    with subprocess.Popen(
        [*command, "rate", "--study", study_dir, "--port", "0"], stdout=subprocess.PIPE, text=True
    ) as server:
        try:
            url = server.stdout.readline().split()[-1]
            assert url.startswith("http://127.0.0.1:")
            httpx.post(
                url + "ratings", json=create_submission(study_dir, "a", 0), trust_env=False, timeout=60
            ).raise_for_status()
        finally:
            server.kill()
    subprocess.run([*command, "report", "--study", study_dir, "--key", key], check=True, capture_output=True)
    assert json.loads((study_dir / "report.json").read_bytes())["raters"] == {"a": 1}
