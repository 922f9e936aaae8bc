import bz2
import gzip
import lzma

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipelines.sources.base import Broken, Skipped
from pipelines.sources.web import pages
from schemas.support.errors import UserError
from tests.pipelines.web.helpers import (
    DIALOGUE_PAIRS,
    assemble_conversations,
    extract_pairs,
    make_interview,
    make_warc_record,
    make_warc_response,
    read_records,
)

PAGE = make_interview("<p>{}: {}</p>\n")
WET_RECORD = make_warc_record(
    "conversion", f"Home\nAn interview\n{make_interview('{}: {}' + chr(10))}Contact us\n".encode(), "text/plain"
)
GZIPPED_PAGE = gzip.compress(PAGE.encode())
HTML_HEADER = "Content-Type: text/html"
GZIP_CHUNKED_HEADERS = "Content-Encoding: gzip\r\nTransfer-Encoding: chunked"


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.HTM", PAGE.replace("\n", "\r\n\r\n").encode("utf-8-sig")),
        ("a.html", PAGE.encode("utf-16")),
        ("a.html", f"<meta charset=iso-8859-1>{PAGE}".encode("cp1252")),
        ("a.html", f"<meta charset=iso-8859-1>{PAGE}".encode()),
        ("a.xhtml", f'<?xml version="1.0" encoding="utf-8"?><html>{PAGE}</html>'),
        ("a.html", f"<html><body></body></html>{PAGE}"),
        ("a.html.bz2", bz2.compress(PAGE.encode())),
        ("a.html", PAGE.replace("é", "e\u0301")),
        ("a.html", PAGE.encode("cp1252")),
        ("index", PAGE),
        (
            "a.warc",
            make_warc_record("warcinfo", b"x: y") + make_warc_record("request", b"GET /") + make_warc_response(PAGE),
        ),
        ("a.warc", make_warc_record("resource", PAGE.encode(), "text/html")),
        ("a.warc", make_warc_response(PAGE.encode("cp1252"), f"{HTML_HEADER}; charset=windows-1252")),
        ("a.warc", make_warc_response(GZIPPED_PAGE, f"{HTML_HEADER}\r\nContent-Encoding: gzip")),
        ("a.warc", make_warc_response(PAGE, f"{HTML_HEADER}\r\n{GZIP_CHUNKED_HEADERS}")),
        (
            "a.warc",
            make_warc_response(
                f"{len(PAGE.encode()):x}\r\n{PAGE}\r\n0\r\n\r\n", f"{HTML_HEADER}\r\nTransfer-Encoding: chunked"
            ),
        ),
        ("a.warc", make_warc_response(GZIPPED_PAGE, f"{HTML_HEADER}\r\n{GZIP_CHUNKED_HEADERS}")),
        (
            "a.warc",
            make_warc_response(
                b"%x\r\n%b\r\n0\r\n\r\n" % (len(GZIPPED_PAGE), GZIPPED_PAGE), f"{HTML_HEADER}\r\n{GZIP_CHUNKED_HEADERS}"
            ),
        ),
        ("a.warc.gz", gzip.compress(make_warc_record("warcinfo", b"")) + gzip.compress(make_warc_response(PAGE))),
        ("a.warc.wet.xz", lzma.compress(WET_RECORD)),
    ],
    ids=lambda value: value if value in ("a.html", "a.warc") else "",
)
def test_every_format_and_encoding_gives_the_same_pairs(name, content):
    assert extract_pairs(content, name) == DIALOGUE_PAIRS


def test_duplicate_pages_at_different_urls_are_deduplicated():
    archive = (
        WET_RECORD
        + make_warc_response(PAGE, url="<http://www.site.test/b>")
        + make_warc_response(PAGE, url="http://mirror.test/")
    )
    [conversation] = assemble_conversations(read_records(archive, "a.warc"))
    assert (conversation.community, conversation.turns[1].link) == ("site.test", "http://www.site.test/b")


