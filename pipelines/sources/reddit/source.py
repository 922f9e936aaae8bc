"""Reddit threads: a reply is paired with its parent, and a top-level comment with the post's title and selftext."""

import dataclasses
import re
from collections.abc import Iterator
from typing import ClassVar, override

import pyarrow as pa

from pipelines.sources.base import Broken, ColumnarSource
from pipelines.sources.conversation_table import ConversationTable
from pipelines.sources.files import InputFile
from pipelines.sources.list_flags import declare_list_setting, normalize_name
from pipelines.sources.reddit.cells import COMMENT_PREFIX, POST_PREFIX
from pipelines.sources.reddit.messages import build_messages
from pipelines.sources.reddit.rows import RowBatch, read_row_batches
from pipelines.sources.reddit.threads import ADULT_UNCHECKED_NOTE, build_conversations
from pipelines.sources.rows import SUFFIXES, count_file_parts
from schemas.support.settings import setting

_DUMP_NAME = re.compile(r"r[cs]_[^.]*|.*(?:comments|submissions|posts)")


@dataclasses.dataclass(frozen=True)
class Reddit(ColumnarSource):
    name = "reddit"
    expects = "Reddit dumps (RC_*, RS_*, *_comments, *_submissions) or exports (.json, .jsonl, .csv, .parquet)"
    licence = "Reddit's users keep the rights to what they wrote. The dumps come with no licence."
    terms = (
        "Reddit's Data API terms grant no right to train models without the rights-holders' permission, and require "
        "deleted content to be removed. Check the current terms before you train on or share these pairs."
    )
    requirements = ("google-re2", "pyromark", "python-dateutil")
    drop_reasons = (
        "adult",
        "blocked_subreddit",
        "bot",
        "deleted",
        "deleted_later",
        "leftover_html",
        "lost_context",
        "lost_link",
        "lost_picture",
        "missing_parent",
        "moderator",
        "oversized",
        "removed",
        "reply_to_link",
        "rewritten",
        "site_talk",
    )
    shared_defaults: ClassVar = {"max_response_chars": 3_000}  # 99.8% of comments are within this limit.
    notes: ClassVar = {
        ADULT_UNCHECKED_NOTE: "{count} thread(s) could not be checked for adult content, because their submissions, "
        "which have the over_18 field, are not in the input"
    }

    subreddits: frozenset[str] = declare_list_setting(
        "keep only these subreddits", lambda name: normalize_name(name, "r/")
    )
    block_subreddits: frozenset[str] = declare_list_setting(
        "drop these subreddits", lambda name: normalize_name(name, "r/")
    )
    need_post: bool = setting(False, "drop every reply to a top-level comment whose post is missing or a bare link")

    @override
    def canonical_id(self, raw_id: str) -> str:
        return raw_id.lower().removeprefix(COMMENT_PREFIX).removeprefix(POST_PREFIX)

    @override
    def claims(self, file: InputFile) -> bool:
        is_dump = _DUMP_NAME.fullmatch(file.name) or (file.compression and not file.suffix)
        return not file.name.startswith("_") and bool(is_dump or file.suffix in (*SUFFIXES, ".zst_blocks"))

    @override
    def parts(self, file: InputFile) -> int:
        return count_file_parts(file)

    @override
    def is_shared_by_lines(self, file: InputFile) -> bool:
        return file.suffix != ".parquet"

    @override
    def read(self, file: InputFile) -> Iterator[pa.Table | Broken]:
        return (build_messages(item) if isinstance(item, RowBatch) else item for item in read_row_batches(file))

    @override
    def assemble(self, records: pa.RecordBatch) -> ConversationTable:
        return build_conversations(records, self._is_blocked, self.need_post)

    def _is_blocked(self, subreddit: str) -> bool:
        return subreddit in self.block_subreddits or bool(self.subreddits and subreddit not in self.subreddits)
