"""Builds turns from utterances. Subtitles rarely name speakers, so a pair requires evidence of a speaker change."""

import itertools
from collections.abc import Iterator

import msgspec

from pipelines.sources.base import Turn
from pipelines.sources.subtitles.quality_filters import ELLIPSIS, find_ocr_errors, get_drop_reason, is_sentence_end
from pipelines.sources.subtitles.repair import SENTENCE_START_WORD
from pipelines.sources.subtitles.reply_classifier import ReplyClassifier, load_default_weights
from pipelines.sources.subtitles.reply_features import CLOSING_PUNCTUATION
from pipelines.sources.subtitles.utterances import Utterance


def build_turns(
    cue_utterances: list[Utterance], id_prefix: str, speaker_changes: str, max_silence: float
) -> list[Turn]:
    """Merges each speaker's utterances into turns, and sets `parent_id` on turns that reply to the previous turn."""
    is_punctuated = has_punctuation(cue_utterances)
    utterances = list(merge_utterances(cue_utterances, max_silence, is_punctuated))
    weights = load_default_weights()
    classifier = ReplyClassifier([utterance.text for utterance in utterances], weights)
    ocr_errors = find_ocr_errors(classifier.vocabulary, weights.common_words) if classifier.is_english else set()
    turns = [
        Turn(
            f"{id_prefix}{index}",
            None,
            utterance.text,
            utterance.speaker,
            drop=get_drop_reason(utterance.text, is_punctuated, ocr_errors),
        )
        for index, utterance in enumerate(utterances)
    ]
    for (previous_turn, previous), (turn, current) in itertools.pairwise(zip(turns, utterances, strict=True)):
        # Timestamps restart where two discs were concatenated, so the gap is bounded in both directions.
        is_within_gap = previous.start - max_silence <= current.start <= previous.end + max_silence
        if is_within_gap and not turn.drop and _is_reply(previous, current, speaker_changes, classifier):
            turn.parent_id = previous_turn.id
    return turns


def _is_reply(prompt: Utterance, response: Utterance, speaker_changes: str, classifier: ReplyClassifier) -> bool:
    if prompt.speaker and response.speaker:
        return prompt.speaker != response.speaker
    return speaker_changes == "any" or (
        (response.is_new_speaker or speaker_changes == "likely") and classifier.is_reply(prompt, response)
    )


def has_punctuation(utterances: list[Utterance]) -> bool:
    return 3 * sum(is_sentence_end(utterance.text) for utterance in utterances) >= 2 * len(utterances)


def merge_utterances(utterances: list[Utterance], max_silence: float, is_punctuated: bool) -> Iterator[Utterance]:
    """Merges sentences that span several cues, and consecutive utterances of the same named speaker."""
    group: list[Utterance] = []
    for utterance in utterances:
        if group and not (
            utterance.start - group[-1].end <= max_silence and _is_continuation(group, utterance, is_punctuated)
        ):
            yield _concatenate_utterances(group)
            group = []
        group.append(utterance)
    if group:
        yield _concatenate_utterances(group)


def _is_continuation(group: list[Utterance], utterance: Utterance, is_punctuated: bool) -> bool:
    previous, text = group[-1].text, utterance.text
    if utterance.speaker:
        return utterance.speaker == group[0].speaker
    if utterance.is_new_speaker:
        return False
    if text.startswith(ELLIPSIS) or text[0].islower():
        return previous.endswith(ELLIPSIS) or not previous.rstrip(CLOSING_PUNCTUATION).endswith((".", "?", "!"))
    return previous.endswith((",", ":", ";", "、", "，")) or (
        is_punctuated and not is_sentence_end(previous) and not SENTENCE_START_WORD.match(text)
    )


def _concatenate_utterances(group: list[Utterance]) -> Utterance:
    if len(group) == 1:
        return group[0]
    texts = [group[0].text]
    for utterance in group[1:]:
        has_leading_ellipsis = utterance.text.startswith(ELLIPSIS)
        # Ellipses on both sides of a cue boundary only mark a continuation, so both are removed.
        if has_leading_ellipsis and texts[-1].endswith(ELLIPSIS):
            texts[-1] = texts[-1].rstrip(".… ")
        texts.append(utterance.text.lstrip(".… ") if has_leading_ellipsis else utterance.text)
    return msgspec.structs.replace(group[0], end=group[-1].end, text=" ".join(texts))
