"""Runs in the peers' environment: replying.py MODEL_DIR, where MODEL_DIR is an export for transformers.

Each line of standard input is a JSON request for one response of a fixed length. Each output line is its time in
seconds.
"""

import functools
import json
import subprocess
import sys
import time
from pathlib import Path

import ctranslate2
import torch
import transformers

MODEL_DIR = Path(sys.argv[1])
THREAD_COUNT = torch.get_num_threads()


@functools.cache
def load_tokenizer() -> transformers.PreTrainedTokenizerBase:
    return transformers.AutoTokenizer.from_pretrained(MODEL_DIR)


@functools.cache
def load_translator(precision: str) -> ctranslate2.Translator:
    converted = ctranslate2.converters.TransformersConverter(str(MODEL_DIR)).convert(f"{MODEL_DIR}-ct2", force=True)
    return ctranslate2.Translator(converted, compute_type=precision, intra_threads=THREAD_COUNT)


def run_ctranslate2(request: dict) -> None:
    """The candidates are independent samples, which are cheaper than stochastic beam search."""
    model, settings, reply = load_translator(request["precision"]), request["settings"], []
    source, *random_prompts = (
        [*load_tokenizer().tokenize(text), "</s>"] for text in (request["prompt"], *request["random_prompts"])
    )
    width, size = (settings["segment_beams"], settings["segment_length"]) if random_prompts else (1, request["length"])
    while len(reply) < request["length"]:
        length = min(len(reply) + size, request["length"])
        [result] = model.translate_batch(
            [source],
            [reply] if reply else None,
            beam_size=1,
            num_hypotheses=width,
            sampling_topk=0,
            min_decoding_length=length,
            max_decoding_length=length,
            return_scores=bool(random_prompts),
            length_penalty=0,
        )
        best = 0
        if random_prompts:
            scores = model.score_batch(
                random_prompts * width, [hypothesis for hypothesis in result.hypotheses for _ in random_prompts]
            )
            random_log_probs = torch.tensor([sum(score.log_probs[len(reply) : length]) for score in scores]).view(
                width, -1
            )
            best = int((torch.tensor(result.scores) - random_log_probs.logsumexp(1)).argmax())
        reply = result.hypotheses[best]


@functools.cache
def load_language_model() -> transformers.PreTrainedModel:
    return transformers.AutoModelForCausalLM.from_pretrained(MODEL_DIR, dtype=torch.float32).eval()


def encode_chats(texts: list[str]) -> dict[str, torch.Tensor]:
    load_tokenizer().padding_side = "left"
    conversations = [[{"role": "user", "content": text}] for text in texts]
    return load_tokenizer().apply_chat_template(
        conversations, add_generation_prompt=True, padding=True, return_tensors="pt"
    )


def run_transformers(request: dict) -> None:
    """Generates one segment with a Llama. Each prompt is prefilled once, and its KV cache is copied per candidate."""
    model, settings, length = load_language_model(), request["settings"], request["length"]
    width, top_p_warper = settings["segment_beams"], transformers.TopPLogitsWarper(settings["segment_top_p"])

    def prefill(texts: list[str]) -> tuple:
        ids, mask = map(encode_chats(texts).get, ("input_ids", "attention_mask"))
        cache = model.model(ids[:, :-1], mask[:, :-1], (mask.cumsum(1) - 1).clamp(0)[:, :-1]).past_key_values
        cache.batch_repeat_interleave(width)
        return ids[:, -1:].repeat_interleave(width, 0), mask.repeat_interleave(width, 0), cache

    tokens, _, cache = prefill([request["prompt"]])
    totals = torch.zeros(width, 1)
    for _ in range(length):
        log_probs = model(tokens[:, -1:], cache=cache).logits[:, 0].log_softmax(1)
        top_log_probs, ids = log_probs.topk(64)
        sampled_ids = ids.gather(
            1, top_p_warper(None, top_log_probs / settings["segment_temperature"]).softmax(1).multinomial(1)
        )
        tokens, totals = torch.cat([tokens, sampled_ids], 1), totals + log_probs.gather(1, sampled_ids)

    _, mask, cache = prefill(request["random_prompts"])
    tokens, mask = (
        tokens.repeat(len(request["random_prompts"]), 1),
        torch.nn.functional.pad(mask, (0, length - 1), value=1),
    )
    logits = model(tokens[:, :-1], mask, (mask.cumsum(1) - 1)[:, -length:], cache).logits
    random_log_probs = logits.log_softmax(2).gather(2, tokens[:, 1:, None]).sum((1, 2)).view(-1, width)
    load_tokenizer().decode(tokens[(totals[:, 0] - random_log_probs.logsumexp(0)).argmax(), 1:])


def run_llama_cpp(request: dict) -> float:
    """llama-bench times only the forward pass, without tokenization or sampling."""
    sizes = f"{encode_chats([request['prompt']])['input_ids'].shape[1]},{request['length']}"
    command = [f"{request['bin_dir']}/llama-bench", "-m", request["gguf_path"], "-o", "json"]
    command += ["-t", str(THREAD_COUNT), "-r", "1", "-p", "0", "-n", "0", "-pg", sizes]
    return json.loads(subprocess.run(command, check=True, capture_output=True).stdout)[0]["avg_ns"] / 1e9


if __name__ == "__main__":
    peers = {"CTranslate2": run_ctranslate2, "transformers": run_transformers, "llama.cpp": run_llama_cpp}
    with torch.inference_mode():
        for request in map(json.loads, sys.stdin):
            start = time.perf_counter()
            print(peers[request["peer"]](request) or time.perf_counter() - start, flush=True)
