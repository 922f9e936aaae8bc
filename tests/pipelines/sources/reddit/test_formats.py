import bz2
import codecs
import csv
import gzip
import io
import json
import lzma

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from backports import zstd
from hypothesis import given
from hypothesis import strategies as st

from pipelines.sources import json_rows
from pipelines.sources.base import Broken
from pipelines.sources.files import MAX_RECORD_BYTES, InputFile
from pipelines.sources.reddit.source import Reddit
from schemas.support.errors import UserError
from tests.pipelines.sources.reddit.dumps import (
    THREAD,
    THREAD_PAIRS,
    encode_json_lines,
    make_comment,
    make_post,
    mine_files,
    read_messages,
)

LINES = encode_json_lines(THREAD)


def compress_with_long_window(content):
    compressor = zstd.ZstdCompressor(options={zstd.CompressionParameter.window_log: 31})
    return compressor.compress(content) + compressor.flush()


def encode_csv(rows, delimiter=","):
    text = io.StringIO()
    writer = csv.DictWriter(text, list(dict.fromkeys(name for row in rows for name in row)), delimiter=delimiter)
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue().encode()


def encode_parquet(rows):
    names = dict.fromkeys(name for row in rows for name in row)
    sink = io.BytesIO()
    pq.write_table(pa.table({name: [row.get(name) for row in rows] for name in names}), sink)
    return sink.getvalue()


def make_listing(rows):
    return {"kind": "Listing", "data": {"after": None, "children": [{"kind": "t1", "data": row} for row in rows]}}


CONTENT_BY_FILE_NAME = {
    "RC_2015-04": LINES,
    "RC_2015-04.gz": gzip.compress(LINES),
    "RC_2015-04.bz2": bz2.compress(LINES),
    "RC_2015-04.xz": lzma.compress(LINES),
    "RC_2015-04.ZST": compress_with_long_window(LINES),
    "two.frames_comments.zst": zstd.compress(LINES[:99]) + zstd.compress(LINES[99:]),
    "bom.JSON": codecs.BOM_UTF8 + LINES,
    "utf16.json": LINES.decode().encode("utf-16"),
    "crlf_and_blanks.jsonl": b"\r\n" + LINES.replace(b"\n", b"\r\n \r\n"),
    "nuls.ndjson": b"\0\0" + LINES.rstrip(),
    "array.json": json.dumps(THREAD).encode(),
    "indented.json.gz": gzip.compress(json.dumps(THREAD, indent=2).encode()),
    "jq.json": "\n".join(json.dumps(row, indent=2) for row in THREAD).encode(),
    "page.json": json.dumps({"metadata": {"size": 100}, "data": THREAD}).encode(),
    "indented_page.json": json.dumps({"data": THREAD, "error": None}, indent=1).encode(),
    "pages.jsonl": encode_json_lines([{"data": THREAD[:2]}, {"data": THREAD[2:]}]),
    "listing.json": json.dumps(
        [make_listing(THREAD[:1]), make_listing([THREAD[1] | {"replies": make_listing(THREAD[2:])}])]
    ).encode(),
    "nested.jsonl": encode_json_lines([THREAD[0], THREAD[1] | {"replies": make_listing(THREAD[2:])}]),
    "header_words.csv": encode_csv([{name.replace("_", " ").title(): row[name] for name in row} for row in THREAD]),
    "export.csv": encode_csv(THREAD),
    "spreadsheet.csv": codecs.BOM_UTF8 + encode_csv(THREAD, ";") + b";;;;;;;;;;\r\n",
    "spaced.csv": encode_csv(THREAD, "\t")
    .replace(b"Your", b'"Your')
    .replace(b"packet.", b'packet."')
    .replace(b"\t", b", "),
    "export.tsv": encode_csv(THREAD, "\t"),
    "export.parquet": encode_parquet(THREAD),
}


@pytest.mark.parametrize("name", CONTENT_BY_FILE_NAME)
def test_every_format_gives_same_messages(name):
    assert Reddit().claims(InputFile(name, 1))
    assert read_messages(name, CONTENT_BY_FILE_NAME[name]) == read_messages("clean.jsonl", LINES)


def test_overlapping_files_are_deduplicated(tmp_path):
    for name, content in CONTENT_BY_FILE_NAME.items():
        (tmp_path / name).write_bytes(content)
    result = mine_files(tmp_path, tmp_path)
    assert result.pairs == THREAD_PAIRS
    assert result.report.dropped["duplicate"] == len(THREAD) * (len(CONTENT_BY_FILE_NAME) - 1)


