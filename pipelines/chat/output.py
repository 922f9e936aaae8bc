"""A directory of JSON Lines that Hugging Face `datasets` can load directly.

    train.jsonl  validation.jsonl  test.jsonl
    _card-1.md  ...
    .huggingface.yaml  (if a message has a weight)
    _messages.json or _preferences.json

A split with no lines has no file. Each input's dataset card is copied, since it states the license and terms. The
summary is written last, so a directory without one is incomplete.
"""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import NamedTuple, Self

from pipelines.runtime.output import OutputDirectory
from pipelines.shards.inputs import PairDirectory
from schemas.formats import pair
from schemas.support import storage

FEATURES_FILE = ".huggingface.yaml"

_DATA_SUFFIXES = (".json", ".jsonl", ".parquet", ".csv", ".tsv", ".tfrecord")


class Provenance(NamedTuple):
    card_paths: list[str]  # One for each input.
    licences: dict[str, str]  # Keyed by source.

    @classmethod
    def from_directories(cls, directories: Sequence[PairDirectory]) -> Self:
        return cls(
            [storage.join(directory.path, pair.CARD_FILE) for directory in directories],
            {directory.report.source: directory.report.licence for directory in directories},
        )

    def stage_cards(self, output: OutputDirectory) -> dict[str, str]:
        """Returns the staged paths by file name."""
        return {
            f"_card-{number}.md": output.stage(storage.read_bytes(path))
            for number, path in enumerate(self.card_paths, 1)
            if storage.exists(path)
        }


def acquire_output(path: str, summary_file: str, overwrite: bool) -> AbstractContextManager[OutputDirectory]:
    return OutputDirectory.acquire(path, success_file=summary_file, is_output_name=_is_data_file, overwrite=overwrite)


def _is_data_file(name: str) -> bool:
    """Returns whether `datasets` would read a file of this name together with the output."""
    return name == FEATURES_FILE or (name.endswith(_DATA_SUFFIXES) and not name.startswith(("_", ".")))
