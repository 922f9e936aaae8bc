"""Measures the similarity of pairs by their normalized words, ignoring case and punctuation.

A sketch represents each word as one character, which is a hash of the word. It is smaller than the text, and the
Levenshtein distance between two sketches is the word-level edit distance between their texts.
"""

import itertools
import operator
import zlib
from fractions import Fraction
from typing import NamedTuple

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc
import rensa
from rapidfuzz.distance import Levenshtein
from rapidfuzz.process import cpdist

SIDES = ("prompt", "response")

# Symbols count as words, to distinguish "C++" and "👍". So does each character of a script that has no spaces.
_UNSEGMENTED_SCRIPTS = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_WORD_OR_SEPARATOR = (
    rf"((?:\B-)?\pN+(?:[.,:]\pN+)*|(?:[^\PL{_UNSEGMENTED_SCRIPTS}]|\pM)+|[\pL\p{{Sm}}\p{{Sc}}\p{{So}}#%])|."
)
_SKETCH_CODE_POINTS = range(0x800, 0xD800)
_MAX_WORDS_PER_END = 2000  # Edit distance takes quadratic time, so the middle of a longer text is ignored.

# Substituting a number, or "no" for "yes", changes the meaning of all but long texts, so it costs more than one edit.
_FACT_PATTERN = r"\pN|^(yes|no)$"
_FACT_SUBSTITUTION_COST = 10
_NUMBER_WORDS = pa.array("zero one two three four five six seven eight nine ten eleven twelve".split())  # noqa: SIM905


class SimilarityThreshold(NamedTuple):
    """The maximum fraction of words that may differ between similar pairs."""

    max_pair_fraction: Fraction
    max_side_fraction: Fraction  # This keeps "Yes." and "No." distinct responses, however long their prompt is.
    ignore_punctuation: bool = False  # Whether equal letters and digits suffice, so that "1.5" matches "15".


def compute_sketches(pairs: pa.Table) -> pa.Table:
    """Returns a sketch of each side, and in `facts` a sketch of both sides' words that match _FACT_PATTERN.

    `prompt_hash` and `response_hash` hash the concatenation of a side's words, so that "e-mail" equals "email".
    """
    columns: dict[str, pa.Array | np.ndarray] = {}
    fact_sketches = []
    for side in SIDES:
        words = _split_words(pairs[side].combine_chunks())
        unique_words, word_indices = words.values.dictionary, words.values.indices
        code_points = _hash_texts(unique_words) % len(_SKETCH_CODE_POINTS) + _SKETCH_CODE_POINTS.start
        codes = pa.array(map(chr, code_points), pa.string())
        fact_codes = pc.if_else(pc.match_substring_regex(unique_words, _FACT_PATTERN), codes, "")
        normalized_text, sketch, fact_sketch = (
            pc.binary_join(pa.ListArray.from_arrays(words.offsets, replacements.take(word_indices)), "")
            for replacements in (pc.replace_substring_regex(unique_words, "[-.,:]", ""), codes, fact_codes)
        )
        columns |= {side: _truncate_middle(sketch), f"{side}_hash": _hash_texts(normalized_text)}
        fact_sketches.append(_truncate_middle(fact_sketch))
    return pa.table(columns | {"facts": pc.binary_join_element_wise(*fact_sketches, "")})


def compute_minhashes(sketches: pa.Table, hash_count: int, *, bigrams: bool) -> npt.NDArray[np.uint64]:
    """Returns the MinHash signatures [pairs, hash_count] of each pair's words, or of its word bigrams."""

    # Rensa's batch functions are no faster, and they start threads that deadlock a process that is forked later.
    def compute_signature(sketch: str) -> list[int]:
        minhash = rensa.RMinHash(hash_count, seed=0)
        minhash.update(list(map(operator.add, sketch, sketch[1:]) if bigrams else sketch))
        return minhash.digest()

    pair_sketches = pc.binary_join_element_wise(*(sketches[side] for side in SIDES), "").to_pylist()
    signatures = map(compute_signature, pair_sketches)
    return np.fromiter(itertools.chain.from_iterable(signatures), np.uint64).reshape(-1, hash_count)


