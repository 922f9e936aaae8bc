"""Compares the T5 backbone with the transformers library on PyTorch.

Both load the same pretrained weights, and the benchmark fails if a logit differs by more than 0.001. A job directory is
compared with its transformers export, and with its PEFT export. The token ids must equal those of tokenizer.json.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import tensorflow as tf

import trainer
from benchmarks.peers.transformers_training import to_t5_ids
from schemas.support import cli
from schemas.text import glimpse
from schemas.text.special_tokens import BOS_ID, PAD_ID
from trainer import prompts

TOLERANCE = 1e-3


def compare_logits(name: str, peer: str, work_dir: Path) -> float:
    """Returns the maximum absolute difference. Some rows are padded, and one exceeds `position_reach`."""
    model = trainer.load(name)
    peer_models = {"transformers": [model.source.name]}
    if model.about.job:
        peer_models = {"transformers": [model.export(work_dir / "merged", format="huggingface")]}
        if model.source.config.training.lora_rank:
            peer_models["PEFT"] = [model.source.base_repository.name, model.export(work_dir / "adapter", format="peft")]
    texts = prompts.load_context_free_prompts()
    text_batches = [
        [*texts[start : start + 3], " ".join(texts[start : start + 20]), "Ｆull-width ﬁne"] for start in (0, 50)
    ]
    ids = [model.source.tokenizer.encode(tf.constant(batch)).to_tensor() for batch in text_batches]
    (source, tokens, labels), _ = glimpse.split_pairs(*ids, 0)
    np.savez(work_dir / "inputs.npz", input_ids=to_t5_ids(source.numpy()), decoder_input_ids=to_t5_ids(tokens.numpy()))
    (work_dir / "sources.json").write_text(json.dumps(text_batches[0]))
    logits = np.delete(model.context.model.network(source, tokens).numpy(), [PAD_ID, BOS_ID], axis=-1)
    differences = []
    for library, paths in peer_models.items():
        subprocess.run([peer, Path(__file__).parent / "peers/t5_in_torch.py", work_dir, *paths], check=True)
        difference = np.abs(logits - np.load(work_dir / "logits.npy")[..., 1 : 1 + logits.shape[-1]])[labels != PAD_ID]
        print(f"{name} in {library}: {difference.size:,} logits differ by {difference.max():.1e} at most")
        differences.append(difference.max())
    return np.max(differences)


def main() -> None:
    parser = cli.ArgumentParser("python -m benchmarks.t5", __doc__)
    parser.add_argument("models", nargs="+", metavar="MODEL_OR_JOB")
    parser.add_argument(
        "--peer", required=True, metavar="PYTHON", help="the Python interpreter of the environment with PyTorch"
    )
    flags = parser.parse_args()
    for name in flags.models:
        with tempfile.TemporaryDirectory() as work_dir:
            if not compare_logits(name, flags.peer, Path(work_dir)) <= TOLERANCE:
                sys.exit(f"{name}: the logits differ by more than {TOLERANCE}")


if __name__ == "__main__":
    cli.run_command(main)
