import keras
import numpy as np
import pytest

from schemas.formats.trainer_state import TrainerState, ValidationResult
from schemas.support import storage
from schemas.support.errors import UserError
from tests.helpers import limit_file_size
from trainer.jobs.checkpoints import WEIGHTS, CheckpointManager


class Saver:
    """Saves a weight that is filled with the step number, so that a loaded value identifies its checkpoint."""

    def __init__(self, directory):
        self.checkpoints = CheckpointManager(str(directory))
        self.weights = [keras.Variable(np.zeros(10_000, "float32"), name="weight")]
        self.validations = []

    def save(self, step, loss, fill_value=None):
        self.weights[0].assign(np.full(10_000, step if fill_value is None else fill_value))
        self.validations.append(ValidationResult(step, 0, loss, 0, True))
        self.checkpoints.save(TrainerState(step=step, validations=self.validations), {WEIGHTS: self.weights})

    def load(self, checkpoint):
        self.checkpoints.load_weights(checkpoint, self)
        return self.weights[0].numpy()[-1]


@pytest.fixture
def saver(tmp_path):
    saver = Saver(tmp_path)
    for step, loss in [(1, 3.0), (2, 1.0), (3, 2.0), (4, 2.5)]:
        saver.save(step, loss)
    return saver


def list_saved_steps(directory):
    return {path.name.partition(".")[0] for path in directory.glob("step-*")}


def test_only_the_best_and_latest_checkpoints_are_retained(saver: Saver, tmp_path):
    assert (saver.load("best"), saver.load("latest")) == (2, 4)
    assert list_saved_steps(tmp_path) == {"step-2", "step-4"}


def test_a_crash_before_the_commit_changes_nothing_and_is_cleaned_up_later(saver, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(storage, "move_files", lambda *_, **__: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            saver.save(5, 0.5)
    assert (saver.load("best"), saver.load("latest")) == (2, 4)
    saver.save(6, 0.1)
    assert list_saved_steps(tmp_path) == {"step-6"}


def test_a_full_disk_preserves_earlier_checkpoints(saver, tmp_path):
    with limit_file_size(20_000), pytest.raises(UserError, match="earlier checkpoints are intact"):
        saver.save(5, 0.5)
    assert (saver.load("best"), saver.load("latest")) == (2, 4)
    assert list_saved_steps(tmp_path) == {"step-2", "step-4"}


def test_non_finite_weights_are_not_saved(saver):
    with pytest.raises(UserError, match="not finite at step 5"):
        saver.save(5, 0.5, fill_value=np.inf)
    assert (saver.load("best"), saver.load("latest")) == (2, 4)


@pytest.mark.parametrize("corrupt", [lambda data: data[:100], lambda data: data[:-1] + b"x"])
def test_the_error_names_a_corrupt_checkpoint(saver, tmp_path, corrupt):
    path = next(tmp_path.glob("step-4.data*"))
    path.write_bytes(corrupt(path.read_bytes()))
    with pytest.raises(UserError, match="step-4 is corrupt"):
        saver.load("latest")


def test_tensor_files_without_progress_json_raise_an_error(saver, tmp_path):
    (tmp_path / "progress.json").unlink()
    with pytest.raises(UserError, match=r"progress\.json is missing"):
        saver.save(1, 1.0)
    assert list_saved_steps(tmp_path) == {"step-2", "step-4"}
