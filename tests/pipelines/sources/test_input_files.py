import bz2
import dataclasses
import zipfile

import pytest

from pipelines.sources import files
from pipelines.sources.files import InputFile
from schemas.support.errors import UserError


def test_name_is_lowercase_without_compression_extension():
    file = InputFile("gs://example-bucket/a/Film.XML.GZ", 1)
    assert (file.name, file.suffix, file.compression) == ("film.xml", ".xml", ".gz")


def test_expansion_over_limit_is_rejected(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "MAX_DOCUMENT_BYTES", 1 << 16)
    (path := tmp_path / "bomb.bz2").write_bytes(bz2.compress(bytes(1 << 20)))
    with pytest.raises(UserError, match=r"bomb\.bz2 expands more than 500 times"):
        InputFile.local(path).read_bytes()


def test_document_over_size_limit_is_rejected(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "MAX_DOCUMENT_BYTES", 5)
    (path := tmp_path / "page.html").write_bytes(b"12345")
    assert InputFile.local(path).read_bytes() == b"12345"
    path.write_bytes(b"123456")
    with pytest.raises(UserError, match=r"page\.html is larger"):
        InputFile.local(path).read_bytes()


def test_empty_compressed_file_is_reported_as_truncated(tmp_path):
    (path := tmp_path / "dump.gz").touch()
    with pytest.raises(UserError, match=r"dump\.gz is truncated"):
        InputFile.local(path).read_bytes()


def test_zip_parts_partition_visible_members_in_storage_order(tmp_path):
    with zipfile.ZipFile(path := tmp_path / "films.zip", "w") as archive:
        for name in ["e", "d", "sub/c", "b", "a", "__MACOSX/a", "sub/.DS_Store"]:
            archive.writestr(name, name)
    parts = [dataclasses.replace(InputFile.local(path), part=part, parts=2) for part in range(2)]
    assert [[member.read_bytes() for member in part.zip_members()] for part in parts] == [
        [b"e", b"d"],
        [b"sub/c", b"b", b"a"],
    ]
