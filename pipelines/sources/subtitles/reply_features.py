"""Extracts the reply classifier's lexical features from a prompt and a response.

Most features use only the prompt's last sentence and the response's first. Common words are kept, names become "N" and
other words become "_", so "Where is the key, Tom?" is tokenized as `where is the _ , N ?`.
"""

import re
from collections.abc import Set

import msgspec

CLOSING_PUNCTUATION = "\"'”’»)」 "
SENTENCE_BOUNDARY = re.compile(r"(?<=[.?!…؟])(?<!\b[MD]r\.)(?<!\bMrs\.)(?<!\bMs\.) (?![a-z])|(?<=[。？！])(?=\w)")

_WORD = re.compile(r"\w+(?:['-]\w+)*|,")
_NAME = re.compile(r" (?<=[a-z,] )([A-Z][a-z]+)")
_TERMINATORS = {"?": "?", "？": "?", "؟": "?", "!": "!", "！": "!", "…": "…", "-": "…", "—": "…"}
_LENGTH_BUCKETS = ("1", "1", "2", "3", "4", *["5-6"] * 2, *["7-9"] * 3, *["10-13"] * 4, "14+")
_STEM_CHARS = 5
_FILLER_WORDS = frozenset(", oh ah uh um well so and but then now hey N".split())  # noqa: SIM905
_WH_QUESTION_WORD = re.compile(r"(?:what|who|where|when|why|which|how)")
_YES_NO_QUESTION_WORD = re.compile(
    r"(?:is|are|was|were|am|do|does|did|ha(?:ve|s|d)|[cw]ould|should|can|will|shall|may)(?:n?'t)?$"
)
_PERSON_BY_PRONOUN = {
    word: person
    for person, words in {
        "I": "i i'm i'll i've i'd me my",
        "you": "you you're you'll you've you'd your",
        "we": "we we're we'll we've us our let's",
        "he": "he he's he'll him his",
        "she": "she she's she'll her",
        "they": "they they're they'll them their",
        "it": "it it's that that's this",
    }.items()
    for word in words.split()
}


class Sentence(msgspec.Struct, gc=False):
    tokens: list[str]  # Ends with `terminator`.
    terminator: str  # One of ". ? ! …".
    length_bucket: str
    persons: list[str]  # The grammatical persons of its pronouns.


class ParsedLine(msgspec.Struct, gc=False):
    text: str
    first_sentence: Sentence
    last_sentence: Sentence
    rare_stems: set[str]  # The stems of words that are neither common words nor names.
    names: set[str]


def find_names(text: str) -> set[str]:
    """Returns the words that are capitalized mid-sentence in `text`, lowercased."""
    return {name.lower() for name in _NAME.findall(text)}


def split_words(text: str) -> list[str]:
    return _WORD.findall(text.lower().replace("’", "'"))


def parse_line(text: str, common_words: Set[str], names: Set[str]) -> ParsedLine:
    sentences = SENTENCE_BOUNDARY.split(text)
    words = [split_words(sentence) for sentence in sentences]
    first = _parse_sentence(sentences[0], words[0], common_words, names)
    last = _parse_sentence(sentences[-1], words[-1], common_words, names) if len(sentences) > 1 else first
    rare_words = {word for sentence in words for word in sentence if word not in common_words}
    rare_stems = {word[:_STEM_CHARS] for word in rare_words - names if len(word) > 2}
    return ParsedLine(text, first, last, rare_stems, rare_words & names)


def _parse_sentence(text: str, words: list[str], common_words: Set[str], names: Set[str]) -> Sentence:
    text = text.rstrip(CLOSING_PUNCTUATION)
    terminator = "?" if text.endswith("?!") else "…" if text.endswith("..") else _TERMINATORS.get(text[-1:], ".")
    tokens = [word if word in common_words else "N" if word in names else "," if word == "," else "_" for word in words]
    length_bucket = _LENGTH_BUCKETS[min(len(words) - words.count(","), len(_LENGTH_BUCKETS) - 1)]
    persons = {_PERSON_BY_PRONOUN[token]: None for token in tokens if token in _PERSON_BY_PRONOUN}
    return Sentence([*(tokens or "_"), terminator], terminator, length_bucket, list(persons))


