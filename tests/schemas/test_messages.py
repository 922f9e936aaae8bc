import pytest
from hypothesis import given
from hypothesis import strategies as st

from schemas.messages import Message, convert_pair, format_prompt, format_system_prompt


def make_pair(speakers, **fields):
    *history, prompt, response = "abcdefgh"[: len(speakers)]
    return {"history": history, "prompt": prompt, "response": response, "speakers": speakers} | fields


@pytest.mark.parametrize(
    ("speakers", "expected"),
    [
        ("1 2", "u:a a:b"),
        ("1 2 1", "a:a u:b a:c"),
        ("? ? ? ? ?", "a:a u:b a:c u:d a:e"),
        ("1 2 3", "u:a+b a:c"),
        ("1 2 3 1 2", "u:a a:b u:c+d a:e"),
        ("1 2 2", "u:a a:b+c"),
        ("1 ? 1 ?", "u:a a:b u:c a:d"),
        ("1 2 1 ?", "u:a a:b u:c a:d"),
        ("assistant user user assistant", "a:a u:b+c a:d"),
        ("1 1", "a:a+b"),
        ("user assistant user", "u:a a:b u:c"),
    ],
)
def test_roles_follow_the_speakers(speakers, expected):
    messages = convert_pair(make_pair([None if name == "?" else name for name in speakers.split()]))
    assert " ".join(f"{message.role[0]}:{message.content}" for message in messages).replace("\n\n", "+") == expected


@given(st.lists(st.sampled_from([None, "1", "2", "3", "user", "assistant"]), min_size=2, max_size=8))
def test_roles_alternate_and_no_turn_is_lost(speakers):
    system, *messages = convert_pair(make_pair(speakers, system="Be brief."))
    assert system == Message("system", "Be brief.")
    assert "".join(message.role[0] for message in messages) in "ua" * 5
    assert "".join(message.content for message in messages).replace("\n", "") == "abcdefgh"[: len(speakers)]


def test_system_messages_are_separated_from_the_prompt():
    roles = ["system", "assistant", "user", "system", "user"]
    messages = list(map(Message, roles, "abcde"))
    assert (format_system_prompt(messages), format_prompt(messages)) == ("a\n\nd", "b\x1ec\n\ne")
