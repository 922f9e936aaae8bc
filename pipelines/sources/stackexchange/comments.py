"""Infers each comment's parent from the site's reply rules, since the dump stores comments as a flat list."""

import re
import string
from collections.abc import Iterator
from itertools import islice

from pipelines.sources.markdown import convert_markdown_to_text
from pipelines.sources.plain_text import filter_alphanumeric
from pipelines.sources.stackexchange.records import Message

_USERNAME = r"@(\w(?:[\w.'’-]*\w)?)"
_MENTION = re.compile(rf"(?<![\w`/@.])(?>{_USERNAME})(?![/(])")
_CODE_SPAN = re.compile(r"`[^`]*`")
_AFTER_NAME = r"\.?(?:\s*[,:;.!]+(?=\s|$)|\s*[-–—]+\s|[,:;])?\s*"
_LEADING_MENTIONS = re.compile(rf"\s*(?:{_USERNAME}{_AFTER_NAME})+")
# A removable mention: after a greeting, at a sentence start or before punctuation, and not a grammatical object.
_CODE_OR_VOCATIVE = re.compile(
    rf"(`[^`]*`|\b(?:as|at|to|by|with|from|of|for|and|like|than|see|ask|use) @\w+)"
    rf"|\b(thanks?(?: you)?|hi|hello|hey|sorry),? {_USERNAME}(?![\w/])|(?<=[.!?] ){_USERNAME}[,:]? "
    rf"|,? {_USERNAME}(?= ?[.!?,:](?!\w)|$)",
    re.IGNORECASE,
)
# Code and MathJax are not parsed as Markdown. "$5 or $10" and "$HOME and $PATH" are not formulas.
_VERBATIM = re.compile(
    r"(`[^`]*`|\$\$[^$]+\$\$|\\\$[^$]+\\\$|(?<!\\)\$(?:(?!\]\(http)[^$`])+\$(?!(?<=[ (/-]\$)\w)"
    r"|\\begin\{.{1,600}?\\end\{[\w*]+\})"
)
_PUNCTUATION = re.compile(f"[{re.escape(string.punctuation)}]")
# A comment that starts like this may reply to an earlier comment instead of the post.
_REPLY_OPENING = re.compile(
    r"\W*(?:yes|yeah|yah|yep|yup|no|nope|agreed?|i (?:dis)?agree|exactly|indeed|true|right|same|me too|ditto|sorry"
    r"|ah|oh|ok|okay|also|and|but|or|that|good point)\b",
    re.IGNORECASE,
)
_SHORTHAND_LINK = re.compile(r"\[(?:tag:([\w.#+-]+)|(edit|help|tour|ask|answer|meta|chat|faq))\](?!\()")
_MIN_PREFIX_CHARS = 3  # "@ann" notifies Anna Lee; "@an" does not.
_MAX_RECENT_USERS = 50  # Limits the search for a mentioned user, which keeps the running time linear.


def resolve_parents(post: Message, comments: list[Message]) -> Iterator[Message | None]:
    """Yields the parent of each of the chronologically ordered `comments`, or None if it is ambiguous."""
    owner = _get_user_key(post)
    last_comments: dict[str, Message] = {}  # Each user's last comment, most recent last.
    previous = post
    for comment in comments:
        author = _get_user_key(comment)
        if mention := _MENTION.search(_CODE_SPAN.sub("", comment.body)):
            recent_users = islice(reversed(last_comments), _MAX_RECENT_USERS)
            other_comments = [last_comments[user] for user in recent_users if user != author]
            may_address_post = owner != author and owner not in last_comments
            yield _resolve_mention(_normalize_name(mention[1]), other_comments, post if may_address_post else None)
        elif author != owner and author not in last_comments:
            yield None if last_comments and _REPLY_OPENING.match(comment.body) else post
        else:
            # When only the post's owner and one other user comment, the site needs no "@name" and even removes it.
            is_two_party = len(last_comments) <= 2 and len({owner, author, *last_comments}) == 2
            yield previous if is_two_party and _get_user_key(previous) != author else None
        last_comments.pop(author, None)
        last_comments[author] = previous = comment


def extract_comment_text(markdown: str, parent_author: str | None) -> str:
    """Converts a comment to plain text, and removes the mention of the user that it replies to."""
    if parent_author and " " in parent_author:  # Users also type the full name: "@Anna Lee, yes".
        markdown = markdown.replace(f"@{parent_author}", "@" + parent_author.replace(" ", ""))
    markdown = " ".join(markdown.split())
    if mentions := _LEADING_MENTIONS.match(markdown):
        markdown = markdown[mentions.end() :]
    elif "@" in markdown:
        markdown = _CODE_OR_VOCATIVE.sub(lambda match: match[1] or match[2] or "", markdown)
    parts = _VERBATIM.split(markdown)
    parts[::2] = [_SHORTHAND_LINK.sub(lambda link: link[1] or link[2], part) for part in parts[::2]]
    parts[1::2] = [part if part[0] == "`" else _PUNCTUATION.sub(r"\\\g<0>", part) for part in parts[1::2]]
    # Comments have inline Markdown only: after a first word, "1." or ">" starts no list or quotation.
    return convert_markdown_to_text(f"x {''.join(parts)}")[2:]


def find_mentions(text: str) -> set[str]:
    """Returns the usernames mentioned outside code spans."""
    return set(_MENTION.findall(_CODE_SPAN.sub("", text))) if "@" in text else set()


def _resolve_mention(name: str, other_comments: list[Message], post: Message | None) -> Message | None:
    """Returns the last comment of the user with the normalized `name`, or else `post` if that user owns it."""
    for candidate in [*other_comments, post] if post else other_comments:
        user_name = _normalize_name(candidate.user_name or "")
        if user_name == name or (len(name) >= _MIN_PREFIX_CHARS and user_name.startswith(name)):
            return candidate
    # Without Users.xml names are unknown, but there may be only one possible parent.
    return other_comments[0] if len(other_comments) == 1 and not other_comments[0].user_name else None


def _normalize_name(name: str) -> str:
    return filter_alphanumeric(name.casefold().removesuffix("'s").removesuffix("’s"))


def _get_user_key(message: Message) -> str:
    return message.user_id or f"@{message.user_name or (message.kind, message.id)}"
