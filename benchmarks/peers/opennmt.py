"""Drives OpenNMT-py, in its own environment, on our token ids: each id is a word of its text files."""

import json
import os
import re
import subprocess
from pathlib import Path

import numpy as np

from schemas.records import PairBatch
from schemas.text.special_tokens import BOS_ID, EOS_ID, PAD_ID, UNK_ID
from trainer.jobs.shards import Shards
from trainer.models.backbone import Backbone
from trainer.models.input_feeding_lstm import InputFeedingLstmConfig

_SPECIALS = [UNK_ID, PAD_ID, BOS_ID, EOS_ID]  # in the order of OpenNMT-py's vocabulary


def write_ids(path: Path, rows: np.ndarray, suffix: str = "") -> None:
    path.write_text("".join(" ".join(map(str, row[row != PAD_ID])) + suffix + "\n" for row in rows))


class OpenNmt:
    def __init__(self, python: str, directory: Path, shards: Shards, shape: InputFeedingLstmConfig) -> None:
        self.python, self.directory, self.shards, self.shape = python, directory, shards, shape

    def train(self, steps: int, report_every: int, pairs: int) -> list[tuple[float, float]]:
        """Returns the target tokens and the seconds of each report's steps."""
        self._configure(pairs, train_steps=steps, save_checkpoint_steps=steps, report_every=report_every)
        log = self._run("-m", "onmt.bin.train", "-config", "config.yaml")
        reports = re.findall(r"bsz: *\d+/ *(\d+)/ *\d+; *\d+/ *(\d+) tok/s", log)
        return [(int(tokens) * report_every, int(tokens) * report_every / int(rate)) for tokens, rate in reports]

    def train_and_score(self, minutes: float, held_out: PairBatch) -> dict[str, float]:
        """Trains on all pairs. Returns the `steps` taken, and the summed `loss` and the `labels` of `held_out`."""
        corpora = {"valid": self._write_corpus("valid", held_out)}
        # Like `small`, it is scored on averaged weights, which suit a higher rate.
        self._configure(self.shards.manifest.counts["train"].pairs, corpora, learning_rate=0.002, average_decay=1e-4)
        log = self._run(Path(__file__).with_name("opennmt_timed.py").resolve(), minutes, "-config", "config.yaml")
        return json.loads(log.splitlines()[-1])

    def beam_search(self, network: Backbone, prompts: np.ndarray, width: int, cap: int, batch_sizes: list[int]) -> dict:
        """Decodes with the weights of `network`. Returns `seconds` and `replies` by batch size."""
        self.train(steps=1, report_every=1, pairs=64)
        np.savez(self.directory / "weights.npz", **self._convert_to_torch(network))
        write_ids(self.directory / "prompts.txt", prompts, " </s>")
        self._run(Path(__file__).with_name("opennmt_decode.py").resolve(), ".", width, cap, *batch_sizes)
        return {int(size): result for size, result in json.loads((self.directory / "results.json").read_text()).items()}

    def _configure(self, pairs: int, corpora: dict | None = None, **options: object) -> None:
        words = range(len(_SPECIALS), self.shards.vocabulary.size)
        (self.directory / "words.txt").write_text("".join(f"{word}\t1\n" for word in words))
        config = {
            "data": {
                "corpus": self._write_corpus("corpus", self.shards.read_first_pairs("train", pairs)),
                **(corpora or {}),
            },
            "src_vocab": "words.txt",
            "tgt_vocab": "words.txt",
            "vocab_size_multiple": 1,
            "save_model": "model",
            "layers": self.shape.layers,
            "hidden_size": self.shape.units,
            "word_vec_size": self.shape.embedding_size,
            "dropout": [self.shape.dropout],
            "batch_size": 64,
            "bucket_size": pairs,
            "optim": "adam",
            "learning_rate": 0.001,
            "num_workers": 0,
        }
        (self.directory / "config.yaml").write_text(json.dumps(config | options))

    def _write_corpus(self, name: str, pairs: PairBatch) -> dict[str, str]:
        paths = {"path_src": f"{name}.source", "path_tgt": f"{name}.target"}
        write_ids(self.directory / paths["path_src"], pairs.prompt_ids.numpy(), " </s>")
        write_ids(self.directory / paths["path_tgt"], pairs.response_ids.numpy())
        return paths

    def _convert_to_torch(self, network: Backbone) -> dict[str, np.ndarray]:
        ids = [*_SPECIALS, *range(len(_SPECIALS), self.shards.vocabulary.size)]
        table = "embeddings.make_embedding.emb_luts.0.weight"
        weights = {
            f"model.encoder.{table}": network.source_embedding.embeddings.numpy()[ids],
            f"model.decoder.{table}": network.target_embedding.embeddings.numpy()[ids],
            "model.decoder.attn.linear_in.weight": network.keys.kernel.numpy(),
            "model.decoder.attn.linear_out.weight": network.combine.numpy().T,
            "generator.weight": network.projection.kernel.numpy().T[ids],
            "generator.bias": network.projection.bias.numpy()[ids],
        }
        for depth, layer in enumerate(network.encoder):
            inputs, recurrent = np.split(network.decoder.kernels[depth].numpy(), 2)
            inputs = inputs if depth else np.vstack([network.decoder.token_kernel.numpy(), inputs])
            sides = {
                f"model.encoder.rnn.{{}}_l{depth}": layer.get_weights(),
                f"model.decoder.rnn.layers.{depth}.{{}}": (inputs, recurrent, network.decoder.biases[depth].numpy()),
            }
            for name, (kernel, recurrent, bias) in sides.items():
                parts = {"weight_ih": kernel.T, "weight_hh": recurrent.T, "bias_ih": bias, "bias_hh": 0 * bias}
                weights |= {name.format(part): values for part, values in parts.items()}
        return weights

    def _run(self, *arguments: object) -> str:
        # OpenNMT-py's checkpoints hold pickled options, and these are the ones that it has just written.
        environment = os.environ | {"TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD": "1"}
        command = [os.path.abspath(self.python), *map(str, arguments)]
        process = subprocess.run(command, cwd=self.directory, env=environment, capture_output=True, text=True)
        if process.returncode:
            raise RuntimeError(process.stderr)
        return process.stderr
