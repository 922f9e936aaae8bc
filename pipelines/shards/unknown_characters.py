"""Counts the out-of-vocabulary characters of a SentencePiece model that has no byte fallback."""

import functools
import re
from collections import Counter

import pyarrow as pa
import sentencepiece

from schemas.text.special_tokens import UNK_ID
from schemas.text.vocabulary import T5_PLACEHOLDER_SUBSTITUTION, Vocabulary


class UnknownCharacterCounter:
    def __init__(self, vocabulary: Vocabulary) -> None:
        processor = sentencepiece.SentencePieceProcessor(model_proto=vocabulary.sentencepiece_model)
        self._is_unknown = functools.cache(lambda character: UNK_ID in processor.encode(character))

    def count_characters(self, pairs: pa.RecordBatch) -> Counter[str]:
        text = b" ".join(text for name in ("system", "prompt", "response") for text in pairs[name].to_pylist()).decode()
        text = re.sub(*T5_PLACEHOLDER_SUBSTITUTION, text)
        return Counter({character: count for character, count in Counter(text).items() if self._is_unknown(character)})
