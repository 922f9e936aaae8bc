"""Runs in the peers' environment: updates a model of the transformers library, as its Trainer does.

training_in_torch.py MODEL PRECISION    reads a batch of JSON from each line, and prints its mean loss and its seconds
"""

import json
import sys
import time
from collections.abc import Callable

import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForSeq2SeqLM, PretrainedConfig, PreTrainedModel


def get_model_class(config: PretrainedConfig) -> type:
    return AutoModelForSeq2SeqLM if config.is_encoder_decoder else AutoModelForCausalLM


def make_train_step(model: PreTrainedModel, precision: str, compiled: bool = False) -> Callable[[dict], torch.Tensor]:
    """The update takes the model's inputs as lists or arrays, and returns the loss. Like ours, it has no dropout."""
    if model.device.type == "cuda":
        torch.set_float32_matmul_precision("high")  # TF32, which is XLA's default too
    optimizer = torch.optim.AdamW(model.eval().parameters(), lr=1e-5, weight_decay=0, fused=True)
    forward = torch.compile(model) if compiled else model

    def update(batch: dict) -> torch.Tensor:
        inputs = {name: torch.as_tensor(ids, device=model.device).long() for name, ids in batch.items()}
        with torch.autocast(model.device.type, torch.bfloat16, enabled=precision == "mixed_bfloat16"):
            loss = forward(**inputs, use_cache=False).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        return loss.detach()

    return update


if __name__ == "__main__":
    name, precision = sys.argv[1:]
    update = make_train_step(
        get_model_class(AutoConfig.from_pretrained(name)).from_pretrained(name, dtype=torch.float32), precision
    )
    for line in sys.stdin:
        batch, start = json.loads(line), time.perf_counter()
        print(float(update(batch)), time.perf_counter() - start, flush=True)
