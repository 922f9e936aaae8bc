"""Exports a decoder as one GGUF file, with its tokenizer and chat template, for llama.cpp and Ollama."""

import copy
import math
import posixpath
from collections.abc import Iterator
from functools import partial

import gguf
import numpy as np

from schemas.formats.export import CARD_FILE
from schemas.support import storage
from schemas.support.errors import UserError
from schemas.text import pretokenizers
from schemas.text.special_tokens import EOS_ID
from schemas.text.tokenizer_files import TokenizerJson
from trainer.exporting import ollama
from trainer.exporting.exportable_model import TEMPERATURE, TOP_P, ExportableModel
from trainer.exporting.output import FileContent, publish_file, publish_files
from trainer.jobs.source import MAX_CONTEXT_LENGTH
from trainer.models import convert_llama
from trainer.models.llama import Llama, LlamaConfig

_GGUF_FILE = "model.gguf"
_OLLAMA_FILE = "Modelfile"
_TYPES = {
    "float32": (gguf.GGMLQuantizationType.F32, gguf.LlamaFileType.ALL_F32),
    "float16": (gguf.GGMLQuantizationType.F16, gguf.LlamaFileType.MOSTLY_F16),
    "bfloat16": (gguf.GGMLQuantizationType.BF16, gguf.LlamaFileType.MOSTLY_BF16),
    "q8_0": (gguf.GGMLQuantizationType.Q8_0, gguf.LlamaFileType.MOSTLY_Q8_0),
}
# For these, llama.cpp's RoPE rotates adjacent elements. For the others it pairs the two halves, as transformers does.
_INTERLEAVED_ARCHITECTURES = ("llama", "smollm3", "granite")
_ROPE_FACTOR_ARCHITECTURES = ("llama", "granite")  # those that read the tensor rope_freqs


def export_model(output: str, model: ExportableModel, dtype: str) -> str:
    """Returns the path of the GGUF file. An `output` without that suffix is a directory, which also has a Modelfile."""
    architecture, bpe = model.spec.gguf_architecture, model.source.vocabulary.byte_level
    if not (architecture and bpe and isinstance(model.network, Llama)):
        raise UserError(
            f"--format gguf needs a decoder-only model, unlike {model.source.name}: use --format huggingface"
        )
    _check_is_representable(model.network.config, architecture, model.source.name)
    is_single_file = output.lower().endswith(".gguf")
    if storage.exists(path := output if is_single_file else storage.join(output, _GGUF_FILE)):
        raise UserError(f"{path} already exists: delete it, or use another --output")
    write_file = partial(_write_file, model, model.network, architecture, dtype)
    if is_single_file:
        publish_file(path, write_file)
        return path
    modelfile = ollama.build_modelfile(_GGUF_FILE, bpe.delimiters, model.source.preprocessing_config.system)
    files: dict[str, FileContent] = {
        _GGUF_FILE: write_file,
        CARD_FILE: model.render_card("gguf").encode(),
        _OLLAMA_FILE: modelfile.encode(),
    }
    publish_files(output, files, success_file=_OLLAMA_FILE)
    return path


def _check_is_representable(config: LlamaConfig, architecture: str, model_name: str) -> None:
    all_layers = tuple(range(config.layers))
    supported_nope_layers = {"smollm3": [all_layers[3::4]], "granite": [(), all_layers]}
    if config.nope_layers not in supported_nope_layers.get(architecture, [()]):
        feature = "no_rope_layers"
    elif config.rotary_stretch != 1 and architecture not in _ROPE_FACTOR_ARCHITECTURES:
        feature = "RoPE scaling"
    elif architecture == "qwen2" and config.heads * config.head_size != config.embedding_size:
        feature = "head_dim"
    else:
        return
    raise UserError(f"llama.cpp's {architecture} cannot represent the {feature} of {model_name}: use another --format")


def _write_file(model: ExportableModel, network: Llama, architecture: str, dtype: str, path: str) -> None:
    # Without the temporary file, the writer would hold every tensor in memory until the header is complete.
    writer = gguf.GGUFWriter(path, architecture, use_temp_file=True)
    tensor_type, file_type = _TYPES[dtype]
    writer.add_name(posixpath.basename(model.source.name))
    writer.add_description(model.render_card())  # It names the licences that apply.
    writer.add_file_type(file_type)
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    writer.add_sampling_temp(TEMPERATURE)
    writer.add_sampling_top_p(TOP_P)
    _add_hyperparameters(writer, model, network.config)
    _add_tokenizer(writer, model)
    for name, tensor in _convert_tensors(model, network, architecture):
        stored_type = _select_tensor_type(tensor, tensor_type)
        writer.add_tensor(name, np.ascontiguousarray(gguf.quantize(tensor, stored_type)), raw_dtype=stored_type)
    try:
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
    finally:
        writer.close()


