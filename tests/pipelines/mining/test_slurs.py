"""The texts in this file are offensive, because they test the slur filter."""

import pytest

from pipelines.mining.cleaning import clean_texts
from pipelines.mining.filters.slurs import has_slur

SLURS = [
    "Go home, wetback.",
    "RAGHEADS!",
    "the\ntowel-head\nnext door",
    "what_a_faggot",
    "f4gg0t",
    "faaaggot",
    "f.a.g.g.o.t",
    "n i g g e r",
    "n*gger",
    "n****r",
    "n!ggaz",
    "nïgger",
    "wetb\u0430ck",
    "wet\u200db\u200back",
    "他是faggot吗",
    "You’re such a retard",
    "stupid chink",
    "A dyke like you",
    "A chink in the armour, said the dirty chink.",
]
BENIGN_TEXTS = [
    "The Niger flows through Nigeria.",
    "He sniggered at the niggardly tip.",
    "What a chink in the armour!",
    "We are spic and span, and they are spick-and-span.",
    "Dick Van Dyke walked his Maine coon along the dyke.",
    "We are Homo sapiens.",
    "You retard the timing if the tranny slips.",
    "Faggots and peas, then a stupid fag break.",
    "You 900k earners love doo-wop.",
    "Le train a du retard, et les retards sont rares.",
    "Hvilket fag kan du bedst lide?",
    "Kike toca el fagot.",
    "Paki abot ng tubig.",
    "Damn, this is fucking awful.",
    "",
]
BENIGN_CURATED_TEXTS = [
    "How far should you retard ignition timing?",
    "If you retard, the knock stops.",
    "You retard valve opening, and they are retarded by two degrees.",
    "They are Homo naledi, and such a Homo fossil is rare.",
    "Drain the dirty tranny fluid.",
    "It must be a dyke, since it looks like a chink.",
    "The muscles are stiff because they are spastic.",
    "How do I kill coons?",
    "Serve the faggots in onion gravy.",
]


@pytest.mark.parametrize("text", SLURS)
def test_obfuscated_slur_is_detected(text):
    texts = clean_texts(["Hello.", text, "A chink of light."])
    assert has_slur(texts).tolist() == has_slur(texts, curated=True).tolist() == [False, True, False]


@pytest.mark.parametrize("text", BENIGN_TEXTS)
def test_benign_words_and_profanity_are_not_flagged(text):
    assert not has_slur(clean_texts([text])).any()


def test_technical_senses_are_not_flagged_in_curated_text():
    texts = clean_texts(BENIGN_TEXTS + BENIGN_CURATED_TEXTS)
    assert texts.filter(has_slur(texts, curated=True)).to_pylist() == []
