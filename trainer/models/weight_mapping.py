"""The correspondence between a Keras variable and tensors of the transformers library, for both import and export."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import keras
import numpy as np
from keras import ops

from trainer.models.backbone import Tensor


class WeightMapping(NamedTuple):
    """`variable` is the concatenation along axis 0 of the tensors of `hf_modules`, each multiplied by its scale."""

    variable: keras.Variable
    hf_modules: Sequence[str]  # the tensor names, without the ".weight" or ".bias" suffix
    split_sizes: Sequence[int] = ()  # the row count of each tensor; empty if they are equal
    scales: Mapping[str, float] = {}  # by module; 1 by default
    hf_token_ids: Sequence[int] = ()  # for an embedding matrix: the tensor's row for each Glimpse token id

    @property
    def hf_names(self) -> list[str]:
        suffix = "bias" if self.variable.name == "bias" else "weight"
        return [f"{module}.{suffix}" for module in self.hf_modules]

    def from_hf_tensors(self, read_tensor: Callable[[str], np.ndarray]) -> Tensor:
        """Returns the variable's value. It keeps the file's dtype unless it is scaled, so that copies are small."""
        tensors = [
            tensor.astype("float32") * self.scales[module] if module in self.scales else tensor
            for module, tensor in zip(self.hf_modules, map(read_tensor, self.hf_names), strict=True)
        ]
        fused = np.concatenate(tensors) if len(tensors) > 1 else tensors[0]
        return self._transpose_kernel(fused[list(self.hf_token_ids)] if self.hf_token_ids else fused)

    def to_hf_tensors(self, value: Tensor) -> dict[str, np.ndarray]:
        """Inverts `from_hf_tensors`, in float32. A kernel's input axis can have any size, as in LoRA's matrix B."""
        fused = np.asarray(ops.cast(self._transpose_kernel(value), "float32"))
        if self.hf_token_ids:  # Where several token ids map to one row, the backbone uses only the last.
            token_ids = {hf_id: token_id for token_id, hf_id in enumerate(self.hf_token_ids)}
            fused = fused[[token_ids[hf_id] for hf_id in range(len(token_ids))]]
        tensors = np.split(fused, np.cumsum(self.split_sizes[:-1]) if self.split_sizes else len(self.hf_modules))
        return {
            name: tensor / self.scales[module] if module in self.scales else tensor
            for module, name, tensor in zip(self.hf_modules, self.hf_names, tensors, strict=True)
        }

    def _transpose_kernel(self, value: Tensor) -> Tensor:
        """Keras stores a kernel as [inputs, outputs], and PyTorch as [outputs, inputs]. NumPy's transpose is slower."""
        value = ops.convert_to_tensor(value)
        return ops.transpose(value) if self.variable.name == "kernel" else value
