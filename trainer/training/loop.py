"""The training loop: steps, validation and checkpoints."""

import contextlib
import itertools
import math
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from functools import partial

from msgspec.structs import astuple

from schemas.formats.job import LOG_FILE_NAME
from schemas.formats.trainer_state import DataPosition, TrainerState, ValidationResult
from schemas.records import PairBatch
from schemas.support import storage
from schemas.support.errors import UserError
from schemas.text import conversation
from schemas.text.glimpse import count_tokens
from schemas.text.hub import ModelRepository
from trainer.decoding.settings import GenerationConfig
from trainer.inference.model import Model
from trainer.jobs.checkpoints import WEIGHTS, make_divergence_error
from trainer.jobs.job import Job
from trainer.jobs.shards import Shards
from trainer.models import pretrained
from trainer.training.batches import Batch
from trainer.training.devices import Devices, resolve_precision, should_use_xla
from trainer.training.gradient_check import check_gradients
from trainer.training.input import TrainingInput, get_resume_position
from trainer.training.packing import PackingLayout
from trainer.training.progress_log import ProgressLog
from trainer.training.reporting import SUMMARY_STEPS, Reporter
from trainer.training.settings import TrainingArguments
from trainer.training.stopping import StoppingCriteria, StopReason, resolve_monitor
from trainer.training.train_step import StepMetrics, TrainStep, get_max_micro_batch_tokens
from trainer.training.validation import ValidationSet

_MAX_EVALUATED_TRAINING_PAIRS = 1000
_LAYOUT_BATCHES = 100

# The loss is a sum over the batch, so float16 gradients are already large at a scale of 1.
_MIN_LOSS_SCALE = 2.0**-14
_LOSS_SCALE_DOUBLING_STEPS = 500

_DIVERGENCE_FACTOR = 2  # times the loss of a uniform distribution, or the first step's loss if higher

# The prompts and seed are fixed, so that TensorBoard's replies change only when the model does.
_SAMPLE_DECODING = GenerationConfig(temperature=0.7, max_tokens=48)


