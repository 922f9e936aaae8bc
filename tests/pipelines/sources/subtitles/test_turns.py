import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipelines.sources.subtitles.cues import Cue
from pipelines.sources.subtitles.detokenization import attach_quotes, detokenize
from pipelines.sources.subtitles.films import build_content_keyed_track
from pipelines.sources.subtitles.source import Subtitles
from tests.pipelines.sources.reading import read_source
from tests.pipelines.sources.subtitles.factories import assign_times, make_ass, make_srt, make_vtt, write_file


@pytest.fixture
def read_subtitles(tmp_path):
    return lambda content, **settings: read_source(Subtitles(**settings), write_file(tmp_path / "film.srt", content))


def get_turn_texts(*cues):
    *_, conversation = Subtitles().assemble([build_content_keyed_track([Cue(*cue) for cue in assign_times(cues)])])
    return [turn.text for turn in conversation.turns]


def test_dashes_and_labels_split_a_cue_by_speaker(read_subtitles):
    assert read_subtitles(make_srt("-ANN: Ready?\n-O'NEIL: No.\nWait here.")).pairs == [("Ready?", "No. Wait here.")]


@pytest.mark.parametrize(
    ("cues", "expected_texts"),
    [
        (["I thought...", "...you had left."], ["I thought you had left."]),
        (["If it rains,", "Tom stays in."], ["If it rains, Tom stays in."]),
        (["Hi.", "I saw", "Tom.", "Thanks", "You too.", "Bye."], ["Hi.", "I saw Tom.", "Thanks", "You too.", "Bye."]),
        (["I did it -", "- for you."], ["I did it for you."]),
        (["She told me-", "-that it broke."], ["She told me that it broke."]),
        (["If it snows,-", "-we stay.\n-Good."], ["If it snows, we stay.", "Good."]),
        (["I have heard that –", "– Olga is back."], ["I have heard that Olga is back."]),
        (["I only meant-", "- Enough."], ["I only meant-", "Enough."]),
        (["I only meant -", "- No, go."], ["I only meant -", "No, go."]),
        (["I thought...", "Never mind."], ["I thought...", "Never mind."]),
        (["I thought...", (60, "...you had left.")], ["I thought...", "...you had left."]),
        (["- Go. - Why?", "Stay.\n– No."], ["Go.", "Why?", "Stay.", "No."]),
        (["- Many happy returns - Surprise!"], ["Many happy returns", "Surprise!"]),
        (["He is tall - Swedish, I think."], ["He is tall - Swedish, I think."]),
        ([">> Ready? >> Yes."], ["Ready?", "Yes."]),
        (["Ann: One.\nBob: Two.", "Bob: Three.", "Ann:", "Four."], ["One.", "Two. Three.", "Four."]),
    ],
)
def test_cues_are_split_and_merged_into_turns(cues, expected_texts):
    assert get_turn_texts(*cues) == expected_texts


@pytest.mark.parametrize(
    "non_speech",
    [
        "[door slams]",
        "(thunder\nrumbles)",
        "♪ Row your boat\ngently down ♪",
        "down the stream ♪",
        "# Row your boat",
        "- * Row your boat *\n- [cheers]",
        "? Row your boat ?",
        "Subtitles by Somebody",
        "Synced and corrected by\nsomebody",
        "Visit www.example.test",
    ],
)
def test_sounds_lyrics_and_advertisements_are_removed(non_speech):
    assert get_turn_texts(non_speech, "(MAN): <i>Go.</i>", r"{\an8}WOMAN 2 (on radio): [sighs] Run.") == ["Go.", "Run."]


@pytest.mark.parametrize(
    "line",
    ["One rule: run.", "Remember: Run.", "Come at 10:42.", "We're #1!", "Oh, f*** it.", "Is 2 < 3?", "McIntyre is in."],
)
def test_plain_speech_is_unchanged(line):
    assert get_turn_texts(line) == [line]


def test_ocr_errors_are_fixed():
    assert get_turn_texts("l'm stiII in HoIland, you Iike it.", "I'il caII the FBl, lt's Ian´s job.") == [
        "I'm still in Holland, you like it.",
        "I'll call the FBI, It's Ian's job.",
    ]
    assert get_turn_texts("Ifyou go, itjust ends.! Adjust one ofthe lamps by the bayou, will you, Ofelia?") == [
        "If you go, it just ends! Adjust one of the lamps by the bayou, will you, Ofelia?"
    ]
    assert get_turn_texts("S'il dit qu'il l'a vu.") == ["S'il dit qu'il l'a vu."]


def test_frequent_ocr_confusion_drops_turns_with_affected_words(read_subtitles):
    misread_text = "Whene ane you and youn fniend going? It is not hene, it is fon hen to go oven thene."
    assert [turn.drop for turn in read_subtitles(make_srt(misread_text, "Ring the banben.", "Ring me.")).turns] == [
        "garbled"
    ] * 3
    assert [turn.drop for turn in read_subtitles(make_srt(misread_text, "Call me.")).turns] == ["garbled", None]
    assert [turn.drop for turn in read_subtitles(make_srt("Can you ring the banker?")).turns] == [None]


