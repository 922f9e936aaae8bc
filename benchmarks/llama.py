"""Compares the decoders and their tokenizers with the transformers, PEFT and tokenizers libraries.

logits MODEL...           fails if a prompt's ids differ from the chat template's, a logit by more than 0.001, or a
                          greedy reply. "random-NAME" is a model that transformers saves, such as random-qwen3.
                          A job directory is compared with its transformers export, and with its PEFT export.
ids MODEL --texts FILE    fails if the token ids of any text in a JSON list differ
"""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import tensorflow as tf

import trainer
from benchmarks.llama_peer import resolve_model_name, run_peer
from benchmarks.t5 import TOLERANCE
from schemas.support import cli
from schemas.text import glimpse
from schemas.text.hub import ModelRepository
from schemas.text.pretrained import load_vocabulary
from schemas.text.special_tokens import BOS_ID, EOS_ID, FIRST_REGULAR_ID
from schemas.text.tokenizer import create_tokenizer
from trainer import prompts
from trainer.inference.model import Model
from trainer.inference.prompt_parsing import parse_prompts
from trainer.jobs.job import Job

_MAX_NEW_TOKENS = 16


def build_conversations() -> list[list[dict[str, str]]]:
    """Returns conversations that end with a user message: one turn, several, a system prompt, and a long turn."""
    texts = prompts.load_context_free_prompts()
    turn_lists = [
        texts[:1],
        texts[2:5],
        ["What does this print?\nif x:\n    print('猫 🙂', 12)"],
        [" ".join(texts[6:20])],
    ]
    conversations = [
        [{"role": ("user", "assistant")[index % 2], "content": turn} for index, turn in enumerate(turns)]
        for turns in turn_lists
    ]
    conversations[2].insert(0, {"role": "system", "content": "Answer briefly."})
    return conversations


def encode_prompts(model: Model, conversations: list[list[dict[str, str]]]) -> tuple[tf.Tensor, list[list[int]]]:
    """Returns Glimpse's padded prompt ids, and each prompt's ids in the pretrained model's vocabulary."""
    rows = parse_prompts(conversations, None, supports_system_prompt=True)
    texts, system_prompts = (tf.constant([row[name] for row in rows]) for name in ("prompt", "system"))
    prompt_ids, bpe = (
        model.context.encode_prompts(texts, None, system_prompts).token_ids,
        model.source.vocabulary.byte_level,
    )
    return prompt_ids, [
        [bpe.hf_token_ids[token_id] for token_id in [*np.trim_zeros(row), bpe.start_id]] for row in prompt_ids.numpy()
    ]


def compare_with_transformers(name: str, peer: str, work_dir: Path) -> bool:
    """Unless `name` is a job, the peer exits before Glimpse loads the model, so only one copy is in memory."""
    name, model = resolve_model_name(name, peer, work_dir), None
    peer_models = {"transformers": [name]}
    if Job.exists(name):
        model = trainer.load(name)
        peer_models = {"transformers": [model.export(work_dir / "merged", format="huggingface")]}
        if model.source.config.training.lora_rank:
            peer_models["PEFT"] = [model.source.base_repository.name, model.export(work_dir / "adapter", format="peft")]
    for library, paths in peer_models.items():
        (work_dir / library).mkdir()
        request = {"conversations": build_conversations(), "max_new_tokens": _MAX_NEW_TOKENS}
        (work_dir / library / "request.json").write_text(json.dumps(request))
        run_peer(peer, "logits", work_dir / library, *paths)
    model = model or trainer.load(name)
    return all([_compare_outputs(model, work_dir / library) for library in peer_models])  # noqa: C419


