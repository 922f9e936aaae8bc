import bz2
import gzip
import tarfile
import zipfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipelines.sources.subtitles import formats, source
from pipelines.sources.subtitles.cues import Cue, parse_subrip
from pipelines.sources.subtitles.opus import MIN_BLOCK_LINES, split_into_blocks
from pipelines.sources.subtitles.source import Subtitles
from schemas.support.errors import UserError
from tests.pipelines.sources.reading import read_source
from tests.pipelines.sources.subtitles.factories import (
    assign_times,
    make_ass,
    make_opus_xml,
    make_srt,
    make_vtt,
    write_file,
)

CUES = ("- He'll be at the café.\n- I don't care.", "Did you tell Zoë about the façade?", "No, not yet.")
EXPECTED_PAIRS = [("He'll be at the café.", "I don't care."), ("Did you tell Zoë about the façade?", "No, not yet.")]
TOKENIZED_DIALOGUE = ("Did you tell Zoë about the façade ?", "No , not yet .")
TOKENS_2009 = ("- He' ll be at the café .\n- I don' t care .", *TOKENIZED_DIALOGUE)
TOKENS_2018 = ("- He 'll be at the café .\n- I don 't care .", *TOKENIZED_DIALOGUE)
FILE_CONTENTS = {
    "a.srt": make_srt(*CUES),
    "a.vtt": make_vtt(*CUES),
    "a.ass": make_ass(*CUES),
    "2009.xml": make_opus_xml(*TOKENS_2009),
    "2018.xml": make_opus_xml(*TOKENS_2018, discs="1/1"),
    "unindented.xml": make_opus_xml(*TOKENS_2018).replace("\n", ""),
    "raw.xml": make_opus_xml(*CUES, is_tokenized=False),
    "untimed.xml": "<document>"
    + "".join(f"<s>{sentence}</s>" for sentence in "\n".join(CUES).split("\n"))
    + "</document>",
    "en.txt": "\n".join(CUES),
    "en.tok": "\n".join(TOKENS_2018),
    "OpenSubtitles.en-fr.en": "\r\n".join(CUES).encode("utf-8-sig"),
    "really_subrip.txt": make_srt(*CUES),
    "A.SRT.GZ": gzip.compress(make_srt(*CUES).encode()),
    "a.xml.bz2": bz2.compress(make_opus_xml(*TOKENS_2009).encode()),
    "crlf.srt": make_srt(*CUES).replace("\n", "\r\n"),
    "cr.srt": make_srt(*CUES).replace("\n", "\r"),
    "converted_twice.vtt": make_vtt(*CUES).replace("\n", "\r\r\n"),
    "returns.srt": make_srt(*CUES) + "\r" * 200_000,
    "double_spaced.srt": make_srt(*CUES).replace("\n", "\n\n"),
    "unspaced.srt": make_srt(*CUES).replace("\n\n", "\n"),
    "utf-16.xml": make_opus_xml(*TOKENS_2009).replace("utf-8", "utf-16").encode("utf-16"),
    **{
        f"{name}.srt": make_srt(*CUES).encode(name) for name in ("utf-8-sig", "utf-16", "utf-16-be", "utf-32", "cp1252")
    },
}


@pytest.mark.parametrize("name", FILE_CONTENTS)
def test_every_format_and_encoding_gives_the_same_pairs(tmp_path, name):
    write_file(tmp_path / name, FILE_CONTENTS[name])
    result = read_source(Subtitles(), tmp_path)
    assert (result.pairs, result.broken) == (EXPECTED_PAIRS, [])


def make_cues(prefix, cue_count=1):
    return [f"- {prefix} {number}?\n- Yes." for number in range(cue_count)]


def get_prompts(result):
    return sorted(prompt for prompt, _ in result.pairs)


@pytest.mark.parametrize(
    "names",
    [
        ("en/Drama/2001/7_100_500_heat.xml", "en/Drama/2001/7_101_501_heat.xml"),
        ("xml/en/2001/113277/100.xml", "raw/en/2001/0113277/101.xml"),
        ("a/Heat.1995.720p.BluRay.en.srt", "b/Heat (1995).eng.sdh.srt"),
        ("Show.S01E02.HDTV.srt", "Show - S01 E02 - The Pilot.srt"),
    ],
)
def test_longest_upload_is_selected(tmp_path, names):
    for name, cues in zip(
        names, (make_cues("Is this the short one", 2), make_cues("Is this the long one", 3)), strict=True
    ):
        write_file(
            tmp_path / name, make_opus_xml(*cues, is_tokenized=False) if name.endswith(".xml") else make_srt(*cues)
        )
    result = read_source(Subtitles(), tmp_path)
    assert get_prompts(result) == [f"Is this the long one {number}?" for number in range(3)]
    assert result.skipped == {"other_upload": 2}


