import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from pipelines.mining.cleaning import _normalize_characters, _normalize_whitespace, _strip_text, clean_texts
from pipelines.mining.filters.language import is_in_language

CODE = "```python\nif x:  \n\tprint( 'a  b' )\n\n\n\ndone()\n```"
WHITESPACE_TEXT = st.lists(st.sampled_from([*"ab \t\n\r\xa0\u2028\u200b`", "```", "    "]), max_size=14).map("".join)


def clean_text(text, curated=False):
    return clean_texts(["before", text, "after"], curated)[1].as_py()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (" a\xa0\u200b c\0d\tcafe\u0301\uffff\n", "a cd café"),
        ("One.  \r\nTwo.\rThree.\r\n \r\n\r\n\r\nFour.", "One.\nTwo.\nThree.\n\nFour."),
        ("1. Mix\n   - flour  and  salt\n2. Bake", "1. Mix\n   - flour and salt\n2. Bake"),
        (f"Run  this:\n\n\n{CODE}  \nand  wait.", f"Run this:\n\n{CODE}\nand wait."),
        ("````\n```\na  b\n````\nc  d", "````\n```\na  b\n````\nc d"),
        ("Use  `a  b`  here", "Use `a  b` here"),
        ("\n\n    x  = 1\n    yy = 2\n", "    x  = 1\n    yy = 2"),
        ("     Far  in.", "Far in."),
    ],
)
def test_whitespace_normalization_preserves_structure(text, expected):
    assert clean_text(text) == expected


def test_long_run_of_combining_marks_is_normalized_in_chunks():
    assert clean_text("1" + "\u0301\u0323" * 64) == "1" + ("\u0323" * 32 + "\u0301" * 32) * 2


def test_curated_text_keeps_its_whitespace():
    text = "One.  Two.  \n\n\n|  a\t|\n10\xa0km"
    assert clean_text(f"\ufeff {text}\n".replace("\n", "\r\n"), curated=True) == text


@given(WHITESPACE_TEXT, st.booleans())
@example("\xa0", True)
def test_prefilter_has_no_false_negatives_and_words_are_preserved(text, curated):
    normalize = _strip_text if curated else _normalize_whitespace
    assert clean_text(text, curated) == normalize(_normalize_characters(text, curated))
    assert clean_text(text, curated).split() == text.replace("\u200b", "").split()


@given(st.text(st.characters(codec="utf-8")))
def test_language_identification_accepts_any_cleaned_text(text):
    assert is_in_language(clean_text(text), "en") in (True, False)


@pytest.mark.parametrize(
    ("text", "language", "expected"),
    [
        ("Are you coming to the market with us tomorrow? No way!", "en", True),
        ("Kommst du morgen mit uns auf den Markt? Auf keinen Fall!", "en", False),
        ("Kommst du morgen mit uns auf den Markt? Auf keinen Fall!", "de", True),
        ("האם אתה בא איתנו מחר לשוק? אין מצב", "he", True),
        ("Yes. :)", "en", True),
        ("Immobilie Kapitalanlage derzeit lol", "en", False),  # pycld2 is unreliable, so langdetect decides.
    ],
)
def test_language_identification(text, language, expected):
    assert is_in_language(text, language) == expected


@pytest.mark.parametrize("codec", ["latin-1", "cp1252"])
def test_mojibake_is_fixed_unless_curated(codec):
    text = "My résumé – it’s short."
    mojibake = text.encode().decode(codec)
    assert clean_texts([mojibake, "NÃO, à côté"]).to_pylist() == [text, "NÃO, à côté"]
    assert "rÃ©sumÃ©" in clean_texts([mojibake], curated=True)[0].as_py()
