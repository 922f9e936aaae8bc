"""The options for loading a model from a job directory, other than the generation settings."""

import argparse
import dataclasses
from typing import Literal

from schemas.support.settings import add_flags, setting
from schemas.text.hub import MODEL_ALIASES
from trainer.decoding.settings import GenerationConfig

MODEL_HELP = f"a job, an export, or a pretrained model: a directory, a Hub id, or one of {', '.join(MODEL_ALIASES)}"


@dataclasses.dataclass(frozen=True)
class LoadOptions:
    checkpoint: Literal["best", "latest"] = setting("best", "the checkpoint to load")
    baseline: str | None = setting(None, "a model trained without glimpses, for the method backoff", metavar="JOB_DIR")
    marginal: str | None = setting(
        None, "a model trained with prompt_free=true, for the method rerank", metavar="JOB_DIR"
    )
    random_prompts: str | None = setting(
        None, "random prompts for segment sampling, one per line (default: 200 English prompts)", metavar="FILE"
    )

    @property
    def auxiliary_job_dirs(self) -> dict[str, str]:
        """The job directories of the auxiliary models, keyed by `SamplerSpec.auxiliary_model`."""
        return {role: job_dir for role in ("baseline", "marginal") if (job_dir := getattr(self, role))}


def add_model_flags(parser: argparse.ArgumentParser) -> None:
    add_flags(parser, LoadOptions, "model loading")
    add_flags(parser, GenerationConfig, "decoding")
