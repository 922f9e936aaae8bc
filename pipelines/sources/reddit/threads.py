"""Converts a table of messages to conversations."""

import functools
from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipelines.sources.base import ADULT, DELETED, DELETION_REASONS
from pipelines.sources.conversation_table import MISSING_PARENT, NO_PARENT, ConversationTable, TurnLinks
from pipelines.sources.kernels import enumerate_rows, label_rows, map_distinct, match_pattern, replace_rows, to_mask
from pipelines.sources.plain_text import decode_entities, join_title_and_body
from pipelines.sources.quotations import normalize_for_matching
from pipelines.sources.reddit import context, moderation
from pipelines.sources.reddit.cells import POST_PREFIX
from pipelines.sources.reddit.text import (
    CONVERSION_PREFILTER,
    convert_body_to_text,
    has_literal_html,
    normalize_line_breaks,
)
from pipelines.sources.references import IMAGE_PLACEHOLDER, REFERENCE_PREFILTERS, remove_images

ADULT_UNCHECKED_NOTE = "adult_unchecked"

_MAX_QUOTED_ANCESTORS = 10  # Limits the search for a quotation's source, to keep the run time linear.


def build_conversations(
    messages: pa.RecordBatch, is_blocked_subreddit: Callable[[str], bool], require_post: bool
) -> ConversationTable:
    """Builds one conversation for each key of `messages`, which has the columns of `messages.SCHEMA`."""
    keys = messages["key"].dictionary_encode()
    # Sorted by id, so that the pairs do not depend on which file each message was in.
    sort_keys = pa.record_batch({"thread": keys.indices, "id": messages["id"]})
    order = pc.sort_indices(sort_keys, [("thread", "ascending"), ("id", "ascending")])
    messages, threads = messages.take(order), keys.indices.take(order).to_numpy().astype(np.int64)
    links = TurnLinks.from_ids(threads, messages["id"], messages["parent_id"])
    is_post, thread_count = links.parents == NO_PARENT, len(keys.dictionary)

    def find_last_rows(mask: np.ndarray) -> np.ndarray:
        """Returns [threads]: the thread's last row in `mask`, or -1."""
        rows = np.full(thread_count, -1)
        np.maximum.at(rows, threads[mask], np.flatnonzero(mask))
        return rows

    subreddit_rows, post_rows = find_last_rows(to_mask(messages["subreddit"].is_valid())), find_last_rows(is_post)
    subreddits = messages["subreddit"].take(pa.array(subreddit_rows, mask=subreddit_rows < 0))
    names = map_distinct(subreddits.fill_null(""), lambda name: name.strip().lower(), pa.string())
    is_blocked = to_mask(map_distinct(names, is_blocked_subreddit, pa.bool_()))
    is_adult = find_last_rows(to_mask(messages["is_adult"])) >= 0
    conversations = {
        "id": keys.dictionary,
        "community": pc.if_else(pc.starts_with(names, "u_"), None, subreddits),  # A profile is named after its user.
        "drop": pc.coalesce(label_rows(is_blocked, "blocked_subreddit"), label_rows(is_adult, ADULT)),
        "note": label_rows((post_rows < 0) & ~is_blocked, ADULT_UNCHECKED_NOTE),
    }

    texts, drop_reasons = _convert_bodies(messages, links, post_rows[threads], is_blocked[threads])
    texts, drop_reasons, is_bare_link = _add_titles_and_check_references(messages, texts, drop_reasons)
    is_top_level = to_mask(pc.starts_with(messages["parent_id"], POST_PREFIX))
    prompt_only = context.label_dependent_replies(
        texts, to_mask(drop_reasons.is_valid()), links, is_top_level, is_bare_link, require_post
    )
    turns = {name: messages[name] for name in ("id", "author", "score", "created_at")}
    turns |= {"text": texts, "drop": drop_reasons, "prompt_only": prompt_only}
    return ConversationTable.from_columns(conversations, turns, links)


