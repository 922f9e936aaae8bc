"""Times the beam search of an lstm_word job's export, from text to text, against OpenNMT-py with the same weights."""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import tensorflow as tf

import trainer
from benchmarks.peers.opennmt import OpenNmt
from schemas.text.special_tokens import EOS_ID
from trainer.inference.model import Model
from trainer.jobs.job import Job
from trainer.jobs.shards import Shards


class BeamSearchBenchmark:
    def __init__(self, job_dir: str, prompt_count: int, length: int | None, temp_dir: Path) -> None:
        self.temp_dir, self.job, self.length = temp_dir, Job.open(job_dir), length
        self.model = trainer.load(job_dir, max_tokens=length or self.job.preprocessing_config.max_response_tokens)
        self.context = self.model.context
        if length:
            bias = self.context.model.network.projection.bias
            bias.assign(tf.tensor_scatter_nd_update(bias, [[EOS_ID]], [-1e4]))
        self.shards = Shards.open(self.job.data_dir)
        self.pairs = self.shards.read_first_pairs("test", prompt_count, self.job.config.network.length_limit)

    def export_model(self) -> Model:
        return trainer.load(self.model.export(self.temp_dir / "export", methods=["beam_search"]))

    def measure_throughput(self, model: Model, method: str, batch_size: int) -> tuple[float, list[str]]:
        """Returns the tokens per second and the responses."""
        prompts = [prompt.decode() for prompt in self.pairs.context.numpy()]
        model.reply(prompts[:4], method=method, seed=0)
        start = time.perf_counter()
        batches = (prompts[offset : offset + batch_size] for offset in range(0, len(prompts), batch_size))
        replies = [reply for batch in batches for reply in model.reply(batch, method=method, seed=0)]
        seconds = time.perf_counter() - start
        return self.count_tokens(self.job.tokenizer.encode(replies)) / seconds, replies

    def count_tokens(self, ids: tf.RaggedTensor) -> int:
        return self.length * int(ids.nrows()) if self.length else int(tf.size(ids)) + int(ids.nrows())

    def compare_with_peer(self, peer_python: str) -> None:
        peer, config = OpenNmt(peer_python, self.temp_dir, self.shards, self.job.config.network), self.context.config
        network, prompts = self.context.model.network, self.pairs.prompt_ids.numpy()
        results = peer.beam_search(network, prompts, config.beam_width, config.max_tokens, [1, 32])
        model = self.export_model()
        for batch_size, peer_result in results.items():
            ids = tf.ragged.constant([list(map(int, reply.split())) for reply in peer_result["replies"]])
            peer_rate = self.count_tokens(ids) / peer_result["seconds"]
            rate, replies = self.measure_throughput(model, "beam_search", batch_size)
            match_rate = np.mean(
                self.job.tokenizer.decode(ids.to_tensor()).numpy() == [text.encode() for text in replies]
            )
            print(
                f"batches of {batch_size}: {rate:,.0f} tokens/s against OpenNMT-py's {peer_rate:,.0f}, "
                f"{rate / peer_rate:.2f} times; {match_rate:.0%} of the replies are the same"
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("job")
    parser.add_argument("--peer", required=True, metavar="PYTHON", help="the interpreter of the peers' environment")
    parser.add_argument("--prompts", type=int, default=320)
    parser.add_argument("--length", type=int, help="suppress EOS, so that both decode this many tokens")
    flags = parser.parse_args()
    with tempfile.TemporaryDirectory() as temp_dir:
        BeamSearchBenchmark(flags.job, flags.prompts, flags.length, Path(temp_dir)).compare_with_peer(flags.peer)


if __name__ == "__main__":
    main()
