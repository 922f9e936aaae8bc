"""Parses speaker labels: "Ann Lee:", "ANN (softly).", "Q." or a name on its own line."""

import re
from typing import NamedTuple

from pipelines.sources.web.layout import Line

QUESTION = "Q"
ANSWER = "A"
QUESTION_MARK = re.compile(r"[?？؟]")

_TIME = r"[\[(]?\d{1,2}:\d\d(?::\d\d)?(?:[.,]\d{1,3})?[\])]?"
_LINE_TIMESTAMP = re.compile(rf"^{_TIME}(?:$|\s+[-–]?\s*(?=[^\s:]{{1,20}}(?: [^\s:]{{1,20}}){{0,3}}:))")
_LEADING_TIME = re.compile(r"^[\[(]\d{1,2}:\d\d(?::\d\d)?[\])]:?\s*")
_NAME = r"(?P<name>[^\W\d_][^:：()\[\]!?;\"“”=|<>]{0,59}?)"
_ANNOTATION = rf"(?: ?(?P<direction>[(\[][^()\[\]]{{1,80}}[)\]])| (?P<time>{_TIME}))?"
_LABEL_WITH_COLON = re.compile(rf"{_NAME}{_ANNOTATION} ?(?:：|:(?![/\d:)])) ?(?P<speech>.*)")
_LABEL_WITH_PERIOD_OR_DASH = re.compile(
    rf"{_NAME}{_ANNOTATION}(?<!\bMR)(?<!\bMRS)(?<!\bMS)(?<!\bDR)(?:\.| ?[—–]) (?P<speech>.+)"
)
_STANDALONE_LABEL = re.compile(rf"{_NAME}{_ANNOTATION}\.?(?P<speech>)")
_QUESTION_OR_ANSWER = re.compile(
    r"(?:(?P<question>q|question|frage|pregunta)|a|answer|ans|antwort|réponse|respuesta) ?#?\d*"
)
_NAME_PARTICLES = set("and & of the de del da di la le van von der den al bin".split())  # noqa: SIM905
_MAX_NAME_WORDS = 5

# Common labels of form fields, notices and sentences. The list is not exhaustive: `transcript` also checks that the
# labeled text is dialogue.
_FIELD_NAME = re.compile(
    r"""(?:.*\ )?(?:credits?|by|sources?|notes?|tips?|date|time|rating|tags?|categor(?:y|ies)|updated?|links?
        |examples?|reading|articles?|posts?|more|also|warnings?|images?|photos?|title)
    |pros?|cons?|pingback|trackback|caution|important|danger|error|hint|info|disclaimer|disclosure|edit|p\.?s\.?|re
    |related|read|watch|listen|see|share|reply|quote|comments?|subject|from|to|cc|sent|posted|joined|location|author
    |name|address|phone|tel|fax|e-?mail|website|price|cost|size|colou?r|type|status|description|summary|verdict
    |step|day|week|part|chapter|act|scene|section|figure|fig|table|option|rule|item|lesson|exercise|episode|no
    |problem|issue|cause|solution|fix|myth|fact|truth|reality|claim|explanation|definition|meaning|translation
    |input|output|result|usage|syntax|returns|ingredients|instructions|directions|method|video|transcript|setting
    |likes?|dislikes?|advantages?|disadvantages?|strengths?|weakness(?:es)?|(?:the\ )?(?:good|bad|ugly|end)|do|don't
    |before|after|what|where|when|why|how|who|first|second|third|finally|remember|plus|bonus|advertisement
    |vorteile?|nachteile?|foto|bild|quelle|hinweis|achtung|tipp|beispiel|fazit|avantages|inconvénients|fuente""",
    re.VERBOSE,
)


class Label(NamedTuple):
    name: str  # Case-folded, or QUESTION or ANSWER.
    speech: str  # The rest of the line, prefixed with the label's stage direction if it has one.
    is_standalone: bool  # The speech starts on the next line.
    is_emphasized: bool  # Bold or uppercase, unlike the start of an ordinary sentence.

    @property
    def is_field(self) -> bool:
        return bool(_FIELD_NAME.fullmatch(re.sub(r" ?(?:#?\d+|\b[ivx]+)$", "", self.name)))


def strip_timestamp(line: Line) -> Line:
    return line._replace(text=_LINE_TIMESTAMP.sub("", line.text)) if line.text[0] in "[(0123456789" else line


def parse_label(line: Line) -> Label | None:
    if line.is_link or (line.is_heading and not line.text.endswith(("?", ":"))):  # A headline may quote a speaker.
        return None
    for pattern in (_LABEL_WITH_COLON, _LABEL_WITH_PERIOD_OR_DASH, _STANDALONE_LABEL):
        if not (match := pattern.fullmatch(line.text)):
            continue
        name = match["name"].partition(",")[0].strip()  # "ANN LEE, HOST:"
        is_emphasized = match["name"].isupper() or match["name"] in line.bold_prefix
        if not _is_name(name) or ("," in match["name"] and not is_emphasized):
            continue
        if pattern is _LABEL_WITH_COLON or _is_label_without_colon(match, line):
            speech = _LEADING_TIME.sub("", match["speech"])
            if speech.isupper() and speech.endswith(":"):  # "ANN: BOB:" labels simultaneous speakers.
                speech = ""
            direction = _LEADING_TIME.sub("", match["direction"] or "")
            return Label(_normalize_name(name), f"{direction} {speech}".strip(), not speech, is_emphasized)
    return None


def _is_label_without_colon(match: re.Match[str], line: Line) -> bool:
    name = match["name"]
    is_bold_prefix = line.bold_prefix.rstrip(".—– ") in (name, f"{name} {match['direction']}")
    is_uppercase = name.isupper() and (len(name) > 1 or name in (QUESTION, ANSWER))
    # "Ann Lee 12:07", the format of transcription services.
    has_timestamp = bool(match["time"]) and not match["speech"]
    return not line.is_heading and (is_uppercase or is_bold_prefix or has_timestamp)


def _is_name(name: str) -> bool:
    words = name.split()
    return (
        len(words) <= _MAX_NAME_WORDS
        and not words[0].islower()
        and all(not word.islower() or word in _NAME_PARTICLES for word in words)
    )


def _normalize_name(name: str) -> str:
    name = " ".join(name.casefold().replace(".", " ").replace("’", "'").split())
    if role := _QUESTION_OR_ANSWER.fullmatch(name):
        return QUESTION if role["question"] else ANSWER
    return name
