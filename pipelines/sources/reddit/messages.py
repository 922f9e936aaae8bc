"""Converts Reddit's rows to the Arrow table of messages that is shuffled."""

import datetime
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipelines.sources.base import DELETION_REASONS
from pipelines.sources.cell_parsing import parse_bool
from pipelines.sources.kernels import (
    enumerate_rows,
    get_attributes,
    label_rows,
    match_pattern,
    nullify_empty,
    replace_rows,
    to_mask,
)
from pipelines.sources.plain_text import remove_surrogates
from pipelines.sources.reddit import cells, moderation
from pipelines.sources.reddit.cells import COMMENT_PREFIX, POST_PREFIX
from pipelines.sources.reddit.rows import ArchiveMetadata, Row, RowBatch
from pipelines.sources.reddit.text import unescape_html

SCHEMA = pa.schema(
    {
        "key": pa.string(),  # The submission's id, without its prefix.
        "id": pa.string(),  # Only a submission's id keeps its prefix.
        "parent_id": pa.string(),  # Null for a submission.
        "markdown": pa.large_string(),
        "title": pa.large_string(),  # Null for a comment.
        "author": pa.string(),
        "score": pa.int64(),
        "created_at": pa.float64(),
        "subreddit": pa.string(),
        "drop": pa.string(),
        "is_adult": pa.bool_(),
        "is_link": pa.bool_(),  # A submission that links to a page, an image or a video.
    }
)

_MAX_BODY_CHARS = 100_000  # Reddit allows 40,000.
# Threads are archived after 180 days, so no reply can have answered a later edit.
_MAX_EDIT_DELAY_SECONDS = datetime.timedelta(days=180).total_seconds()
_HTML_ESCAPING_END_TIME = datetime.datetime(2023, 4, 1, tzinfo=datetime.UTC).timestamp()


def build_messages(rows: RowBatch) -> pa.Table:
    builders = ((_build_comments, rows.comments), (_build_posts, rows.posts))
    return pa.Table.from_batches([build(group) for build, group in builders if group], SCHEMA)


def _build_comments(rows: list[Row]) -> pa.RecordBatch:
    keys = cells.parse_ids(get_attributes(rows, "link_id"), POST_PREFIX)
    markdown = pa.array(get_attributes(rows, "body"), pa.large_string()).fill_null("")
    columns = {
        "key": keys,
        "id": cells.parse_ids(get_attributes(rows, "id"), COMMENT_PREFIX),
        "parent_id": cells.parse_parent_ids(get_attributes(rows, "parent_id"), keys),
        "markdown": markdown,
        "title": pa.nulls(len(rows), pa.large_string()),
        "drop": moderation.label_placeholders(markdown),
        "is_adult": np.zeros(len(rows), bool),
        "is_link": np.zeros(len(rows), bool),
    }
    return _add_common_columns(rows, columns)


def _build_posts(rows: list[Row]) -> pa.RecordBatch:
    keys = cells.parse_ids(get_attributes(rows, "id"), POST_PREFIX)
    titles, selftexts = (pa.array(get_attributes(rows, name), pa.large_string()) for name in ("title", "selftext"))
    markdown, is_link, is_adult = zip(*map(_embed_crosspost_parent, rows), strict=True)
    columns = {
        "key": keys,
        "id": pc.binary_join_element_wise(POST_PREFIX, keys, ""),
        "parent_id": pa.nulls(len(rows), pa.string()),
        "markdown": pa.array(markdown, pa.large_string()),
        "title": titles,
        "drop": pc.coalesce(moderation.label_placeholders(titles), moderation.label_placeholders(selftexts)),
        "is_adult": np.array(is_adult),
        "is_link": np.array(is_link),
    }
    return _add_common_columns(rows, columns)


def _add_common_columns(rows: list[Row], columns: dict[str, Any]) -> pa.RecordBatch:
    """Completes the columns of either type of message, and removes the text of deleted and oversized messages."""
    authors = pa.array(get_attributes(rows, "author"), pa.string())
    creation_times = cells.parse_timestamps(get_attributes(rows, "created_utc"))
    edit_times = cells.parse_timestamps(get_attributes(rows, "edited"))
    created_at, edited_at = (times.to_numpy(zero_copy_only=False) for times in (creation_times, edit_times))
    texts = {name: _unescape_texts(columns[name], rows, created_at) for name in ("markdown", "title")}
    lengths = np.sum([pc.utf8_length(text).fill_null(0).to_numpy() for text in texts.values()], axis=0)
    is_oversized = lengths > _MAX_BODY_CHARS
    drop_reasons = pc.coalesce(
        columns["drop"],
        moderation.label_metadata(rows, authors),
        label_rows(is_oversized, "oversized"),
        label_rows(edited_at - created_at > _MAX_EDIT_DELAY_SECONDS, "rewritten"),
    )
    is_erased = is_oversized | to_mask(pc.is_in(drop_reasons, pa.array(DELETION_REASONS)))
    columns |= {
        "markdown": pc.if_else(is_erased, "", texts["markdown"]),
        "title": pc.if_else(is_erased, None, texts["title"]),
        "author": pc.if_else(pc.equal(authors, "[deleted]"), None, authors),
        "score": cells.parse_scores(get_attributes(rows, "score")),
        "created_at": creation_times,
        "subreddit": nullify_empty(pa.array(get_attributes(rows, "subreddit"), pa.string())),
        "drop": drop_reasons,
    }
    if any(flags := get_attributes(rows, "over_18")):
        columns["is_adult"] |= list(map(cells.is_flag_set, flags))
    return pa.record_batch(columns, SCHEMA)


def _embed_crosspost_parent(post: Row) -> tuple[str, bool, bool]:
    """Returns a submission's Markdown, whether it is a link, and whether it embeds an adult submission."""
    markdown = post.selftext or ""
    if not (post.crosspost_parent_list and isinstance(post.crosspost_parent_list, list)):
        return markdown, parse_bool(post.is_self) is False, False
    parent = post.crosspost_parent_list[0]
    text = remove_surrogates(parent.selftext or "")
    is_deleted = parent.removed_by_category or moderation.get_placeholder_reason(text)
    return markdown if is_deleted else f"{markdown}\n\n{text}", parent.is_self is False, bool(parent.over_18)


def _is_escaped(row: Row, created_at: float) -> bool:
    if isinstance(row.meta, ArchiveMetadata) and row.meta.html_escaped is not None:
        return row.meta.html_escaped
    return not created_at >= _HTML_ESCAPING_END_TIME  # True for NaN.


def _unescape_texts(texts: pa.Array, rows: list[Row], created_at: np.ndarray) -> pa.Array:
    has_entity = match_pattern(texts, "&(?:amp|lt|gt);")
    new_texts = [
        unescape_html(text) if _is_escaped(rows[index], created_at[index]) else text
        for index, text in enumerate_rows(has_entity, texts)
    ]
    return replace_rows(texts, has_entity, new_texts)
