"""Fixes file-wide defects: rolling captions, reversed punctuation, continuation dashes and OCR errors."""

import itertools
import re

from pipelines.sources.subtitles.cues import Cue

_MARKUP = re.compile(
    r"</?[a-zA-Z][^<>]{0,200}>|<\d[\d:.]{4,12}>|\{[^{}]{0,200}\}|[\u200b\u200e\u200f\u202a-\u202e\ufeff]"
)
_LINE_BREAK = re.compile(r"\\[Nn]|<br ?/?>")
_ACCENT_AS_APOSTROPHE = re.compile(r"[´`](?:(?<=\w.)|(?=\w))")
_MIN_ROLLING_FRACTION = 0.25  # Of all cues. Ordinary dialogue repeats far less often.
_MAX_ROLLING_GAP_SECONDS = 0.5

# OCR confuses "I" and "l", which look alike in DVD subtitle fonts.
_CAPITAL_I_AFTER_LOWERCASE = re.compile(r"I(?<=[a-z]I)(?<!McI)(?<!MacI)(?!n)I*")
_CAPITAL_I_AT_WORD_START = re.compile(r"I(?:(?<=[a-z,I] I)(?=[aeiouy][a-z])(?!an\b|owa|ago)|(?<=\b[A-Z]I)(?=[a-z]{2}))")
_LOWERCASE_L_IN_UPPERCASE = re.compile(r"l(?:(?<=[A-Z]{2}l)(?![a-z])|(?<=[A-Z]l)(?=[A-Z]))")
_MISREAD_WILL = re.compile(
    r"'(?:(?<=\b[Il]')|(?<=[a-z][eutyo]')(?<!qu')|(?<=\b[HhWw]e')|(?<=\b[Ii]t'))(?:il|II|Il|lI)\b"
)
_MISREAD_I = re.compile(
    r"l(?<![\w'’-]l)(?<!\d l)(?=n[a-z]|(?:'(?:m|ll|ve|d)|[tfns]|t's|sn't)\b(?!')|[ ,.?!](?![\w]\.))"
)
# OCR misses the space next to "f", "j" and "y", whose glyphs overhang it, and inserts a space after the narrow "1".
_SPACE_IN_NUMBER = re.compile(r"1 (?<![\w.,:]1 )(?=\d(?!/))")
_MISSING_SPACE = re.compile(
    r"y(?:(?<=[a-z][a-z]y)(?<!\bbay)|(?<=\bIfy))(?=our?\b)|j(?:(?<=[a-z][a-z]j)(?<!adj)(?<!\bunj)|(?<=\bIj))(?=ust\b)"
    r"|f(?<=\b[OoIi]f)(?=th|wh|(?:m[ye]|h[ie][msr]?|we|it|an?)\b)"
)
_SPURIOUS_PERIOD = re.compile(r"\.(?<=[a-z]{3}\.)(?=[!?])")  # OCR reads the dot of an italic "!" as a period.
_MIN_OCR_ERROR_COUNT = 3  # Errors that a file must have before ambiguous fixes are applied.
_CUE_SEPARATOR = "\x00"

_LINE = re.compile(r"[^\n\x00]+")
_RTL_LETTER = "[\u05d0-\u05ea\u0620-\u064a\u066e-\u06d3]"
_PUNCTUATION = ".?!,:;…؟،؛۔"
_LEADING_RTL_PUNCT = re.compile(rf"[\n\x00][- ]{{0,3}}[{_PUNCTUATION}]{{1,3}} ?{_RTL_LETTER}")
_TRAILING_RTL_PUNCT = re.compile(rf"{_RTL_LETTER} ?[{_PUNCTUATION}]{{1,3}} ?[\n\x00]")
_REVERSED_START = re.compile(rf"(-(?!-))? ?((?:--|[{_PUNCTUATION}\"])*)")
_REVERSED_END = re.compile(r"(?:\.\.\.|…|\")? ?-?$")

# Nordic subtitles continue a sentence across cues with a trailing dash and a leading dash.
_CONSECUTIVE_DASHES = re.compile(r"[-–—] ?[\n\x00] ?[-–—]")
_CONTINUATION_DASHES = re.compile(r"(?<=[\w,])( ?)[-–—] ?([\n\x00]) ?[-–—] ?(?=(\w+))")
# When capitalized, these words start a sentence regardless of the preceding punctuation.
SENTENCE_START_WORD = re.compile(
    r"(?:Yes|Yeah|No|Oh|Okay|Well|Hey|You|He|She|It|We|They|That|This|There|Wh(?:at|o|y|en|ere)|How|Do|Is|Are|Let"
    r"|Don|Stop|Wait|Shut|Please|Come|Get)\b"
)


