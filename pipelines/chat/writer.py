"""Writes a directory of chat messages, in the layout of `output`."""

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

import msgspec

from pipelines.chat import conversations
from pipelines.chat.output import FEATURES_FILE, Provenance, acquire_output
from pipelines.chat.rows import (
    COLUMNS,
    MAX_PYTHON_ROWS,
    PROVENANCE_COLUMNS,
    Row,
    check_turns,
    convert_row,
    join_attributions,
    read_batches,
)
from pipelines.runtime.output import OutputDirectory
from pipelines.shards.inputs import PairDirectory, PairFile, open_directories
from schemas.formats import pair, versioned
from schemas.messages import Message
from schemas.support import storage
from schemas.support.errors import UserError

SUMMARY_FILE = "_messages.json"

# `datasets` infers the types from the first lines, and then fails on a later line that has the first weight.
_FEATURES = {
    "dataset_info": {
        "features": [
            {
                "name": "messages",
                "list": [
                    {"name": "role", "dtype": "string"},
                    {"name": "content", "dtype": "string"},
                    {"name": "weight", "dtype": "int64"},
                ],
            },
            *({"name": name, "dtype": "string"} for name in PROVENANCE_COLUMNS),
        ]
    }
}


class Summary(msgspec.Struct, kw_only=True):
    """The contents of SUMMARY_FILE."""

    format_version: int = 1
    splits: dict[str, int]  # Line counts.
    skipped: dict[str, int]  # Pair counts by skip reason.
    licences: dict[str, str]  # Keyed by source.
    whole_conversations: bool = False  # Whether a line is a root-to-leaf path, or else a pair.
    zero_weight_count: int = 0  # The assistant messages that have "weight": 0.


def write_messages(inputs: Sequence[str], output_path: str, overwrite: bool, whole_conversations: bool) -> Summary:
    with acquire_output(output_path, SUMMARY_FILE, overwrite) as output:
        directories = open_directories(inputs)
        output.begin()
        return _write_files(directories, output, whole_conversations)


def _write_files(directories: Sequence[PairDirectory], output: OutputDirectory, whole_conversations: bool) -> Summary:
    staged_paths, line_counts, skip_counts = {}, dict.fromkeys(pair.SPLITS, 0), Counter[str]()
    encoder, zero_weight_count = msgspec.json.Encoder(), 0
    convert_files = _convert_conversations if whole_conversations else _convert_pairs
    for split in pair.SPLITS:
        path = output.create_staged_path()
        with storage.create_file(path) as stream:
            lines = (line for directory in directories for line in convert_files(directory, split, skip_counts))
            for chunk in itertools.batched(lines, MAX_PYTHON_ROWS, strict=False):
                stream.write(encoder.encode_lines(chunk))
                line_counts[split] += len(chunk)
                zero_weight_count += sum(map(_count_zero_weights, chunk)) if whole_conversations else 0
        if line_counts[split]:
            staged_paths[f"{split}.jsonl"] = path
    if not staged_paths:
        raise UserError("--input has no pair in which an assistant answers a user")

    provenance = Provenance.from_directories(directories)
    staged_paths |= provenance.stage_cards(output)
    if zero_weight_count:
        staged_paths[FEATURES_FILE] = output.stage(encoder.encode(_FEATURES))  # JSON is valid YAML.
    summary = Summary(
        splits=line_counts,
        skipped=dict(+skip_counts),
        licences=provenance.licences,
        whole_conversations=whole_conversations,
        zero_weight_count=zero_weight_count,
    )
    output.commit(staged_paths, versioned.encode_json(summary))
    return summary


def _convert_pairs(directory: PairDirectory, split: str, skip_counts: Counter[str]) -> Iterator[Row]:
    for row in _read_rows(directory.get_files(split)):
        if isinstance(messages := convert_row(row), str):
            skip_counts[messages] += 1
        else:
            yield _build_line(messages, row)


def _convert_conversations(directory: PairDirectory, split: str, skip_counts: Counter[str]) -> Iterator[Row]:
    for rows in _group_by_conversation(directory.get_files(split)):
        for messages, path_rows in conversations.convert_conversation(
            rows, directory.report.settings.get("history"), skip_counts
        ):
            attributions = {name: join_attributions(path_rows, name) for name in ("licence", "credit")}
            yield _build_line(messages, path_rows[-1] | attributions)


def _build_line(messages: Sequence[Message], row: Row) -> Row:
    # `datasets` infers column types from the first lines, and fails on a string after only nulls.
    return {"messages": messages} | {name: row[name] or "" for name in PROVENANCE_COLUMNS}


def _count_zero_weights(line: Row) -> int:
    return sum(not message.weight for message in line["messages"])


def _group_by_conversation(files: Sequence[PairFile]) -> Iterator[list[Row]]:
    """Counts each id's rows first, so that a conversation stays in memory only until its last row is read."""
    row_counts = Counter(
        conversation_id
        for file in files
        for batch in read_batches(file, ["conversation_id"])
        for conversation_id in batch["conversation_id"].to_pylist()
    )
    rows_by_id: dict[str, list[Row]] = {}
    for row in _read_rows(files):
        rows_by_id.setdefault(conversation_id := row["conversation_id"], []).append(row)
        if len(rows_by_id[conversation_id]) == row_counts[conversation_id]:
            yield rows_by_id.pop(conversation_id)


def _read_rows(files: Iterable[PairFile]) -> Iterator[Row]:
    for file in files:
        for batch in read_batches(file, COLUMNS):
            check_turns(batch, file)
            yield from batch.to_pylist()
