import html
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipelines.sources.web import layout, speakers, stage_directions, transcript
from tests.pipelines.web.helpers import (
    DIALOGUE,
    DIALOGUE_PAIRS,
    assemble_conversations,
    extract_pairs,
    make_interview,
    make_paragraphs,
    read_records,
)

LAYOUTS = [
    "<p>{}: {}</p>",
    "<p><b>{}:</b> {}</p>",
    "<p><strong>{}</strong>:&nbsp;{}",
    "<p><b>{}.</b> {}</p>",
    "<p><span style='font-weight: 700'>{}</span> — {}</p>",
    "<p><i>{}: {}</i></p>",
    "{}: {}<br>",
    "<div><p>{}: {}</p></div>",
    "<p>{}:<br>{}</p>",
    "<p>[00:01:02] {}: {}</p>",
    "<p>{} (01:02):<br>{}</p>",
    "<p>{} 1:02<br>{}</p>",
    "<b>{}</b><blockquote>{}<br></blockquote>",
    "<dl><dt>{}</dt><dd>{}</dd></dl>",
    "<table><tr><td class=who>{}:</td><td>{}</td></tr></table>",
    "<pre>{}: {}\n</pre>",
]


@pytest.mark.parametrize("template", LAYOUTS)
def test_labels_are_parsed_in_every_layout(template):
    assert extract_pairs(make_interview(template)) == DIALOGUE_PAIRS


@pytest.mark.parametrize(
    ("template", "names"),
    [
        ("<p>{}. {}</p>", ["ANN", "MR. BOLT", "ANN", "MR. BOLT"]),
        ("<p>{}.<br>{}</p>", ["ANN", "BOB", "ANN", "BOB"]),
        ("<p>{}: {}</p>", ["ANN LEE, HOST", "BOB RAY, BYLINE", "LEE", "RAY"]),
        ("<p>{}: {}</p>", ["The Gazette", "Thomas Malone", "The Gazette", "Mr Malone"]),
        ("<p>{}: {}</p>", ["Élise de la Tour", "Dr. Jo van Dyke", "ÉT", "Jo"]),
        ("<p>{}: {}</p>", ["Speaker 1", "Speaker 2", "Speaker 1", "Speaker 2"]),
        ("<p>{}: {}</p>", ["Mr Hale", "Mrs Hale", "Mr Hale", "Mrs Hale"]),
    ],
)
def test_labels_are_parsed_for_every_name_format(template, names):
    assert extract_pairs(make_interview(template, names)) == DIALOGUE_PAIRS


def test_alias_resolves_only_if_unambiguous():
    assert speakers.resolve_aliases(["thomas malone", "ann", "mr malone", "tm"])["tm"] == "thomas malone"
    assert speakers.resolve_aliases(["jo hale", "al hale", "hale"])["hale"] == "hale"
    assert speakers.resolve_aliases(["lady capulet", "capulet", "lady capulet"])["capulet"] == "capulet"


def test_consecutive_paragraphs_of_one_speaker_are_merged():
    page = make_paragraphs("Ann: Why?", "Thomas Malone: For two reasons.", "One rule: run.", "Mr Malone: And hide.")
    page += "<figure>A photo.</figure><div class=ad>Buy boots.</div><ul><li>Far</li></ul>"
    page += make_paragraphs("Ann: Is that all?", "Mr Malone: Yes.", "For now.", "<i>Ann Lee is a reporter.</i>")
    answer = "For two reasons.\n\nOne rule: run.\nAnd hide.\nFar"
    assert extract_pairs(page) == [("Why?", answer), (answer, "Is that all?"), ("Is that all?", "Yes.\n\nFor now.")]


@pytest.mark.parametrize(
    "trailing_html",
    [
        "<p>Bob Ray's book is out in May.</p>",
        "<p>This interview has been edited.</p>",
        "<h2>More stories</h2><p>Boots are back.</p>",
        "<footer>Visit us.</footer>",
        "<h3>Bob: I never liked it</h3>",
        "<p>Bob: Why I left town</p>",
        "<p>Image credit: Jo Hale.</p>",
    ],
)
def test_trailing_page_content_is_excluded_from_the_last_turn(trailing_html):
    assert (
        extract_pairs(make_paragraphs("Written by: Jo Hale", "We met at noon.") + make_interview() + trailing_html)
        == DIALOGUE_PAIRS
    )


