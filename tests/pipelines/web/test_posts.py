import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.pipelines.web.helpers import assemble_conversations, extract_pairs, read_records


def make_json_ld(data, wrapper="{}"):
    text = json.dumps(data).replace("</", "<\\/")
    return f'<script type="application/ld+json">{wrapper.format(text)}</script>'


def make_question(name="Is it safe?", answer="Yes.", **properties):
    return {"@type": "Question", "name": name, "acceptedAnswer": {"@type": "Answer", "text": answer}, **properties}


def make_comment(author, text, *replies):
    return {"@type": "Comment", "author": {"name": author}, "text": text, "comment": list(replies)}


def make_thread(*replies, **properties):
    return make_json_ld(
        {**make_comment("ann", "It squeaks.", *replies), "@type": "DiscussionForumPosting", **properties}
    )


MICRODATA = """<link rel=canonical href="https://www.site.test/q/1">
<div itemscope itemtype="https://schema.org/QAPage">
<div itemprop=mainEntity itemscope itemtype="https://schema.org/Question">
  <h1 itemprop=name>Is it safe?</h1><div itemprop=text><p>It is <b>old</b>.</p></div>
  <p itemprop=author itemscope><span itemprop=name>Ann</span> 12 badges</p>
  <div itemprop="acceptedAnswer suggestedAnswer" itemscope itemtype="https://schema.org/Answer">
    <meta itemprop=upvoteCount content=7><div itemprop=text><p>Yes.</p><p>Go on.</p></div>
    <p itemprop=author itemscope><span itemprop=name>Bob</span></p></div>
  <div itemprop=suggestedAnswer itemscope><div itemprop=text>Run <pre>@echo off
  rm x</pre></div></div>
</div></div>"""


@pytest.mark.parametrize("wrapper", ["{}", "//<![CDATA[\n{}\n//]]>", "<!-- {} -->", "[{}];"])
def test_each_faq_question_pairs_with_its_own_answer(wrapper):
    page = make_json_ld(
        {"@type": "FAQPage", "mainEntity": [make_question(), make_question("Is it far?", "No.")]}, wrapper
    )
    assert extract_pairs("<script type='application/ld+json'>{broken</script>" + page) == [
        ("Is it safe?", "Yes."),
        ("Is it far?", "No."),
    ]


@pytest.mark.parametrize(
    "answer",
    ["Use List<T>\n\n& go.", "<p>Use <code>List&lt;T&gt;</code></p><p>&amp; go.</p>", "Use List&lt;T&gt;\n\n&amp; go."],
)
def test_answer_may_be_plain_text_or_html(answer):
    assert extract_pairs(make_json_ld(make_question(answer=answer))) == [("Is it safe?", "Use List<T>\n\n& go.")]


def test_graph_references_are_resolved():
    graph = [
        make_question(acceptedAnswer={"@id": "#a"}),
        {"@type": "Answer", "@id": "#a", "text": "&lt;p&gt;Quite.&lt;/p&gt;"},
    ]
    assert extract_pairs(make_json_ld({"@graph": graph})) == [("Is it safe?", "Quite.")]


def test_microdata_repeated_as_json_ld_is_read_once():
    [conversation] = assemble_conversations(read_records(make_json_ld(make_question()) + MICRODATA))
    assert [(turn.author, turn.text, turn.accepted) for turn in conversation.turns] == [
        ("Ann", "Is it safe? It is old.", None),
        ("Bob", "Yes.\n\nGo on.", True),
        (None, "Run\n\n```\n@echo off\n  rm x\n```", False),
    ]


@pytest.mark.parametrize(
    "page",
    [
        make_json_ld(make_question(dateCreated="1970-01-02T01:00:00+01:00")),
        MICRODATA.replace('Question">', 'Question"><time itemprop=datePublished datetime=1970-01-02>Friday</time>'),
    ],
    ids=["json_ld", "microdata"],
)
def test_post_has_its_creation_time(page):
    assert assemble_conversations(read_records(page))[0].turns[0].created_at == 86_400


def test_post_keeps_lists_and_exponents_and_loses_boilerplate():
    answer = "<ol start=2><li>Add 10<sup>6</sup><li>Stir<br>well<img class=emoji></ol><div class=signature>Bob</div>"
    assert extract_pairs(make_json_ld(make_question(answer=answer))) == [
        ("Is it safe?", "2. Add 10^6\n3. Stir\n  well")
    ]


