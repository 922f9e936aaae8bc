"""A tiny random Llama in the transformers format, with a reference tokenizer and a NumPy forward pass."""

import collections
import itertools
import json
import math
import unicodedata

import numpy as np
import regex
from safetensors.numpy import load_file, save_file

HIDDEN_SIZE, NUM_HEADS, NUM_KEY_VALUE_HEADS, HEAD_DIM, INTERMEDIATE_SIZE, NUM_LAYERS = 16, 4, 2, 8, 24, 2
SPECIAL_TOKENS = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
CHAT_TEMPLATE = (
    "{% for each in messages %}<|im_start|>{{ each.role }}\n{{ each.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
ROPE_SCALING = {"rope_type": "llama3", "factor": 8, "low_freq_factor": 1, "high_freq_factor": 4}
ROPE_SCALING |= {"original_max_position_embeddings": 64}

_GPT2_PATTERN = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
_LLAMA3_PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)
_QWEN_PATTERN = _LLAMA3_PATTERN.replace("{1,3}", "")
PRETOKENIZER_PATTERNS = {
    "gpt2": [_GPT2_PATTERN],
    "smollm": [r"\p{N}|\P{N}+", _GPT2_PATTERN],
    "llama3": [_LLAMA3_PATTERN],
    "granite": [_LLAMA3_PATTERN],
    "qwen": [_QWEN_PATTERN],
}
_BYTE_MAPPING = {"type": "ByteLevel", "use_regex": False}
PRE_TOKENIZERS = {
    "gpt2": [{"type": "ByteLevel"}],
    "smollm": [{"type": "Digits", "individual_digits": True}, {"type": "ByteLevel"}],
    "llama3": [{"type": "Split", "pattern": {"Regex": _LLAMA3_PATTERN}}, _BYTE_MAPPING],
    "granite": [
        {"type": "Split", "pattern": {"Regex": _LLAMA3_PATTERN}, "behavior": "Removed", "invert": True},
        _BYTE_MAPPING,
    ],
    "qwen": [{"type": "Split", "pattern": {"Regex": _QWEN_PATTERN}}, _BYTE_MAPPING],
}
_PRINTABLE_BYTES = [*range(33, 127), *range(161, 173), *range(174, 256)]
_UNUSED_CHARACTERS = map(chr, itertools.count(256))
_BYTE_CHARACTERS = [chr(byte) if byte in _PRINTABLE_BYTES else next(_UNUSED_CHARACTERS) for byte in range(256)]


def write_model(directory, texts, tied=True, style="smollm"):
    """Returns the weights. An untied model also has RoPE scaling. Byte 4 has no token, as in SmolLM2."""
    directory.mkdir(parents=True)
    words, merges = [word for text in texts for word in _pretokenize(text, style)], []
    while len(merges) < 80 and (
        pairs := collections.Counter(pair for word in words for pair in itertools.pairwise(word))
    ):
        merges.append(max(pairs, key=pairs.get))
        words = [_apply_merges(word, merges[-1:]) for word in words]
    tokens = [*SPECIAL_TOKENS, *_BYTE_CHARACTERS[:4], *_BYTE_CHARACTERS[5:], *map("".join, merges), "Ġunmerged"]
    model = {"type": "BPE", "vocab": {token: index for index, token in enumerate(tokens)}, "merges": merges}
    files = {
        "tokenizer.json": {
            "model": model | {"ignore_merges": style == "llama3"},
            "normalizer": {"type": "NFC"} if style == "qwen" else None,
            "pre_tokenizer": {"type": "Sequence", "pretokenizers": PRE_TOKENIZERS[style]},
            "added_tokens": [
                {"id": index, "content": token, "special": True} for index, token in enumerate(SPECIAL_TOKENS)
            ],
        },
        "tokenizer_config.json": {
            "bos_token": SPECIAL_TOKENS[1],
            "eos_token": SPECIAL_TOKENS[2],
            "chat_template": CHAT_TEMPLATE,
        },
        "config.json": {
            "model_type": "llama",
            "hidden_size": HIDDEN_SIZE,
            "intermediate_size": INTERMEDIATE_SIZE,
            "head_dim": HEAD_DIM,
        }
        | {
            "num_hidden_layers": NUM_LAYERS,
            "num_attention_heads": NUM_HEADS,
            "num_key_value_heads": NUM_KEY_VALUE_HEADS,
        }
        | {"rope_theta": 500, "tie_word_embeddings": tied, "rope_scaling": None if tied else ROPE_SCALING},
    }
    for name, content in files.items():
        (directory / name).write_text(json.dumps(content))

    shapes = dict.fromkeys(["model.embed_tokens", "lm_head"][: 2 - tied], (len(tokens), HIDDEN_SIZE)) | {
        "model.norm": (HIDDEN_SIZE,)
    }
    layer_shapes = {
        "self_attn.q_proj": (NUM_HEADS * HEAD_DIM, HIDDEN_SIZE),
        "self_attn.o_proj": (HIDDEN_SIZE, NUM_HEADS * HEAD_DIM),
    }
    layer_shapes |= dict.fromkeys(
        ["self_attn.k_proj", "self_attn.v_proj"], (NUM_KEY_VALUE_HEADS * HEAD_DIM, HIDDEN_SIZE)
    )
    layer_shapes |= dict.fromkeys(["mlp.gate_proj", "mlp.up_proj"], (INTERMEDIATE_SIZE, HIDDEN_SIZE)) | {
        "mlp.down_proj": (HIDDEN_SIZE, INTERMEDIATE_SIZE)
    }
    layer_shapes |= dict.fromkeys(["input_layernorm", "post_attention_layernorm"], (HIDDEN_SIZE,))
    shapes |= {
        f"model.layers.{index}.{name}": shape for index in range(NUM_LAYERS) for name, shape in layer_shapes.items()
    }
    rng = np.random.default_rng(0)
    weights = {
        f"{name}.weight": rng.normal(len(shape) == 1, 0.3, shape).astype("float32") for name, shape in shapes.items()
    }
    save_file(weights, directory / "model.safetensors")
    return weights


