"""Tests the exports for transformers, PEFT and llama.cpp. `benchmarks.llama` loads them with those libraries."""

import json
import os

import gguf
import numpy as np
import pytest
import sentencepiece
from safetensors.numpy import load_file, save_file

from schemas.formats.job import ParentJob
from schemas.formats.trainer_state import TrainerState
from schemas.support import storage
from schemas.support.errors import UserError
from schemas.text.hub import ModelRepository
from schemas.text.vocabulary import ChatDelimiters
from tests import tiny_llama, tiny_t5
from tests.helpers import limit_file_size
from tests.trainer import model_types
from tests.trainer.test_pretrained import TEXTS, write_model_shards
from trainer.exporting import gguf as gguf_export
from trainer.exporting import huggingface, ollama, peft
from trainer.exporting.exportable_model import ExportableModel
from trainer.exporting.settings import ExportSettings
from trainer.jobs.checkpoints import WEIGHTS
from trainer.jobs.job import Job
from trainer.jobs.pretrained_model import PretrainedModel
from trainer.jobs.shards import Shards
from trainer.models import lora, pretrained
from trainer.models.builder import build_network


def load_exportable_model(source):
    network, step = source.load_network("latest")
    return ExportableModel(source, network, source.build_export_metadata(step, 1, {"max_tokens": 9}))


def open_pretrained_model(directory):
    return load_exportable_model(PretrainedModel.open(ModelRepository(str(directory))))


def create_lora_job(base_directory, targets, **origin):
    """Returns a job whose only checkpoint has random adapters with a scale of 3."""
    base_model = PretrainedModel.open(ModelRepository(str(base_directory)))
    config = base_model.config.with_training(lora_rank=2, lora_alpha=6.0, lora_targets=targets)
    shards = Shards.open(str(write_model_shards(base_directory, glimpse_length=0)))
    job = Job.create(str(base_directory.parent / "job"), base_model.preset, config, shards, **origin)
    network, rng = build_network(config, job.vocabulary.size), np.random.default_rng(0)
    pretrained.load_weights(base_model.repository, network, job.vocabulary)
    for layer in lora.list_lora_layers(network):
        if layer.rank:
            layer.lora_kernel_b.assign(rng.normal(size=layer.lora_kernel_b.shape) * (layer.output_scales > 0))
    job.checkpoints.save(TrainerState(step=1, lora_scale=3.0), {WEIGHTS: network.weights})
    return job


def read_gguf(path):
    """Returns the metadata, and the tensors in float32 with their stored types."""
    reader = gguf.GGUFReader(path)
    return (
        {name: field.contents() for name, field in reader.fields.items()},
        {tensor.name: gguf.dequantize(tensor.data, tensor.tensor_type) for tensor in reader.tensors},
        {tensor.name: tensor.tensor_type.name for tensor in reader.tensors},
    )


@pytest.mark.parametrize("model_type", ["qwen2", "qwen3", "granitemoehybrid"])
def test_an_untuned_model_exports_its_own_tensors(model_type, tmp_path):
    expected = model_types.write_model(tmp_path / "base", model_type)
    huggingface.export_model(str(tmp_path / "export"), open_pretrained_model(tmp_path / "base"), "float32")
    np.testing.assert_equal(load_file(tmp_path / "export/model.safetensors"), expected)
    assert len({os.stat(path).st_mode for path in (tmp_path / "export").iterdir()}) == 1


def test_a_large_bfloat16_export_is_sharded_and_corrects_tie_word_embeddings(tmp_path, monkeypatch):
    monkeypatch.setattr(huggingface, "_SHARD_BYTES", 12_000)
    weights = model_types.write_model(tmp_path / "base", "llama")
    weights["lm_head.weight"] = -weights["model.embed_tokens.weight"]
    save_file(weights, tmp_path / "base/model.safetensors")
    huggingface.export_model(str(output := tmp_path / "export"), open_pretrained_model(tmp_path / "base"), "bfloat16")

    weight_map = json.loads((output / "model.safetensors.index.json").read_text())["weight_map"]
    assert len(set(weight_map.values())) == 3
    actual = {name: load_file(output / file_name)[name] for name, file_name in weight_map.items()}
    assert {name: tensor.tobytes() for name, tensor in actual.items()} == {
        name: tensor.astype("bfloat16").tobytes() for name, tensor in weights.items()
    }
    config = json.loads((output / "config.json").read_text())
    assert (config["dtype"], config["tie_word_embeddings"]) == ("bfloat16", False)


