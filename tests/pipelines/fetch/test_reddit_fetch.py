import base64
import json
import os
import threading
import time
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from praw.config import Config

from pipelines import reddit_fetch, reddit_pairs
from pipelines.fetch import client, threads
from schemas.support.errors import UserError
from tests.pipelines.fetch.fake_reddit import FakeReddit, make_listing
from tests.pipelines.mining_helpers import run_mining

SECRET = "made-up-secret"
TOKEN_PATH = "api/v1/access_token"


@pytest.fixture
def sleep_durations(monkeypatch):
    seconds = []
    monkeypatch.setattr(time, "sleep", seconds.append)
    return seconds


@pytest.fixture
def reddit(tmp_path, monkeypatch, sleep_durations):
    """A server with three threads of one comment, and a praw.ini in the user's config directory that points at it."""
    for name in list(os.environ):
        if name.startswith("praw_") or name.lower().endswith("_proxy") or name == "APPDATA":
            monkeypatch.delenv(name)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    monkeypatch.setattr(Config, "CONFIG", None)
    monkeypatch.chdir(tmp_path)
    with FakeReddit() as server:
        Path("config").mkdir()
        write_ini(server, f"client_id=app\nclient_secret={SECRET}")
        for index in "123":
            server.add_post(f"p{index}")
            server.add_comment(f"c{index}", f"p{index}")
        threading.Thread(target=server.serve_forever, args=[0.005], daemon=True).start()
        yield server
        server.shutdown()


def write_ini(server, text):
    url_settings = f"oauth_url={server.url}\nreddit_url={server.url}\ncheck_for_updates=False"
    Path("config/praw.ini").write_text(f"[DEFAULT]\n{url_settings}\n{text}\n")


def fetch_threads(*flags, subreddits=("cooking",)):
    reddit_fetch.main(["--subreddit", *subreddits, "--output", "out", *flags])


def read_records():
    return [json.loads(line) for path in sorted(Path("out").iterdir()) for line in path.read_text().splitlines()]


def read_record_ids():
    return [record["id"] for record in read_records()]


def get_requested_post_ids(server):
    return [path.split("/")[1] for path, _ in server.requests if path.startswith("comments/")]


def test_saves_all_listing_pages_without_account_fields(reddit, capsys):
    fetch_threads(subreddits=["r/Cooking", "https://www.reddit.com/r/cooking/"])
    assert read_record_ids() == ["p1", "c1", "p2", "c2", "p3", "c3"]
    assert "saved" not in read_records()[0]
    assert "3 saved with 3 comments, 0 up to date" in capsys.readouterr().out


def test_output_can_be_mined_and_text_is_not_unescaped(reddit, tmp_path):
    reddit.add_comment("c4", "c1", "The menu on their site spells it `salt &amp; pepper` for some reason.")
    fetch_threads("--limit", "1")
    Path("out/t3_p2.jsonl.partial").write_text('{"id": "p2", "tit')
    assert run_mining(reddit_pairs.main, tmp_path, "out").pairs == [
        ("Soup.", "The menu on their site spells it salt &amp; pepper for some reason."),
        ("What did you cook today?", "Soup."),
    ]


def test_sort_and_limit_select_the_listing(reddit):
    fetch_threads("--sort", "top", "--limit", "1")
    assert read_record_ids() == ["p1", "c1"]
    assert reddit.requests[1][0] == "r/cooking/top"


@settings(max_examples=10, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.integers(0, 3), max_size=25))
def test_every_comment_of_any_tree_is_fetched_exactly_once(reddit, parent_distances):
    reddit.clear()
    reddit.add_post("n0")
    for index, distance in enumerate(parent_distances):
        reddit.add_comment(f"n{index + 1}", f"n{max(index - distance**2, 0)}")
    _, comments = threads.fetch_thread(client.create_client(), "n0")
    assert sorted((comment["id"], comment["parent_id"]) for comment in comments) == sorted(
        (comment["id"], comment["parent_id"]) for comment in reddit.comments.values()
    )


def test_expands_more_stubs_than_praw_does_by_default(reddit):
    for index in range(80):
        reddit.add_comment(f"wide{index}", "p1")
    fetch_threads("--limit", "1")
    assert len(read_record_ids()) == 82


@pytest.mark.parametrize("error_response", [(404, {}, {}), (200, [make_listing([]), make_listing([])], {})])
def test_branch_deleted_during_the_fetch_is_skipped(reddit, error_response):
    for child, parent in [("a", "c1"), ("b", "a"), ("gone", "b")]:
        reddit.add_comment(child, parent)
    reddit.queued_errors["comments/p1/_/b"] = [error_response]
    fetch_threads("--limit", "1")
    assert read_record_ids() == ["p1", "c1", "a", "b"]


def test_rate_limited_request_is_retried_after_the_specified_delay(reddit, sleep_durations):
    reddit.queued_errors[TOKEN_PATH] = [(429, {}, {})]
    reddit.queued_errors["comments/p2"] = [
        (429, {}, {"Retry-After": 30}),
        (429, b"slow down", {"x-ratelimit-reset": 200}),
    ]
    fetch_threads()
    assert sleep_durations == [1, 30, 200]
    assert len(read_record_ids()) == 6


