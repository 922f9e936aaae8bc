from pathlib import Path

from setuptools import find_packages, setup

PIPELINES = [
    "apache-beam[gcp]~=2.79",
    "backports.zstd>=1.0",
    "chardet>=7",
    "fastwarc>=2",
    "ftfy>=6.3",
    "google-crc32c>=1.5",
    "google-re2>=1.1",
    "langdetect>=1.0.9",
    "lxml>=6",
    "openpyxl>=3.1.5",
    "phonenumberslite>=9",
    "pip",  # Beam runs it to stage a Dataflow job, and uv creates environments without it.
    "praw~=8.0",
    "prawcore>=4",
    "py7zr~=1.1.4",
    "pyarrow>=26",
    "pycld2>=0.42",
    "pyromark>=0.10",
    "python-dateutil>=2.9",
    "rapidfuzz>=3.10",
    "rensa~=0.5.0",
    "requests>=2.32",
    "tensorflow-transform~=1.21.0",
    "tfx-bsl~=1.21.0",
]
TRAINER = [
    "gguf>=0.19",
    "keras~=3.16.0",
    "markupsafe>=3",
    "matplotlib>=3.10",
    "ml-dtypes>=0.5",
    "prometheus-client>=0.27",
    "sacrebleu>=2.5",
    "safetensors>=0.8",
    "starlette>=1.0",
    "tensorboard>=2.20",
    "tensorflow-serving-api>=2.19",
    "uvicorn>=0.35",
]
BOTH = [
    "fsspec>=2026.9",
    "gcsfs>=2026.12",
    "httpcore2!=2.19.0,!=2.19.1",  # These raise OverflowError on hub downloads if HF_HUB_ETAG_TIMEOUT is very large.
    "huggingface-hub>=2",
    "jinja2>=3.1.6",
    "msgspec>=0.23",
    "numpy>=2",
    "protobuf>=6",
    "sentencepiece>=0.2.3",
    "tensorflow~=2.21.0",
    "tensorflow-text~=2.21.0",
    "tqdm>=4.66",
]

# What TensorFlow 2.21 was built with. Its own extra takes the newest, and cuDNN 9.11 drops the cards before Turing.
GPU = [
    "nvidia-cublas-cu12==12.5.3.2",
    "nvidia-cuda-cupti-cu12==12.5.82",
    "nvidia-cuda-nvcc-cu12==12.6.85",  # newer, since XLA warns that earlier ones miscompile clamping
    "nvidia-cuda-nvrtc-cu12==12.5.82",
    "nvidia-cuda-runtime-cu12==12.5.82",
    "nvidia-cudnn-cu12==9.3.0.75",
    "nvidia-cufft-cu12==11.2.3.61",
    "nvidia-curand-cu12==10.3.6.82",
    "nvidia-cusolver-cu12==11.6.3.83",
    "nvidia-cusparse-cu12==12.5.1.3",
    "nvidia-nccl-cu12==2.27.7",
    "nvidia-nvjitlink-cu12==12.6.85",  # no older than the compiler
]
DASK = ["dask[distributed]>=2026.1"]
CHECKS = ["httpx", "hypothesis", "import-linter", "jax", "mypy", "openai", "pandas", "playwright", "psutil", "pytest"]
CHECKS += ["gcp-storage-emulator", "pytest-socket", "pytest-xdist", "ruff", "scipy"]

setup(
    name="glimpse",
    version="0.3.0",
    description="From raw conversation dumps to a response model that replies by segment sampling",
    long_description=Path(__file__).with_name("README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    license="MIT",
    python_requires=">=3.13,<3.14",  # CONTRIBUTING.md explains the upper bound.
    packages=find_packages(include=["schemas*", "pipelines*", "trainer*"]),
    package_data={"": ["*.txt", "static/*", "py.typed"]},
    install_requires=BOTH + PIPELINES + TRAINER,
    extras_require={"gpu": GPU, "dask": DASK, "dev": DASK + CHECKS},
)
