"""Tests fine-tuning a tiny random Llama, which is loaded from a local directory."""

import json
import shutil

import ml_dtypes
import numpy as np
import pytest
import tensorflow as tf
from safetensors.numpy import load_file, save_file

import trainer
from schemas.support.directory_lock import lock_directory
from schemas.support.errors import UserError
from schemas.text import glimpse
from schemas.text.pretrained import load_vocabulary
from schemas.text.special_tokens import BOS_ID, EOS_ID, PAD_ID, UNK_ID
from tests import tiny_llama
from tests.trainer import factories
from tests.trainer.test_pretrained import TEXTS, load_pretrained_network, write_model_shards
from trainer import export
from trainer.training.devices import Devices
from trainer.training.train_step import TrainStep

FAST_TRAINING = {"precision": "float32", "warmup_steps": 0, "decay": "none", "learning_rate": 0.02, "sample_replies": 0}


@pytest.fixture
def model_dir(tmp_path):
    tiny_llama.write_model(tmp_path / "llama", TEXTS)
    return tmp_path / "llama"


def compute_reference_score(directory, prompt, response):
    return tiny_llama.compute_response_score(directory, [{"role": "user", "content": prompt}], response)


@pytest.mark.parametrize("tied", [True, False])
def test_logits_equal_the_numpy_reference_and_special_tokens_are_suppressed(tied, tmp_path):
    weights = tiny_llama.write_model(directory := tmp_path / "llama", TEXTS, tied)
    model_vocabulary, network = load_vocabulary(str(directory)), load_pretrained_network(directory)
    hf_token_ids, delimiter_ids = (
        np.array(model_vocabulary.byte_level.hf_token_ids),
        [model_vocabulary.size - 2, model_vocabulary.size - 1],
    )
    source, tokens = np.random.default_rng(1).integers(4, 300, [2, 70]).tolist()
    source += [EOS_ID, *delimiter_ids]
    expected = tiny_llama.compute_logits(weights, hf_token_ids[[*source, model_vocabulary.tokens.index("Ċ"), *tokens]])[
        len(source) :, hf_token_ids
    ]

    actual = network(
        factories.pad_sequences([5] * 90, [*source, EOS_ID]), factories.pad_sequences([BOS_ID], [BOS_ID, *tokens])
    )[1].numpy()
    suppressed_ids = [PAD_ID, UNK_ID, BOS_ID, *delimiter_ids]
    np.testing.assert_allclose(
        np.delete(actual, suppressed_ids, axis=1), np.delete(expected, suppressed_ids, axis=1), atol=1e-4
    )
    assert actual[:, suppressed_ids].max() < -1e8


def test_sharded_bfloat16_weights_load(model_dir):
    weights = {
        name: tensor.astype(ml_dtypes.bfloat16) for name, tensor in load_file(model_dir / "model.safetensors").items()
    }
    weight_map = {name: f"part-{index % 2}.safetensors" for index, name in enumerate(weights)}
    for file_name in set(weight_map.values()):
        save_file(
            {name: tensor for name, tensor in weights.items() if weight_map[name] == file_name}, model_dir / file_name
        )
    (model_dir / "model.safetensors").unlink()
    (model_dir / "model.safetensors.index.json").write_text(json.dumps({"weight_map": weight_map}))
    expected = weights["model.layers.1.mlp.down_proj.weight"].astype("float32").T
    np.testing.assert_array_equal(load_pretrained_network(model_dir).blocks[1].down_proj.kernel, expected)


@pytest.mark.parametrize("change", [{"rope_scaling": {"rope_type": "yarn"}}, {"attention_bias": True}])
def test_the_error_names_an_unsupported_config_field(change, model_dir):
    tiny_llama.update_json(model_dir / "config.json", **change)
    with pytest.raises(UserError, match=next(iter(change))):
        load_pretrained_network(model_dir)


@pytest.mark.integration
def test_shards_select_the_preset_and_an_export_generates_without_the_base_model_files(model_dir, tmp_path):
    shards = write_model_shards(model_dir, validation=factories.PAIRS, glimpse_length=0)
    with pytest.raises(UserError, match="use --preset llama"):
        trainer.train(shards, tmp_path / "job", preset="t5")
    job = trainer.train(shards, tmp_path / "job", max_steps=120, **FAST_TRAINING)
    assert job.metadata.preset == "llama"
    shutil.rmtree(model_dir)
    exported = trainer.load(trainer.load(job).export(tmp_path / "export", methods=["beam_search", "explain"]))
    prompts, replies = zip(*factories.PAIRS, strict=True)
    assert exported.reply(prompts, method="beam_search") == list(replies)
    for row in exported.decode(prompts, method="explain", segment_length=3, max_tokens=12, temperature=9, seed=0):
        assert factories.join_chosen_candidates(row) == row["response"]
    assert exported.about.decoding["random_prompt_weight"] == 0.5
    default_rows, system_prompt_rows = (
        exported.decode(prompts[:1], method="beam_search", system=text) for text in ("", "Be dull.")
    )
    assert default_rows[0]["log_probability"] != pytest.approx(system_prompt_rows[0]["log_probability"])
    with pytest.raises(UserError, match="load its job directory"):
        exported.export(tmp_path / "other", format="huggingface")


