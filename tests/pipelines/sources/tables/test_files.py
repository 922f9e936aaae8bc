import codecs
import datetime
import gzip
import io
import json

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipelines.sources.cell_parsing import parse_list
from pipelines.sources.tables.source import Tables
from schemas.support.errors import UserError
from tests.pipelines.sources.tables.samples import (
    encode_csv,
    encode_json_lines,
    make_chat,
    make_input_file,
    mine_tables,
)

PAIRS = [
    ("Is the café next door open on Sundays?", 'It is, from ten; ask for the "rider’s breakfast".'),
    ("What does a new chain cost, with fitting?", "About £25.\nThe fitting is free."),
]
TABLE = [("Question", "Answer"), *PAIRS]
OBJECTS = [{"question": question, "answer": answer} for question, answer in PAIRS]


def encode_parquet(columns):
    sink = io.BytesIO()
    pq.write_table(pa.table(columns), sink, compression="zstd")
    return sink.getvalue()


def encode_workbook(number_formats=(), **sheets):
    """`number_formats` apply to the last sheet's cells B2, B3 and so on."""
    workbook, sink = openpyxl.Workbook(), io.BytesIO()
    for title, rows in sheets.items():
        sheet = workbook.create_sheet(title)
        for row in rows:
            sheet.append(row)
    for row_number, number_format in enumerate(number_formats, 2):
        sheet.cell(row_number, 2).number_format = number_format
    workbook.save(sink)
    return sink.getvalue()


CONTENT_BY_FILE_NAME = {
    "titled.xlsx": encode_workbook(faq=[["Help desk"], [], *TABLE]),
    "headless.xlsx": encode_workbook(faq=PAIRS),
    "licence-faq.csv": encode_csv(*TABLE),
    "requirements.csv": encode_csv(*TABLE),
    "plain.csv": encode_csv(*TABLE),
    "bom.CSV": codecs.BOM_UTF8 + encode_csv(*TABLE, delimiter=";").encode(),
    "windows.csv": encode_csv(*TABLE).encode("cp1252"),
    "unicode.txt": encode_csv(*TABLE, delimiter="\t").encode("utf-16"),
    "mac.csv": encode_csv(*TABLE, lineterminator="\r", quoting=1),
    "hint.csv": "sep=;\r\n" + encode_csv(*TABLE, delimiter=";"),
    "titled.csv": encode_csv(["Help desk", "", ""], [], *[(*row, "") for row in TABLE], ["", "", ""]),
    "indexed.csv": encode_csv(["", " ANSWER ", "question"], *[(index, a, q) for index, (q, a) in enumerate(PAIRS)]),
    "headless.csv": encode_csv(*PAIRS),
    "headless.tsv": encode_csv(*[(*row, "") for row in PAIRS], delimiter="\t"),
    "packed.tsv.gz": gzip.compress(encode_csv(*TABLE, delimiter="\t").encode()),
    "lines.jsonl": encode_json_lines(*OBJECTS),
    "lines.txt": encode_json_lines(*OBJECTS),
    "array.json": json.dumps(OBJECTS, indent=2),
    "wrapped.json": json.dumps({"version": 2, "faq": OBJECTS}),
    "lists.json": json.dumps(PAIRS),
    "lists.jsonl": encode_json_lines(*PAIRS),
    "table.parquet": encode_parquet({"q": [q for q, _ in PAIRS], "a": [a for _, a in PAIRS], "picture": [b"\xff"] * 2}),
}


@pytest.mark.parametrize("name", CONTENT_BY_FILE_NAME)
def test_every_format_gives_same_pairs(name):
    assert Tables().claims(make_input_file(name, ""))
    result = mine_tables({name: CONTENT_BY_FILE_NAME[name]})
    assert (result.pairs, result.broken) == (PAIRS, [])


def test_repository_files_are_not_claimed():
    names = ["README.txt", "LICENSE.txt", "requirements-dev.txt", "_report.json", "~$faq.xlsx"]
    assert [name for name in names if Tables().claims(make_input_file(name, ""))] == []


