import pytest

from schemas.support.errors import UserError
from schemas.text.decoding import decode_text, decode_unicode, detect_encoding

TEXT = "The café isn’t open on Sundays — try the crêperie next door.\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "utf-16-be", "cp1252"])
def test_encoding_is_detected_and_bom_is_stripped(encoding):
    assert decode_text(TEXT.encode(encoding)) == TEXT


def test_ascii_sample_is_utf8():
    assert detect_encoding(b"prompt,response\n") == "utf-8"


def test_corrupt_utf8_is_not_mistaken_for_legacy_encoding():
    assert decode_text(TEXT.encode() + b"\xe9!") == TEXT + "\ufffd!"


@pytest.mark.parametrize(
    ("text", "encoding", "declared_encoding"),
    [("Да", "koi8-r", "koi8-r"), ("こんにちは", "iso-2022-jp", "iso-2022-jp"), (TEXT, "utf-8", "iso-8859-1")],
)
def test_declared_encoding_is_used_unless_text_is_utf8(text, encoding, declared_encoding):
    assert decode_text(text.encode(encoding), declared_encoding) == text


def test_strict_decoding_accepts_bom_and_rejects_legacy_encoding():
    assert decode_unicode(TEXT.encode("utf-16"), "a.txt") == TEXT
    with pytest.raises(UserError, match=r"^a\.txt is not UTF-8"):
        decode_unicode(TEXT.encode("cp1252"), "a.txt")
