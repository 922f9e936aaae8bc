"""Tests that an export's chat template renders the text that the tokenizer encodes."""

import re

import jinja2.sandbox
import pytest
from hypothesis import given
from hypothesis import strategies as st

from schemas.text import chat_template
from schemas.text.conversation import TURN_SEPARATOR
from schemas.text.vocabulary import ChatDelimiters
from schemas.text.vocabulary_training import train_vocabulary
from trainer.inference.prompt_parsing import parse_prompts
from trainer.models import convert_t5

DEFAULT_SYSTEM = ' Be "{{ brief }}".\n🙂'
DELIMITERS = ChatDelimiters("^", ("S\n", "$"), ("U\n", "$\n"), ("A\n", "$\n"))

texts = st.lists(st.sampled_from(["a", " ", "\n", "\x1e", "\xa0", "<", ">", "<url>", "{{"]), max_size=6).map("".join)
contents = texts | st.none() | st.lists(st.fixed_dictionaries({"type": st.just("text"), "text": texts}), max_size=2)
roles = st.sampled_from(["system", "developer", "user", "assistant"])
conversations = st.lists(st.fixed_dictionaries({"role": roles, "content": contents}), max_size=5).map(
    lambda messages: [*messages, {"role": "user", "content": "Why? "}]
)


def compile_template(source):
    def raise_exception(message):
        raise ValueError(message)

    environment = jinja2.sandbox.ImmutableSandboxedEnvironment(trim_blocks=True, lstrip_blocks=True)
    return environment.from_string(source, globals={"raise_exception": raise_exception})


CHAT_TEMPLATE = compile_template(chat_template.build_template(DELIMITERS, DEFAULT_SYSTEM))
T5_FILES, _ = convert_t5.get_export_layout(None, train_vocabulary(["a b"], "subword", 300), "")
T5_TEMPLATE = compile_template(T5_FILES["tokenizer_config.json"]["chat_template"])


@given(conversations)
def test_chat_template_renders_the_stripped_turns_of_the_api(messages):
    [row] = parse_prompts(messages, DEFAULT_SYSTEM, supports_system_prompt=True)
    turns = row["prompt"].split(TURN_SEPARATOR)
    expected = "^S\n" + row["system"].strip().replace(TURN_SEPARATOR, " ") + "$"
    expected += "".join(f"{'AU'[(len(turns) - index) % 2]}\n{turn.strip()}$\n" for index, turn in enumerate(turns))
    assert CHAT_TEMPLATE.render(messages=messages, add_generation_prompt=True) == expected + "A\n"


@given(conversations)
def test_t5_template_renders_the_encoder_input(messages):
    [row] = parse_prompts(messages, None, supports_system_prompt=True)
    system, *turns = (" ".join(text.split()) for text in (row["system"], *row["prompt"].split(TURN_SEPARATOR)))
    expected = f"{system}</s></s>" * bool(system) + "".join(f"{turn}</s>" for turn in turns if turn)
    assert T5_TEMPLATE.render(messages=messages) == re.sub("<([a-z]+)>", r"[\1]", expected)


@pytest.mark.parametrize(
    ("message", "error"),
    [
        ({"role": "tool", "content": "4"}, "the role tool"),
        ({"role": "user", "content": [{"type": "image"}]}, "only text"),
    ],
)
def test_template_rejects_a_message_that_it_cannot_render(message, error):
    with pytest.raises(ValueError, match=error):
        CHAT_TEMPLATE.render(messages=[message])
