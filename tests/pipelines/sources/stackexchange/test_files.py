import gzip
import random
import threading

import py7zr
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipelines.sources.files import InputFile
from pipelines.sources.stackexchange import rows, sevenzip
from pipelines.sources.stackexchange.source import StackExchange
from schemas.support.errors import UserError
from tests.pipelines.sources.reading import read_source
from tests.pipelines.sources.stackexchange.dumps import (
    HOST,
    make_answer,
    make_comment,
    make_question,
    make_row,
    make_table,
    write_archive,
    write_site,
)

POSTS = [make_question(1, "Milk first?"), make_answer(2, 1, "<p>Never, café or not.</p>")]
COMMENTS = [
    make_comment(1, 2, "Why not?", 3),
    make_comment(2, 2, "Quite so.", 4),
    make_comment(3, 2, "@Cleo It scalds.", 2),
]
NAMES = {1: "Ann", 2: "Bob", 3: "Cleo", 4: "Dev"}
POST_PAIRS = [("Milk first?", "Never, café or not.")]
PAIRS = sorted(
    [*POST_PAIRS, ("Never, café or not.", "Why not?"), ("Never, café or not.", "Quite so."), ("Why not?", "It scalds.")]
)


@pytest.fixture
def site(tmp_path):
    return write_site(tmp_path / HOST, POSTS, COMMENTS, NAMES)


