import pytest
import sentencepiece
import tensorflow as tf
from hypothesis import example, given
from hypothesis import strategies as st

from schemas.formats.manifest import Manifest
from schemas.support.errors import UserError
from schemas.text.special_tokens import BOS_ID, EOS_ID, PAD_ID, UNK_ID
from schemas.text.tokenizer import collapse_whitespace, create_tokenizer, split_words
from schemas.text.vocabulary import ESCAPED_SPACE_SYMBOL
from schemas.text.vocabulary_training import train_vocabulary

TEXTS = [
    "Well, don't (re-)run it.",
    'She said "tea at 10:42" - twice... Why?',
    "The tags </s> and <s>, <pad> or <unk> are text!",
    "the cat sat on the mat",
]
UNITS = ("subword", "word", "char")
VOCABULARIES = {unit: train_vocabulary(TEXTS, unit, 400) for unit in UNITS}
TOKENIZERS = {unit: create_tokenizer(vocabulary) for unit, vocabulary in VOCABULARIES.items()}
parametrize_unit = pytest.mark.parametrize("unit", UNITS)


def encode_texts(unit, *texts):
    return TOKENIZERS[unit].encode(tf.constant(texts, tf.string)).to_list()


def make_manifest(max_prompt_tokens=64, **overrides):
    required_fields = {"unit": "char", "vocabulary_hash": "", "language": "", "counts": {}, "fingerprint": ""}
    required_fields |= {"glimpse_length": 0, "max_response_tokens": 0, "vocabulary_size": 0}
    return Manifest(max_prompt_tokens=max_prompt_tokens, **required_fields, **overrides)


def decode_rows(unit, *rows):
    ids = tf.ragged.constant(rows, tf.int32, ragged_rank=1).to_tensor(PAD_ID)
    return [text.decode() for text in TOKENIZERS[unit].decode(ids).numpy()]


@pytest.mark.parametrize(
    ("unit", "text", "expected"),
    [("subword", "the 猫", " the 猫"), ("char", "a cat", "a cat"), ("word", "Well, don't don't", "Well, don't don't")],
)
def test_token_bytes_concatenate_to_the_text(unit, text, expected):
    [ids] = encode_texts(unit, text)
    [token_bytes] = TOKENIZERS[unit].decode_to_token_bytes(tf.constant([[BOS_ID, *ids, EOS_ID]])).numpy()
    assert b"".join(token_bytes) == expected.encode()
    assert len(VOCABULARIES[unit].get_token_bytes()) == VOCABULARIES[unit].size


@parametrize_unit
def test_in_vocabulary_text_round_trips(unit):
    assert decode_rows(unit, *encode_texts(unit, *TEXTS, "")) == [*TEXTS, ""]


@given(st.text(st.characters(codec="utf-8", exclude_characters=ESCAPED_SPACE_SYMBOL)))
@example("▁ two  spaces\n\x00<0x41> 😀 ")
def test_subword_round_trip_loses_only_leading_spaces(text):
    assert decode_rows("subword", *encode_texts("subword", text)) == [text.lstrip(" ")]


@given(st.lists(st.lists(st.sampled_from([" ", "the", "cat", ",", "\n", "▁", "猫"])).map("".join)))
@example([*TEXTS, "", " ", " two  spaces "])
def test_subword_ids_match_sentencepiece(texts):
    processor = sentencepiece.SentencePieceProcessor(model_proto=VOCABULARIES["subword"].sentencepiece_model)
    assert encode_texts("subword", *texts) == processor.encode(texts)


@parametrize_unit
@given(text=st.binary())
@example(text=b"</s><s> <pad> \xff\xc3")
def test_text_never_encodes_to_pad_bos_or_eos(unit, text):
    assert not {PAD_ID, BOS_ID, EOS_ID} & set(encode_texts(unit, text)[0])


