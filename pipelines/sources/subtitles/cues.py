"""The `Cue` type, and parsers for SubRip, WebVTT and SubStation Alpha."""

import itertools
import re
from collections.abc import Iterator

import msgspec

from pipelines.sources.base import Broken
from pipelines.sources.plain_text import decode_entities, filter_alphanumeric


class Cue(msgspec.Struct, array_like=True, gc=False):
    """The text displayed between `start` and `end`."""

    start: float  # Seconds.
    end: float
    text: str  # May contain newlines and markup.
    speaker: str | None = None  # Set only if the format has a speaker field.


_TIMESTAMP = r"(?:(\d{1,4}):)?(\d{1,2}): ?(\d{1,2})(?:[,.:](\d{1,6}))?"
_TIMING = re.compile(rf"\s*{_TIMESTAMP} *-{{1,2}} ?> *{_TIMESTAMP}")
TIMING_LINE = re.compile(r"^(.{0,40}?\d(?: *-- ?>| -> ).*)$", re.MULTILINE)
_CUE_NUMBER = re.compile(r"(?:\A|\n)[ \t\ufeff]*\d+[ \t]*\n\s*\Z")
_VOICE_TAG = re.compile(r"<v(?:\.[^\s<>]*)? ([^<>]+)>")
_RUBY_TEXT = re.compile(r"<rt>[^<]*(?:</rt>)?")
_NON_SPEECH_STYLE = re.compile(
    r"sign|song|lyric|kara|romaji|kanji|credit|note|typeset|(?<!sub)title|(?<![a-z])(?:op|ed|ts|opening|ending)(?![a-z])",
    re.IGNORECASE,
)
_NON_SPEAKER_NAME = re.compile(
    r"(?:on.?)?screen|(?:.* )?(?:signs?|text|title|caption|notes?|typeset\w*|lyrics?)\b", re.IGNORECASE
)
_POSITION_TAG = re.compile(r"\\(?:pos|move|org|i?clip)\(")
_KARAOKE_OR_DRAWING = re.compile(r"\\[kK][fo]?\d|\\p[1-9]")
_OVERRIDE_TAGS = re.compile(r"\{[^{}]*\}")
_EVENT_FIELD_COUNT = 10


def parse_subrip(text: str) -> Iterator[Cue | Broken]:
    """Parses SubRip or WebVTT `text` into cues."""
    is_webvtt = text.lstrip().startswith("WEBVTT")
    header, *segments = TIMING_LINE.split(text)
    line_number = 1 + header.count("\n")
    for index in range(0, len(segments), 2):
        timing, body = _TIMING.match(segments[index]), segments[index + 1]
        if timing is None:
            yield Broken(line_number, "cannot parse the cue's timestamps")
        elif is_webvtt:
            yield from _parse_webvtt_cue(*_parse_time_span(timing), body)
        else:
            payload = body if index + 2 == len(segments) else _CUE_NUMBER.sub("", body)  # The next cue's number.
            yield Cue(*_parse_time_span(timing), decode_entities(payload.strip()))
        line_number += body.count("\n")


def parse_substation(text: str) -> Iterator[Cue | Broken]:
    """Parses ASS or SSA `text` into cues, excluding drawings, signs and songs."""
    events = []
    for line_number, line in enumerate(text.split("\n"), 1):
        if not line.lstrip().startswith("Dialogue:"):
            continue
        fields = [field.strip() for field in line.split(",", _EVENT_FIELD_COUNT - 1)]
        if len(fields) < _EVENT_FIELD_COUNT or not (timing := _TIMING.match("-->".join(fields[1:3]))):
            yield Broken(line_number, "malformed SubStation event")
            continue
        _, _, _, style, name, *_, effect, event_text = fields
        is_sign = _NON_SPEECH_STYLE.search(style) or _NON_SPEAKER_NAME.match(name) or _NON_SPEAKER_NAME.match(effect)
        if not is_sign and not _KARAOKE_OR_DRAWING.search(event_text):
            plain_text = _OVERRIDE_TAGS.sub("", event_text).replace(r"\h", " ")
            cue = Cue(*_parse_time_span(timing), plain_text, name or None)
            events.append((cue, bool(_POSITION_TAG.search(event_text))))
    cues = _remove_positioned_signs(events)
    # Subtitle editors fill the name field with a single placeholder.
    has_speaker_names = len({cue.speaker for cue in cues} - {None}) > 1
    for cue in sorted(cues, key=lambda cue: cue.start):  # Scripts are often sorted by style.
        yield cue if has_speaker_names else Cue(cue.start, cue.end, cue.text)


def _remove_positioned_signs(events: list[tuple[Cue, bool]]) -> list[Cue]:
    """Takes (cue, is_positioned) tuples, and removes the positioned cues, which are usually on-screen signs.

    An event is kept if its speaker also has unpositioned events, or if nearly all events are positioned.
    """
    unpositioned_cues = [cue for cue, is_positioned in events if not is_positioned]
    speakers = {cue.speaker for cue in unpositioned_cues} - {None}
    keep_all = 3 * len(unpositioned_cues) < len({cue.text for cue, _ in events})
    return [cue for cue, is_positioned in events if keep_all or not is_positioned or cue.speaker in speakers]


def _parse_time_span(timing: re.Match[str]) -> tuple[float, float]:
    return convert_to_seconds(*timing.groups()[:4]), convert_to_seconds(*timing.groups()[4:])


def convert_to_seconds(hours: str | None, minutes: str, seconds: str, fraction: str | None) -> float:
    return int(hours or 0) * 3600 + int(minutes) * 60 + float(f"{seconds}.{fraction or 0}")


def _parse_webvtt_cue(start: float, end: float, body: str) -> Iterator[Cue]:
    # NOTE blocks and the next cue's identifier follow a blank line.
    payload = _RUBY_TEXT.sub("", body.partition("\n\n")[0])
    for speaker, text in itertools.batched(["", *_VOICE_TAG.split(payload)], 2, strict=True):
        if text := decode_entities(text.strip()):
            # "<v ->" marks an unnamed speaker change.
            is_dash = speaker and not filter_alphanumeric(decode_entities(speaker))
            yield Cue(start, end, f"- {text}") if is_dash else Cue(start, end, text, speaker or None)
