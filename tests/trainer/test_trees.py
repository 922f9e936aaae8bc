"""Training on conversation trees equals training on their examples one by one."""

import itertools

import numpy as np
import pytest
import tensorflow as tf

from schemas.formats.trainer_state import DataPosition
from schemas.records import TreeBatch
from schemas.text import glimpse
from tests.trainer.factories import PAIRS, make_toy_config, pad_sequences, strip_padding, write_shards
from trainer.jobs.shards import Shards
from trainer.models import chunked_attention
from trainer.models.builder import build_network
from trainer.training.batches import compute_loss
from trainer.training.devices import Devices
from trainer.training.input import TrainingInput, _fill_empty_ranges
from trainer.training.packing import PackingLayout
from trainer.training.prefix_sharing import merge_shared_prefixes
from trainer.training.train_step import TrainStep, compute_gradients

# The first tree has two replies to [7, 8], and two follow-ups below the first reply. EOS is 1, and BOS is 3.
EXAMPLES = [([7, 8], [5]), ([7, 8, 3, 5, 1, 9], [10, 4]), ([7, 8, 3, 5, 1, 11], [6]), ([7, 8], [6, 9]), ([4], [11])]
TREES = TreeBatch(
    input_ids=pad_sequences([7, 8, 3, 5, 1, 9, 3, 10, 4, 11, 3, 6, 3, 6, 9], [4, 3, 11]),
    subtree_sizes=pad_sequences([15, 14, 10, 9, 8, 4, 3, 2, 1, 3, 2, 1, 3, 2, 1], [3, 2, 1]),
    labels=pad_sequences([0, 0, 5, 1, 0, 0, 10, 4, 1, 0, 6, 1, 6, 9, 1], [0, 11, 1]),
)


def sum_results(results):
    total = tf.nest.map_structure(lambda *tensors: tf.add_n(tensors), *results)
    return float(total.loss), int(total.label_count), np.concatenate([np.ravel(part) for part in total.gradients])


@pytest.mark.parametrize("layout", [None, PackingLayout(1, (24,))], ids=["padded", "packed_under_xla"])
def test_the_loss_and_gradients_equal_those_of_the_separate_examples(layout):
    config = make_toy_config("llama", "layers=2", "averaging=0")
    train_step = TrainStep(config, 12, Devices(tf.distribute.get_strategy()), "float32", layout)
    pairs, _ = glimpse.split_pairs(*(pad_sequences(*side) for side in zip(*EXAMPLES, strict=True)), 0)
    expected_loss, _, expected_gradient = sum_results([compute_gradients(train_step.network, pairs, 1.0)])

    loss, label_count, gradient = sum_results(train_step.measure_gradients(TREES))
    assert (loss, label_count) == (pytest.approx(expected_loss, rel=1e-5), 12)
    np.testing.assert_allclose(gradient, expected_gradient, atol=1e-4 * np.abs(expected_gradient).max())


def test_chunked_attention_has_the_outputs_and_gradients_of_plain_attention(monkeypatch):
    monkeypatch.setattr(chunked_attention, "_CHUNK_LENGTH", 3)
    generator = np.random.default_rng(0)
    shapes = [(2, 6, 7, 5), (2, 2, 7, 5), (2, 2, 7, 5), (2, 6, 7, 5)]
    queries, keys, values, output_gradients = (tf.constant(generator.normal(size=shape), "float32") for shape in shapes)
    mask = np.tril(generator.random((2, 1, 7, 7)) < 0.7) | np.eye(7, dtype=bool)
    inputs, bias = [queries, keys, values], tf.where(mask, 0.0, -1e9)
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(inputs)
        outputs = chunked_attention.compute_causal_attention(*inputs, bias)
        scores = tf.einsum("bhqd,bhkd->bhqk", queries, tf.repeat(keys, 3, axis=1)) / 5**0.5
        expected = tf.nn.softmax(scores + bias) @ tf.repeat(values, 3, axis=1)
    np.testing.assert_allclose(outputs, expected, atol=1e-5)
    for pair in zip(*(tape.gradient(result, inputs, output_gradients) for result in (outputs, expected)), strict=True):
        np.testing.assert_allclose(*pair, atol=1e-4)


@pytest.mark.parametrize(
    ("bounds", "expected"),
    [([0, 0, 1, 4], [0, 1, 2, 4]), ([0, 4, 4, 4], [0, 2, 3, 4]), ([0, 2, 5, 6], [0, 2, 5, 6]), ([0, 1, 1], [0, 0, 1])],
)
def test_a_large_tree_leaves_no_batch_empty(bounds, expected):
    assert _fill_empty_ranges(tf.constant(bounds)).numpy().tolist() == expected


def test_trees_with_the_same_system_prompt_are_merged():
    batch = TreeBatch(  # Rows 0 and 2 start with [7, EOS]. Row 1 has another first turn, and row 3 a label in its own.
        input_ids=pad_sequences([7, 1, 8, 3, 5], [6, 1, 3, 4], [7, 1, 9, 3, 4, 3, 5], [3, 7, 1, 3]),
        subtree_sizes=pad_sequences([5, 4, 3, 2, 1], [4, 3, 2, 1], [7, 6, 5, 2, 1, 2, 1], [4, 3, 2, 1]),
        labels=pad_sequences([0, 0, 0, 5, 1], [0, 0, 4, 1], [0, 0, 0, 4, 1, 5, 1], [7, 1, 0, 1]),
    )
    merged = merge_shared_prefixes(batch)
    assert strip_padding(merged.input_ids) == [[3, 7, 1, 3], [7, 1, 9, 3, 4, 3, 5, 8, 3, 5], [6, 1, 3, 4]]
    assert merged.subtree_sizes[1].numpy().tolist() == [10, 9, 5, 2, 1, 2, 1, 3, 2, 1]
    network = build_network(make_toy_config("llama", "layers=2"), 12)
    np.testing.assert_allclose(compute_loss(network, merged, False), compute_loss(network, batch, False), rtol=1e-5)


@pytest.fixture(scope="module")
def tree_shards(tmp_path_factory):
    return Shards.open(str(write_shards(tmp_path_factory.mktemp("trees"), PAIRS[:5], glimpse_length=0, trees=TREES)))


@pytest.mark.parametrize(
    ("batch_size", "steps_per_epoch", "note"), [(1, 2, " (a whole tree raises batch_size to 3)"), (5, 1, "")]
)
def test_an_epoch_has_every_tree_once_and_no_empty_batch(tree_shards, batch_size, steps_per_epoch, note):
    data = TrainingInput(tree_shards, make_toy_config("llama", "pretrained=auto", f"batch_size={batch_size}"))
    assert (data.describe(), data.steps_per_epoch) == (
        f"5 training pairs in 2 conversation trees{note}",
        steps_per_epoch,
    )
    batches = [batch for batch, _ in itertools.islice(data.iterate_batches(DataPosition()), steps_per_epoch)]
    assert sorted(row for batch in batches for row in strip_padding(batch.labels)) == sorted(
        strip_padding(TREES.labels)
    )


@pytest.mark.parametrize("settings", [[], ["pretrained=auto", "prompt_free=true"]])
def test_a_model_that_cannot_read_the_trees_trains_on_the_pairs(tree_shards, settings):
    batch, _ = next(TrainingInput(tree_shards, make_toy_config("llama", *settings)).iterate_batches(DataPosition()))
    assert len(batch.encoder_input) == 5
