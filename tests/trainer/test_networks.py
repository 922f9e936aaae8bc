"""Architecture-specific tests, mostly against NumPy references."""

from collections import Counter

import keras
import numpy as np
import pytest
import tensorflow as tf

from schemas.text.special_tokens import BOS_ID, EOS_ID
from tests.trainer.factories import make_toy_config, pad_sequences, start_python
from trainer.models import bytenet, recurrence
from trainer.models.attention_lstm import AttentionLstm
from trainer.models.backbone import Backbone
from trainer.models.builder import build_network
from trainer.models.lstm import InputFeedingStack

SOURCE = pad_sequences([4, 5, 6, EOS_ID], [8, EOS_ID])
TOKENS = pad_sequences([BOS_ID, 4, 9, 9, 10], [BOS_ID, 11, 4, 6, 7])


def build_tiny_network(preset, *settings):
    return build_network(make_toy_config(preset, *settings), 12)


def sigmoid(values):
    return 1 / (1 + np.exp(-values))


def run_numpy_lstm(layer, inputs, state=None):
    """Runs the weights of `layer` over one sequence [T, any]. Returns the outputs and the final state."""
    if isinstance(layer, InputFeedingStack):  # with num_layers=1
        feedback, recurrent = np.split(layer.kernels[0].numpy(), 2)
        kernel, bias = np.vstack([layer.token_kernel.numpy(), feedback]), layer.biases[0].numpy()
    else:
        kernel, recurrent, bias = layer.get_weights()
    output, cell = state or (np.zeros(len(recurrent)),) * 2
    outputs = []
    for step_input in inputs:
        input_gate, forget_gate, candidate, output_gate = np.split(step_input @ kernel + output @ recurrent + bias, 4)
        cell = sigmoid(forget_gate) * cell + sigmoid(input_gate) * np.tanh(candidate)
        output = sigmoid(output_gate) * np.tanh(cell)
        outputs.append(output)
    return np.array(outputs), (output, cell)


def apply_dense(layer, inputs):
    return inputs @ layer.kernel.numpy() + (layer.bias.numpy() if layer.use_bias else 0)


def compute_weighted_mean(scores, values):
    return np.exp(scores) @ values / np.exp(scores).sum()


def apply_additive_attention(attention, query, values):
    return compute_weighted_mean(
        np.tanh(apply_dense(attention.query_proj, query) + apply_dense(attention.key_proj, values))
        @ attention.score_proj.kernel.numpy()[:, 0],
        values,
    )


@pytest.mark.parametrize("preset", ["gnmt", "gnmt_glimpse"])
def test_gnmt_equals_a_numpy_reference(preset):
    network = build_tiny_network(preset)
    embeddings = network.embedding.embeddings.numpy()
    source, tokens = embeddings[[8, EOS_ID]] * 4, embeddings[TOKENS[1].numpy()] * 4

    forward, first_state = run_numpy_lstm(network.encoder[0], source)
    bidirectional_outputs = np.hstack([forward, run_numpy_lstm(network.backward_encoder, source[::-1])[0][::-1]])
    middle, second_state = run_numpy_lstm(network.encoder[1], bidirectional_outputs)
    top, third_state = run_numpy_lstm(network.encoder[2], middle)
    initial_states = (first_state, second_state, third_state) if preset == "gnmt_glimpse" else (None,) * 3

    bottom, _ = run_numpy_lstm(network.decoder[0], tokens, initial_states[0])
    context = np.array([apply_additive_attention(network.attention, query, top + middle) for query in bottom])
    hidden_states, _ = run_numpy_lstm(network.decoder[1], np.hstack([bottom, context]), initial_states[1])
    hidden_states = (
        hidden_states + run_numpy_lstm(network.decoder[2], np.hstack([hidden_states, context]), initial_states[2])[0]
    )
    expected = apply_dense(network.readout, np.hstack([hidden_states, context])) @ embeddings.T
    np.testing.assert_allclose(network(SOURCE, TOKENS)[1], expected, atol=1e-5)


