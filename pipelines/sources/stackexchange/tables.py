"""Finds a dump's tables by file name: in one archive per site, in one archive per table, or extracted."""

import contextlib
import io
import posixpath
import re
from collections.abc import Iterable

from pipelines.sources.files import InputFile
from pipelines.sources.stackexchange import sevenzip

_MESSAGE_TABLE = re.compile(r"(?:^|(?<=[^a-z]))(?:posts|comments)(?=(?: \(\d+\))?\.(?:xml|7z)[.\w]*$)", re.IGNORECASE)
_OTHER_TABLE = re.compile(r"(?:^|-)(?:badges|posthistory|postlinks|tags|users|votes)\.(?:xml|7z)$")


def is_message_table(file: InputFile) -> bool:
    return bool(_MESSAGE_TABLE.search(file.name))


def is_other_table(file: InputFile) -> bool:
    return bool(_OTHER_TABLE.search(file.name))


def get_name_prefix(file: InputFile) -> str:
    """Returns what precedes the table name: "beer" for "beer.7z", "beer-" for "beer-Posts.xml", "" for "Posts.xml"."""
    name = posixpath.basename(file.path)
    return _MESSAGE_TABLE.split(name)[0] if is_message_table(file) else name.removesuffix(".7z")


def find_message_tables(file: InputFile) -> Iterable[InputFile]:
    return sevenzip.stream_members(file, is_message_table) if file.suffix == ".7z" else [file]


def find_user_tables(file: InputFile) -> Iterable[InputFile]:
    """Finds Users.xml: in a site's archive, or as a sibling file with the same prefix ("site-Users.7z")."""
    users = _find_sibling_user_table(file) if is_message_table(file) else file
    if users and users.suffix == ".7z":
        return sevenzip.stream_members(users, lambda member: member.name == "users.xml")
    return [users] if users and users is not file else []


def _find_sibling_user_table(file: InputFile) -> InputFile | None:
    directory, name = posixpath.split(file.path)
    for table_name in ("Users", "users", "USERS"):
        path = posixpath.join(directory, _MESSAGE_TABLE.sub(table_name, name))
        with contextlib.suppress(FileNotFoundError), file.opener(path) as raw_file:
            return InputFile(path, raw_file.seek(0, io.SEEK_END), file.opener)
    return None