def test_the_tokenizer_json_of_t5_has_the_pieces_of_its_sentencepiece_model(tmp_path):
    tiny_t5.write_model(tmp_path / "t5", TEXTS)
    tokenizer = open_pretrained_model(tmp_path / "t5").export_layout[0]["tokenizer.json"]
    processor = sentencepiece.SentencePieceProcessor(str(tmp_path / "t5/spiece.model"))
    assert [processor.piece_to_id(piece) for piece, _ in tokenizer["model"]["vocab"]] == list(range(len(processor)))
    assert tokenizer["normalizer"]["type"] == "Precompiled"
    assert [token["content"] for token in tokenizer["added_tokens"]] == ["<pad>", "</s>", "<unk>"]


@pytest.mark.parametrize(
    ("targets", "expected_targets"),
    [("q_proj,v_proj,output_linear", ["output_linear", "q_proj", "v_proj"]), ("up_proj", ["input_linear"])],
)
def test_a_peft_adapter_adds_up_to_the_merged_weights(targets, expected_targets, tmp_path):
    weights = model_types.write_model(tmp_path / "base", "granitemoehybrid")
    model = load_exportable_model(create_lora_job(tmp_path / "base", targets))
    peft.export_model(str(tmp_path / "adapter"), model, "float32")
    huggingface.export_model(str(tmp_path / "merged"), model, "float32")

    config = json.loads((tmp_path / "adapter/adapter_config.json").read_text())
    assert (config["target_modules"], config["base_model_name_or_path"]) == (expected_targets, None)
    adapter = load_file(tmp_path / "adapter/adapter_model.safetensors")
    for name, merged_weight in load_file(tmp_path / "merged/model.safetensors").items():
        module = name.removesuffix(".weight")
        if module.endswith(tuple(expected_targets)):
            matrix_a, matrix_b = (adapter.pop(f"base_model.model.{module}.lora_{letter}.weight") for letter in "AB")
            weights[name] += config["lora_alpha"] / config["r"] * matrix_b @ matrix_a
        np.testing.assert_allclose(weights[name], merged_weight, atol=1e-5)
    assert not adapter


def test_peft_needs_an_adapter_of_the_pretrained_weights(tmp_path):
    model_types.write_model(tmp_path / "base", "llama")
    with pytest.raises(UserError, match="has no adapter"):
        peft.export_model(str(tmp_path / "adapter"), open_pretrained_model(tmp_path / "base"), "float32")
    job = create_lora_job(tmp_path / "base", "")
    child_job = Job.create(
        job.directory, job.preset, job.config, Shards.open(job.data_dir), init_from=ParentJob("first", 1, job.metadata)
    )
    with pytest.raises(UserError, match="applies to the weights of the job first"):
        peft.export_model(str(tmp_path / "adapter"), load_exportable_model(child_job), "float32")


def test_a_granite_gguf_has_interleaved_heads_a_split_mlp_and_its_multipliers(tmp_path):
    weights = model_types.write_model(tmp_path / "base", "granitemoehybrid")
    path = gguf_export.export_model(str(tmp_path / "export"), open_pretrained_model(tmp_path / "base"), "float32")
    assert sorted(os.listdir(tmp_path / "export")) == ["Modelfile", "README.md", "model.gguf"]
    fields, tensors, _ = read_gguf(path)

    expected_rows = [0, 4, 1, 5, 2, 6, 3, 7, 8, 12, 9, 13, 10, 14, 11, 15]  # two heads of dimension 8
    prefix = "model.layers.1"
    np.testing.assert_equal(tensors["blk.1.attn_k.weight"], weights[f"{prefix}.self_attn.k_proj.weight"][expected_rows])
    np.testing.assert_equal(tensors["blk.1.attn_v.weight"], weights[f"{prefix}.self_attn.v_proj.weight"])
    np.testing.assert_equal(tensors["blk.1.ffn_up.weight"], weights[f"{prefix}.shared_mlp.input_linear.weight"][24:])
    scale_names = ["embedding_scale", "attention.scale", "residual_scale", "logit_scale"]
    assert [fields[f"granite.{name}"] for name in scale_names] == pytest.approx([3, 0.2, 0.4, 2])

    tokens = fields["tokenizer.ggml.tokens"]
    assert tokens == list(json.loads((tmp_path / "base/tokenizer.json").read_text())["model"]["vocab"])
    assert tokens[fields["tokenizer.ggml.eos_token_id"]] == "<|im_end|>"
    assert fields["tokenizer.ggml.token_type"][2:4] == [gguf.TokenType.CONTROL, gguf.TokenType.NORMAL]
    assert (fields["tokenizer.ggml.pre"], fields["tokenizer.ggml.add_bos_token"]) == ("smollm", False)
    assert "<|im_start|>" in fields["tokenizer.chat_template"]


