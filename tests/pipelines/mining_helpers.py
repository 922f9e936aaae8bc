"""Runs a mining command in the test's own process, and reads back what it wrote."""

import dataclasses
import itertools
from pathlib import Path

import pyarrow.parquet as pq

from pipelines.mining.pairing import make_pairs
from pipelines.sources.conversation_table import ConversationTable
from schemas.formats import pair

_run_counter = itertools.count()


@dataclasses.dataclass
class MiningResult:
    output_directory: Path
    rows: list[dict]
    report: pair.Report

    @property
    def pairs(self):
        """The (prompt, response) pairs, sorted."""
        return sorted((row["prompt"], row["response"]) for row in self.rows)

    def get_row(self, response):
        (row,) = [row for row in self.rows if row["response"] == response]
        return row


def run_mining(main, tmp_path, inputs, *flags):
    """Usage: `run_mining(reddit_pairs.main, tmp_path, path_or_paths, "--min_score", "2").pairs`."""
    output = tmp_path.parent / f"{tmp_path.name}-pairs-{next(_run_counter)}"
    paths = inputs if isinstance(inputs, list) else [inputs]
    main(["--input", *map(str, paths), "--output", str(output), *map(str, flags)])
    return read_mining_result(output)


def pair_conversations(conversations, *arguments):
    """Calls `make_pairs` on Conversation objects."""
    return make_pairs(ConversationTable.from_objects(conversations), *arguments)


def read_mining_result(directory):
    report = pair.Report.from_json((directory / pair.REPORT_FILE).read_bytes(), str(directory))
    rows = pq.read_table(directory).to_pylist()
    assert report.kept == len(rows) == sum(report.splits.values())
    assert report.input == report.kept + sum(report.dropped.values())
    return MiningResult(directory, rows, report)