@pytest.mark.parametrize(
    "page",
    [
        make_interview(names=["Q", "A", "Q", "A"]),
        make_interview("<p>{}. {}</p>", ["Q", "A", "Q", "A"]),
        make_interview(names=["Question 1", "Answer 1", "Question 2", "Answer 2"]),
        make_paragraphs(f"<b>{DIALOGUE[0]}</b>", f"Bob: {DIALOGUE[1]}", f"<b>{DIALOGUE[2]}</b>", f"Bob: {DIALOGUE[3]}"),
        make_paragraphs(DIALOGUE[0], f"Bob: {DIALOGUE[1]}", DIALOGUE[2], f"Bob: {DIALOGUE[3]}"),
    ],
)
def test_next_question_of_a_questionnaire_is_not_a_reply(page):
    assert extract_pairs(page) == [DIALOGUE_PAIRS[0], DIALOGUE_PAIRS[2]]


@pytest.mark.parametrize("gesture", ["(She sits down.)", "[Laughter]", "<i>He nods.</i>"])
def test_stage_directions_are_removed(gesture):
    page = make_paragraphs("ANN (softly): Who is it?", gesture, "BOB: [Turning] Only me (laughs), I think. (He bows.)")
    page += make_paragraphs("ANN: Again?", "BOB: Again.")
    assert extract_pairs(page) == [
        ("Who is it?", "Only me, I think."),
        ("Only me, I think.", "Again?"),
        ("Again?", "Again."),
    ]


def test_parenthetical_speech_is_kept_in_an_interview():
    text = "Most towns (and all ports) told [the mayor] so. (I was there.)"
    [utterance] = stage_directions.extract_utterances(text, is_script=False)
    assert utterance.text == "Most towns (and all ports) told the mayor so. (I was there.)"


@pytest.mark.parametrize(
    "scene_break",
    ["<h3>SCENE II</h3>", "<hr>", "<p>[Scene: a shop]</p>", "<p><i>Exit BOB</i></p>", "<p>Commercial Break</p>"],
)
def test_no_pair_spans_a_scene_change(scene_break):
    assert extract_pairs(make_interview() + scene_break + make_paragraphs("Ann: Tea?", "Bob: Please.")) == [
        *DIALOGUE_PAIRS,
        ("Tea?", "Please."),
    ]


@pytest.mark.parametrize("direction", ["[Aside]", "(entering)", "(to Carl)"])
def test_speech_not_addressed_to_the_previous_speaker_is_not_a_reply(direction):
    assert extract_pairs(make_interview() + make_paragraphs(f"Ann: {direction} What a day.")) == DIALOGUE_PAIRS


@pytest.mark.parametrize(
    "names",
    [
        ("Pros", "Cons"),
        ("Image credit", "Photo Credit"),
        ("Pingback", "Trackback"),
        ("Warning", "Note"),
        ("Step 1", "Step 2"),
        ("Ann", "Ann"),
    ],
)
def test_recurring_labels_that_are_not_two_speakers_give_no_pairs(names):
    assert extract_pairs(make_interview("<p><b>{}:</b> {}</p>", names * 2)) == []


@pytest.mark.parametrize(
    "lines",
    [
        ["F: FnOnce() -> T,", "T: Send + ?Sized,", "F: Copy,", "T: Clone;"],
        ["Nose: Smoke and pears.", "Palate: I found it oily.", "Nose: Hay.", "Palate: Salt, then oak."],
        [f"{label}: Worth it at {n}?" for n in range(3) for label in ("Flights", "Hotels", "Food")],
        [f"{label}: what about track {n}? live" for n in range(3) for label in ("Artist", "Album")],
        [f"<b>{name}</b><br>May {n}, 2020<br>Did you try it {n} times?" for n, name in enumerate(["Ann", "Bob"] * 3)],
    ],
)
def test_unknown_field_labels_without_dialogue_give_no_pairs(lines):
    assert extract_pairs(make_paragraphs(*lines)) == []


def test_third_party_remark_is_not_a_reply_in_multi_party_dialogue():
    multi_party_scene = make_paragraphs(
        "Cy: What a nice hat.", "Di: Who has the key?", "Cy: I do.", "Opening credits roll.", "Di: Good."
    )
    page = (
        make_interview()
        + multi_party_scene
        + "<hr>"
        + "".join(make_paragraphs(f"Ann: {n}?", f"Bob: {n}.") for n in range(3))
    )
    assert extract_pairs(page)[:6] == [
        *DIALOGUE_PAIRS,
        ("What a nice hat.", "Who has the key?"),
        ("Who has the key?", "I do."),
        ("0?", "0."),
    ]


