"""Device selection, with stubs for the GPUs and for NVIDIA's libraries."""

import ctypes
import json
import shutil
import subprocess
from pathlib import Path

import pytest
import tensorflow as tf

from schemas.support.errors import UserError
from tests.trainer import factories
from trainer import api, task
from trainer.training import devices
from trainer.training.settings import TrainingInterrupted, WorkerLostError

# The paths in NVIDIA's wheels.
WHEELS = [
    "cuda_runtime/lib/libcudart.so.12",
    "nvjitlink/lib/libnvJitLink.so.12",
    "cublas/lib/libcublas.so.12",
    "cublas/lib/libcublasLt.so.12",
    "cufft/lib/libcufft.so.11",
    "cusolver/lib/libcusolver.so.11",
    "cusparse/lib/libcusparse.so.12",
    "cudnn/lib/libcudnn.so.9",
]


def fake_gpus(monkeypatch, *capabilities):
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda kind: capabilities)
    monkeypatch.setattr(tf.config.experimental, "get_device_details", lambda gpu: {"compute_capability": gpu})


@pytest.mark.skipif(not shutil.which("cc"), reason="the stubs need a C compiler")
def test_tensorflows_own_check_finds_the_libraries_of_the_wheels(tmp_path):
    for library in [tmp_path / "libcuda.so.1", *(tmp_path / "nvidia" / name for name in WHEELS)]:
        library.parent.mkdir(parents=True, exist_ok=True)
        command = ["cc", "-shared", f"-Wl,-soname,{library.name}", "-o", library, "-xc", "/dev/null"]
        subprocess.run(command, check=True)
    program = f"""
import ctypes
from schemas.support import tensorflow_import
tensorflow_import.importlib.import_module = lambda name: None
tensorflow_import.import_tensorflow()
framework, status = ctypes.CDLL("{Path(tf.sysconfig.get_lib(), "libtensorflow_framework.so.2")}"), ctypes.c_size_t()
framework._ZN3tsl8internal9DsoLoader22TryDlopenCUDALibrariesEv(ctypes.byref(status))
print("status", status.value)
"""
    process = factories.start_python("-c", program, PYTHONPATH=str(tmp_path), LD_LIBRARY_PATH=str(tmp_path))
    assert "status 1\n" in process.communicate()[0]  # Abseil's OK


@pytest.mark.parametrize(
    ("missing", "message"),
    [
        ("libcuda.so.1", r"libcuda\.so\.1: cannot open.*driver.*--gpus all"),
        ("libcusolver.so.11", r"libcusolver\.so\.11: cannot open.*\[gpu\]"),
        ("nothing", "libraries load.*TF_CPP_MIN_LOG_LEVEL=0"),
    ],
)
def test_a_gpu_that_cannot_be_used_is_explained_unless_the_cpu_was_asked_for(tmp_path, monkeypatch, missing, message):
    def load(library):
        if library.endswith(missing):
            raise OSError(f"{library}: cannot open shared object file")

    (tmp_path / "gpu").mkdir()
    (tmp_path / "gpu/vendor").write_text("0x10de\n")
    (tmp_path / "gpu/class").write_text("0x030200\n")
    assert not tf.config.list_physical_devices("GPU")  # TensorFlow caches this result
    monkeypatch.setattr(devices, "_PCI_DEVICES", tmp_path)
    monkeypatch.setattr(ctypes, "CDLL", load)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    with pytest.raises(UserError, match=f"NVIDIA GPU.*{message}.*--device cpu"):
        devices.initialize_devices(cpu_only=False)
    assert devices.initialize_devices(cpu_only=True).describe() == "1 x CPU"


@pytest.mark.parametrize(
    ("gpus", "expected"),
    [([(7, 5)], "float32"), ([(8, 0)], "mixed_bfloat16"), ([(9, 0)], "mixed_bfloat16"), ([(8, 6), (7, 0)], "float32")],
)
def test_precision_suits_the_oldest_gpu(monkeypatch, gpus, expected):
    fake_gpus(monkeypatch, *gpus)
    assert devices.resolve_precision("auto") == expected
    assert devices.resolve_precision("mixed_float16") == "mixed_float16"


def test_frozen_weights_are_never_broadcast_in_bfloat16(monkeypatch):
    fake_gpus(monkeypatch, (9, 0))
    assert devices.resolve_precision("auto", broadcasts_frozen_weights=True) == "float32"
    with pytest.raises(UserError, match="mixed_bfloat16 with lora_rank"):
        devices.resolve_precision("mixed_bfloat16", broadcasts_frozen_weights=True)


@pytest.mark.parametrize(("gpus", "expected"), [([], "AUTO"), ([(8, 0)], "NCCL")])
def test_workers_with_gpus_ask_for_nccl(monkeypatch, gpus, expected):
    fake_gpus(monkeypatch, *gpus)
    config = {"cluster": {"worker": ["127.0.0.1:1", "127.0.0.1:2"]}, "task": {"type": "worker", "index": 1}}
    monkeypatch.setenv("TF_CONFIG", json.dumps(config))
    monkeypatch.setattr(
        tf.distribute, "MultiWorkerMirroredStrategy", lambda communication_options: communication_options
    )
    assert devices.initialize_devices(cpu_only=False).strategy.implementation.name == expected


@pytest.mark.parametrize("interruption", [WorkerLostError, TrainingInterrupted])
def test_an_interrupted_job_has_a_status_that_vertex_ai_retries(monkeypatch, interruption):
    def train(**flags):
        raise interruption

    monkeypatch.setattr(api, "train", train)
    monkeypatch.setenv("AIP_CHECKPOINT_DIR", "job")
    with pytest.raises(SystemExit, match="134"):
        task.main(["--data=shards"])


@pytest.mark.parametrize(
    "value", ["{", "[]", '{"cluster": {"worker": ["a"], "ps": ["b"]}, "task": {"type": "ps", "index": 0}}']
)
def test_a_bad_tf_config_is_explained(value, monkeypatch):
    monkeypatch.setenv("TF_CONFIG", value)
    with pytest.raises(UserError, match="TF_CONFIG must be JSON"):
        devices.initialize_devices(cpu_only=True)
