import pytest

from tests.pipelines.web.helpers import assemble_conversations, make_interview, make_warc_response, read_records


@pytest.mark.parametrize(
    ("name", "content", "expected_reason"),
    [
        ("X-Robots-Tag", "noai", "opted_out"),
        ("x-robots-tag", "ccbot: noindex, NoAI", "opted_out"),
        ("robots", "noml", "opted_out"),
        ("TDM-Reservation", "1", "opted_out"),
        ("Content-Usage", "search=y, train-ai=n", "opted_out"),
        ("Content-Signal", "search=yes, ai-train=no", "opted_out"),
        ("Rating", "RTA-5042-1996-1400-1577-RTA", "adult"),
        ("X-Robots-Tag", "noimageai, nofollow", None),
        ("TDM-Reservation", "0", None),
        ("Content-Signal", "search=no, ai-train=yes", None),
        ("Description", "What noai means", None),
    ],
)
def test_restriction_applies_from_an_http_header_or_a_meta_tag(name, content, expected_reason):
    for archive in (
        make_warc_response(
            make_interview(), f"X-Robots-Tag: noarchive\r\n{name}: {content}\r\nX-Robots-Tag: nosnippet"
        ),
        make_warc_response(f"<meta name='{name}' content='{content}'>{make_interview()}"),
        make_warc_response(f"<meta http-equiv='{name}' content='{content}'>{make_interview()}"),
    ):
        assert [conversation.drop for conversation in assemble_conversations(read_records(archive, "a.warc"))] == [
            expected_reason
        ]


@pytest.mark.parametrize(
    ("url", "expected_link"),
    [
        ("https://site.test:8443/2006/03/2025550143.html?p=2025550143&q=a%20b", ...),
        ("https://ann:hunter2@site.test/a#access_token=abc", "https://site.test/a"),
        ("http://site.test/a?id=7&password=x&to=ann%40example.org&PHPSESSID=ab12", "http://site.test/a?id=7"),
        ("http://site.test/a;jsessionid=ab12?id=7", "http://site.test/a?id=7"),
        ("http://site.test/for/ann@example.org/2", "http://site.test/for"),
        ("http://site.test/\x1b[2J\u202eé <b", "http://site.test/%1B%5B2J%E2%80%AE%C3%A9%20%3Cb"),
        ("http://si\x1bte.test/", None),
        ("javascript://site.test/%0Aalert(1)", None),
        ("file:///home/ann/a.html", None),
        ("http://[site.test/", None),
        ("http://site.test/" + "a" * 3000, None),
    ],
    ids=lambda value: ascii(value)[:40],
)
def test_link_is_sanitized(url, expected_link):
    archive_with_url, page_with_canonical_url = (
        make_warc_response(make_interview(), url=url),
        f'<link rel=canonical href="{url}">{make_interview()}',
    )
    for items in (read_records(archive_with_url, "a.warc"), read_records(page_with_canonical_url)):
        assert assemble_conversations(items)[0].turns[1].link == (url if expected_link is ... else expected_link)