def test_workbook_cells_are_read_as_displayed():
    values, number_formats, expected_texts = zip(
        (1.1, "0.00", "1.10"),
        (0.2, "0%", "20%"),
        (1200, '"£"#,##0.00_);[Red]0', "£1,200.00"),
        (42, "00000", "00042"),
        (0.1 + 0.2, "General", "0.3"),
        (datetime.date(2024, 1, 31), "yyyy-mm-dd", "2024-01-31"),
        strict=True,
    )
    workbook = encode_workbook(number_formats, faq=[("q", "a"), *enumerate(values)])
    assert tuple(response for _, response in mine_tables({"a.xlsx": workbook}).pairs) == expected_texts


def test_every_sheet_with_header_is_read():
    workbook = encode_workbook(notes=[["Draft"], ["Ask Jo"]], train=TABLE[:2], test=TABLE[::2])
    result = mine_tables({"a.xlsx": workbook})
    assert [result.rows[response]["split"] for _, response in PAIRS] == ["train", "test"]
    assert result.dropped == {"other_sheet": 2}


def test_row_with_surplus_empty_cell_is_malformed():
    result = mine_tables({"a.csv": "q,a,notes\nHi,Hello,\nOpen?,Yes, until five,\n"})
    assert result.pairs == [("Hi", "Hello")]
    assert [(broken.line, broken.why) for broken in result.broken] == [(3, "4 fields where the table has 3")]


def test_note_names_unused_text_columns_and_escapes_file_name(capsys):
    mine_tables({"a\x1b[2J\n.csv": "q,a,passage,votes,doc_id\nWho?,Jo,Jo won.,3,abc\n"})
    note = capsys.readouterr().err
    assert note.startswith("note: a\\x1b[2J\\n.csv: ")
    assert note.endswith("; unused text columns: 'passage'\n")


def test_korean_code_page_is_detected():
    pairs = [("자전거를 빌릴 수 있나요?", "네, 하루에 이만 원입니다."), ("주말에도 문을 여나요?", "토요일에만 엽니다.")]
    assert mine_tables({"a.csv": encode_csv(("Q", "A"), *pairs).encode("cp949")}).pairs == pairs


def test_quotes_are_literal_in_unquoted_tsv():
    pairs = [('"Fixie" means what?', '"one gear'), ("Which size?", 'The 26" wheel."')]
    assert mine_tables({"a.tsv": "".join(f"{prompt}\t{response}\n" for prompt, response in pairs)}).pairs == pairs


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "Frage,Antwort\nWann?,Heute.\n", r"1 \('Frage'\), 2 \('Antwort'\); name them with --prompt_column"),
        ("a.csv", "Customer message,Agent reply\nWhen?,Today.\n", "no header with recognized column names"),
        ("a.csv", "When?,Today.,Shop\n", r"3 \('Shop'\).*by number"),
        ("a.csv", "question,answer,reply\na,b,c\n", "response in 'answer' or 'reply'.*--response_column"),
        ("a.csv", "question,answer,answer\na,b,c\n", "could have its response in"),
        ("a.csv", "user,text,response\na,b,c\n", "prompt in 'user' or 'text'"),
        ("a.csv", "ticket_id,customer,agent,text\n1,a,b,c\n", "a pair or a turn"),
        ("a.csv", "text,parent_id\na,\n", "--id_column"),
        ("a.jsonl", encode_json_lines({"title": "a", "year": 1}), "its columns are 'title', 'year'"),
        ("a.jsonl", "Dear diary\n", "line 1: not JSON"),
        ("a.json", json.dumps(OBJECTS)[:-9], "truncated"),
        ("a.json", json.dumps(OBJECTS, ensure_ascii=False).encode("cp1252"), "not UTF-8"),
        ("a.csv", encode_csv(*TABLE).encode() + b"caf\xe9,x\n", "not UTF-8"),
        ("a.csv", encode_csv(*TABLE)[:-9], "truncated"),
        ("a.csv", "q,a" + "," * 5000 + "\n", "limit of 1,000 columns"),
        ("a.xlsx", b"PK\3\4" + bytes(30), "not an .xlsx workbook"),
        ("a.xls", b"\xd0\xcf\x11\xe0" + bytes(30), "save the table as CSV"),
        ("a.csv", "q,a,label\n" + "a,b,1\n" * 200 + "c,d,0\n", "--weight_column label .* --ignore_columns label"),
        ("a.csv", "q,a,split\na,b,train\nc,d,not_train\n", "line 3: unknown split 'not_train'; use one of train"),
    ],
    ids=range(19),
)
def test_ambiguous_or_invalid_file_is_rejected_with_cause(name, content, message):
    with pytest.raises(UserError, match=f"{name},? .*{message}"):
        mine_tables({name: content})


