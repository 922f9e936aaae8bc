"""Writes small Stack Exchange dumps."""

from xml.sax.saxutils import quoteattr

import py7zr

HOST = "tea.stackexchange.com"


def make_row(**attributes):
    return (
        "<row "
        + " ".join(f"{name}={quoteattr(str(value))}" for name, value in attributes.items() if value is not None)
        + " />"
    )


def make_question(row_id, title, body="", user_id=1, **attributes):
    return make_row(
        **{"Id": row_id, "PostTypeId": 1, "Title": title, "Body": body, "OwnerUserId": user_id} | attributes
    )


def make_answer(row_id, parent_id, body, user_id=2, **attributes):
    return make_row(
        **{"Id": row_id, "PostTypeId": 2, "ParentId": parent_id, "Body": body, "OwnerUserId": user_id} | attributes
    )


def make_comment(row_id, post_id, text, user_id, **attributes):
    return make_row(Id=row_id, PostId=post_id, Text=text, UserId=user_id, **attributes)


def make_table(name, rows):
    return f'<?xml version="1.0" encoding="utf-8"?>\n<{name}>\n' + "".join(f"  {row}\n" for row in rows) + f"</{name}>"


def write_site(directory, posts, comments=(), names=None):
    directory.mkdir(parents=True, exist_ok=True)
    (directory / "Posts.xml").write_text(make_table("posts", posts), encoding="utf-8")
    (directory / "Comments.xml").write_text(make_table("comments", comments), encoding="utf-8")
    if names:
        users = [make_row(Id=row_id, DisplayName=name) for row_id, name in names.items()]
        (directory / "Users.xml").write_text(make_table("users", users), encoding="utf-8")
    return directory


def write_archive(archive, *files):
    with py7zr.SevenZipFile(archive, "w", filters=[{"id": py7zr.FILTER_BZIP2}]) as writer:
        for file in files:
            writer.write(file, file.name)
    return archive
