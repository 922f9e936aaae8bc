"""Preserves a dataset's own train, validation and test splits."""

import functools
import re
from collections.abc import Sequence
from typing import NamedTuple

_SPLITS_BY_ALIAS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("validation", "validate", "valid", "val", "dev", "development", "eval"), "validation"),
    **dict.fromkeys(("test", "testing", "holdout", "heldout"), "test"),
}
# Words that may accompany a split in a file's name without giving it another meaning.
_NEUTRAL_WORD = re.compile(
    "data|dataset|set|split|part|shard|of|v|sft|prefs|gen|matched|mismatched|seen|unseen"
    "|csv|tsv|txt|json|jsonl|ndjson|parquet|xlsx|gz|bz|xz|zst"
)
_HASH = re.compile(r"\b[0-9a-f]{16,}\b")  # Hugging Face appends one to a shard's name.


class UnknownSplitError(Exception):
    pass


class _ParsedName(NamedTuple):
    split: str | None  # None unless the name has exactly one.
    other_words: tuple[str, ...]


@functools.lru_cache
def find_split(value: str) -> str | None:
    """Returns the split that `value` starts with, as "test_sft" does, or None if it has none or several."""
    words = _split_words(value)
    return _parse_name(value).split if words and words[0] in _SPLITS_BY_ALIAS else None


def parse_split(value: str | None) -> tuple[str, ...]:
    """Converts a cell of the split column to `Conversation.splits`: "dev" gives ("validation",)."""
    if value is None:
        return ()
    if split := find_split(value):
        return (split,)
    raise UnknownSplitError(
        f"unknown split {value[:40]!r}; use one of {', '.join(_SPLITS_BY_ALIAS)}, or pass --ignore_columns split"
    )


@functools.lru_cache
def infer_sheet_splits(title: str) -> tuple[str, ...]:
    split, other_words = _parse_name(title)
    return (split,) if split and not other_words else ()


def infer_file_splits(paths: Sequence[str]) -> dict[str, tuple[str, ...]]:
    """Returns `Conversation.splits` by path, or an empty dict unless there are both held-out files and others.

    A file or directory name selects a split if it says nothing else, or if the split is all that distinguishes it from
    a training file's name, as in "faq_train.csv" and "faq_test.csv". A single "test.csv" is probably a trial input.
    A held-out split that has no file is sampled from the training files.
    """
    components = [path.split("/") for path in paths]
    prefix_depth = next((depth for depth, names in enumerate(zip(*components, strict=False)) if len(set(names)) > 1), 0)
    parsed_paths = [list(map(_parse_name, names[prefix_depth:])) for names in components]
    allowed_words = {(), *(name.other_words for names in parsed_paths for name in names if name.split == "train")}
    splits = [
        next((name.split for name in reversed(names) if name.split and name.other_words in allowed_words), "train")
        for names in parsed_paths
    ]
    if "train" not in splits or set(splits) == {"train"}:
        return {}
    default_splits = ("train", *(split for split in ("validation", "test") if split not in splits))
    return {path: default_splits if split == "train" else (split,) for path, split in zip(paths, splits, strict=True)}


def _parse_name(name: str) -> _ParsedName:
    words = _split_words(name)
    splits = {_SPLITS_BY_ALIAS[word] for word in words if word in _SPLITS_BY_ALIAS}
    other_words = tuple(word for word in words if word not in _SPLITS_BY_ALIAS and not _NEUTRAL_WORD.fullmatch(word))
    return _ParsedName(splits.pop() if len(splits) == 1 else None, other_words)


def _split_words(name: str) -> list[str]:
    """Splits at punctuation, digits and camel case: "faqTest-01" gives ["faq", "test"]."""
    text = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", _HASH.sub("", name)).lower()
    return re.findall(r"[^\W\d_]+", re.sub(r"(hold|held)[ _-]out", r"\1out", text))
