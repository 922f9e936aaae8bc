"""Resolves the different labels that a page uses for the same speaker."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from itertools import pairwise

from pipelines.sources.web.labels import ANSWER, QUESTION

_MAX_ALIASES = 8
_HONORIFICS = {
    *("mr", "mrs", "ms", "miss", "dr", "prof", "professor", "sir", "rev", "herr", "frau", "mme"),
    *("president", "senator", "sen", "rep", "secretary", "governor", "gov", "judge", "justice", "minister"),
}


def resolve_aliases(names: Sequence[str]) -> dict[str, str]:
    """Maps each label in `names`, given in page order, to the first label of the same speaker.

    After "thomas malone", the labels "mr malone", "thomas" and "tm" are aliases of it, unless they also match another
    speaker or the two labels alternate in dialogue, as "lady capulet" and "capulet" do.
    """
    adjacency_counts = Counter(frozenset(adjacent_names) for adjacent_names in pairwise(names))
    names_by_short_form: dict[str, list[str]] = defaultdict(list)
    aliases: dict[str, list[str]] = defaultdict(list)
    canonical_names = {}
    for name in dict.fromkeys(names):
        words = [word for word in name.split() if word not in _HONORIFICS] or name.split()
        short_form = "".join(words) if all(len(word) == 1 for word in words) else " ".join(words)
        candidates = names_by_short_form[short_form]
        if len(candidates) == 1 and all(
            adjacency_counts[frozenset((name, alias))] < 2 for alias in aliases[candidates[0]][:_MAX_ALIASES]
        ):
            canonical_names[name] = candidates[0]
        else:
            canonical_names[name] = name
            for form in _get_short_forms(words):
                names_by_short_form[form].append(name)
        aliases[canonical_names[name]].append(name)
    return canonical_names


def index_names_by_word(names: Collection[str]) -> dict[str, str]:
    """Maps each word that identifies one of `names` to that name, such as "polonius" to "lord polonius"."""
    word_counts = Counter(word for name in names for word in set(name.split()))
    return {word: name for name in names for word in name.split() if word_counts[word] == 1 or word == name}


def _get_short_forms(words: list[str]) -> set[str]:
    full_name = " ".join(words)
    if full_name in (QUESTION, ANSWER) or {"and", "&"} & set(words):
        return set()
    if len(words) == 1 or not words[-1][0].isalpha():  # "speaker 1"
        return {full_name}
    return {full_name, words[0], words[-1], "".join(word[0] for word in words), words[0][0] + words[-1][0]}
