import random

import pyarrow as pa
import pytest

from pipelines.runtime.shuffle import HASH_COLUMN
from pipelines.shards import near_duplicates
from schemas.formats.manifest import InputSummary
from tests.pipelines.shards.corpus import WORDS, label_pair

SCRAPED, CURATED = InputSummary("", source="reddit"), InputSummary("", source="table")
QUESTION, ANSWER = "How do I reset my password?", "Click the link that we send you by e-mail."
LONG_TEXT = " ".join(f"{first}{second}" for first in WORDS for second in WORDS)


def get_drop_reasons(*rows, inputs=(SCRAPED,)):
    """Takes rows of (prompt, response, split, input index), and returns each marked row's drop reason if scraped."""
    pairs = pa.concat_tables(label_pair(*row) for row in rows)
    # The bands have disjoint hashes, so they can share one bucket.
    markers, _ = near_duplicates.find_near_duplicates(pa.concat_tables(near_duplicates.compute_bands(pairs)), inputs)
    similar_splits = {
        row[HASH_COLUMN]: row["similar_split"] for row in markers.sort_by([("similar_split", "descending")]).to_pylist()
    }
    return {
        index: "close_to_training" if similar_splits[row[HASH_COLUMN]] == 0 < row["split"] else "near_duplicate"
        for index, row in enumerate(pairs.to_pylist())
        if row[HASH_COLUMN] in similar_splits
    }


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (("Hello?", "Hi."), ("HELLO!!", "hi")),
        (("Don't e-mail me.", "Fine."), ("Dont email me", "Fine…")),
        (("I ’ m late", "ＯＫ"), ("I'm late", "ok")),
        (("?", "..."), ("!", "…")),
        (("How many?", "Ten."), ("How many?", "10")),
        ((QUESTION, ANSWER), (QUESTION.replace("do", "can"), ANSWER)),
        ((QUESTION, ANSWER), (QUESTION, "Please click\nthe link that we send you by e-mail")),
        (("今天的天气怎么样呢？", "今天的天气非常好。"), ("今天的天气怎么样啊", "今天的天气非常好！")),
        (
            (LONG_TEXT, f"In 2019 {LONG_TEXT}"),
            (LONG_TEXT.replace("teat", "t"), f"In 2020 {LONG_TEXT}".replace("songs", "s")),
        ),
        ((LONG_TEXT * 200, ANSWER), (f"So {LONG_TEXT * 200}", ANSWER)),
    ],
    ids=range(10),
)
def test_near_duplicate_in_the_lower_priority_split_is_dropped(first, second):
    assert list(get_drop_reasons((*first, "train", 0), (*second, "train", 0)).values()) == ["near_duplicate"]
    assert get_drop_reasons((*first, "train", 0), (*second, "test", 0)) == {1: "close_to_training"}
    assert get_drop_reasons((*first, "validation", 0), (*second, "train", 0)) == {0: "close_to_training"}
    assert get_drop_reasons((*first, "test", 0), (*second, "validation", 0)) == {0: "near_duplicate"}


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ((LONG_TEXT, "Yes."), (LONG_TEXT, "No.")),
        ((LONG_TEXT, "Paris."), (LONG_TEXT, "Rome.")),
        ((QUESTION, "Yes, I think so."), (QUESTION, "No, I think so.")),
        (("Why?", LONG_TEXT), ("When?", LONG_TEXT)),
        ((QUESTION, "👍"), (QUESTION, "👎")),
        (("C++?", "Sure."), ("C#?", "Sure.")),
        ((QUESTION, f"{ANSWER} It takes 5 days."), (QUESTION, f"{ANSWER} It takes 6 days.")),
        ((QUESTION, f"{ANSWER} It takes five days."), (QUESTION, f"{ANSWER} It takes six days.")),
        ((f"{LONG_TEXT} a dull and slow film", "Bad."), (f"{LONG_TEXT} my soup came out cold", "Bad.")),
        ((QUESTION, ANSWER), (ANSWER, QUESTION)),
    ],
    ids=range(10),
)
@pytest.mark.parametrize("split", ["train", "test"])
def test_pairs_with_different_meanings_are_kept(first, second, split):
    assert get_drop_reasons((*first, "train", 0), (*second, split, 0)) == {}


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ((QUESTION, ANSWER), ("How can I change the password?", ANSWER)),
        (("How cold is it?", "-5"), ("How cold is it?", "5")),
        (("How much is it?", "1.5"), ("How much is it?", "15")),
        (("When?", "At 10:30."), ("when", "at 10 30")),
    ],
)
def test_cross_split_threshold_is_looser_than_within_split(first, second):
    assert get_drop_reasons((*first, "train", 0), (*second, "train", 0)) == {}
    assert get_drop_reasons((*first, "train", 0), (*second, "test", 0)) == {1: "close_to_training"}


def test_curated_paraphrases_are_kept_and_have_priority():
    labels = [("train", 1), ("train", 1), ("train", 0), ("test", 1), ("train", 2)]
    verbs = ["reset", "change", "renew", "alter", "set"]
    rows = [(QUESTION.replace("reset", verb), ANSWER, *label) for verb, label in zip(verbs, labels, strict=True)]
    inputs = [InputSummary("", 9.0, source="reddit"), CURATED, InputSummary("", 0.5, source="table")]
    assert get_drop_reasons(*rows, inputs=inputs) == {2: "near_duplicate", 3: "close_to_training"}


def test_exact_duplicates_are_not_marked():
    assert get_drop_reasons(*[(QUESTION, ANSWER, split, 0) for split in ("train", "train", "test")]) == {}


def test_large_cluster_of_near_duplicates_keeps_one_pair():
    rows = [(QUESTION, f"{ANSWER} {first}{second}", "train", 0) for first in WORDS for second in WORDS]
    assert len(get_drop_reasons(*rows)) == len(rows) - 1


def test_leaks_are_detected_among_many_pairs_with_the_same_words():
    rng = random.Random(0)
    training = [[rng.choices(WORDS, k=rng.randint(10, 30)) for _ in range(2)] for _ in range(400)]
    leaks = [
        [[*words[:index], "new", *words[index + 1 :]] for words in pair] for index, pair in enumerate(training[:10])
    ]
    rows = [
        (*map(" ".join, pair), split, 0) for split, pairs in [("test", leaks), ("train", training)] for pair in pairs
    ]
    assert get_drop_reasons(*rows) == dict.fromkeys(range(10), "close_to_training")
