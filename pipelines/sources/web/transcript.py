"""Extracts the turns of an interview, a transcript or a play from a page's lines."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise

from pipelines.sources.base import Turn
from pipelines.sources.web import limits, speakers, stage_directions
from pipelines.sources.web.labels import QUESTION, QUESTION_MARK, Label, parse_label, strip_timestamp
from pipelines.sources.web.layout import Line
from pipelines.sources.web.transcript_replies import AttributedUtterance, build_turns

MIN_TURNS = 4
# With this many recurring speakers, a page is treated as a multi-party script that may have narration.
MIN_SCRIPT_SPEAKERS = 4

_MAX_INSET_CHARACTERS = 200  # A caption, advertisement or link up to this length does not end a speech.
_SENTENCE_END = re.compile(r"[.?!…:;,\-–—。？！؟।][\"'’”»“)\]]*$|[)\]]$")
_INLINE_LABEL = re.compile(r"(?<=[.?!)] )([A-Z]\w+(?: [A-Z]\w+)?): ")
_FIRST_PERSON = re.compile(r"\b(?:I|[Ww]e|me|[Mm]y)\b")
_SECOND_PERSON = re.compile(r"\b[Yy]our?\b")
_PUBLISHER_NOTICE = re.compile(
    r"©|copyright \d|all rights reserved|(?:this|the) (?:interview|conversation|transcript) (?:has been|was|is)"
    r"|^(?:subscribe|sign up|follow (?:us|@)|click here|read (?:more|next)|share this"
    r"|posted (?:by|in|on)|advertisement)",
    re.IGNORECASE,
)


@dataclass
class _Speech:
    speaker: str
    paragraphs: list[list[str]]  # Each paragraph is a list of lines.
    is_contiguous: bool  # No gap separates it from the previous speech.
    first_line: Line | None  # None after a standalone label, until its text is read.
    has_standalone_label: bool
    ends_in_gesture: bool = False

    @property
    def text(self) -> str:
        """The speech's text. Line breaks are kept in verse and lists, and removed if a line starts in lowercase."""
        return "\n\n".join(
            (" " if any(line[:1].islower() for line in lines[1:]) else "\n").join(filter(None, lines))
            for lines in self.paragraphs
        ).strip()


def extract_turns(lines: Sequence[Line], *, is_plain_text: bool = False) -> list[Turn]:
    """Returns the turns in `lines`, or an empty list if the labeled lines are not dialogue."""
    lines = [line for line in map(strip_timestamp, lines) if line.text]
    labels = _label_lines(lines)
    recurring_names = _find_recurring_names(labels)
    if len(recurring_names) < 2:
        return []
    if len(split_lines := [part for line in lines for part in _split_at_labels(line, recurring_names)]) > len(lines):
        limits.LINE_COUNT.check(len(split_lines))
        lines, labels = split_lines, _label_lines(split_lines)
    speeches = _group_speeches(lines, labels, recurring_names)
    _remove_narration(speeches, recurring_names, is_plain_text)
    if not _is_dialogue(speeches):
        return []
    limits.BRACKET_COUNT.check(sum(line.text.count("(") + line.text.count("[") for line in lines))
    is_multi_party = len(recurring_names) >= MIN_SCRIPT_SPEAKERS
    is_script = is_multi_party or sum(map(stage_directions.is_direction, lines)) >= 2
    utterances = [
        AttributedUtterance(speech.speaker, utterance, speech.is_contiguous and not index, previous.ends_in_gesture)
        for previous, speech in pairwise([speeches[0], *speeches])
        for index, utterance in enumerate(stage_directions.extract_utterances(speech.text, is_script=is_script))
    ]
    return build_turns(utterances, is_multi_party=is_multi_party)


def _split_at_labels(line: Line, recurring_names: set[str]) -> list[Line]:
    """Splits a `line` that contains several labeled speeches."""
    starts = [match.start() for match in _INLINE_LABEL.finditer(line.text) if match[1].casefold() in recurring_names]
    return [line._replace(text=line.text[start:end].strip()) for start, end in pairwise([0, *starts, None])]


