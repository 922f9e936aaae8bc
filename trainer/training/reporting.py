"""Reports training metrics to TensorBoard and to the progress log."""

import collections
import textwrap
import time
from collections.abc import Mapping, Sequence

import tensorflow as tf

from schemas.formats.trainer_state import TrainerState, ValidationResult, compute_perplexity
from schemas.support.tensorflow_errors import convert_tensorflow_errors
from trainer.training.optimizers import Optimizer
from trainer.training.progress_log import ProgressLog, format_duration
from trainer.training.stopping import StoppingCriteria
from trainer.training.train_step import StepMetrics

SUMMARY_STEPS = 20


class Reporter:
    @convert_tensorflow_errors()
    def __init__(
        self,
        log_dir: str | None,
        log: ProgressLog,
        state: TrainerState,
        criteria: StoppingCriteria,
        optimizer: Optimizer,
    ) -> None:
        """Without `log_dir` no event file is written. The training loop updates `state`."""
        self._writer = tf.summary.create_file_writer(log_dir) if log_dir else tf.summary.create_noop_writer()
        self._log, self._state, self._criteria, self._optimizer = log, state, criteria, optimizer
        self._pending_metrics: list[StepMetrics] = []  # since the last summary
        self._pending_seconds = 0.0
        self._recent_steps = collections.deque[tuple[StepMetrics, float]](maxlen=SUMMARY_STEPS)  # with their seconds
        self._first_step_end: tuple[int, float] | None = None  # the step and the time; it includes tracing
        self._log.status = f"step {state.step}: {self._describe_progress(None)}"

    def log_steps(self, metrics: Sequence[StepMetrics], seconds: float) -> None:
        step, is_first = self._state.step, self._first_step_end is None
        first_step, first_time = self._first_step_end = self._first_step_end or (step, time.monotonic())
        self._pending_metrics += metrics
        self._pending_seconds += seconds
        if step % SUMMARY_STEPS == 0 or is_first:  # The first step traces the graph, so it is reported separately.
            self._write_summary()

        self._recent_steps.extend((step_metrics, seconds / len(metrics)) for step_metrics in metrics)
        recent_metrics, durations = zip(*self._recent_steps, strict=True)
        loss, label_count = _compute_mean_loss(recent_metrics)
        seconds_per_step = None if is_first else (time.monotonic() - first_time) / (step - first_step)
        self._log.status = (
            f"step {step}: loss {loss:.3f}, perplexity {compute_perplexity(loss):.1f}, "
            f"{label_count / sum(durations):,.0f} tokens/s; {self._describe_progress(seconds_per_step)}"
        )
        if is_first:
            self._log.write_line(self._log.status)
            self._recent_steps.clear()

    def log_validation(self, result: ValidationResult) -> None:
        scalars = {
            "loss": result.loss,
            "perplexity": result.perplexity,
            "bits_per_character": result.bits_per_character,
        }
        self._write_scalars(result.step, "validation", scalars)
        is_best = result.step and self._state.monitor == "validation_loss" and self._state.best is result
        self._log.write_line(
            f"step {result.step}: validation perplexity {result.perplexity:.1f}, "
            f"{result.bits_per_character:.3f} bits per character{' (best)' if is_best else ''}"
        )

    def log_training_evaluation(self, result: ValidationResult) -> None:
        response_loss = result.loss * self._criteria.labels_per_response
        self._write_scalars(result.step, "train", {"loss_per_response": response_loss})
        self._log.write_line(f"step {result.step}: training loss {response_loss:.3f} per response")

    def log_best_checkpoint(self) -> None:
        """Also compares it with the initial weights."""
        state = self._state
        best, initial = state.best, state.get_validation(0)
        line = f"The best checkpoint is step {state.get_checkpoint_step('best')}"
        if best:
            line += f", with {best.bits_per_character:.3f} bits per character on the validation pairs"
            line += f" ({initial.bits_per_character:.3f} at step 0)" if initial else ""
        self._log.write_line(line)
        if best and initial and best.loss > initial.loss and state.monitor == "validation_loss":
            self._log.write_line(
                "Warning: every checkpoint has a higher validation loss than the initial weights; "
                "use those weights instead, or train a new job with a lower --set learning_rate"
            )

    @convert_tensorflow_errors()
    def log_replies(self, step: int, pairs: Sequence[tuple[str, str]]) -> None:
        text = "\n\n".join(f"prompt: {prompt}\nreply:  {reply}" for prompt, reply in pairs)
        with self._writer.as_default(step):
            # TensorBoard renders Markdown, in which an indented block stays text.
            tf.summary.text("replies", textwrap.indent(text, "    "))
        self._writer.flush()

    @convert_tensorflow_errors()
    def close(self) -> None:
        if self._pending_metrics:
            self._write_summary()
        self._writer.close()

    def _describe_progress(self, seconds_per_step: float | None) -> str:
        step, criteria = self._state.step, self._criteria
        parts = [f"epoch {step / criteria.steps_per_epoch:.2f}"]
        if criteria.last_step:
            parts.append(f"{step / criteria.last_step:.0%} of {criteria.last_step:,} steps")
        estimate = criteria.estimate_seconds_left(self._state, seconds_per_step)
        parts.append(f"{estimate[0]} {format_duration(estimate[1])} left" if estimate else "time left not yet known")
        return ", ".join(parts)

    def _write_summary(self) -> None:
        steps, seconds = self._pending_metrics, self._pending_seconds
        self._pending_metrics, self._pending_seconds = [], 0.0
        loss, label_count = _compute_mean_loss(steps)
        scalars = {
            "loss": loss,
            "perplexity": compute_perplexity(loss),
            "tokens_per_second": label_count / seconds,
            "seconds_per_step": seconds / len(steps),
            "learning_rate": float(self._optimizer.learning_rate),
            "gradient_norm": steps[-1].gradient_norm,
        }
        self._write_scalars(self._state.step, "train", scalars)

    @convert_tensorflow_errors()
    def _write_scalars(self, step: int, group: str, scalars: Mapping[str, float]) -> None:
        with self._writer.as_default(step):
            for name, value in scalars.items():
                tf.summary.scalar(f"{group}/{name}", value)


def _compute_mean_loss(steps: Sequence[StepMetrics]) -> tuple[float, int]:
    """Returns the loss per label, and the label count."""
    label_count = max(sum(step.label_count for step in steps), 1)
    return sum(step.loss for step in steps) / label_count, label_count
