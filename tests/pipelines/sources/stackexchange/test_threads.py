import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipelines.sources.stackexchange.comments import extract_comment_text, resolve_parents
from pipelines.sources.stackexchange.records import COMMENT, QUESTION, Message, Site
from pipelines.sources.stackexchange.source import StackExchange
from tests.pipelines.sources.reading import read_source
from tests.pipelines.sources.stackexchange.dumps import (
    HOST,
    make_answer,
    make_comment,
    make_question,
    make_row,
    write_site,
)

NAMES = {1: "Ann Lee", 2: "Bob", 3: "Cléo", 4: "Dev"}


@pytest.fixture
def read_site(tmp_path):
    def read_tables(posts, comments=(), names=None, **settings):
        return read_source(StackExchange(**settings), write_site(tmp_path / HOST, posts, comments, names))

    return read_tables


def test_titles_are_plain_text_and_bodies_are_html(read_site):
    body = "<p>Use <code>List&lt;T&gt;</code></p><p>Then run it.</p>"
    result = read_site([make_question(1, "What is <T> &amp; why", "<p>I <b>wonder</b>.</p>"), make_answer(2, 1, body)])
    assert result.pairs == [("What is <T> &amp; why. I wonder.", "Use List<T>\n\nThen run it.")]


def test_repeated_title_and_duplicate_banner_are_removed(read_site):
    banner = "<blockquote>\n<p><strong>Possible Duplicate:</strong><br><a href='x'>Other</a></p>\n</blockquote>"
    assert read_site([make_question(1, "Why?", banner + "<p>Why? Tell me.</p>")]).texts == ["Why? Tell me."]


def test_only_quotations_of_the_question_are_removed(read_site):
    body = "<blockquote><p>is it SAFE</p></blockquote><p>The label says:</p><blockquote>Keep cool.</blockquote>"
    result = read_site([make_question(1, "Old tea", "<p>Is it <b>safe</b>?</p>"), make_answer(2, 1, body)])
    assert result.pairs == [("Old tea. Is it safe?", "The label says:\n\nKeep cool.")]


def test_wikis_deleted_rows_and_fake_posts_are_dropped(read_site):
    result = read_site(
        [
            make_question(1, "Real?"),
            make_answer(2, 1, "Regretted.", DeletionDate="2020-01-01"),
            make_row(Id=3, PostTypeId=5, Body="A tag wiki."),
            make_question(1000000001, "Planted?"),
            make_answer(1000000010, 1000000001, "Planted."),
        ],
        [make_comment(1, 2, "Under the deleted answer.", 3)],
    )
    assert result.pairs == []
    assert result.skipped == {"not_a_question_or_answer": 1, "planted": 2}
    assert [(turn.drop, turn.text) for turn in result.turns if turn.id == "a2"] == [("deleted", "")]


@pytest.mark.parametrize(
    ("settings", "responses"),
    [
        ({"code_blocks": "drop"}, ["Run\n\n```\nls\n```\n\nnow."]),
        ({"code_blocks": "remove"}, ["Run\n\nnow.", "Try\n\nthen."]),
        ({}, ["Run\n\n```\nls\n```\n\nnow.", "Try\n\n```\na\nb\n```\n\nthen."]),
    ],
)
def test_code_block_modes(read_site, settings, responses):
    posts = [
        make_question(1, "How?"),
        make_answer(2, 1, "Run<pre><code>ls\n</code></pre>now."),
        make_answer(3, 1, 'Try<pre class="lang-c"><code>a\nb\n</code></pre>then.'),
    ]
    assert [response for _, response in read_site(posts, **settings).pairs] == responses


def test_score_thresholds(read_site):
    posts = [make_question(1, "Good?", Score=5), make_answer(2, 1, "Yes.", Score=3), make_answer(3, 1, "No.", Score=-1)]
    assert read_site(posts).pairs == [("Good?", "Yes.")]
    assert len(read_site(posts, min_answer_score=-1).pairs) == 2
    assert read_site(posts, min_question_score=6).pairs == []