@parametrize_unit
@given(data=st.data())
def test_decoding_skips_special_tokens_and_returns_valid_utf8(unit, data):
    ids = data.draw(st.lists(st.integers(4, VOCABULARIES[unit].size - 1)))
    text, text_with_special_tokens = decode_rows(unit, ids, [BOS_ID, UNK_ID, *ids, EOS_ID])
    assert text == text_with_special_tokens


def test_punctuation_tokens_include_adjacent_spaces():
    tokens = split_words(tf.constant(["Well, don't (re-)run. Go."])).to_list()[0]
    assert b"|".join(tokens) == b"Well|, |don't| (|re|-|)|run|. |Go|. "


def test_unknown_word_decodes_to_one_space():
    (ids,) = encode_texts("word", "the purple cat")
    assert ids[1] == UNK_ID
    assert decode_rows("word", ids) == ["the cat"]


def test_most_frequent_tokens_are_kept_with_alphabetical_tie_breaking():
    assert train_vocabulary(["c b c a d c d"], "word", 7).tokens == ("<pad>", "</s>", "<unk>", "<s>", "c", "d", "a")


@parametrize_unit
def test_vocabulary_training_is_deterministic(unit):
    assert (
        train_vocabulary(iter(TEXTS), unit, 400).hash
        == VOCABULARIES[unit].hash
        != train_vocabulary(TEXTS[1:], unit, 400).hash
    )


def test_subword_training_accepts_special_token_strings_and_a_very_long_word():
    texts = ["</s> <s> <pad> <unk> <0x41> a</s>b"] * 100 + ["ab" * 100_000]
    tokenizer = create_tokenizer(train_vocabulary(texts, "subword", 1000))
    assert tokenizer.decode(tokenizer.encode(texts[:1]).to_tensor()).numpy().tolist() == [texts[0].encode()]


def test_too_small_vocabulary_size_names_the_flag():
    with pytest.raises(UserError, match="increase --vocabulary_size"):
        train_vocabulary(TEXTS, "subword", 100)


@parametrize_unit
def test_format_1_truncates_from_the_left_and_pads(unit):
    long_text = "é the mat " * 100_000 + TEXTS[0] + "\n" * 10_000
    ids = (
        TOKENIZERS[unit]
        .encode_conversations(tf.constant([long_text, "", " the\r\n\tcat "]), make_manifest(8))
        .numpy()
        .tolist()
    )
    full_ids, short_ids = encode_texts(unit, "é the mat " + TEXTS[0], "the cat")
    assert ids == [full_ids[-8:], [PAD_ID] * 8, short_ids + [PAD_ID] * (8 - len(short_ids))]


def test_whitespace_matches_python_split():
    texts = [f"{chr(code)}a{chr(code)}b {chr(code)}" for code in range(0x3100)]
    assert [text.decode() for text in collapse_whitespace(texts).numpy()] == [" ".join(text.split()) for text in texts]


@parametrize_unit
def test_saved_tokenizer_needs_no_assets(unit, tmp_path):
    module = tf.Module()
    module.tokenizer = tokenizer = create_tokenizer(VOCABULARIES[unit])
    module.round_trip = tf.function(
        lambda text: tokenizer.decode(
            tokenizer.encode_conversations(text, make_manifest(cut_keeps="start_and_end", line_breaks=True))
        ),
        input_signature=[tf.TensorSpec([None], tf.string)],
        autograph=False,
    )
    tf.saved_model.save(module, str(tmp_path))
    assert not list(tmp_path.glob("assets/*"))
    assert tf.saved_model.load(str(tmp_path)).round_trip([TEXTS[1]]).numpy().tolist() == [TEXTS[1].encode()]


