"""A fake model with predictable outputs, and a real server on the loopback interface."""

import contextlib
import itertools
import math
import threading
from urllib.parse import urljoin

import openai

from schemas.formats import model_card
from schemas.formats.export import ExportMetadata
from schemas.support.errors import UserError
from schemas.text.conversation import TURN_SEPARATOR
from trainer.decoding.methods import METHODS
from trainer.inference import request_settings
from trainer.pages import address, web
from trainer.serving import app
from trainer.serving.servable import Servable
from trainer.serving.settings import ServerConfig

_DEFAULTS = {"segment_beams": 12, "num_random_prompts": 4}  # A model type sets these.
_OUTPUTS = dict.fromkeys(["response", "log_probability"])

SIGNATURES = {
    "serving_default": {"outputs": _OUTPUTS},
    "beam_search": {"outputs": _OUTPUTS},
    "beam_search_with_settings": {"outputs": _OUTPUTS},
    "score": {"outputs": {"log_probability": {}}},
}


class EchoModel:
    """Echoes the conversation and then the seed, one word per step, up to 20 words.

    The word "bad" raises UserError, "crash" raises RuntimeError, and "slow" blocks until `release_event` is set.
    """

    methods = ("segment_sample", "beam_search", "explain")
    default_method = "segment_sample"

    def __init__(self, version=3, supports_system_prompt=False, context_length=0, **decoding):
        self.version, self.supports_system_prompt = version, supports_system_prompt
        self.about = ExportMetadata(
            preset="echo", step=1, language="en", decoding=_DEFAULTS | decoding, context_length=context_length
        )
        self.card = model_card.render_markdown(self.about)
        self.step_prompts = []  # the batch's prompts at each step
        self.blocked_event, self.release_event = threading.Event(), threading.Event()

    def create_app(self, batch_size=4, max_rows=8, name="echo", **options):
        servable = Servable(name, self.version, SIGNATURES, self, _DEFAULTS)
        return app.create_app(servable, ServerConfig(batch_size=batch_size, max_rows=max_rows, **options))

    def check_method_available(self, method):
        if method not in self.methods:
            raise UserError(f"this model lacks the method {method}")

    def supports_logprobs(self, method):
        return METHODS[method].is_seeded

    def resolve_config(self, method, overrides):
        return request_settings.resolve_config(self.about, method, overrides)

    def generate_steps(self, method, rows, config):
        responses = [_get_words(row) for row in rows]
        for word_count in itertools.count(1):
            self._run_step(rows, [word for words in responses for word in words[word_count - 1 : word_count]])
            yield [
                _build_outputs(method, row, words, word_count, config.max_tokens)
                for row, words in zip(rows, responses, strict=True)
            ]

    def call_signature(self, signature, rows):
        self._run_step(rows, [row["prompt"] for row in rows])
        return [{"log_probability": _compute_log_probability(row["prompt"])} for row in rows]

    def _run_step(self, rows, words):
        self.step_prompts.append([row["prompt"] for row in rows])
        if "slow" in words:
            self.blocked_event.set()
            assert self.release_event.wait(60)
        if "bad" in words:
            raise UserError("that row is bad")
        if "crash" in words:
            raise RuntimeError("a secret path")


def _get_words(row):
    text = " ".join(str(row[name]) for name in ("system", "prompt", "seed") if name in row)
    return text.replace(TURN_SEPARATOR, " / ").split(" ")[:20]


def _compute_log_probability(prompt):
    return -float(len(prompt)) if prompt else -math.inf


def _build_outputs(method, row, words, word_count, max_tokens):
    prompt, word_count = row["prompt"], min(word_count, len(words), max_tokens)
    outputs = {
        "response": " ".join(words[:word_count]),
        "log_probability": _compute_log_probability(prompt),
        "candidates": [["Not this", prompt], [str(row.get("seed")), ""], ["", ""]],
        "candidate_scores": [[0.25, 1.5], [2.0, math.nan], [0.0, 0.0]],
        "candidate_log_probabilities": [[-3.0, -4.0], [-1.0, -math.inf], [0.0, 0.0]],
        "chosen": [1, 0, -1],
    }
    return {name: outputs[name] for name in METHODS[method].output_names} | {
        "token_bytes": [f" {word}".encode() for word in words[:word_count]],
        "token_log_probabilities": [-float(len(word)) for word in words[:word_count]],
        "finish_reason": "stop" if word_count == len(words) else "length" if word_count == max_tokens else None,
        "prompt_tokens": len(prompt.split()),
        "response_tokens": word_count,
        "prompt_was_cut": len(prompt.split()) > 20,
    }


class ServerUrl(str):
    """The URL of a running server. `stop` shuts the server down as Ctrl-C does."""

    def stop(self):
        self.server.should_exit = True


@contextlib.contextmanager
def run_server(application, port=0):
    """Yields the server's URL. The socket is already listening, so a request need not wait for the thread to start."""
    with address.listen("127.0.0.1", port) as listener:
        url = ServerUrl(address.get_url(listener))
        url.server = web.create_server(application)
        thread = threading.Thread(target=url.server.run, args=[[listener]], daemon=True)
        thread.start()
        try:
            yield url
        finally:
            url.stop()
            thread.join()


def create_openai_client(url, key="none"):
    """Returns OpenAI's client, configured to validate every response against its types."""
    http_client = openai.DefaultHttpxClient(trust_env=False)
    options = {"max_retries": 0, "http_client": http_client, "_strict_response_validation": True}
    return openai.OpenAI(base_url=urljoin(str(url), "/v1"), api_key=key, **options)
