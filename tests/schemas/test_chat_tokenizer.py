"""Tests how a decoder-only model's conversations are truncated."""

import jinja2
import pytest
import tensorflow as tf

from schemas.text import chat_template, conversation, pretrained
from schemas.text.special_tokens import BOS_ID, EOS_ID
from schemas.text.tokenizer import create_tokenizer
from tests import tiny_llama
from tests.schemas.test_byte_level_bpe import TEXTS, TRAINING_TEXTS, to_hf_ids
from tests.schemas.test_tokenizer import make_manifest


@pytest.fixture(scope="module")
def shared_llama(tmp_path_factory):
    """The directory, vocabulary and tokenizer of a model that tests must not modify."""
    tiny_llama.write_model(directory := tmp_path_factory.mktemp("shared") / "llama", TRAINING_TEXTS)
    vocabulary = pretrained.load_vocabulary(str(directory))
    return directory, vocabulary, create_tokenizer(vocabulary)


@pytest.mark.parametrize("system", ["", 'Be "{{ brief }}".\n🙂'])
@pytest.mark.parametrize(
    ("turns", "expected_turns"),
    [
        (["if a:\n    b"], "user\nif a:\n    b"),
        ([""], "user\n"),
        (["x", "y"], "assistant\nx|user\ny"),
        (["w", "x", "y", "z"], "user\nx|assistant\ny|user\nz"),
        (["vwx", "y" * 12], "assistant\nwx|user\n" + "y" * 12),
        (["x", "y" * 14], "user\n" + "y" * 14),
    ],
)
def test_conversation_is_truncated_and_then_matches_the_chat_template(turns, expected_turns, system, shared_llama):
    model_directory, vocabulary, tokenizer = shared_llama
    manifest = make_manifest(15, history=2, line_breaks=True, system=system)
    token_ids = tokenizer.encode_and_truncate(tf.constant(["z", conversation.join_turns(turns)]), manifest)[0][
        1
    ].numpy()
    rendered_turns = [f"system\n{system}"] * bool(system) + expected_turns.split("|")
    expected = "".join(f"<|im_start|>{turn}<|im_end|>\n" for turn in rendered_turns) + "<|im_start|>assistant\n"
    generation_start_id = vocabulary.byte_level.start_id
    assert to_hf_ids(vocabulary, [*token_ids, generation_start_id]) == tiny_llama.encode_text(
        model_directory, expected, special=tiny_llama.SPECIAL_TOKENS
    )
    assert BOS_ID not in token_ids

    messages = [dict(zip(("role", "content"), turn.split("\n", 1), strict=True)) for turn in expected_turns.split("|")]
    template = jinja2.Template(chat_template.build_template(vocabulary.byte_level.delimiters, system))
    assert template.render(messages=messages, add_generation_prompt=True) == expected


def test_format_2_row_system_prompt_overrides_the_default_and_is_truncated(shared_llama):
    tokenizer, prompts = shared_llama[-1], tf.constant(["a"] * 3)
    ids, is_truncated, _ = tokenizer.encode_and_truncate(
        prompts, make_manifest(15, system="c"), tf.constant(["b", " ", "a b " * 999])
    )
    for row, system in enumerate("bc"):
        assert (
            ids[row].numpy().tolist()
            == tokenizer.encode_and_truncate(prompts, make_manifest(15, system=system))[0].to_list()[0]
        )
    assert is_truncated.numpy().tolist() == [False, False, True]
    assert len(ids[2]) == len(ids[0]) - 1 + 512


@pytest.mark.parametrize(
    ("system", "turns", "expected_turns", "is_truncated", "has_omitted_turns"),
    [
        ("", ["w", "", "y  z "], "user\nw|assistant\n|user\ny  z", False, False),
        ("", ["v", "x" * 42, "y" * 40], "assistant\n" + "x" * 42 + "|user\n" + "y" * 40, False, True),
        ("", ["x" * 43, "y" * 40], "user\n" + "y" * 40, False, True),
        ("", ["x" * 50 + "y" * 50], "user\n" + "x" * 44 + "y" * 43, True, False),
        ("z" * 81, ["x", "y"], "system\n" + "z" * 81 + "|user\ny", False, True),
        ("z" * 99, ["y" * 99], "system\n" + "z" * 41 + "|user\n" + "y" * 41, True, False),
    ],
)
def test_context_length_counts_delimiters_and_removes_whole_turns(
    system, turns, expected_turns, is_truncated, has_omitted_turns, shared_llama
):
    """A message has 5 delimiter tokens and the generation prompt has 3, so 87 of 105 - 10 remain for one turn."""
    model_directory, vocabulary, tokenizer = shared_llama
    manifest = make_manifest(999, history=9, context_length=105, cut_keeps="start_and_end")
    encoded = tokenizer.encode_and_truncate(
        tf.constant(["z", conversation.join_turns(turns)]), manifest, tf.constant(["", system]), reserved_tokens=10
    )
    expected = "".join(f"<|im_start|>{turn}<|im_end|>\n" for turn in expected_turns.split("|"))
    assert to_hf_ids(vocabulary, encoded.ids.to_list()[1]) == tiny_llama.encode_text(
        model_directory, expected + "<|im_start|>assistant", special=tiny_llama.SPECIAL_TOKENS
    )
    assert (encoded.is_truncated[1], encoded.has_omitted_turns[1]) == (is_truncated, has_omitted_turns)


def test_turn_has_the_same_ids_as_history_and_as_a_response(shared_llama):
    tokenizer, texts = shared_llama[-1], [*TEXTS, "a\x1eb\x1e", "x" * 600]
    manifest = make_manifest(999, history=2, context_length=2048, system="y" * 600)
    [prompt_ids] = tokenizer.encode_and_truncate(tf.constant(["a"]), manifest).ids.to_list()
    response_ids = tokenizer.encode_responses(tf.constant(texts), manifest).to_list()
    conversations = tf.constant([conversation.join_turns(["a", text, "b"]) for text in texts])
    start_id = shared_llama[1].byte_level.start_id
    assert len(prompt_ids) > 600
    for ids, response in zip(
        tokenizer.encode_and_truncate(conversations, manifest).ids.to_list(), response_ids, strict=True
    ):
        expected_prefix = [*prompt_ids, start_id, *response, EOS_ID]
        assert ids[: len(expected_prefix)] == expected_prefix