def test_skipped_and_malformed_records_are_reported_and_reading_continues(monkeypatch):
    monkeypatch.setattr(pages, "MAX_PAGE_BYTES", 20_000)
    archive = [
        make_warc_response(PAGE, status_code=404),
        make_warc_response(b"GIF89a", "Content-Type: image/gif"),
        b"scribbles\r\nover two lines\r\n",
        make_warc_response(b"no gzip", f"{HTML_HEADER}\r\nContent-Encoding: gzip"),
        make_warc_response("<div>" * 3000),
        make_warc_response(" " * 50_000),
        make_warc_response(gzip.compress(b" " * 50_000), f"{HTML_HEADER}\r\nContent-Encoding: gzip"),
        make_warc_response(""),
        make_warc_response(PAGE),
    ]
    *rejected_items, dialogue = read_records(b"".join(archive), "a.warc")
    assert [item.line if isinstance(item, Broken) else item.reason for item in rejected_items] == [
        *("http_error_or_redirect", "not_html", 3, 4, 5, "too_large", "too_large", "no_dialogue")
    ]
    assert len(dialogue.turns) == 4


def test_truncated_page_loses_its_last_turn():
    assert (
        extract_pairs(make_warc_response(PAGE[:-12], extra_headers="WARC-Truncated: length\r\n"), "a.warc")
        == DIALOGUE_PAIRS[:2]
    )


@given(st.integers(1, len(make_warc_response(PAGE)) - 5), st.booleans())
def test_archive_truncated_at_any_offset_raises_an_error_with_its_path(length, is_gzipped):
    truncated_record = (
        gzip.compress(make_warc_response(PAGE))[: min(length + 1, 100)]
        if is_gzipped
        else make_warc_response(PAGE)[:length]
    )
    with pytest.raises(UserError, match=r"a\.warc.* download it again"):
        read_records(
            (gzip.compress(WET_RECORD) if is_gzipped else WET_RECORD) + truncated_record,
            "a.warc.gz" if is_gzipped else "a.warc",
        )


@pytest.mark.parametrize("name", ["RC_2020-01.jsonl", "a.warc"])
def test_unsupported_format_raises_an_error(name):
    with pytest.raises(UserError, match=f"{name} is not an HTML, WARC or WET file"):
        read_records('{"body": "Hello"}', name)


@pytest.mark.parametrize(
    ("page", "limit"),
    [
        ("<p>a" * 200_000, "150,000 tags in a page"),
        (f"<p {' '.join(f'a{n}' for n in range(300))}>", "256 attributes in a tag"),
        ("<div>" * 3000, "2,048 levels of nesting"),
        ("<div>" * 2000 + "</b>" * 30_000, "50,000,000 levels of nesting times end tags"),
        ("<pre>" + "a\n" * 50_000, "30,000 lines in a page"),
        ("word " * 500_000, "2,000,000 characters of text in a page"),
        (f"<script type=application/ld+json>{[{}] * 20_000}</script>", "5,000 schema.org items in a page"),
    ],
    ids=lambda value: value[:20],
)
def test_page_over_a_limit_is_reported_with_the_limit(page, limit):
    assert read_records(page) == [Broken(0, f"exceeds the limit of {limit}")]


def test_archive_with_too_many_unparsed_lines_raises_an_error(monkeypatch):
    monkeypatch.setattr(pages, "_MAX_UNPARSED_LINES", 100)
    with pytest.raises(UserError, match=r"a\.warc is corrupt"):
        read_records(WET_RECORD + b"WARC/1.0\n\n" * 60, "a.warc")


def test_scripts_do_not_count_toward_the_text_limit():
    assert extract_pairs(f"<script>{'if (a<b) go() ' * 10_000}{'x' * 3_000_000}</script>{PAGE}") == DIALOGUE_PAIRS


def test_empty_page_has_no_dialogue():
    assert read_records("") == [Skipped("no_dialogue")]