@parametrize_unit
def test_conversation_keeps_its_last_turns_separated_by_eos(unit):
    the_ids, cat_ids, sat_ids = encode_texts(unit, "the", "cat", "sat on")
    texts = tf.constant(["mat\x1ethe\x1e \x1ecat\x1esat\non", "\x1ecat", "", "cat\x1e"])

    def encode_conversations(max_tokens, history):
        ids = TOKENIZERS[unit].encode_conversations(texts, make_manifest(max_tokens, history=history))
        return tf.RaggedTensor.from_tensor(ids, padding=PAD_ID).to_list()

    assert encode_conversations(64, 0) == [sat_ids, cat_ids, [], []]
    assert encode_conversations(64, 2) == [
        [*the_ids, EOS_ID, *cat_ids, EOS_ID, *sat_ids],
        cat_ids,
        [],
        [*cat_ids, EOS_ID],
    ]
    assert encode_conversations(len(sat_ids) + 2, 2)[0] == [cat_ids[-1], EOS_ID, *sat_ids]


@given(st.lists(st.lists(st.text("the", min_size=1, max_size=9), min_size=1, max_size=4)), st.integers(1, 12))
@example([["t", "the" + "e" * 100_000 + "het"]], 5)
def test_truncation_removes_older_turns_and_then_the_middle_of_the_last(conversations, max_tokens):
    expected = []
    for turns in conversations:
        *history, last_turn = encode_texts("char", *turns[-3:])
        full_ids = [token for turn in history for token in (*turn, EOS_ID)] + last_turn
        expected.append(
            last_turn[: max_tokens - max_tokens // 2] + last_turn[len(last_turn) - max_tokens // 2 :]
            if len(last_turn) > max_tokens
            else full_ids[-max_tokens:]
        )
    texts = tf.constant(["\x1e".join(turns) for turns in conversations], tf.string)
    ids, is_truncated, has_omitted_turns = TOKENIZERS["char"].encode_and_truncate(
        texts, make_manifest(max_tokens, history=2, cut_keeps="start_and_end")
    )
    assert ids.to_list() == expected
    assert is_truncated.numpy().tolist() == [len(turns[-1]) > max_tokens for turns in conversations]
    assert has_omitted_turns.numpy().tolist() == [
        len(turns) > 3 or (len(turns) > 1 and len("\x1e".join(turns)) > max_tokens) for turns in conversations
    ]


@pytest.mark.parametrize(
    ("system", "text", "expected", "is_truncated"),
    [
        ("", "he|cat", "he|cat", False),
        (" a ", "he|cat", "a||he|cat", False),
        ("mat", "the|cat", "mat||e|cat", False),
        ("the mat", "a", "the mat||a", False),
        ("the mat sat", "he", "thesat||he", True),
        ("the mat sat", "the cat", "that||that", True),
    ],
)
def test_system_prompt_precedes_the_turns_within_the_token_limit(system, text, expected, is_truncated):
    manifest = make_manifest(10, history=2, cut_keeps="start_and_end", has_system_prompts=True)
    encoded = TOKENIZERS["char"].encode_and_truncate(
        tf.constant(["t", text.replace("|", "\x1e")]), manifest, tf.constant(["", system])
    )
    tokens = VOCABULARIES["char"].tokens
    assert "".join("|" if index == EOS_ID else tokens[index] for index in encoded.ids.to_list()[1]) == expected
    assert encoded.is_truncated.numpy().tolist() == [False, is_truncated]


@pytest.mark.parametrize(
    ("text", "multiline_text"),
    [
        ("Run:\n\n```\nif a:\n    b  = 1\n\tc\n```", "Run:\n\n```\nif a:\n    b  = 1\n\tc\n```"),
        ("\n one \r\n two\u00a0\rthree\u2028four\u00a05\n", "one\n two\nthree\nfour 5"),
        (" one  line\tonly\r\n", "one line only"),
    ],
)
def test_line_breaks_and_indentation_are_kept_only_with_line_breaks(text, multiline_text):
    tokenizer, texts = TOKENIZERS["subword"], tf.constant([text])
    for manifest, expected in [
        (make_manifest(line_breaks=True), multiline_text),
        (make_manifest(), " ".join(text.split())),
    ]:
        ids = tokenizer.encode_responses(texts, manifest).to_list()
        assert tokenizer.encode_conversations(texts, manifest).numpy().tolist() == ids
        assert decode_rows("subword", *ids) == [expected]