def test_interrupted_run_resumes(reddit):
    reddit.queued_errors["comments/p2"] = [(429, {}, {"Retry-After": 86400})]
    with pytest.raises(UserError, match=r"rate limit.*resume"):
        fetch_threads()
    assert read_record_ids() == ["p1", "c1"]
    reddit.requests.clear()
    fetch_threads()
    assert get_requested_post_ids(reddit) == ["p2", "p3"]
    assert read_record_ids() == ["p1", "c1", "p2", "c2", "p3", "c3"]


def test_rerun_fetches_changed_threads_and_overwrite_fetches_all(reddit):
    fetch_threads()
    reddit.add_comment("late", "c2")
    reddit.requests.clear()
    fetch_threads()
    assert get_requested_post_ids(reddit) == ["p2"]
    assert "late" in read_record_ids()
    reddit.comments["c1"]["body"] = "[deleted]"
    fetch_threads("--overwrite")
    assert read_records()[1]["body"] == "[deleted]"


def test_deleted_and_failing_threads_are_skipped(reddit, capsys):
    reddit.queued_errors["comments/p1"] = [(404, {}, {})]
    reddit.queued_errors["comments/p2"] = [(500, {}, {})] * 3
    with pytest.raises(UserError, match="not fetched: thread p2: Reddit returned HTTP 500"):
        fetch_threads()
    assert read_record_ids() == ["p3", "c3"]
    assert "1 no longer on Reddit" in capsys.readouterr().out


def test_stops_after_consecutive_failures(reddit):
    reddit.add_post("p4")
    for post_id in reddit.posts:
        reddit.queued_errors[f"comments/{post_id}"] = [(503, {}, {})] * 3
    with pytest.raises(UserError, match=r"503.*resume"):
        fetch_threads()
    assert "p4" not in get_requested_post_ids(reddit)


@pytest.mark.parametrize(
    ("error_response", "expected_message"),
    [
        ((403, {"reason": "private"}, {}), "it is private"),
        ((403, {"reason": "quarantined"}, {}), "it is quarantined"),
        ((403, b"<html>Blocked</html>", {}), "API access"),
        ((404, {"reason": "banned"}, {}), "it is banned"),
        ((302, {}, {"Location": "/subreddits/search.json?q=closed"}), "check the spelling"),
    ],
)
def test_inaccessible_subreddit_is_reported_and_others_are_fetched(reddit, error_response, expected_message):
    reddit.queued_errors["r/closed/new"] = [error_response]
    with pytest.raises(UserError, match=f"r/closed: .*{expected_message}"):
        fetch_threads(subreddits=["closed", "cooking"])
    assert len(read_record_ids()) == 6


@pytest.mark.parametrize(
    ("error_response", "expected_message"),
    [
        ((401, {}, {}), "check client_id and client_secret"),
        ((200, {"error": "invalid_grant"}, {}), "password"),
        ((200, b"<html>Sign in to this network</html>", {}), "not JSON"),
    ],
)
def test_login_error_does_not_leak_the_secret(reddit, capsys, error_response, expected_message):
    reddit.queued_errors[TOKEN_PATH] = [error_response]
    with pytest.raises(UserError, match=expected_message) as error_info:
        fetch_threads()
    assert SECRET not in str(error_info.value) + "".join(capsys.readouterr())


@pytest.mark.parametrize(
    ("ini", "expected_message"),
    [("client_id=app", "set praw_client_secret"), (f"client_secret {SECRET}", "cannot be read")],
)
def test_invalid_config_does_not_leak_the_secret_or_send_requests(reddit, ini, expected_message):
    write_ini(reddit, ini)
    with pytest.raises(UserError, match=expected_message) as error_info:
        fetch_threads()
    assert SECRET not in str(error_info.value)
    assert reddit.requests == []


def test_environment_overrides_the_praw_ini_section(reddit, monkeypatch):
    write_ini(reddit, f"[corpus]\nclient_id=other\nclient_secret=old\nuser_agent=my corpus\nreddit_url={reddit.url}/no")
    for name, value in {"site": "corpus", "client_secret": "new", "reddit_url": reddit.url}.items():
        monkeypatch.setenv(f"praw_{name}", value)
    fetch_threads()
    path, headers = reddit.requests[0]
    assert path == TOKEN_PATH
    assert base64.b64decode(headers["Authorization"].removeprefix("Basic ")) == b"other:new"
    assert headers["User-Agent"].startswith("my corpus")


@pytest.mark.parametrize(("username", "expected_suffix"), [("u/ann", " (by /u/ann)"), ("", "")])
def test_default_user_agent_names_the_app_and_the_account(reddit, monkeypatch, capsys, username, expected_suffix):
    monkeypatch.setenv("praw_username", username)
    fetch_threads()
    assert reddit.requests[0][1]["User-Agent"].startswith(f"python:glimpse.app:1{expected_suffix} PRAW")
    assert ("set praw_username" in capsys.readouterr().err) == (not username)


@pytest.mark.parametrize(
    ("flags", "expected_message"),
    [(["--subreddit", "a/../b"], "not a subreddit"), (["--limit", "5000"], "from 1 to 1000")],
)
def test_invalid_flags_are_rejected(reddit, flags, expected_message):
    with pytest.raises(UserError, match=expected_message):
        fetch_threads(*flags)


def test_empty_subreddit_is_an_error(reddit):
    with pytest.raises(UserError, match="no posts"):
        fetch_threads(subreddits=["quiet"])
