"""Reads and writes a study directory, which is always local."""

import os
from pathlib import Path

from schemas.formats import versioned
from schemas.formats.ratings import RATINGS_FILE
from schemas.formats.study import FORMAT_VERSION, STUDY_FILE, Study, StudyKey
from schemas.support.errors import UserError
from schemas.support.paths import PathLike, is_local


def to_local_path(path: PathLike) -> Path:
    if not is_local(os.fspath(path)):
        raise UserError(f"{path} is not a local path: use a local one, so that each rating can be synced to disk")
    return Path(path)


def check_output_paths(study_dir: Path, key_path: Path) -> None:
    study_paths = [study_dir / STUDY_FILE, study_dir / RATINGS_FILE]
    if key_path.resolve() in [path.resolve() for path in (study_dir, *study_paths)]:
        raise UserError(f"--key {key_path} is a path that the study uses: pass a separate file")
    for path in (*study_paths, key_path):
        if path.exists():
            raise UserError(f"{path} already exists, and a study or key is never overwritten: pass a new path")


def write_study(study_dir: Path, study: Study, key_path: Path, key: StudyKey) -> None:
    """Writes the key first, so that a crash cannot leave a study without its key."""
    for path, record in ((key_path, key), (study_dir / STUDY_FILE, study)):
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("xb") as file:
            file.write(versioned.encode_json(record))
            file.flush()
            os.fsync(file.fileno())
        fsync_directory(path.parent)


def fsync_directory(directory: Path) -> None:
    """A new file is durable after a power failure only if its directory is also synced."""
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def read_study(study_dir: Path) -> Study:
    path = study_dir / STUDY_FILE
    if not path.is_file():
        raise UserError(f"{study_dir} has no {STUDY_FILE}: pass the --output of trainer.study prepare")
    return Study.from_json(path.read_bytes(), str(path))


def read_key(path: Path, study: Study) -> StudyKey:
    if not path.is_file():
        raise UserError(f"the key file {path} does not exist: pass its path with --key")
    key = versioned.decode_json(path.read_bytes(), StudyKey, str(path), FORMAT_VERSION, "restore it from a backup")
    if key.study != study.compute_fingerprint():
        raise UserError(
            f"{path} is the key of another study, or {STUDY_FILE} was edited: use the files that prepare wrote"
        )
    return key