def test_authors_are_credited_only_under_an_attribution_licence():
    licence = '<a rel=license href="https://creativecommons.org/licenses/by-sa/4.0/">CC</a>'
    unlicensed_turn, licensed_turn = (
        assemble_conversations(read_records(page))[0].turns[1] for page in (MICRODATA, MICRODATA + licence)
    )
    assert (unlicensed_turn.score, unlicensed_turn.link, unlicensed_turn.credit) == (
        7,
        "https://www.site.test/q/1",
        None,
    )
    assert (licensed_turn.licence, licensed_turn.credit) == ("CC BY-SA 4.0", "Bob")


@pytest.mark.parametrize(
    "page",
    [
        make_json_ld(make_question(eduQuestionType="Multiple choice")),
        make_json_ld(make_question(answer="It is a long story, " * 9 + "and it...")),
        make_thread(make_comment("bob", "[deleted]")),
        make_thread(make_comment("bob", "<p>Like this: <img src=a.png></p>")),
        make_thread(make_comment("bob", "Oil it."), text=None, headline="Page two of a thread"),
        "<meta name=rating content=adult>" + make_json_ld(make_question()),
        "<meta name=robots content='index, noai'>" + make_json_ld(make_question()),
    ],
)
def test_quizzes_previews_deleted_posts_and_restricted_pages_give_no_pairs(page):
    assert extract_pairs(page) == []


def test_opt_out_takes_precedence_over_an_adult_rating():
    adult_tag, opt_out_tag, body = (
        "<meta name=rating content=adult>",
        "<meta name=robots content=noai>",
        make_json_ld(make_question()),
    )
    for copies in (
        read_records(adult_tag + opt_out_tag + body),
        read_records(adult_tag + body) + read_records(opt_out_tag + body),
    ):
        assert [conversation.drop for conversation in assemble_conversations(copies)] == ["opted_out"]


def test_out_of_range_character_reference_is_not_decoded():
    answer = f"It is &#{'1' * 5000}; &amp; more."
    assert [response for _, response in extract_pairs(make_json_ld(make_question(answer=answer)))] == [
        answer.replace("&amp;", "&")
    ]


def test_nested_comment_pairs_with_its_parent():
    page = make_thread(
        make_comment("bob", "Oil it.", make_comment("ann", "With what?")),
        make_comment("cy", "Sell it."),
        headline="My door",
    )
    assert extract_pairs(page) == [
        ("My door. It squeaks.", "Oil it."),
        ("Oil it.", "With what?"),
        ("My door. It squeaks.", "Sell it."),
    ]


def test_flat_thread_pairs_only_replies_with_a_known_parent():
    page = make_thread(
        make_comment("bob", "Oil it."),
        make_comment("cy", "Sell it."),
        make_comment("ann", "<blockquote>Oil it.</blockquote>With what?"),
        make_comment("dee", "Me too."),
        make_comment("dee", "@cy To whom? Ask @bob_2."),
    )
    assert extract_pairs(page) == [
        ("It squeaks.", "Oil it."),
        ("It squeaks.", "Sell it."),
        ("Oil it.", "With what?"),
        ("Sell it.", "To whom? Ask <user>."),
    ]


@pytest.mark.parametrize(
    ("first_post", "expected"), [("It squeaks.", [("It squeaks.", "Oil it.")]), ("On page two.", [])]
)
def test_xenforo_posts_are_read_from_the_html(first_post, expected):
    post_template = (
        '<article data-author="{}"><article class="message-body"><div class="bbWrapper">{}</div></article></article>'
    )
    assert (
        extract_pairs(make_thread() + post_template.format("ann", first_post) + post_template.format("bob", "Oil it."))
        == expected
    )


JSON_KEYS = st.sampled_from(["@type", "@id", "name", "text", "author", "comment", "acceptedAnswer", "upvoteCount"])
JSON_LEAVES = st.sampled_from(
    [None, True, 3, 1.5, "", "#a", "Question", "DiscussionForumPosting", "<p>", "\ud83d", {"@id": "#a"}]
)
JSON_TREES = st.recursive(
    JSON_LEAVES, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(JSON_KEYS, inner), max_leaves=15
)


@given(JSON_TREES)
def test_malformed_items_do_not_affect_a_valid_question(tree):
    cyclic_item = {"@type": "DiscussionForumPosting", "@id": "#a", "comment": tree}
    page = make_json_ld([make_question(), cyclic_item, make_question("Odd?", tree, author=tree, suggestedAnswer=tree)])
    assert ("Is it safe?", "Yes.") in extract_pairs(page)
