"""The `Source` for web pages. Each page with dialogue is one conversation."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar, override

from pipelines.sources.base import Broken, Conversation, Record, Skipped, Source, Turn
from pipelines.sources.files import InputFile
from pipelines.sources.plain_text import filter_alphanumeric
from pipelines.sources.web import layout, licensing, limits, pages, post_replies, posts, schema_org, transcript
from pipelines.sources.web.layout import Element

_KEY_PREFIX_LENGTH = 200


class Dialogue(Record):
    """The turns of one page. `key` hashes the first letters, so duplicates at any URL share a group and a split."""

    turns: list[Turn]
    site: str | None
    drop_reason: str | None
    is_html: bool


@dataclass(frozen=True)
class Web(Source[Dialogue]):
    name = "web"
    expects = "web pages (.html, .htm, .xhtml, .shtml) or archives (.warc, .wet)"
    licence = "Each page belongs to its publisher. Where a page names a Creative Commons licence, its pairs carry it."
    terms = "That a page could be crawled gives no right to train on it: check each site's terms and your own law."
    record_type = Dialogue
    shared_defaults: ClassVar = {"max_response_chars": 3_000}  # Interviews and answers are often long.
    requirements = ("fastwarc", "lxml", "python-dateutil")
    drop_reasons = (
        "adult",
        "aside",
        "bot",
        "cut_short",
        "deleted",
        "duplicate",
        "http_error_or_redirect",
        "lost_link",
        "lost_picture",
        "needs_context",
        "no_dialogue",
        "not_html",
        "opening_post_on_another_page",
        "opted_out",
        "removed",
        "too_large",
    )

    @override
    def claims(self, file: InputFile) -> bool:
        return file.suffix in pages.HTML_SUFFIXES + pages.ARCHIVE_SUFFIXES

    @override
    def read(self, file: InputFile) -> Iterator[Dialogue | Broken | Skipped]:
        # Few pages contain dialogue, so extracting it before the shuffle discards nearly all of a crawl early.
        for page in pages.read_pages(file):
            if not isinstance(page, pages.Page):
                yield page
                continue
            try:
                yield _extract_dialogue(page)
            except limits.TooComplexError as error:
                yield Broken(page.record_number, str(error))

    @override
    def assemble(self, records: list[Dialogue]) -> Iterator[Conversation | Skipped]:
        """Deduplicates `records`, keeping the best copy of each page and any distinct page with the same prefix."""
        seen_texts: set[str] = set()
        for index, record in enumerate(sorted(records, key=_get_sort_key)):
            texts = [filter_alphanumeric(turn.text) for turn in record.turns]
            if 2 * sum(text in seen_texts for text in texts) > len(texts):
                yield Skipped("duplicate", len(texts))
                continue
            seen_texts.update(texts)
            for turn in record.turns:
                turn.id, turn.parent_id = f"{index}.{turn.id}", turn.parent_id and f"{index}.{turn.parent_id}"
            yield Conversation(record.key, record.turns, record.site, record.drop_reason)


def _get_sort_key(dialogue: Dialogue) -> tuple[bool, bool, bool, int]:
    """Sorts restricted copies first, so that a restriction on any copy applies to all of its duplicates."""
    return (
        dialogue.drop_reason != licensing.OPTED_OUT,
        not dialogue.drop_reason,
        not dialogue.is_html,
        -len(dialogue.turns),
    )


def _extract_dialogue(page: pages.Page) -> Dialogue | Skipped:
    root = layout.parse_html(page.text) if page.is_html else None
    turns = (
        transcript.extract_turns(layout.split_plain_text(page.text), is_plain_text=True)
        if root is None
        else _extract_turns(root)
    )
    if page.is_truncated:
        turns = turns[:-1]
    if not any(turn.parent_id for turn in turns):
        return Skipped("no_dialogue")
    url = licensing.get_page_url(page.url, root)
    site = licensing.get_site(url)
    licence = licensing.detect_licence(root, site)
    for turn in turns:
        turn.link, turn.licence = url, licence
        turn.credit = (turn.credit or site) if licence else None
    prefix = filter_alphanumeric("".join(turn.text for turn in turns))[:_KEY_PREFIX_LENGTH]
    key = hashlib.blake2b(prefix.encode(), digest_size=8).hexdigest()
    return Dialogue(key, turns, site, licensing.get_drop_reason(page.http_headers, root), page.is_html)


def _extract_turns(root: Element) -> list[Turn]:
    """Runs every extractor and returns the longest result, since pages often encode a dialogue in several ways."""
    json_ld, microdata = schema_org.extract_json_ld_items(root), schema_org.extract_microdata_items(root)
    candidates = [
        post_replies.build_turns([], posts.extract_xenforo_thread(root, json_ld + microdata)),
        *(
            post_replies.build_turns(posts.extract_questions(items), posts.extract_threads(items))
            for items in (microdata, json_ld)
        ),
        transcript.extract_turns(layout.render_lines(root)),
    ]
    return max(candidates, key=len)