def _convert_bodies(
    messages: pa.RecordBatch, links: TurnLinks, post_rows: np.ndarray, is_blocked: np.ndarray
) -> tuple[pa.Array, pa.Array]:
    """Returns the plain texts and the drop reasons. The text is null if the message cannot be in any pair."""
    has_reply = np.bincount(links.parents[links.parents >= 0], minlength=len(messages))[links.first_copies] > 0
    is_isolated = (links.parents == MISSING_PARENT) & ~has_reply & to_mask(messages["drop"].is_null())
    is_textless = is_isolated | is_blocked | to_mask(pc.is_in(messages["drop"], pa.array(DELETION_REASONS)))
    bodies = normalize_line_breaks(messages["markdown"].take(pa.array(np.arange(len(messages)), mask=is_textless)))

    needs_conversion = match_pattern(bodies, CONVERSION_PREFILTER)
    get_ancestor_texts = _create_ancestor_lookup(messages, links.parents, post_rows)
    converted_texts = [
        convert_body_to_text(body, get_ancestor_texts(row) if ">" in body else ())
        for row, body in enumerate_rows(needs_conversion, bodies)
    ]
    texts = replace_rows(bodies, needs_conversion, converted_texts)
    text_reasons = moderation.label_texts(texts)
    return texts, pc.coalesce(
        label_rows(to_mask(pc.equal(text_reasons, DELETED)), DELETED),
        messages["drop"],
        label_rows(is_isolated & ~is_blocked, "missing_parent"),
        text_reasons,
    )


def _add_titles_and_check_references(
    messages: pa.RecordBatch, texts: pa.Array, drop_reasons: pa.Array
) -> tuple[pa.Array, pa.Array, np.ndarray]:
    """Adds titles, and checks for HTML, links and images. Also returns whether each is a post that is only a link."""
    # RE2 skips ahead to a literal much faster than it matches an alternation.
    is_selected = np.any([match_pattern(texts, pattern) for pattern in ("<", *REFERENCE_PREFILTERS)], axis=0)
    is_selected |= to_mask(pc.and_(texts.is_valid(), messages["title"].is_valid()))
    new_texts, new_reasons, is_bare_link = [], [], np.zeros(len(messages), bool)
    for row, text, reason, markdown, title, is_link in enumerate_rows(
        is_selected, texts, drop_reasons, messages["markdown"], messages["title"], messages["is_link"]
    ):
        if title:  # A title is plain text, not Markdown.
            text = join_title_and_body(title.strip(), text)
        if not reason and "<" in text and has_literal_html(markdown):
            reason = "leftover_html"
        text, reference_reason = remove_images(text + IMAGE_PLACEHOLDER * is_link)
        is_bare_link[row] = title is not None and bool(reference_reason) and not reason
        new_texts.append(text)
        new_reasons.append(reason or (reference_reason if title is None else None))
    texts = replace_rows(texts, is_selected, new_texts).fill_null("")
    return texts, replace_rows(drop_reasons, is_selected, new_reasons), is_bare_link


def _create_ancestor_lookup(
    messages: pa.RecordBatch, parents: np.ndarray, post_rows: np.ndarray
) -> Callable[[int], list[str]]:
    """Returns a function from a comment's row to the normalized texts of its post and its nearest ancestors."""
    titles, markdown = messages["title"], messages["markdown"]

    @functools.cache
    def normalize_row(row: int) -> str:
        return normalize_for_matching(f"{titles[row].as_py() or ''} {decode_entities(markdown[row].as_py())}")

    def get_ancestor_texts(row: int) -> list[str]:
        ancestors = [post_rows.item(row)] if post_rows[row] >= 0 and parents[row] != NO_PARENT else []
        while len(ancestors) < _MAX_QUOTED_ANCESTORS and (row := parents.item(row)) >= 0:
            ancestors.append(row)
        return list(map(normalize_row, ancestors))

    return get_ancestor_texts
