import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from schemas.text import glimpse
from schemas.text.special_tokens import BOS_ID, EOS_ID
from tests.trainer.factories import pad_sequences, strip_padding

token_lists = st.lists(st.integers(4, 99), max_size=9)
batches = st.lists(st.tuples(token_lists, token_lists), min_size=1, max_size=4)


def to_lists(glimpses):
    return list(zip(*map(strip_padding, glimpses), strict=True))


def test_split_matches_the_example_in_the_paper():
    target = [BOS_ID, *range(11, 20), EOS_ID]  # the paper'start y0..y10
    glimpses, rows = glimpse.split_pairs(pad_sequences([7]), pad_sequences(target[1:-1]), 3)
    assert to_lists(glimpses) == [
        ([7, EOS_ID], target[0:3], target[1:4]),
        ([7, *target[:3], EOS_ID], target[3:6], target[4:7]),
        ([7, *target[:6], EOS_ID], target[6:9], target[7:10]),
        ([7, *target[:9], EOS_ID], target[9:10], target[10:]),
    ]
    assert rows.numpy().tolist() == [0, 0, 0, 0]


@given(batches, st.integers(0, 4))
def test_padded_batch_matches_a_python_reference(pairs, glimpse_length):
    expected = []
    for prompt, response in pairs:
        target = [BOS_ID, *response, EOS_ID]
        size = glimpse_length or len(target)
        expected += [
            ([*prompt, *target[:start], EOS_ID], target[:-1][start : start + size], target[1:][start : start + size])
            for start in range(0, len(target) - 1, size)
        ]
    glimpses, _ = glimpse.split_pairs(*(pad_sequences(*side) for side in zip(*pairs, strict=True)), glimpse_length)
    assert to_lists(glimpses) == expected


@given(batches)
def test_concatenation_moves_padding_to_the_right(rows):
    joined = glimpse.concat_tokens(*(pad_sequences(*side) for side in zip(*rows, strict=True)))
    assert joined.numpy().tolist() == pad_sequences(*(left + right for left, right in rows)).numpy().tolist()


@given(batches)
def test_removing_prompts_matches_empty_prompts(pairs):
    prompts, responses = (pad_sequences(*side) for side in zip(*pairs, strict=True))
    with_prompts, _ = glimpse.split_pairs(prompts, responses, 2)
    with_empty_prompts, _ = glimpse.split_pairs(tf.zeros_like(prompts), responses, 2)
    assert strip_padding(glimpse.remove_prompts(with_prompts.encoder_input)) == strip_padding(
        with_empty_prompts.encoder_input
    )


def test_removing_prompts_removes_the_history():
    encoder_input = tf.constant([[7, EOS_ID, 8, BOS_ID, 4, EOS_ID], [7, EOS_ID, 8, EOS_ID, 0, 0]])
    assert strip_padding(glimpse.remove_prompts(encoder_input)) == [[BOS_ID, 4, EOS_ID], [EOS_ID]]
