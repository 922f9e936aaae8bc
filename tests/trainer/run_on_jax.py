"""Runs every architecture on Keras's JAX backend without TensorFlow. test_networks.py starts it as a subprocess."""

import sys


def main():
    sys.modules["tensorflow"] = None  # Importing it now raises an error.
    import jax
    import keras
    import numpy as np

    from trainer.models.builder import build_network, get_preset_config
    from trainer.models.lstm import Lstm

    sizes = {"embedding_size": 8, "units": 8, "layers": 2, "stacks": 1, "blocks_per_stack": 1}
    sizes |= {"decoder_layers": 1, "feed_forward_size": 8}
    token_ids = np.full((1, 2), 5, "int32")
    for preset in ("tiny", "lstm_target_attention", "lstm_word", "bytenet_gated", "transformer", "llama"):
        config = get_preset_config(preset)
        config = config.apply_overrides(
            [f"{name}={size}" for name, size in sizes.items() if name in config.get_fields()]
        )
        assert isinstance(build_network(config, 12)(token_ids, token_ids, training=True), jax.Array)

    # On a GPU, Keras's own loop would call cuDNN, which fails in bfloat16 under jit.
    keras.layers.LSTM.inner_loop = None
    lstm, inputs = Lstm(4, "lstm"), np.ones((1, 2, 4), "float32")
    lstm.dtype_policy = lstm.cell.dtype_policy = "mixed_bfloat16"
    lstm.build(inputs.shape)
    assert jax.jit(lambda inputs: lstm.run_sequence(inputs)[0])(inputs).dtype == "bfloat16"


if __name__ == "__main__":
    main()
