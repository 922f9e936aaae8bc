"""Calls peers/llama_in_torch.py, without importing TensorFlow."""

import subprocess
from pathlib import Path

from schemas.text.hub import resolve_model_id


def run_peer(python: str, *arguments: object) -> None:
    subprocess.run([python, Path(__file__).parent / "peers/llama_in_torch.py", *map(str, arguments)], check=True)


def resolve_model_name(name: str, peer: str, work_dir: Path) -> str:
    """Has the peer write the model if `name` is "random-NAME", where NAME is a key of its `_RANDOM_CONFIGS`."""
    if not name.startswith("random-"):
        return resolve_model_id(name)
    # A model of a published size, such as 0.6b, gets the largest vocabulary, which is closest to Qwen's.
    tokenizer_model = "smollm3-3b" if name.endswith("b") else "smollm2-135m"
    run_peer(peer, "random", work_dir / name, name.removeprefix("random-"), resolve_model_id(tokenizer_model))
    return str(work_dir / name)
