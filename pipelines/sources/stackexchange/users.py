"""Looks up the display names of users, whom posts and comments reference only by id."""

import sqlite3
from collections.abc import Iterable

from pipelines.sources.base import Broken
from pipelines.sources.files import InputFile
from pipelines.sources.stackexchange.rows import read_table


class UserNames:
    """Display names by user id. They are in a database because Stack Overflow has over 20 million."""

    def __init__(self, database: sqlite3.Connection, tables: Iterable[InputFile]) -> None:
        self._database = database
        self._database.execute("CREATE TABLE users (id TEXT PRIMARY KEY, name TEXT) WITHOUT ROWID")
        rows = (item[2] for table in tables for item in read_table(table) if not isinstance(item, Broken))
        self._database.executemany(
            "INSERT OR IGNORE INTO users VALUES (?, ?)", ((row.get("Id"), row.get("DisplayName")) for row in rows)
        )

    def get_name(self, user_id: str) -> str | None:
        row = self._database.execute("SELECT name FROM users WHERE id = ?", (user_id,)).fetchone()
        return row[0] if row else None
