#!/usr/bin/env bash
# Installs the peers into their own environment: install.sh DIRECTORY
set -euo pipefail
root="$(dirname "$0")/../.."
make --silent --directory "$root" .uv/bin/uv
uv="$root/.uv/bin/uv"
"$uv" venv --python "$(cat "$root/.python-version")" "$1"
"$uv" pip install --compile-bytecode --python "$1" torch==2.13.0 configargparse ctranslate2 fasttext \
  protobuf pyahocorasick pyonmttok pyyaml rapidfuzz sacrebleu sentencepiece six spacy tensorboard transformers==5.27.1 \
  peft trl==1.21.1
"$uv" pip install --python "$1" --no-deps OpenNMT-py==3.5.1  # its own pins require an older PyTorch
