"""Builds in-memory tables, and mines them without Beam."""

import csv
import io
import json
from collections import defaultdict
from types import SimpleNamespace

from pipelines.mining.settings import MiningSettings
from pipelines.mining.stats import MiningStats
from pipelines.sources.base import Broken, Skipped
from pipelines.sources.files import InputFile
from pipelines.sources.tables.source import Tables
from tests.pipelines.mining_helpers import pair_conversations


def encode_json_lines(*rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def encode_csv(*rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(rows)
    return text.getvalue()


def make_chat(*turns, **columns):
    """Returns a row of messages. Each turn is a string such as "user: Hi", or a dict."""
    messages = [
        turn if isinstance(turn, dict) else dict(zip(("role", "content"), turn.split(": ", 1), strict=True))
        for turn in turns
    ]
    return {"messages": messages, **columns}


def make_input_file(name, content):
    content = content.encode() if isinstance(content, str) else content
    return InputFile(name, len(content), lambda _: io.BytesIO(content))


def mine_tables(contents, keep=frozenset(), **flags):
    """`contents` maps file names to contents. The result's `rows` are keyed by response."""
    files = [make_input_file(name, content) for name, content in sorted(contents.items())]
    source = Tables(**flags).for_files(files)
    groups, broken = defaultdict(list), []
    stats, conversations = MiningStats(("pair", 0)), []
    for item in (item for file in files for item in source.read(file)):
        if isinstance(item, Skipped):
            stats.add_skipped(item.reason, item.count)
        else:
            (broken if isinstance(item, Broken) else groups[item.key]).append(item)
    for item in (item for records in groups.values() for item in source.assemble(records)):
        if isinstance(item, Skipped):
            stats.add_skipped(item.reason, item.count)
        else:
            conversations.append(item)
    batches = pair_conversations(
        conversations, source.name, MiningSettings(**source.shared_defaults, keep=keep), stats, source.curated
    )
    rows = [row for _, batch in batches for row in batch.to_pylist()] if conversations else []
    return SimpleNamespace(
        pairs=sorted((row["prompt"], row["response"]) for row in rows),
        rows={row["response"]: row for row in rows},
        dropped=+stats.dropped,
        notes=+stats.notes,
        broken=broken,
        conversations=conversations,
    )
