import numpy as np
import pytest
import tensorflow as tf
from safetensors.numpy import load_file

import trainer
from schemas.formats.trainer_state import TrainerState
from schemas.support import storage
from schemas.support.errors import UserError
from schemas.text.pretrained import load_vocabulary
from tests import tiny_llama
from tests.trainer import factories
from trainer.jobs.checkpoints import WEIGHTS, CheckpointManager
from trainer.models import lora
from trainer.models.builder import build_network

INPUTS = np.array([[[1, 2], [0, -1]]], "float32")
EXPECTED_OUTPUTS = [[[14, 28, 41], [9, 17, 28]]]  # INPUTS @ kernel + INPUTS @ A @ B + bias


@pytest.fixture
def lora_layer():
    with lora.use_adapters(1):
        layer = lora.build_linear(2, {"o_proj": 3}, "projection", use_bias=True)
    layer.kernel.assign([[1, 0, 6], [0, 1, 1]])
    layer.bias.assign([10, 20, 30])
    layer.lora_kernel_a.assign([[1], [1]])
    layer.lora_kernel_b.assign([[1, 2, 1]])
    return layer


def test_a_lora_layer_adds_its_adapter_and_its_frozen_bias(lora_layer):
    np.testing.assert_allclose(lora_layer(INPUTS), EXPECTED_OUTPUTS)
    trainable_paths = [weight.path for weight in lora_layer.trainable_weights]
    assert trainable_paths == ["projection/lora_kernel_a", "projection/lora_kernel_b"]


def test_merging_adds_the_adapter_to_the_kernel_and_not_to_the_bias(lora_layer, tmp_path):
    checkpoints, merged_layer = (
        CheckpointManager(str(tmp_path)),
        lora.build_linear(2, {"o_proj": 3}, "projection", use_bias=True),
    )
    checkpoints.save(TrainerState(step=1), {WEIGHTS: lora_layer.weights})
    checkpoints.load_weights("latest", merged_layer)
    np.testing.assert_allclose(merged_layer(INPUTS), EXPECTED_OUTPUTS)


def test_frozen_kernels_are_stored_in_bfloat16_and_merged_in_float32(tmp_path):
    config = factories.make_toy_config("llama", "layers=1", "lora_rank=2")
    lora_network, merged_network = build_network(config, 12, "mixed_bfloat16"), build_network(config.without_lora(), 12)
    layer, checkpoints = lora_network.blocks[0].o_proj, CheckpointManager(str(tmp_path))
    layer.lora_kernel_b.assign(np.full((2, 16), 0.001))
    checkpoints.save(TrainerState(step=1), {WEIGHTS: lora_network.weights})
    checkpoints.load_weights("latest", merged_network)
    assert (layer.kernel.dtype, layer.lora_kernel_a.dtype) == ("bfloat16", "float32")
    delta = merged_network.blocks[0].o_proj.kernel.numpy() - layer.kernel.numpy().astype("float32")
    np.testing.assert_allclose(delta, layer.lora_kernel_a.numpy() @ layer.lora_kernel_b.numpy(), atol=1e-7)


@pytest.mark.parametrize("preset", ["llama", "t5"])
def test_two_networks_share_all_weights_but_their_adapters(preset):
    config = factories.make_toy_config(preset, "layers=1", "lora_rank=2")
    network, owner = build_network(config, 12), build_network(config, 12)
    lora.share_frozen(network, owner)
    for weight, owner_weight in zip(network.weights, owner.weights, strict=True):
        is_adapter = weight.name.startswith("lora_kernel")
        assert weight.trainable == is_adapter
        assert (weight.value is owner_weight.value) != is_adapter
    assert len(network.trainable_weights) == 2 * sum(weight.name == "kernel" for weight in network.weights)