def test_an_8_bit_gguf_quantizes_the_matrices_whose_rows_fill_blocks(tmp_path):
    weights = model_types.write_model(tmp_path / "base", "qwen3")
    model, path = open_pretrained_model(tmp_path / "base"), str(tmp_path / "export/small.gguf")
    with limit_file_size(5000), pytest.raises(OSError, match=r"File too large|written"):
        gguf_export.export_model(path, model, "q8_0")
    assert gguf_export.export_model(path, model, "q8_0") == path
    assert os.listdir(tmp_path / "export") == ["small.gguf"]
    with pytest.raises(UserError, match="already exists"):
        gguf_export.export_model(path, model, "q8_0")

    _, tensors, types = read_gguf(path)
    # attn_output has 32 columns, and attn_q has 16.
    expected_types = {"attn_output.weight": "Q8_0", "attn_q.weight": "F16", "attn_q_norm.weight": "F32"}
    assert {name: types[f"blk.0.{name}"] for name in expected_types} == expected_types
    for name, hf_name in {"attn_output": "o_proj", "attn_q": "q_proj"}.items():
        expected = weights[f"model.layers.0.self_attn.{hf_name}.weight"]
        np.testing.assert_allclose(tensors[f"blk.0.{name}.weight"], expected, atol=0.005)


def test_a_gguf_directory_can_be_in_an_object_store_and_is_not_overwritten(tmp_path):
    model_types.write_model(tmp_path / "base", "qwen3")
    model, output_directory = open_pretrained_model(tmp_path / "base"), f"ram://{tmp_path.name}/export"
    assert storage.read_bytes(gguf_export.export_model(output_directory, model, "bfloat16")).startswith(b"GGUF")
    storage.delete_files([f"{output_directory}/Modelfile"])
    with pytest.raises(UserError, match="already exists"):
        gguf_export.export_model(output_directory, model, "float16")


def test_gguf_rejects_what_llama_cpp_cannot_represent(tmp_path):
    model_types.write_model(tmp_path / "smollm3", "smollm3")
    model_types.write_model(tmp_path / "qwen2", "qwen2")
    tiny_llama.update_json(tmp_path / "qwen2/config.json", rope_scaling=tiny_llama.ROPE_SCALING)
    tiny_t5.write_model(tmp_path / "t5", TEXTS)
    for name, message in {"smollm3": "no_rope_layers", "qwen2": "RoPE scaling", "t5": "decoder-only"}.items():
        with pytest.raises(UserError, match=message):
            gguf_export.export_model(str(tmp_path / "export"), open_pretrained_model(tmp_path / name), "float16")


def test_the_modelfile_quotes_the_delimiters_and_the_system_prompt():
    delimiters = ChatDelimiters("<s>", system=("S:", "\n"), user=("U:", ""), assistant=("A:", "</s>"))
    assert ollama.build_modelfile("model.gguf", delimiters, 'Say "{{".').splitlines()[:2] == [
        "FROM ./model.gguf",
        r'TEMPLATE """{{ "<s>" }}{{ if .System }}{{ "S:" }}{{ .System }}{{ "\n" }}{{ else }}{{ "S:Say \"{{\".\n" }}'
        '{{ end }}{{ range .Messages }}{{ if eq .Role "user" }}{{ "U:" }}{{ .Content }}'
        '{{ else if eq .Role "assistant" }}{{ "A:" }}{{ .Content }}{{ "</s>" }}{{ end }}{{ end }}{{ "A:" }}"""',
    ]


def test_a_format_rejects_the_dtypes_of_other_formats():
    assert ExportSettings.resolve("gguf", "q8_0", None).dtype == "q8_0"
    with pytest.raises(UserError, match="--format huggingface has no --dtype q8_0; choose from float32, bfloat16"):
        ExportSettings.resolve("huggingface", "q8_0", None)
