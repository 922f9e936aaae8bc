"""The stopping criteria of a run, and the choice of the loss that ranks its checkpoints."""

import enum
import math
from dataclasses import dataclass
from typing import NamedTuple

from schemas.formats.manifest import MIN_VALIDATION_PAIRS, Manifest
from schemas.formats.trainer_state import Monitor, TrainerState
from schemas.support.errors import UserError
from trainer.config import Config, TrainingConfig
from trainer.training.settings import TrainingArguments

# In nats per response, so a response has a probability of about 95%. A target per token would accept a long response
# whose first token is wrong.
TARGET_RESPONSE_LOSS = 0.05
# The training loss falls slowly forever, and a prompt with several responses keeps it above the target.
_MIN_TRAINING_LOSS_DECREASE = 0.01


class _Defaults(NamedTuple):
    max_table_pairs: int  # the largest table for which monitor=auto selects the training loss
    max_fit_epochs: int  # with monitor=training_loss, the cap is the larger of this and `max_fit_steps`
    max_fit_steps: int
    min_validation_steps: int  # Otherwise a small corpus could stop early during the warmup.


_SCRATCH_DEFAULTS = _Defaults(max_table_pairs=10_000, max_fit_epochs=100, max_fit_steps=3000, min_validation_steps=50)
_PRETRAINED_DEFAULTS = _Defaults(max_table_pairs=5000, max_fit_epochs=10, max_fit_steps=500, min_validation_steps=10)
_UNMONITORED_EPOCHS = 20
_UNMONITORED_PRETRAINED_EPOCHS = 3


class StopReason(enum.Enum):
    STEPS = "the step limit is reached"
    MINUTES = "the time limit is reached"
    TARGET_LOSS = "the model has learned the training pairs"
    EARLY_STOPPING = "early stopping, because the validation loss no longer improves"
    TRAINING_PLATEAU = "the training loss no longer improves"
    SIGNAL = "interrupted; the same command resumes from here"


def resolve_monitor(config: Config, manifest: Manifest, validation_pair_count: int) -> Monitor:
    """Resolves "auto". The user of a small table expects its responses, which held-out rows do not measure."""
    monitor = config.training.monitor
    if monitor == "validation_loss" and not validation_pair_count:
        raise UserError("monitor=validation_loss needs validation pairs, but the shards have none: omit it")
    if monitor != "auto":
        return monitor
    is_table = {summary.source for summary in manifest.inputs} == {"table"}
    is_small = manifest.counts["train"].pairs <= _get_defaults(config.training).max_table_pairs
    if is_table and is_small and not config.task.prompt_free:
        return "training_loss"
    return "validation_loss" if validation_pair_count >= MIN_VALIDATION_PAIRS else "none"


