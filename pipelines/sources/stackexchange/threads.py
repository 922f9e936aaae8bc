"""Converts a post, with its answers and comments, to a conversation."""

import re

from pipelines.sources import quotations, references
from pipelines.sources.base import BOT, DELETED, MODERATOR, Conversation, Turn
from pipelines.sources.html_text import convert_html_to_text
from pipelines.sources.plain_text import join_title_and_body
from pipelines.sources.stackexchange.comments import extract_comment_text, find_mentions, resolve_parents
from pipelines.sources.stackexchange.records import ANSWER, COMMENT, QUESTION, Message
from pipelines.sources.stackexchange.site_talk import is_notice, is_site_talk, refers_to_another_answer

NO_HOST = "site_unknown"

_COMMUNITY_BOT_ID = "-1"
_NAMES_SOMEONE = "names_someone"
_LINK_PATHS = {QUESTION: "q", ANSWER: "a", COMMENT: "posts/comments"}
_DUPLICATE_BANNER = re.compile(r"\s*<blockquote>\s*<p><strong>Possible Duplicates?:.*?</blockquote>", re.DOTALL)
_CODE = re.compile(r"<code>[^<]*")


def build_conversation(messages: list[Message], code_blocks: str, min_scores: dict[str, int]) -> Conversation:
    """Builds the turns under one post: a question's answers and comments, or an answer's comments."""
    question = next((message for message in messages if message.kind == QUESTION), None)
    post = next((message for message in messages if message.kind == ANSWER and message.is_context), question)
    has_quotation = any(message.kind == ANSWER and "<blockquote" in message.body for message in messages)
    question_texts = (
        [quotations.normalize_for_matching(question.title + convert_html_to_text(question.body))]
        if question and has_quotation
        else []
    )
    turns, post_drop_reason = [], None
    for message in messages:
        if message.kind != COMMENT:
            turn = _build_post_turn(message, code_blocks, question_texts if message.kind == ANSWER else [])
            if question and message.kind == ANSWER:
                turn.accepted = message.id == question.accepted_id
            if message.score is not None and message.score < min_scores[message.kind]:
                turn.drop = turn.drop or f"low_{message.kind}_score"
            if message is post:
                post_drop_reason = turn.drop
            turns.append(turn)
    turns += _build_comment_turns(post, post_drop_reason, [message for message in messages if message.kind == COMMENT])
    site, question_id = messages[0].site, (post or messages[0]).post_id
    return Conversation(f"{site.name}/{question_id}", turns, site.name, note=None if site.has_host else NO_HOST)


def _build_post_turn(post: Message, code_blocks: str, question_texts: list[str]) -> Turn:
    html = post.body[banner.end() :] if (banner := _DUPLICATE_BANNER.match(post.body)) else post.body
    text = convert_html_to_text(html, ancestor_texts=question_texts, keep_code=code_blocks != "remove")
    has_multiline_code = code_blocks == "drop" and any("\n" in code.strip() for code in text.split("```")[1::2])
    if not text.casefold().startswith((title := post.title.strip()).casefold()):
        text = join_title_and_body(title, text)
    turn = _build_turn(post, f"q{post.post_id}" if post.kind == ANSWER else None, text)
    turn.context_only = post.is_context
    if has_multiline_code:
        turn.drop = turn.drop or "code_block"
    if post.kind == ANSWER and "@" in text and find_mentions(convert_html_to_text(_CODE.sub("", html))):
        turn.drop = turn.drop or _NAMES_SOMEONE
    if post.kind == ANSWER and refers_to_another_answer(text):
        turn.drop = turn.drop or references.LOST_CONTEXT
    return turn


def _build_comment_turns(post: Message | None, post_drop_reason: str | None, comments: list[Message]) -> list[Turn]:
    if post is None:
        return [
            _build_turn(comment, f"q{comment.post_id}", extract_comment_text(comment.body, None))
            for comment in comments
        ]
    # Overlapping dumps duplicate comments. Duplicates are returned so that they are counted, but do not affect parents.
    unique_comments = sorted({comment.id: comment for comment in comments}.values(), key=lambda comment: comment.id)
    turns = {}
    # A comment depends on its context, so it is a response only if no turn between it and the post is dropped.
    reachable_ids = set() if post_drop_reason else {_get_turn_id(post)}
    for comment, parent in zip(unique_comments, resolve_parents(post, unique_comments), strict=True):
        text = extract_comment_text(comment.body, parent.user_name if parent else None)
        turn = turns[comment.id] = _build_turn(comment, _get_turn_id(parent) if parent else None, text)
        turn.drop = turn.drop or _get_comment_drop_reason(comment.body, turn.text)
        if turn.parent_id not in reachable_ids:
            turn.prompt_only = references.LOST_CONTEXT
        elif not turn.drop:
            reachable_ids.add(turn.id)
    return [turns[comment.id] for comment in comments]


def _get_comment_drop_reason(markdown: str, text: str) -> str | None:
    if is_notice(markdown):
        return MODERATOR
    if is_site_talk(text):
        return references.SITE_TALK
    return _NAMES_SOMEONE if find_mentions(text) & find_mentions(markdown) else None


def _build_turn(message: Message, parent_id: str | None, text: str) -> Turn:
    site_url = f"https://{message.site.name}" if message.site.has_host else None
    text, reference_drop_reason = references.remove_images(text)
    return Turn(
        id=_get_turn_id(message),
        parent_id=parent_id,
        text=text,
        author=message.user_name or message.user_id,
        score=message.score,
        drop=DELETED if message.is_deleted else BOT if message.user_id == _COMMUNITY_BOT_ID else reference_drop_reason,
        link=site_url and f"{site_url}/{_LINK_PATHS[message.kind]}/{message.id}",
        licence=message.licence,
        created_at=message.created_at,
        credit=_format_credit(message, site_url),
    )


def _get_turn_id(message: Message) -> str:
    return f"{message.kind[0]}{message.id}"


def _format_credit(message: Message, site_url: str | None) -> str:
    if not message.user_id:
        return message.user_name or "anonymous"
    name = message.user_name or f"user {message.user_id}"
    return f"{name} ({site_url}/users/{message.user_id})" if site_url else name
