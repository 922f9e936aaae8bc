"""The Stack Exchange source."""

import dataclasses
import posixpath
import re
import sqlite3
from collections.abc import Iterator
from contextlib import closing
from typing import ClassVar, Literal, override

from pipelines.sources.base import Broken, Conversation, Skipped, Source
from pipelines.sources.files import InputFile
from pipelines.sources.stackexchange import tables, threads
from pipelines.sources.stackexchange.records import ANSWER, QUESTION, Message, Site, parse_messages
from pipelines.sources.stackexchange.rows import read_table
from pipelines.sources.stackexchange.titles import TitleIndex
from pipelines.sources.stackexchange.users import UserNames
from schemas.support.errors import UserError
from schemas.support.settings import setting

_MAX_BODY_CHARS = 150_000  # Sites allow 30,000 or 65,536 characters of Markdown.
_HOST = re.compile(
    r"(?:[a-z0-9]+\.)*(?:(?:(?<=\.)stackexchange|stackoverflow|serverfault|superuser|askubuntu|stackapps)\.com"
    r"|mathoverflow\.net)"
)


def _parse_host(text: str) -> str:
    host = text.lower().removeprefix("https://").removeprefix("http://").rstrip("/")
    if not re.fullmatch(r"[a-z0-9-]+(\.[a-z0-9-]+)+", host):
        raise UserError(f"--site must be a host such as cooking.stackexchange.com, not {text}")
    return host


@dataclasses.dataclass(frozen=True)
class StackExchange(Source[Message]):
    """Pairs a question with its answers, a post with its comments, and a comment with the replies to it."""

    name = "stackexchange"
    expects = "Stack Exchange dumps (a site's .7z, or its Posts.xml and Comments.xml)"
    licence = "CC BY-SA 2.5, 3.0 or 4.0, by the date of each post. Every pair has its licence, link and credit."
    terms = (
        "The licence asks for credit and for sharing alike. Dumps since July 2024 are offered on the condition that "
        "they are not used to train large language models: check the terms of your download."
    )
    record_type = Message
    requirements = ("py7zr", "pyromark", "python-dateutil")
    drop_reasons = (
        "bot",
        "code_block",
        "comment",
        "deleted",
        "lost_context",
        "lost_link",
        "lost_picture",
        "low_answer_score",
        "low_question_score",
        "moderator",
        "names_someone",
        "not_a_question_or_answer",
        "planted",
        "site_talk",
    )
    shared_defaults: ClassVar = {"max_response_chars": 6_000}  # Covers 99% of accepted answers.
    notes: ClassVar = {
        threads.NO_HOST: "{count} conversations have no link, which their license requires, because the dump's "
        "path does not name its site; pass --site"
    }

    site: str | None = setting(
        None,
        "host name for attribution links, if the dump's path does not contain it",
        metavar="HOST",
        parse=_parse_host,
    )
    code_blocks: Literal["drop", "remove", "keep"] = setting(
        "keep", "keep code blocks, remove them, or drop posts that contain a multiline one"
    )
    min_question_score: int = setting(0, "minimum question score; replies to a dropped question are dropped too")
    min_answer_score: int = setting(0, "minimum answer score; replies to a dropped answer are dropped too")
    no_comments: bool = setting(False, "skip comments and pair only questions with answers")

    @override
    def claims(self, file: InputFile) -> bool:
        return tables.is_message_table(file) or (file.suffix == ".7z" and not tables.is_other_table(file))

    @override
    def read(self, file: InputFile) -> Iterator[Message | Broken | Skipped]:
        if tables.is_other_table(file):  # For example, Votes.xml from a shell's *.xml.
            return
        site, namespace = self._identify_site(file)
        is_empty = True
        with closing(sqlite3.connect("", check_same_thread=False)) as database:  # It spills to a temporary file.
            user_names, titles = UserNames(database, tables.find_user_tables(file)), TitleIndex(database)
            for table in tables.find_message_tables(file):
                is_empty = False
                for item in self._read_messages(table, site, namespace):
                    if isinstance(item, Message):
                        item.user_name = (item.user_id and user_names.get_name(item.user_id)) or item.user_name
                        titles.add_message(item)
                    yield item
            yield from titles.join_with_answers()
        if is_empty:
            raise UserError(f"{file.path} contains no Posts.xml or Comments.xml; pass a Stack Exchange site's archive")

    @override
    def assemble(self, records: list[Message]) -> Iterator[Conversation]:
        if not all(record.is_context for record in records):
            min_scores = {QUESTION: self.min_question_score, ANSWER: self.min_answer_score}
            yield threads.build_conversation(records, self.code_blocks, min_scores)

    def _read_messages(self, file: InputFile, site: Site, namespace: str) -> Iterator[Message | Broken | Skipped]:
        for item in read_table(file):
            match item:
                case Broken():
                    yield item
                case "comments", _, _ if self.no_comments:
                    yield Skipped("comment")
                case _, line, row if sum(len(row.get(key, "")) for key in ("Title", "Body", "Text")) > _MAX_BODY_CHARS:
                    yield Broken(line, f"a post is longer than {_MAX_BODY_CHARS:,} characters", file.path)
                case table, line, row:
                    try:
                        yield from parse_messages(table, row, site, namespace)
                    except KeyError as error:
                        yield Broken(line, f"a row has no {error.args[0]} attribute", file.path)
                    except ValueError:
                        yield Broken(line, "a row's id or score is not a 64-bit integer", file.path)

    def _identify_site(self, file: InputFile) -> tuple[Site, str]:
        """Returns the site, and the namespace that separates its ids from those of other sites."""
        directory, prefix = posixpath.dirname(file.path), tables.get_name_prefix(file)
        label = prefix.strip("-_. ") or posixpath.basename(directory)
        if host := _HOST.search(label.lower()):
            return Site(host[0], has_host=True), host[0]
        return Site(self.site or label, has_host=bool(self.site)), f"{directory}/{prefix}"
