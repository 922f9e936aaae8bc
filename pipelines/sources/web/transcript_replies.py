"""Links each speech of a transcript to the previous one if it is a reply, and flags replies that need more context."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from pipelines.sources.base import Turn
from pipelines.sources.web import speakers
from pipelines.sources.web.labels import ANSWER, QUESTION, QUESTION_MARK
from pipelines.sources.web.stage_directions import Utterance

_WORD = re.compile(r"[\u3040-\u9fff]|\w[\w'’]*")  # Chinese and Japanese have no spaces, so each character is one word.
_SENTENCE_BOUNDARY = re.compile(r"(?<=[.?!…;:])\s+")
# A name in direct address, as in "Well, Ann, come in" or "Hey Ann!"
_VOCATIVE = re.compile(
    r"(?:^|,\s|\b(?i:hey|hi|oh?|okay|so|well|right|now|good|dear|thanks|look|listen)\s)([A-Z]\w+)(?=[,.?!:;]|--|$)"
)
_FILLER_WORD = re.compile(r"o+h*|a+[hw]+|u+[hm]+|h?m+|er+|h[au]h?|ugh|ew+|wh?oa+h?")
_MAX_INTERJECTION_WORDS = 3
_CONTEXT_CHARS = 120  # Only this many characters at the end of a prompt and the start of a response are compared.


class AttributedUtterance(NamedTuple):
    speaker: str
    utterance: Utterance
    is_contiguous: bool  # At most a gesture separates it from the previous speech.
    is_after_gesture: bool

    @property
    def is_interrupted(self) -> bool:
        return self.utterance.text.endswith(("-", "–", "—", ","))


def build_turns(speeches: Sequence[AttributedUtterance], *, is_multi_party: bool) -> list[Turn]:
    detector = _ReplyDetector(speeches, is_multi_party)
    turns = []
    for index, speech in enumerate(speeches):
        drop_reason = "aside" if speech.utterance.is_aside else None
        turn = Turn(str(index), None, speech.utterance.text, speech.speaker, drop=drop_reason)
        if detector.is_reply(index):
            turn.parent_id = str(index - 1)
            turn.prompt_only = "needs_context" if detector.needs_context(index) else None
        turns.append(turn)
    return turns


class _ReplyDetector:
    def __init__(self, speeches: Sequence[AttributedUtterance], is_multi_party: bool) -> None:
        self._speeches, self._is_multi_party = speeches, is_multi_party
        names = {speech.speaker for speech in speeches}
        self._has_only_question_prompts = QUESTION in names and ANSWER not in names
        self._names_by_word = speakers.index_names_by_word(names) if is_multi_party else {}
        word_counts = Counter(word for speech in speeches for word in set(_split_words(speech.utterance.text)))
        self._common_words = {word for word, count in word_counts.items() if count > max(4, len(speeches) / 60)}

    def is_reply(self, index: int) -> bool:
        previous, speech = self._speeches[index - 1], self._speeches[index]
        if not speech.is_contiguous or previous.utterance.ends_before_event or speech.utterance.starts_after_event:
            return False
        # In a Q&A, a question is not a reply, and a second panelist's addressee is ambiguous.
        if speech.speaker == QUESTION or (self._has_only_question_prompts and previous.speaker != QUESTION):
            return False
        last_sentence = _SENTENCE_BOUNDARY.split(previous.utterance.text[-_CONTEXT_CHARS:])[-1]
        first_sentence = _SENTENCE_BOUNDARY.split(speech.utterance.text[:_CONTEXT_CHARS])[0]
        for addressee, text, other in (
            (speech.utterance.addressee, first_sentence, previous),
            (previous.utterance.addressee, last_sentence, speech),
        ):
            if addressee not in (None, "him", "her", "them"):
                return addressee in other.speaker.split()
            if addressees := {self._names_by_word.get(name.casefold()) for name in _VOCATIVE.findall(text)} - {None}:
                return other.speaker in addressees
        if not self._is_multi_party or self._has_rare_word_overlap(index):
            return True
        # In multi-party dialogue, a new speaker counts as replying only after a question, or if the previous speaker
        # responds next.
        is_answered = any(
            next_speech.is_contiguous and next_speech.speaker == previous.speaker
            for next_speech in self._speeches[index + 1 : index + 2]
        )
        return (
            self._is_returning_speaker(index)
            or not previous.is_contiguous
            or is_answered
            or bool(QUESTION_MARK.search(last_sentence))
        )

    def needs_context(self, index: int) -> bool:
        """Returns whether the reply at `index` has no content, or depends on more than the previous speech."""
        previous, speech = self._speeches[index - 1], self._speeches[index]
        prompt_words, response_words = self._get_boundary_words(index)
        is_truncated = len(response_words) <= _MAX_INTERJECTION_WORDS + 1 and speech.is_interrupted
        if is_truncated or any(all(map(_FILLER_WORD.fullmatch, words)) for words in (prompt_words, response_words)):
            return True
        if self._has_rare_word_overlap(index) or prompt_words[0] == response_words[0]:
            return False
        if self._is_multi_party and speech.is_after_gesture:  # It may respond to the gesture, which the pair omits.
            return True
        # After a backchannel ("Yes, my lord", "What?") or an interruption, a speaker resumes their own speech.
        if QUESTION_MARK.search(previous.utterance.text[-_CONTEXT_CHARS:]):
            return self._is_multi_party and previous.is_contiguous and len(prompt_words) < _MAX_INTERJECTION_WORDS
        max_words = _MAX_INTERJECTION_WORDS * (2 if self._common_words.issuperset(prompt_words) else 1)
        was_interrupted = self._is_returning_speaker(index) and self._speeches[index - 2].is_interrupted
        return (previous.is_contiguous and len(prompt_words) <= max_words) or was_interrupted

    def _is_returning_speaker(self, index: int) -> bool:
        return (
            self._speeches[index - 1].is_contiguous
            and self._speeches[index - 2].speaker == self._speeches[index].speaker
        )

    def _has_rare_word_overlap(self, index: int) -> bool:
        """Returns whether the speech at `index` repeats a word of the previous speech that is rare on the page."""
        prompt_words, response_words = self._get_boundary_words(index)
        shared_words = set(prompt_words).intersection(response_words) - self._common_words
        return any(len(word) > 3 and word not in self._names_by_word for word in shared_words)

    def _get_boundary_words(self, index: int) -> tuple[list[str], list[str]]:
        """Returns the last words of the previous speech and the first words of the speech at `index`."""
        prompt, response = self._speeches[index - 1].utterance.text, self._speeches[index].utterance.text
        return _split_words(prompt[-_CONTEXT_CHARS:]), _split_words(response[:_CONTEXT_CHARS])


def _split_words(text: str) -> list[str]:
    return _WORD.findall(text.casefold())
