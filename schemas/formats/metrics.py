"""The schemas of an evaluation's output files, `metrics.json` and `replies.jsonl`."""

from typing import Any, Self

import msgspec

from schemas.formats import versioned

FORMAT_VERSION = 1
METRICS_FILE = "metrics.json"
REPLIES_FILE = "replies.jsonl"
REPORT_FILE = "report.html"


class DatasetSummary(msgspec.Struct, frozen=True, kw_only=True):
    """The source and size of the evaluation set, which is the same for every model."""

    shards: str  # or the file of pairs
    split: str
    pairs: int
    left_out_as_seen: int  # pairs excluded because a model was trained or validated on them
    left_out_as_too_long: int  # pairs excluded because the response exceeds a model's token limit
    spelt_pairs: int  # pairs whose response has no unknown token; bits per character cover only these
    trials: int
    trial_prompts: int = 15
    replies: int


class CurvePoint(msgspec.Struct, frozen=True):
    """One validation result from training, computed on the job's own shards."""

    step: int
    minutes: float
    perplexity: float
    bits_per_character: float


class LikelihoodMetrics(msgspec.Struct, frozen=True):
    perplexity: float  # per token, so it is comparable only between models with the same vocabulary
    bits_per_character: float | None  # None if every response has an unknown token


class Accuracy(msgspec.Struct, frozen=True):
    """N-choose-K accuracy for one value of N and K."""

    n: int
    k: int
    chance: float
    accuracy: float
    low: float  # the bounds of the 95% confidence interval
    high: float


class LengthMetrics(msgspec.Struct, frozen=True):
    """Reply lengths in characters."""

    mean: float
    median: float
    share_above: dict[int, float]  # threshold -> fraction of replies that exceed it, up to the maximum length


class DiversityMetrics(msgspec.Struct, frozen=True):
    distinct_1: float | None  # None if the replies contain no words
    distinct_2: float | None
    distinct_replies: int
    commonest_reply: str
    commonest_share: float


class ReplyMetrics(msgspec.Struct, frozen=True):
    bleu: float | None  # None for the reference responses
    length: LengthMetrics
    diversity: DiversityMetrics
    repeating_share: float
    copying_share: float
    baseline_share: float | None = None  # for `backoff`, the fraction of replies that the baseline model generated
    correct_share: float | None = (
        None  # among the pairs with expected phrases, the fraction of replies that contain one
    )


class SourceMetrics(msgspec.Struct, frozen=True, kw_only=True):
    """One model's metrics on the pairs from one input directory of the shards."""

    pairs: int
    replies: int
    likelihood: LikelihoodMetrics
    methods: dict[str, ReplyMetrics]  # keyed by decoding method; empty if `replies` is 0


class ModelMetrics(msgspec.Struct, frozen=True, kw_only=True):
    job_dir: str  # or a pretrained model's directory or Hub id
    preset: str
    unit: str
    glimpse_length: int
    parameters: int
    step: int  # the training step of the evaluated checkpoint; 0 for a pretrained model
    minutes: float  # the duration of the whole training run
    curve: list[CurvePoint]
    likelihood: LikelihoodMetrics
    n_choose_k: dict[str, list[Accuracy]]  # keyed by scoring function
    methods: dict[str, ReplyMetrics]  # keyed by decoding method
    sources: dict[str, SourceMetrics] = {}  # keyed by input directory, if the shards mix several
    decoding: dict[str, Any] = {}  # `Metrics.decoding`, with this model's defaults for the settings that are None


class Metrics(msgspec.Struct, frozen=True, kw_only=True):
    """The contents of `metrics.json`."""

    format_version: int = FORMAT_VERSION
    seed: int
    decoding: Any  # the trainer's dataclass of generation settings, which `from_json` returns as a dict
    baseline: str | None
    marginal: str | None
    random_prompts: str | None  # the path of the prompt pool, or None for the built-in pool
    data: DatasetSummary
    models: dict[str, ModelMetrics]  # keyed by model name
    bm25: list[Accuracy]
    corpus: ReplyMetrics | None  # metrics of the reference responses to the same prompts

    @classmethod
    def from_json(cls, data: bytes, path: str = METRICS_FILE) -> Self:
        """Parses `data`. Error messages name `path`."""
        return versioned.decode_json(data, cls, path, FORMAT_VERSION, "run trainer.evaluate again")

    def to_json(self) -> bytes:
        return versioned.encode_json(self)


class ReplyRecord(msgspec.Struct, frozen=True, kw_only=True):
    """One line of `replies.jsonl`."""

    format_version: int = FORMAT_VERSION
    prompt: str
    response: str
    replies: dict[str, dict[str, str]]  # keyed by model name, then by decoding method
