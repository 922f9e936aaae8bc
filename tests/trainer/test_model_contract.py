"""The properties that every architecture must have."""

from typing import NamedTuple

import numpy as np
import pytest
import tensorflow as tf

from schemas.text import glimpse
from schemas.text.special_tokens import BOS_ID, EOS_ID
from tests.trainer.factories import make_toy_config, pad_sequences
from trainer.config import Config
from trainer.models.backbone import Backbone
from trainer.models.builder import build_network
from trainer.models.conditional import ConditionalModel
from trainer.presets import PRESETS

VOCABULARY_SIZE = 12
SOURCE = pad_sequences([4, 5, 6, 7, EOS_ID], [8, EOS_ID], [EOS_ID])
TOKENS = pad_sequences([BOS_ID, 4, 9, 9, 10, 5], [BOS_ID, 11, 4, 6, 7, 8], [BOS_ID, 5, 5, 5, 6, 4])


class TinyModel(NamedTuple):
    config: Config
    network: Backbone
    glimpse_length: int


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, atol=2e-4, rtol=1e-4)


# At toy size, "small" equals "gnmt" and "tiny" equals "gnmt_glimpse", except for their layer counts.
@pytest.fixture(scope="module", params=[preset for preset in PRESETS if preset not in ("tiny", "small")])
def tiny_model(request):
    config = make_toy_config(request.param, "dropout=0")
    network = build_network(config, VOCABULARY_SIZE)
    rng = np.random.default_rng(0)
    for weight in network.trainable_weights:  # Zero biases and small weights would mask errors.
        weight.assign(weight + rng.normal(0, 0.2, weight.shape).astype("float32"))
    return TinyModel(config, network, glimpse_length=3 if config.task.glimpses else 0)


def test_stepwise_decoding_equals_one_pass(tiny_model: TinyModel):
    cache, logit_chunks = tiny_model.network.encode(SOURCE), []
    for start, end in [(0, 1), (1, 2), (2, 5), (5, 6)]:
        logits, cache = tiny_model.network.decode(TOKENS[:, start:end], cache)
        logit_chunks.append(logits)
    assert_close(tf.concat(logit_chunks, axis=1), tiny_model.network(SOURCE, TOKENS))


def test_training_and_decoding_compute_the_same_logits(tiny_model: TinyModel):
    assert_close(
        tiny_model.network.compute_logits(tiny_model.network.compute_hidden_states(SOURCE, TOKENS)),
        tiny_model.network(SOURCE, TOKENS),
    )


@pytest.mark.parametrize("training", [False, True])
def test_the_decoder_is_causal(tiny_model: TinyModel, training):
    changed_tokens = tf.concat([TOKENS[:, :3], tf.fill([3, 3], 11)], axis=1)
    original_logits, changed_logits = (
        tiny_model.network(SOURCE, tokens, training=training) for tokens in (TOKENS, changed_tokens)
    )
    assert_close(changed_logits[:, :3], original_logits[:, :3])
    assert not np.allclose(changed_logits[:, 3], original_logits[:, 3], atol=1e-3)


def test_logits_are_independent_of_other_rows_and_padding(tiny_model: TinyModel):
    assert_close(tiny_model.network(SOURCE[1:2, :2], TOKENS[1:2]), tiny_model.network(SOURCE, TOKENS)[1:2])


def test_gathering_the_cache_commutes_with_decoding(tiny_model: TinyModel):
    rows = [2, 0, 0, 1]
    _, cache = tiny_model.network.decode(TOKENS[:, :3], tiny_model.network.encode(SOURCE))
    gathered_cache = tf.nest.map_structure(lambda tensor: tf.gather(tensor, rows), cache)
    actual, _ = tiny_model.network.decode(tf.gather(TOKENS[:, 3:], rows), gathered_cache)
    assert_close(actual, tf.gather(tiny_model.network.decode(TOKENS[:, 3:], cache)[0], rows))


def test_score_equals_the_summed_steps_and_the_training_loss(tiny_model: TinyModel):
    model = ConditionalModel(tiny_model.network, tiny_model.glimpse_length)
    prompts, responses = pad_sequences([4, 5, 6], [8], []), TOKENS[:, 1:]
    state, total = model.prefill(prompts), 0
    for segment in tf.split(glimpse.append_eos(responses), [3, 3], axis=1):
        # Beam 1 of each row gets the segment, and beam 0 gets other tokens.
        segments = tf.stack([tf.fill([3, 3], 7), segment], axis=1)
        segment_scores, next_state = model.score_segments(state, segments)
        state, stepwise_scores = model.start_segment(state, 2), 0
        for tokens in tf.unstack(tf.reshape(segments, [6, 3]), axis=1):
            logits, _, state = model.predict_next_token(state)
            log_probs = tf.nn.log_softmax(logits)
            stepwise_scores += tf.gather(log_probs, tokens, batch_dims=1)
            state = model.reorder_and_append(state, tf.range(6), tokens)
        assert_close(tf.reshape(segment_scores, [-1]), stepwise_scores)
        state, total = model.select_rows(next_state, tf.constant([1, 3, 5])), total + segment_scores[:, 1]
    assert_close(model.score_responses(prompts, responses), total)

    (source, tokens, labels), _ = glimpse.split_pairs(prompts[:1], responses[:1, :4], tiny_model.glimpse_length)
    losses = tf.nn.sparse_softmax_cross_entropy_with_logits(labels, tiny_model.network(source, tokens))
    ragged_responses = pad_sequences([4, 9, 9, 10], [5] * 7)
    assert_close(model.score_responses(prompts[:2], ragged_responses)[0], -np.sum(losses[labels != 0]))


def test_weight_paths_are_unique_and_deterministic(tiny_model: TinyModel):
    names = [weight.path for weight in tiny_model.network.weights]
    assert len(set(names)) == len(names)
    assert names == [weight.path for weight in build_network(tiny_model.config, VOCABULARY_SIZE).weights]
