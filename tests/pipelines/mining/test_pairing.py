import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipelines.mining import pair_columns
from pipelines.mining.pair_columns import compute_split
from pipelines.mining.settings import MiningSettings
from pipelines.mining.stats import MiningStats
from pipelines.mining.user_function import UserFunction
from pipelines.sources.base import Conversation, Turn
from tests.pipelines.mining_helpers import pair_conversations


def pair_turns(*turns, **settings):
    stats = MiningStats()
    batches = pair_conversations(
        [Conversation("c", list(turns))], "test", MiningSettings(**{"language": "any"} | settings), stats
    )
    rows = [row for _, batch in batches for row in batch.to_pylist()]
    assert stats.input_count == len(rows) + stats.dropped.total()
    return rows, stats


def make_chain(*texts):
    return [Turn(str(n), str(n - 1) if n else None, text) for n, text in enumerate(texts)]


@given(
    st.lists(st.tuples(st.none() | st.integers(0, 9), st.booleans(), st.integers(0, 6)), max_size=9), st.integers(0, 4)
)
def test_pairs_match_a_reference_graph_traversal(specs, history_length):
    turns = {
        str(n): Turn(
            str(n), None if parent is None else str(parent), "abcdefghi"[n] * size, drop="bot" if is_bot else None
        )
        for n, (parent, is_bot, size) in enumerate(specs)
    }
    expected = []
    for turn in turns.values():
        ancestors = [turn]
        while ancestors[-1].parent_id in turns and len(ancestors) < 20:
            ancestors.append(turns[ancestors[-1].parent_id])
        usable = [bool(ancestor.text and not ancestor.drop and len(ancestor.text) <= 5) for ancestor in ancestors] + [
            False
        ]
        texts = [ancestor.text for ancestor in ancestors[: min(usable.index(False), history_length + 2)]]
        if len(texts) >= 2 and len(turn.text) <= 4 and len(ancestors) < 20:
            expected.append(texts[::-1])

    rows, stats = pair_turns(*turns.values(), history=history_length, max_prompt_chars=5, max_response_chars=4)
    assert [[*row["history"], row["prompt"], row["response"]] for row in rows] == expected
    assert stats.input_count == len(turns)


def test_language_is_identified_per_conversation():
    replies = ["Yes.", "No way!", ":)"]
    rows, _ = pair_turns(*make_chain("Did you really walk all the way home in the rain?", *replies), language="en")
    assert [row["response"] for row in rows] == replies
    _, stats = pair_turns(
        *make_chain("Bist du wirklich im Regen den ganzen Weg nach Hause gelaufen?", *replies), language="en"
    )
    assert stats.dropped["other_language"] == 3


def test_default_length_limits():
    rows, stats = pair_turns(*make_chain("p" * 10_000, "r" * 1_000, "x" * 1_001, "y" * 10_001, "z"))
    assert [len(row["response"]) for row in rows] == [1_000]
    assert (stats.dropped["response_too_long"], stats.dropped["prompt_too_long"]) == (2, 1)
    assert stats.get_histograms() == {"prompt": {"8192-16383": 1}, "response": {"512-1023": 1}}


@pytest.mark.parametrize(
    ("turn", "settings", "reason"),
    [
        (Turn("1", "0", "Hi"), {"min_chars": 3}, "too_short"),
        (Turn("1", "0", "\u200b "), {}, "empty"),
        (Turn("1", "0", "https://x.test/a www.x.test"), {}, "only_a_link"),
        (Turn("1", "0", "Oh, DARN  it."), {"block_words": {"darn it", "c++"}}, "blocked_word"),
        (Turn("1", "0", "Use C++!"), {"block_words": {"darn it", "c++"}}, "blocked_word"),
        (Turn("1", "0", "你是笨蛋吗"), {"block_words": {"笨蛋"}}, "blocked_word"),
        (Turn("1", "0", "Hello", author="Wren"), {"exclude_authors": {"wren"}}, "excluded_author"),
        (Turn("1", "0", "Hello"), {"exclude_ids": {"1"}}, "excluded_id"),
        (Turn("1", "0", "Hello", drop="deleted"), {"keep": {"bot"}}, "deleted"),
    ],
)
def test_dropped_turn_is_neither_response_nor_prompt(turn, settings, reason):
    settings = {name: frozenset(value) if isinstance(value, set) else value for name, value in settings.items()}
    rows, stats = pair_turns(Turn("0", None, "First"), turn, Turn("2", "1", "Third"), **settings)
    assert rows == []
    assert +stats.dropped == {"starts_conversation": 1, reason: 1, "prompt_dropped": 1}