def extract_scene_pairs(*lines):
    """Returns the pairs from `lines`, embedded as one scene in a script with four speakers."""
    other_scenes = "".join(f"<hr><p>{name}: Is it act {n}?" for n, name in enumerate(["Ann", "Bob", "Cy", "Di"] * 2))
    all_pairs = extract_pairs(make_interview() + "<hr>" + make_paragraphs(*lines) + other_scenes)
    assert all_pairs[:3] == DIALOGUE_PAIRS
    return all_pairs[3:]


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        (["Ann: Where is the key, Cy?", "Bob: I want my supper."], []),
        (["Ann: Where is the key?", "Bob: Cy, shut the door."], []),
        (["Ann: (to Cy) Where is the key?", "Bob: I want my supper."], []),
        (["Ann: Where is the key?", "(A bell rings.)", "Bob: That will be the post."], []),
        (["Ann: The rent is due today.", "Bob: Ohh."], []),
        (["Ann: The rent is due today.", "Bob: But, my dear--"], []),
        (["Ann: Is the rent due?", "Bob: Yes.", "Ann: And the gas too."], [("Is the rent due?", "Yes.")]),
        (["Ann: Ready? Bob: Not at all."], [("Ready?", "Not at all.")]),
        (
            ["Ann: Who is it?", "Bob: It is the landlord.", "Cy: The landlord can wait."],
            [("Who is it?", "It is the landlord."), ("It is the landlord.", "The landlord can wait.")],
        ),
        (
            ["Ann: Tea?", "Bob: No, thanks. (to Cy) Have you the time?", "Cy: It is noon."],
            [("Tea?", "No, thanks."), ("Have you the time?", "It is noon.")],
        ),
    ],
)
def test_script_pairs_are_between_two_speakers_and_need_no_context(lines, expected):
    assert extract_scene_pairs(*lines) == expected


def test_verse_keeps_line_breaks_and_speech_resumes_after_an_entrance():
    format_speech = "<b>{}</b><blockquote>{}</blockquote>".format
    page = make_interview(format_speech("{}", "{}")) + format_speech("Ann", "The night is cold;<br>And will you stay?")
    page += format_speech("Bob", "I will stay as<br>long as I may.<p><i>Enter CY</i></p>What news?") + format_speech(
        "Cy", "None."
    )
    assert extract_pairs(page + "<hr>" + format_speech("Cy", "Alone at last."))[-2:] == [
        ("The night is cold;\nAnd will you stay?", "I will stay as long as I may."),
        ("What news?", "None."),
    ]


def test_turn_authors_use_canonical_names():
    [conversation] = assemble_conversations(read_records(make_interview(names=["Ann Lee", "Bob Ray", "AL", "Mr Ray"])))
    assert [turn.author for turn in conversation.turns] == ["ann lee", "bob ray"] * 2


SENTENCES = st.text("abcé <&'", min_size=1, max_size=12).map(lambda text: " ".join(f"so {text} then?".split()))


@given(st.lists(SENTENCES, min_size=4, max_size=9, unique=True), st.sampled_from(LAYOUTS))
def test_arbitrary_dialogue_round_trips(texts, template):
    page = "".join(template.format(["Ann", "Bob"][n % 2], html.escape(text)) for n, text in enumerate(texts))
    assert extract_pairs(page) == list(pairwise(texts))


@given(st.text("ab ()[].I", max_size=30), st.booleans())
def test_removing_directions_adds_no_words(text, is_script):
    remaining_chars = iter(text)
    words = "".join(utterance.text for utterance in stage_directions.extract_utterances(text, is_script=is_script))
    assert all(letter in remaining_chars for letter in words.replace(" ", ""))


HTML_FRAGMENTS = [
    "<p>Ann: ",
    "<p>BOB. ",
    "<p>Q:",
    "<br>",
    "<b>",
    "</b>",
    "<i>",
    "<div>",
    "<hr>",
    "(",
    "]",
    "Why?",
    "1:02",
    ",",
]


@given(st.lists(st.sampled_from(HTML_FRAGMENTS) | st.text(max_size=3), max_size=30))
def test_arbitrary_html_gives_a_linear_chain_of_turns(fragments):
    turns = transcript.extract_turns(layout.render_lines(layout.parse_html(make_interview() + "".join(fragments))))
    assert all(turn.parent_id in (None, str(number - 1)) for number, turn in enumerate(turns))
