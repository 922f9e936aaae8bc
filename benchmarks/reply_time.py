"""Measures the CPU time of whole replies by each decoder, and of llama-server's greedy replies in 8 bits.

    python -m benchmarks.reply_time smollm2-360m runs/job --server llama-server --http

The prompts are every n-th of the everyday prompts of `benchmarks.replies`. They run one at a time, after a warm-up, and
the decoders alternate, because a machine's speed drifts.
"""

import contextlib
import gc
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import httpx
import numpy as np
import psutil

import trainer
from benchmarks import llama_server, replies, serving
from schemas.support import cli


class Decoder(NamedTuple):
    process: psutil.Process
    generate_reply: Callable[[str], str]


def request_reply(client: httpx.Client, prompt: str, **options: Any) -> str:
    body = {"messages": [{"role": "user", "content": prompt}], **options}
    return client.post("/v1/chat/completions", json=body).raise_for_status().json()["choices"][0]["message"]["content"]


@contextlib.contextmanager
def open_decoders(name: str, names: list[str], server: str | None, http: bool, **common: Any) -> Iterator[dict]:
    model, options = trainer.load(name), dict(map(replies.parse_decoder, names))
    decoders = {label: Decoder(psutil.Process(), partial(model.reply, **common, **options[label])) for label in options}
    with contextlib.ExitStack() as stack:
        if server:
            directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            path = model.export(directory / "model.gguf", format="gguf", dtype="q8_0")
            client = stack.enter_context(llama_server.run_server(server, path))
            [process] = [child for child in psutil.Process().children() if path in child.cmdline()]
            decoders["llama.cpp"] = Decoder(process, partial(request_reply, client, temperature=0, **common))
        if http:
            process, url = stack.enter_context(serving.start_server(name, []))
            client = stack.enter_context(httpx.Client(base_url=httpx.URL(url).join("/"), timeout=600, trust_env=False))
            for label in ("greedy", "default"):
                decoders[f"{label}, HTTP"] = Decoder(
                    process, partial(request_reply, client, **common, **options[label])
                )
        yield decoders


def measure_reply(decoder: Decoder, prompt: str) -> list[float]:
    """Returns the CPU seconds, the wall seconds and the reply's length."""
    cpu_start, start = sum(decoder.process.cpu_times()[:2]), time.perf_counter()
    reply = decoder.generate_reply(prompt)
    return [sum(decoder.process.cpu_times()[:2]) - cpu_start, time.perf_counter() - start, len(reply)]


def main() -> None:
    parser = cli.ArgumentParser("python -m benchmarks.reply_time", __doc__)
    parser.add_argument("models", nargs="+", metavar="MODEL")
    parser.add_argument("--decoders", nargs="+", default=list(replies.DECODERS), help="as in benchmarks.replies")
    parser.add_argument("--server", metavar="FILE", help="the llama-server executable")
    parser.add_argument("--http", action="store_true", help="also time greedy and default replies from trainer.serve")
    parser.add_argument("--count", type=int, default=10, help="the number of prompts")
    parser.add_argument("--max_tokens", type=int, default=128)
    flags = parser.parse_args()
    prompts = [prompt.turns[0] for prompt in replies.read_prompts("everyday", "test") if len(prompt.turns) == 1]
    prompts = prompts[:: max(len(prompts) // flags.count, 1)][: flags.count]

    print("| Model | Decoder | CPU seconds | Over greedy | Wall seconds | Mean characters |")
    for name in flags.models:
        arguments = name, flags.decoders, flags.server, flags.http
        with open_decoders(*arguments, max_tokens=flags.max_tokens, seed=1) as decoders:
            for decoder in decoders.values():
                decoder.generate_reply("Reply with the word yes.")
            rows = [[measure_reply(decoder, prompt) for decoder in decoders.values()] for prompt in prompts]
            means = dict(zip(decoders, np.mean(rows, axis=0), strict=True))
            decoders.clear()
        for label, (cpu_seconds, seconds, length) in means.items():
            ratio = cpu_seconds / means["greedy, HTTP" if "HTTP" in label else "greedy"][0]
            print(f"| {name} | {label} | {cpu_seconds:.1f} | {ratio:.2f} | {seconds:.1f} | {length:.0f} |")
        sys.stdout.flush()
        gc.collect()  # A model has reference cycles, and two may not fit in memory.


if __name__ == "__main__":
    cli.run_command(main)
