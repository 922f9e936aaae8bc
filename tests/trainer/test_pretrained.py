"""Tests fine-tuning a tiny random T5, which is loaded from a local directory."""

import itertools
import json
import shutil

import ml_dtypes
import numpy as np
import pytest
import sentencepiece
import tensorflow as tf
from huggingface_hub import constants
from msgspec.structs import replace
from safetensors.numpy import load_file, save_file

import trainer
from schemas.support.errors import UserError
from schemas.text import vocabulary_training
from schemas.text.hub import ModelRepository
from schemas.text.pretrained import load_vocabulary
from schemas.text.special_tokens import BOS_ID, EOS_ID, UNK_ID
from schemas.text.tokenizer import create_tokenizer
from tests import tiny_t5
from tests.trainer import factories
from trainer import chat, export, task
from trainer.jobs.job import Job
from trainer.jobs.pretrained_model import PretrainedModel

TEXTS = [text for pair in factories.PAIRS for text in pair]


@pytest.fixture
def model_dir(tmp_path):
    tiny_t5.write_model(tmp_path / "t5", TEXTS)
    return tmp_path / "t5"


def load_pretrained_network(directory):
    return PretrainedModel.open(ModelRepository(str(directory))).load_network("best")[0]


def write_model_shards(model_dir, **options):
    return factories.write_shards(model_dir.parent / "shards", words=load_vocabulary(str(model_dir)), **options)


def fine_tune(shards, steps, *settings):
    flags = [f"--data={shards}", f"--job_dir={shards.parent / 'job'}", f"--max_steps={steps}", "--sample_replies=0"]
    task.main([*flags, "--set", "precision=float32", "warmup_steps=0", *settings])
    return str(shards.parent / "job")


@pytest.mark.parametrize("flan", [False, True])
def test_logits_equal_the_numpy_reference_at_every_distance(flan, tmp_path):
    weights = tiny_t5.write_model(tmp_path / "t5", TEXTS, flan)
    source, tokens = np.random.default_rng(1).integers(3, 40, [2, 140]).tolist()
    expected = tiny_t5.compute_logits(weights, [*source, EOS_ID], [0, *tokens])[:, :-5]

    inputs = (
        factories.pad_sequences([*np.add(source, 1), EOS_ID], [5] * 150),
        factories.pad_sequences([BOS_ID, *np.add(tokens, 1)], [BOS_ID]),
    )
    actual = load_pretrained_network(tmp_path / "t5")(*inputs)[0]
    np.testing.assert_allclose(np.delete(actual, BOS_ID, axis=1), expected, atol=1e-4)


def test_bfloat16_weights_load(model_dir):
    weights = {
        name: tensor.astype(ml_dtypes.bfloat16) for name, tensor in load_file(model_dir / "model.safetensors").items()
    }
    save_file(weights, model_dir / "model.safetensors")
    assert np.array_equal(
        load_pretrained_network(model_dir).encoder.norm.scale, weights["encoder.final_layer_norm.weight"].astype("f")
    )


def test_token_ids_are_t5_ids_plus_one_and_decoding_drops_unknown_tokens(model_dir):
    reference_tokenizer = sentencepiece.SentencePieceProcessor(str(model_dir / "spiece.model"))
    tokenizer = create_tokenizer(load_vocabulary(str(model_dir)))
    texts = [*TEXTS, "No☃ cat"]
    ids = tokenizer.encode(tf.constant(texts))
    assert ids.to_list() == [
        [token + (token != UNK_ID) for token in reference_tokenizer.encode(text)] for text in texts
    ]
    assert [text.decode() for text in tokenizer.decode(ids.to_tensor()).numpy()] == [*TEXTS, "No cat"]


def test_placeholders_use_square_brackets_for_t5(tmp_path):
    tiny_t5.write_model(tmp_path / "t5", [*TEXTS, "[user] >"])
    tokenizer = create_tokenizer(load_vocabulary(str(tmp_path / "t5")))
    assert tokenizer.decode(tokenizer.encode(tf.constant(["Any news, <user>?"])).to_tensor()) == "Any news, [user]?"


@pytest.mark.integration
def test_a_glimpse_job_resumes_and_generates_without_the_base_model_files(model_dir, capsys):
    shards = write_model_shards(model_dir, validation=factories.PAIRS, glimpse_length=8)
    job = fine_tune(shards, 1, "learning_rate=0", "glimpses=true")
    initial, trained = Job.open(job).progress.validations
    assert (initial.step, initial.loss) == (0, pytest.approx(trained.loss))
    for actual, expected in zip(
        trainer.load(job).context.model.network.weights, load_pretrained_network(model_dir).weights, strict=True
    ):
        np.testing.assert_array_equal(actual, expected)

    shutil.rmtree(model_dir)
    fine_tune(shards, 200, "learning_rate=0.01", "glimpses=true")
    export.main([f"--job_dir={job}", f"--output={(job := f'{job}/export')}", "--methods=beam_search"])
    capsys.readouterr()
    chat.main([f"--model={job}", "--method=beam_search", "Who ate my pie?", "Any news?"])
    assert capsys.readouterr().out.splitlines() == [factories.PAIRS[2][1], factories.PAIRS[7][1]]


