"""Real worker processes on loopback, and logical devices."""

import contextlib
import json
import signal
import socket

import numpy as np
import pytest
import tensorflow as tf

from schemas.text import pretrained
from tests import tiny_llama
from tests.trainer import factories
from tests.trainer.one_step import run_one_step
from trainer.jobs.job import Job
from trainer.training.devices import Devices

pytestmark = pytest.mark.integration


@contextlib.contextmanager
def start_two_workers(get_arguments):
    with socket.create_server(("127.0.0.1", 0)) as first, socket.create_server(("127.0.0.1", 0)) as second:
        chief, worker = ([f"127.0.0.1:{server.getsockname()[1]}"] for server in (first, second))
    configs = [
        {"cluster": {"chief": chief, "worker": worker}, "task": {"type": role, "index": 0}}
        for role in ("chief", "worker")
    ]
    processes = [
        factories.start_python(*get_arguments(index), TF_CONFIG=json.dumps(config))
        for index, config in enumerate(configs)
    ]
    try:
        yield processes
    finally:
        for process in processes:
            process.kill()
            process.communicate()


def wait_for_exit(process, status=0):
    output, _ = process.communicate(timeout=240)
    assert process.returncode == status, output
    return output


@pytest.fixture(scope="module")
def single_device_result():
    return run_one_step(Devices(tf.distribute.get_strategy()))


def assert_replicas_agree_and_match(results, single_device_result):
    for name, (expected,) in single_device_result.items():
        first, second = np.concatenate([result[name] for result in results])
        np.testing.assert_array_equal(first, second, err_msg=name)
        if not name.startswith("bytenet"):  # ByteNet's batch norm sees only its own replica's rows
            # Adam's means are the gradients. The weights move by their signs, which rounding decides near zero.
            np.testing.assert_allclose(
                first, expected, rtol=1e-3, atol=1e-7 if "/optimizer/" in name else 1e-3, err_msg=name
            )


def test_two_logical_devices_take_the_step_of_one(tmp_path, single_device_result):
    wait_for_exit(factories.start_python("-m", "tests.trainer.one_step", tmp_path / "step.npz", 2))
    assert_replicas_agree_and_match([np.load(tmp_path / "step.npz")], single_device_result)


def test_two_workers_take_the_step_of_one(tmp_path, single_device_result):
    with start_two_workers(lambda index: ["-m", "tests.trainer.one_step", tmp_path / f"{index}.npz", 1]) as workers:
        for worker in workers:
            wait_for_exit(worker)
    assert_replicas_agree_and_match([np.load(tmp_path / f"{index}.npz") for index in (0, 1)], single_device_result)


def test_two_workers_stop_together_and_resume_from_their_positions(tmp_path):
    # Three files and batches of one record: the workers' shards are uneven, and some are empty.
    shards = factories.write_shards(tmp_path / "shards", files=3)
    job_dir = tmp_path / "job"

    def make_command(steps):
        return lambda _: [
            "-m",
            "trainer.task",
            *factories.make_train_flags(shards, job_dir, steps, "layers=2", "batch_size=1", "patience=99"),
        ]

    with start_two_workers(make_command(100_000)) as (chief, worker):
        next(line for line in worker.stdout if line.startswith("step 1:"))
        worker.send_signal(signal.SIGTERM)
        assert "Training on 2 workers, each with 1 x CPU (this is worker 0)" in wait_for_exit(chief, 143)
        wait_for_exit(worker, 143)
    stopped = Job.open(str(job_dir)).checkpoints.read_trainer_state()

    with start_two_workers(make_command(stopped.step + 100)) as workers:
        assert all(f"Resuming from step {stopped.step}\n" in wait_for_exit(worker) for worker in workers)
    job = Job.open(str(job_dir))
    window = job.metadata.shards.counts["train"].glimpses
    assert [
        position.window * window + position.batch for position in job.checkpoints.read_trainer_state().positions
    ] == [stopped.step + 100] * 2
    assert {path.name for path in job_dir.iterdir()} == {
        "job.json",
        "vocabulary.json",
        "checkpoints",
        "logs",
        "train.log",
    }
    assert len(list(job_dir.glob("logs/*"))) == 2  # one event file per start, from the chief


def test_two_workers_fine_tune_a_llama_from_a_local_directory(tmp_path):
    tiny_llama.write_model(tmp_path / "llama", [text for pair in factories.PAIRS for text in pair])
    vocabulary = pretrained.load_vocabulary(str(tmp_path / "llama"))
    shards = factories.write_shards(tmp_path / "shards", glimpse_length=0, words=vocabulary)
    flags = [f"--data={shards}", f"--job_dir={tmp_path / 'job'}", "--max_steps=2", "--sample_replies=0"]
    with start_two_workers(lambda _: ["-m", "trainer.task", *flags]) as workers:
        assert all("Stopped at step 2" in wait_for_exit(worker) for worker in workers)
