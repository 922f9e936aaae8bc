"""The generation settings of all decoding methods."""

import copy
import dataclasses
from collections.abc import Mapping
from typing import Any

from schemas.support.settings import setting

NORMALIZED_ALPHA = 0.8  # used by the baseline in Shao et al.
MIN_TOP_P = 1e-6  # replaces a top_p of 0, and keeps only the most likely token
SEGMENT_ALIASES = {"temperature": "segment_temperature", "top_p": "segment_top_p"}

_PAPER_DEFAULTS = {
    "segment_beams": 2,
    "samples_per_beam": 10,
    "segment_length": 10,
    "segment_temperature": 1.0,
    "segment_top_p": 1.0,
    "num_random_prompts": 15,
    "random_prompt_weight": 1.0,
    "length_bonus": 0.0,
    "length_power": 0.0,
    "echo_penalty": 0.0,
}


@dataclasses.dataclass(frozen=True)
class GenerationConfig:
    """The defaults follow Shao et al. 2017, except for segment sampling."""

    max_tokens: int = setting(
        1024,
        "maximum response length in tokens, capped at a chat model's context length, or else at the shards' limit",
        minimum=1,
        maximum=1 << 20,
    )
    no_repeat_ngram: int = setting(
        0, "block repeated n-grams of this size; 0 disables blocking", minimum=0, maximum=1024
    )
    beam_width: int = setting(5, "number of beams in beam search", minimum=1, maximum=1024)
    alpha: float = setting(
        0.0,
        f"length penalty exponent of beam_search; beam_search_normalized uses {NORMALIZED_ALPHA}",
        minimum=0,
        maximum=4,
    )
    temperature: float = setting(
        1.0,
        "sampling temperature; 0 is greedy decoding. If set, also the default of --segment_temperature",
        minimum=0,
        maximum=100,
    )
    top_k: int = setting(0, "top-k filtering for the sampling methods; 0 disables it", minimum=0, maximum=1 << 20)
    top_p: float = setting(
        1.0,
        "nucleus (top-p) filtering; 1 disables it. If set, also the default of --segment_top_p",
        minimum=0,
        maximum=1,
    )
    min_p: float = setting(
        0.0, "sample no token whose probability is below this fraction of the highest", minimum=0, maximum=1
    )
    repetition_penalty: float = setting(
        1.0, "divisor of the logits of tokens that have occurred, as in transformers", minimum=0.01, maximum=100
    )
    presence_penalty: float = setting(
        0.0, "subtracted from the logits of the tokens in the response so far", minimum=-2, maximum=2
    )
    frequency_penalty: float = setting(
        0.0, "subtracted from a token's logit for each of its occurrences in the response", minimum=-2, maximum=2
    )
    n_best: int = setting(20, "size of the N-best list for the method rerank", minimum=1, maximum=1024)
    marginal_weight: float = setting(
        1.0, "w in the score of the method rerank, log P(y|x) - w log P(y)", minimum=0, maximum=100
    )
    segment_beams: int | None = setting(
        None,
        "B, the number of candidates per segment (default: 5 for a pretrained chat model, otherwise 12)",
        minimum=1,
        maximum=256,
    )
    samples_per_beam: int = setting(
        1, "D, the tokens sampled per beam; with 1, the candidates are independent samples", minimum=1, maximum=1024
    )
    segment_length: int = setting(32, "H, the segment length in tokens", minimum=1, maximum=1024)
    segment_temperature: float | None = setting(
        None,
        "sampling temperature within a segment (default: 0.5 for a pretrained chat model, otherwise 0.7)",
        minimum=0,
        maximum=100,
    )
    segment_top_p: float = setting(0.9, "nucleus (top-p) filtering within a segment", minimum=0, maximum=1)
    num_random_prompts: int | None = setting(
        None,
        "Q, the number of random prompts that normalize a segment's score "
        "(default: 2 for a pretrained chat model, otherwise 4)",
        minimum=1,
        maximum=1024,
    )
    random_prompt_weight: float | None = setting(
        None,
        "weight of the random prompts in a segment's score; lower values give more generic responses "
        "(default: 0.5 for a pretrained chat model, otherwise 1)",
        minimum=0,
        maximum=2,
    )
    length_bonus: float = setting(0.5, "bonus per token in a segment's score, in nats", minimum=0, maximum=100)
    length_power: float = setting(0.5, "length normalization exponent for a segment's score", minimum=0, maximum=2)
    echo_penalty: float = setting(
        20.0,
        "penalty in a segment's score per repeated n-gram, or for restating the prompt, in nats",
        minimum=0,
        maximum=1e3,
    )
    paper: bool = setting(False, "use the segment sampling settings of Shao et al. as the defaults")
    backoff_characters: int = setting(
        40, "the method backoff keeps baseline responses with fewer characters than this", minimum=0, maximum=1 << 20
    )

    def apply_model_defaults(self, defaults: Mapping[str, Any]) -> "GenerationConfig":
        """Replaces the settings that are None with `defaults`, which depend on the model type."""
        return copy.replace(self, **{name: value for name, value in defaults.items() if getattr(self, name) is None})

    def get_graph_settings(self) -> dict[str, Any]:
        """Returns the numeric settings, which are the inputs of the graph."""
        return {name: value for name, value in vars(self).items() if name != "paper"}


def expand_paper_defaults(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Drops the None values from `settings`. If `paper` is set, adds the paper's values for the missing settings."""
    overrides = {name: value for name, value in settings.items() if value is not None}
    return (_PAPER_DEFAULTS if overrides.get("paper") else {}) | overrides


def expand_model_defaults(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Like `expand_paper_defaults`, for the settings of all a model's methods. Each alias also fills its target."""
    aliased = {name: settings.get(alias) for alias, name in SEGMENT_ALIASES.items() if settings.get(name) is None}
    return expand_paper_defaults({**settings, **aliased})
