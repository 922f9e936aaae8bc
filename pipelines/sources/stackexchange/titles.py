"""Joins a question's title to the comments on its answers, whose rows reference only the answer."""

import sqlite3
from collections.abc import Iterator

import msgspec

from pipelines.sources.stackexchange.records import ANSWER, QUESTION, Message


class TitleIndex:
    """Joins one table's questions and answers, in any order."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database
        self._database.execute("CREATE TABLE questions (id TEXT PRIMARY KEY, message BLOB) WITHOUT ROWID")
        self._database.execute("CREATE TABLE answers (question_id TEXT, key TEXT)")

    def add_message(self, message: Message) -> None:
        if message.kind == QUESTION:
            title = msgspec.msgpack.encode(msgspec.structs.replace(message, body="", is_context=True))
            self._database.execute("INSERT OR IGNORE INTO questions VALUES (?, ?)", (str(message.id), title))
        elif message.kind == ANSWER and message.is_context:
            self._database.execute("INSERT INTO answers VALUES (?, ?)", (str(message.post_id), message.key))

    def join_with_answers(self) -> Iterator[Message]:
        """Yields each question, without its body, under the key of each of its answers that has comments."""
        for key, title in self._database.execute("SELECT key, message FROM answers JOIN questions ON id = question_id"):
            yield msgspec.structs.replace(msgspec.msgpack.decode(title, type=Message), key=key)
