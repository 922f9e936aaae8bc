"""The warning that a model read only part of its input."""

import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any


class TruncationWarning(UserWarning):
    """A prompt lost earlier turns, or part of its last turn or system prompt."""


# Python's default shows a warning once per line of code, which hides it in a loop. The user's filters take precedence.
warnings.simplefilter("always", TruncationWarning, append=True)


def warn_if_truncated(outputs: Sequence[Mapping[str, Any]]) -> None:
    """`outputs` has each prompt's `prompt_was_cut`. The warning is attributed to the caller of this package."""
    if truncated_count := sum(bool(row["prompt_was_cut"]) for row in outputs):
        subject = "the prompt" if len(outputs) == 1 else f"{truncated_count:,} of the {len(outputs):,} prompts"
        warnings.warn(
            f"{subject} exceeded the model's limit on turns or tokens, so part of the text was not read",
            TruncationWarning,
            skip_file_prefixes=(str(Path(__file__).parent),),
        )
