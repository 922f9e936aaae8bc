"""Lists a subreddit's posts and expands their comment trees."""

from collections import deque
from collections.abc import Iterator
from typing import Any

import praw
import prawcore

type Record = dict[str, Any]

_TREE_OPTIONS: dict[str, str | int] = {"limit": 2048, "sort": "confidence"}  # PRAW's defaults.


def list_posts(reddit: praw.Reddit, subreddit: str, sort: str, time_filter: str, limit: int) -> dict[str, int]:
    """Returns {post ID: comment count}, in listing order."""
    options = {"time_filter": time_filter} if sort in ("top", "controversial") else {}
    listing = getattr(reddit.subreddit(subreddit), sort)(limit=limit, **options)
    return {post.id: post.num_comments for post in listing}


def fetch_thread(reddit: praw.Reddit, post_id: str) -> tuple[Record, list[Record]]:
    """Returns a post and every comment under it.

    This makes the requests that PRAW's `replace_more` makes, but needs no tree: that method fails an assertion
    when a comment is deleted, or is returned twice, while the thread is being read.
    """
    post_listing, comment_listing = reddit.request(method="GET", path=f"comments/{post_id}/", params=_TREE_OPTIONS)
    comments: dict[str, Record] = {}
    expanded_stubs: set[tuple[str, ...]] = set()
    queue = deque(_get_children(comment_listing))
    while queue:
        node = queue.popleft()
        record = node["data"]
        if node["kind"] != "more":
            queue.extend(_get_children(record.pop("replies", None)))
            comments.setdefault(record["id"], record)
        elif (stub_key := (record["parent_id"], *record["children"])) not in expanded_stubs:
            expanded_stubs.add(stub_key)
            queue.extend(_expand_stub(reddit, post_id, record))
    return _get_children(post_listing)[0]["data"], list(comments.values())


def _expand_stub(reddit: praw.Reddit, post_id: str, stub: Record) -> Iterator[Record]:
    """Yields the nodes of a "load more comments" stub, or of a "continue this thread" stub (no children)."""
    if stub["children"]:
        form = {"children": ",".join(stub["children"]), "link_id": f"t3_{post_id}", "sort": _TREE_OPTIONS["sort"]}
        response = reddit.request(method="POST", path="api/morechildren/", data=form)
        yield from response["json"]["data"]["things"]
        return
    path = f"comments/{post_id}/_/{stub['parent_id'].partition('_')[2]}"
    try:
        yield from _get_children(reddit.request(method="GET", path=path, params=_TREE_OPTIONS)[1])
    except prawcore.NotFound:
        return  # The branch was deleted after the stub was sent.


def _get_children(listing: Record | None) -> list[Record]:
    return listing["data"]["children"] if listing else []  # A comment with no replies has "" for a listing.
