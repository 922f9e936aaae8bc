"""The output directory: one JSON Lines file per thread, in the dumps' format, with the post on the first line."""

import json
import time

from pipelines.fetch.threads import Record
from schemas.support import storage

FORMAT_VERSION = 1

# The fields that mining uses. The other fields describe the authors, or the account that made the request.
_SAVED_FIELDS = (
    *("id", "name", "link_id", "parent_id", "subreddit", "permalink", "created_utc", "author", "score"),
    *("title", "selftext", "body", "is_self", "num_comments"),
    *("over_18", "distinguished", "stickied", "removed_by_category"),
)


class ThreadStore:
    """Writes each thread atomically, so the existing files record a run's progress."""

    def __init__(self, directory: str) -> None:
        self._directory = storage.to_absolute(directory)

    def is_up_to_date(self, post_id: str, num_comments: int) -> bool:
        """Returns whether the thread was saved when it had `num_comments` comments."""
        path = self._get_thread_path(post_id)
        if not storage.exists(path):
            return False
        with storage.open_file(path) as file:
            first_line = file.readline()
        try:
            return json.loads(first_line).get("num_comments") == num_comments
        except ValueError:
            return False

    def save_thread(self, post: Record, comments: list[Record]) -> None:
        # The dumps of some years are HTML-escaped. The API's text never is, which `html_escaped` records.
        metadata = {"format_version": FORMAT_VERSION, "retrieved_on": int(time.time()), "html_escaped": False}
        rows = ({field: record[field] for field in _SAVED_FIELDS if field in record} for record in (post, *comments))
        content = "".join(json.dumps(row | {"_meta": metadata}) + "\n" for row in rows)
        storage.write_atomically(self._get_thread_path(post["id"]), content.encode())

    def _get_thread_path(self, post_id: str) -> str:
        return storage.join(self._directory, f"t3_{post_id}.jsonl")
