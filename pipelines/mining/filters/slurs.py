"""Drops texts that contain an English slur as a whole word, even if obfuscated. This is not a general toxicity filter.

The word lists below are offensive. They contain only terms for groups of people, and no profanity.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipelines.mining.filters.base import DropMasks, TextFilter
from pipelines.mining.settings import MiningSettings
from pipelines.sources.kernels import match_large_pattern

_UNAMBIGUOUS = (
    "nigger, nigga, niggah, sand nigger, jigaboo, sheboon, pickaninny, porch monkey, jungle bunny, spear chucker, "
    "darkie, wetback, beaner, spics, rag head, towel head, camel jockey, camel fucker, goat fucker, mudslime, "
    "muzzrat, muzzie, rapefugee, kikes, gooks, japs, zipperhead, ching chong, gyppo, faggot, bull dyke, "
    "carpet muncher, fudge packer, batty boy, shemale, fucktard"
)
# These are also ordinary words or names, in English or another language. They match only as name-calling.
_AMBIGUOUS = (
    "chink, coon, coolie, dago, darky, dyke, fag, fagot, gook, heeb, homo, jap, kike, mong, mongoloid, paki, pikey, "
    "retard, retarded, spastic, spic, spick, tranny, trannie, wog, wop, yid"
)
_INSULT_PREFIX = (
    r"f[u*]ck[a-z]*['’]?|(?:god)?damn(?:ed)?|stupid|dumb|dirty|filthy|ugly|worthless|hate|kill|bunch of|(?:such|what) a"
    r"|(?:you|u|ya|(?:you|s?he|i|they|we|people)(?:['’]?(?:s|m|re)| is| am| are| were))(?: just| such| so)?(?: an?)?"
    r"|(?:be|being|(?:sound|look|act)[a-z]* like|call[a-z]* (?:me|you|him|her|someone)) an?"
)
_INSULT_SUFFIX = "like (?:you|him|her)"
_BENIGN_PHRASES = (
    r"chinks? (?:in|of)|spick?[ -]+(?:and|n|'n'|&)[ -]+span|homo [a-z]+(?:us|ens|is)|retard (?:the|its?)"
    r"|fag[ -](?:break|end|packet|butt)s?|(?:pork|lamb) faggots?|faggots? (?:and (?:peas|mash)|of (?:wood|sticks))"
)
# Curated text is rarely abusive and often technical: "you retard ignition timing", "they are Homo naledi". There, an
# ambiguous word needs a prefix that is about people, and must end its noun phrase.
_CURATED_INSULT_PREFIX = (
    r"f[u*]ck[a-z]*['’]?|stupid|dumb|dirty|filthy|ugly|worthless|hate|kill all|bunch of|(?:such|what) a"
    r"|(?:you|u|ya|(?:you|s?he|i)(?:['’]?(?:s|m|re)| is| am| are| were))(?: just| such| so)?(?: an?)?"
    r"|(?:you (?:sound|look|act) like|call[a-z]* (?:me|you|him|her|someone)) an?"
)
_NOUN_PHRASE_END = (
    r"(?:$|[^\p{Latin}\d -]| [^\p{Latin}\d]| (?:and|but|who|that|are|is|should|can|go|get|like|i|you|lol|in|on)\b)"
)
_CURATED_BENIGN_PHRASES = (
    r"(?:do|did|should|can|could|would|will|must|if|when|as|once|until|unless|before|after|more|further) you retard"
    r"|(?-i:Homo) [a-z]+|(?:dirty|filthy) (?:trann(?:y|ies)|dykes?)"
    r"|(?:cook|bak|brais|serv|freez|reheat|burn|stack)[a-z]* (?:the |our )?faggots?"
    r"|faggots? (?:of [a-z]+|recipes?|stitch[a-z]*|(?:in|with|and) (?:[a-z]+ )?(?:gravy|sauce|peas|mash|chips))"
)
# Substitutes for a letter. They do not apply to a word's first letter, so that numbers such as 900k do not match.
_HOMOGLYPHS = {
    "a": "4@*àáâäα\u0430",
    "c": "\u0441",
    "e": "3*èéêë\u0435",
    "g": "9*",
    "i": "1!*ìíîï\u0456",
    "o": "0*òóôö\u03bf\u043e",
    "s": "5$",
    "t": "7",
    "u": "*ùúûü",
}
_WORD_START, _WORD_END = r"(?:^|[^\p{Latin}\d])", r"(?:$|[^\p{Latin}\d])"  # RE2's \b is ASCII-only.


def _build_word_pattern(word: str) -> str:
    """Allows substituted, repeated or separated letters, but no omitted ones: Niger is a country."""
    letters = [word[0], *(f"[{letter}{_HOMOGLYPHS.get(letter, '')}]" for letter in word[1:])]
    contiguous = "".join(f"{letter}+" for letter in letters).replace("[ ]+", "[ _-]?")
    return f"{contiguous}|{'[ ._-]'.join(word.replace(' ', ''))}"


def _build_alternation(words: str) -> str:
    return f"(?:{'|'.join(map(_build_word_pattern, words.split(', ')))})[sz$5]?"


_AMBIGUOUS_WORD = _build_alternation(_AMBIGUOUS)
_SLUR = (
    rf"(?i){_WORD_START}(?:{_build_alternation(_UNAMBIGUOUS)}"
    rf"|(?:{_INSULT_PREFIX}) {_AMBIGUOUS_WORD}|{_AMBIGUOUS_WORD} {_INSULT_SUFFIX}){_WORD_END}"
)
_CURATED_SLUR = (
    rf"(?i){_WORD_START}(?:(?:{_build_alternation(_UNAMBIGUOUS)}|{_AMBIGUOUS_WORD} {_INSULT_SUFFIX}){_WORD_END}"
    rf"|(?:{_CURATED_INSULT_PREFIX}) {_AMBIGUOUS_WORD}{_NOUN_PHRASE_END})"
)


def filter_batch(texts: pa.Array, settings: MiningSettings) -> DropMasks:
    yield "slur", has_slur(texts)


def filter_curated_batch(texts: pa.Array, settings: MiningSettings) -> DropMasks:
    yield "slur", has_slur(texts, curated=True)


def has_slur(texts: pa.Array, curated: bool = False) -> np.ndarray:
    pattern = _CURATED_SLUR if curated else _SLUR
    benign_phrases = f"{_BENIGN_PHRASES}|{_CURATED_BENIGN_PHRASES}" if curated else _BENIGN_PHRASES
    # RE2 has no lookaround, so benign phrases are removed from the few texts that match, which are then matched again.
    if (is_match := match_large_pattern(texts, pattern)).any():
        remainders = pc.replace_substring_regex(texts.filter(is_match), rf"(?i)\b(?:{benign_phrases})\b", ".")
        is_match[is_match] = match_large_pattern(remainders, pattern)
    return is_match


FILTER = TextFilter(filter_batch, reasons=("slur",), filter_curated_batch=filter_curated_batch)
