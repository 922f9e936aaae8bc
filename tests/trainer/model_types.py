"""A tiny model of each decoder type, with the tokenizer of `tests.tiny_llama`."""

import zlib

import numpy as np
from safetensors.numpy import save_file

from tests import tiny_llama
from tests.trainer import factories

_GRANITE_FIELDS = {"embedding_multiplier": 3, "attention_multiplier": 0.2, "residual_multiplier": 0.4}
_GRANITE_FIELDS |= {"logits_scaling": 2}
CONFIG_FIELDS = {
    "llama": {},
    "qwen2": {},
    "qwen3": {},
    "smollm3": {"no_rope_layer_interval": 2, "pad_token_id": 0},
    "granite": _GRANITE_FIELDS,
    "granitemoehybrid": _GRANITE_FIELDS
    | {"num_local_experts": 0, "layer_types": ["attention"] * 2, "position_embedding_type": "rope"}
    | {"shared_intermediate_size": tiny_llama.INTERMEDIATE_SIZE, "intermediate_size": 1, "mamba_n_heads": 2},
}


def write_model(directory, model_type):
    """Returns the weights. A tensor's values depend only on its name, and not on the vocabulary size."""
    llama_weights = tiny_llama.write_model(directory, [text for pair in factories.PAIRS for text in pair])
    shapes = {name: tensor.shape for name, tensor in llama_weights.items()}
    for prefix in (f"model.layers.{index}" for index in range(tiny_llama.NUM_LAYERS)):
        if model_type == "qwen2":
            modules = [f"{prefix}.self_attn.{projection}_proj" for projection in "qkv"]
            shapes |= {f"{module}.bias": shapes[f"{module}.weight"][:1] for module in modules}
        elif model_type == "qwen3":
            shapes |= {f"{prefix}.self_attn.{projection}_norm.weight": (tiny_llama.HEAD_DIM,) for projection in "qk"}
        elif model_type == "granitemoehybrid":
            gate, _, down = (shapes.pop(f"{prefix}.mlp.{name}_proj.weight") for name in ("gate", "up", "down"))
            shapes[f"{prefix}.shared_mlp.input_linear.weight"] = (2 * gate[0], gate[1])
            shapes[f"{prefix}.shared_mlp.output_linear.weight"] = down
    weights = {
        name: np.random.default_rng(zlib.crc32(name.encode())).normal("norm" in name, 0.3, shape).astype("float32")
        for name, shape in shapes.items()
    }
    save_file(weights, directory / "model.safetensors")
    vocabulary_size = len(weights["model.embed_tokens.weight"])
    tiny_llama.update_json(
        directory / "config.json", model_type=model_type, vocab_size=vocabulary_size, **CONFIG_FIELDS[model_type]
    )
    return weights
