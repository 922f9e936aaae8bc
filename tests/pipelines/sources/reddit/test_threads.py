import datetime
import gzip
import itertools

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipelines.sources.kernels import match_pattern
from pipelines.sources.reddit.text import CONVERSION_PREFILTER, convert_body_to_text
from tests.pipelines.sources.reddit.dumps import (
    THREAD,
    THREAD_PAIRS,
    TIMESTAMP_2015,
    TIMESTAMP_2024,
    build_turns,
    encode_json_lines,
    make_comment,
    make_comment_chain,
    make_post,
    mine_files,
    mine_rows,
    read_messages,
    write_dump,
)
from tests.pipelines.sources.reddit.test_formats import encode_csv


def build_turn(row):
    """Returns the turn of a post, or of a comment on a default post."""
    return build_turns([row, THREAD[0]] if "body" in row else [row])[0]


def test_threads_are_joined_across_files_in_any_order(tmp_path):
    write_dump(tmp_path / "RC_2015-04", [THREAD[3], make_comment("z", "gone", "And where is my parent?")])
    write_dump(tmp_path / "RC_2015-05", [THREAD[2], THREAD[1]])
    write_dump(tmp_path / "RS_2015-03", THREAD[:1])
    result = mine_files(tmp_path, tmp_path)
    assert result.pairs == THREAD_PAIRS
    assert result.report.dropped == {"missing_parent": 1, "starts_conversation": 1}
    assert result.report.notes == {}
    assert result.get_row("Then give the dough another hour in the café.") == {
        "prompt": 'It says "best before May", and I bought it last week.',
        "response": "Then give the dough another hour in the café.",
        "history": ["Why is my bread so dense? I followed the recipe.", THREAD[1]["body"]],
        "split": "train",
        "source": "reddit",
        "conversation_id": "p",
        "response_id": "c",
        "community": "Baking",
        "score": 1,
        "link": None,
        "licence": None,
        "credit": None,
        "speakers": ["speaker_1", "speaker_2", "speaker_3", "speaker_4"],
        "accepted": None,
        "system": None,
        "prompt_id": "b",
        "created_at": datetime.datetime(2015, 4, 25, 22, 13, 20, tzinfo=datetime.UTC),
        "rejected": None,
    }


def test_field_types_of_all_dump_years_are_parsed(tmp_path):
    rows = [
        make_post("2s", "Which flour is the best for pizza?", created_utc="1430000000"),
        make_comment("jy3fzut", None, "Strong white flour.", "2s", score=None, created_utc=1.43e9, parent_id=100),
        make_comment("b", None, "I agree with that.", "2s", score="1,200", parent_id=43420499525),
        make_comment("2s", "b", "My id is the same as the post's.", "2s", score=1e300),
    ]
    result = mine_rows(tmp_path, rows)
    assert {row["response"]: (row["prompt"], row["score"]) for row in result.rows} == {
        "Strong white flour.": ("Which flour is the best for pizza?", None),
        "I agree with that.": ("Strong white flour.", 1200),
        "My id is the same as the post's.": ("I agree with that.", None),
    }