def _label_lines(lines: Sequence[Line]) -> list[Label | None]:
    """Returns each line's label or None, with aliases resolved to one name per speaker."""
    labels = [parse_label(line) for line in lines]
    recurring_names = _find_recurring_names(labels)
    standalone_counts = Counter(label.is_standalone for label in labels if label and label.name in recurring_names)
    # If most labels are standalone, "Horatio: come" is verse and not a label.
    if standalone_counts[True] > 2 * standalone_counts[False]:
        labels = [
            label if label and (label.is_standalone or label.name in recurring_names) else None for label in labels
        ]
    canonical_names = speakers.resolve_aliases([label.name for label in labels if label and not label.is_field])
    labels = [label and label._replace(name=canonical_names.get(label.name, label.name)) for label in labels]
    for index in _find_unlabeled_questions(lines, labels):
        labels[index] = Label(QUESTION, lines[index].text, is_standalone=False, is_emphasized=True)
    return labels


def _find_unlabeled_questions(lines: Sequence[Line], labels: Sequence[Label | None]) -> list[int]:
    """Returns the indices of questions in an interview that labels only its answers.

    A question is a bold line or a heading. In plain text, it is any line that ends in a question mark, provided that
    labeled lines rarely do.
    """
    candidate_indices = [
        index
        for index, (label, answer) in enumerate(pairwise(labels))
        if not label and answer and not (answer.is_field or answer.is_standalone or lines[index + 1].is_bold)
        if not lines[index].is_link and not stage_directions.is_direction(lines[index])
    ]
    unlabeled_count = sum(_has_final_question_mark(lines[index].text) for index in candidate_indices)
    labeled_count = sum(_has_final_question_mark(label.speech) for label in labels if label)

    def is_question(line: Line) -> bool:
        if _has_final_question_mark(line.text):
            return line.is_bold or line.is_heading or unlabeled_count > max(1, 4 * labeled_count)
        return line.is_bold and not line.is_heading and line.text.endswith(".")  # "Tell us about the book."

    return [index for index in candidate_indices if is_question(lines[index])]


def _find_recurring_names(labels: Sequence[Label | None]) -> set[str]:
    name_counts = Counter(label.name for label in labels if label and not label.is_field)
    return {name for name, count in name_counts.items() if count >= 2}


def _group_speeches(lines: Sequence[Line], labels: Sequence[Label | None], recurring_names: set[str]) -> list[_Speech]:
    """Groups `lines` into speeches. Each line is assigned to a speaker, skipped, or treated as a gap."""
    label_indices = [index for index, label in enumerate(labels) if label and label.name in recurring_names]
    speeches: list[_Speech] = []
    is_contiguous = is_paused = False
    for index in range(label_indices[0], len(lines)):
        line, label = lines[index], labels[index]
        was_paused = is_paused
        is_paused = (is_contiguous or is_paused) and not label and stage_directions.is_direction(line)
        if not label and not is_contiguous and was_paused and not is_paused and _is_resumption(speeches[-1], line):
            speeches.append(_Speech(speeches[-1].speaker, [[line.text]], False, line, has_standalone_label=True))
            is_contiguous = True
        elif not label:
            is_contiguous = is_contiguous and _try_append_line(speeches[-1], line)
        elif label.name not in recurring_names and not (
            index < label_indices[-1] and _is_minor_speaker(label, recurring_names)
        ):
            is_contiguous = False
        elif is_contiguous and label.name == speeches[-1].speaker:
            # If false, the line is a subheading that quotes the speaker.
            is_contiguous = label.is_standalone or _is_sentence_end(label.speech)
            speeches[-1].paragraphs[-1].append(label.speech if is_contiguous else "")
        else:
            first_line = None if label.is_standalone else line
            speeches.append(_Speech(label.name, [[label.speech]], is_contiguous, first_line, label.is_standalone))
            is_contiguous = True
    return speeches