@pytest.mark.integration
def test_lora_trains_only_adapters_which_are_merged_for_export_and_init_from(model_dir, tmp_path):
    shards = write_model_shards(model_dir, glimpse_length=0)
    trainer.train(shards, tmp_path / "job", max_steps=4, lora_rank=2, **FAST_TRAINING)
    job = trainer.train(shards, tmp_path / "job", max_steps=16, sample_replies=0)
    tensor_names = [name for name, _ in tf.train.list_variables(f"{job.directory}/checkpoints/step-16")]
    for group, slot_count in {"averaged": 1, "optimizer": 2}.items():
        names = [name for name in tensor_names if name.startswith(group) and "iteration" not in name]
        assert len(names) == slot_count * 2 * 4 * tiny_llama.NUM_LAYERS
        assert all("lora_kernel" in name for name in names)

    export.main([f"--job_dir={job.directory}", f"--output={tmp_path / 'merged'}", "--format=huggingface"])
    assert "for 16 steps from the preset `llama`" in (tmp_path / "merged/README.md").read_text()
    base_weights, merged_weights = (
        load_file(directory / "model.safetensors") for directory in (model_dir, tmp_path / "merged")
    )
    assert base_weights.keys() == merged_weights.keys()
    for name, weight in base_weights.items():
        assert np.linalg.matrix_rank(np.atleast_2d(merged_weights[name] - weight), tol=1e-4) == 2 * ("_proj" in name)

    def compute_bits_per_character(directory):
        nats = -sum(compute_reference_score(directory, *pair) for pair in factories.PAIRS[:3])
        return nats / np.log(2) / sum(len(response) + 1 for _, response in factories.PAIRS[:3])

    assert job.progress.best.bits_per_character == pytest.approx(
        compute_bits_per_character(tmp_path / "merged"), rel=1e-4
    )
    assert compute_bits_per_character(tmp_path / "merged") < 0.9 * compute_bits_per_character(model_dir)
    child_job = trainer.train(
        shards, tmp_path / "child", init_from=job.directory, max_steps=1, lora_rank=3, learning_rate=0, sample_replies=0
    )
    assert child_job.progress.best.bits_per_character == pytest.approx(
        compute_bits_per_character(tmp_path / "merged"), rel=1e-4
    )
    with pytest.raises(UserError, match="lora_rank=2, not 0"):
        trainer.train(shards, job, lora_rank=0)


def test_micro_batches_and_gradient_checkpointing_give_the_same_loss_and_gradient():
    batch, _ = glimpse.split_pairs(
        factories.pad_sequences([4, 5], [], [6, 7, 8]), factories.pad_sequences([9], [10, 11], [4]), 0
    )
    configs = (
        factories.make_toy_config("llama", "layers=1", "averaging=0", *settings)
        for settings in (["tokens_at_once=0"], ["tokens_at_once=1", "gradient_checkpointing=on"])
    )
    devices = Devices(tf.distribute.get_strategy())
    full_batch, micro_batches = (TrainStep(config, 12, devices, "float32").run_step([batch], 1) for config in configs)
    assert factories.get_step_metrics(micro_batches) == pytest.approx(factories.get_step_metrics(full_batch), rel=1e-5)


def test_a_transformers_export_has_the_same_scores_and_overwrites_nothing(tmp_path):
    tiny_llama.write_model(model_dir := tmp_path / "llama", TEXTS, tied=False)
    model = trainer.load(model_dir)
    directory = tmp_path / "export"
    with lock_directory(str(directory)), pytest.raises(UserError, match="another job is writing"):
        model.export(directory, format="huggingface")
    model.export(directory, format="huggingface")
    prompt, response = factories.PAIRS[2]
    assert model.score([prompt], [response])[0] == pytest.approx(
        compute_reference_score(directory, prompt, response), abs=1e-3
    )
    assert json.loads((directory / "generation_config.json").read_text())["suppress_tokens"] == [0, 1]
    assert json.loads((directory / "tokenizer_config.json").read_text())["tokenizer_class"] == "PreTrainedTokenizerFast"
    for occupied_directory in (directory, model_dir):
        with pytest.raises(UserError, match="use a new or empty directory"):
            model.export(occupied_directory, format="huggingface")
    (directory / "config.json").unlink()  # simulates an interrupted export
    model.export(directory, format="huggingface")


def test_a_model_that_was_not_pretrained_has_no_lora_and_no_export_for_transformers(shards, job_dir, tmp_path):
    with pytest.raises(UserError, match="lora_rank adapts a pretrained model"):
        factories.train(shards, tmp_path / "job", 1, "lora_rank=2")
    with pytest.raises(UserError, match="not fine-tuned from a pretrained model"):
        trainer.load(job_dir).export(tmp_path / "export", format="huggingface")
