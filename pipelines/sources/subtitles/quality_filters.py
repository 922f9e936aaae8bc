"""Detects turns to drop: text with OCR or decoding errors, and sentence fragments."""

import re

from pipelines.sources.subtitles.repair import SENTENCE_START_WORD
from pipelines.sources.subtitles.reply_features import CLOSING_PUNCTUATION, split_words

ELLIPSIS = ("..", "…")

_SENTENCE_TERMINATORS = (".", "?", "!", "…", "--", "—", "-", "。", "？", "！", "؟", "।", "۔")
_CORRUPT_TEXT = re.compile(
    rf"""[\ufffd\\\x80-\x9f]                   # a decoding error
    | (?:,|[ ]-)[ ]{SENTENCE_START_WORD.pattern}   # a period misread as a comma, or an unsplit speaker dash
    | l(?<=\b[TtWw]l)(?:e|at|is|ey|ere|en|o|y)\b  # "h" misread as "l"
    """,
    re.VERBOSE,
)
# (misread, correct) substrings. An OCR engine repeats the same confusion throughout a film.
_OCR_CONFUSIONS = (("l", "h"), ("l", "i"), ("n", "r"), ("rn", "m"), ("mm", "m"), ("ii", "i"), ("bb", "b"))
# Common words misspelled by one confusion. An error-free film has up to 3, such as "lot" for "hot".
_MIN_OCR_ERROR_COUNT = 6


def find_ocr_errors(words: set[str], common_words: frozenset[str]) -> set[str]:
    """Returns the rare `words` that may be affected by an OCR confusion that is frequent in this film."""
    suspect_words: set[str] = set()
    rare_words = words - common_words
    for misread, correct in _OCR_CONFUSIONS:
        candidates = [word for word in rare_words if misread in word]
        error_count = sum(len(word) > 2 and word.replace(misread, correct, 1) in common_words for word in candidates)
        if error_count >= _MIN_OCR_ERROR_COUNT:
            suspect_words.update(candidates)
    return suspect_words


def get_drop_reason(text: str, is_punctuated: bool, ocr_errors: set[str]) -> str | None:
    if _CORRUPT_TEXT.search(text) or (ocr_errors and not ocr_errors.isdisjoint(split_words(text))):
        return "garbled"
    is_fragment = text.endswith((",", ":", ";")) or (text.startswith(ELLIPSIS) and text.lstrip(".… ")[0].islower())
    # In a punctuated file, a line with no terminator is a fragment, an on-screen sign or a lyric.
    return "part_of_a_sentence" if is_fragment or (is_punctuated and not is_sentence_end(text)) else None


def is_sentence_end(text: str) -> bool:
    return text.rstrip(CLOSING_PUNCTUATION).endswith(_SENTENCE_TERMINATORS)