class Trainer:
    """Runs a job on one worker. Workers decide only from all-reduced values, so they stay in lockstep."""

    def __init__(
        self,
        job: Job,
        shards: Shards,
        devices: Devices,
        arguments: TrainingArguments,
        log: ProgressLog,
        check_lock: Callable[[], None],
    ) -> None:
        self.job, self.devices, self.arguments, self.log, self._check_lock = job, devices, arguments, log, check_lock
        self.settings = job.config.training
        precision = resolve_precision(self.settings.precision, self.settings.lora_rank > 0 and devices.world_size > 1)
        is_compiled = should_use_xla(self.settings.xla, job.config.network.supports_packing)
        self.input = TrainingInput(shards, job.config, is_packed=is_compiled)
        self.progress = self._read_state()

        validation_pairs = self._read_pairs(shards, "validation", self.settings.validation_pairs)
        self.validation = ValidationSet(validation_pairs, job) if validation_pairs else None
        validation_pair_count = len(validation_pairs.response) if validation_pairs else 0
        if not self.progress.step:
            self.progress.monitor = resolve_monitor(job.config, shards.manifest, validation_pair_count)
            self.progress.lora_scale = self.settings.lora_scale
        self.training_sample, labels_per_response = self._read_training_sample(shards)
        self.criteria = StoppingCriteria(
            self.settings,
            arguments,
            self.progress.monitor,
            self.input.steps_per_epoch,
            bool(self.validation),
            labels_per_response,
        )

        config = job.config.with_training(decay_steps=self.criteria.decay_steps)
        with log.track_activity("loading the model"):
            layout = self._fit_packing_layout() if is_compiled else None
            self.train_step = TrainStep(config, job.vocabulary.size, devices, precision, layout)
            self._log_setup(validation_pair_count)
            self._restore_weights()

        self.sample_prompts: list[str] = []
        if devices.is_chief and arguments.sample_replies:
            sample_pairs = self._read_pairs(
                shards, "validation" if self.validation else "train", arguments.sample_replies
            )
            assert sample_pairs is not None  # TrainingInput rejects shards without training pairs.
            self.sample_prompts = [prompt.decode() for prompt in sample_pairs.context.numpy()]
            model = Model.from_backbone(job, self.train_step.averaged_network, 0, _SAMPLE_DECODING)
            system = [text.decode() for text in sample_pairs.system.numpy()] if model.supports_system_prompt else None
            self._sample_replies = partial(model.decode, self.sample_prompts, method="sample", seed=0, system=system)
        self.position = get_resume_position(devices.rank, devices.world_size, self.progress.positions)
        self.unsaved_batch: Batch | None = None  # the last batch, if it is newer than the checkpoint
        self.first_loss: float | None = None  # per label, since this process started
        self.is_metadata_saved = False

    def train(self) -> StopReason:
        if not self.progress.step:
            self._save_metadata()
        log_dir = None
        if self.devices.is_chief:
            self.log.attach_file(storage.join(self.job.directory, LOG_FILE_NAME))
            log_dir = os.environ.get("AIP_TENSORBOARD_LOG_DIR") or storage.join(self.job.directory, "logs")
        reporter = Reporter(log_dir, self.log, self.progress, self.criteria, self.train_step.optimizer)
        with contextlib.closing(reporter):
            if not self.progress.step:  # There is nothing to save yet, so a signal can interrupt this at once.
                self._validate_initial_weights(reporter)
            with _catch_stop_signals() as signals:
                stop_reason = self._run_steps(reporter, signals)
                if stop_reason is not StopReason.SIGNAL:
                    self._validate(reporter)
                self.devices.all_gather([0])  # a barrier: a worker that exits early aborts the chief's write

        self.log.write_line(f"Stopped at step {self.progress.step}: {stop_reason.value}")
        reporter.log_best_checkpoint()
        return stop_reason

    def _read_pairs(self, shards: Shards, split: str, max_count: int) -> PairBatch | None:
        return shards.read_first_pairs(split, max_count, self.job.config.network.length_limit)

    def _read_training_sample(self, shards: Shards) -> tuple[ValidationSet | None, float]:
        """Returns the pairs that the monitored training loss is evaluated on, and their mean label count."""
        if self.progress.monitor != "training_loss":
            return None, 1.0
        pairs = self._read_pairs(shards, "train", min(self.settings.validation_pairs, _MAX_EVALUATED_TRAINING_PAIRS))
        assert pairs is not None
        return ValidationSet(pairs, self.job), float(count_tokens(pairs.response_ids).numpy().mean()) + 1  # and EOS

    def _fit_packing_layout(self) -> PackingLayout:
        """Uses the job's first batches, so that the layout is the same after a restart."""
        first = self.input.iterate_batches(DataPosition(), self.devices.rank, self.devices.world_size)
        sample = [batch for batch, _ in itertools.islice(first, _LAYOUT_BATCHES)]
        layout = PackingLayout.from_sample(
            sample, self.devices.local_replica_count, get_max_micro_batch_tokens(self.settings, self.devices)
        )
        self.log.write_line(f"XLA compiles the first step, for {layout}, which may take minutes")
        return layout

    def _run_steps(self, reporter: Reporter, signals: list[int]) -> StopReason:
        progress = self.progress
        batches = self.input.iterate_batches(self.position, self.devices.rank, self.devices.world_size)
        start_time = time.monotonic() - progress.seconds
        if self._is_validation_step():  # The previous process may have exited before validating.
            self._validate(reporter)
        stop_reason = self.criteria.get_stop_reason(
            progress, is_signaled=False, is_timed_out=self.criteria.is_time_limit_reached(progress)
        )
        if not stop_reason and self.devices.has_gpu and not self.arguments.skip_gradient_check:
            batch, _ = next(self.input.iterate_batches(self.position, self.devices.rank, self.devices.world_size))
            self.log.write_line(check_gradients(self.train_step, self.job.config, self.job.vocabulary.size, batch))
            start_time = time.monotonic() - progress.seconds

        def get_stop_flags() -> list[bool]:
            return [bool(signals), self.criteria.is_time_limit_reached(progress)]

        while not stop_reason:
            interval_start, pending_metrics = time.monotonic(), list[StepMetrics]()
            while not pending_metrics or not (self._should_read_metrics() or any(get_stop_flags())):
                step_batches, positions = zip(*itertools.islice(batches, self.settings.accumulation_steps), strict=True)
                with self.log.track_activity(f"running step {progress.step + 1}"):
                    pending_metrics.append(
                        self.train_step.run_step(step_batches, progress.step + 1, progress.loss_scale, get_stop_flags)
                    )
                self.position, self.unsaved_batch = positions[-1], step_batches[-1]
                progress.step += 1
                progress.seconds = time.monotonic() - start_time
            for step, metrics in enumerate(pending_metrics, progress.step - len(pending_metrics) + 1):
                self._check_finite(step, metrics)
                self.first_loss = self.first_loss or metrics.loss / max(metrics.label_count, 1)

            reporter.log_steps(pending_metrics, time.monotonic() - interval_start)
            if progress.step % self.arguments.checkpoint_steps == 0:
                self._save_checkpoint()
            is_signaled, is_timed_out = map(bool, pending_metrics[-1].stop_flags)
            if self._is_validation_step() and not is_signaled:
                self._validate(reporter)
            stop_reason = self.criteria.get_stop_reason(progress, is_signaled, is_timed_out)
        self._save_checkpoint()
        return stop_reason

    def _should_read_metrics(self) -> bool:
        """Reading metrics synchronizes the host with the GPU, so it is deferred until something depends on them."""
        if not self.devices.is_asynchronous or self.train_step.uses_loss_scaling or self.first_loss is None:
            return True
        step, periods = (
            self.progress.step,
            (SUMMARY_STEPS, self.arguments.checkpoint_steps, self.criteria.validation_steps),
        )
        return step == self.criteria.last_step or any(step % period == 0 for period in periods)

    def _is_validation_step(self) -> bool:
        return self.progress.step > 0 and self.progress.step % self.criteria.validation_steps == 0

    def _check_finite(self, step: int, metrics: StepMetrics) -> None:
        """Raises if the run has diverged. In float16, a gradient overflow only lowers the loss scale."""
        progress, is_scaled = self.progress, self.train_step.uses_loss_scaling
        if not math.isfinite(metrics.loss):
            raise make_divergence_error(step, "the loss is not finite")
        if not math.isfinite(metrics.gradient_norm):
            if not is_scaled or progress.loss_scale <= _MIN_LOSS_SCALE:
                raise make_divergence_error(step, "the gradients are not finite")
            progress.loss_scale /= 2
        elif is_scaled and step % _LOSS_SCALE_DOUBLING_STEPS == 0:
            progress.loss_scale *= 2

    def _validate_initial_weights(self, reporter: Reporter) -> None:
        if self.validation:
            with self.log.track_activity("validating"):
                result = self.validation.evaluate(self.train_step, self.progress, on_schedule=False)
            if math.isfinite(result.loss):  # Batch norm has no statistics yet, so float16 can overflow.
                self.progress.validations.append(result)
                reporter.log_validation(result)

    def _validate(self, reporter: Reporter) -> None:
        progress = self.progress
        if any(result.step == progress.step for result in progress.validations + progress.training_evaluations):
            return
        self._save_checkpoint()  # first, so that a failure below loses no training
        validation_result = self._evaluate_loss(self.validation, progress.validations)
        training_result = self._evaluate_loss(self.training_sample, progress.training_evaluations)
        self._write_state()
        if validation_result:
            reporter.log_validation(validation_result)
        if training_result:
            reporter.log_training_evaluation(training_result)
        if self.sample_prompts:
            with self.log.track_activity("sampling replies"):
                replies = [row["response"] for row in self._sample_replies()]
            prompts = map(conversation.format_for_display, self.sample_prompts)
            reporter.log_replies(progress.step, list(zip(prompts, replies, strict=True)))

    def _evaluate_loss(self, pairs: ValidationSet | None, results: list[ValidationResult]) -> ValidationResult | None:
        """Appends the result to `results`, and returns it."""
        if not pairs:
            return None
        with self.log.track_activity("validating"):
            result = pairs.evaluate(self.train_step, self.progress, on_schedule=self._is_validation_step())
        if not math.isfinite(result.loss):
            raise make_divergence_error(result.step, "the validation loss is not finite")
        results.append(result)
        return result

    def _save_checkpoint(self) -> None:
        if self.unsaved_batch is None:
            return
        loss = self.train_step.compute_mean_loss(self.unsaved_batch)
        if not loss <= _DIVERGENCE_FACTOR * max(math.log(self.job.vocabulary.size), self.first_loss or 0):
            raise make_divergence_error(self.progress.step, f"the loss has diverged to {loss:.3g}")
        positions = self.devices.all_gather(list(astuple(self.position)))
        self.progress.positions = [DataPosition(*fields) for fields in positions]
        self._write_state()
        self.unsaved_batch = None

    def _write_state(self) -> None:
        if self.devices.is_chief:
            self._check_lock()
            with self.log.track_activity("saving a checkpoint"):
                self.job.checkpoints.save(self.progress, self.train_step.checkpoint_groups)
            self._save_metadata()

    def _save_metadata(self) -> None:
        """Writes job.json once. A resumed job keeps its old config until the new one has produced a checkpoint."""
        if self.devices.is_chief and not self.is_metadata_saved:
            self.job.save()
            self.is_metadata_saved = True

    def _read_state(self) -> TrainerState:
        state = self.job.checkpoints.read_trainer_state()
        if any(steps != [state.step] for steps in self.devices.all_gather([state.step])):
            raise UserError(f"the workers see different checkpoints in {self.job.directory}: use shared storage")
        return state

    def _restore_weights(self) -> None:
        step, network = self.progress.step, self.train_step.network
        if Job.exists(self.job.directory):
            self.log.write_line(f"Resuming from step {step}")
        if step:
            for group, variables in self.train_step.checkpoint_groups.items():
                self.job.checkpoints.restore(step, (group, WEIGHTS), variables)
            return
        if self.arguments.init_from:
            init_job = Job.open(self.arguments.init_from)
            init_step = init_job.checkpoints.load_weights("best", network)
            self.log.write_line(f"Starting from the weights of {init_job.directory} at its step {init_step}")
        elif name := self.settings.pretrained:
            self.log.write_line(f"Starting from the weights of {name}")
            files = ModelRepository(name, self.job.metadata.pretrained_revision)
            pretrained.load_weights(files, network, self.job.vocabulary)
        for average, weight in zip(self.train_step.averaged_network.weights, network.weights, strict=True):
            if average.value is not weight.value:  # The validation at step 0 reads the averaged network.
                average.assign(weight.value)

    def _log_setup(self, validation_pair_count: int) -> None:
        self.log.write_line(
            f"{self.job.metadata.preset}: {self.train_step.network.count_params():,} parameters in "
            f"{self.train_step.precision}; {self.input.describe()}; {self.input.steps_per_epoch:,} steps an epoch"
        )
        self.log.write_line(self.criteria.describe())
        self.log.write_line(self.criteria.describe_monitor(validation_pair_count))
        if self.settings.decays_to_zero and not self.settings.decay_steps:
            self.log.write_line(
                f"The learning rate decays to 0 at step {self.criteria.decay_steps:,}; "
                "resuming with a higher limit stretches the schedule, so the rate rises again"
            )


@contextlib.contextmanager
def _catch_stop_signals() -> Iterator[list[int]]:
    """Records SIGTERM and Ctrl-C, so that the current step can finish. A second Ctrl-C interrupts immediately."""
    signals: list[int] = []

    def handle_signal(number: int, frame: object) -> None:
        if number == signal.SIGINT and signals:
            raise KeyboardInterrupt
        signals.append(number)

    is_main_thread = threading.current_thread() is threading.main_thread()
    previous_handlers = {
        number: signal.signal(number, handle_signal) for number in (signal.SIGTERM, signal.SIGINT) if is_main_thread
    }
    try:
        yield signals
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)
