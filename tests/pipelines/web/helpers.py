"""Builds HTML pages and WARC records, and extracts their pairs without Beam."""

import io
from itertools import pairwise

from pipelines.sources.base import Conversation
from pipelines.sources.files import InputFile
from pipelines.sources.web.source import Dialogue, Web

DIALOGUE = ["Where were you born?", "In a café by the river.", "Did you like it there?", "I didn’t, at first."]
DIALOGUE_PAIRS = list(pairwise(DIALOGUE))


def make_paragraphs(*lines):
    return "".join(f"<p>{line}</p>" for line in lines)


def make_interview(template="<p>{}: {}</p>", names=("Ann", "Bob", "Ann", "Bob")):
    return "".join(template.format(name, text) for name, text in zip(names, DIALOGUE, strict=True))


def read_records(content, name="page.html"):
    content = content.encode() if isinstance(content, str) else content
    return list(Web().read(InputFile(name, len(content), lambda _: io.BytesIO(content))))


def assemble_conversations(items):
    records = [item for item in items if isinstance(item, Dialogue)]
    groups = [[record for record in records if record.key == key] for key in dict.fromkeys(r.key for r in records)]
    return [item for group in groups for item in Web().assemble(group) if isinstance(item, Conversation)]


def extract_pairs(content, name="page.html"):
    result = []
    for conversation in assemble_conversations(read_records(content, name)):
        usable_turns = {
            turn.id: turn for turn in conversation.turns if turn.text and not (turn.drop or conversation.drop)
        }
        replies = [turn for turn in usable_turns.values() if turn.parent_id in usable_turns and not turn.prompt_only]
        result += [(usable_turns[turn.parent_id].text, turn.text) for turn in replies]
    return result


def make_warc_record(
    record_type, block, media_type="application/http; msgtype=response", url="http://site.test/a", extra_headers=""
):
    header = f"WARC/1.0\r\nWARC-Type: {record_type}\r\nWARC-Target-URI: {url}\r\nContent-Type: {media_type}\r\n"
    return f"{header}{extra_headers}Content-Length: {len(block)}\r\n\r\n".encode() + block + b"\r\n\r\n"


def make_warc_response(body, headers="Content-Type: text/html", status_code=200, **options):
    body = body.encode() if isinstance(body, str) else body
    return make_warc_record("response", f"HTTP/1.1 {status_code} X\r\n{headers}\r\n\r\n".encode() + body, **options)
