"""Tests how each pretrained decoder type is read."""

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from schemas.support.errors import UserError
from schemas.text.pretrained import MODEL_TYPES, load_vocabulary
from schemas.text.special_tokens import EOS_ID
from tests import tiny_llama, tiny_t5
from tests.trainer import factories, model_types
from tests.trainer.test_pretrained import TEXTS, load_pretrained_network
from trainer.models.builder import build_network
from trainer.models.registry import PRETRAINED_SPECS

HF_INPUT_IDS = [40, 90, 75, 33, 101, 64, 58, 120]
HF_OUTPUT_IDS = [50, 51, 52, 53]


def compute_last_logits(directory):
    """Returns the logits of HF_OUTPUT_IDS after HF_INPUT_IDS, of which the first 5 pass through the KV cache."""
    get_token_id = load_vocabulary(str(directory)).byte_level.hf_token_ids.index
    token_ids = list(map(get_token_id, HF_INPUT_IDS))
    inputs = factories.pad_sequences([*token_ids[:5], EOS_ID]), factories.pad_sequences(token_ids[5:])
    return load_pretrained_network(directory)(*inputs).numpy()[0, -1, list(map(get_token_id, HF_OUTPUT_IDS))]


def test_both_registries_have_the_same_model_types():
    assert MODEL_TYPES.keys() == PRETRAINED_SPECS.keys() == {*model_types.CONFIG_FIELDS, "t5"}


@pytest.mark.parametrize(
    ("model_type", "fields", "expected_logits"),
    [  # computed by AutoModelForCausalLM of transformers 5.27.1, from the same files
        ("qwen2", {}, [0.7209, 0.4875, -0.7045, -1.2197]),
        ("qwen3", {}, [-0.1523, 0.6244, 0.4935, 0.3875]),
        ("smollm3", {}, [0.6029, 0.8401, 0.9536, 1.0141]),
        ("smollm3", {"no_rope_layers": [1, 1]}, [0.5943, 1.0415, 0.8776, 0.6262]),
        ("granite", {}, [-0.959, 0.263, 0.2354, -0.7332]),
        ("granitemoehybrid", {}, [-0.8586, -0.0988, -0.2332, -0.3194]),
        ("granitemoehybrid", {"position_embedding_type": "nope"}, [-0.9083, -0.0598, -0.2818, -0.4403]),
    ],
)
def test_logits_equal_those_of_transformers(model_type, fields, expected_logits, tmp_path):
    model_types.write_model(directory := tmp_path / "model", model_type)
    tiny_llama.update_json(directory / "config.json", **fields)
    np.testing.assert_allclose(compute_last_logits(directory), expected_logits, atol=1e-4)


@pytest.mark.parametrize(
    ("model_type", "fields", "message"),
    [
        ("granitemoehybrid", {"layer_types": ["attention", "mamba"]}, "Mamba"),
        ("granitemoehybrid", {"num_local_experts": 4}, "expert"),
        ("qwen2", {"use_sliding_window": True}, "use_sliding_window"),
    ],
)
def test_the_error_names_an_unsupported_layer_type(model_type, fields, message, tmp_path):
    model_types.write_model(directory := tmp_path / "model", model_type)
    tiny_llama.update_json(directory / "config.json", **fields)
    with pytest.raises(UserError, match=message):
        load_pretrained_network(directory)


def test_the_files_determine_whether_the_embeddings_are_tied(tmp_path):
    weights = model_types.write_model(directory := tmp_path / "model", "llama")
    path, tied_logits = directory / "model.safetensors", compute_last_logits(directory)
    embeddings = weights.pop("model.embed_tokens.weight")

    save_file(weights | {"lm_head.weight": embeddings}, path)
    np.testing.assert_array_equal(compute_last_logits(directory), tied_logits)
    save_file(weights | {"model.embed_tokens.weight": embeddings, "lm_head.weight": embeddings.copy()}, path)
    assert load_pretrained_network(directory).config.tied
    save_file(weights | {"model.embed_tokens.weight": embeddings, "lm_head.weight": -embeddings}, path)
    np.testing.assert_array_equal(compute_last_logits(directory), -tied_logits)

    save_file(weights | {"model.embed_tokens.weight": embeddings}, path)
    tiny_llama.update_json(directory / "config.json", tie_word_embeddings=False)
    with pytest.raises(UserError, match=r"it has no tensor lm_head\.weight"):
        load_pretrained_network(directory)


def test_a_tied_t5_with_a_distinct_lm_head_keeps_its_output_scale(tmp_path):
    tiny_t5.write_model(directory := tmp_path / "t5", TEXTS, flan=False)
    inputs = factories.pad_sequences([8, 9, EOS_ID]), factories.pad_sequences([5, 6])
    tied_logits, weights = load_pretrained_network(directory)(*inputs), load_file(directory / "model.safetensors")
    save_file(weights | {"lm_head.weight": -weights["shared.weight"]}, directory / "model.safetensors")
    np.testing.assert_allclose(load_pretrained_network(directory)(*inputs)[..., 4:], -tied_logits[..., 4:], atol=1e-5)


def test_fine_tuning_trains_the_qkv_biases():
    network = build_network(factories.make_toy_config("llama", "layers=1", "qkv_bias=true", "pretrained=auto"), 12)
    assert network.blocks[0].qkv_proj.bias.trainable


def test_skipping_initialization_changes_neither_the_adapters_nor_the_vectors():
    config = factories.make_toy_config("llama", "layers=1", "lora_rank=2")
    expected, actual = (build_network(config, 12, initialize=initialize).weights for initialize in (True, False))
    for expected_weight, actual_weight in zip(expected, actual, strict=True):
        if actual_weight.name not in ("kernel", "table"):
            np.testing.assert_array_equal(actual_weight, expected_weight)
