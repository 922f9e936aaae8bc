"""Finds the parent of each post, and converts posts to turns."""

import re
from collections.abc import Iterable, Iterator

from pipelines.sources import base
from pipelines.sources.base import Turn
from pipelines.sources.web.posts import Post

_DELETION_PLACEHOLDERS = {
    "[deleted]": base.DELETED,
    "(post deleted by author)": base.DELETED,
    "[removed]": base.REMOVED,
}
_BOT_NAMES = {"automoderator", "system", "discobot"}
_LEADING_MENTION = re.compile(r"(@?)([\w.-]*\w)[\s:,]*")
# An "@" in a code block is not a mention.
_CODE_BLOCK_OR_MENTION = re.compile(r"(```[\s\S]*?(?:```|\Z))|(?<![\w.])@\w[\w.-]*\w")
_MAX_LOOKBACK_POSTS = 50  # Posts searched for a quote or a mention. More than one page of most forums.
_MAX_SEARCH_CHARS = 10_000  # Characters of each post searched for a quote.


def build_turns(questions: Iterable[Post], threads: Iterable[Post]) -> list[Turn]:
    turns: list[Turn] = []
    edges = [edge for question in questions for edge in _link_nested_replies(question)]
    for root_post in threads:
        is_nested = any(reply.replies for reply in root_post.replies)
        edges += _link_nested_replies(root_post) if is_nested else _link_flat_replies(root_post)
    turn_ids = {id(post): str(index) for index, (post, _) in enumerate(edges)}
    for post, parent in edges:
        drop_reason = _DELETION_PLACEHOLDERS.get(post.text) or (
            base.BOT if (post.author or "").casefold() in _BOT_NAMES else post.drop_reason
        )
        text = _CODE_BLOCK_OR_MENTION.sub(lambda match: match[1] or "<user>", post.text)
        author = None if post.author in _DELETION_PLACEHOLDERS else post.author or None
        turn = Turn(turn_ids[id(post)], turn_ids.get(id(parent)), text, author, post.score, drop_reason, credit=author)
        turn.accepted, turn.created_at = post.accepted, post.created_at
        turns.append(turn)
    return turns


def _link_nested_replies(root_post: Post) -> Iterator[tuple[Post, Post | None]]:
    stack: list[tuple[Post, Post | None]] = [(root_post, None)]
    while stack:
        post, parent = stack.pop()
        yield post, parent
        stack += [(reply, post) for reply in reversed(post.replies)]


def _link_flat_replies(root_post: Post) -> Iterator[tuple[Post, Post | None]]:
    """Yields (post, parent) for a flat thread, which lists every reply directly under `root_post`.

    The parent is the quoted post, or else the mentioned author's latest post. The fallback is `root_post` until its
    author posts again, and None after that.
    """
    yield root_post, None
    previous_posts = [root_post]
    default_parent: Post | None = root_post
    for post in root_post.replies:
        if post.author and post.author == root_post.author:
            default_parent = None
        candidates = [*reversed(previous_posts[-_MAX_LOOKBACK_POSTS:]), root_post]
        parent = default_parent
        if mention := _LEADING_MENTION.match(post.text):
            mentioned_post = next((other for other in candidates if other.author == mention[2]), None)
            # Excludes "Will it work?"
            if mention[1] or (mentioned_post and (not mention[2].istitle() or mention[0].strip() != mention[2])):
                parent, post.text = mentioned_post, post.text[mention.end() :]
        if post.quoted_text:
            parent = next((other for other in candidates if post.quoted_text in other.text[:_MAX_SEARCH_CHARS]), None)
        yield post, None if parent and post.author and parent.author == post.author else parent
        previous_posts.append(post)
