"""Preloads the NVIDIA libraries. If one is missing, TensorFlow silently falls back to the CPU.

TensorFlow's wheel omits cuSOLVER from its search path, but uses a library that the process has already loaded.
"""

import ctypes
import sys
from pathlib import Path

from schemas.support.errors import UserError

_DRIVER_LIBRARY = "libcuda.so.1"
# {library: its wheel's directory}, in dependency order.
_LIBRARIES = {
    "libcudart.so.12": "cuda_runtime",
    "libnvJitLink.so.12": "nvjitlink",
    "libcublasLt.so.12": "cublas",
    "libcublas.so.12": "cublas",
    "libcufft.so.11": "cufft",
    "libcusparse.so.12": "cusparse",
    "libcusolver.so.11": "cusolver",
    "libcudnn.so.9": "cudnn",
}


def load_libraries() -> None:
    """Loads each library from its wheel, or else from the system. Raises UserError for the first that fails."""
    _load_library(_DRIVER_LIBRARY, "install NVIDIA's driver (in Docker, add --gpus all)")
    for name, wheel in _LIBRARIES.items():
        wheel_paths = (Path(directory, "nvidia", wheel, "lib", name) for directory in sys.path)
        _load_library(next(map(str, filter(Path.exists, wheel_paths)), name), "pip install '.[gpu]'")


def _load_library(library: str, hint: str) -> None:
    try:
        ctypes.CDLL(library)
    except OSError as error:
        raise UserError(f"{error}: {hint}") from None