def repair_cues(cues: list[Cue]) -> list[Cue]:
    """Returns `cues` with markup and repeated text removed, and with punctuation and OCR errors fixed."""
    text = _CUE_SEPARATOR.join(cue.text.replace(_CUE_SEPARATOR, "") for cue in cues)
    text = _MARKUP.sub(lambda tag: _CUE_SEPARATOR * tag[0].count(_CUE_SEPARATOR), _LINE_BREAK.sub("\n", text))
    text = _fix_ocr_errors(_ACCENT_AS_APOSTROPHE.sub("'", text))
    texts = _replace_continuation_dashes(_fix_rtl_punctuation(text)).split(_CUE_SEPARATOR)
    plain_cues = [Cue(cue.start, cue.end, text, cue.speaker) for cue, text in zip(cues, texts, strict=False)]
    if not any(cue.end for cue in cues):
        return plain_cues
    # Styled subtitles repeat a line once per rendering layer.
    return _deduplicate_rolling_captions(list({(cue.start, cue.end, cue.text): cue for cue in plain_cues}.values()))


def _fix_rtl_punctuation(text: str) -> str:
    """Restores punctuation order, which Hebrew and Arabic files often reverse for left-to-right players."""

    def swap_punctuation(match: re.Match[str]) -> str:
        line = match[0].strip()
        start = _REVERSED_START.match(line)
        assert start
        remainder = line[start.end() :]
        end = _REVERSED_END.search(remainder, max(len(remainder) - 5, 0))
        assert end
        return f"{start[1] or ''}{end[0][::-1]}{remainder[: end.start()].strip()}{start[2][::-1]}"

    if text.isascii() or len(_LEADING_RTL_PUNCT.findall(f"\n{text}")) <= len(_TRAILING_RTL_PUNCT.findall(f"{text}\n")):
        return text
    return _LINE.sub(swap_punctuation, text)


def _replace_continuation_dashes(text: str) -> str:
    """Replaces continuation dashes with ellipses, so that they are not parsed as speaker changes."""
    if not _CONSECUTIVE_DASHES.search(text):
        return text
    next_words = [word for _, _, word in _CONTINUATION_DASHES.findall(text)]
    is_file_convention = 4 * sum(word[0].islower() for word in next_words) >= len(next_words)

    def replace_dashes(match: re.Match[str]) -> str:
        space, separator, word = match.groups()
        if separator != _CUE_SEPARATOR:
            return " " if space and word[0].islower() else match[0]
        is_continuation = word[0].islower() or ((space or is_file_convention) and not SENTENCE_START_WORD.match(word))
        return f"...{separator}..." if is_continuation else match[0]

    return _CONTINUATION_DASHES.sub(replace_dashes, text)


def _fix_ocr_errors(text: str) -> str:
    text = _LOWERCASE_L_IN_UPPERCASE.sub("I", _MISREAD_WILL.sub("'ll", text))
    text = _SPURIOUS_PERIOD.sub("", text)
    if len(_SPACE_IN_NUMBER.findall(text)) >= _MIN_OCR_ERROR_COUNT:
        text = _SPACE_IN_NUMBER.sub("1", text)
    fixed_text, error_count = _CAPITAL_I_AFTER_LOWERCASE.subn(lambda match: "l" * len(match[0]), text)
    if error_count >= _MIN_OCR_ERROR_COUNT:
        text = _CAPITAL_I_AT_WORD_START.sub("l", fixed_text.replace("AII ", "All "))
    if " you" not in text:  # The remaining fixes are English-only: "l", "ls" and "oferta" are valid in other languages.
        return text
    return _MISSING_SPACE.sub(lambda letter: "f " if letter[0] == "f" else f" {letter[0]}", _MISREAD_I.sub("I", text))


def _deduplicate_rolling_captions(cues: list[Cue]) -> list[Cue]:
    """Removes each cue's overlap with the previous cue. Live captions repeat the last line or grow word by word."""
    overlaps = [0] + [
        _get_overlap_length(previous.text, cue.text) if cue.start - previous.end < _MAX_ROLLING_GAP_SECONDS else 0
        for previous, cue in itertools.pairwise(cues)
    ]
    if sum(map(bool, overlaps)) < _MIN_ROLLING_FRACTION * len(cues):
        return cues
    return [
        Cue(cue.start, cue.end, cue.text[overlap:], cue.speaker) for cue, overlap in zip(cues, overlaps, strict=False)
    ]


def _get_overlap_length(previous_text: str, text: str) -> int:
    """Returns the length of the prefix of `text` that equals the last lines of `previous_text`."""
    lines = previous_text.strip().rsplit("\n", 4)
    for start in range(len(lines)):
        suffix = "\n".join(lines[start:])
        if suffix and text.startswith(suffix) and not text[len(suffix) : len(suffix) + 1].isalnum():
            return len(suffix)
    return 0