@pytest.mark.parametrize(
    ("first_path", "second_path", "discs"),
    [
        ("en/Drama/2001/7_100_500_heat.xml", "en/Drama/2001/7_100_501_heat.xml", (None, None)),
        ("en/2001/113277/100_1of2.xml", "en/2001/113277/100_2of2.xml", (None, None)),
        ("en/2001/113277/100.xml", "en/2001/113277/101.xml", ("1/2", "2/2")),
        ("Heat.CD1.en.xml", "Heat.CD2.en.xml", (None, None)),
    ],
)
def test_all_discs_are_used_and_no_pair_spans_two(tmp_path, first_path, second_path, discs):
    write_file(
        tmp_path / first_path,
        make_opus_xml(*make_cues("Is this the first"), "Are you coming?", is_tokenized=False, discs=discs[0]),
    )
    write_file(
        tmp_path / second_path,
        make_opus_xml("Yes, I am.", *make_cues("Is this the second"), is_tokenized=False, discs=discs[1]),
    )
    result = read_source(Subtitles(), tmp_path)
    assert get_prompts(result) == ["Is this the first 0?", "Is this the second 0?"]
    assert len(result.conversations) == 1


def test_disc_contained_in_another_is_deduplicated(tmp_path):
    write_file(tmp_path / "en/2001/7/100.xml", make_opus_xml(*make_cues("Line", 2), is_tokenized=False, discs="1/2"))
    write_file(tmp_path / "en/2001/7/101.xml", make_opus_xml(*make_cues("Line", 4), is_tokenized=False, discs="2/2"))
    assert len(read_source(Subtitles(), tmp_path).pairs) == 4


def test_languages_of_one_film_are_separate_conversations_with_one_id(tmp_path):
    write_file(tmp_path / "en/2001/7/100.xml", make_opus_xml(*make_cues("Ready")))
    write_file(tmp_path / "et/2001/7/101.xml", make_opus_xml(*make_cues("Valmis", 2)))
    result = read_source(Subtitles(), tmp_path)
    assert [conversation.id for conversation in result.conversations] == ["tt0000007", "tt0000007"]
    assert len({turn.id for turn in result.turns}) == 6


def test_files_are_deduplicated_by_content_not_by_name(tmp_path):
    write_file(tmp_path / "a/English.srt", make_srt(*make_cues("One")))
    write_file(tmp_path / "a/copy.vtt", make_vtt(*make_cues("One")))
    write_file(tmp_path / "b/English.srt", make_srt(*make_cues("Two")))
    write_file(tmp_path / "b/English (2).srt", make_srt(*make_cues("Three")))
    assert get_prompts(read_source(Subtitles(), tmp_path)) == ["One 0?", "Three 0?", "Two 0?"]


@pytest.fixture
def corpus_directory(tmp_path):
    for number in range(6):
        write_file(
            tmp_path / f"OpenSubtitles/en/2001/{number}/1.xml.gz",
            gzip.compress(make_opus_xml(*make_cues(f"F{number}")).encode()),
        )
    write_file(tmp_path / "OpenSubtitles/README.txt", "- Who made this?\n- We did.")
    write_file(tmp_path / "OpenSubtitles/en-fr.xml", "<cesAlign/>")
    return tmp_path / "OpenSubtitles"


