"""Reads, validates and appends to a study's `ratings.jsonl`."""

import datetime
import fcntl
import os
import unicodedata
from pathlib import Path
from typing import Self

import msgspec

from schemas.formats import versioned
from schemas.formats.ratings import FORMAT_VERSION, RATINGS_FILE, Rating, RatingSubmission
from schemas.formats.study import STUDY_FILE, Study
from schemas.support.errors import UserError
from trainer.studies.protocols import PROTOCOLS
from trainer.studies.storage import fsync_directory


def is_complete(submission: RatingSubmission, study: Study) -> bool:
    """Whether `submission` has a value for every question of its item, and no other values."""
    protocol = PROTOCOLS[study.protocol]
    criteria = {criterion.name for criterion in protocol.criteria}
    return (
        submission.item < len(study.items)
        and len(submission.grades) == len(study.items[submission.item].replies)
        and all(grades.keys() == criteria for grades in submission.grades)
        and (submission.preference is not None) == protocol.side_by_side
    )


def normalize_name(rater: str) -> str:
    """Normalizes case, whitespace and Unicode, so that "ann " and "Ann" are the same rater."""
    return " ".join(unicodedata.normalize("NFKC", rater).casefold().split())


def read_ratings(study_dir: Path, study: Study) -> list[Rating]:
    """Returns the first rating for each rater and item. Safe to call while a server is appending to the file."""
    path = study_dir / RATINGS_FILE
    lines = _strip_partial_line(path.read_bytes()).splitlines() if path.exists() else []
    fingerprint = study.compute_fingerprint()
    ratings: dict[tuple[str, int], Rating] = {}
    for line_number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        location = f"{path}, line {line_number},"
        rating = versioned.decode_json(line, Rating, location, FORMAT_VERSION, "fix or delete that line")
        if rating.study != fingerprint:
            raise UserError(
                f"{location} belongs to another study, or {STUDY_FILE} was edited: restore the original files"
            )
        if not is_complete(rating, study):
            raise UserError(f"{location} does not match its item's questions: fix or delete that line")
        ratings.setdefault((normalize_name(rating.rater), rating.item), rating)  # merged files have duplicates
    return list(ratings.values())


def _strip_partial_line(data: bytes) -> bytes:
    """Drops a last line that a crash truncated, which was never acknowledged. Keeps one that only lacks its newline."""
    complete_lines, line_break, last_line = data.rpartition(b"\n")
    try:
        msgspec.json.decode(last_line)
    except (msgspec.DecodeError, UnicodeDecodeError):
        return complete_lines + line_break
    return data


class RatingStore:
    """An append-only writer that holds an exclusive lock on a study's ratings file."""

    def __init__(self, study_dir: Path, study: Study) -> None:
        self._path = study_dir / RATINGS_FILE
        self._file = self._path.open("ab", buffering=0)
        try:
            self._acquire_lock()
            self.initial_ratings = read_ratings(study_dir, study)
            valid_data = _strip_partial_line(self._path.read_bytes())
            self._file.truncate(len(valid_data))
            if valid_data and not valid_data.endswith(b"\n"):
                self._write_and_sync(b"\n")
            fsync_directory(study_dir)
        except BaseException:
            self._file.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def append(self, submission: RatingSubmission) -> None:
        """Returns after the rating is synced to disk. If it raises OSError, the file is unchanged."""
        # Editors and Git replace a file with a new inode. Lines appended to the unlinked inode would be lost.
        if not os.path.samestat(os.fstat(self._file.fileno()), self._path.stat()):
            raise OSError(f"{self._path} was replaced while in use: restart trainer.study rate")
        now = datetime.datetime.now(datetime.UTC).replace(microsecond=0)
        self._write_and_sync(msgspec.json.encode(Rating(**msgspec.structs.asdict(submission), time=now)) + b"\n")

    def _acquire_lock(self) -> None:
        try:
            fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise UserError(
                f"{self._path.parent} is already being served: use the running server, or stop it first"
            ) from None

    def _write_and_sync(self, data: bytes) -> None:
        original_size = self._file.seek(0, os.SEEK_END)
        try:
            while data:
                data = data[self._file.write(data) :]
            os.fsync(self._file.fileno())
        except OSError:
            self._file.truncate(original_size)
            raise
