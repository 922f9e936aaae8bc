"""Crash-safe checkpoints.

    step-N.index, step-N.data-*    named tensors, in TensorFlow's checksummed format
    frozen.index, frozen.data-*    LoRA's base weights, which all steps share; before format 3, each step has a copy
    progress.json                  the trainer state, which identifies the latest and the best step

The tensors are written first, and atomically replacing progress.json commits them. Older files are deleted last.
"""

import contextlib
import copy
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence

import keras
import msgspec
import tensorflow as tf

from schemas.formats.trainer_state import FILE_NAME, FORMAT_VERSION, TrainerState
from schemas.support import storage
from schemas.support.errors import UserError, convert_file_errors
from schemas.support.tensorflow_errors import convert_tensorflow_errors
from trainer.models import lora
from trainer.models.builder import assign_weights

# The tensor groups of a checkpoint. Each is a prefix of its tensors' names.
WEIGHTS = "weights"
AVERAGED = "averaged"
OPTIMIZER = "optimizer"

_FROZEN_NAME = "frozen"
_TENSOR_FILE_PATTERN = re.compile(r"(step-\d+|frozen)\.(?:index|data-).*")


class CheckpointManager:
    def __init__(self, directory: str) -> None:
        self.directory = directory
        self._state_path = storage.join(directory, FILE_NAME)

    def read_trainer_state(self) -> TrainerState:
        if not storage.exists(self._state_path) and self._list_tensor_files():
            raise UserError(f"{self._state_path} is missing: restore it from a copy, or use a new --job_dir")
        return TrainerState.read(self.directory)

    def save(self, state: TrainerState, groups: Mapping[str, Sequence[keras.Variable]]) -> None:
        """Saves `groups` as the checkpoint of `state.step`, and deletes all others except the best."""
        previous_state = self.read_trainer_state()
        variables, frozen_variables = _partition_variables(groups)
        # After a validation only the state has changed.
        pending = {} if state.step == previous_state.step else {_format_name(state.step): variables}
        if frozen_variables and not previous_state.has_frozen_checkpoint:
            pending[_FROZEN_NAME] = frozen_variables
        tensors = {name: _collect_finite_tensors(state.step, contents) for name, contents in pending.items()}
        state = copy.replace(state, format_version=FORMAT_VERSION, has_frozen_checkpoint=bool(frozen_variables))
        try:
            with convert_file_errors(self.directory):
                if not previous_state.step:  # Tensors without progress.json then always indicate corruption.
                    storage.write_atomically(self._state_path, msgspec.json.encode(previous_state))
                for name, contents in tensors.items():
                    self._write_tensors(name, contents)
                storage.write_atomically(self._state_path, msgspec.json.encode(state))
        except UserError as error:
            raise UserError(f"{error}; the earlier checkpoints are intact") from None
        finally:
            self._delete_stale_files(self.read_trainer_state())

    def restore(self, step: int, groups: Sequence[str], variables: Iterable[keras.Variable]) -> None:
        """Loads each variable from the first of `groups` that has it."""
        reader = CheckpointReader(self.directory, self.read_trainer_state(), step, groups)
        assign_weights(variables, lambda variable: reader.read_tensor(variable.path))

    def open_weights(self, step: int) -> "CheckpointReader":
        """Returns a reader of the weights for inference, which are the averaged ones if the job has any."""
        return CheckpointReader(self.directory, self.read_trainer_state(), step, (AVERAGED, WEIGHTS))

    def load_weights(self, checkpoint: str, network: keras.Layer) -> int:
        """Loads the "best" or "latest" weights for inference, with LoRA's adapters merged. Returns their step."""
        state = self.read_trainer_state()
        if not state.step:
            raise UserError(f"{self.directory} has no checkpoint yet: let trainer.task run longer")
        reader = self.open_weights(step := state.get_checkpoint_step(checkpoint))
        assign_weights(lora.get_base_weights(network.weights), lambda weight: reader.read_merged_weight(weight.path))
        return step

    def _write_tensors(self, name: str, tensors: Mapping[str, tf.Tensor]) -> None:
        with tf.device("CPU:0"), convert_tensorflow_errors():
            tf.raw_ops.SaveV2(
                prefix=storage.join(self.directory, name),
                tensor_names=list(tensors),
                shape_and_slices=[""] * len(tensors),
                tensors=list(tensors.values()),
            )
        for path, file_name in self._list_tensor_files().items():
            if file_name == name:
                storage.sync_file(path)

    def _delete_stale_files(self, state: TrainerState) -> None:
        retained_names = [_format_name(state.get_checkpoint_step(checkpoint)) for checkpoint in ("latest", "best")]
        retained_names += [_FROZEN_NAME] * state.has_frozen_checkpoint
        storage.delete_files([path for path, name in self._list_tensor_files().items() if name not in retained_names])

    def _list_tensor_files(self) -> dict[str, str]:
        """Returns {path: the name of its checkpoint}."""
        matches = filter(None, map(_TENSOR_FILE_PATTERN.fullmatch, storage.list_directory(self.directory)))
        return {storage.join(self.directory, match[0]): match[1] for match in matches}


