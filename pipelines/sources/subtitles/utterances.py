"""Splits cues into per-speaker utterances, removing sound descriptions, lyrics, labels and advertisements."""

import itertools
import re
from collections.abc import Iterator

import msgspec

from pipelines.sources.base import Skipped
from pipelines.sources.subtitles.cues import Cue
from pipelines.sources.subtitles.labels import SpeakerLabels, has_colon


class Utterance(msgspec.Struct, gc=False):
    """One speaker's text within a cue, or within several merged cues."""

    start: float
    end: float
    text: str
    speaker: str | None = None
    is_new_speaker: bool = False  # A dash or a label marks a speaker change.


# Applied to lowercased text. Each alternative starts with a literal, which lets the regex engine skip ahead.
_ADVERTISEMENT = re.compile(
    r"www ?\.|https? ?:|\.(?<=\w\.) ?(?:com|org|net)\b|opensubtitles|addic7ed|advertise your product|become vip member"
    r"|sub(?<!\wsub)(?:titling\b|(?:title[sd]?|s|bed)(?: ?:|(?: \w+){0,3} by\b))|caption(?:s|ed|ing)(?: \w+){0,2} by\b"
    r"|\n\W{0,9}(?:(?:re-?)?(?:sync|ripped|transcri|translat|corrected|encoded|timing|downloaded)[\w ,&]{0,30}"
    r"\b(?:by|from)\b|(?:sync|transcript|sous-titr\w+|untertitel\w*|subtítulos|legendas?) ?(?::|par\b|por\b|von\b))"
)
_SOUND_DESCRIPTION = re.compile(r"(?:(?<=\w) )?[\[(（【][^\[\]()（）【】]*(?:[\])）】]|\Z)|\A[^\[\]()]*\]")
# If the encoding lacks "♪", subtitlers use "#" or "*", and transcoding produces "?" or "¶".
_LYRICS = re.compile(
    r"[♪♫♬¶]+[^♪♫♬¶]*[♪♫♬¶]*|(?:^[- ]*|(?<=[,.?!] - ))(?:[#*]++(?! ?\d)[^#*]*[#*]*|\?+\s[^?]*\?*)",
    re.MULTILINE,
)
_LYRICS_ENDING = re.compile(r"\A[^♪♫♬¶#*]+(?:[♪♫♬¶]|\s[#*])+\s*\Z")
_NON_SPEECH_PREFILTER = re.compile(r"[\[\](（【♪♫♬¶#*]|^[- ]*\?", re.MULTILINE)
_SIMPLE_CUE = re.compile(r"""(?:\w[\w ,.'’"?!]*+\n?)++""")
_DASHES = r"\-‐–—―−－"
_DASH = rf"(?:[{_DASHES}](?!-)|>{{2,3}}|[＞≫]+)"
_CJK = "[\u3040-\u30ff\u3400-\u9fff\uac00-\ud7a3]"
_LEADING_DASH = re.compile(rf"(?:{_DASH}\s*)+")
_SPEAKER_DASH = re.compile(rf"(?:^|[.?!。？！] ){_DASH}", re.MULTILINE)
_MAX_CUES_PER_DASH = 100  # A film with a lower dash frequency is assumed not to mark speakers with dashes.
_DASH_AFTER_SENTENCE = re.compile(
    rf"""(?:(?<=[.?!…؟"\])])|(?<=--))\s++(?=[{_DASHES}](?: ?[^\W\da-z]| [\d"]|\s*$))"""
    rf"|(?<=[。？！]) *+(?=[{_DASHES}] ?\w)|(?<=\S) ++(?=>> )"
)
_SECOND_DASH_IN_LINE = re.compile(
    rf"^([{_DASHES}].*?[^\s-])[ \u3000](?=- [^\W\da-z]|[{_DASHES}] ?{_CJK})", re.MULTILINE
)
# Chinese and Japanese subtitles put the speaker's name in brackets before the text. A bracketed sound description
# either fills the cue or ends in a word such as 音 (sound).
_BRACKETED_NAME = re.compile(
    rf"(?:^|(?<=[\s。？！{_DASHES}]))[(（【]((?={_CJK})[\w・ ]{{1,12}})"
    r"(?<![音笑息泣咳楽]|[气氣])(?<!拍手|[笑掌]声|い声|き声)[)）】]"
    r"(?=\s{0,3}[\w「…])"
)
_YES_OR_NO = re.compile(r"(?:Oh, )?(?:yes|yeah|yep|no|nope|sure)[,.!]", re.IGNORECASE)
_WORD_CHARACTER = re.compile(r"[^\W_]")


