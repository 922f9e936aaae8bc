import io

import pytest

from schemas.support.errors import UserError
from schemas.text.csv_reader import read_csv, sniff_format


def read_rows(text, **options):
    csv_format = sniff_format(text, lambda cells: "prompt" in cells, **options)
    return list(read_csv(io.StringIO(text, newline=""), csv_format, "a.csv"))


@pytest.mark.parametrize(
    ("text", "is_csv", "expected"),
    [
        ("prompt;reply\n1,5;2,5\n", True, [["prompt", "reply"], ["1,5", "2,5"]]),
        ("Tea, or not?|No.\nWell, why?|Late.\n", True, [["Tea, or not?", "No."], ["Well, why?", "Late."]]),
        ("Tea, or not?\nWhy?\n", True, [["Tea, or not?"], ["Why?"]]),
        ('"Tea" or not?\tNo.\n', True, [['"Tea" or not?', "No."]]),
        ("Tea, please.\nWell, why?\n", False, [["Tea, please."], ["Well, why?"]]),
        ('"Tea?"\n"Why?"\n', False, [['"Tea?"'], ['"Why?"']]),
        ("", True, []),
    ],
)
def test_delimiters_and_quoting_are_distinguished_from_punctuation(text, is_csv, expected):
    assert [row.cells for row in read_rows(text, is_csv=is_csv)] == expected


def test_row_and_line_numbers_account_for_excel_hint_blank_rows_and_multiline_cells():
    rows = read_rows('sep=;\nprompt;reply\n\n"a\nb";c\nd;e\n')
    assert [(row.row_number, row.line_number) for row in rows] == [(1, 2), (3, 5), (4, 6)]


def test_unclosed_quote_is_reported_with_its_row():
    with pytest.raises(UserError, match=r"^a\.csv, row 2, cannot be read \(line 3"):
        read_rows('prompt,reply\n"a,b\nc,d\n')