@pytest.mark.parametrize(
    ("attributes", "licence"),
    [
        ({"CreationDate": "2011-04-07T23:59:59.000"}, "CC BY-SA 2.5"),
        ({"CreationDate": "2011-04-08T00:00:00.000"}, "CC BY-SA 3.0"),
        ({"CreationDate": "2018-05-01T23:59:59.000"}, "CC BY-SA 3.0"),
        ({"CreationDate": "2018-05-02T00:00:00.000"}, "CC BY-SA 4.0"),
        ({"CreationDate": "2009-01-01T00:00:00.000", "ContentLicense": "CC BY-SA 4.0"}, "CC BY-SA 4.0"),
    ],
)
def test_license_link_and_credit_without_an_owner(read_site, attributes, licence):
    (turn,) = read_site([make_answer(2, 1, "Yes.", user_id=None, OwnerDisplayName="Gone", **attributes)]).turns
    assert (turn.licence, turn.link, turn.credit) == (licence, f"https://{HOST}/a/2", "Gone")


@pytest.mark.parametrize(
    ("user_texts", "names", "parents"),
    [
        ([(2, "A"), (3, "B"), (1, "@bob C"), (2, "D, @AnnL"), (4, "@Cléo: E")], NAMES, ["q1", "q1", "c1", "c3", "c2"]),
        ([(2, "A"), (1, "B"), (2, "C"), (2, "D")], NAMES, ["q1", "c1", "c2", None]),
        ([(2, "A"), (3, "B"), (1, "To whom?")], NAMES, ["q1", "q1", None]),
        ([(2, "Yes, A"), (3, "Yes, B")], NAMES, ["q1", None]),
        ([(1, "A note on my own post")], NAMES, [None]),
        ([(2, "@Ann A")], NAMES, ["q1"]),
        ([(2, "A"), (1, "@Zed B")], NAMES, ["q1", None]),
        ([(2, "A"), (1, "@Bob B"), (3, "C"), (1, "@Bob D")], None, ["q1", "c1", "q1", None]),
        ([(2, "Use `@Override`, or write to a@b.test")], NAMES, ["q1"]),
    ],
    ids=[
        "names",
        "two-users",
        "ambiguous",
        "reply-opening",
        "own-post",
        "owner",
        "deleted-comment",
        "no-users-table",
        "not-a-name",
    ],
)
def test_comment_parent_resolution(read_site, user_texts, names, parents):
    comments = [make_comment(row_id, 1, text, user) for row_id, (user, text) in enumerate(user_texts, 1)]
    assert [turn.parent_id for turn in read_site([make_question(1, "Q?")], comments, names).turns[1:]] == parents


@pytest.mark.parametrize(
    ("markdown", "text"),
    [
        ("@Bob: **yes**, [see](http://x.test) `List<T>`", "yes, see List<T>"),
        ("@Ann Lee - so is Map<K, V>", "so is Map<K, V>"),
        ("@a.b @Cléo, .NET has it", ".NET has it"),
        ("@Bob -1 for that", "-1 for that"),
        ("Please [edit] in [tag:green-tea] and a[0]", "Please edit in green-tea and a[0]"),
        ("Thanks @Bob for that. You are right, @Cléo. @Dev see `x @y`", "Thanks for that. You are right. see x @y"),
        (
            r"Take $\{a_1\}^*$, $ f^*\,g_* $ and $$[a,b](x) \\ <c>$$",
            r"Take $\{a_1\}^*$, $ f^*\,g_* $ and $$[a,b](x) \\ <c>$$",
        ),
        (r"\begin{align}a_* \\ b_*\end{align} is *so*", r"\begin{align}a_* \\ b_*\end{align} is so"),
        ("Pay $5 *or* $10 for `$a` **and** `$b`", "Pay $5 or $10 for $a and $b"),
        ("> 5 is too many", "> 5 is too many"),
        ("1. Boil. 2 * 3 * 4 snake_case_name", "1. Boil. 2 * 3 * 4 snake_case_name"),
    ],
)
def test_comments_are_inline_markdown(markdown, text):
    assert extract_comment_text(markdown, "Ann Lee") == text


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("Possible duplicate of [Tea](http://x.test)", "moderator"),
        ("Posible duplicado de [Té [verde]](https://es.stackoverflow.com/questions/7/te)", "moderator"),
        ("Melhore o texto. - [Da revisão](/review/first-posts/9)", "moderator"),
        ("[チャットで続けましょう](https://chat.stackexchange.com/rooms/3/x)。", "moderator"),
        ("+1, a fine pot.", "site_talk"),
        ("Why the downvote?", "site_talk"),
        ("I have updated my answer.", "site_talk"),
        ("This is off-topic here.", "site_talk"),
        ("Could you add that to the question?", "site_talk"),
        ("I removed the [tag:oolong] tag.", "site_talk"),
        ("As @Zed says, warm the pot.", "names_someone"),
        ("It is bad, according to [this](https://x.test).", "lost_link"),
        ("Edit the config file, then close the lid.", None),
        ("Thanks for the answer. Is n+1 enough, or -10?", None),
        ("Use `@Override` with @types/node.", None),
        ("The advice in [Tea](https://tea.stackexchange.com/q/1) is to warm the pot.", None),
    ],
)
def test_comment_drop_reasons(read_site, text, reason):
    assert read_site([make_question(1, "Q?")], [make_comment(1, 1, text, 2)]).turns[1].drop == reason


