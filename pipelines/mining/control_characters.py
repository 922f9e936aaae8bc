"""Removes control characters, terminal escape sequences and other invisible code points."""

import re

_CONTROLS = "\x00-\x08\x0e-\x1b\x7f-\x84\x86-\x9f"  # Excluding whitespace.
# Unicode's Default_Ignorable_Code_Point: zero-width spaces, direction marks, fillers, variation selectors, tags...
_IGNORABLE = (
    "\xad\u034f\u061c\u115f\u1160\u17b4\u17b5\u180b-\u180f\u200b-\u200f\u202a-\u202e\u2060-\u206f\u3164\ufe00-\ufe0f"
    "\ufeff\uffa0\ufff0-\ufff8\U0001bca0-\U0001bca3\U0001d173-\U0001d17a\U000e0000-\U000e0fff"
)
_ANNOTATION_MARKS = "\ufff9-\ufffb"
_NONCHARACTERS = "\ufdd0-\ufdef" + "".join(chr(plane << 16 | low) for plane in range(17) for low in (0xFFFE, 0xFFFF))
_INVISIBLE = _CONTROLS + _IGNORABLE + _ANNOTATION_MARKS + _NONCHARACTERS
INVISIBLE_PATTERN = f"[{_INVISIBLE}]"

_SHAPEABLE = f"[^\x00-\xa0{_INVISIBLE}]"  # An emoji or letter whose glyph a joiner or variation selector may change.
_JOINER = "[\u200c\u200d]"
_FLAG_TAGS = "|".join(
    "".join(chr(0xE0000 + ord(letter)) for letter in f"{region}\x7f") for region in ("gbeng", "gbsct", "gbwls")
)
# Sequences that are kept because they change how the adjacent character renders. A longer run can only hide data.
_RENDERED_SEQUENCES = (
    f"(?<=\U0001f3f4)(?:{_FLAG_TAGS})",
    f"(?<={_SHAPEABLE})(?:[\ufe00-\ufe0f]{_JOINER}?|{_JOINER}{{1,2}})",
    f"{_JOINER}(?={_SHAPEABLE})",
    "(?<=[#*0-9])\ufe0f(?=\u20e3)",  # A keycap.
    "(?<=[\u3400-\u9fff\U00020000-\U0003ffff])[\U000e0100-\U000e01ef]",  # A variant of a Han character.
    "(?<=[\u1820-\u18aa])[\u180b-\u180f]",  # A variant of a Mongolian letter.
)
_TERMINAL_ESCAPE = r"(?:\x1b\[|\x9b)[0-?]*+[ -/]*+[@-~]|\x1b[\]P^_][^\x07\x1b\n]*+(?:\x07|\x1b\\)|\x1b\(B"

_find_invisible = re.compile(INVISIBLE_PATTERN).search
_replace_invisible = re.compile(
    f"(?={INVISIBLE_PATTERN})(?:({'|'.join(_RENDERED_SEQUENCES)})|{_TERMINAL_ESCAPE}|.)"
).sub


def remove_invisible(text: str) -> str:
    return _replace_invisible(r"\1", text) if _find_invisible(text) else text