def test_split_zip_and_tar_give_the_same_result_as_the_directory(corpus_directory, tmp_path, monkeypatch):
    monkeypatch.setattr(source, "_ZIP_PART_BYTES", 700)
    with zipfile.ZipFile(tmp_path / "en.zip", "w") as archive:
        for path in sorted(corpus_directory.rglob("*")):
            archive.write(path, path.relative_to(tmp_path))
    with tarfile.open(tmp_path / "en.tar.gz", "w:gz") as archive:
        archive.add(corpus_directory, corpus_directory.name)
    expected = read_source(Subtitles(), corpus_directory)
    assert get_prompts(expected) == [f"F{number} 0?" for number in range(6)]
    assert read_source(Subtitles(), tmp_path / "en.zip") == expected
    assert read_source(Subtitles(), tmp_path / "en.tar.gz") == expected


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("RC_2006-01", '{"body": "Hi"}\n', "not a subtitle file"),
        ("Posts.xml", '<?xml version="1.0"?>\n<posts><row Body="1 --> 2" /></posts>', "not a subtitle file"),
        ("movie_lines.txt", "L1 +++$+++ u0 +++$+++ Hi\n", "not a subtitle file"),
        ("film.mkv", bytes(range(256)) * 4, "not a subtitle file"),
        ("a.srt.gz", gzip.compress(make_srt(*CUES).encode())[:-12], "download it again"),
        ("en.txt.gz", gzip.compress(b"Hello.\n" * 9)[:-12], "download it again"),
        ("bomb.txt.gz", gzip.compress((b"Hello. " * 99 + b"\n") * 9000), "expands more than"),
        ("en.zip", b"PK\x03\x04 and no more", "download it again"),
        ("en.tar", b"no tar", "download it again"),
        ("empty.zip", b"PK\x05\x06" + bytes(18), "contains no subtitles"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 20 else "",
)
def test_unsupported_or_truncated_file_raises_an_error_with_its_path(tmp_path, name, content, message):
    with pytest.raises(UserError, match=f"{name}.* {message}"):
        read_source(Subtitles(), write_file(tmp_path / name, content))


def test_malformed_cues_and_files_are_reported_and_skipped(tmp_path, monkeypatch):
    monkeypatch.setattr(formats, "MAX_DOCUMENT_BYTES", 2000)
    write_file(tmp_path / "a.srt", make_srt("Lost.", *CUES).replace("00:00:03,900", "soon"))
    write_file(tmp_path / "b.srt", "<html>Not found</html>")
    write_file(tmp_path / "c.xml", make_opus_xml(*make_cues("Kept"), "Cut here")[:-40])
    write_file(tmp_path / "d.srt", make_srt(*make_cues("Long", 50)))
    result = read_source(Subtitles(), tmp_path)
    assert result.pairs == [*EXPECTED_PAIRS, ("Kept 0?", "Yes.")]
    assert [(broken.file[-5:], broken.line > 0) for broken in result.broken] == [
        ("a.srt", True),
        ("b.srt", False),
        ("c.xml", True),
        ("d.srt", False),
    ]
    assert result.broken[0].line == 2


@pytest.mark.parametrize(
    ("name", "content", "limit"),
    [
        ("a.srt.gz", gzip.compress(make_srt("- Go.\n" * 500_000).encode()), "100 times its compressed size"),
        ("a.srt", make_srt("\n" * 1_000_000), "1,000,000 lines or tags"),
        ("a.xml", make_opus_xml("a" * 5_000_000, is_tokenized=False), "characters of text"),
    ],
    ids=["expansion", "lines", "text"],
)
def test_file_over_a_size_limit_is_reported_as_broken(tmp_path, name, content, limit):
    result = read_source(Subtitles(), write_file(tmp_path / name, content))
    assert (result.turns, [limit in broken.why for broken in result.broken]) == ([], [True])


def test_malformed_substation_event_does_not_affect_other_events(tmp_path):
    result = read_source(Subtitles(), write_file(tmp_path / "a.ass", make_ass(*CUES) + "Dialogue: 0,soon\n"))
    assert (result.pairs, [broken.line for broken in result.broken]) == (EXPECTED_PAIRS, [10])


def test_block_boundaries_match_between_overlapping_files():
    lines = [f"Line {number}." for number in range(5000)]
    blocks = list(split_into_blocks(lines))
    assert [line for block in blocks for line in block] == lines
    assert len(blocks) > 30
    assert min(map(len, blocks[:-1])) >= MIN_BLOCK_LINES
    assert list(split_into_blocks(lines[1234:]))[-20:] == blocks[-20:]


def test_near_duplicate_upload_in_plain_text_is_skipped(tmp_path):
    upload = "\n".join(f"- Is this question number {number} of the film?\n- Yes." for number in range(500))
    result = read_source(Subtitles(), write_file(tmp_path / "en.txt", upload + "\n" + upload.replace("7 of", "7 in")))
    assert 450 < len(set(result.pairs)) <= len(result.pairs) < 550
    assert result.skipped["other_upload"] > 900


CUE_LINES = st.text("ab1 .,-?é", min_size=1).map(str.strip).filter(bool)


@given(
    st.lists(st.lists(CUE_LINES, min_size=1, max_size=3).map("\n".join), min_size=1, max_size=5),
    st.sampled_from([make_srt, make_vtt]),
)
def test_cues_round_trip_through_subrip_and_webvtt(texts, serialize):
    assert list(parse_subrip(serialize(*texts))) == [
        Cue(start, pytest.approx(end), text) for start, end, text in assign_times(texts)
    ]
