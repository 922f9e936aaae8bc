"""Low-rank adaptation (LoRA; Hu et al. 2021): the base weights are frozen, and kernels get trainable adapters."""

import contextlib
import contextvars
import posixpath
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import keras
import numpy as np
from keras import ops

from schemas.support.errors import UserError
from trainer.models.backbone import Dense, Tensor, apply_flattened

ADAPTER_NAMES = ("lora_kernel_a", "lora_kernel_b")
_ALL_LINEAR = "all-linear"  # PEFT's name for every projection except the output layer
_GRANITE_MLP_NAMES = {"input_linear": ("gate_proj", "up_proj"), "output_linear": ("down_proj",)}


@dataclass(frozen=True)
class _AdapterSpec:
    rank: int
    scale: float
    targets: Sequence[str]
    projection_names: list[str] = field(default_factory=list)  # of the layers that have been built so far

    def is_target(self, name: str) -> bool:
        return not self.targets or name in self.targets or (_ALL_LINEAR in self.targets and name != "lm_head")


_adapter_spec = contextvars.ContextVar[_AdapterSpec | None]("adapter_spec", default=None)


class LoraDense(keras.Layer):
    """Computes `x @ kernel + x @ A @ (B * output_scales) + bias`, where only A and B are trainable.

    Keras's `enable_lora` computes `x @ (kernel + A @ B)`, whose backward pass needs a gradient of the kernel's size.

    `output_scales` [units] is 0 for the projections of a fused kernel that are not targets. Their columns of B get no
    gradient and remain 0, so merging needs only the scalar scale. If it is 0 everywhere, the layer has no adapter.
    """

    def __init__(
        self, output_scales: np.ndarray, rank: int, use_bias: bool, kernel_initializer: str, name: str
    ) -> None:
        super().__init__(name=name)
        self.output_scales, self.rank = output_scales, rank if output_scales.any() else 0
        self.units, self.use_bias, self.kernel_initializer = len(output_scales), use_bias, kernel_initializer

    def build(self, input_shape: Any) -> None:
        # A frozen kernel is only read in the compute dtype, so mixed precision needs no float32 copy of it.
        shape = (input_shape[-1], self.units)
        self.kernel = self.add_weight(
            shape, self.kernel_initializer, self.compute_dtype, trainable=False, name="kernel"
        )
        self.bias = self.add_weight((self.units,), "zeros", trainable=False, name="bias") if self.use_bias else None
        if self.rank:
            self.lora_kernel_a = self.add_weight((input_shape[-1], self.rank), "he_uniform", name=ADAPTER_NAMES[0])
            self.lora_kernel_b = self.add_weight((self.rank, self.units), "zeros", name=ADAPTER_NAMES[1])

    def call(self, inputs: Tensor) -> Tensor:
        outputs = apply_flattened(self._project, inputs)
        return outputs + self.bias if self.use_bias else outputs

    def apply_frozen_kernel(self, rows: Tensor) -> Tensor:
        return ops.matmul(rows, self.kernel)

    def _project(self, rows: Tensor) -> Tensor:
        outputs = self.apply_frozen_kernel(rows)
        if not self.rank:
            return outputs
        kernel_b = self.lora_kernel_b
        if (self.output_scales != 1).any():
            kernel_b = kernel_b * ops.cast(self.output_scales, self.compute_dtype)
        return outputs + ops.matmul(ops.matmul(rows, self.lora_kernel_a), kernel_b)


@contextlib.contextmanager
def use_adapters(rank: int, scale: float = 1.0, targets: Sequence[str] = ()) -> Iterator[None]:
    """Within this context, `build_linear` adapts the projections in `targets`, or all. A `rank` of 0 adapts none.

    Raises UserError on exit if a target matched no projection.
    """
    targets = [name for target in targets for name in _GRANITE_MLP_NAMES.get(target, [target])]
    spec = _AdapterSpec(rank, scale, targets)
    token = _adapter_spec.set(spec if rank else None)
    try:
        yield
    finally:
        _adapter_spec.reset(token)
    known_names = dict.fromkeys([*spec.projection_names, _ALL_LINEAR])
    if rank and (unknown_names := [name for name in targets if name not in known_names]):
        raise UserError(
            f"lora_targets: the model cannot adapt {unknown_names[0]}; choose from {', '.join(known_names)}"
        )


def build_linear(
    input_size: int, output_sizes: Mapping[str, int], name: str, use_bias: bool = False
) -> Dense | LoraDense:
    """Returns a built linear layer, which is a `LoraDense` inside `use_adapters`.

    `output_sizes` has the width of each projection in the kernel, in order, by its name in the transformers library.
    """
    options: dict[str, Any] = {"use_bias": use_bias, "kernel_initializer": "lecun_uniform", "name": name}
    if spec := _adapter_spec.get():
        spec.projection_names.extend(output_sizes)
        scales = np.array([spec.scale * spec.is_target(projection) for projection in output_sizes], "float32")
        layer = LoraDense(np.repeat(scales, list(output_sizes.values())), spec.rank, **options)
    else:
        layer = Dense(sum(output_sizes.values()), **options)
    layer.build((None, input_size))
    return layer


def share_frozen(network: keras.Layer, owner: keras.Layer) -> None:
    """Makes `network` read the frozen weights of `owner`, which has the same config, and frees its own."""
    for weight, owner_weight in zip(network.non_trainable_weights, owner.non_trainable_weights, strict=True):
        weight._value = owner_weight.value  # Keras has no public way to replace a variable of a built layer.


def list_lora_layers(network: keras.Layer) -> list[LoraDense]:
    return [layer for layer in network._flatten_layers() if isinstance(layer, LoraDense)]  # It has no public name.


def get_base_weights(weights: Sequence[keras.Variable]) -> list[keras.Variable]:
    return [weight for weight in weights if weight.name not in ADAPTER_NAMES]


def get_adapter_paths(path: str) -> list[str]:
    """Returns the paths that the matrices A and B have if the weight at `path` is adapted. Only a kernel can be."""
    layer_path, name = posixpath.split(path)
    return [posixpath.join(layer_path, adapter_name) for adapter_name in ADAPTER_NAMES if name == "kernel"]
