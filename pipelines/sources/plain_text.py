"""String helpers that several sources share."""

import html
import re
import unicodedata

_ENTITY = re.compile(r"&#?\w{1,32};")
_SURROGATE = re.compile("[\ud800-\udfff]")
_NON_ALPHANUMERIC_BYTES = bytes(code for code in range(128) if not chr(code).isalnum())


def remove_surrogates(text: str) -> str:
    """Removes unpaired surrogates, which JSON can escape but UTF-8 cannot encode."""
    return text if text.isascii() else _SURROGATE.sub("", text)


def decode_entities(text: str) -> str:
    """Decodes only entities that end in a semicolon: `html.unescape` alone would also rewrite "rock&copy"."""
    return _ENTITY.sub(lambda entity: html.unescape(entity[0]), text) if "&" in text else text


def join_title_and_body(title: str, body: str) -> str:
    """Joins a post's title and body as sentences. It adds a period if the title lacks final punctuation."""
    body, lacks_punctuation = body.strip(), unicodedata.normalize("NFC", title)[-1:].isalnum()
    separator = "\n\n" if body.startswith(("```", "- ", "1. ")) else " "  # Code and lists need a line of their own.
    return f"{title}{'.' if body and lacks_punctuation else ''}{separator}{body}".strip()


def filter_alphanumeric(text: str) -> str:
    """Removes all but letters and digits, to compare texts regardless of whitespace and punctuation."""
    if text.isascii():  # Fast path: `bytes.translate`.
        return text.encode().translate(None, _NON_ALPHANUMERIC_BYTES).decode()
    return "".join(filter(str.isalnum, text))
