"""Okapi BM25, the lexical baseline of N-choose-K: the prompt is the query, and the responses are the documents."""

import collections
import math
from collections.abc import Sequence

import numpy as np

from trainer.evaluation.text import split_words

# Lucene's defaults.
_K1 = 1.2
_B = 0.75


class Bm25:
    def __init__(self, corpus: Sequence[str]) -> None:
        documents = [split_words(text) for text in corpus]
        self._document_count = len(documents)
        self._mean_length = sum(map(len, documents)) / self._document_count
        self._document_frequencies = collections.Counter(word for document in documents for word in set(document))

    def compute_scores(self, prompts: Sequence[str], responses: Sequence[str]) -> np.ndarray:
        """Returns a matrix [prompts, responses]. `responses` must be documents of the corpus."""
        queries = [sorted(set(split_words(prompt))) for prompt in prompts]
        documents = [self._compute_term_weights(response) for response in responses]
        return np.array([[sum(weights.get(word, 0.0) for word in query) for weights in documents] for query in queries])

    def _compute_term_weights(self, text: str) -> dict[str, float]:
        document = split_words(text)
        weights = {}
        for word, term_frequency in collections.Counter(document).items():
            document_frequency = self._document_frequencies[word]
            idf = math.log(1 + (self._document_count - document_frequency + 0.5) / (document_frequency + 0.5))
            saturation = _K1 * (1 - _B + _B * len(document) / self._mean_length)
            weights[word] = idf * term_frequency * (_K1 + 1) / (term_frequency + saturation)
        return weights
