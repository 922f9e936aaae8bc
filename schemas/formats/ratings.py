"""The schema of a study's `ratings.jsonl`: an append-only log with one line per rater and item."""

import datetime
from typing import Annotated, Literal

import msgspec

FORMAT_VERSION = 1
RATINGS_FILE = "ratings.jsonl"

type Grade = Annotated[int, msgspec.Meta(ge=1, le=5)]
type Preference = Literal["first", "second", "neither"]


class RatingSubmission(msgspec.Struct, frozen=True, kw_only=True):
    """The request body that the rating page sends."""

    study: str  # the study's fingerprint
    rater: str
    item: Annotated[int, msgspec.Meta(ge=0)]  # index into `Study.items`
    grades: tuple[dict[str, Grade], ...]  # one dict per reply in display order, keyed by criterion
    preference: Preference | None = None


class Rating(RatingSubmission, frozen=True, kw_only=True):
    """One line of `ratings.jsonl`."""

    time: datetime.datetime
    format_version: int = FORMAT_VERSION
