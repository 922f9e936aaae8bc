"""The supported pre-tokenizers of a tokenizer.json, and their equivalents in RE2, which TensorFlow's ops use.

RE2 lacks the lookahead that attaches the last character of a whitespace run to the next word, so the first pattern of
each pre-tokenizer splits before that character.
"""

from typing import NamedTuple

_SPACE = r"\t-\r\x85\pZ"
_CONTRACTIONS = "'s|'t|'re|'ve|'m|'ll|'d"
_PUNCTUATION = rf" ?[^{_SPACE}\pL\pN]+"


class _PreTokenizer(NamedTuple):
    split_rules: tuple[str, ...]  # each step in tokenizer.json that splits text: its regex, or else its type
    patterns: tuple[str, ...]  # applied in order; each splits the text before every match


def _define_tiktoken_pretokenizer(digit_quantifier: str) -> _PreTokenizer:
    regex = (
        rf"(?i:{_CONTRACTIONS})|[^\r\n\p{{L}}\p{{N}}]?\p{{L}}+|\p{{N}}{digit_quantifier}| ?[^\s\p{{L}}\p{{N}}]+[\r\n]*"
        r"|\s*[\r\n]+|\s+(?!\S)|\s+"
    )
    word_pattern = (
        rf"(?i:{_CONTRACTIONS})|[^\r\n\pL\pN]?\pL+|\pN{digit_quantifier}|{_PUNCTUATION}[\r\n]*"
        rf"|[{_SPACE}]*[\r\n]+|[{_SPACE}]+"
    )
    return _PreTokenizer((regex,), (rf"[\t\v\f\x85\pZ][^{_SPACE}]", word_pattern))


_PRETOKENIZERS = {  # by their names in GGUF
    "gpt-2": _PreTokenizer(
        ("ByteLevel",), (rf"[{_SPACE}][^{_SPACE}]", rf"{_CONTRACTIONS}| ?\pL+| ?\pN+|{_PUNCTUATION}|[{_SPACE}]+")
    ),
    "smollm": _PreTokenizer(
        ("Digits", "ByteLevel"),
        (rf"[{_SPACE}][^{_SPACE}\pN]", rf"{_CONTRACTIONS}| ?\pL+|\pN|{_PUNCTUATION}|[{_SPACE}]+"),
    ),
    "llama-bpe": _define_tiktoken_pretokenizer("{1,3}"),
    "qwen2": _define_tiktoken_pretokenizer(""),
}


def find_patterns(split_rules: tuple[str, ...]) -> tuple[str, ...] | None:
    """Returns the RE2 patterns that split text as `split_rules` do, or None if they are unsupported."""
    return dict(_PRETOKENIZERS.values()).get(split_rules)


def get_name(patterns: tuple[str, ...]) -> str:
    """Returns the value of GGUF's `tokenizer.ggml.pre` for a result of `find_patterns`."""
    return next(name for name, pretokenizer in _PRETOKENIZERS.items() if pretokenizer.patterns == patterns)
