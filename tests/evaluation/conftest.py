import pytest
import tensorflow as tf

from schemas.formats.trainer_state import TrainerState, ValidationResult
from tests.trainer import factories
from trainer.jobs.checkpoints import WEIGHTS
from trainer.jobs.job import Job
from trainer.jobs.shards import Shards
from trainer.models.builder import build_network

# Model-written.
HELD_OUT_PAIRS = [
    ("Is the <b>cat</b> asleep?", "The cat is on the roof."),
    ("Is the bridge open?", "No, not at all."),
    ("Who did it?", "The dog did."),
    ("Shall we swim?", "Only if the sea is warm, and you lead, and the dog is asleep."),
    ("Any pie?", "Zebras ate it."),
]


def write_job(job_dir, shards_dir, *overrides, preset="tiny"):
    """Writes a job with random weights, which avoids tracing a training step."""
    shards, config = Shards.open(str(shards_dir)), factories.make_toy_config(preset, *overrides)
    job = Job.create(str(job_dir), preset, config, shards)
    job.save()
    validations = [ValidationResult(10, 30.0, 3.0, 2.5, True), ValidationResult(20, 60.0, 2.0, 2.0, True)]
    weights = build_network(config, shards.vocabulary.size).weights
    job.checkpoints.save(TrainerState(step=20, seconds=60.0, validations=validations), {WEIGHTS: weights})
    return str(job_dir)


@pytest.fixture(scope="module", autouse=True)
def disable_graph_optimizer():
    """Each graph runs on only a few rows, which takes less time than optimizing it."""
    tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": True})
    yield
    tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": False})


@pytest.fixture(scope="package")
def work_dir(tmp_path_factory):
    return tmp_path_factory.mktemp("evaluation")


@pytest.fixture(scope="package")
def shards(work_dir):
    return factories.write_shards(work_dir / "shards", validation=HELD_OUT_PAIRS, files=1)


@pytest.fixture(scope="package")
def glimpse_job(work_dir, shards):
    return write_job(work_dir / "$glimpse<i>$", shards)


@pytest.fixture(scope="package")
def marginal_job(work_dir, shards):
    return write_job(work_dir / "marginal", shards, "prompt_free=true", "glimpses=false")


@pytest.fixture(scope="package")
def bytenet_job(work_dir):
    """A job with a 49-character limit and no "Z" in its vocabulary, whose shards contain two of `HELD_OUT_PAIRS`."""
    shards = factories.write_shards(
        work_dir / "characters", [*factories.PAIRS, HELD_OUT_PAIRS[1]], [HELD_OUT_PAIRS[2]], "char", 0
    )
    return write_job(work_dir / "bytenet", shards, "blocks_per_stack=1", preset="bytenet")