@dataclass(frozen=True)
class StoppingCriteria:
    """Depends only on the settings and on the checkpointed state, so all workers and restarts agree."""

    settings: TrainingConfig
    arguments: TrainingArguments
    monitor: Monitor
    steps_per_epoch: int
    has_validation_pairs: bool
    labels_per_response: float = 1.0  # the mean over the evaluated training pairs

    @property
    def validation_steps(self) -> int:
        defaults = _get_defaults(self.settings) if self.monitor == "training_loss" else _SCRATCH_DEFAULTS
        interval = min(self.settings.validation_steps, max(self.steps_per_epoch, defaults.min_validation_steps))
        return interval or self.steps_per_epoch

    @property
    def last_step(self) -> int | None:
        if self._requested_last_step or self.arguments.max_minutes:
            return self._requested_last_step
        if self.monitor == "training_loss":
            defaults = _get_defaults(self.settings)
            return max(defaults.max_fit_epochs * self.steps_per_epoch, defaults.max_fit_steps)
        if self.monitor == "none" and self.settings.pretrained:
            return _UNMONITORED_PRETRAINED_EPOCHS * self.steps_per_epoch
        return None if self.can_stop_early else _UNMONITORED_EPOCHS * self.steps_per_epoch

    @property
    def can_stop_early(self) -> bool:
        """A model does not overfit the training loss, so that loss never shortens a run of a requested length."""
        if self.monitor == "training_loss":
            return not self._requested_last_step
        return self.monitor == "validation_loss" and self.has_validation_pairs

    @property
    def decay_steps(self) -> int:
        """`settings.decay_steps`, with 0 resolved to the last step."""
        steps = self.settings.decay_steps or self.last_step
        if self.settings.decays_to_zero and not steps:
            raise UserError(
                f"decay={self.settings.decay} needs the run's length: pass --epochs, --max_steps or --set decay_steps=N"
            )
        return steps or 0

    def get_stop_reason(self, state: TrainerState, is_signaled: bool, is_timed_out: bool) -> StopReason | None:
        if is_signaled:
            return StopReason.SIGNAL
        results, monitors_training = state.monitored_results, self.monitor == "training_loss"
        if self.can_stop_early and monitors_training and results and results[-1].loss <= self._target_loss:
            return StopReason.TARGET_LOSS
        if self.last_step and state.step >= self.last_step:
            return StopReason.STEPS
        if is_timed_out:
            return StopReason.MINUTES
        if self.can_stop_early and self._count_results_since_improvement(state) >= self.settings.patience:
            return StopReason.TRAINING_PLATEAU if monitors_training else StopReason.EARLY_STOPPING
        return None

    def is_time_limit_reached(self, state: TrainerState) -> bool:
        return self.arguments.max_minutes is not None and state.seconds >= 60 * self.arguments.max_minutes

    def estimate_seconds_left(self, state: TrainerState, seconds_per_step: float | None) -> tuple[str, float] | None:
        """Returns ("about", "at most" or "at least", seconds), or None if the estimate needs `seconds_per_step`."""
        estimates = [60 * self.arguments.max_minutes - state.seconds] if self.arguments.max_minutes else []
        if self.last_step and seconds_per_step:
            estimates.append((self.last_step - state.step) * seconds_per_step)
        if estimates:
            is_upper_bound = self.can_stop_early or (self.last_step and not seconds_per_step)
            return "at most" if is_upper_bound else "about", max(min(estimates), 0)
        if not seconds_per_step:
            return None
        validation_count = self.settings.patience - self._count_results_since_improvement(state)
        step_count = validation_count * self.validation_steps - state.step % self.validation_steps
        return "at least", max(step_count, 0) * seconds_per_step

    def describe(self) -> str:
        conditions = []
        if self.can_stop_early and self.monitor == "training_loss":
            conditions.append(f"when the training loss is below {TARGET_RESPONSE_LOSS} per response")
        if self.can_stop_early:
            conditions.append(
                f"when the {self.monitor.replace('_', ' ')} has not improved in {self.settings.patience} evaluations, "
                f"which are {self.validation_steps:,} steps apart"
            )
        if self.last_step:
            conditions.append(f"at step {self.last_step:,} (epoch {round(self.last_step / self.steps_per_epoch, 2):g})")
        if self.arguments.max_minutes:
            conditions.append(f"after {self.arguments.max_minutes:g} minutes")
        return f"The run ends {', or '.join(conditions)}"

    def describe_monitor(self, validation_pair_count: int) -> str:
        is_automatic = self.settings.monitor == "auto"
        if self.monitor == "training_loss":
            reason = ", because the data is a small table" * is_automatic
            can_validate = validation_pair_count >= MIN_VALIDATION_PAIRS
            hint = "; to favor unseen prompts, start a job with --set monitor=validation_loss" * can_validate
            return f"The training loss selects the best checkpoint{reason}{hint}"
        if not validation_pair_count:
            return "The shards have no validation pairs, so nothing is validated; the latest checkpoint is the best"
        if self.monitor == "none":
            reason = f", because {validation_pair_count} validation pairs are too few to rank checkpoints"
            return f"The latest checkpoint is the best{reason * is_automatic}"
        return f"The loss on {validation_pair_count:,} validation pairs selects the best checkpoint"

    @property
    def _requested_last_step(self) -> int | None:
        # Rounded first, because 0.1 * 30 exceeds 3 in floating point.
        epoch_steps = self.arguments.epochs and math.ceil(round(self.arguments.epochs * self.steps_per_epoch, 6))
        decay_steps = self.settings.decay_steps if self.settings.decays_to_zero else None
        return min(
            (int(steps) for steps in (self.arguments.max_steps, epoch_steps, decay_steps) if steps), default=None
        )

    @property
    def _target_loss(self) -> float:
        """Per label."""
        return TARGET_RESPONSE_LOSS / self.labels_per_response

    def _count_results_since_improvement(self, state: TrainerState) -> int:
        factor = 1 - _MIN_TRAINING_LOSS_DECREASE if self.monitor == "training_loss" else 1
        best_loss, count = math.inf, 0
        for loss in (result.loss for result in state.monitored_results if result.on_schedule):
            best_loss, count = (loss, 0) if loss < factor * best_loss else (best_loss, count + 1)
        return count


def _get_defaults(settings: TrainingConfig) -> _Defaults:
    return _PRETRAINED_DEFAULTS if settings.pretrained else _SCRATCH_DEFAULTS
