"""Runs in the peers' environment: sft_in_trl.py DIRECTORY trains for one epoch with TRL's SFTTrainer.

It reads DIRECTORY/task.json, which `benchmarks.conversations` writes, and writes DIRECTORY/report.json.
"""

import json
import sys
import time
from pathlib import Path

import torch
from datasets import Dataset
from peft import LoraConfig
from transformers import TrainerCallback
from trl import SFTConfig, SFTTrainer

_IGNORED_LABEL = -100


class StepTimer(TrainerCallback):
    def __init__(self) -> None:
        self.steps: list[dict[str, float]] = []

    def on_step_begin(self, *_: object, **__: object) -> None:
        self.steps.append({"start": time.time(), "label_count": 0})

    def on_step_end(self, *_: object, **__: object) -> None:
        self.steps[-1]["end"] = time.time()

    def count_labels(self, module: torch.nn.Module, arguments: tuple, inputs: dict) -> None:
        self.steps[-1]["label_count"] += int((inputs["labels"] != _IGNORED_LABEL).sum())


@torch.inference_mode()
def compute_mean_loss(model: torch.nn.Module, examples: list[dict[str, list[int]]]) -> float:
    losses = []
    for example in examples:
        label_count = sum(example["assistant_masks"])
        token_ids = torch.tensor(example["input_ids"])
        logits = model(token_ids[None, :-1], logits_to_keep=label_count).logits[0].float()
        losses.append(torch.nn.functional.cross_entropy(logits, token_ids[-label_count:], reduction="none"))
    return float(torch.cat(losses).mean())


def main() -> None:
    directory = Path(sys.argv[1])
    task, timer = json.loads((directory / "task.json").read_text()), StepTimer()
    config = SFTConfig(
        directory / "output",
        num_train_epochs=1,
        use_cpu=True,
        gradient_checkpointing=False,
        train_sampling_strategy="group_by_length",
        optim="adamw_torch_fused",
        lr_scheduler_type="constant_with_warmup",
        max_length=None,
        save_strategy="no",
        report_to="none",
        model_init_kwargs={"dtype": torch.float32},
        **task["arguments"],
    )
    rank = task["lora_rank"]
    trainer = SFTTrainer(
        task["model"],
        config,
        train_dataset=Dataset.from_list(task["train"]),
        peft_config=LoraConfig(r=rank, lora_alpha=rank, target_modules="all-linear") if rank else None,
        callbacks=[timer],
    )
    with trainer.model.register_forward_pre_hook(timer.count_labels, with_kwargs=True):
        trainer.train()
    report = {"steps": timer.steps, "validation_loss": compute_mean_loss(trainer.model.eval(), task["validation"])}
    (directory / "report.json").write_text(json.dumps(report))


if __name__ == "__main__":
    main()
