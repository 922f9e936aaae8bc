"""Computes the validation loss."""

import tensorflow as tf

from schemas import records
from schemas.formats.trainer_state import TrainerState, ValidationResult
from schemas.text import glimpse
from trainer.inference.likelihood import compute_bits_per_character
from trainer.jobs.job import Job
from trainer.training.input import make_sorted_batches, mask_prompts
from trainer.training.train_step import TrainStep


class ValidationSet:
    def __init__(self, pairs: records.PairBatch, job: Job) -> None:
        examples, _ = glimpse.split_pairs(pairs.prompt_ids, pairs.response_ids, job.glimpse_length)
        batch_size = job.config.training.batch_size
        self._batches = make_sorted_batches(mask_prompts(examples, job.config), batch_size, job.config.task.glimpses)
        self._label_count = int(tf.reduce_sum(glimpse.count_tokens(examples.labels)))
        self._responses = [response.decode() for response in pairs.response.numpy()]

    def evaluate(self, train_step: TrainStep, progress: TrainerState, on_schedule: bool) -> ValidationResult:
        loss = train_step.compute_total_loss(self._batches)
        bits = compute_bits_per_character(loss, self._responses)
        return ValidationResult(progress.step, progress.seconds, loss / self._label_count, bits, on_schedule)
