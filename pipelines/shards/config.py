"""The shard job's resolved configuration. Unlike `options`, it has no dependency that workers would have to install."""

import dataclasses

from schemas.text.vocabulary import Unit

MAX_TOKENS = 4096  # per prompt or response; a memory limit, since attention and glimpses are quadratic in length
MAX_WEIGHT = 100


@dataclasses.dataclass(frozen=True, kw_only=True)
class ShardConfig:
    """`ShardOptions` with the defaults that depend on the vocabulary filled in."""

    shares: tuple[float, ...]
    unit: Unit
    vocabulary_size: int
    glimpse_length: int
    max_prompt_tokens: int | None  # If None, `pipelines.shards.limits` derives it from the data.
    max_response_tokens: int | None
    max_characters: int | None
    history: int
    system: str
    keep_near_duplicates: bool
    # These come from the vocabulary's `ModelTypeSpec`.
    is_chat_model: bool
    always_keeps_line_breaks: bool
    counts_unknown_characters: bool

    @property
    def has_trees(self) -> bool:
        return self.is_chat_model and not self.glimpse_length