def test_column_flags_override_inference():
    table = {"a.csv": "Frage,Antwort,context\nWann?,Heute.,Laden\n"}
    assert mine_tables(table, prompt_column="frage", response_column="Antwort").pairs == [("Wann?", "Heute.")]
    assert mine_tables({"a.csv": "7,Wann?,Heute.\n"}, prompt_column="2", response_column="3").pairs == [
        ("Wann?", "Heute.")
    ]
    with pytest.raises(UserError, match=r"has no column 'Antwrt'.*'Antwort'"):
        mine_tables(table, prompt_column="Frage", response_column="Antwrt")


def test_inferred_columns_and_skipped_files_are_logged(capsys):
    result = mine_tables({"a.jsonl": encode_json_lines(*OBJECTS), "about.json": '{"rows": 2}'})
    assert result.pairs == PAIRS
    assert capsys.readouterr().err.splitlines() == [
        "note: a.jsonl: read as one prompt and response per row: prompt from 'question', response from 'answer'",
        "note: about.json: skipped, because it has no rows",
    ]


@pytest.mark.parametrize(
    ("row", "expected_error"),
    [
        (7, "not a JSON object"),
        ({"messages": []}, "no turns"),
        ({"messages": [{"said": "Hi"}]}, "a turn with no text"),
        ({"messages": "[{'role': 'user', 'content': 'Hi"}, "neither JSON nor"),
        ({"messages": ["a"] * 20_001}, "limit of 20,000 turns"),
        (make_chat("user: Hi") | {str(index): index for index in range(1000)}, "limit of 1,000 fields"),
    ],
    ids=range(6),
)
def test_malformed_row_does_not_affect_other_rows(row, expected_error):
    result = mine_tables({"a.jsonl": encode_json_lines(make_chat("user: Hi", "assistant: Hello"), row)})
    assert result.pairs == [("Hi", "Hello")]
    assert [(broken.line, expected_error in broken.why) for broken in result.broken] == [(2, True)]


def test_parquet_expansion_is_limited():
    long_column = pa.DictionaryArray.from_arrays([0] * 1000, ["a" * 200_000])
    sink = io.BytesIO()
    pq.write_table(pa.table({"q": long_column, "a": ["b"] * 1000}), sink, compression="zstd", store_schema=False)
    with pytest.raises(UserError, match="expands more than 500 times"):
        sum(1 for _ in Tables().read(make_input_file("a.parquet", sink.getvalue())))


@given(st.lists(st.text(st.characters(codec="utf-8")), max_size=6))
def test_list_cell_round_trips_through_json_python_and_numpy(texts):
    turns = [{"role": None, "content": text} for text in texts]
    for items in (texts, turns):
        for serialized in (json.dumps(items), str(items), str(np.array(items, object))):
            assert parse_list(serialized) == items


def test_nested_arrays_and_tuples_parse_as_lists():
    serialized = str([{"a": np.array(["x(", "y"], object), "b": np.array([1, 2]), "c": ("p", None)}])
    assert parse_list(serialized) == [{"a": ["x(", "y"], "b": [1, 2], "c": ["p", None]}]