class _Segment(msgspec.Struct, gc=False):
    has_dash: bool
    label: str | None
    words: list[str]


def extract_utterances(cues: list[Cue]) -> Iterator[Utterance | Skipped]:
    """Yields the utterances in a film's `cues`, and a `Skipped` for each cue without speech."""
    labels = _detect_speaker_labels(cues)
    dashed_cues = [cue for cue in cues if _SPEAKER_DASH.search(cue.text)]
    has_dashes = len(cues) < _MAX_CUES_PER_DASH or _MAX_CUES_PER_DASH * len(dashed_cues) > len(cues)
    pending_label = None  # From a cue that has only a label.
    for cue in cues:
        if _ADVERTISEMENT.search("\n" + cue.text.lower()):
            yield Skipped("advert")
            continue
        is_non_speech = True
        segments = _split_cue(cue.text, labels, has_dashes)
        for segment in segments:
            label, text = segment.label or pending_label, " ".join(segment.words)
            pending_label = None if text else label
            if _WORD_CHARACTER.search(text):
                # The first of two dashes does not imply a speaker change from the previous cue.
                is_marked = bool(label) or (segment.has_dash and (not is_non_speech or len(segments) == 1))
                yield Utterance(cue.start, cue.end, text, label or cue.speaker, is_marked)
                is_non_speech = False
        if is_non_speech and cue.text.strip():
            yield Skipped("sound_or_song")


def _detect_speaker_labels(cues: list[Cue]) -> SpeakerLabels:
    cue_lines = [[line for _, line in _iter_speech_lines(cue.text)] for cue in cues if has_colon(cue.text)]
    is_uppercase_file = bool(cue_lines) and 2 * sum(cue.text.rpartition(":")[2].isupper() for cue in cues) > len(cues)
    return SpeakerLabels(cue_lines, is_uppercase_file, len(cues))


def _split_cue(text: str, labels: SpeakerLabels, has_dashes: bool) -> list[_Segment]:
    """Splits a cue's `text` at each speaker dash or label, and before a yes or no that follows a question.

    If `has_dashes` is false, also splits at each line that follows a complete sentence, since the speaker may change
    there.
    """
    if has_dashes and "?\n" not in text and _SIMPLE_CUE.fullmatch(text):  # Fast path for most cues.
        return [_Segment(False, None, text.split())]
    leading_text, *names_and_texts = _BRACKETED_NAME.split(text)
    segments = _group_lines(leading_text, labels, has_dashes)
    for name, named_text in itertools.batched(names_and_texts, 2, strict=True):
        first, *other_segments = _group_lines(named_text, labels, has_dashes)
        segments += [_Segment(first.has_dash, name, first.words), *other_segments]
    return segments


def _group_lines(text: str, labels: SpeakerLabels, has_dashes: bool) -> list[_Segment]:
    segments: list[_Segment] = []
    previous_line = ""
    for has_dash, line in _iter_speech_lines(text):
        is_new_segment = (
            has_dash
            or line.startswith(":")
            or (not has_dashes and previous_line.endswith((".", "?", "!")))
            or (previous_line.endswith("?") and bool(_YES_OR_NO.match(line)))
        )
        # Removing brackets reduces "(MAN):" to ":".
        (_, unlabeled_text), *labeled_texts = labels.split_line(line.lstrip(": "))
        if unlabeled_text or not labeled_texts:
            if is_new_segment or not segments:
                segments.append(_Segment(has_dash, None, []))
            segments[-1].words += unlabeled_text.split()
        segments += [_Segment(has_dash, label, labeled_text.split()) for label, labeled_text in labeled_texts]
        previous_line = line
    return segments


def _iter_speech_lines(text: str) -> Iterator[tuple[bool, str]]:
    """Yields (has_dash, line) for a cue's `text`, without sounds and lyrics. Each speaker dash starts a new line."""
    if _NON_SPEECH_PREFILTER.search(text):
        text = "" if _LYRICS_ENDING.match(text) else _LYRICS.sub("", _SOUND_DESCRIPTION.sub("", text))
    text = _SECOND_DASH_IN_LINE.sub("\\1\n", _DASH_AFTER_SENTENCE.sub("\n", text.strip()))
    for line in map(str.strip, text.split("\n")):
        dash = _LEADING_DASH.match(line)
        yield bool(dash), line[dash.end() :] if dash else line
