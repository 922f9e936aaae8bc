"""Converts table rows to records, keyed by the id of their parent post."""

import msgspec

from pipelines.sources.base import DELETED, Record, Skipped
from pipelines.sources.stackexchange.rows import Row
from pipelines.sources.timestamps import parse_timestamp

QUESTION, ANSWER, COMMENT = "question", "answer", "comment"

_POST_TYPES = {"1": QUESTION, "2": ANSWER}  # The rest are tag wikis, election pages and the like.
_FAKE_POST_IDS = (1000000001, 1000000010)  # Fake posts that Stack Exchange adds to every site's dump.
_LICENCE_START_DATES = (("2018-05-02", "CC BY-SA 4.0"), ("2011-04-08", "CC BY-SA 3.0"), ("", "CC BY-SA 2.5"))


class Site(msgspec.Struct, array_like=True, frozen=True, gc=False):
    name: str  # The host, such as "cooking.stackexchange.com"; if unknown, the dump's directory name.
    has_host: bool


class Message(Record):
    """A question, an answer or a comment. Its key identifies a post, and groups that post's answers and comments."""

    site: Site
    kind: str
    id: int
    post_id: int  # The question that this answers or the post that it comments on; a question's own id.
    title: str
    body: str  # HTML for a post, Markdown for a comment.
    score: int | None
    user_id: str | None
    user_name: str | None
    licence: str
    created_at: float | None = None
    is_deleted: bool = False
    is_context: bool = False  # A copy of an answer, or of its question's title, keyed to join the answer's comments.
    accepted_id: int | None = None  # The id of a question's accepted answer.


def parse_messages(table: str, row: Row, site: Site, namespace: str) -> list[Message | Skipped]:
    """Converts a row, or raises KeyError or ValueError. `namespace` separates different sites' ids."""
    row_id = _parse_int64(row["Id"])
    kind = COMMENT if table == "comments" else _POST_TYPES.get(row["PostTypeId"])
    if kind is None:
        return [Skipped("not_a_question_or_answer")]
    if kind != COMMENT and row_id in _FAKE_POST_IDS:
        return [Skipped("planted")]
    is_deleted = bool(row.get("DeletionDate"))
    if is_deleted and kind == ANSWER and "ParentId" not in row:
        return [Skipped(DELETED)]
    post_id = row_id if kind == QUESTION else _parse_int64(row["ParentId" if kind == ANSWER else "PostId"])
    message = Message(
        key=f"{namespace}/{post_id}",
        site=site,
        kind=kind,
        id=row_id,
        post_id=post_id,
        title="" if is_deleted else row.get("Title", ""),
        body="" if is_deleted else row.get("Text" if kind == COMMENT else "Body", ""),
        score=_parse_int64(row["Score"]) if row.get("Score") else None,
        user_id=row.get("OwnerUserId") or row.get("UserId") or None,
        user_name=row.get("OwnerDisplayName") or row.get("UserDisplayName") or None,
        licence=row.get("ContentLicense") or _get_licence(row.get("CreationDate") or "9999"),
        created_at=parse_timestamp(row.get("CreationDate")),
        is_deleted=is_deleted,
        accepted_id=_parse_int64(row["AcceptedAnswerId"]) if row.get("AcceptedAnswerId") else None,
    )
    if kind == ANSWER and row.get("CommentCount") != "0":
        return [message, msgspec.structs.replace(message, key=f"{namespace}/{row_id}", is_context=True)]
    return [message]


def _get_licence(date: str) -> str:
    """Returns the license of content posted on the ISO 8601 `date`."""
    return next(licence for start_date, licence in _LICENCE_START_DATES if date >= start_date)


def _parse_int64(text: str) -> int:
    if (number := int(text)).bit_length() > 63:
        raise ValueError(text)
    return number