@pytest.mark.parametrize("preset", ["lstm_attention", "lstm_target_attention"])
def test_the_attention_lstm_equals_equation_1(preset):
    network = build_tiny_network(preset, "layers=1")
    embeddings = network.embedding.embeddings.numpy()
    memory, state = run_numpy_lstm(network.encoder[0], embeddings[[8, EOS_ID]] * 4)
    outputs = []
    for token in embeddings[TOKENS[1].numpy()] * 4:
        target_memory = outputs[:-1] if preset == "lstm_target_attention" else []
        context = apply_additive_attention(network.attention, state[0], np.vstack([memory, *target_memory]))
        _, state = run_numpy_lstm(network.decoder, [np.hstack([token, context])], state)
        outputs.append(state[0])
    np.testing.assert_allclose(
        network(SOURCE, TOKENS)[1], apply_dense(network.readout, np.array(outputs)) @ embeddings.T, atol=1e-5
    )


def test_masking_the_target_side_gives_the_plain_attention_lstm(monkeypatch):
    plain, with_target = build_tiny_network("lstm_attention"), build_tiny_network("lstm_target_attention")
    with_target.set_weights(plain.get_weights())
    assert not np.allclose(with_target(SOURCE, TOKENS), plain(SOURCE, TOKENS), atol=1e-5)
    write_slot = AttentionLstm._write_memory_slot
    monkeypatch.setattr(
        AttentionLstm,
        "_write_memory_slot",
        lambda self, memory, *arguments: write_slot(self, memory, *arguments)._replace(mask=memory.mask),
    )
    np.testing.assert_allclose(with_target(SOURCE, TOKENS), plain(SOURCE, TOKENS), atol=1e-6)


def test_the_word_lstm_has_bilinear_attention_and_input_feeding():
    network = build_tiny_network("lstm_word", "layers=1")
    memory, state = run_numpy_lstm(network.encoder[0], network.source_embedding.embeddings.numpy()[[8, EOS_ID]])
    outputs = [np.zeros(24)]
    for token in network.target_embedding.embeddings.numpy()[TOKENS[1].numpy()]:
        _, state = run_numpy_lstm(network.decoder, [np.hstack([token, outputs[-1]])], state)
        context = compute_weighted_mean(apply_dense(network.key_proj, memory) @ state[0], memory)
        outputs.append(np.tanh(np.hstack([context, state[0]]) @ network.attentional_kernel.numpy()))
    np.testing.assert_allclose(
        network(SOURCE, TOKENS)[1], apply_dense(network.projection, np.array(outputs[1:])), atol=1e-5
    )


@pytest.mark.parametrize("preset", ["gnmt_glimpse", "lstm_target_attention", "lstm_word"])
def test_the_custom_scan_gradient_matches_keras_lstm_autodiff(preset, monkeypatch):
    network = build_tiny_network(preset, "dropout=0", "layers=2")

    def compute_gradients(training):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(tf.sin(network(SOURCE, TOKENS, training=training)))
        return [tf.convert_to_tensor(tensor) for tensor in tape.gradient(loss, network.trainable_weights)]

    fast_gradients = tf.function(compute_gradients, autograph=False)(training=True)
    monkeypatch.setattr(recurrence, "has_fused_lstm", lambda dtype: True)
    for actual, expected in zip(fast_gradients, compute_gradients(training=False), strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-4)


def test_bytenet_receptive_fields_are_373_and_187():
    network = build_tiny_network("bytenet", "stacks=3", "blocks_per_stack=5", "embedding_size=32")

    def measure_receptive_field(blocks, width, causal):
        inputs = tf.random.stateless_normal([4, 401, width], [1, 2])
        with tf.GradientTape() as tape:
            tape.watch(inputs)
            hidden_states = inputs
            for block in blocks:
                hidden_states += block(
                    hidden_states, past=tf.zeros([4, block.context_size, block.bottleneck_size]) if causal else None
                )[0]
            middle = hidden_states[:, 200]
        positions = np.flatnonzero(np.any(tape.gradient(middle, inputs), axis=(0, 2)))
        return positions[0] - 200, positions[-1] - 200, len(positions)

    assert measure_receptive_field(network.encoder, 32, causal=False) == (-186, 186, 373)
    assert measure_receptive_field(network.decoder, 64, causal=True) == (-186, 0, 187)


