import pytest

from schemas.support import paths, storage
from tests.pipelines.runtime.emulator import BUCKET, run_emulator

NAMES = ("a1", "a[1]", "empty", "sub/.hidden", "sub/deep/b.zst")


@pytest.fixture(params=["disk", pytest.param("bucket", marks=pytest.mark.integration)])
def root(request, tmp_path):
    if request.param == "disk":
        yield str(tmp_path / "root")
    else:
        with run_emulator():
            yield f"{BUCKET}/root"


@pytest.fixture(name="directory")
def write_files(root):
    for name in NAMES:
        storage.write_bytes(f"{root}/{name}", b"" if name == "empty" else name.encode())
    storage.write_bytes(f"{root}-sibling", b"")
    return root


def test_listing_and_metadata(directory):
    assert storage.list_directory(directory) == ["a1", "a[1]", "empty", "sub"]
    assert storage.list_files(f"{directory}/sub") == {f"{directory}/{name}": len(name) for name in NAMES[3:]}
    assert [storage.is_file(f"{directory}/{name}") for name in ("a[1]", "sub", "a", "a1/b")] == [1, 0, 0, 0]
    for name in ("a", "a1"):
        assert not storage.list_files(f"{directory}/{name}")
        assert not storage.list_directory(f"{directory}/{name}")


def test_glob_patterns(directory):
    for pattern, expected_names in {
        "a*": ["a1", "a[1]"],
        "a**": ["a1", "a[1]"],
        "a[[]1]": ["a[1]"],
        "*/*": ["sub/.hidden"],
        "**.zst": ["sub/deep/b.zst"],
        "**": NAMES,
        "missing/*": [],
    }.items():
        assert set(storage.match_files(f"{directory}/{pattern}")) == {f"{directory}/{name}" for name in expected_names}


def test_partial_reads(directory):
    assert [storage.read_bytes(f"{directory}/{name}", 3) for name in NAMES[:3]] == [b"a1", b"a[1", b""]
    assert storage.read_range(f"{directory}/sub/deep/b.zst", 4, 4) == b"deep"


def test_move_copy_and_delete_take_names_literally(directory, tmp_path):
    storage.move_files([f"{directory}/a[1]"], [f"{directory}/empty"])
    storage.copy_file(f"{directory}/empty", str(tmp_path / "new/copy"))
    storage.copy_file(str(tmp_path / "new/copy"), f"{directory}/a[1]")
    assert storage.read_bytes(f"{directory}/a[1]") == b"a[1]"
    storage.delete_files([f"{directory}/{name}" for name in ("a[1]", "empty", "missing")])
    storage.delete_directory(f"{directory}/sub")
    assert storage.list_directory(directory) == ["a1"]


def test_listing_includes_links_to_files_only(tmp_path):
    (tmp_path / "file").write_bytes(b"abc")
    for name, target in [("link", "file"), ("dangling", "missing"), ("loop", ".")]:
        (tmp_path / name).symlink_to(target)
    expected = {f"{tmp_path}/file": 3, f"{tmp_path}/link": 3}
    assert storage.list_files(str(tmp_path)) == storage.match_files(f"{tmp_path}/**") == expected


def test_unknown_scheme_is_an_os_error():
    with pytest.raises(OSError, match=r"^cannot access typo://a/b: "):
        storage.exists("typo://a/b")


@pytest.mark.parametrize(
    ("path", "directory", "expected"),
    [
        ("/home/ann/work/dumps/RC_1", "/home/ann/work/runs/pairs", "../../dumps/RC_1"),
        ("/home/ann/dumps/RC_1", "/mnt/pairs", "RC_1"),
        ("gs://bucket/dumps/RC_1", "gs://bucket/pairs", "../dumps/RC_1"),
        ("gs://private/dumps/RC_1", "gs://bucket/pairs", "RC_1"),
        ("/home/ann/RC_1", "gs://bucket/pairs", "RC_1"),
    ],
)
def test_relative_path_does_not_reveal_the_users_directory_layout(path, directory, expected):
    assert paths.to_relative(path, directory) == expected


@pytest.mark.parametrize(
    ("path", "directory", "expected"),
    [
        ("/runs/shards", "/runs/job", "../shards"),
        ("/runs/job/shards", "/runs/job", "./shards"),
        ("/home/ann/shards", "/mnt/job", "~/shards"),
        ("/data/shards", "/mnt/job", "../../data/shards"),
        ("gs://bucket/shards", "gs://bucket/job", "../shards"),
        ("gs://bucket/shards", "/runs/job", "gs://bucket/shards"),
        ("google/flan-t5-small", "/runs/job", "google/flan-t5-small"),
    ],
)
def test_portable_path_round_trips(path, directory, expected, monkeypatch):
    monkeypatch.setenv("HOME", "/home/ann")
    assert (paths.to_portable_path(path, directory), paths.resolve_portable_path(expected, directory)) == (
        expected,
        path,
    )
