"""Reads a shard directory. A record file is verified every time it is opened, because a run can last for days."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Self

import tensorflow as tf

from schemas import records
from schemas.formats import manifest
from schemas.formats.manifest import CHECKSUM_PREFIX_BYTES, FileChecksum
from schemas.support import storage
from schemas.support.errors import UserError
from schemas.text import vocabulary
from schemas.text.special_tokens import PAD_ID

_REBUILD_HINT = "copy or rebuild the shards"


@dataclass(frozen=True)
class Shards:
    directory: str
    manifest: manifest.Manifest
    vocabulary: vocabulary.Vocabulary
    _file_checks: dict[str, FileChecksum] = field(default_factory=dict)  # by path; filled by `list_files`

    @classmethod
    def open(cls, directory: str) -> Self:
        directory = storage.to_absolute(directory)
        if not storage.exists(path := storage.join(directory, manifest.FILE_NAME)):
            raise UserError(
                f"{directory} has no {manifest.FILE_NAME}: pass a complete output directory of pipelines.glimpse_shards"
            )
        shards = cls(
            directory,
            manifest.Manifest.from_json(storage.read_bytes(path), path),
            vocabulary.Vocabulary.read(storage.join(directory, vocabulary.FILE_NAME)),
        )
        if shards.vocabulary.hash != shards.manifest.vocabulary_hash:
            raise UserError(f"{vocabulary.FILE_NAME} in {directory} does not match the manifest: rebuild the shards")
        return shards

    def list_files(self, kind: records.RecordType, split: str) -> list[str]:
        """Returns the record files of `kind` and `split`, after checking their existence and sizes."""
        prefix = f"{kind}-{split}-"
        checks = {name: check for name, check in self.manifest.files.items() if name.startswith(prefix)}
        checks_by_path = {storage.join(self.directory, name): check for name, check in checks.items()}
        for path, check in checks_by_path.items():
            if not storage.exists(path) or storage.get_size(path) != check.size:
                self._verify_file(path, check)
        self._file_checks.update(checks_by_path or self._scan_format_1_files(kind, split))
        return sorted(path for path in self._file_checks if path.startswith(storage.join(self.directory, prefix)))

    @tf.autograph.experimental.do_not_convert
    def read_records(self, path: tf.Tensor) -> tf.data.Dataset:
        """Returns the records of a `path` from `list_files`. Iterate over them inside `diagnose_read_errors`."""
        is_valid = tf.numpy_function(lambda name: self._is_valid_file(name.decode()), [path], tf.bool)
        with tf.control_dependencies([tf.Assert(is_valid, [path])]):
            return tf.data.TFRecordDataset(tf.identity(path), records.COMPRESSION)

    @contextlib.contextmanager
    def diagnose_read_errors(self) -> Iterator[None]:
        """Turns a TensorFlow read error, which names no file, into a UserError that names the corrupt file."""
        try:
            yield
        except tf.errors.OpError:
            for path, check in self._file_checks.items():
                self._verify_file(path, check)
            _count_records(list(self._file_checks))
            raise

    def iterate_pairs(self, split: str, length_limit: int | None = None) -> Iterator[records.PairBatch]:
        """Yields batches of the pairs of `split` within `length_limit`, once, in their stored (shuffled) order."""
        with self.diagnose_read_errors():
            yield from self._make_pairs_dataset(split, length_limit)

    def iterate_texts(self, split: str) -> Iterator[records.PairTexts]:
        """Like `iterate_pairs`, without the token ids."""
        with self.diagnose_read_errors():
            yield from map(records.parse_pair_texts, self._read_serialized_pairs(split))

    def read_first_pairs(self, split: str, max_count: int, length_limit: int | None = None) -> records.PairBatch | None:
        """Returns up to `max_count` pairs of `split`, or None if it is empty."""
        with self.diagnose_read_errors():
            return next(iter(self._make_pairs_dataset(split, length_limit).unbatch().padded_batch(max_count)), None)

    def _make_pairs_dataset(self, split: str, length_limit: int | None) -> tf.data.Dataset:
        @tf.autograph.experimental.do_not_convert
        def parse_batch(batch: tf.Tensor) -> records.PairBatch:
            return filter_by_length(records.parse_pairs(batch), length_limit)

        return self._read_serialized_pairs(split).map(parse_batch)

    def _read_serialized_pairs(self, split: str) -> tf.data.Dataset:
        paths = tf.data.Dataset.from_tensor_slices(self.list_files("pairs", split))
        return paths.flat_map(self.read_records).batch(4096)

    def _scan_format_1_files(self, kind: records.RecordType, split: str) -> dict[str, FileChecksum]:
        """Format 1 manifests list no files, so this verifies the record count and computes file checks."""
        paths = sorted(tf.io.gfile.glob(pattern := records.get_file_pattern(self.directory, kind, split)))
        if not paths or not paths[-1].endswith(records.format_file_name(kind, split, len(paths) - 1, len(paths))):
            raise UserError(f"some {kind}-{split} files are missing from {self.directory}: {_REBUILD_HINT}")
        if paths[0] in self._file_checks:
            return {}
        counts, expected_count = _count_records(paths), getattr(self.manifest.counts[split], kind)
        if sum(counts) != expected_count:
            raise UserError(
                f"{pattern} contain {sum(counts):,} records, not {expected_count:,}, and "
                f"{paths[counts.index(min(counts))]} has the fewest: {_REBUILD_HINT}"
            )
        return {path: _compute_file_check(path) for path in paths}

    def _is_valid_file(self, path: str) -> bool:
        try:
            return _compute_file_check(path) == self._file_checks[path]
        except OSError:
            return False

    def _verify_file(self, path: str, expected_check: FileChecksum) -> None:
        if not storage.exists(path):
            raise UserError(f"{path} is missing: {_REBUILD_HINT}")
        if _compute_file_check(path) != expected_check:
            raise UserError(
                f"{path} is truncated, or was overwritten by another run: {_REBUILD_HINT} with the same settings"
            )


def filter_by_length(pairs: records.PairBatch, length_limit: int | None) -> records.PairBatch:
    """Drops the pairs whose prompt or response has more than `length_limit` tokens."""
    if length_limit is None:
        return pairs
    excess = tf.concat([pairs.prompt_ids[:, length_limit:], pairs.response_ids[:, length_limit:]], axis=1)
    is_within_limit = tf.reduce_all(excess == PAD_ID, axis=1)
    return records.PairBatch(*(tf.boolean_mask(column, is_within_limit) for column in pairs))


def _compute_file_check(path: str) -> FileChecksum:
    return FileChecksum.from_prefix(storage.get_size(path), storage.read_bytes(path, CHECKSUM_PREFIX_BYTES))


def _count_records(paths: Sequence[str]) -> list[int]:
    counts = []
    for path in paths:
        try:
            counts.append(sum(map(len, tf.data.TFRecordDataset(path, records.COMPRESSION).batch(4096))))
        except tf.errors.DataLossError:
            raise UserError(f"{path} is truncated or corrupt: {_REBUILD_HINT}") from None
    return counts
