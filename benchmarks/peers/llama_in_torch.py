"""Runs in the peers' environment: decoders in the transformers library. It reads and writes files in DIRECTORY.

llama_in_torch.py logits DIRECTORY MODEL [ADAPTER]    the prompt ids, greedy replies and logits for request.json
llama_in_torch.py ids DIRECTORY TOKENIZER_JSON        the ids of texts.json, by the tokenizers library
llama_in_torch.py random DIRECTORY NAME MODEL         a model with random weights, and MODEL's tokenizer
"""

import json
import sys
from pathlib import Path

import numpy as np
import torch
from tokenizers import Tokenizer
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer, Qwen2Tokenizer

_LLAMA_3_ROPE = {"rope_type": "llama3", "rope_theta": 5e5, "factor": 8.0, "original_max_position_embeddings": 64}
_GRANITE_MULTIPLIERS = {"embedding_multiplier": 3.0, "attention_multiplier": 0.1, "residual_multiplier": 0.4}
_SIZE_FIELDS = ("hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads", "num_key_value_heads")
_TINY_SIZES = dict(zip(_SIZE_FIELDS, (64, 96, 5, 4, 2), strict=True)) | {"head_dim": 32}
# A name starts with its model type. The models are tiny, except for those that have a published model's sizes.
_RANDOM_CONFIGS = {
    "llama": {"rope_parameters": _LLAMA_3_ROPE | {"low_freq_factor": 1.0, "high_freq_factor": 4.0}},
    "qwen2": {"tie_word_embeddings": True, "head_dim": 16},
    "qwen3": {},
    "qwen2-0.5b": dict(zip(_SIZE_FIELDS, (896, 4864, 24, 14, 2), strict=True), head_dim=64, tie_word_embeddings=True),
    "qwen3-0.6b": dict(zip(_SIZE_FIELDS, (1024, 3072, 28, 16, 8), strict=True), head_dim=128, tie_word_embeddings=True),
    "smollm3": {},
    "granite": _GRANITE_MULTIPLIERS | {"logits_scaling": 2.0},
}


def write_logits(directory: Path, name: str, adapter: str | None = None) -> None:
    tokenizer = AutoTokenizer.from_pretrained(adapter or name)
    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    # Glimpse generates no special token except EOS, and has no ids for the embeddings' padding rows.
    suppressed_ids = {token_id for token_id, token in tokenizer.added_tokens_decoder.items() if token.special}
    suppressed_ids = suppressed_ids - {tokenizer.eos_token_id} | set(range(len(tokenizer), model.config.vocab_size))
    if adapter:
        from peft import PeftModel

        model = PeftModel.from_pretrained(model, adapter)
    request = json.loads((directory / "request.json").read_text())
    for index, messages in enumerate(request["conversations"]):
        inputs = tokenizer.apply_chat_template(
            messages, add_generation_prompt=True, enable_thinking=False, return_tensors="pt"
        )
        outputs = model.generate(
            **inputs,
            do_sample=False,
            use_cache=True,
            max_new_tokens=request["max_new_tokens"],
            eos_token_id=tokenizer.eos_token_id,
            suppress_tokens=sorted(suppressed_ids),
            output_logits=True,
            return_dict_in_generate=True,
        )
        prompt_ids = inputs["input_ids"][0]
        reply_ids = outputs.sequences[0, len(prompt_ids) :]
        np.savez(
            directory / f"{index}.npz",
            prompt_ids=prompt_ids.numpy(),
            reply_ids=reply_ids.numpy(),
            reply=tokenizer.decode(reply_ids, skip_special_tokens=True),
            logits=torch.cat(outputs.logits).numpy(),
        )


def write_token_ids(directory: Path, name: str) -> None:
    tokenizer = Tokenizer.from_file(name)
    tokenizer.encode_special_tokens = True  # as text
    encoded = tokenizer.encode_batch(json.loads((directory / "texts.json").read_text()), add_special_tokens=False)
    (directory / "ids.json").write_text(json.dumps([encoding.ids for encoding in encoded]))


def write_random_model(directory: Path, config_name: str, name: str) -> None:
    """The weights are sharded and in bfloat16. As in Qwen, the embeddings have more rows than there are tokens."""
    tokenizer = AutoTokenizer.from_pretrained(name)
    if config_name.startswith("qwen"):  # for Qwen's normalizer and pre-tokenizer
        tokenizer = Qwen2Tokenizer.from_pretrained(name)
    config = AutoConfig.for_model(
        config_name.partition("-")[0],
        **dict.fromkeys(["bos_token_id", "eos_token_id", "pad_token_id"], tokenizer.eos_token_id),
        vocab_size=len(tokenizer) + 64,
        **_TINY_SIZES | _RANDOM_CONFIGS[config_name],
    )
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(config)
    for parameter_name, parameter in model.named_parameters():  # Biases of 0 and norm scales of 1 would hide errors.
        parameter.normal_(mean=float("norm" in parameter_name), std=1.6 / config.hidden_size**0.5)
    model.to(torch.bfloat16).save_pretrained(directory, max_shard_size=model.num_parameters())
    tokenizer.save_pretrained(directory)


if __name__ == "__main__":
    with torch.no_grad():
        command = {"logits": write_logits, "ids": write_token_ids, "random": write_random_model}[sys.argv[1]]
        command(Path(sys.argv[2]), *sys.argv[3:])
