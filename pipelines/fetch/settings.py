"""Settings that select the threads to fetch."""

import dataclasses
import re
from typing import Literal

from schemas.support.errors import UserError
from schemas.support.settings import setting

MAX_LISTING_SIZE = 1000  # Reddit returns at most this many posts per listing.


@dataclasses.dataclass(frozen=True)
class ListingConfig:
    sort: Literal["new", "top", "hot", "controversial"] = setting("new", "sort order of the subreddit listing")
    time_filter: Literal["hour", "day", "week", "month", "year", "all"] = setting(
        "all", "time period, for --sort top or controversial"
    )
    limit: int = setting(MAX_LISTING_SIZE, "maximum number of posts per subreddit", minimum=1, maximum=MAX_LISTING_SIZE)


def parse_subreddit_name(text: str) -> str:
    match = re.fullmatch(r"(?:(?:https?://)?(?:\w+\.)?reddit\.com)?/?(?:r/)?(\w[\w-]{1,29})/?", text.lower(), re.ASCII)
    if not match:
        raise UserError(f"--subreddit {text!r} is not a subreddit name")
    return match[1]