@pytest.mark.parametrize("flan", [False, True])
def test_an_export_for_transformers_gives_the_tuned_logits(flan, tmp_path):
    tiny_t5.write_model(tmp_path / "t5", TEXTS, flan)
    tuned_model = trainer.load(fine_tune(write_model_shards(tmp_path / "t5"), 3, "learning_rate=0.02"))
    tuned_model.export(tmp_path / "export", format="huggingface")
    weights = {
        name[: -len(".weight")]: tensor for name, tensor in load_file(tmp_path / "export/model.safetensors").items()
    }
    actual = tuned_model.context.model.network(
        factories.pad_sequences([8, 9, EOS_ID]), factories.pad_sequences([BOS_ID, 5])
    )[0]
    expected = tiny_t5.compute_logits(weights, [7, 8, EOS_ID], [0, 4])
    np.testing.assert_allclose(np.delete(actual, [0, BOS_ID], axis=1), expected[:, 1:], atol=1e-4)
    assert load_vocabulary(str(tmp_path / "export")).hash == load_vocabulary(str(tmp_path / "t5")).hash


@pytest.mark.integration
def test_pretrained_can_be_another_model_with_the_same_vocabulary(model_dir, tmp_path):
    tiny_t5.write_model(tmp_path / "first", TEXTS, flan=False)
    config = Job.open(
        fine_tune(write_model_shards(model_dir), 1, f"pretrained={tmp_path / 'first'}", "dropout=0.25")
    ).config
    assert (config.network.gated, config.network.tied, config.network.dropout) == (False, True, 0.25)


def test_incompatible_settings_are_rejected(model_dir, shards, tmp_path):
    with pytest.raises(UserError, match="glimpse_shards --pretrained"):
        task.main([f"--data={shards}", f"--job_dir={tmp_path / 'job'}", "--preset=t5"])
    tiny_t5.write_model(tmp_path / "other", TEXTS[:6])
    t5_shards = write_model_shards(model_dir)
    for setting, message in [
        ("layers=5", "fixes this field"),
        (f"pretrained={tmp_path}/other", "different vocabularies"),
        ("precision=mixed_float16", "overflows"),
    ]:
        with pytest.raises(UserError, match=message):
            fine_tune(t5_shards, 1, setting)
    with pytest.raises(UserError, match="use --preset t5"):
        factories.train(t5_shards, tmp_path / "job", 1, "pretrained=auto")


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("spiece.model", None, "has no spiece.model"),
        ("model.safetensors", None, "has no model.safetensors"),
        ("spiece.model", b"version https://git-lfs.github.com/spec/v1\n", "not a SentencePiece model"),
        (
            "spiece.model",
            vocabulary_training.train_vocabulary(TEXTS, "subword", 400).sentencepiece_model,
            "does not begin with <pad>",
        ),
        ("model.safetensors", b"version https://git-lfs.github.com/spec/v1\n", "is corrupt"),
        ("config.json", {"model_type": "bart"}, "the architecture 'bart'"),
        ("config.json", {"feed_forward_proj": "gated-silu"}, "does not describe a T5"),
        ("config.json", {"relative_attention_num_buckets": 999}, "does not describe a T5"),
        ("config.json", {"d_ff": 32}, "does not match its config.json"),
        ("config.json", {"num_layers": 3}, "does not match its config.json"),
    ],
    ids=itertools.count(),
)
def test_the_error_names_an_invalid_model_file(name, change, message, model_dir):
    if isinstance(change, dict):
        change = json.dumps(json.loads((model_dir / name).read_text()) | change).encode()
    (model_dir / name).unlink()
    if change is not None:
        (model_dir / name).write_bytes(change)
    with pytest.raises(UserError, match=message):
        load_pretrained_network(model_dir)


def test_a_model_alias_resolves_from_the_hub_cache_and_unknown_names_raise_errors(model_dir, tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    cache_dir = tmp_path / "models--google--flan-t5-small"
    shutil.copytree(model_dir, cache_dir / "snapshots" / ("a" * 40))
    (cache_dir / "refs").mkdir()
    (cache_dir / "refs/main").write_text("a" * 40)

    assert load_vocabulary("flan-t5-small") == replace(
        load_vocabulary(str(model_dir)), pretrained="google/flan-t5-small", revision="a" * 40
    )
    with pytest.raises(UserError, match=r"cannot download config\.json of google-t5/t5-small"):
        load_vocabulary("t5-small")
    with pytest.raises(UserError, match="neither a local directory nor"):
        load_vocabulary(str(tmp_path / "missing"))


@pytest.mark.integration
def test_a_moved_job_resumes_with_its_original_command(model_dir):
    shards, moved_job_dir = write_model_shards(model_dir), model_dir.parent / "elsewhere" / "job"
    shutil.move(fine_tune(shards, 1, f"pretrained={model_dir}"), moved_job_dir)
    task.main(
        [
            f"--data={shards}",
            f"--job_dir={moved_job_dir}",
            "--max_steps=2",
            "--sample_replies=0",
            "--set",
            f"pretrained={model_dir}",
        ]
    )
    assert Job.open(str(moved_job_dir)).progress.step == 2