def extract_features(prompt: ParsedLine, response: ParsedLine) -> list[str]:
    """Returns the names of the active features. They are the keys of the weights in replies.txt.

    In a name, "|" is the boundary between `prompt` and `response`, and "~" is a wildcard. "opens" features skip leading
    fillers such as "Oh, well,"; "starts" features do not.
    """
    left, right = prompt.last_sentence, response.first_sentence
    left_core, right_core = _strip_leading_fillers(left.tokens), _strip_leading_fillers(right.tokens)
    question_suffix = "asked." if "?" in prompt.text and left.terminator != "?" else ""
    left_type = _get_sentence_type(left, left_core[0]) + question_suffix
    terminators = f"{left.terminator} | {right.terminator}"
    unigram, bigram, trigram = right.tokens[0], " ".join(right.tokens[:2]), " ".join(right.tokens[:3])
    left_bigram, right_bigram = " ".join(left_core[:2]), " ".join(right_core[:2])
    features = [
        f"kinds: {left_type} | {_get_sentence_type(right, right_core[0])}",
        f"words: {left.length_bucket} {left_type} |",
        f"words: {left.terminator} | {right.length_bucket} {right.terminator}",
        f"shared words: {min(len(prompt.rare_stems & response.rare_stems), 2)} {terminators}",
        f"starts: {left.tokens[0]} |",
        f"opens: {left_core[0]} ~ {left.terminator} |",
        f"opens: {left_bigram} ~ {left.terminator} |",
        f"opens: {' '.join(left_core[:3])} |",
        f"starts: | {unigram}",
        f"starts: | {bigram}",
        f"starts: | {trigram}",
        f"opens: | {right_core[0]} ~ {right.terminator}",
        f"opens: | {right_bigram} ~ {right.terminator}",
        f"starts: {left_type} | {unigram}",
        f"opens: {left_type} | {right_bigram}",
        f"both open: {left_core[0]} ~ {left.terminator} | {right_core[0]}",
        f"closes: {' '.join(left.tokens[-2:])} |",
        f"closes: {' '.join(left.tokens[-3:])} |",
        f"closes: | {' '.join(right.tokens[-2:])}",
        f"closes: | {' '.join(right.tokens[-3:])}",
        f"persons: {' '.join(left.persons[:2])} {left.terminator} | {' '.join(right.persons[:1])} {right.terminator}",
    ]
    left_words, right_words = set(left.tokens[:-1]), set(right.tokens[:-1])
    features += [f"has: {word} |" for word in left_words]
    features += [f"has: | {word}" for word in right_words]
    features += [f"both have: {word}" for word in left_words & right_words]
    features += [
        f"person: {left_person} {left.terminator} | {right_person}"
        for left_person in left.persons
        for right_person in right.persons
    ]
    if shared_count := len((left_words & right_words) - {"_", ",", "N"}):
        features.append(f"shared common words: {min(shared_count, 3)} {terminators}")
    if left_bigram == right_bigram and left_core[0] != "_":
        features.append(f"same opening: {terminators}")
    if response.rare_stems and response.rare_stems <= prompt.rare_stems:
        features.append(f"echo: {terminators}")
    if prompt.names and response.names:
        features.append(f"names: {'same' if prompt.names & response.names else 'other'} {right.terminator}")
    return features


def _strip_leading_fillers(tokens: list[str]) -> list[str]:
    start = next(index for index, token in enumerate(tokens) if token not in _FILLER_WORDS)
    return tokens[start:] if start < len(tokens) - 1 else tokens


def _get_sentence_type(sentence: Sentence, first_token: str) -> str:
    if sentence.terminator != "?":
        return sentence.terminator
    if _WH_QUESTION_WORD.match(first_token):
        return "open?"
    if _YES_NO_QUESTION_WORD.match(first_token):
        return "closed?"
    return "call?" if first_token == "N" or sentence.length_bucket == "1" else "?"
