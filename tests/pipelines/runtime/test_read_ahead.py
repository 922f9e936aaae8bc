"""The range requests of a remote file, with the read-ahead limits scaled from MiB to KiB."""

import random

import pytest

from schemas.support import storage

KIB = 1 << 10
CONTENT = random.Random(0).randbytes(2048 * KIB)


@pytest.fixture
def request_sizes(monkeypatch):
    sizes = []

    def read_range(path, offset, size):
        sizes.append(size)
        return CONTENT[offset : offset + size]

    monkeypatch.setattr(storage, "read_range", read_range)
    monkeypatch.setattr(storage, "get_size", lambda path: len(CONTENT))
    monkeypatch.setattr(storage, "_MIN_READ_AHEAD_BYTES", KIB)
    monkeypatch.setattr(storage, "_MAX_READ_AHEAD_BYTES", 16 * KIB)
    return sizes


def test_sequential_reads_reach_the_maximum_read_ahead_and_fetch_each_byte_once(request_sizes):
    with storage.open_file("stub://dump") as file:
        assert b"".join(iter(lambda: file.read(100), b"")) == CONTENT
    assert sum(request_sizes) == len(CONTENT)
    assert 16 * KIB <= max(request_sizes) < 17 * KIB
    assert len(request_sizes) < 160  # 128 at the maximum size, and 2,048 at the minimum.


def test_seek_resets_the_read_ahead(request_sizes):
    with storage.open_file("stub://archive") as file:
        for _ in range(256):
            file.read(KIB)
        assert sum(request_sizes) <= 272 * KIB
        request_sizes.clear()
        for offset in (1024 * KIB, 512 * KIB, 0):
            file.seek(offset)
            assert file.read(10) == CONTENT[offset : offset + 10]
    assert request_sizes == [KIB + 10] * 3
