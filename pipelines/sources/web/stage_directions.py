"""Removes stage directions from speech, and extracts scene breaks, asides and addressees from them."""

import re
from typing import NamedTuple

from pipelines.sources.web.layout import Line

_BRACKETED = re.compile(r"( ?(?:\((?:[^()]|\([^()]*\))*+(?:\)|$)|\[[^\[\]]*+(?:\]|$)))")
_SCRIPT_DIRECTION = re.compile(
    r"(?:Enter|Exit)(?:\.?$| [A-Z]| [\w ,]{1,80}\w$)|Re-enter|Exeunt|(?:INT|EXT)\. |(?:CUT|FADE) "
)
_SOUND_DESCRIPTION = re.compile(
    r"\b(?:laugh|chuckl|giggl|applau|sigh[s\W]|paus[ei]|cross-?talk|inaudible|unintelligible|smil[ei]|cough|nods"
    r"|shrug|whisper|clears|lacht|rires?\b|risas)"
    r"|^\W*(?:sic|music|beat|silence|\d{1,2}(?::\d\d)*|(?:s?he|they) \w+.*)\W*$",
    re.IGNORECASE,
)
_DELIVERY_NOTE = re.compile(r"\[(?:[a-z]+(?:s|ing|ly)\b|to [A-Z]|\W)")
_FIRST_OR_SECOND_PERSON = re.compile(r"\b(?:I|[Ww]e|[Mm]y|[Oo]ur|[Yy]ou)\b")
_SCENE_CHANGE = re.compile(
    r"\b(?:scene|cuts? to|time lapse|later|meanwhile|flashback|commercial|credits|break|fades?|clip|video(?:tape)?"
    r"|enter(?:s|ed|ing)?|exit(?:s|ed|ing)?|exeunt|leaves?|leaving"
    r"|(?:walks|comes|goes|storms) (?:in|out|off)|hangs up)\b",
    re.IGNORECASE,
)
_ASIDE = re.compile(
    r"\b(?:aside|to (?:him|her)self|thinking|voice-? ?over|v\.o"
    r"|sings|singing|read(?:s|ing)|on (?:the )?(?:tv|phone))\b",
    re.I,
)
_ADDRESSEE = re.compile(r"(?:^\W|\b(?:turns|turning|and) )[Tt]o (?:the )?(\w+)")
_MAX_GESTURE_WORDS = 12  # A longer direction describes an event, which the next speech responds to.


class Utterance(NamedTuple):
    text: str
    starts_after_event: bool  # Preceded by a scene break, such as the speaker's entrance.
    ends_before_event: bool  # Followed by a scene break, such as an exit.
    is_aside: bool
    addressee: str | None  # Case-folded, from the leading stage direction.


def is_direction(line: Line) -> bool:
    """Returns whether the entire `line` is a stage direction."""
    if line.text[0] in "([":
        return not any(map(str.isalnum, _BRACKETED.sub("", line.text)))
    return bool(_SCRIPT_DIRECTION.match(line.text))


def is_scene_break(direction: str) -> bool:
    is_long = len(direction.split()) > _MAX_GESTURE_WORDS
    return is_long or bool(_SCENE_CHANGE.search(direction) or _SCRIPT_DIRECTION.match(direction))


def extract_utterances(text: str, *, is_script: bool) -> list[Utterance]:
    """Removes stage directions from `text`, and splits it at scene breaks and changes of addressee.

    If `is_script` is true, all bracketed text is a stage direction. Otherwise most of it is kept as speech.
    """
    utterances: list[Utterance] = []
    fragments: list[str] = []
    leading_direction = trailing_direction = previous_text = ""
    for index, fragment in enumerate(_BRACKETED.split(text)):
        content = fragment.strip()
        if index % 2 == 0:
            if any(map(str.isalnum, content)):
                if (
                    trailing_direction
                    and previous_text[-1] in ".?!…"
                    and (is_scene_break(trailing_direction) or _has_new_addressee(trailing_direction))
                ):
                    utterances.append(_build_utterance(fragments, leading_direction, ""))
                    fragments, leading_direction = [], trailing_direction
                previous_text, trailing_direction = content, ""
            fragments.append(f" {fragment}" if fragment[:1].isalnum() else fragment)
        elif not is_script and not _is_inline_direction(content, is_between_sentences=previous_text[-1:] in ".?!…"):
            # An editorial insertion is part of the sentence.
            fragments.append(fragment.replace("[", "").replace("]", ""))
        elif previous_text:
            trailing_direction = content
        else:
            leading_direction = leading_direction or content
    return [*utterances, _build_utterance(fragments, leading_direction, trailing_direction)]


def _has_new_addressee(direction: str) -> bool:
    return bool(_ADDRESSEE.search(direction) or _ASIDE.search(direction))


def _build_utterance(fragments: list[str], leading_direction: str, trailing_direction: str) -> Utterance:
    text = "\n".join(" ".join(line.split()) for line in "".join(fragments).split("\n"))
    addressee = _ADDRESSEE.search(leading_direction)
    return Utterance(
        text.lstrip(":,; \n").rstrip(),
        starts_after_event=is_scene_break(leading_direction),
        ends_before_event=is_scene_break(trailing_direction),
        is_aside=bool(_ASIDE.search(leading_direction)),
        addressee=addressee[1].casefold() if addressee else None,
    )


def _is_inline_direction(text: str, *, is_between_sentences: bool) -> bool:
    if len(text.split()) > _MAX_GESTURE_WORDS or _FIRST_OR_SECOND_PERSON.search(text):
        return False
    return is_between_sentences or bool(_SOUND_DESCRIPTION.search(text) or _DELIVERY_NOTE.match(text))
