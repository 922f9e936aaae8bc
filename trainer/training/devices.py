"""Selects the distribution strategy: one device, all local GPUs, or the workers in TF_CONFIG."""

import json
import os
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

import tensorflow as tf

from schemas.support import cuda
from schemas.support.errors import UserError

_PCI_DEVICES = Path("/sys/bus/pci/devices")
_CPU_INFO = Path("/proc/cpuinfo")
_NVIDIA_VENDOR = "0x10de"
_DISPLAY_CLASS = "0x03"
_AMPERE = (8, 0)  # the first compute capability with bfloat16


@dataclass(frozen=True)
class Devices:
    strategy: tf.distribute.Strategy
    rank: int = 0  # the chief is 0
    world_size: int = 1

    @property
    def is_chief(self) -> bool:
        return self.rank == 0

    @property
    def local_replica_count(self) -> int:
        return self.strategy.num_replicas_in_sync // self.world_size

    @property
    def has_gpu(self) -> bool:
        return bool(tf.config.get_visible_devices("GPU"))

    @property
    def is_asynchronous(self) -> bool:
        """Whether a step returns before its kernels finish. An all-reduce across workers always blocks."""
        return self.world_size == 1 and self.has_gpu

    def describe(self) -> str:
        gpus = tf.config.get_visible_devices("GPU")
        name = tf.config.experimental.get_device_details(gpus[0]).get("device_name", "GPU") if gpus else "CPU"
        local_devices = f"{self.local_replica_count} x {name}"
        if self.world_size == 1:
            return local_devices
        return f"{self.world_size} workers, each with {local_devices} (this is worker {self.rank})"

    def all_gather(self, values: list[int]) -> list[list[int]]:
        """Returns every worker's `values`, indexed by rank. Blocks until all workers have called it."""
        if self.world_size == 1:
            return [values]
        row = tf.constant([values], tf.int64)
        rows = self.strategy.experimental_distribute_values_from_function(lambda _: row)
        return self.strategy.gather(rows, axis=0).numpy()[:: self.local_replica_count].tolist()

    def get_local_result(self, value: object) -> tf.Tensor:
        """Returns this worker's copy of a result that is the same on every replica."""
        return self.strategy.experimental_local_results(value)[0]


def initialize_devices(cpu_only: bool) -> Devices:
    """Call this before any tensor exists. With several workers, it blocks until all have started."""
    if cpu_only:
        try:
            tf.config.set_visible_devices([], "GPU")
        except RuntimeError:
            raise UserError(
                "--device cpu is too late, because this process has initialized its GPU: start a new one"
            ) from None
    elif not tf.config.list_physical_devices("GPU") and _has_nvidia_gpu():
        raise UserError(
            f"this machine has an NVIDIA GPU that TensorFlow cannot use; {_diagnose_gpu()}, or train with --device cpu"
        )

    rank, world_size = get_rank_and_world_size()
    if world_size > 1:
        # By default, TensorFlow sends even GPU gradients through the host and gRPC.
        implementations = tf.distribute.experimental.CommunicationImplementation
        implementation = implementations.NCCL if tf.config.get_visible_devices("GPU") else implementations.AUTO
        options = tf.distribute.experimental.CommunicationOptions(implementation=implementation)
        return Devices(tf.distribute.MultiWorkerMirroredStrategy(communication_options=options), rank, world_size)
    local_devices = tf.config.list_logical_devices("GPU") or tf.config.list_logical_devices("CPU")
    return Devices(
        tf.distribute.MirroredStrategy(local_devices) if len(local_devices) > 1 else tf.distribute.get_strategy()
    )


def resolve_precision(requested_precision: str, broadcasts_frozen_weights: bool = False) -> str:
    """Resolves "auto": bfloat16 where every device has instructions for it, and otherwise float32.

    It is never float16, in which some networks overflow.
    """
    # LoRA stores frozen weights in the compute dtype, and the chief's initial broadcast has no bfloat16 kernel.
    if broadcasts_frozen_weights and requested_precision == "mixed_bfloat16":
        raise UserError(
            "precision=mixed_bfloat16 with lora_rank is unsupported on several workers: --set precision=float32"
        )
    if requested_precision != "auto":
        return requested_precision
    if gpus := tf.config.get_visible_devices("GPU"):
        details = map(tf.config.experimental.get_device_details, gpus)
        is_native = all(gpu.get("compute_capability", ()) >= _AMPERE for gpu in details)
    else:
        is_native = _CPU_INFO.exists() and "avx512_bf16" in _CPU_INFO.read_text()
    return "mixed_bfloat16" if is_native and not broadcasts_frozen_weights else "float32"


def should_use_xla(xla_setting: str, supports_packing: bool) -> bool:
    """Resolves "auto". A CPU gains more by removing all padding, which XLA's static shapes forbid."""
    return xla_setting == "on" or (
        xla_setting == "auto" and supports_packing and bool(tf.config.get_visible_devices("GPU"))
    )


def get_rank_and_world_size() -> tuple[int, int]:
    """Parses TF_CONFIG. The chief has rank 0."""
    try:
        config = json.loads(os.environ.get("TF_CONFIG") or "{}")
        cluster = config.get("cluster", {})
        tasks = [(role, index) for role in ("chief", "worker") for index in range(len(cluster.get(role, [])))]
        return (tasks.index((config["task"]["type"], config["task"]["index"])), len(tasks)) if cluster else (0, 1)
    except (ValueError, KeyError, TypeError, AttributeError):
        raise UserError(
            'TF_CONFIG must be JSON whose "task" is a chief or a worker of its "cluster", such as '
            '{"cluster": {"worker": ["a:2222", "b:2222"]}, "task": {"type": "worker", "index": 0}}'
        ) from None


def _diagnose_gpu() -> str:
    try:
        cuda.load_libraries()
    except UserError as error:
        return str(error)
    return "CUDA's libraries load, so check nvidia-smi and run with TF_CPP_MIN_LOG_LEVEL=0 for the reason"


def _has_nvidia_gpu() -> bool:
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):  # the usual way to ask for the CPU
        return False
    # The PCI bus lists a GPU that has no driver. nvidia-smi lists one that a virtual machine hides from the bus.
    is_on_pci_bus = any(
        (device / "vendor").read_text().startswith(_NVIDIA_VENDOR)
        and (device / "class").read_text().startswith(_DISPLAY_CLASS)
        for device in _PCI_DEVICES.glob("*")
    )
    nvidia_smi = shutil.which("nvidia-smi")
    return is_on_pci_bus or bool(nvidia_smi and subprocess.run([nvidia_smi, "-L"], capture_output=True).returncode == 0)