def test_no_pair_spans_a_gap_over_max_silence(read_subtitles):
    content = make_srt("- Are you there?", (12, "- Yes."))
    assert read_subtitles(content).pairs == []
    assert read_subtitles(content, max_silence=10).pairs == [("Are you there?", "Yes.")]


@pytest.mark.parametrize(
    "cues",
    [
        ["Where were", "Where were\nyou today?", "you today?\n>> At home,", ">> At home,\nasleep."],
        ["Where", "Where were you", "Where were you today?", "At home,", "At home, asleep."],
        ["Where<00:00:02.500><c> were</c>", "Where were\n ", "Where were\nyou today?", "you today?\nAt home, asleep."],
    ],
)
def test_rolling_captions_are_deduplicated(read_subtitles, cues):
    assert read_subtitles(make_vtt(*cues)).pairs == [("Where were you today?", "At home, asleep.")]


def test_single_repeated_line_is_not_a_rolling_caption():
    assert get_turn_texts("Go.", "Ready?", "Ready? I am.", "Good.", "Run.")[2] == "Ready? I am."


def test_voice_tags_and_name_fields_identify_speakers(read_subtitles):
    lines, expected_pairs = ("It is late.", "Go home.", "I am staying."), [("It is late. Go home.", "I am staying.")]
    names = ("Ann", "Ann", "Bob")
    assert (
        read_subtitles(make_vtt(*(f"<v {name}>{line}</v>" for name, line in zip(names, lines, strict=True)))).pairs
        == expected_pairs
    )
    assert read_subtitles(make_ass(*lines, names=names)).pairs == expected_pairs
    assert read_subtitles(make_ass(*lines, names=["NTP"] * 3)).texts == list(lines)


@pytest.mark.parametrize(
    ("name", "sign"),
    [("Sign", "Bakery."), ("On-screen", "Bakery."), ("", r"{\pos(9,9)}Bakery."), ("X", r"{\move(1,1,9,9)}Buns.")],
)
def test_sign_in_the_default_style_is_removed(read_subtitles, name, sign):
    content = make_ass(
        "Is it open?", sign, r"{\pos(5,5)}It shut at noon.", (60, "Goodbye."), names=("Kara", name, "Ed", "Ed")
    )
    assert read_subtitles(content).pairs == [("Is it open?", "It shut at noon.")]


def test_positioned_events_are_kept_if_all_are_positioned(read_subtitles):
    assert read_subtitles(make_ass(r"{\pos(1,1)}Is it open?", r"{\pos(2,2)}No.")).pairs == [("Is it open?", "No.")]


def test_signs_karaoke_drawings_and_duplicate_layers_are_removed(read_subtitles):
    non_speech_events = (
        make_ass("Bakery", style="Signs")
        + make_ass(r"{\k20}La{\k30}la", r"{\p1}m 0 0 l 9 9")
        + make_ass(r"{\blur2}Hello.")
    )
    assert read_subtitles(make_ass("Hello.") + "".join(re.findall("Dialogue.*\n", non_speech_events))).texts == [
        "Hello."
    ]


@pytest.mark.parametrize(
    ("prompt", "response", "is_paired"),
    [
        ("Where were you?", "At home.", True),
        ("Did you lock it?", "No, I thought that you had.", True),
        ("What is your plan?", "I want to write a long book.", True),
        ("I bought a horse.", "Why?", True),
        ("We are moving to the coast.", "The coast?", True),
        ("You never lock the door.", "Yes, I do.", True),
        ("Har du sett min cykel någonstans?", "Ja, den står bakom huset vid staketet.", True),
        ("Det är sent.", "Affären har stängt.", False),
        ("¿Dónde estabas ayer?", "En casa.", True),
        ("It is late.", "The shop has shut.", False),
        ("Where is he?", "Where did he go?", False),
        ("I opened the door.", "And then I saw the smoke.", False),
        ("Stay here, okay?", "I will be back.", False),
        ("Tom?", "It's me.", False),
    ],
)
def test_unmarked_cues_are_paired_according_to_speaker_changes(read_subtitles, prompt, response, is_paired):
    content = make_srt(prompt, response)
    assert read_subtitles(content).pairs == [(prompt, response)] * is_paired
    assert read_subtitles(content, speaker_changes="marked").pairs == []
    assert read_subtitles(content, speaker_changes="any").pairs == [(prompt, response)]


def test_first_of_two_dashes_does_not_mark_a_speaker_change(read_subtitles):
    assert read_subtitles(make_srt("It is late.", "- Go home.\n- I will not.")).pairs == [("Go home.", "I will not.")]