def compute_response_score(directory, messages, response):
    """Returns log P(response | messages), normalized over the generable tokens: <|im_end|> and later ids."""
    prompt = "".join(f"<|im_start|>{message['role']}\n{message['content']}<|im_end|>\n" for message in messages)
    texts = f"{prompt}<|im_start|>assistant\n", f"{response}<|im_end|>"
    prompt_ids, labels = (encode_text(directory, text, special=SPECIAL_TOKENS) for text in texts)
    logits = compute_logits(load_file(directory / "model.safetensors"), prompt_ids + labels[:-1])[-len(labels) :]
    return sum(logits[range(len(labels)), labels] - np.log(np.exp(logits[:, 2:]).sum(axis=1)))


def update_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def add_tokens(directory, *contents, **options):
    """Appends non-special tokens to tokenizer.json, unless `options` has special=True."""
    tokenizer = json.loads((path := directory / "tokenizer.json").read_text())
    first_id = len(_get_token_ids(tokenizer))
    tokens = [
        {"id": index, "content": text, "special": False} | options for index, text in enumerate(contents, first_id)
    ]
    update_json(path, added_tokens=tokenizer["added_tokens"] + tokens)


def encode_text(directory, text, style="smollm", special=()):
    """Returns the model's token ids for `text`. Only the added tokens in `special` are parsed."""
    tokenizer = json.loads((directory / "tokenizer.json").read_text())
    model, token_ids, tokens = tokenizer["model"], _get_token_ids(tokenizer), []
    for part in regex.split(r"(\L<names>)", text, names=special) if special else [text]:
        if part in special:
            tokens.append(part)
            continue
        for word in _pretokenize(part, style):
            skips_merges = model["ignore_merges"] and "".join(word) in model["vocab"]
            known_symbols = [symbol for symbol in word if symbol in model["vocab"]]
            tokens += ["".join(word)] if skips_merges else _apply_merges(known_symbols, model["merges"])
    return [token_ids[token] for token in tokens]


def compute_logits(weights, tokens):
    """Returns the logits of one unpadded sequence of the model's token ids."""

    def apply_rms_norm(hidden_states, name):
        return (
            hidden_states / np.sqrt((hidden_states**2).mean(axis=1, keepdims=True) + 1e-6) * weights[f"{name}.weight"]
        )

    def project(values, name):
        return values @ weights[f"{name}.weight"].T

    def apply_rope(head):
        pairs = head[:, : HEAD_DIM // 2] + 1j * head[:, HEAD_DIM // 2 :]
        return pairs * np.exp(1j * np.outer(range(len(tokens)), frequencies))

    frequencies = [500 ** (-index / HEAD_DIM) for index in range(0, HEAD_DIM, 2)]
    if "lm_head.weight" in weights:
        unscaled_fractions = [min(max((64 * frequency / math.tau - 1) / (4 - 1), 0), 1) for frequency in frequencies]
        frequencies = [
            fraction * frequency + (1 - fraction) * frequency / 8
            for fraction, frequency in zip(unscaled_fractions, frequencies, strict=True)
        ]
    hidden_states = weights["model.embed_tokens.weight"][tokens].astype("float64")
    for prefix in (f"model.layers.{index}" for index in range(NUM_LAYERS)):
        normed, heads = apply_rms_norm(hidden_states, f"{prefix}.input_layernorm"), []
        q, k, v = (
            project(normed, f"{prefix}.self_attn.{part}_proj").reshape(len(tokens), -1, HEAD_DIM) for part in "qkv"
        )
        for head in range(NUM_HEADS):
            kv_head = head // (NUM_HEADS // NUM_KEY_VALUE_HEADS)
            exp_scores = np.tril(
                np.exp((apply_rope(q[:, head]) @ apply_rope(k[:, kv_head]).conj().T).real / math.sqrt(HEAD_DIM))
            )
            heads.append(exp_scores / exp_scores.sum(axis=1, keepdims=True) @ v[:, kv_head])
        hidden_states += project(np.hstack(heads), f"{prefix}.self_attn.o_proj")
        normed = apply_rms_norm(hidden_states, f"{prefix}.post_attention_layernorm")
        gate, up = (project(normed, f"{prefix}.mlp.{part}_proj") for part in ("gate", "up"))
        hidden_states += project(gate / (1 + np.exp(-gate)) * up, f"{prefix}.mlp.down_proj")
    return project(
        apply_rms_norm(hidden_states, "model.norm"), "lm_head" if "lm_head.weight" in weights else "model.embed_tokens"
    )


def _get_token_ids(tokenizer):
    return tokenizer["model"]["vocab"] | {token["content"]: token["id"] for token in tokenizer["added_tokens"]}


def _pretokenize(text, style):
    words = [unicodedata.normalize("NFC", text) if style == "qwen" else text]
    for pattern in PRETOKENIZER_PATTERNS[style]:
        words = [part for word in words for part in regex.findall(pattern, word)]
    return [[_BYTE_CHARACTERS[byte] for byte in word.encode()] for word in words]


def _apply_merges(word, merges):
    for left, right in merges:
        merged_word = []
        for symbol in word:
            merged_word += [merged_word.pop() + symbol] if merged_word[-1:] == [left] and symbol == right else [symbol]
        word = merged_word
    return word