def test_only_the_targets_of_a_fused_kernel_are_trained_and_merging_applies_the_scale(tmp_path):
    sizes = {"q_proj": 1, "k_proj": 2, "v_proj": 1}
    with lora.use_adapters(1, scale=3, targets=["q_proj", "v_proj"]):
        layer, other_layer = lora.build_linear(2, sizes, "inputs"), lora.build_linear(2, {"o_proj": 2}, "output")
    assert not other_layer.trainable_weights
    layer.kernel.assign(np.ones((2, 4)))
    layer.lora_kernel_a.assign([[1], [2]])
    with tf.GradientTape() as tape:
        outputs = layer(np.ones((1, 2), "float32"))
    layer.lora_kernel_b.assign(tape.gradient(outputs, layer.lora_kernel_b.value))
    np.testing.assert_array_equal(layer.lora_kernel_b, [[9, 0, 0, 9]])

    checkpoints, merged_layer = CheckpointManager(str(tmp_path)), lora.build_linear(2, sizes, "inputs")
    checkpoints.save(TrainerState(step=1, lora_scale=3), {WEIGHTS: layer.weights})
    checkpoints.load_weights("latest", merged_layer)
    np.testing.assert_array_equal(merged_layer.kernel, [[28, 1, 1, 28], [55, 1, 1, 55]])
    np.testing.assert_allclose(layer(INPUTS), merged_layer(INPUTS))


def test_an_unknown_target_is_rejected():
    message = "cannot adapt embed_tokens; choose from o_proj, all-linear"
    with pytest.raises(UserError, match=message), lora.use_adapters(1, targets=["embed_tokens"]):
        lora.build_linear(2, {"o_proj": 2}, "output")


def test_frozen_weights_are_committed_once(lora_layer, tmp_path):
    checkpoints, groups = CheckpointManager(str(tmp_path)), {WEIGHTS: lora_layer.weights}
    storage.write_atomically(str(tmp_path / "progress.json"), b'{"format_version": 1}')
    (tmp_path / "frozen.index").write_bytes(b"written by a process that was killed before its commit")
    checkpoints.save(TrainerState(step=1), groups)
    lora_layer.kernel.assign(np.zeros((2, 3)))  # A second write would store this value.
    checkpoints.save(TrainerState(step=2), groups)

    assert {path.stem for path in tmp_path.iterdir()} == {"progress", "frozen", "step-2"}
    assert [name for name, _ in tf.train.list_variables(str(tmp_path / "step-2"))] == [
        f"weights/projection/{name}" for name in lora.ADAPTER_NAMES
    ]
    checkpoints.restore(2, [WEIGHTS], lora_layer.weights)
    np.testing.assert_allclose(lora_layer(INPUTS), EXPECTED_OUTPUTS)
    (tmp_path / "frozen.index").unlink()
    with pytest.raises(UserError, match="frozen is corrupt or missing"):
        checkpoints.load_weights("latest", lora_layer)


def test_a_job_changes_only_its_targets_and_loads_with_its_alpha(tmp_path):
    tiny_llama.write_model(tmp_path / "base", [text for pair in factories.PAIRS for text in pair])
    shards = factories.write_shards(
        tmp_path / "shards", glimpse_length=0, words=load_vocabulary(str(tmp_path / "base"))
    )
    (tmp_path / "train.toml").write_text("""
        epochs = 3
        sample_replies = 0
        precision = "float32"
        optimizer = "adamw"
        weight_decay = 0.1
        decay = "cosine"
        warmup_steps = 0
        lora_rank = 2
        lora_alpha = 16
        lora_targets = ["q_proj", "v_proj", "up_proj"]
    """)
    job = trainer.train(shards, tmp_path / "job", config=tmp_path / "train.toml")
    model = trainer.load(job)
    model.export(tmp_path / "merged", format="huggingface")

    base, merged = (load_file(tmp_path / name / "model.safetensors") for name in ("base", "merged"))
    changed_names = {name.split(".")[-2] for name in base if not np.array_equal(base[name], merged[name])}
    assert changed_names == {"q_proj", "v_proj", "up_proj"}
    prompts, responses = zip(*factories.PAIRS[:3], strict=True)
    bits = -sum(model.score(prompts, responses)) / np.log(2) / sum(len(response) + 1 for response in responses)
    initial, final = job.progress.validations
    assert (final.step, final.bits_per_character) == (3, pytest.approx(bits, rel=1e-4))
    assert final.loss < 0.99 * initial.loss
