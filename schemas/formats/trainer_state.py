"""The schema of `progress.json`: the state, other than tensors, that is needed to resume from a checkpoint."""

import math
from typing import Literal, Self

import msgspec

from schemas.formats import versioned
from schemas.support import storage

FILE_NAME = "progress.json"
FORMAT_VERSION = 3

# The loss that ranks checkpoints. With "none", the latest checkpoint is the best.
Monitor = Literal["validation_loss", "training_loss", "none"]


class DataPosition(msgspec.Struct, frozen=True):
    """One worker's position in its training data. See `trainer.training.input`."""

    window: int = 0  # the index of the shuffle window
    batch: int = 0  # the number of batches consumed from the window
    file: int = 0  # the index, counted over all epochs, of the worker's file in which the window starts
    record: int = 0  # the index of the window's first record within that file


class ValidationResult(msgspec.Struct, frozen=True):
    step: int
    seconds: float
    loss: float  # nats per label
    bits_per_character: float
    on_schedule: bool  # False at step 0, or if a step or time limit triggered it; early stopping ignores those

    @property
    def perplexity(self) -> float:
        return compute_perplexity(self.loss)


class TrainerState(msgspec.Struct, kw_only=True):
    """The defaults give the behavior of format 1, which format 2 jobs also use."""

    format_version: int = FORMAT_VERSION
    step: int = 0
    seconds: float = 0.0
    loss_scale: float = 1.0
    positions: list[DataPosition] = []  # indexed by worker rank
    validations: list[ValidationResult] = []
    monitor: Monitor = "validation_loss"
    training_evaluations: list[ValidationResult] = []  # on training pairs, if `monitor` is "training_loss"
    lora_scale: float = 1.0  # the factor of A @ B when the adapters are merged
    has_frozen_checkpoint: bool = False  # whether LoRA's base weights have been committed to their own files

    @classmethod
    def read(cls, directory: str) -> Self:
        """Reads the state from a checkpoint directory. Before the first checkpoint, `step` is 0."""
        if not storage.exists(path := storage.join(directory, FILE_NAME)):
            return cls()
        return versioned.decode_json(storage.read_bytes(path), cls, path, FORMAT_VERSION, "restore it from a backup")

    @property
    def monitored_results(self) -> list[ValidationResult]:
        """The results that rank checkpoints. Step 0 has no checkpoint, so it is excluded."""
        results = {"validation_loss": self.validations, "training_loss": self.training_evaluations, "none": []}
        return [result for result in results[self.monitor] if result.step]

    @property
    def best(self) -> ValidationResult | None:
        """The validation result of the best checkpoint."""
        return self.get_validation(self.get_checkpoint_step("best"))

    def get_validation(self, step: int) -> ValidationResult | None:
        return next((validation for validation in self.validations if validation.step == step), None)

    def get_checkpoint_step(self, checkpoint: str) -> int:
        """`checkpoint` is "best" or "latest". Without monitored results, both give the latest step."""
        results = self.monitored_results if checkpoint == "best" else []
        return min(results, key=lambda result: result.loss).step if results else self.step


def compute_perplexity(loss: float) -> float:
    return math.exp(min(loss, 88))  # A larger exponent overflows TensorBoard's float32.