class SimilarityChecker:
    """Compares rows of a table from `compute_sketches`. `left` and `right` are arrays of row indices."""

    def __init__(self, sketches: pa.Table) -> None:
        self._sketches = {name: sketches[name].to_numpy() for name in (*SIDES, "facts")}
        self._lengths = {name: pc.utf8_length(sketches[name]).to_numpy() for name in self._sketches}
        self._hashes = {side: sketches[f"{side}_hash"].to_numpy() for side in SIDES}

    def is_similar(self, left: np.ndarray, right: np.ndarray, threshold: SimilarityThreshold) -> npt.NDArray[np.bool_]:
        lengths = {side: np.maximum(self._lengths[side][left], self._lengths[side][right]) for side in SIDES}
        # A long prompt with a short response is often a fixed template, so its contribution to the budget is capped.
        word_counts = lengths["response"] + np.minimum(lengths["prompt"], 10 + 2 * lengths["response"])
        edit_budget = _multiply_and_floor(word_counts, threshold.max_pair_fraction)
        is_hash_match = np.full(len(left), threshold.ignore_punctuation)
        for side in SIDES:
            max_edits = np.minimum(edit_budget, _multiply_and_floor(lengths[side], threshold.max_side_fraction))
            is_different = self._hashes[side][left] != self._hashes[side][right]
            is_hash_match &= ~is_different
            # The length difference is a lower bound on the edit distance, which rejects most candidates cheaply.
            edit_counts = is_different * np.maximum(self._compute_length_differences(side, left, right), 1)
            rows = np.flatnonzero(is_different & (edit_counts <= max_edits))
            edit_counts[rows] = self._compute_edit_distances(side, left[rows], right[rows])
            edit_budget = np.where(edit_counts <= max_edits, edit_budget - edit_counts, -1)
        rows = np.flatnonzero(edit_budget >= 0)
        fact_edits = self._compute_edit_distances("facts", left[rows], right[rows])
        fact_substitutions = fact_edits - self._compute_length_differences("facts", left[rows], right[rows])
        edit_budget[rows] -= (_FACT_SUBSTITUTION_COST - 1) * fact_substitutions
        return is_hash_match | (edit_budget >= 0)

    def _compute_length_differences(self, column: str, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        return abs(self._lengths[column][left] - self._lengths[column][right])

    def _compute_edit_distances(self, column: str, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        sketches = self._sketches[column]
        return cpdist(sketches[left].tolist(), sketches[right].tolist(), scorer=Levenshtein.distance, dtype=np.int32)


def _split_words(texts: pa.Array) -> pa.ListArray:
    """Returns lists of dictionary-encoded words. The slow regexes run once per unique whitespace-separated token."""
    tokens = pc.utf8_split_whitespace(texts)
    encoded_tokens = tokens.values.dictionary_encode()
    normalized_tokens = pc.replace_substring_regex(
        pc.utf8_lower(pc.utf8_normalize(encoded_tokens.dictionary, "NFKC")), "['’]", ""
    )
    fragments = pc.ascii_split_whitespace(pc.replace_substring_regex(normalized_tokens, _WORD_OR_SEPARATOR, r"\1 "))
    is_word = pc.not_equal(fragments.values, "")
    offsets = np.concatenate([[0], np.cumsum(is_word)])[fragments.offsets]
    words = fragments.values.filter(is_word)
    words = pc.coalesce(pc.index_in(words, _NUMBER_WORDS).cast(pa.string()), words)
    words_by_token = pa.ListArray.from_arrays(offsets, words.dictionary_encode()).take(encoded_tokens.indices)
    return pa.ListArray.from_arrays(words_by_token.offsets.take(tokens.offsets), words_by_token.values)


def _hash_texts(texts: pa.Array) -> npt.NDArray[np.uint32]:
    return np.fromiter(map(zlib.crc32, texts.cast(pa.binary()).to_pylist()), np.uint32, len(texts))


def _truncate_middle(sketches: pa.Array) -> pa.Array:
    return pc.utf8_replace_slice(sketches, _MAX_WORDS_PER_END, -_MAX_WORDS_PER_END, "")


def _multiply_and_floor(counts: np.ndarray, fraction: Fraction) -> np.ndarray:
    return counts * fraction.numerator // fraction.denominator