def _add_hyperparameters(writer: gguf.GGUFWriter, model: ExportableModel, config: LlamaConfig) -> None:
    writer.add_context_length(model.source.vocabulary.context_length or MAX_CONTEXT_LENGTH)
    writer.add_embedding_length(config.embedding_size)
    writer.add_block_count(config.layers)
    writer.add_feed_forward_length(config.feed_forward_size)
    writer.add_head_count(config.heads)
    writer.add_head_count_kv(config.key_heads)
    writer.add_key_length(config.head_size)
    writer.add_value_length(config.head_size)
    writer.add_layer_norm_rms_eps(config.norm_epsilon)
    writer.add_rope_dimension_count(config.head_size)
    writer.add_rope_freq_base(config.rotary_base)
    if writer.arch == "granite":
        writer.add_embedding_scale(config.embedding_multiplier)
        writer.add_attention_scale(config.query_multiplier / math.sqrt(config.head_size))
        writer.add_residual_scale(config.residual_multiplier)
        writer.add_logit_scale(config.logits_divisor)
        writer.add_rope_scaling_finetuned(not config.nope_layers)  # For Granite, this key enables RoPE.


def _add_tokenizer(writer: gguf.GGUFWriter, model: ExportableModel) -> None:
    bpe = model.source.vocabulary.byte_level
    assert bpe
    tokenizer = TokenizerJson.read(model.base_repository)
    tokens = {token_id: (text, gguf.TokenType.NORMAL) for text, token_id in tokenizer.model.vocab.items()}
    special_tokens = model.source.vocabulary.get_special_token_ids()
    for token in tokenizer.added_tokens:
        token_type = gguf.TokenType.CONTROL if token.content in special_tokens else gguf.TokenType.USER_DEFINED
        tokens[token.id] = token.content, token_type
    texts, token_types = zip(*(tokens[token_id] for token_id in range(len(tokens))), strict=True)
    pretokenizer_name = pretokenizers.get_name(bpe.pretokenizer_patterns)
    if pretokenizer_name == "llama-bpe" and not bpe.ignore_merges:  # In llama.cpp, the name also implies this option.
        pretokenizer_name = "dbrx"
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(pretokenizer_name)
    writer.add_token_list(texts)
    writer.add_token_types(token_types)
    writer.add_token_merges(list(map(" ".join, tokenizer.model.get_merges())))
    # The template writes any BOS token itself. Without a BOS id, llama.cpp would assume GPT-2's, a regular token here.
    writer.add_add_bos_token(False)
    writer.add_bos_token_id(bpe.hf_token_ids[EOS_ID])
    writer.add_eos_token_id(bpe.hf_token_ids[EOS_ID])
    writer.add_chat_template(model.export_layout[0]["tokenizer_config.json"]["chat_template"])


def _convert_tensors(model: ExportableModel, network: Llama, architecture: str) -> Iterator[tuple[str, np.ndarray]]:
    """Yields the float32 tensors by their GGUF names. llama.cpp stores every decoder's MLP as Llama's."""
    config = network.config
    name_map = gguf.get_tensor_name_map(gguf.MODEL_ARCH[architecture.upper()], config.layers)
    for mapping in convert_llama.get_weight_mappings(network, model.source.vocabulary):
        for hf_name, tensor in mapping.to_hf_tensors(mapping.variable.value).items():
            if architecture in _INTERLEAVED_ARCHITECTURES and hf_name.endswith(("q_proj.weight", "k_proj.weight")):
                halves = tensor.reshape(-1, 2, config.head_size // 2, config.embedding_size)
                tensor = halves.swapaxes(1, 2).reshape(tensor.shape)
            name = name_map.get_name(hf_name, try_suffixes=(".weight", ".bias"))
            assert name, hf_name
            yield name, tensor
    if config.rotary_stretch != 1:
        unscaled_frequencies = copy.replace(config, rotary_stretch=1.0).compute_inverse_frequencies()
        yield "rope_freqs.weight", unscaled_frequencies / config.compute_inverse_frequencies()


def _select_tensor_type(tensor: np.ndarray, requested_type: gguf.GGMLQuantizationType) -> gguf.GGMLQuantizationType:
    """llama.cpp needs float32 for vectors, and whole quantization blocks in each row of a matrix."""
    if tensor.ndim == 1:
        return gguf.GGMLQuantizationType.F32
    block_size, _ = gguf.GGML_QUANT_SIZES[requested_type]
    return gguf.GGMLQuantizationType.F16 if tensor.shape[1] % block_size else requested_type