@pytest.mark.parametrize(
    "name", [name for name in CONTENT_BY_FILE_NAME if name.endswith(("z", "z2", "ST", "zst", "quet", "y.json"))]
)
def test_truncated_file_is_named_in_error(name):
    with pytest.raises(UserError, match=f"{name} is truncated"):
        read_messages(name, CONTENT_BY_FILE_NAME[name][:-6])


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("film.srt", b"1\n00:00:01,000 --> 00:00:02,000\nHello.\n", "not a Reddit dump.*line 1: not a JSON"),
        ("chat.jsonl", b'{"id": "1", "text": "Hello."}\n', "neither a comment"),
        ("sales.csv", b"month,total\nMay,3\n", "must name the columns"),
        ("latin.csv", "id,title\np,café\n".encode("cp1252"), "not UTF-8"),
        ("RC_2023-05.zst_blocks", b"\xf4\0\0\0", "zst_blocks format.*JSON Lines"),
        ("deep.json", b"[{" + b'"a":[' * 100_000, "item 1 is not JSON"),
    ],
)
def test_wrong_format_is_rejected_with_cause(name, content, cause):
    with pytest.raises(UserError, match=f"{name} .*{cause}"):
        read_messages(name, content)


@pytest.mark.parametrize(
    ("line", "expected_error"),
    [
        (b'{"id": "x", "bo', "not JSON"),
        (b'{"id": "x", "link_id": "t3_p", "body": "caf\xe9"}', "not UTF-8"),
        (b"[1, 2]", "not a JSON object"),
        (b'{"id": "x", "link_id": "t3_p", "body": ["a"]}', "$.body"),
        (b'{"id": "x", "junk": ' + b"[" * 100_000, "nested too deeply"),
        (b'{"body": "' + b"a" * MAX_RECORD_BYTES + b'"}', "longer than the limit"),
    ],
    ids=range(6),
)
def test_malformed_line_does_not_affect_other_lines(line, expected_error):
    broken, *messages = read_messages(
        "dump", encode_json_lines(THREAD[:1]) + line + b"\n" + encode_json_lines(THREAD[1:])
    )
    assert messages == read_messages("dump", LINES)
    assert isinstance(broken, Broken)
    assert broken.line == 2
    assert expected_error in broken.why


def test_emoji_across_block_boundary_is_intact():
    for offset in range(4):
        body = "a" * offset + "😀" * 30_000  # Ten of them are longer than one block, at each alignment.
        messages = read_messages("dump.zst", zstd.compress(encode_json_lines([make_comment("a", None, body)] * 10)))
        assert [message.markdown for message in messages] == [body] * 10


@pytest.mark.parametrize("template", ["{0}\n{0}\n", "[{0}, {0},]"], ids=["lines", "array"])
def test_unpaired_surrogates_and_nan_are_tolerated(template):
    row = json.dumps(make_comment("a", None, "So \ud83dgood \ude00😀", score=float("nan")))
    messages = read_messages("dump", template.format(row).encode())
    assert [(message.markdown, message.score) for message in messages] == [("So good 😀", None)] * 2


def test_unpaired_surrogate_in_crosspost_parent_is_removed():
    post = make_post("p", "Look", crosspost_parent_list=[{"selftext": "So \ud83dgood"}])
    (message,) = read_messages("dump", json.dumps(post).encode())
    assert message.markdown.strip() == "So good"


@pytest.mark.parametrize(
    ("cells", "column", "expected"),
    [
        ({"score": "\N{MINUS SIGN}1,200"}, "score", -1200),
        ({"over_18": "WAHR"}, "is_adult", True),
        ({"over_18": "FALSCH"}, "is_adult", False),
        ({"over_18": "NA"}, "is_adult", False),
        ({"is_self": "FAUX"}, "is_link", True),
        ({"removed_by_category": "NA"}, "drop", None),
    ],
)
def test_cells_from_spreadsheets_and_r_are_parsed(cells, column, expected):
    (message,) = read_messages("posts.csv", encode_csv([make_post("p", "Rye?", **cells)]))
    assert getattr(message, column) == expected


def test_date_range_error_names_ambiguous_dates(tmp_path):
    (tmp_path / "export.csv").write_bytes(encode_csv([row | {"created_utc": "3/9/2024 16:00"} for row in THREAD]))
    with pytest.raises(UserError, match=r"4 turn\(s\) are undated.*write the dates as 2024-01-31"):
        mine_files(tmp_path, tmp_path / "export.csv", "--since", 2024)


@given(
    st.lists(st.text(st.characters(codec="utf-8"), max_size=30), min_size=1, max_size=12), st.sampled_from([None, 1])
)
@pytest.mark.parametrize("wrap", [list, lambda rows: {"total": 3, "hits": {"hits": rows, "more": None}}])
def test_json_array_is_independent_of_window_boundaries(wrap, bodies, indent):
    rows = [make_comment(str(index), None, body) for index, body in enumerate(bodies)]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(json_rows, "MAX_RECORD_BYTES", 400)
        from_array = read_messages("a.json", json.dumps(wrap(rows), indent=indent, ensure_ascii=False).encode())
    assert from_array == read_messages("a.jsonl", encode_json_lines(rows))


@given(
    st.binary(max_size=60), st.sampled_from(["a.json", "a.csv", "a.parquet", "a.zst"]), st.sampled_from([b"", b"[{"])
)
def test_random_bytes_give_no_messages_or_user_error(random_bytes, name, prefix):
    try:
        items = read_messages(name, prefix + random_bytes)
    except UserError:
        items = []
    assert items == []
