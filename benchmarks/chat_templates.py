"""Compares the token ids of random conversations with those of transformers' `apply_chat_template`.

Fails if any prompt's ids differ, with the model's own template or with the template of Glimpse's exports.

A MODEL of the form trl:NAME is a stand-in for an unavailable model: SmolLM3's vocabulary with the template NAME from
the TRL package, such as trl:llama3_2. If NAME starts with qwen, it also has Qwen's normalizer and pre-tokenizer.
"""

import json
import random
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import msgspec
import tensorflow as tf

from schemas.messages import ASSISTANT, SYSTEM, USER, Message, format_prompt, format_system_prompt
from schemas.support import cli
from schemas.text import chat_template, template_check
from schemas.text.hub import resolve_model_id
from schemas.text.pretrained import load_vocabulary
from schemas.text.tokenizer import create_tokenizer

_FRAGMENTS = (
    *" \n\t\r\xa0\u3000'.!/<>aé½猫🙂",
    *("  ", "\n\n", "'s", "'LL", " the", "2024", "e\u0301", "\u212b", "\u1112\u1161\u11ab", "\u0338"),
    *("<think>", "</think>", "<code>", "<tool_call>", "/think", "/no_think", "/system_override"),
)


def build_conversations(texts: Sequence[str], count: int) -> list[list[Message]]:
    """Each message is one of `texts`, or a string of fragments that are hard to tokenize."""
    rng = random.Random(0)

    def sample_text() -> str:
        fragments = "".join(rng.choices(_FRAGMENTS, k=rng.randrange(1, 10)))
        return (rng.choice(texts) if texts and rng.random() < 0.5 else fragments).strip() or "?"

    return [
        [Message(role, sample_text()) for role in [SYSTEM] * rng.randrange(2) + [USER, ASSISTANT] * rng.randrange(4)]
        + [Message(USER, sample_text())]
        for _ in range(count)
    ]


def compare_model(name: str, conversations: list[list[Message]], peer: str, work_directory: Path) -> bool:
    model_id = resolve_model_id(name)
    if name.startswith("trl:"):
        model_id = str(work_directory / "model")
        _run_peer(peer, "stand_in", model_id, name.removeprefix("trl:"))
    vocabulary = load_vocabulary(model_id)
    config = vocabulary.byte_level
    prompts, systems = (tf.constant([*map(part, conversations)]) for part in (format_prompt, format_system_prompt))
    rows = create_tokenizer(vocabulary).encode_and_truncate(prompts, template_check.UNLIMITED_MANIFEST, systems).ids
    actual_rows = [[config.hf_token_ids[index] for index in (*row, config.start_id)] for row in rows.to_list()]

    templates = {"its own template": None, "the exported template": chat_template.build_template(config.delimiters, "")}
    (work_directory / "input.json").write_bytes(msgspec.json.encode([conversations, templates]))
    _run_peer(peer, "ids", work_directory, model_id)
    is_equal = True
    for template, expected_rows in json.loads((work_directory / "ids.json").read_text()).items():
        mismatches = [
            repr(messages)
            for messages, actual, expected in zip(conversations, actual_rows, expected_rows, strict=True)
            if actual != expected
        ]
        token_count = sum(map(len, expected_rows))
        print(
            f"{name}, {template}: {len(mismatches)} of {len(conversations):,} prompts differ ({token_count:,} tokens)"
        )
        for mismatch in sorted(mismatches, key=len)[:3]:
            print(mismatch)
        is_equal &= not mismatches
    return is_equal


def _run_peer(python: str, *arguments: object) -> None:
    subprocess.run([python, Path(__file__).parent / "peers/chat_templates.py", *map(str, arguments)], check=True)


def main() -> None:
    parser = cli.ArgumentParser("python -m benchmarks.chat_templates", __doc__)
    parser.add_argument("models", nargs="+", metavar="MODEL")
    parser.add_argument("--peer", required=True, metavar="PYTHON", help="the Python interpreter that has transformers")
    parser.add_argument("--texts", type=Path, metavar="FILE", help="a JSON list of texts for half of the messages")
    parser.add_argument("--count", type=int, default=1000, help="the number of conversations")
    flags = parser.parse_args()
    conversations = build_conversations(json.loads(flags.texts.read_text()) if flags.texts else [], flags.count)
    failed_models = []
    for name in flags.models:
        with tempfile.TemporaryDirectory() as work_directory:
            if not compare_model(name, conversations, flags.peer, Path(work_directory)):
                failed_models.append(name)
    if failed_models:
        sys.exit(f"the token ids differ for {', '.join(failed_models)}")


if __name__ == "__main__":
    cli.run_command(main)
