"""A tiny random T5 in the transformers format, with a NumPy forward pass that follows the paper."""

import io
import json
import math

import numpy as np
import sentencepiece
from safetensors.numpy import save_file

HIDDEN_SIZE, NUM_HEADS, HEAD_DIM, INTERMEDIATE_SIZE, NUM_ENCODER_LAYERS, NUM_DECODER_LAYERS = 16, 2, 4, 24, 2, 3


def write_model(directory, texts, flan=True):
    """Returns the weights. `flan` selects the T5 1.1 variant, with gated GELU and untied embeddings."""
    directory.mkdir(parents=True)
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(texts),
        model_writer=model,
        vocab_size=90,
        hard_vocab_limit=False,
        character_coverage=1,
        minloglevel=2,
        pad_id=0,
        eos_id=1,
        unk_id=2,
        bos_id=-1,
    )
    (directory / "spiece.model").write_bytes(model.getvalue())
    vocabulary_size = (
        len(sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())) + 5
    )  # T5 also has unused rows.

    config = {
        "model_type": "t5",
        "d_model": HIDDEN_SIZE,
        "d_kv": HEAD_DIM,
        "d_ff": INTERMEDIATE_SIZE,
        "num_heads": NUM_HEADS,
    }
    config |= {"num_layers": NUM_ENCODER_LAYERS, "num_decoder_layers": NUM_DECODER_LAYERS}
    config |= {"feed_forward_proj": "gated-gelu", "tie_word_embeddings": False} if flan else {}
    (directory / "config.json").write_text(json.dumps(config))

    attention_size = NUM_HEADS * HEAD_DIM
    attention = {
        "q": (attention_size, HIDDEN_SIZE),
        "k": (attention_size, HIDDEN_SIZE),
        "v": (attention_size, HIDDEN_SIZE),
        "o": (HIDDEN_SIZE, attention_size),
    }
    mlp = dict.fromkeys(["wi_0", "wi_1"] if flan else ["wi"], (INTERMEDIATE_SIZE, HIDDEN_SIZE)) | {
        "wo": (HIDDEN_SIZE, INTERMEDIATE_SIZE)
    }
    shapes = dict.fromkeys(["shared", "lm_head"] if flan else ["shared"], (vocabulary_size, HIDDEN_SIZE))
    for stack_name, layer_count in {"encoder": NUM_ENCODER_LAYERS, "decoder": NUM_DECODER_LAYERS}.items():
        shapes[f"{stack_name}.block.0.layer.0.SelfAttention.relative_attention_bias"] = (32, NUM_HEADS)
        shapes[f"{stack_name}.final_layer_norm"] = (HIDDEN_SIZE,)
        sublayers = {"SelfAttention": attention} | ({"EncDecAttention": attention} if stack_name == "decoder" else {})
        for block_index in range(layer_count):
            for index, (sublayer, projections) in enumerate((sublayers | {"DenseReluDense": mlp}).items()):
                prefix = f"{stack_name}.block.{block_index}.layer.{index}"
                shapes |= {f"{prefix}.{sublayer}.{name}": shape for name, shape in projections.items()}
                shapes[f"{prefix}.layer_norm"] = (HIDDEN_SIZE,)
    rng = np.random.default_rng(0)
    weights = {name: rng.normal(len(shape) == 1, 0.3, shape).astype("float32") for name, shape in shapes.items()}
    save_file({f"{name}.weight": values for name, values in weights.items()}, directory / "model.safetensors")
    return weights


def compute_logits(weights, source, tokens):
    """Returns the logits of one unpadded source and target, in T5's token ids."""

    def apply_rms_norm(hidden_states, name):
        return hidden_states / np.sqrt((hidden_states**2).mean(axis=1, keepdims=True) + 1e-6) * weights[name]

    def apply_attention(name, queries, memory, bias):
        heads = []
        for head, rows in enumerate(np.split(np.arange(NUM_HEADS * HEAD_DIM), NUM_HEADS)):
            q, k, v = (weights[f"{name}.{part}"][rows].T for part in "qkv")
            exp_scores = np.exp(queries @ q @ (memory @ k).T + bias[..., head])
            heads.append(exp_scores / exp_scores.sum(axis=1, keepdims=True) @ memory @ v)
        return np.hstack(heads) @ weights[f"{name}.o"].T

    def apply_mlp(name, hidden_states):
        if f"{name}.wi" in weights:
            return np.maximum(hidden_states @ weights[f"{name}.wi"].T, 0) @ weights[f"{name}.wo"].T
        x = hidden_states @ weights[f"{name}.wi_0"].T
        gelu = x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))
        return gelu * (hidden_states @ weights[f"{name}.wi_1"].T) @ weights[f"{name}.wo"].T

    def run_stack(stack_name, layer_count, ids, memory=None):
        table, positions = (
            weights[f"{stack_name}.block.0.layer.0.SelfAttention.relative_attention_bias"],
            range(len(ids)),
        )
        bias = table[[[get_bucket(key - query, stack_name) for key in positions] for query in positions]]
        if memory is not None:
            bias[np.triu_indices(len(ids), 1)] = -np.inf
        hidden_states = weights["shared"][ids].astype("float64")
        for block_index in range(layer_count):
            names = (f"{stack_name}.block.{block_index}.layer.{index}" for index in range(3))
            normed = apply_rms_norm(hidden_states, f"{(name := next(names))}.layer_norm")
            hidden_states += apply_attention(f"{name}.SelfAttention", normed, normed, bias)
            if memory is not None:
                normed = apply_rms_norm(hidden_states, f"{(name := next(names))}.layer_norm")
                hidden_states += apply_attention(f"{name}.EncDecAttention", normed, memory, np.zeros(NUM_HEADS))
            normed = apply_rms_norm(hidden_states, f"{(name := next(names))}.layer_norm")
            hidden_states += apply_mlp(f"{name}.DenseReluDense", normed)
        return apply_rms_norm(hidden_states, f"{stack_name}.final_layer_norm")

    hidden_states = run_stack("decoder", NUM_DECODER_LAYERS, tokens, run_stack("encoder", NUM_ENCODER_LAYERS, source))
    return hidden_states @ weights.get("lm_head", weights["shared"] / math.sqrt(HIDDEN_SIZE)).T


def get_bucket(offset, stack_name):
    """Looks `offset` up in the buckets' lower bounds: 8 * 16 ** (n / 8) or 16 * 8 ** (n / 16), rounded up."""
    if stack_name == "encoder":
        lower_bounds = [*range(8), 8, 12, 16, 23, 32, 46, 64, 91]
        return sum(lower_bound <= abs(offset) for lower_bound in lower_bounds) - 1 + 16 * (offset > 0)
    lower_bounds = [*range(16), 16, 19, 21, 24, 27, 31, 35, 40, 46, 52, 59, 67, 77, 87, 99, 113]
    return sum(lower_bound <= max(-offset, 0) for lower_bound in lower_bounds) - 1