def test_blocked_word_does_not_match_a_substring():
    assert len(pair_turns(*make_chain("A class", "Assume so"), block_words=frozenset({"ass"}))[0]) == 1


def test_low_score_drops_only_the_response():
    turns = [Turn("0", None, "A"), Turn("1", "0", "B", score=1), Turn("2", "1", "C", score=2), Turn("3", "2", "D")]
    assert [row["response"] for row in pair_turns(*turns, min_score=2)[0]] == ["C", "D"]


def test_deleted_duplicate_has_priority():
    rows, stats = pair_turns(*make_chain("A", "B"), Turn("1", "0", "B", drop="bot"), Turn("1", "0", "", drop="deleted"))
    assert rows == []
    assert +stats.dropped == {"starts_conversation": 1, "duplicate": 2, "deleted": 1}


def test_pair_credits_all_turns_and_context_turns_are_not_counted():
    rows, stats = pair_turns(
        Turn("0", None, "A", context_only=True, licence="old", credit="Ann"),
        Turn("1", "0", "B", context_only=True, licence="new", credit="Bob"),
        Turn("2", "1", "C", link="https://x.test/2", licence="new", credit="Ann"),
    )
    assert [(row["link"], row["licence"], row["credit"]) for row in rows] == [
        ("https://x.test/2", "old; new", "Ann; Bob")
    ]
    assert stats.input_count == 1


def test_samples_are_masked_and_omit_deleted_or_excluded_text():
    _, stats = pair_turns(
        Turn("0", None, "Mail ann@example.org"),
        Turn("1", "0", "A secret", drop="deleted_later"),
        Turn("2", "0", "Another secret", author="wren", drop="bot"),
        exclude_authors=frozenset({"wren"}),
        no_masking=True,
    )
    assert {reason: texts for reason, texts in stats.samples.items() if texts} == {
        "starts_conversation": ["Mail <email>"]
    }


def test_record_batch_size_is_bounded_by_text_length(monkeypatch):
    monkeypatch.setattr(pair_columns, "_BATCH_CHARS", 1_000)
    turns = [Turn("0", None, "p" * 99), *(Turn(str(n), "0", "r") for n in range(1, 101))]
    sizes = [
        len(batch)
        for _, batch in pair_conversations([Conversation("c", turns)], "test", MiningSettings("any"), MiningStats())
    ]
    assert (sum(sizes), max(sizes)) == (100, 10)


def test_split_fractions_are_respected_and_independent():
    def get_split_ids(split, **fractions):
        return {n for n in range(5_000) if compute_split("test", str(n), MiningSettings(**fractions)) == split}

    assert len(get_split_ids("validation", validation_share=0.2)) == pytest.approx(1_000, abs=85)
    assert len(get_split_ids("test", test_share=0.1)) == pytest.approx(500, abs=65)
    assert get_split_ids("validation", test_share=0.5) == get_split_ids("validation", test_share=0)


def make_authored_chain(*authors, **fields):
    """Returns a chain with one turn for each author. `fields` override those of the last turn."""
    turns = [Turn(str(n), str(n - 1) if n else None, f"Turn {n}", author) for n, author in enumerate(authors)]
    return [*turns[:-1], msgspec.structs.replace(turns[-1], **fields)]


def test_speaker_numbers_are_per_conversation_and_order_independent():
    first, second = make_authored_chain("zoe", "abe", None, "zoe", "max"), make_authored_chain("max", "zoe")
    conversations = [Conversation("a", first[::-1]), Conversation("b", second)]
    batches = pair_conversations(
        conversations, "test", MiningSettings("any", history=1, test_share=0, validation_share=0), MiningStats()
    )
    assert [row["speakers"] for _, batch in batches for row in batch.to_pylist()] == [
        [None, "speaker_1", "speaker_3"],
        ["speaker_2", None, "speaker_1"],
        ["speaker_1", "speaker_2", None],
        ["speaker_1", "speaker_2"],
        ["speaker_1", "speaker_2"],
    ]


