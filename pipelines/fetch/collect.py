"""Fetches the threads that are missing from the output directory, and skips those that are unavailable."""

import sys
from collections.abc import Collection
from dataclasses import dataclass, field

import praw
import prawcore
from tqdm import tqdm

from pipelines.fetch import client, threads
from pipelines.fetch.settings import ListingConfig
from pipelines.fetch.store import ThreadStore
from schemas.support.errors import UserError

MAX_CONSECUTIVE_FAILURES = 3  # One thread can fail permanently. Several failures indicate an outage.


@dataclass
class ThreadCollector:
    reddit: praw.Reddit
    store: ThreadStore
    overwrite: bool
    saved_count: int = 0
    comment_count: int = 0
    up_to_date_count: int = 0
    unavailable_count: int = 0
    error_messages: list[str] = field(default_factory=list)
    _consecutive_failures: int = 0

    def collect_all(self, subreddits: Collection[str], listing: ListingConfig) -> int:
        for subreddit in subreddits:
            self._collect_subreddit(subreddit, listing)
        print(
            f"Threads: {self.saved_count:,} saved with {self.comment_count:,} comments, "
            f"{self.up_to_date_count:,} up to date, {self.unavailable_count:,} no longer on Reddit."
        )
        if self.error_messages:
            raise UserError("not fetched: " + "; ".join(self.error_messages))
        if not self.saved_count + self.up_to_date_count:
            raise UserError(
                f"Reddit returned no posts for --subreddit {' '.join(subreddits)} --time_filter {listing.time_filter}"
            )
        return self.saved_count

    def _collect_subreddit(self, subreddit: str, listing: ListingConfig) -> None:
        try:
            posts = threads.list_posts(self.reddit, subreddit, listing.sort, listing.time_filter, listing.limit)
        except prawcore.PrawcoreException as error:
            message = f"r/{subreddit}: {client.format_api_error(error)}"
            if not client.is_resource_error(error):
                raise UserError(message) from None
            self.error_messages.append(message)
            return
        for post_id, num_comments in tqdm(posts.items(), f"r/{subreddit}", unit="thread", disable=None):
            if not self.overwrite and self.store.is_up_to_date(post_id, num_comments):
                self.up_to_date_count += 1
            else:
                self._fetch_thread(post_id)

    def _fetch_thread(self, post_id: str) -> None:
        try:
            post, comments = threads.fetch_thread(self.reddit, post_id)
        except prawcore.PrawcoreException as error:
            self._handle_thread_error(post_id, error)
            return
        self.store.save_thread(post, comments)
        self.saved_count += 1
        self.comment_count += len(comments)
        self._consecutive_failures = 0

    def _handle_thread_error(self, post_id: str, error: prawcore.PrawcoreException) -> None:
        if isinstance(error, prawcore.NotFound | prawcore.UnavailableForLegalReasons):
            self.unavailable_count += 1
            return
        message = f"thread {post_id}: {client.format_api_error(error)}"
        self._consecutive_failures += 1
        is_recoverable = isinstance(error, prawcore.ServerError) or client.is_resource_error(error)
        if not is_recoverable or self._consecutive_failures == MAX_CONSECUTIVE_FAILURES:
            raise UserError(f"{message}. Rerun the command to resume") from None
        tqdm.write(message, sys.stderr)
        self.error_messages.append(message)
