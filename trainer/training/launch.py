"""Locks the job directory, initializes the devices and runs the trainer."""

import contextlib
import os

import tensorflow as tf

from schemas.support.directory_lock import lock_directory
from schemas.support.errors import UserError, convert_file_errors
from trainer import prompts
from trainer.jobs.job import Job, read_prompts
from trainer.jobs.shards import Shards
from trainer.training.devices import get_rank_and_world_size, initialize_devices
from trainer.training.job_resolution import resolve_job
from trainer.training.loop import Trainer
from trainer.training.progress_log import ProgressLog
from trainer.training.settings import TrainingArguments, TrainingInterrupted, WorkerLostError
from trainer.training.stopping import StopReason


def launch_training(data: str, job_dir: str, arguments: TrainingArguments) -> Job:
    shards = Shards.open(data)
    if os.environ.get("AIP_MODEL_DIR"):  # The final export needs random prompts, so fail before training.
        prompts.resolve_random_prompts(shards.manifest.language, read_prompts(arguments.random_prompts))
    lock = lock_directory(job_dir) if get_rank_and_world_size()[0] == 0 else contextlib.nullcontext(lambda: None)
    with convert_file_errors(job_dir), lock as check_lock, ProgressLog() as log:
        # First, because checking a pretrained tokenizer creates tensors.
        devices = initialize_devices(cpu_only=arguments.device == "cpu")
        job = resolve_job(job_dir, shards, arguments)
        log.write_line(f"Training on {devices.describe()}")
        try:
            stop_reason = Trainer(job, shards, devices, arguments, log, check_lock).train()
        except (tf.errors.UnavailableError, tf.errors.AbortedError, tf.errors.CancelledError) as error:
            raise WorkerLostError(
                f"lost the connection to a worker or to storage ({type(error).__name__}): restart all workers"
            ) from None
        except tf.errors.ResourceExhaustedError:
            raise UserError(
                f"the device is out of memory at batch_size={job.config.training.batch_size}: "
                "lower it and raise accumulation_steps, or lower tokens_at_once"
            ) from None
    if stop_reason is StopReason.SIGNAL:
        raise TrainingInterrupted
    return job