def test_self_reply_is_prompt_only_unless_kept():
    rows, stats = pair_turns(*make_authored_chain("ann", "ann", "bob"))
    assert ([row["prompt"] for row in rows], stats.dropped["self_reply"]) == (["Turn 1"], 1)
    assert len(pair_turns(*make_authored_chain("ann", "ann"), keep=frozenset({"self_reply"}))[0]) == 1
    assert len(pair_turns(*make_authored_chain(None, None))[0]) == 1
    assert pair_turns(*make_authored_chain("ann", "ann", accepted=True))[0][0]["accepted"]
    assert pair_turns(*make_authored_chain("ann", "ann", role="assistant"))[0][0]["speakers"] == [
        "speaker_1",
        "assistant",
    ]


def test_source_can_mark_a_turn_prompt_only():
    rows, stats = pair_turns(*make_authored_chain("ann", "bob", prompt_only="aside"), Turn("2", "1", "Last"))
    assert ([row["prompt"] for row in rows], stats.dropped["aside"]) == (["Turn 1"], 1)


@pytest.mark.parametrize(
    ("system", "expected"),
    [(" Mail\u200b ann@example.org\r\nfirst. ", ["Mail <email>\nfirst."]), (" ", [None]), ("Say wetback.", [])],
)
def test_system_prompt_is_cleaned_masked_and_filtered(system, expected):
    conversations = [Conversation("a", make_chain("A", "B")), Conversation("a", make_chain("C", "D"), system=system)]
    ((_, batch),) = pair_conversations(conversations, "test", MiningSettings("any"), MiningStats())
    assert batch["system"].to_pylist() == [None, *expected]


def test_slur_truncates_the_history_unless_kept():
    turns = make_chain("A", "Oi, wetback", "C", "D")
    rows, stats = pair_turns(*turns)
    assert [(row["history"], row["response"]) for row in rows] == [([], "D")]
    assert +stats.dropped == {"starts_conversation": 1, "slur": 1, "prompt_dropped": 1}
    assert len(pair_turns(*turns, keep=frozenset({"slur"}))[0]) == 3


def test_user_filter_receives_only_masked_publishable_text():
    received_texts = set()
    drop_if = UserFunction.parse("--drop_if", lambda texts: received_texts.update(texts) or [False] * len(texts))
    pair_turns(*make_chain("A", "ann@example.org"), Turn("2", "0", "C", drop="bot"), drop_if=drop_if)
    assert received_texts == {"A", "<email>"}


@pytest.mark.parametrize(
    "other_fields", [{"parent_id": None}, {"parent_id": "lost"}, {"author": "ann"}, {"score": -1}, {}]
)
@pytest.mark.parametrize(
    ("fields", "settings"),
    [
        ({"drop": "custom_reason"}, {}),
        ({"drop": "adult"}, {"keep": frozenset({"adult"})}),
        ({}, {"exclude_ids": frozenset({"1"})}),
        ({}, {"block_words": frozenset({"end"})}),
        ({}, {"block_words": frozenset({"end"}), "min_chars": 400}),
        ({}, {"block_words": frozenset({"end"}), "max_response_chars": 9}),
        ({}, {"drop_if": UserFunction.parse("--drop_if", lambda texts: ["end" in text for text in texts])}),
        ({"text": "Hush, wetback"}, {}),
        ({"text": "Hush, wetback"}, {"keep": frozenset({"slur"})}),
    ],
)
def test_sensitive_text_is_never_sampled(other_fields, fields, settings):
    turn = Turn(**{"id": "1", "parent_id": "0", "text": "Hush " * 60 + "end"} | other_fields | fields)
    _, stats = pair_turns(Turn("0", None, "Hello", "ann"), turn, min_score=0, **settings)
    assert [text for texts in stats.samples.values() for text in texts] == ["Hello"]


@pytest.mark.parametrize(
    ("link", "expected"),
    [
        (" https://x.test/\x1b[31ma\u202e\n", "https://x.test/a"),
        ("https://x.test/?to=ann@example.org", "https://x.test/?to=<email>"),
        ("java\u200bscript:alert(1)", None),
        ("/home/ann/page.html", None),
    ],
)
def test_link_and_credit_are_cleaned_and_masked(link, expected):
    credit = "\x1b]0;title\x07Ann\nLee\U000e0041 ann@example.org"
    ((row,), _) = pair_turns(*make_authored_chain("bob", "ann", link=link, credit=credit))
    assert (row["link"], row["credit"]) == (expected, "Ann Lee <email>")