def test_community_bot_is_flagged(read_site):
    assert read_site([make_question(1, "Q?")], [make_comment(1, 1, "Hm.", -1)]).turns[1].drop == "bot"


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("Like so: <img src='a.png'>", "lost_picture"),
        ("Warm the pot. " * 20 + "See the diagram. <img src='a.png'>", "lost_picture"),
        ("Warm the pot. " * 20 + "<img src='a.png'>", None),
        ("See <a href='https://x.test'>here</a>.", "lost_link"),
        ("Warm the pot. " * 20 + "More <a href='https://x.test'>here</a>.", None),
        ("The other answer is right, but stir.", "lost_context"),
        ("Unlike @Bob, I stir.", "names_someone"),
        ("Add <code>@Override</code>:<pre>@Test</pre>", None),
    ],
)
def test_answer_that_depends_on_missing_context_is_dropped(read_site, body, reason):
    turn = read_site([make_question(1, "Q?"), make_answer(2, 1, body)]).turns[1]
    assert turn.drop == reason
    assert "\ufffc" not in turn.text


def test_replies_below_a_dropped_comment_are_not_paired(read_site):
    user_texts = [(2, "Why the downvote?"), (1, "It was not me."), (2, "Who then?"), (3, "Is it green tea?")]
    comments = [make_comment(row_id, 1, text, user) for row_id, (user, text) in enumerate(user_texts, 1)]
    assert read_site([make_question(1, "Q?")], comments).pairs == [("Q?", "Is it green tea?")]


def test_accepted_answer_is_flagged(read_site):
    posts = [
        make_question(1, "Q?", AcceptedAnswerId=3),
        make_answer(2, 1, "A"),
        make_answer(3, 1, "B"),
        make_answer(4, 9, "C"),
    ]
    assert [turn.accepted for turn in read_site(posts).turns] == [None, False, True, None]


def test_oversized_post_is_reported_as_broken(read_site):
    (broken,) = read_site([make_question(1, "Deep?", "<div>" * 40_000)]).broken
    assert (broken.line, broken.why) == (3, "a post is longer than 150,000 characters")


def test_no_comments_skips_comments(read_site):
    result = read_site([make_question(1, "Q?")], [make_comment(1, 1, "Hm.", 2)], no_comments=True)
    assert (result.texts, result.skipped) == (["Q?"], {"comment": 1})


def test_overlapping_dumps_do_not_change_comment_parents(tmp_path):
    for year in ("2023", "2024"):
        write_site(
            tmp_path / year / HOST, [make_question(1, "Q?")], [make_comment(1, 1, "A", 2), make_comment(2, 1, "B", 1)]
        )
    assert read_source(StackExchange(), tmp_path).pairs == [("Q?", "A"), ("A", "B")]


@given(st.lists(st.tuples(st.integers(1, 4), st.sampled_from(["Hm", "@Bob hm", "@ann hm", "@Zed hm"]))), st.booleans())
def test_comment_parent_is_earlier_and_by_another_user(user_texts, has_names):
    def make_message(kind, row_id, user, body):
        name = NAMES[user] if has_names else None
        return Message("", Site(HOST, True), kind, row_id, 0, "", body, 0, str(user), name, "")

    comments = [make_message(COMMENT, row_id, user, text) for row_id, (user, text) in enumerate(user_texts, 1)]
    for reply, parent in zip(comments, resolve_parents(make_message(QUESTION, 0, 1, ""), comments), strict=True):
        assert parent is None or (parent.id < reply.id and parent.user_id != reply.user_id)


def test_integer_overflow_invalidates_only_its_row(read_site):
    result = read_site([make_question(1, "Q?"), make_answer(2, 1, "A", Score=2**64)])
    assert (result.texts, len(result.broken)) == (["Q?"], 1)