def _compare_outputs(model: Model, peer_dir: Path) -> bool:
    """Compares the logits along the peer's replies. The conversations form one batch, so most are padded."""
    conversations, bpe = build_conversations(), model.source.vocabulary.byte_level
    expected_rows = [np.load(peer_dir / f"{index}.npz") for index in range(len(conversations))]
    prompt_ids, hf_prompt_ids = encode_prompts(model, conversations)
    are_ids_equal = hf_prompt_ids == [row["prompt_ids"].tolist() for row in expected_rows]

    token_ids = {hf_id: token_id for token_id, hf_id in enumerate(bpe.hf_token_ids)}
    decoder_inputs = [[BOS_ID, *map(token_ids.get, row["reply_ids"][:-1])] for row in expected_rows]
    decoder_inputs = tf.ragged.constant(decoder_inputs).to_tensor()
    logits = model.context.model.network(glimpse.append_eos(prompt_ids), decoder_inputs).numpy()
    generatable_ids = [EOS_ID, *range(FIRST_REGULAR_ID, FIRST_REGULAR_ID + bpe.num_regular_tokens)]
    hf_ids = np.take(bpe.hf_token_ids, generatable_ids)
    differences = np.concatenate(
        [
            np.abs(row_logits[: len(row["logits"]), generatable_ids] - row["logits"][:, hf_ids])
            for row_logits, row in zip(logits, expected_rows, strict=True)
        ]
    )

    replies = model.reply(conversations, method="greedy", max_tokens=_MAX_NEW_TOKENS)
    reply_pairs = [
        (reply.strip(), str(row["reply"]).strip()) for reply, row in zip(replies, expected_rows, strict=True)
    ]
    mismatches = [pair for pair in reply_pairs if pair[0] != pair[1]]
    print(
        f"{Path(model.source.name).name} in {peer_dir.name}: equal ids: {are_ids_equal}; {differences.size:,} logits "
        f"differ by {differences.max():.1e} at most; {len(mismatches)} of {len(replies)} greedy replies differ",
        *mismatches,
        sep="\n",
    )
    return are_ids_equal and differences.max() <= TOLERANCE and not mismatches


def compare_token_ids(name: str, texts: list[str], peer: str, work_dir: Path) -> bool:
    model_vocabulary = load_vocabulary(name)
    (work_dir / "texts.json").write_text(json.dumps(texts))
    run_peer(peer, "ids", work_dir, ModelRepository(name, model_vocabulary.revision).fetch_file("tokenizer.json"))
    actual_ids = tf.gather(
        model_vocabulary.byte_level.hf_token_ids, create_tokenizer(model_vocabulary).encode(tf.constant(texts))
    ).to_list()
    expected_ids = json.loads((work_dir / "ids.json").read_text())
    mismatches = [
        text for text, actual, expected in zip(texts, actual_ids, expected_ids, strict=True) if actual != expected
    ]
    print(f"{name}: {len(mismatches)} of {len(texts):,} texts, with {sum(map(len, expected_ids)):,} tokens, differ")
    for text in sorted(mismatches, key=len)[:5]:
        print(ascii(text))
    return not mismatches


def main() -> None:
    parser = cli.ArgumentParser("python -m benchmarks.llama", __doc__)
    parser.add_argument("comparison", choices=("logits", "ids"))
    parser.add_argument("models", nargs="+", metavar="MODEL")
    parser.add_argument(
        "--peer", required=True, metavar="PYTHON", help="the Python interpreter of the environment with PyTorch"
    )
    parser.add_argument(
        "--texts", type=Path, metavar="FILE", help="a JSON list of texts (default: the built-in prompts)"
    )
    flags = parser.parse_args()
    texts = json.loads(flags.texts.read_text()) if flags.texts else list(prompts.load_context_free_prompts())
    for name in flags.models:
        with tempfile.TemporaryDirectory() as work_dir:
            peer_arguments = flags.peer, Path(work_dir)
            if not (
                compare_token_ids(name, texts, *peer_arguments)
                if flags.comparison == "ids"
                else compare_with_transformers(name, *peer_arguments)
            ):
                sys.exit(f"{name}: the {flags.comparison} differ")


if __name__ == "__main__":
    cli.run_command(main)