def test_no_pair_spans_deleted_comment(tmp_path):
    result = mine_rows(
        tmp_path, make_comment_chain("This is the first.", "[deleted]", "This is the third.", "This is the fourth.")
    )
    assert [(row["history"], row["prompt"], row["response"]) for row in result.rows] == [
        ([], "This is the third.", "This is the fourth.")
    ]


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"body": "[deleted]"}, "deleted"),
        ({"body": "[removed]"}, "removed"),
        ({"body": "\\[removed\\]"}, "removed"),
        ({"body": "[ Removed by Reddit ]"}, "removed"),
        (
            {"body": "spoon cloud\n\n*This post was mass deleted and anonymized with [Redact](https://x.test)*"},
            "deleted",
        ),
        ({"body": "oat lamp ` this message was mass deleted/edited with redact.dev `"}, "deleted"),
        ({"body": "*Overwritten via Shreddit*"}, "deleted"),
        ({"body": "Purged using [r/PowerDeleteSuite](https://x.test)"}, "deleted"),
        ({"body": "This comment has been overwritten by an open source script to protect my privacy."}, "deleted"),
        ({"body": "Comment removed in protest of the API changes. See you elsewhere."}, "deleted"),
        ({"body": "I have deleted my comments because of Reddit's new rules."}, "deleted"),
        ({"body": "[deleted] ^^^0.1234 [^What ^is ^this?](https://x.test)"}, "deleted"),
        ({"body": "oat lamp river", "edited": TIMESTAMP_2024}, "rewritten"),
        ({"body": ">" * 200_000}, "oversized"),
        ({"body": "Why is this downvoted?"}, "site_talk"),
        ({"body": "It is <i>very</i> hot."}, "leftover_html"),
        ({"body": "Not according to [this](https://x.test)."}, "lost_link"),
        ({"body": "Mine: https://preview.redd.it/a.png?width=4"}, "lost_picture"),
        ({"body": "Write `<i>hot</i>` for that."}, None),
        ({"body": "I voted for the mayor."}, None),
        ({"body": "My post was removed by the mods. Is Redact safe to use?"}, None),
        ({"body": "The old logs are deleted with a script."}, None),
        ({"body": "The file was deleted by a cleanup script."}, None),
        ({"body": "They walked out in protest."}, None),
        ({"edited": TIMESTAMP_2015 + 3_600}, None),
        ({"edited": True}, None),
        ({"_meta": {"was_deleted_later": True}}, "deleted_later"),
        ({"distinguished": "moderator"}, "moderator"),
        ({"author": "AutoModerator"}, "moderator"),
        ({"author": "Baking-ModTeam"}, "moderator"),
        ({"author": "OvenTimerBot"}, "bot"),
        ({"author": "oven_bot2"}, "bot"),
        ({"body": "That is 200 C.\n\n^(I am a bot)"}, "bot"),
        ({"body": "RemindMe! 2 days"}, "bot"),
        ({"author": "Talbot"}, None),
        ({"author": "TALBOT"}, None),
        ({"author": "SleepyRobot"}, None),
        ({"author": "not_a_bot"}, None),
        ({"author": "[deleted]"}, None),
        ({"body": "Do you think I am a bot"}, None),
        ({"body": "[deleted] is all that it says."}, None),
        ({"_meta": {"is_edited": True}, "distinguished": "special"}, None),
    ],
)
def test_comment_drop_reason(fields, reason):
    assert build_turn(make_comment("a", None, "Try a hotter oven.") | fields).drop == reason


def test_deleted_post_loses_its_title():
    assert build_turn(make_post("p", "My secret", "[deleted]")).text == ""
    assert build_turn(make_post("p", "My secret", removed_by_category="moderator")).drop == "removed"


def test_csv_preserves_adult_and_deletion_flags():
    rows = [
        make_post("p", "One", over_18=True),
        make_post("q", "Two"),
        make_comment("a", None, "Hi", _meta={"was_deleted_later": True}),
    ]
    assert [(message.is_adult, message.drop) for message in read_messages("a.csv", encode_csv(rows))] == [
        (False, "deleted_later"),
        (True, None),
        (False, None),
    ]


def test_adult_thread_is_dropped_by_default(tmp_path):
    rows = [
        *THREAD,
        make_post("x", "Is this one for adults?", over_18=True),
        make_comment("y", None, "It certainly is.", "x"),
    ]
    result = mine_rows(tmp_path, rows)
    assert (result.pairs, result.report.dropped["adult"]) == (THREAD_PAIRS, 2)
    assert len(mine_rows(tmp_path, rows, "--keep", "adult").rows) == 4


def test_comments_without_submissions_are_paired_with_warning(tmp_path, capsys):
    result = mine_rows(tmp_path, THREAD[1:])
    assert len(result.rows) == 2
    assert result.report.notes == {"adult_unchecked": 1}
    assert "1 thread(s) could not be checked for adult content" in capsys.readouterr().err


def test_subreddit_allow_and_block_lists(tmp_path):
    rows = THREAD + [
        row | {"subreddit": "u_opal"}
        for row in make_comment_chain("Is a page like mine your own?", "It is.", thread="q")
    ]
    assert mine_rows(tmp_path, rows, "--subreddits", "r/baking").pairs == THREAD_PAIRS
    result = mine_rows(tmp_path, rows, "--block_subreddits", "BAKING")
    assert result.report.dropped["blocked_subreddit"] == 4
    assert result.get_row("It is.")["community"] is None


