"""Extracts questions with their answers, and forum threads, from a page's schema.org items."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from lxml import etree

from pipelines.sources import references
from pipelines.sources.html_text import convert_html_to_text
from pipelines.sources.plain_text import filter_alphanumeric, join_title_and_body
from pipelines.sources.timestamps import parse_timestamp
from pipelines.sources.web import layout, limits, schema_org
from pipelines.sources.web.layout import Element
from pipelines.sources.web.schema_org import Item

_BODY_PROPERTIES = ("text", "articleBody")
_QUOTE_CLASS = re.compile(r"quote", re.IGNORECASE)
_BOILERPLATE_CLASS = re.compile(
    r"signature|attachment|lightbox|onebox|unfurl|smil(?:ie|ey)|emoji|avatar", re.IGNORECASE
)
_XENFORO_BODY = etree.XPath("descendant::*[contains(@class, 'message-body')][1]/descendant::div[@class='bbWrapper']")
_XENFORO_TIME = etree.XPath("descendant::*[contains(@class, 'message-attribution')][1]/descendant::time[1]")
_ENCLOSING_POST = etree.XPath("ancestor::article[@data-author][1]")
_MIN_PREVIEW_CHARS = 140  # Longer text that ends in an ellipsis is assumed to be truncated by the site.


@dataclass
class Post:
    text: str
    author: str | None = None
    score: int | None = None
    drop_reason: str | None = None
    accepted: bool | None = None
    created_at: float | None = None
    quoted_text: str = ""  # The longest line quoted from another post.
    replies: list["Post"] = field(default_factory=list)


def extract_questions(items: Sequence[Item]) -> Iterator[Post]:
    for item in items:
        # A quiz lists its wrong choices as suggested answers.
        if schema_org.has_type(item, "Question") and "eduQuestionType" not in item:
            question = _build_post(item, title=schema_org.get_plain_text(item, "name"))
            accepted_ids = set(map(id, schema_org.get_child_items(item, "acceptedAnswer")))
            for answer in schema_org.get_child_items(item, "acceptedAnswer", "suggestedAnswer"):
                question.replies.append(_build_post(answer))
                question.replies[-1].accepted = id(answer) in accepted_ids
            if question.replies:
                yield question


def extract_threads(items: Sequence[Item]) -> Iterator[Post]:
    seen_ids: set[int] = set()  # A comment may be a DiscussionForumPosting too, or refer back to one.
    for item in items:
        if schema_org.has_type(item, "DiscussionForumPosting") and id(item) not in seen_ids:
            root_post = _build_post(item, title=schema_org.get_plain_text(item, "headline", "name"), is_forum_post=True)
            has_media = schema_org.get_values(item, "image", "video", "sharedContent")
            if schema_org.get_content(item, *_BODY_PROPERTIES) is None and not has_media:
                root_post.drop_reason = "opening_post_on_another_page"
            stack = [(item, root_post)]
            while stack:
                parent_item, parent = stack.pop()
                for comment in schema_org.get_child_items(parent_item, "comment"):
                    if id(comment) not in seen_ids:
                        seen_ids.add(id(comment))
                        parent.replies.append(_build_post(comment, is_forum_post=True))
                        stack.append((comment, parent.replies[-1]))
            if root_post.replies:
                yield root_post


def extract_xenforo_thread(root: Element, items: Sequence[Item]) -> Iterator[Post]:
    """Extracts a XenForo thread from the HTML. XenForo's DiscussionForumPosting item has only a preview."""
    thread_item = next((item for item in items if schema_org.has_type(item, "DiscussionForumPosting")), None)
    if thread_item is None:
        return
    articles = [article for article in root.iter("article") if "data-author" in article.attrib]
    limits.ITEM_COUNT.check(len(articles))
    posts = [
        _build_post(
            {"text": bodies[0], "author": article.get("data-author"), "dateCreated": _XENFORO_TIME(article)},
            is_forum_post=True,
        )
        for article in articles
        if not _ENCLOSING_POST(article) and (bodies := _XENFORO_BODY(article))
    ]
    if len(posts) < 2:
        return
    preview = schema_org.get_plain_text(thread_item, *_BODY_PROPERTIES)
    if filter_alphanumeric(posts[0].text)[:40] == filter_alphanumeric(preview)[:40]:
        root_post = posts.pop(0)
        root_post.text = _prepend_title(schema_org.get_plain_text(thread_item, "headline"), root_post.text)
    else:
        root_post = Post("", drop_reason="opening_post_on_another_page")
    root_post.replies = posts
    yield root_post


def _build_post(item: Item, title: str = "", *, is_forum_post: bool = False) -> Post:
    author = next(iter(schema_org.get_values(item, "author")), None)
    name = schema_org.get_plain_text(author if isinstance(author, dict) else {"name": author}, "name")
    votes = schema_org.get_plain_text(item, "upvoteCount")
    score = int(votes) if re.fullmatch(r"-?\d{1,9}", votes) else None
    post = Post(title, name[: schema_org.MAX_NAME_CHARACTERS] or None, score, created_at=_parse_creation_time(item))
    body = schema_org.get_content(item, *_BODY_PROPERTIES)
    if body is None:
        return post
    quotes: list[Element] = []

    def is_excluded(element: Element) -> bool:
        if schema_org.is_item(element):
            return True
        if is_forum_post and (element.tag == "blockquote" or _QUOTE_CLASS.search(element.get("class", ""))):
            quotes.append(element)
            return True
        return bool(_BOILERPLATE_CLASS.search(element.get("class", "")))

    text = convert_html_to_text(layout.serialize_content(body, is_excluded))
    post.text, post.drop_reason = references.remove_images(_prepend_title(title, text))
    quoted_lines = (line.text for quote in quotes for line in layout.render_lines(quote, schema_org.is_item))
    post.quoted_text = max(quoted_lines, key=len, default="")
    if len(text) > _MIN_PREVIEW_CHARS and text.endswith(("...", "…")) and body.tag == "html":
        post.drop_reason = "cut_short"
    return post


def _parse_creation_time(item: Item) -> float | None:
    value: Any = next(iter(schema_org.get_values(item, "dateCreated", "datePublished")), None)
    return parse_timestamp(value.get("datetime") or value.text if etree.iselement(value) else value)


def _prepend_title(title: str, text: str) -> str:
    """Prepends `title` to `text`, unless `text` already starts with it."""
    has_title = filter_alphanumeric(text).startswith(filter_alphanumeric(title))
    return (text or title) if has_title else join_title_and_body(title, text)
