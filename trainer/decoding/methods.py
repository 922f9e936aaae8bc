"""The decoding method registry. Each entry becomes an export signature and a choice in chat, evaluation and studies.

A method's `Sampler` outputs `response`, and optionally other tensors with one value per row. `sampling.py` is a short
example.
"""

import pkgutil
from typing import TYPE_CHECKING, NamedTuple

from trainer.decoding.settings import NORMALIZED_ALPHA

if TYPE_CHECKING:
    from trainer.decoding.sampler import Sampler

_COMMON_SETTINGS = ("max_tokens", "no_repeat_ngram")
_PENALTIES = ("repetition_penalty", "presence_penalty", "frequency_penalty")
_SEGMENT_TOKEN_SETTINGS = ("top_k", "min_p", *_PENALTIES)
_SEGMENT_SETTINGS = (
    *_COMMON_SETTINGS,
    *("segment_beams", "samples_per_beam", "segment_length", "segment_temperature", "segment_top_p"),
    *("num_random_prompts", "random_prompt_weight", "length_bonus", "length_power", "echo_penalty"),
)
DEFAULT_OUTPUT_NAMES = ("response", "log_probability")


class SamplerSpec(NamedTuple):
    import_path: str  # "module:name" within this package; imported lazily so that --help does not load TensorFlow
    signature_setting_names: tuple[str, ...]  # the fields of `GenerationConfig` that `METHOD_with_settings` takes
    title: str = ""  # `title` and `description` appear on the server's chat page
    description: str = ""
    other_setting_names: tuple[str, ...] = ()  # also read by the method; its signatures use the export's values
    output_names: tuple[str, ...] = DEFAULT_OUTPUT_NAMES  # of its signatures
    is_seeded: bool = False
    auxiliary_model: str | None = None  # the field of `LoadOptions` that names a required second model
    base_method: str | None = None  # the method to whose responses this one adds candidates and scores

    @property
    def setting_names(self) -> tuple[str, ...]:
        return self.signature_setting_names + self.other_setting_names

    @property
    def uses_random_prompts(self) -> bool:
        return "num_random_prompts" in self.setting_names

    def load_sampler(self) -> "Sampler":
        return pkgutil.resolve_name(f"{__package__}.{self.import_path}")


DEFAULT_METHOD = "segment_sample"
METHODS = {  # in order of preference: a model defaults to the first method that it has
    DEFAULT_METHOD: SamplerSpec(
        "segment_sampling:SAMPLER",
        _SEGMENT_SETTINGS,
        "Segment sampling",
        "Reranks each drawn segment",
        _SEGMENT_TOKEN_SETTINGS,
        is_seeded=True,
    ),
    "beam_search": SamplerSpec(
        "beam_search:SAMPLER", (*_COMMON_SETTINGS, "beam_width", "alpha"), "Beam search", "The best-scoring reply found"
    ),
    "beam_search_normalized": SamplerSpec(
        "beam_search:NORMALIZED_SAMPLER",
        (*_COMMON_SETTINGS, "beam_width"),
        "Normalized beam search",
        f"Length normalization of {NORMALIZED_ALPHA}",
    ),
    "sample": SamplerSpec(
        "sampling:SAMPLER",
        (*_COMMON_SETTINGS, "temperature", "top_k", "top_p"),
        "Sampling",
        "Draws token by token",
        ("min_p", *_PENALTIES),
        is_seeded=True,
    ),
    "greedy": SamplerSpec(
        "sampling:GREEDY_SAMPLER", _COMMON_SETTINGS, "Greedy decoding", "The likeliest token each time", _PENALTIES
    ),
    "rerank": SamplerSpec(
        "reranking:SAMPLER",
        (*_COMMON_SETTINGS, "n_best", "alpha", "marginal_weight"),
        "Reranking",
        "N best, against P(reply)",
        auxiliary_model="marginal",
    ),
    "backoff": SamplerSpec(
        "backoff:SAMPLER",
        (*_SEGMENT_SETTINGS, "beam_width", "backoff_characters"),
        "Back-off",
        "The baseline’s reply, if short",
        _SEGMENT_TOKEN_SETTINGS,
        output_names=("response", "model"),
        is_seeded=True,
        auxiliary_model="baseline",
    ),
    "explain": SamplerSpec(
        "segment_sampling:SAMPLER",
        _SEGMENT_SETTINGS,
        other_setting_names=_SEGMENT_TOKEN_SETTINGS,
        output_names=(*DEFAULT_OUTPUT_NAMES, "candidates", "candidate_log_probabilities", "candidate_scores", "chosen"),
        is_seeded=True,
        base_method="segment_sample",
    ),
}
COMPARABLE_METHODS = tuple(name for name, spec in METHODS.items() if not spec.base_method)