def test_escaped_and_raw_dumps_give_same_text():
    escaped_body = "&gt; so dense\n\n**Yes** &amp; [see](http://x.test/a_(b))&amp;#x200B;"
    raw = "> so dense\n\n**Yes** & [see](http://x.test/a_(b))&#x200B;"
    rows = [
        THREAD[0],
        make_comment("a", None, escaped_body),
        make_comment("b", None, raw, created_utc=TIMESTAMP_2024),
        make_comment("c", None, raw),
    ]
    assert [turn.text for turn in build_turns(rows)[:3]] == ["Yes & see\u200b"] * 3


@pytest.mark.parametrize(
    ("fields", "text"),
    [
        ({}, "Type <"),
        ({"created_utc": TIMESTAMP_2024}, "Type &lt;"),
        ({"created_utc": TIMESTAMP_2024 * 1000}, "Type &lt;"),
        ({"created_utc": "2024-03-09 16:00:00 UTC"}, "Type &lt;"),
        ({"_meta": {"html_escaped": False}}, "Type &lt;"),
    ],
)
def test_only_older_dumps_are_unescaped(fields, text):
    assert build_turn(make_comment("a", None, "Type `&lt;`", **fields)).text == text


@pytest.mark.parametrize(
    ("body", "text"),
    [
        (">!He was the baker!< all along", "He was the baker all along"),
        ("Fine ^(I suppose) ^^really, 2^10", "Fine I suppose really, 2^10"),
        ("Look\n\nhttps://preview.redd.it/a.png?width=4", "Look"),
        ("x\\\\_x", "x_x"),
        ("Try `grep ^a \\\\*`\n\n    b = a ^c", "Try grep ^a \\\\*\n\n```\nb = a ^c\n```"),
        ("@wren: Use rye.\n\nEDIT: fixed a typo", "Use rye."),
        ("Use rye.\n\nEdit: or spelt.", "Use rye.\n\nEdit: or spelt."),
        ("Use rye. Edit the recipe for clarity.", "Use rye. Edit the recipe for clarity."),
    ],
)
def test_reddit_markdown_extensions(body, text):
    assert build_turn(make_comment("a", None, body, created_utc=TIMESTAMP_2024)).text.strip() == text


def test_title_is_plain_text_and_precedes_selftext():
    assert build_turn(make_post("p", "*Salt* &amp; time", "**Why?**")).text == "*Salt* & time. Why?"


def test_wide_deep_and_cyclic_threads_terminate(tmp_path):
    wide_thread = [
        make_post("w", "Who is here today?"),
        *(make_comment(f"w{index}", None, "I am here.", "w") for index in range(10_000)),
    ]
    deep_thread = make_comment_chain(*(f"And then there were {index}." for index in range(5_001)), thread="d")
    cycle = [
        make_comment("x", "y", "After you."),
        make_comment("y", "x", "No, after you."),
        make_comment("z", "z", "After me."),
    ]
    # Compressed, the dump is too small to start worker processes.
    (path := tmp_path / "RC.gz").write_bytes(gzip.compress(encode_json_lines(wide_thread + deep_thread + cycle)))
    report = mine_files(tmp_path, path).report
    assert report.kept == 15_000
    assert report.dropped == {"cycle": 3, "missing_parent": 1, "starts_conversation": 1}


def read_pairs(*rows, **settings):
    turns = build_turns(rows, **settings)
    responses = [turn for turn in turns if turn.parent >= 0 and not (turn.drop or turn.prompt_only)]
    return sorted((turns[turn.parent].text, turn.text) for turn in responses if not turns[turn.parent].drop)


def test_null_parent_id_refers_to_post():
    assert read_pairs(make_post("p", "Rye?"), make_comment("a", None, "Yes.", parent_id=None)) == [("Rye?", "Yes.")]