def write_file(tmp_path, content, name="Posts.xml"):
    (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return tmp_path / name


def test_directory_site_archive_and_table_archives_give_the_same_pairs(site, tmp_path):
    (site / "Votes.xml").write_text(make_table("votes", [make_row(Id=1)]))
    site_archive = write_archive(tmp_path / f"{HOST}.7z", *sorted(site.iterdir()))
    (tmp_path / "split").mkdir()
    for file in site.iterdir():
        write_archive(tmp_path / "split" / f"{HOST}-{file.stem}.7z", file)
    for paths in ([site], sorted(site.iterdir()), [site_archive], [tmp_path / "split"]):
        result = read_source(StackExchange(), *paths)
        assert sorted(result.pairs) == PAIRS
        assert {conversation.id for conversation in result.conversations} == {f"{HOST}/1"}
        assert f"Bob (https://{HOST}/users/2)" in {turn.credit for turn in result.turns}


def test_posts_without_comments_pair_questions_with_answers(site):
    assert read_source(StackExchange(), site / "Posts.xml").pairs == POST_PAIRS


def test_compressed_tables_with_uppercase_names_are_read(site):
    for file in list(site.iterdir()):
        file.with_name(file.name.upper() + ".GZ").write_bytes(gzip.compress(file.read_bytes()))
        file.unlink()
    assert sorted(read_source(StackExchange(), site).pairs) == PAIRS


@pytest.mark.parametrize(
    "directories", [(HOST, "ru.stackoverflow.com"), ("a/data", "b/data"), (f"{HOST}/a", f"{HOST}/b")]
)
def test_ids_are_namespaced_by_site(tmp_path, directories):
    for directory, word in zip(directories, ("Tea", "Code"), strict=True):
        write_site(tmp_path / directory, [make_question(1, f"{word}?"), make_answer(2, 1, f"{word}!")])
    assert sorted(read_source(StackExchange(), tmp_path).pairs) == [("Code?", "Code!"), ("Tea?", "Tea!")]


def test_unknown_site_adds_a_note_unless_the_flag_is_set(tmp_path):
    directory = write_site(tmp_path / "data", POSTS)
    (unnamed,) = read_source(StackExchange(), directory).conversations
    assert (unnamed.note, unnamed.turns[1].link, unnamed.turns[1].credit) == ("site_unknown", None, "user 2")
    (named,) = read_source(StackExchange(site=HOST), directory).conversations
    assert (named.note, named.turns[1].link) == (None, f"https://{HOST}/a/2")


@pytest.mark.parametrize(
    "reformat",
    [
        lambda xml: xml.replace("utf-8", "utf-16").encode("utf-16"),
        lambda xml: xml.replace("\n", "\r\n\r\n").encode("utf-8-sig"),
        lambda xml: xml.replace("<posts>", '<!-- Licence\n<row Id="9" /> -->\n<posts>'),
        lambda xml: xml.replace("\n", ""),
        lambda xml: xml.replace('" ', '"\n'),
        lambda xml: xml.replace(" />", "></row>"),
        lambda xml: xml.replace("Never", "Ne&#x0E;v&#1;e\x0br&#xD83D;"),
        lambda xml: make_table("posts", POSTS[::-1]),
    ],
    ids=["utf-16", "bom-crlf", "comment", "one-line", "wrapped", "end-tags", "forbidden", "answer-first"],
)
def test_xml_formatting_does_not_change_the_pairs(tmp_path, reformat):
    result = read_source(StackExchange(), write_file(tmp_path, reformat(make_table("posts", POSTS))))
    assert (result.pairs, result.broken) == (POST_PAIRS, [])


def test_malformed_rows_are_reported_by_line_and_skipped(tmp_path, monkeypatch):
    monkeypatch.setattr(rows, "MAX_RECORD_BYTES", 300)
    monkeypatch.setattr(rows, "_BLOCK_BYTES", 100)
    malformed_rows = [
        '<row Id="7" Body="cut',
        make_row(Id=8),
        make_question("x", "Eh?"),
        make_question(9, "Long?", "word " * 200),
    ]
    result = read_source(
        StackExchange(), write_file(tmp_path, make_table("posts", [POSTS[0], *malformed_rows, POSTS[1]]))
    )
    assert result.pairs == POST_PAIRS
    assert [broken.line for broken in result.broken] == [4, 5, 6, 7]
    assert "PostTypeId" in result.broken[1].why


def test_truncated_table_is_reported(tmp_path):
    result = read_source(StackExchange(), write_file(tmp_path, make_table("posts", POSTS).removesuffix("</posts>")))
    assert [broken.why for broken in result.broken] == ["the file ends before </posts>"]


@pytest.mark.parametrize("content", ['{"body": "hi"}', "<document><s>Hi</s></document>", ""])
def test_other_file_format_is_rejected(tmp_path, content):
    with pytest.raises(UserError, match=r"Posts\.xml is not a Stack Exchange dump"):
        read_source(StackExchange(), write_file(tmp_path, content))


@pytest.mark.parametrize(
    "corrupt",
    [
        lambda content: content[: len(content) // 2],
        lambda content: content[:80] + bytes(20) + content[100:],
        lambda content: b"",
    ],
)
def test_truncated_or_corrupt_archive_is_rejected(site, tmp_path, corrupt):
    archive = write_archive(tmp_path / "tea.7z", site / "Posts.xml")
    archive.write_bytes(corrupt(archive.read_bytes()))
    with pytest.raises(UserError, match=r"tea\.7z is truncated, corrupt"):
        read_source(StackExchange(), archive)


def test_archive_without_tables_is_rejected(tmp_path):
    with pytest.raises(UserError, match=r"contains no Posts\.xml"):
        read_source(StackExchange(), write_archive(tmp_path / "a.7z", write_file(tmp_path, "hello", "notes.txt")))


def test_archive_above_the_expansion_limit_is_rejected(tmp_path, monkeypatch):
    monkeypatch.setattr("pipelines.sources.files.MAX_DOCUMENT_BYTES", 1000)
    with pytest.raises(UserError, match="expands more than"):
        read_source(StackExchange(), write_archive(tmp_path / "a.7z", write_file(tmp_path, " " * 500_000)))


def test_closing_the_member_stream_stops_its_thread(tmp_path):
    files = [write_file(tmp_path, random.Random(0).randbytes(200_000), name) for name in ("a.xml", "b.xml")]
    threads_before = threading.active_count()
    members = sevenzip.stream_members(InputFile.local(write_archive(tmp_path / "a.7z", *files)), lambda member: True)
    assert next(members).open_raw().read(10) == files[0].read_bytes()[:10]
    assert threading.active_count() == threads_before + 1  # The thread is blocked on the pipe.
    members.close()
    assert threading.active_count() == threads_before


XML_TEXT = st.text(st.characters(categories=["L", "P", "S", "Zs"]) | st.sampled_from("<>/\"'&\n")) | st.just("<row />")


@given(st.lists(XML_TEXT, max_size=5), st.integers(60, 200))
def test_any_text_round_trips_at_any_block_size(tmp_path_factory, bodies, block_bytes):
    file = write_file(tmp_path_factory.getbasetemp(), make_table("posts", [make_row(Body=body) for body in bodies]))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(rows, "_BLOCK_BYTES", block_bytes)
        parsed_rows = list(rows.read_table(InputFile.local(file)))
    assert parsed_rows == [("posts", line, {"Body": body}) for line, body in enumerate(bodies, 3)]


@given(st.binary(max_size=60))
def test_malformed_row_does_not_affect_adjacent_rows(tmp_path_factory, random_bytes):
    content = make_table("posts", [POSTS[0], "<row JUNK", POSTS[1]]).encode().replace(b"JUNK", random_bytes)
    assert read_source(StackExchange(), write_file(tmp_path_factory.getbasetemp(), content)).pairs == POST_PAIRS


def test_archive_with_oversized_header_is_rejected(tmp_path):
    with py7zr.SevenZipFile(tmp_path / "many.7z", "w") as archive:
        for number in range(400):
            archive.writestr("x", f"{'a' * 100}{number}")
    with pytest.raises(UserError, match="header size exceeds limit"):
        read_source(StackExchange(), tmp_path / "many.7z")


def test_row_with_many_attributes_is_read(tmp_path):
    wide_row = make_question(1, "Milk first?", **{f"a{number}": "" for number in range(100_000)})
    assert read_source(StackExchange(), write_file(tmp_path, make_table("posts", [wide_row]))).texts == ["Milk first?"]
