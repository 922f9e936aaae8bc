"""Times `trainer.serve` on the loopback interface: startup, 1 and 16 clients, and latency during `score`.

    python -m benchmarks.serving EXPORT [--seconds N] [--max_tokens N] [--method NAME] [flags for trainer.serve]

Each client has one connection, and sends its next request when the previous one completes. The short prompts are the
built-in ones, and a long prompt joins 20 of them. The OpenAI API is streamed, so it also has a time to first text.
"""

import argparse
import asyncio
import contextlib
import dataclasses
import itertools
import json
import subprocess
import sys
import time
from collections.abc import Awaitable, Callable, Iterator
from typing import Any, NamedTuple

import httpx
import numpy as np
import psutil

from trainer import prompts
from trainer.decoding.methods import DEFAULT_METHOD

SHORT_PROMPTS = prompts.load_context_free_prompts()
LONG_PROMPTS = [" ".join((SHORT_PROMPTS * 2)[start : start + 20]) for start in range(len(SHORT_PROMPTS))]
SCORED_ROWS = 32


class Timing(NamedTuple):
    first_text_seconds: float
    total_seconds: float
    characters: int


@dataclasses.dataclass(frozen=True)
class ApiClient:
    predict_url: str
    method: str
    settings: dict[str, Any]

    async def call_predict(self, client: httpx.AsyncClient, prompt: str, seed: int) -> Timing:
        start = time.perf_counter()
        body = {"signature_name": self.method, "instances": [{"prompt": prompt, "seed": seed}]} | self.settings
        [row] = (await client.post(self.predict_url, json=body)).raise_for_status().json()["predictions"]
        return Timing(seconds := time.perf_counter() - start, seconds, len(row["response"]))

    async def call_chat_completions(self, client: httpx.AsyncClient, prompt: str, seed: int) -> Timing:
        start, arrival_times, text = time.perf_counter(), [], ""
        body = {"method": self.method, "messages": [{"role": "user", "content": prompt}], "seed": seed, "stream": True}
        url = httpx.URL(self.predict_url).join("/v1/chat/completions")
        async with client.stream("POST", url, json=body | self.settings) as response:
            async for line in response.raise_for_status().aiter_lines():
                if line.startswith("data: {"):
                    text += json.loads(line.removeprefix("data: "))["choices"][0]["delta"].get("content", "")
                    arrival_times += [time.perf_counter() - start] if text else []
        return Timing(arrival_times[0], arrival_times[-1], len(text))

    async def call_score(self, client: httpx.AsyncClient, response: str, rows: int) -> httpx.Response:
        body = {"signature_name": "score", "inputs": {"prompt": SHORT_PROMPTS[:rows], "response": [response] * rows}}
        return await client.post(self.predict_url, json=body)


type RequestFunction = Callable[[httpx.AsyncClient, str, int], Awaitable[Timing]]


@contextlib.contextmanager
def start_server(export_dir: str, flags: list[str]) -> Iterator[tuple[psutil.Popen, str]]:
    """Yields the process and its predict URL."""
    command = [sys.executable, "-m", "trainer.serve", "--model", export_dir, *flags, "--host=127.0.0.1", "--port=0"]
    with psutil.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            url = next((line.split()[-1] for line in process.stdout if line.startswith("API:")), None)
            yield process, url or sys.exit("the server did not start")
        finally:
            process.terminate()


def create_http_client() -> httpx.AsyncClient:
    return httpx.AsyncClient(timeout=600, trust_env=False, verify=False)  # there is no TLS to set up