@pytest.mark.parametrize(
    ("fields", "prompts"),
    [
        ({"selftext": "Be honest.\n\n[Umfrage anzeigen](https://www.reddit.com/poll/p)"}, ["Rye? Be honest."]),
        ({"selftext": "Dies geht hier nicht. [Hier](https://sh.reddit.com/r/Baking/comments/p)"}, ["Rye?"]),
        ({"is_self": False, "crosspost_parent_list": [{"selftext": "It sank.", "is_self": True}]}, ["Rye? It sank."]),
        ({"crosspost_parent_list": [{"selftext": "[deleted]"}]}, ["Rye?"]),
        ({"crosspost_parent_list": [{"selftext": "It sank.", "removed_by_category": "moderator"}]}, ["Rye?"]),
        ({"crosspost_parent_list": [{"selftext": "", "is_self": False}]}, []),
        ({"is_self": "False"}, []),
        ({"selftext": "https://x.test/loaf"}, []),
        ({"is_self": False, "selftext": "It sank. " * 20 + "Why?"}, ["Rye? " + "It sank. " * 20 + "Why?"]),
    ],
)
def test_post_prompt_excludes_boilerplate_and_bare_links(fields, prompts):
    assert [
        prompt for prompt, _ in read_pairs(make_post("p", "Rye?") | fields, make_comment("a", None, "Yes."))
    ] == prompts


def test_crosspost_inherits_adult_flag():
    (message,) = read_messages(
        "dump", encode_json_lines([make_post("p", "Look", crosspost_parent_list=[{"over_18": True}])])
    )
    assert message.is_adult


def test_reply_about_missing_post_is_prompt_only():
    comments = make_comment_chain("This looks burnt.", "Rye always gets dark.", "Even at low heat?")
    assert read_pairs(*comments) == [("Rye always gets dark.", "Even at low heat?")]
    assert read_pairs(make_post("p", "My loaf", is_self=False), *comments) == read_pairs(*comments)
    assert len(read_pairs(make_post("p", "My loaf is black"), *comments)) == 3
    assert read_pairs(*make_comment_chain("Rye needs a starter.", "Did you read the article?")) == []


@pytest.mark.parametrize(
    ("body", "text"),
    [
        ("> a *fresh* packet\n\nI did.", "I did."),
        ("> I followed the recipe\n\nSo did I.", "So did I."),
        ("> Knead for ten minutes\n\nis the usual advice.", "“Knead for ten minutes”\n\nis the usual advice."),
        ("> give the dough another hour\n\nNo.", "“give the dough another hour”\n\nNo."),
    ],
    ids=["grandparent", "post", "elsewhere", "sibling"],
)
def test_only_quotations_of_ancestors_are_removed(body, text):
    assert text in dict(map(reversed, read_pairs(*THREAD, make_comment("d", "b", body))))


def test_deleted_account_has_no_author():
    assert build_turn(make_comment("a", None, "Hi", author="[deleted]")).author is None


def test_need_post_drops_first_exchange_without_post():
    assert [len(read_pairs(*THREAD[1:], need_post=need_post)) for need_post in (False, True)] == [2, 1]


@pytest.mark.parametrize(
    "value",
    [
        TIMESTAMP_2024,
        1.71e9,
        "1710000000",
        1_710_000_000_000,
        "2024-03-09 16:00:00 UTC",
        "45360.666667",
        "45360,666667",
    ],
)
def test_creation_time_is_parsed_beside_other_types(value):
    rows = [make_comment("a", None, "Hi", created_utc=value), make_comment("b", None, "Hi", created_utc=None)]
    assert [turn.created_at for turn in build_turns(rows)] == [TIMESTAMP_2024, None]


FRAGMENTS = [
    *"*_`[]()<>#~&;|-+=:^@\\ \n\t.!",
    *(
        "\n\n",
        "\r",
        "1",
        "word ",
        "é",
        "amp",
        "Edit: typo",
        " edit: typo",
        "https://i.redd.it/a",
        "This post contains content not supported on old Reddit",
    ),
]


@given(st.lists(st.lists(st.sampled_from(FRAGMENTS), max_size=6).map("".join), min_size=30, max_size=30))
def test_conversion_prefilter_has_no_false_negatives(bodies):
    skipped_bodies = itertools.compress(bodies, ~match_pattern(pa.array(bodies), CONVERSION_PREFILTER))
    assert [body for body in skipped_bodies if convert_body_to_text(body) != body] == []
