"""Detects speaker labels: decides whether the text before a colon is a name or part of the dialogue."""

import collections
import re

_LABEL = re.compile(r"([\w+@][^:：\n?!。？！，\"“]{0,59}?) ?(?::(?!\d|//)|：)\s*")
_SENTENCE_BOUNDARY = re.compile(r"(?<=[.?!…。？！])(?<!\b[DM][Rr]\.)(?<!\bM[Rr][Ss]\.)(?<!\b\w\.) +|(?<=[。？！])")
_GENERIC_SPEAKER = re.compile(
    r"(?:man|woman|boy|girl|narrator|announcer|reporter|host|both|all|voice|speaker)(?: #?\d+)?", re.IGNORECASE
)
_INTRODUCTORY_PHRASE = re.compile(
    r"(?:remember|listen|look|note|warning|attention|first|second|third|one|two|three|question|answer|quote|example"
    r"|(?:rule|step|tip|number)\b.*|.*[说說是问問道])",
    re.IGNORECASE,
)
# Lowercase allowed in an uppercase label: "DeWITT", "Dr. LEE and ANN", "MAN on radio", and the OCR error "l" for "I".
_ALLOWED_LOWERCASE = re.compile(
    r" (?:on|over|via|in|to) .*|\b(?:and|van|von|de|Mrs?|Ms|Dr)\b|\b(?:Mac|[DLM][a-z])(?=[A-Z])|l"
)
_MAX_NAME_WORDS = 5


class SpeakerLabels:
    """The speaker labels of one film. "ANN:" is always a label, "Ann:" only if it recurs, and "One rule:" never.

    If most cues start with a label, as in a meeting transcript, labels in any case are accepted.
    """

    def __init__(self, cue_lines: list[list[str]], is_uppercase_file: bool, cue_count: int) -> None:
        """`cue_lines` has the lines, without leading dashes, of each cue that contains a colon."""
        matches = (
            _LABEL.match(sentence)
            for lines in cue_lines
            for line in lines
            for sentence in _SENTENCE_BOUNDARY.split(line)
        )
        label_counts = collections.Counter(label[1] for label in matches if label)
        mixed_case_labels = {label for label in label_counts if _is_name(label) and label != label.upper()}
        if is_uppercase_file and mixed_case_labels:
            self._names = mixed_case_labels  # Uppercase broadcast captions use mixed case only for labels.
        else:
            self._names = {
                label
                for label, count in label_counts.items()
                if (_is_uppercase_name(label) and not is_uppercase_file)
                or (count > 1 and _is_name(label) and not _INTRODUCTORY_PHRASE.fullmatch(label))
            }
        self._names.update(filter(_GENERIC_SPEAKER.fullmatch, label_counts))
        leading_labels = [
            label[1]
            for lines in cue_lines
            if (label := _LABEL.match(lines[0])) and not _INTRODUCTORY_PHRASE.fullmatch(label[1])
        ]
        if len(leading_labels) > max(1, cue_count / 2):
            self._names.update(leading_labels)

    def split_line(self, line: str) -> list[tuple[str | None, str]]:
        """Splits `line` into (label, text) tuples. The first has the label None and the text before any label."""
        parts: list[tuple[str | None, str]] = []
        speaker, start = None, 0
        if self._names and has_colon(line):
            for position in [0, *(boundary.end() for boundary in _SENTENCE_BOUNDARY.finditer(line))]:
                if position >= start and (label := _LABEL.match(line, position)) and label[1] in self._names:
                    parts.append((speaker, line[start:position]))
                    speaker, start = label[1], label.end()
        return [*parts, (speaker, line[start:])]


def has_colon(text: str) -> bool:
    return ":" in text or "：" in text


def _is_name(label: str) -> bool:
    words = label.split()
    is_single_phrase = len(words) <= _MAX_NAME_WORDS and not _SENTENCE_BOUNDARY.search(label)
    return is_single_phrase and label[0].isalpha() and not words[0].islower() and not words[-1].islower()


def _is_uppercase_name(label: str) -> bool:
    uppercase_part = _ALLOWED_LOWERCASE.sub("", label)
    return len(uppercase_part) > 1 and uppercase_part.isupper() and _is_name(uppercase_part.strip(". "))
