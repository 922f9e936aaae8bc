"""Small Reddit dumps, written by a model for these tests."""

import io
import json
from types import SimpleNamespace

import pyarrow as pa

from pipelines import reddit_pairs
from pipelines.sources.base import Broken
from pipelines.sources.files import InputFile
from pipelines.sources.reddit.source import Reddit
from tests.pipelines.mining_helpers import run_mining

TIMESTAMP_2015, TIMESTAMP_2024 = 1_430_000_000, 1_710_000_000


def make_post(message_id, title, selftext="", **fields):
    row = {"id": message_id, "title": title, "selftext": selftext, "over_18": False}
    return {"author": "opal", "subreddit": "Baking", "score": 3, "created_utc": TIMESTAMP_2015} | row | fields


def make_comment(message_id, parent, body, thread="p", **fields):
    parent_id = f"t3_{thread}" if parent is None else f"t1_{parent}"
    row = {"id": message_id, "parent_id": parent_id, "link_id": f"t3_{thread}", "body": body}
    return (
        {"author": f"wren_{message_id}", "subreddit": "Baking", "score": 1, "created_utc": TIMESTAMP_2015}
        | row
        | fields
    )


def make_comment_chain(*bodies, thread="p"):
    """Returns comments that each reply to the previous one."""
    return [
        make_comment(f"c{index}", f"c{index - 1}" if index else None, body, thread) for index, body in enumerate(bodies)
    ]


def generate_threads(count):
    """Returns `count` threads with two pairs each."""
    rows = []
    for index in range(count):
        rows += [make_post(f"p{index}", f"What should I bake for party number {index}?")]
        rows += make_comment_chain(
            f"I would make {index} lemon tarts.", "That is far too many of them.", thread=f"p{index}"
        )
    return rows


THREAD = [
    make_post("p", "Why is my bread so dense?", "I followed the recipe."),
    make_comment("a", None, "Your yeast may be old, 😀 so try a fresh packet."),
    make_comment("b", "a", 'It says "best before May", and I bought it last week.'),
    make_comment("c", "b", "Then give the dough another hour in the café."),
]
THREAD_PAIRS = sorted(
    [
        ("Why is my bread so dense? I followed the recipe.", "Your yeast may be old, 😀 so try a fresh packet."),
        ("Your yeast may be old, 😀 so try a fresh packet.", 'It says "best before May", and I bought it last week.'),
        ('It says "best before May", and I bought it last week.', "Then give the dough another hour in the café."),
    ]
)


def encode_json_lines(rows):
    return "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows).encode()


def write_dump(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(encode_json_lines(rows))
    return path


def read_items(name, content):
    return list(Reddit().read(InputFile(name, len(content), lambda _: io.BytesIO(content))))


def read_messages(name, content):
    """Returns each Broken, and each row of the tables that would be shuffled."""
    return [
        message
        for item in read_items(name, content)
        for message in ([item] if isinstance(item, Broken) else (SimpleNamespace(**row) for row in item.to_pylist()))
    ]


def build_turns(rows, **settings):
    """Returns the turns before the shared filters, sorted by id, each with the index of its `parent`."""
    (records,) = pa.concat_tables(read_items("dump", encode_json_lines(rows))).combine_chunks().to_batches()
    table = Reddit(**settings).assemble(records)
    turns = zip(table.turns.to_pylist(), table.links.parents, strict=True)
    return [SimpleNamespace(**turn, parent=parent) for turn, parent in turns]


def mine_files(tmp_path, inputs, *flags):
    return run_mining(reddit_pairs.main, tmp_path, inputs, *flags)


def mine_rows(tmp_path, rows, *flags):
    return mine_files(tmp_path, write_dump(tmp_path / "dump.jsonl", rows), *flags)
