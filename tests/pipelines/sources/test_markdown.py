from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipelines.sources import markdown
from pipelines.sources.references import IMAGE_PLACEHOLDER


def render_single_line(text):
    return " ".join(markdown.convert_markdown_to_text(text).split())


@pytest.mark.parametrize(
    "text",
    [
        "a?x=1&copy=2",
        "2 * 3 * 4",
        "2*3*4 and d*mn, d*mn",
        "snake_case_name",
        "Use List<T> if a < b && b > c; really",
        "<div> is a tag",
        'She said "no" [sic] ~5 times',
        "#1 fan",
        "1984.",
        "-5 degrees",
    ],
)
def test_literal_text_is_unchanged(text):
    assert render_single_line(text) == text
    assert render_single_line(f"{text}\n\n*too*") == f"{text} too"


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("> Rain\n>> Snow\n\nNo. It says:\n\n> Sun", "“Rain\n\nSnow”\n\nNo. It says:\n\nSun"),
        ("# Title\n**bold** _light_ `a*b <c> &amp;`", "Title\n\nbold light a*b <c> &amp;"),
        (
            '[label](http://x.test/a_(b) "tip") <https://x.test> ![gif](giphy|1)',
            f"label https://x.test {IMAGE_PLACEHOLDER}",
        ),
        ("**non**sense", "nonsense"),
        ("I ~~hate~~ love it", "I love it"),
        ("3. mix\n   - gently\n3. bake\n\n---\n\n* eat", "3. mix\n  - gently\n4. bake\n\n- eat"),
        ("a|b\n-|-\n1|2", "a | b\n1 | 2"),
        ("```py\nif a:\n    b\n```", "```\nif a:\n    b\n```"),
        ("Run\r\n\r\n    a  = 1", "Run\n\n```\na  = 1\n```"),
        ("one\n*line*  \nnext\n\nlast", "one line\nnext\n\nlast"),
        ("one\nline\n\nlast", "one line\n\nlast"),
        ("\\*stars\\* &mdash; \\<b>", "*stars* — <b>"),
    ],
)
def test_markup_is_removed_and_structure_is_preserved(source, expected):
    assert markdown.convert_markdown_to_text(source) == expected


@given(st.lists(st.sampled_from([*"*_`[]()<>#~&;|-+=: \n\t", "word", "amp", "\n\n"]), max_size=12).map("".join))
def test_fast_path_matches_parser(text):
    with mock.patch.object(markdown, "_may_have_markup", return_value=True):
        expected = render_single_line(text)
    assert render_single_line(text) == expected
