"""Tests the speaker markers: dashes, voice tags and labels."""

import pytest

from pipelines.sources.subtitles.source import Subtitles
from tests.pipelines.sources.reading import read_source
from tests.pipelines.sources.subtitles.factories import make_srt, make_vtt, write_file


@pytest.fixture
def read_subtitles(tmp_path):
    return lambda content: read_source(Subtitles(speaker_changes="marked"), write_file(tmp_path / "film.srt", content))


@pytest.mark.parametrize("voice", ["-", "–", "&gt;&gt;"])
def test_voice_tag_without_a_name_marks_a_speaker_change(read_subtitles, voice):
    lines = ["The kettle is on.", "I will find the cups.", "They are on the top shelf."]
    result = read_subtitles(make_vtt(*(f"<v {voice}>{line}</v>" for line in lines)))
    assert result.pairs == [tuple(lines[:2]), tuple(lines[1:])]
    assert {turn.author for turn in result.turns} == {None}


@pytest.mark.parametrize(
    ("cue_text", "expected_pair"),
    [
        ("?מי סגר את החלון -\n.אני, לפני שעה -", ("מי סגר את החלון?", "אני, לפני שעה.")),
        ("!?מי סגר את החלון-\n...אני חושב שהשכן-", ("מי סגר את החלון?!", "אני חושב שהשכן...")),
        ("؟من أغلق الباب -\n.أخي الصغير -", ("من أغلق الباب؟", "أخي الصغير.")),
        ("- מי סגר את החלון?\n- ...אני, כנראה.", ("מי סגר את החלון?", "...אני, כנראה.")),
    ],
)
def test_reversed_rtl_punctuation_is_restored(read_subtitles, cue_text, expected_pair):
    assert read_subtitles(make_srt(cue_text)).pairs == [expected_pair]


@pytest.mark.parametrize(
    "cues",
    [
        ["－火车几点开？\n－八点半开。"],
        ["-火车几点开？ -八点半开。"],
        ["-火车几点开？-八点半开。"],
        ["阿华：火车几点开？", "老李：八点半开。"],
        ["（阿华）火车几点开？", "（老李）\n八点半开。"],
        ["(阿华)火车几点开？ (老李)八点半开。"],
    ],
)
def test_cjk_speaker_markers_are_recognized(read_subtitles, cues):
    assert read_subtitles(make_srt(*cues)).pairs == [("火车几点开？", "八点半开。")]


def test_sound_description_in_full_width_brackets_is_not_a_speaker(read_subtitles):
    result = read_subtitles(make_srt("（鈴木）誰か来ましたね", "（ドアの音）見てきます", "（足音）"))
    assert (result.pairs, result.turns[0].author) == ([], "鈴木")
    assert "音" not in "".join(result.texts)


@pytest.mark.parametrize(
    "label",
    ["EVA, OMAR", "EVA & OMAR", "EVA and OMAR", "LeROY", "McCOY", "Dr. ROSS", "MR. ROSS", "MAN on radio", "COP #2"],
)
@pytest.mark.parametrize("separator", ["\n", " "])
def test_uppercase_label_is_removed_and_marks_a_speaker_change(read_subtitles, label, separator):
    result = read_subtitles(
        make_srt(f"The gate is open.{separator}{label}: I can see that.", (60, "Come in."), "Sit down.")
    )
    assert result.pairs == [("The gate is open.", "I can see that.")]
    assert result.turns[1].author == label


def test_non_label_before_a_colon_is_kept_in_uppercase_captions(read_subtitles):
    cues = [">> Caller: WHAT DO I DO?", ">> CAREFUL: IT IS HOT.", (60, "LISTEN: WAIT."), "LISTEN: RUN.", "GO.", "NOW."]
    assert read_subtitles(make_srt(*cues)).texts[:4] == [
        "WHAT DO I DO?",
        "CAREFUL: IT IS HOT.",
        "LISTEN: WAIT.",
        "LISTEN: RUN.",
    ]


def test_recurring_label_is_removed_from_uppercase_captions(read_subtitles):
    cues = ["EVA: IT IS HOT.", "CAREFUL: IT BURNS.", "EVA: WAIT.", "GO.", "NOW.", "RUN."]
    assert read_subtitles(make_srt(*cues)).texts[:3] == ["IT IS HOT.", "CAREFUL: IT BURNS.", "WAIT."]


@pytest.mark.parametrize(
    "name",
    [
        "Rui da Silva",
        "okim42",
        "Novak, Petra",
        "Lea McRae (she/her)",
        "Omar's iPad",
        "+1 555-0100",
        "Dr. A. Roy",
        "Ana | Sales",
    ],
)
def test_any_label_is_removed_from_a_meeting_transcript(read_subtitles, name):
    result = read_subtitles(
        make_vtt("Eva Holm: The slides are up.", f"{name}: One thing: I see no chart.", "Eva Holm: Thanks.")
    )
    assert result.pairs == [
        ("The slides are up.", "One thing: I see no chart."),
        ("One thing: I see no chart.", "Thanks."),
    ]
    assert result.turns[0].author == result.turns[2].author != result.turns[1].author
