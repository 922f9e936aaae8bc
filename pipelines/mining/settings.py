"""The settings that all mining jobs share. Imports nothing heavy."""

import dataclasses
import math
from typing import Any, Literal
from unicodedata import normalize

from pipelines.mining.periods import compute_period_bounds, normalize_period
from pipelines.mining.user_function import UserFunction
from pipelines.sources.list_flags import declare_list_setting, normalize_name, redact_settings
from schemas.support.errors import UserError
from schemas.support.settings import setting
from schemas.text.conversation import MAX_HISTORY

ANY_LANGUAGE = "any"

# The drop reasons that --keep can disable. Deleted and opted-out text is always dropped.
KeepableReason = Literal[
    "bot",
    "moderator",
    "adult",
    "self_reply",
    "slur",
    "site_talk",
    "names_someone",
    "leftover_html",
    "reply_to_link",
    "lost_link",
    "lost_picture",
    "lost_context",
    "needs_context",
    "breaks_off",
    "not_asked",
    "non_answer",
]


@dataclasses.dataclass(frozen=True)
class MiningSettings:
    language: str = setting(
        "en", f"language filter: the ISO 639-1 code to keep, or '{ANY_LANGUAGE}'", metavar="CODE", parse=str.lower
    )
    min_chars: int = setting(1, "minimum length of a prompt or response, in characters", minimum=1)
    max_response_chars: int | None = setting(
        1_000, "maximum response length in characters; longer ones are dropped", minimum=1
    )
    # High, because the shard job truncates a long prompt and keeps its pair.
    max_prompt_chars: int | None = setting(
        10_000, "maximum prompt length in characters; responses to longer ones are dropped", minimum=1
    )
    min_score: float | None = setting(None, "minimum response score; responses without a score are kept")
    history: int = setting(10, "number of context turns to store before the prompt", minimum=0, maximum=MAX_HISTORY)
    since: str | None = setting(
        None,
        "keep responses from this year, month, day or second on (UTC), such as 2024-03",
        metavar="DATE",
        parse=lambda value: normalize_period("--since", value),
    )
    until: str | None = setting(
        None,
        "keep responses up to the end of this year, month, day or second",
        metavar="DATE",
        parse=lambda value: normalize_period("--until", value),
    )
    answers_only: bool = setting(False, "keep only answers to the thread's asker; no follow-ups or bare questions")
    best_response: bool = setting(False, "keep only the best response to each prompt: by acceptance, then by score")
    validation_share: float = setting(
        0.02, "fraction of conversations in the validation split", minimum=0, maximum=1, metavar="FRACTION"
    )
    test_share: float = setting(
        0.02, "fraction of conversations in the test split", minimum=0, maximum=1, metavar="FRACTION"
    )
    max_broken_share: float = setting(
        0.01, "fail if a larger fraction of the input records is malformed", minimum=0, maximum=1, metavar="FRACTION"
    )
    keep: frozenset[KeepableReason] = setting(frozenset(), "disable the filters for these drop reasons")
    no_masking: bool = setting(False, "disable PII masking, which redacts contact details, payment details and secrets")
    keep_values: frozenset[str] = declare_list_setting("never mask these values, such as your own phone number")
    block_words: frozenset[str] = declare_list_setting(
        "blocklist: drop turns that contain one of these words or phrases",
        lambda words: " ".join(normalize("NFC", words).lower().split()),
    )
    drop_if: UserFunction | None = setting(
        None,
        "custom filter, as module:function or file.py:function; takes a list of texts, returns True for each to drop",
        metavar="FUNCTION",
        parse=lambda spec: UserFunction.parse("--drop_if", spec),
    )
    drop_pair_if: UserFunction | None = setting(
        None,
        "like --drop_if, but takes a list of pairs, each a dict of the output's columns",
        metavar="FUNCTION",
        parse=lambda spec: UserFunction.parse("--drop_pair_if", spec),
    )
    rewrite: UserFunction | None = setting(
        None,
        "like --drop_if, but returns a new text for each text; runs before PII masking",
        metavar="FUNCTION",
        parse=lambda spec: UserFunction.parse("--rewrite", spec),
    )
    exclude_authors: frozenset[str] = declare_list_setting(
        "drop the turns of these authors", lambda name: normalize_name(name, "u/")
    )
    exclude_ids: frozenset[str] = declare_list_setting("drop the turns or conversations with these ids")

    def __post_init__(self) -> None:
        if self.validation_share + self.test_share >= 1:
            raise UserError(
                f"the sum of --validation_share {self.validation_share:g} and --test_share {self.test_share:g} "
                "must be below 1, or the train split is empty"
            )
        for name in ("max_prompt_chars", "max_response_chars"):
            if (limit := getattr(self, name)) and self.min_chars > limit:
                raise UserError(f"--min_chars {self.min_chars} must not exceed --{name} {limit}")
        start, end = self.compute_time_range()
        if start >= end:
            raise UserError(f"--since {self.since} must not be after --until {self.until}")

    def compute_time_range(self) -> tuple[float, float]:
        """Returns the start of --since (inclusive) and the end of --until (exclusive), in Unix seconds."""
        return (
            compute_period_bounds(self.since)[0] if self.since else -math.inf,
            compute_period_bounds(self.until)[1] if self.until else math.inf,
        )

    def get_user_functions(self) -> dict[str, UserFunction]:
        return {name: value for name, value in vars(self).items() if isinstance(value, UserFunction)}

    def to_report_dict(self) -> dict[str, Any]:
        return redact_settings(self) | {
            "keep": sorted(self.keep),
            "keep_values": len(self.keep_values),  # A value may be a password.
            **{name: function.name for name, function in self.get_user_functions().items()},
        }
