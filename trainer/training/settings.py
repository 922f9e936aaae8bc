"""The arguments of `trainer.task`. Unlike the config, they are not stored with the job."""

import dataclasses
from typing import Literal

from schemas.support.errors import UserError
from schemas.support.settings import setting
from trainer import presets

CONFIG_FIELDS = dict.fromkeys(name for preset in presets.PRESETS.values() for name in preset.get_field_names())


class TrainingInterrupted(KeyboardInterrupt):
    """SIGTERM or Ctrl-C stopped the run, after it wrote a checkpoint."""


class WorkerLostError(UserError):
    """The connection to a worker or to storage was lost. A retry may succeed."""


@dataclasses.dataclass(frozen=True)
class TrainingArguments:
    config: str | None = setting(
        None, "a TOML file of these flags and of the fields of --set; flags override it", metavar="FILE"
    )
    preset: str | None = setting(
        None,
        f"one of {', '.join(presets.PRESETS)} (default: the config of --job_dir or of --init_from, "
        f"or else llama or t5 for shards of a pretrained model, and {presets.DEFAULT_PRESET} for others)",
        metavar="NAME",
    )
    set: tuple[str, ...] = setting(
        (),
        "override hyperparameters, such as gradient accumulation (accumulation_steps), micro-batch size "
        f"(tokens_at_once), early stopping (patience) and LoRA (lora_rank); the fields are {', '.join(CONFIG_FIELDS)}",
        metavar="FIELD=VALUE",
    )
    epochs: float | None = setting(None, "stop after this many epochs, such as 3 or 0.5", minimum=1e-6)
    max_steps: int | None = setting(None, "stop at this step", minimum=1)
    max_minutes: float | None = setting(
        None, "stop after this many minutes of training, over all restarts", minimum=1e-3, metavar="M"
    )
    checkpoint_steps: int = setting(500, "steps between checkpoints", minimum=1)
    init_from: str | None = setting(None, "start from another job's architecture and best weights", metavar="JOB_DIR")
    device: Literal["auto", "cpu"] = setting("auto", "auto uses all available GPUs")
    skip_gradient_check: bool = setting(False, "do not compare a GPU's loss and gradient with the CPU's first")
    sample_replies: int = setting(
        4, "replies to log in TensorBoard at each validation; 0 for none", minimum=0, maximum=100
    )
    random_prompts: str | None = setting(None, "the prompt pool for the final export on Vertex AI", metavar="FILE")