class CheckpointReader:
    """Reads one step's tensors by variable path, from the first of `groups` that has the path."""

    def __init__(self, directory: str, state: TrainerState, step: int, groups: Sequence[str]) -> None:
        self._directory, self._step_name, self._groups = directory, _format_name(step), groups
        self.lora_scale = state.lora_scale
        self._readers, self._names_by_key = {}, dict[str, str]()
        for name in [_FROZEN_NAME] * state.has_frozen_checkpoint + [self._step_name]:
            with self._convert_read_errors(name):
                self._readers[name] = tf.compat.v1.train.NewCheckpointReader(storage.join(directory, name))
                self._names_by_key |= dict.fromkeys(self._readers[name].get_variable_to_dtype_map(), name)

    def read_tensor(self, path: str) -> tf.Tensor:
        key = self._find_key(path) or f"{self._groups[0]}/{path}"
        name = self._names_by_key.get(key, self._step_name)
        with self._convert_read_errors(name):
            return tf.convert_to_tensor(self._readers[name].get_tensor(key))

    def read_adapter(self, path: str) -> list[tf.Tensor]:
        """Returns LoRA's A [inputs, rank] and B [rank, outputs] for the weight at `path`, or [] if it has none."""
        paths = lora.get_adapter_paths(path)
        return list(map(self.read_tensor, paths)) if any(map(self._find_key, paths)) else []

    def read_merged_weight(self, path: str) -> tf.Tensor:
        """Returns the weight at `path`. A kernel that has an adapter is returned as `kernel + lora_scale * A @ B`."""
        with tf.device("CPU:0"):  # A GPU would round the product to TensorFloat-32.
            weight = self.read_tensor(path)
            if not (adapter := self.read_adapter(path)):
                return weight
            return tf.cast(weight, tf.float32) + adapter[0] @ (self.lora_scale * adapter[1])

    def _find_key(self, path: str) -> str | None:
        return next((key for group in self._groups if (key := f"{group}/{path}") in self._names_by_key), None)

    @contextlib.contextmanager
    def _convert_read_errors(self, name: str) -> Iterator[None]:
        try:
            yield
        except (tf.errors.OpError, IndexError, RuntimeError) as error:  # the reader raises all three
            hint = "" if name == _FROZEN_NAME else " or, if the best one is intact, start a new job with --init_from"
            raise UserError(
                f"the checkpoint {storage.join(self._directory, name)} is corrupt or missing ({error}): "
                f"restore it from a copy{hint}"
            ) from None


def _format_name(step: int) -> str:
    return f"step-{step}"


def _partition_variables(
    groups: Mapping[str, Sequence[keras.Variable]],
) -> tuple[dict[str, keras.Variable], dict[str, keras.Variable]]:
    """Returns the variables that training changes, and the base weights of a LoRA network, by tensor name."""
    variables = {f"{group}/{variable.path}": variable for group, members in groups.items() for variable in members}
    base_weights = lora.get_base_weights(groups[WEIGHTS])
    has_adapters = len(base_weights) < len(groups[WEIGHTS])
    frozen_variables = {f"{WEIGHTS}/{weight.path}": weight for weight in base_weights if has_adapters}
    return {key: variable for key, variable in variables.items() if key not in frozen_variables}, frozen_variables


def _collect_finite_tensors(step: int, variables: Mapping[str, keras.Variable]) -> dict[str, tf.Tensor]:
    tensors = {key: tf.convert_to_tensor(variable.value) for key, variable in variables.items()}
    if not all(tf.reduce_all(tf.math.is_finite(tensor)) for tensor in tensors.values() if tensor.dtype.is_floating):
        raise make_divergence_error(step, "the weights are not finite")
    return tensors


def make_divergence_error(step: int, cause: str) -> UserError:
    return UserError(
        f"{cause} at step {step}; the checkpoints are intact, so run again with a lower --set learning_rate"
    )
