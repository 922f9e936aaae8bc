"""Decodes the bytes of users' files.

`decode_unicode` is strict, for files that the user wrote and can save again. `decode_text` detects legacy encodings and
never fails, for scraped text. A stream passes its first block to `detect_encoding`.
"""

import codecs
import os

from schemas.support.errors import UserError

# UTF-32 comes first, because its little-endian byte order mark starts with that of UTF-16.
_BOM_ENCODINGS = {
    (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE): "utf-32",
    (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE): "utf-16",
    (codecs.BOM_UTF8,): "utf-8-sig",
}
_MAX_UTF8_NUL_FRACTION = 0.03  # More NUL bytes suggest UTF-16 or UTF-32 without a byte order mark.
_ISO_2022_ESCAPE = b"\x1b$"  # ISO-2022 text is 7-bit, so it would pass as UTF-8.


def decode_unicode(data: bytes, path: str | os.PathLike[str]) -> str:
    """Decodes UTF-8, or the encoding that a byte order mark gives. Otherwise raises a UserError that names `path`."""
    try:
        return data.decode(get_bom_encoding(data) or "utf-8")
    except UnicodeDecodeError:
        raise UserError(f"{path} is not UTF-8 text; save it as UTF-8 (in a spreadsheet, CSV UTF-8)") from None


def decode_text(data: bytes, declared_encoding: str | None = None) -> str:
    """Decodes `data` in its detected encoding. Invalid bytes become U+FFFD."""
    return data.decode(detect_encoding(data, declared_encoding), errors="replace")


def get_bom_encoding(data: bytes) -> str | None:
    """Returns the codec that reads and strips the byte order mark of `data`, or None if there is no such mark."""
    return next((encoding for boms, encoding in _BOM_ENCODINGS.items() if data.startswith(boms)), None)


def detect_encoding(sample: bytes, declared_encoding: str | None = None, *, min_confidence: float = 0.0) -> str:
    """Returns the codec for `sample`: that of its byte order mark, else UTF-8 if it fits, else chardet's result.

    Args:
        declared_encoding: From an HTTP header or the format's specification. Used only if it can decode `sample`.
        min_confidence: If chardet's confidence is lower, the result is "utf-8".
    """
    if bom_encoding := get_bom_encoding(sample):
        return bom_encoding
    if _is_probably_utf8(sample):
        return "utf-8"
    import chardet  # Lazy: it is slow to load and seldom needed.

    if declared_encoding:  # chardet accepts a declaration only as markup.
        sample = f'<meta charset="{declared_encoding}">'.encode() + sample
    result = chardet.detect(
        sample, encoding_era=chardet.EncodingEra.MODERN_WEB, prefer_superset=True, max_bytes=len(sample)
    )
    return (result["confidence"] >= min_confidence and result["encoding"]) or "utf-8"


def _is_probably_utf8(sample: bytes) -> bool:
    """Tolerates corruption: up to half of the non-ASCII characters may be invalid."""
    if sample.count(0) > _MAX_UTF8_NUL_FRACTION * len(sample) or _ISO_2022_ESCAPE in sample:
        return False
    text = sample.decode(errors="replace")
    return 2 * text.count("\ufffd") <= len(text) - len(text.encode("ascii", "ignore"))
