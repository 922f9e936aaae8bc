"""Runs in the peers' environment: loads our weights into an OpenNMT-py checkpoint, and times its beam search.

opennmt_decode.py DIRECTORY BEAM_WIDTH MAX_TOKENS BATCH_SIZE...
"""

import json
import sys
import time
from pathlib import Path

import numpy as np
import torch
from onmt import opts
from onmt.inference_engine import InferenceEnginePY
from onmt.utils.parse import ArgumentParser


def load_glimpse_weights(directory: Path) -> Path:
    checkpoint = torch.load(directory / "model_step_1.pt", weights_only=False)
    weights = np.load(directory / "weights.npz")
    for part in ("model", "generator"):
        for name, tensor in checkpoint[part].items():
            tensor.copy_(torch.from_numpy(weights[f"{part}.{name}"]))
    torch.save(checkpoint, directory / "ours.pt")
    return directory / "ours.pt"


def main() -> None:
    directory, (width, max_tokens, *batch_sizes) = Path(sys.argv[1]), sys.argv[2:]
    model, prompts = load_glimpse_weights(directory), (directory / "prompts.txt").read_text().splitlines()
    results = {}
    for batch_size in batch_sizes:
        parser = ArgumentParser()
        opts.translate_opts(parser)
        flags = f"-beam_size {width} -max_length {max_tokens} -min_length 1 -batch_size {batch_size} -batch_type sents"
        flags += " -length_penalty none -alpha 0 -max_length_ratio 0 -ban_unk_token -log_file_level ERROR"
        options = parser.parse_args(["-model", str(model), "-src", "unused", *flags.split()])
        ArgumentParser._get_all_transform_translate(options)
        engine = InferenceEnginePY(options)
        engine.infer_list(prompts[:4])
        start = time.perf_counter()
        _, replies = engine.infer_list(prompts)
        results[batch_size] = {"seconds": time.perf_counter() - start, "replies": [best[0] for best in replies]}
    (directory / "results.json").write_text(json.dumps(results))


if __name__ == "__main__":
    main()
