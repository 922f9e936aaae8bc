"""Exports each model as GGUF, and compares llama-server's prompt ids and greedy replies with Glimpse's.

Fails if the ids differ, or if a reply differs in float32 or float16. Coarser types are only
reported. A MODEL is a job, a pretrained model, or "random-NAME" as in benchmarks.llama, which needs --peer.
"""

import argparse
import contextlib
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import httpx

import trainer
from benchmarks.llama import build_conversations, encode_prompts
from benchmarks.llama_peer import resolve_model_name
from schemas.support import cli
from trainer import prompts
from trainer.exporting.settings import FORMAT_DTYPES

_EXACT_DTYPES = ("float32", "float16")


@contextlib.contextmanager
def run_server(executable: str, gguf_path: str) -> Iterator[httpx.Client]:
    """Yields a client of a server on a free loopback port."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    command = [executable, "--model", gguf_path, "--port", str(port), "--ctx-size", "2048", "--offline"]
    with (
        tempfile.TemporaryFile("w+") as log,
        subprocess.Popen(command, stdout=log, stderr=log) as server,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=300, trust_env=False) as client,
    ):
        try:
            while not _is_ready(client):
                if server.poll() is not None:
                    log.seek(0)
                    sys.exit(f"{log.read()}{executable} exited with status {server.returncode}")
                time.sleep(0.1)
            yield client
        finally:
            server.terminate()


def compare_replies(name: str, flags: argparse.Namespace, work_dir: Path) -> bool:
    model = trainer.load(resolve_model_name(name, flags.peer, work_dir))
    questions = [[{"role": "user", "content": text}] for text in prompts.load_context_free_prompts()[100:]]
    conversations = (build_conversations() + questions)[: flags.count]
    _, expected_ids = encode_prompts(model, conversations)
    expected_replies = model.reply(conversations, method="greedy", max_tokens=flags.max_tokens)
    is_equal = True
    for dtype in flags.dtypes:
        path = Path(model.export(work_dir / f"{dtype}.gguf", format="gguf", dtype=dtype))
        with run_server(flags.server, str(path)) as client:
            results = [_request_reply(client, messages, flags.max_tokens) for messages in conversations]
        prompt_ids, replies, finish_reasons = map(list, zip(*results, strict=True))
        mismatches = [
            pair for pair in zip(expected_replies, replies, strict=True) if pair[0].strip() != pair[1].strip()
        ]
        print(
            f"{name} in {dtype}, {path.stat().st_size / 1e6:,.0f} MB: equal ids: {prompt_ids == expected_ids}; "
            f"{len(mismatches)} of {len(replies)} greedy replies differ; {finish_reasons.count('stop')} end with EOS",
            *(mismatches if dtype in _EXACT_DTYPES else []),
            sep="\n",
        )
        is_equal &= prompt_ids == expected_ids and not (mismatches and dtype in _EXACT_DTYPES)
        path.unlink()
    return is_equal


def _request_reply(client: httpx.Client, messages: list[dict[str, str]], max_tokens: int) -> tuple[list[int], str, str]:
    """Returns the prompt's ids, the greedy reply and its finish reason."""

    def post(path: str, **body: object) -> dict:
        return client.post(path, json=body).raise_for_status().json()

    prompt = post("/apply-template", messages=messages)["prompt"]
    [choice] = post("/v1/chat/completions", messages=messages, temperature=0, max_tokens=max_tokens)["choices"]
    prompt_ids = post("/tokenize", content=prompt, add_special=True)["tokens"]
    return prompt_ids, choice["message"]["content"], choice["finish_reason"]


def _is_ready(client: httpx.Client) -> bool:
    try:
        return client.get("/health").is_success
    except httpx.ConnectError:
        return False


def main() -> None:
    parser = cli.ArgumentParser("python -m benchmarks.llama_server", __doc__)
    parser.add_argument("models", nargs="+", metavar="MODEL")
    parser.add_argument("--server", default="llama-server", metavar="FILE", help="the llama-server executable")
    parser.add_argument("--peer", metavar="PYTHON", help="the Python interpreter of the environment with PyTorch")
    parser.add_argument("--dtypes", nargs="+", choices=FORMAT_DTYPES["gguf"], default=FORMAT_DTYPES["gguf"][:1])
    parser.add_argument("--count", type=int, default=20, help="the number of conversations")
    parser.add_argument("--max_tokens", type=int, default=32, help="the maximum reply length")
    flags = parser.parse_args()
    failed_names = []
    for name in flags.models:
        with tempfile.TemporaryDirectory() as work_dir:
            if not compare_replies(name, flags, Path(work_dir)):
                failed_names.append(name)
    if failed_names:
        sys.exit(f"llama-server differs from Glimpse on {', '.join(failed_names)}")


if __name__ == "__main__":
    cli.run_command(main)