@pytest.mark.parametrize("gated", [False, True])
def test_a_bytenet_block_matches_keras_conv1d(gated):
    block = bytenet.Block(8, 3, 4, keras.layers.LayerNormalization, gated, name="block")
    inputs, condition = tf.random.stateless_normal([2, 20, 8], [1, 2]), tf.random.stateless_normal([2, 20, 5], [3, 4])
    actual, _ = block(inputs, past=tf.zeros([2, 8, 4]), condition=condition)

    hidden_states = tf.nn.relu(block.norms[1](block.down_proj(tf.nn.relu(block.norms[0](inputs)))))
    convolution = keras.layers.Conv1D(4, 3, padding="causal", dilation_rate=4)
    convolution.build(hidden_states.shape)
    convolution.kernel.assign(tf.reshape(block.convolution.kernel, [3, 4, 4]))
    hidden_states = convolution(hidden_states)
    if gated:
        filter_kernel, gate_kernel = np.split(block.gate_proj.kernel.numpy(), 2, axis=1)
        hidden_states = tf.tanh(hidden_states + condition @ filter_kernel) * tf.sigmoid(
            hidden_states + condition @ gate_kernel
        )
    np.testing.assert_allclose(actual, block.up_proj(tf.nn.relu(block.norms[2](hidden_states))), atol=1e-4)


def test_bytenet_encoder_outputs_at_padding_depend_on_the_prompt():
    network = build_tiny_network("bytenet")
    first, second = (network.encode(pad_sequences([token, EOS_ID])).memory[0, 4] for token in (4, 5))
    assert not np.allclose(first, second)


def test_bytenet_cache_has_a_constant_size():
    network = build_tiny_network("bytenet_gated")
    initial_cache = network.encode(SOURCE)
    _, final_cache = network.decode(TOKENS, initial_cache)
    assert [tensor.shape for tensor in tf.nest.flatten(final_cache)] == [
        tensor.shape for tensor in tf.nest.flatten(initial_cache)
    ]


def trace_gradients_with_a_gpu(network: Backbone, monkeypatch):
    """Returns the graph of a forward and backward pass, traced as if TensorFlow had found a GPU."""
    monkeypatch.setattr(tf.config, "list_logical_devices", lambda device_type: [device_type])

    @tf.function(input_signature=[tf.TensorSpec([None, None], tf.int32)] * 2, autograph=False)
    def compute_gradients(source, tokens):
        with tf.GradientTape() as tape:
            logits = network.compute_logits(network.compute_hidden_states(source, tokens, training=True))
        return tape.gradient(logits, network.trainable_weights)

    function = compute_gradients.get_concrete_function()
    assert all(gradient is not None for gradient in function.structured_outputs)
    return function.graph


@pytest.mark.parametrize(
    ("preset", "precision", "layer_count", "expected_dtype"),
    [
        ("gnmt_glimpse", "mixed_bfloat16", 5, "float32"),
        ("lstm_attention", "mixed_bfloat16", 2, "float32"),
        ("lstm_word", "mixed_bfloat16", 2, "float32"),
        ("lstm_word", "mixed_float16", 2, "float16"),
        ("lstm_word", "float32", 2, "float32"),
    ],
)
def test_lstm_layers_use_cudnn_on_a_gpu_but_never_in_bfloat16(
    preset, precision, layer_count, expected_dtype, monkeypatch
):
    network = build_network(make_toy_config(preset, "layers=2"), 12, precision)
    operations = trace_gradients_with_a_gpu(network, monkeypatch).get_operations()
    cudnn_calls = Counter((op.type, op.get_attr("T").name) for op in operations if op.type.startswith("Cudnn"))
    assert cudnn_calls == {
        ("CudnnRNNV3", expected_dtype): layer_count,
        ("CudnnRNNBackpropV3", expected_dtype): layer_count,
    }


def test_a_portable_graph_has_no_cudnn_op_on_a_gpu(monkeypatch):
    with recurrence.disable_cudnn(), tf.device("CPU:0"):
        graph = trace_gradients_with_a_gpu(build_tiny_network("gnmt", "layers=2"), monkeypatch)
    assert "Cudnn" not in str(graph.as_graph_def())


@pytest.mark.integration
def test_the_networks_run_on_jax_without_tensorflow():
    process = start_python("-m", "tests.trainer.run_on_jax", KERAS_BACKEND="jax", JAX_DISABLE_MOST_OPTIMIZATIONS="1")
    assert (process.communicate()[0], process.returncode) == ("", 0)
