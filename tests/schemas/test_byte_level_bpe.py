"""Tests a decoder-only model's byte-level BPE against a reference implementation."""

import itertools
import json
import math
import random
import unicodedata

import pytest
import sentencepiece
import tensorflow as tf
from hypothesis import example, given
from hypothesis import strategies as st

from schemas.support.errors import UserError
from schemas.text import bpe_merges, pretokenizers, pretrained
from schemas.text.special_tokens import EOS_ID, FIRST_REGULAR_ID
from schemas.text.tokenizer import create_tokenizer
from schemas.text.vocabulary import Vocabulary
from tests import tiny_llama

PIECES = [
    *" \n\t\r\xa0\u3000\x85\x00'.!12aé½猫🙂",
    "  ",
    "'s",
    "'LL",
    " the",
    " unmerged",
    "2024",
    "e\u0301",
    "<|im_end|>",
    "<unk>",
]
TRAINING_TEXTS = ["user", "assistant", "system", "a b c"]
rng = random.Random(0)
TEXTS = ["".join(rng.choices(PIECES, k=rng.randrange(12))) for _ in range(200)]


@pytest.fixture
def model_directory(tmp_path):
    tiny_llama.write_model(tmp_path / "llama", TRAINING_TEXTS)
    return tmp_path / "llama"


def to_hf_ids(vocabulary: Vocabulary, token_ids):
    return [vocabulary.byte_level.hf_token_ids[token_id] for token_id in token_ids]


@pytest.mark.parametrize("style", tiny_llama.PRETOKENIZER_PATTERNS)
def test_ids_match_a_reference_bpe_and_text_round_trips(style, tmp_path):
    tiny_llama.write_model(
        directory := tmp_path / "llama", [text.replace(" unmerged", "") for text in TEXTS[:60]], style=style
    )
    vocabulary = Vocabulary.from_bytes(
        pretrained.load_vocabulary(str(directory)).to_bytes(str(directory)), str(directory / "vocabulary.json")
    )
    tokenizer, texts = create_tokenizer(vocabulary), [*TEXTS, " t\x04he"]
    ids = tokenizer.encode(tf.constant(texts))
    assert [to_hf_ids(vocabulary, row) for row in ids.to_list()] == [
        tiny_llama.encode_text(directory, text, style) for text in texts
    ]
    expected = [unicodedata.normalize("NFC", text) if style == "qwen" else text for text in [*TEXTS, " the"]]
    assert [text.decode() for text in tokenizer.decode(ids.to_tensor()).numpy()] == expected
    assert [b"".join(row).decode() for row in tokenizer.decode_to_token_bytes(ids.to_tensor()).numpy()] == expected
    gguf_name = {"gpt2": "gpt-2", "smollm": "smollm", "qwen": "qwen2"}.get(style, "llama-bpe")
    assert pretokenizers.get_name(vocabulary.byte_level.pretokenizer_patterns) == gguf_name
    assert tokenizer.encode(tf.constant([""])).to_list() == [[]]
    assert tokenizer.decode([[EOS_ID, vocabulary.size - 1]]) == ""


def apply_ranked_merges(word, merges):
    """Repeats the leftmost merge of the lowest rank, as the tokenizers library does."""
    ranks, pieces = {pair: rank for rank, pair in enumerate(merges)}, list(word)
    while len(pieces) > 1:
        rank, index = min((ranks.get(pair, math.inf), index) for index, pair in enumerate(itertools.pairwise(pieces)))
        if rank == math.inf:
            break
        pieces[index : index + 2] = [pieces[index] + pieces[index + 1]]
    return pieces


@given(st.lists(st.tuples(*[st.sampled_from(["a", "b", "aa", "ab", "ba", "aab", "aba"])] * 2), max_size=20))
@example([("b", "a"), ("a", "b"), ("ab", "a")])  # BPE never forms "aba", although "a" and "ba" become adjacent.
@example([("a", "ba"), ("a", "a"), ("b", "a"), ("ab", "a"), ("a", "b")])  # A merge precedes that of its part.
def test_sentencepiece_model_equals_bpe_for_any_merges(merges):
    tokens = sorted({"a", "b", *itertools.chain(*merges), *map("".join, merges)})
    processor = sentencepiece.SentencePieceProcessor(model_proto=bpe_merges.build_sentencepiece_model(tokens, merges))
    for word in map("".join, itertools.product("ab", repeat=7)):
        pieces = [tokens[index - FIRST_REGULAR_ID] for index in processor.encode(word)]
        assert pieces == apply_ranked_merges(word, merges)