async def measure_under_load(
    send_request: RequestFunction, texts: list[str], client_count: int, seconds: float, process: psutil.Process
) -> str:
    """Sends requests for `seconds`, waits for the pending ones, and returns the table cells."""
    seeded_prompts, timings = enumerate(itertools.cycle(texts)), []

    async def run_client() -> None:
        async with create_http_client() as client:
            while time.perf_counter() < start + seconds:
                seed, prompt = next(seeded_prompts)
                timings.append(await send_request(client, prompt, seed))

    start, _ = time.perf_counter(), process.cpu_percent()
    await asyncio.gather(*(run_client() for _ in range(client_count)))
    rate, cores = len(timings) / (time.perf_counter() - start), process.cpu_percent() / 100
    first_text_seconds, total_seconds, characters = np.transpose(timings)
    return (
        f"{len(timings)} | {characters.mean():.0f} | {rate:.2f} | {np.median(first_text_seconds) * 1000:,.0f} | "
        f"{np.median(total_seconds) * 1000:,.0f} | {np.percentile(total_seconds, 95) * 1000:,.0f} | {cores:.2f}"
    )


async def measure_latency_during_scoring(api_client: ApiClient, client: httpx.AsyncClient) -> str:
    """Measures the latency of a short prompt while the server scores responses of about the maximum length."""
    response = " ".join(SHORT_PROMPTS)[:2400]
    while (await api_client.call_score(client, response, 1)).is_error:
        response = response[: len(response) * 7 // 8] or sys.exit("the server rejects every score request")
    baseline = await api_client.call_predict(client, SHORT_PROMPTS[0], 0)
    start, scoring, latencies = (
        time.perf_counter(),
        asyncio.create_task(api_client.call_score(client, response, SCORED_ROWS)),
        [],
    )
    while not (await asyncio.wait([scoring], timeout=baseline.total_seconds if latencies else 0.05))[0]:
        latencies.append((await api_client.call_predict(client, SHORT_PROMPTS[0], 0)).total_seconds)
    scoring.result().raise_for_status()
    return (
        f"A short reply took {baseline.total_seconds:.2f} s alone, "
        f"and at most {max(latencies, default=np.nan):.2f} s in {len(latencies)} "
        f"tries behind a score of {SCORED_ROWS} responses of {len(response):,} characters, "
        f"which took {time.perf_counter() - start:.1f} s with them."
    )


async def run_benchmark(api_client: ApiClient, process: psutil.Process, start_time: float, seconds: float) -> None:
    async with create_http_client() as client:
        startup_seconds = time.perf_counter() - start_time
        await api_client.call_predict(client, SHORT_PROMPTS[0], 0)
        print(f"Ready in {startup_seconds:.1f} s, with the first reply at {time.perf_counter() - start_time:.1f} s.\n")
        print("| Protocol | Prompts | Clients | Replies | Characters each | Replies a second ", end="")
        print("| First text, ms | Whole reply, ms | 95th percentile | Cores busy |\n|---|---|" + "--:|" * 8)
        protocols = {"TF Serving": api_client.call_predict, "OpenAI": api_client.call_chat_completions}
        lengths = {"short": SHORT_PROMPTS, "long": LONG_PROMPTS}
        for protocol, length, client_count in itertools.product(protocols, lengths, (1, 16)):
            cells = await measure_under_load(protocols[protocol], lengths[length], client_count, seconds, process)
            print(f"| {protocol} | {length} | {client_count} | {cells} |", flush=True)
        print(f"\n{await measure_latency_during_scoring(api_client, client)}")
    print(f"The server then held {process.memory_info().rss / 1e6:,.0f} MB.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("export")
    parser.add_argument("--seconds", type=float, default=8, help="duration of each load test")
    parser.add_argument("--max_tokens", type=int, help="maximum response length (default: the export's)")
    parser.add_argument("--method", default=DEFAULT_METHOD)
    flags, server_flags = parser.parse_known_args()
    start_time = time.perf_counter()
    with start_server(flags.export, server_flags) as (process, url):
        api_client = ApiClient(url, flags.method, {"max_tokens": flags.max_tokens})
        asyncio.run(run_benchmark(api_client, process, start_time, flags.seconds))


if __name__ == "__main__":
    main()
