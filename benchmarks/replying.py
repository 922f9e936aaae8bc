"""Times the export of a fine-tuned T5 or Llama against other inference libraries with the same weights.

EOS is suppressed on both sides, so that all responses have the same length. The sides alternate for each prompt,
because a machine's speed drifts. `benchmarks.serving` measures latency over HTTP.
"""

import contextlib
import dataclasses
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import tensorflow as tf
from msgspec.structs import replace

import trainer
from schemas.support import cli
from schemas.text.special_tokens import EOS_ID
from trainer import prompts
from trainer.decoding.settings import GenerationConfig
from trainer.inference.model import Model
from trainer.inference.settings import LoadOptions
from trainer.jobs.job import Job

RESPONSE_TOKENS, LONG_RESPONSE_TOKENS = 20, 224
_SPIN_WAIT_SECONDS = 0.25  # how long a peer's idle threads spin after a request


def load_without_eos(job: Job) -> Model:
    shards = replace(job.metadata.shards, max_response_tokens=LONG_RESPONSE_TOKENS, max_prompt_tokens=256)
    model = Model.from_source(
        dataclasses.replace(job, metadata=replace(job.metadata, shards=shards)), LoadOptions(), GenerationConfig()
    )
    network, compute_logits = model.context.model.network, model.context.model.network.compute_logits
    network.compute_logits = lambda features: compute_logits(features) - tf.one_hot(EOS_ID, job.vocabulary.size, 1e4)
    return model


@contextlib.contextmanager
def start_peer_process(python: str, directory: str) -> Iterator[Callable[..., float]]:
    arguments = [python, Path(__file__).parent / "peers/replying.py", directory]
    with subprocess.Popen(arguments, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:

        def time_request(**request: object) -> float:
            print(json.dumps(request), file=process.stdin, flush=True)
            seconds = float(process.stdout.readline())
            time.sleep(_SPIN_WAIT_SECONDS)
            return seconds

        yield time_request


def compare_latency(
    model: Model, peer: Callable[..., float], options: dict, peer_specs: list[dict], prompt_count: int
) -> None:
    method, texts = options.get("method", "segment_sample"), prompts.load_context_free_prompts()
    config = model.resolve_config(method, {name: value for name, value in options.items() if name != "method"})
    random_prompts = texts[-config.num_random_prompts :] if method == "segment_sample" else []
    for prompt_length, prompt_texts in {
        "short": texts,
        "long": [" ".join(texts[offset:][:12]) for offset in range(prompt_count + 1)],
    }.items():
        rows = []
        for prompt in prompt_texts[: prompt_count + 1]:
            start = time.perf_counter()
            model.reply(prompt, seed=0, max_tokens=RESPONSE_TOKENS, **options)
            request = {
                "prompt": prompt,
                "random_prompts": random_prompts,
                "length": RESPONSE_TOKENS,
                "settings": config.get_graph_settings(),
            }
            rows.append([time.perf_counter() - start, *(peer(**request, **peer_spec) for peer_spec in peer_specs)])
        glimpse_ms, *peer_ms = np.median(rows[1:], axis=0) * 1000 / RESPONSE_TOKENS  # the first prompt is a warm-up
        comparisons = [
            f"{spec['peer']} {spec['precision']} {ms:.1f} ({glimpse_ms / ms:.2f})"
            for spec, ms in zip(peer_specs, peer_ms, strict=True)
        ]
        print(
            f"{options or 'default'}, {prompt_length} prompts, ms per token: "
            f"Glimpse {glimpse_ms:.1f}; {'; '.join(comparisons)}",
            flush=True,
        )


def measure_late_token_slowdown(model: Model, method: str) -> None:
    """Prints the ratio of the times for one response's last 32 tokens and its first 32."""
    rows, times, tokens = [{"prompt": "Tell me about your hometown.", "seed": 0}], [time.perf_counter()], [0]
    for [row] in model.generate_steps(method, rows, model.resolve_config(method, {})):
        times.append(time.perf_counter())
        tokens.append(row["response_tokens"])
    start, early, late, end = np.interp([0, 32, LONG_RESPONSE_TOKENS - 32, LONG_RESPONSE_TOKENS], tokens, times)
    print(f"{method}: a late token takes {(end - late) / (early - start):.2f} times an early one", flush=True)


def measure_time_to_first_response(export_dir: str) -> None:
    start = time.perf_counter()
    subprocess.run(
        [sys.executable, "-m", "trainer.chat", "--model", export_dir, f"--max_tokens={RESPONSE_TOKENS}", "Hello."],
        check=True,
        capture_output=True,
    )
    print(f"trainer.chat gives its first reply after {time.perf_counter() - start:.1f} s", flush=True)


def build_cases(model: Model, llama_cpp_dir: str | None, directory: str) -> list[tuple[dict, list[dict]]]:
    """Returns each decoder's options with its peers. Writes llama.cpp's files to `directory`."""
    sample = {"method": "sample"}
    if not model.source.is_decoder_only:
        peer_specs = [{"peer": "CTranslate2", "precision": precision} for precision in ("float32", "int8")]
        return [(sample, peer_specs), ({"paper": True}, peer_specs), ({}, peer_specs)]
    llama_cpp_specs = [
        {
            "peer": "llama.cpp",
            "precision": dtype,
            "bin_dir": llama_cpp_dir,
            "gguf_path": model.export(f"{directory}/{dtype}.gguf", format="gguf", dtype=dtype),
        }
        for dtype in (("float32", "q8_0") if llama_cpp_dir else ())
    ]
    return [(sample, llama_cpp_specs), ({}, [{"peer": "transformers", "precision": "float32"}])]


def main() -> None:
    parser = cli.ArgumentParser("python -m benchmarks.replying", __doc__)
    parser.add_argument("job")
    parser.add_argument("--peer", required=True, metavar="PYTHON", help="the interpreter of the peers' environment")
    parser.add_argument("--llama_cpp", metavar="DIR", help="the directory of llama-bench, for a Llama job")
    parser.add_argument("--prompts", type=int, default=10)
    flags = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        original = load_without_eos(Job.open(flags.job))
        model = trainer.load(original.export(f"{directory}/savedmodel"))
        with start_peer_process(flags.peer, original.export(f"{directory}/huggingface", format="huggingface")) as peer:
            for options, peer_specs in build_cases(original, flags.llama_cpp, directory):
                compare_latency(model, peer, options, peer_specs, flags.prompts)
        for method in ("sample", "segment_sample"):
            measure_late_token_slowdown(model, method)
        measure_time_to_first_response(f"{directory}/savedmodel")


if __name__ == "__main__":
    cli.run_command(main)
