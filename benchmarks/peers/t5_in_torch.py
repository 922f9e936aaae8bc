"""Runs in the peers' environment: t5_in_torch.py DIRECTORY MODEL [ADAPTER] writes the logits of DIRECTORY/inputs.npz.

It fails unless the model's tokenizer.json encodes DIRECTORY/sources.json as the input ids.
"""

import json
import sys
from pathlib import Path

import numpy as np
import torch
from tokenizers import Tokenizer
from transformers import AutoTokenizer, T5ForConditionalGeneration
from transformers.utils import cached_file


def write_logits(directory: Path, name: str, adapter: str | None = None) -> None:
    model = T5ForConditionalGeneration.from_pretrained(name, dtype=torch.float32)
    if adapter:
        from peft import PeftModel

        model = PeftModel.from_pretrained(model, adapter)
    inputs = {key: torch.from_numpy(ids).long() for key, ids in np.load(directory / "inputs.npz").items()}
    texts = json.loads((directory / "sources.json").read_text())
    expected_ids = [row[row != 0].tolist() for row in inputs["input_ids"]]
    tokenizer = Tokenizer.from_file(cached_file(adapter or name, "tokenizer.json"))
    assert [encoding.ids for encoding in tokenizer.encode_batch(texts)] == expected_ids
    assert AutoTokenizer.from_pretrained(adapter or name)(texts).input_ids == expected_ids
    np.save(directory / "logits.npy", model.eval()(**inputs, attention_mask=inputs["input_ids"] != 0).logits.numpy())


if __name__ == "__main__":
    with torch.no_grad():
        write_logits(Path(sys.argv[1]), *sys.argv[2:])