def test_lines_of_a_cue_are_split_only_in_a_film_without_dashes(read_subtitles):
    cues = [f"That's line number {number}." for number in range(100)] + ["Is it locked?\nI don't think so."]
    assert read_subtitles(make_srt(*cues)).pairs == [("Is it locked?", "I don't think so.")]
    assert (
        read_subtitles(make_srt("- One.\n- Two.", "- Three.\n- Four.", *cues)).texts[-1]
        == "Is it locked? I don't think so."
    )


def test_yes_after_a_question_in_one_cue_is_a_speaker_change(read_subtitles):
    assert read_subtitles(make_srt("Is it locked?\nYes, it is.")).pairs == [("Is it locked?", "Yes, it is.")]


def test_time_gap_penalizes_only_unmarked_replies(read_subtitles):
    assert read_subtitles(make_srt("Where were you?", (9, "At home.")), max_silence=30).pairs != []
    assert read_subtitles(make_srt("Where were you?", (25, "At home.")), max_silence=30).pairs == []
    assert read_subtitles(make_srt("Where were you?", (25, "- At home.")), max_silence=30).pairs != []


def test_speaker_marker_suffices_without_lexical_evidence(read_subtitles):
    lines = ("The roof needs new tiles.", "The ladder is in the shed.")
    assert read_subtitles(make_srt(*lines)).pairs == []
    assert read_subtitles(make_srt("- {}\n- {}".format(*lines))).pairs == [lines]


def test_acknowledgment_can_be_a_response_but_not_a_prompt(read_subtitles):
    assert read_subtitles(make_srt("- Yeah, okay.\n- Let's go.")).pairs == []
    assert read_subtitles(make_srt("Are you ready?", "- Yeah.\n- Let's go.")).pairs == [("Are you ready?", "Yeah.")]


@pytest.mark.parametrize(
    "cue",
    ["- Let's go!\n- Hey, Tom.", "- He can't be...\n- I have it here.", "- Sweet dove\n- Fly", "- Wlat?\n- That."],
)
def test_marked_speaker_change_that_is_not_a_reply_is_not_paired(read_subtitles, cue):
    content = make_srt(cue, (30, "- Who did it?\n- Tom."), "It was Tom.", "He left.", "He ran.")
    assert read_subtitles(content).pairs == [("Who did it?", "Tom.")]


def test_fragments_and_garbled_turns_are_dropped(read_subtitles):
    result = read_subtitles(
        make_srt("- ...and so on.\n- Tha\ufffds right.", (30, "Well, then,"), (60, "Go, It's late."))
    )
    assert [turn.drop for turn in result.turns] == ["part_of_a_sentence", "garbled", "part_of_a_sentence", "garbled"]


@pytest.mark.parametrize(
    ("tokens", "text"),
    [
        ("I don' t know , O' Neil ... good- bye !", "I don't know, O'Neil... good-bye!"),
        ("He 'll say I- I did n't see a well-known yo-yo .", "He'll say I- I didn't see a well-known yo-yo."),
        ("It' s $5, 000 ( 10 % ) at 7 : 30 , E. T.", "It's $5,000 (10%) at 7:30, E.T."),
        ("Doin ' fine , ' cause the boys' room is free .", "Doin' fine, 'cause the boys' room is free."),
        ('He said " go home " , so I went .', 'He said "go home", so I went.'),
        ('and never return . "', 'and never return."'),
        ("They call it ' the pit ' now .", "They call it 'the pit' now."),
        ("¿ Qué dice l' homme ?", "¿Qué dice l'homme?"),
        ("你 好 吗 ？", "你好吗？"),
    ],
)
def test_detokenize_restores_spacing(tokens, text):
    assert attach_quotes(detokenize(tokens)) == text


@given(st.lists(st.sampled_from(["a", "s", "t", "I'", "'ll", "'", '"', ".", "?", "(", ")", "5,", "000", "x-", "-"])))
def test_detokenize_only_removes_spaces(tokens):
    assert attach_quotes(detokenize(" ".join(tokens))).replace(" ", "") == "".join(tokens)


CUE_FRAGMENTS = st.sampled_from([*'-\n .,?[]()♪#*:<>{}"\x00', "...", "ANN:", "<i>", ">>", "- "])
CUES = st.lists(st.lists(CUE_FRAGMENTS | st.just("WORD"), max_size=8), min_size=1, max_size=6)


@given(CUES)
def test_arbitrary_cues_keep_words_unique_and_ordered(fragmented_cues):
    numbers = iter(range(10, 99))
    cues = [
        "".join(f" w{next(numbers)} " if fragment == "WORD" else fragment for fragment in cue)
        for cue in fragmented_cues
    ]
    texts = get_turn_texts(*cues)
    words = re.findall(r"w\d+", " ".join(texts))
    assert words == sorted(set(words))
    assert all(text and text == " ".join(text.split()) for text in texts)