def _is_resumption(speech: _Speech, line: Line) -> bool:
    """Returns whether `line` continues `speech` after an entrance or exit, where scripts omit a standalone label."""
    first_line = speech.first_line
    is_plain = not (line.is_heading or line.is_bold or line.is_italic or line.is_link)
    return (
        speech.has_standalone_label
        and is_plain
        and first_line is not None
        and line.container_id == first_line.container_id
    )


def _is_minor_speaker(label: Label, recurring_names: set[str]) -> bool:
    """Returns whether a `label` that occurs once is a speaker's name and not the start of a sentence."""
    return (
        not label.is_field
        and not label.is_standalone
        and (label.is_emphasized or len(recurring_names) >= MIN_SCRIPT_SPEAKERS)
    )


def _try_append_line(speech: _Speech, line: Line) -> bool:
    """Appends an unlabeled `line` to `speech` if it belongs there. Returns False if `line` ends the dialogue."""
    first_line = speech.first_line
    if line.is_heading or not any(map(str.isalnum, line.text)) or _PUBLISHER_NOTICE.search(line.text):
        return False
    if first_line is None:
        speech.first_line = line
        speech.paragraphs[-1].append(line.text)
        # Excludes a blog comment's date line.
        return _is_sentence_end(line.text) or not any(map(str.isdigit, line.text))
    speech.ends_in_gesture = stage_directions.is_direction(line) or (line.is_italic and not first_line.is_italic)
    if speech.ends_in_gesture:
        return not stage_directions.is_scene_break(line.text)
    if line.container_id != first_line.container_id or line.is_link:
        return len(line.text) <= _MAX_INSET_CHARACTERS
    if line.is_bold and not first_line.is_bold and not (line.is_continuation and _is_sentence_end(line.text)):
        return False
    if line.is_continuation:
        speech.paragraphs[-1].append(line.text)
    # In plain text, a line of verse may have no final punctuation.
    elif _is_sentence_end(line.text) or (speech.has_standalone_label and len(line.text.split()) > 4):
        speech.paragraphs.append([line.text])
    else:
        return False
    return True


def _remove_narration(speeches: list[_Speech], recurring_names: set[str], is_plain_text: bool) -> None:
    """Truncates speeches to their first paragraph, in place, where later paragraphs are probably narration."""
    multi_paragraph_count = sum(len(speech.paragraphs) > 1 for speech in speeches[:-1])
    is_narrated = len(recurring_names) >= MIN_SCRIPT_SPEAKERS and multi_paragraph_count < len(speeches) / 10
    for speech, next_speech in pairwise(speeches):
        if is_narrated and len(speech.paragraphs) > 1:
            del speech.paragraphs[1:]
            next_speech.is_contiguous = False
    # No label marks the end of the last speech, and plain text has no styling to mark it either.
    if is_narrated or is_plain_text or not multi_paragraph_count:
        del speeches[-1].paragraphs[1:]


def _is_sentence_end(text: str) -> bool:
    return bool(_SENTENCE_END.search(text[-8:]))


def _has_final_question_mark(text: str) -> bool:
    return bool(QUESTION_MARK.search(text[-3:]))


def _is_dialogue(speeches: Sequence[_Speech]) -> bool:
    """Distinguishes dialogue from the fields of reviews, recipes and listings, which also have recurring labels."""
    texts = [speech.text for speech in speeches]

    def compute_fraction(predicate: Callable[[str], object]) -> float:
        return sum(bool(predicate(text)) for text in texts) / len(texts)

    names = [speech.speaker for speech in speeches]
    name_count = len(set(names))
    has_cyclic_labels = 2 < name_count <= len(names) / 3 and names[name_count:] == names[:-name_count]
    has_questions = compute_fraction(QUESTION_MARK.search) >= 0.1
    has_personal_pronouns = min(compute_fraction(_FIRST_PERSON.search), compute_fraction(_SECOND_PERSON.search)) >= 0.25
    return (
        len(texts) >= MIN_TURNS
        and (has_questions or has_personal_pronouns)
        and not has_cyclic_labels
        and compute_fraction(lambda text: _is_sentence_end(text) and text[-1] not in ",;:") >= 0.6
        and len(set(texts)) > 0.6 * len(texts)
    )
