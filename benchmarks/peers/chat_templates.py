"""Runs in the peers' environment: chat templates in the transformers library.

chat_templates.py ids DIRECTORY MODEL        writes ids.json for the conversations and templates in input.json
chat_templates.py stand_in DIRECTORY NAME    saves SmolLM3's vocabulary with TRL's template NAME
"""

import importlib.metadata
import json
import sys
from pathlib import Path

from transformers import PreTrainedTokenizerFast, Qwen2Tokenizer


def write_token_ids(directory: Path, model_id: str) -> None:
    # AutoTokenizer would give SmolLM2 a GPT2Tokenizer, which omits the Digits step of its tokenizer.json.
    tokenizer = PreTrainedTokenizerFast.from_pretrained(model_id)
    conversations, templates = json.loads((directory / "input.json").read_text())
    options = {"add_generation_prompt": True, "enable_thinking": False, "return_dict": False}
    ids = {
        name: tokenizer.apply_chat_template(conversations, chat_template=template, **options)
        for name, template in templates.items()
    }
    (directory / "ids.json").write_text(json.dumps(ids))


def write_stand_in(directory: Path, name: str) -> None:
    tokenizer = PreTrainedTokenizerFast.from_pretrained("HuggingFaceTB/SmolLM3-3B", bos_token="<|begin_of_text|>")
    if is_qwen := name.startswith("qwen"):
        bpe = json.loads(tokenizer.backend_tokenizer.to_str())["model"]
        tokenizer = Qwen2Tokenizer(bpe["vocab"], [*map(tuple, bpe["merges"])], eos_token="<|im_end|>")
        tokenizer.add_tokens(["<|im_start|>"], special_tokens=True)
        tokenizer.add_tokens(["<think>", "</think>", "<tool_call>"])
    template_path = importlib.metadata.distribution("trl").locate_file(f"trl/chat_templates/{name}.jinja")
    tokenizer.chat_template = template_path.read_text()
    tokenizer.save_pretrained(directory)
    (directory / "config.json").write_text(json.dumps({"model_type": "qwen2" if is_qwen else "llama"}))


if __name__ == "__main__":
    {"ids": write_token_ids, "stand_in": write_stand_in}[sys.argv[1]](Path(sys.argv[2]), sys.argv[3])