def test_added_tokens_are_matched_before_or_after_normalization_and_can_be_generated(tmp_path):
    tiny_llama.write_model(directory := tmp_path / "qwen", TRAINING_TEXTS, style="qwen")
    tiny_llama.add_tokens(directory, "<t>", "<t>+", "猫 x")
    tiny_llama.add_tokens(directory, "cafe\u0301", normalized=True)
    tiny_llama.add_tokens(directory, "<stop>", special=True)
    first_id, size = (tiny_llama.encode_text(directory, text, special=[text])[0] for text in ("<t>", "<stop>"))
    tiny_llama.update_json(directory / "tokenizer_config.json", added_tokens_decoder={size + 1: {"content": "<new>"}})
    vocabulary = pretrained.load_vocabulary(str(directory))
    parts_by_text = {
        "a <t>+<t> b": ["a ", first_id + 1, first_id, " b"],
        "<t>\u0338": [first_id, "\u0338"],  # NFC would compose ">" and the slash.
        "猫 xcaf\xe9cafe\u0301<new>": [first_id + 2, first_id + 3, first_id + 3, size + 1],
        "<stop>": ["<stop>"],
        "": [],
    }
    tokenizer = create_tokenizer(vocabulary)
    ids = tokenizer.encode(tf.constant([*parts_by_text]))
    for row, parts in zip(ids.to_list(), parts_by_text.values(), strict=True):
        expected = (
            [part] if isinstance(part, int) else tiny_llama.encode_text(directory, part, "qwen") for part in parts
        )
        assert to_hf_ids(vocabulary, row) == [*itertools.chain(*expected)]
    decoded_texts = [text.decode() for text in tokenizer.decode(ids.to_tensor()).numpy()]
    assert decoded_texts == [text.replace("caf\xe9", "cafe\u0301") for text in parts_by_text]
    assert max(ids.values) < FIRST_REGULAR_ID + vocabulary.byte_level.num_regular_tokens


def test_added_token_that_is_also_a_byte_does_not_hide_that_byte(model_directory):
    byte_id = tiny_llama.encode_text(model_directory, "鳥")[0]  # 0xE9, which the BPE writes as "é"
    tiny_llama.update_json(model_directory / "tokenizer_config.json", added_tokens_decoder={byte_id: {"content": "é"}})
    tokenizer = create_tokenizer(pretrained.load_vocabulary(str(model_directory)))
    assert tokenizer.decode(tokenizer.encode(tf.constant(["鳥"])).to_tensor()) == "鳥"


def test_vocabulary_stores_the_model_type_and_context_length_outside_its_hash(model_directory):
    vocabulary = pretrained.load_vocabulary(str(model_directory))
    stored = json.loads(vocabulary.to_bytes())
    assert (stored.pop("model_type"), stored.pop("context_length")) == ("llama", 2048)
    format_2_vocabulary = Vocabulary.from_bytes(json.dumps(stored).encode())
    assert (format_2_vocabulary.model_type, format_2_vocabulary.context_length) == ("llama", 0)
    assert format_2_vocabulary.hash == vocabulary.hash


def test_model_with_another_template_is_compatible_but_one_with_other_tokens_is_not(model_directory):
    name = str(model_directory)
    vocabulary = pretrained.load_vocabulary(name)
    (model_directory / "chat_template.jinja").write_text("Hello\n" + tiny_llama.CHAT_TEMPLATE)
    assert pretrained.get_model_repository(name, vocabulary).name == name
    tiny_llama.add_tokens(model_directory, "<t>")
    with pytest.raises(UserError, match="have different vocabularies"):
        pretrained.get_model_repository(name, vocabulary)


@pytest.mark.parametrize(
    ("file_name", "overrides", "message"),
    [
        ("config.json", {"model_type": "mamba"}, "the architecture 'mamba'"),
        ("tokenizer.json", {"normalizer": {"type": "Lowercase"}}, "normalizer"),
        ("tokenizer.json", {"pre_tokenizer": {"type": "Metaspace"}}, "Metaspace"),
        ("tokenizer.json", {"pre_tokenizer": {"type": "Split", "pattern": {"Regex": "x+"}}}, "pre_tokenizer is x+"),
        ("tokenizer.json", {"pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": True}}, "unsupported options"),
        ("tokenizer.json", {"pre_tokenizer": {"type": "Split", "behavior": "Removed"}}, "unsupported options"),
        ("tokenizer_config.json", {"added_tokens_decoder": {999: {"content": "<t>", "lstrip": True}}}, "'<t>' sets"),
    ],
)
def test_unsupported_tokenizer_is_rejected_with_the_cause(file_name, overrides, message, model_directory):
    tiny_llama.update_json(model_directory / file_name, **overrides)
    with pytest.raises(UserError, match=message):
        pretrained.load_vocabulary(str(model_directory))
