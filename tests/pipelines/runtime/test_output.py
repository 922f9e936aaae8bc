import itertools

import pytest

import pipelines
from pipelines.runtime.output import OutputDirectory
from schemas.support import storage
from schemas.support.errors import UserError
from schemas.support.publishing import publish_directory
from tests.helpers import EXAMPLES, limit_file_size
from tests.pipelines.runtime import fake_cloud


def acquire_output(path):
    return OutputDirectory.acquire(
        str(path), success_file="done", is_output_name=lambda name: name.endswith(".part"), overwrite=True
    )


def start_detached_run(path):
    """Returns the output of a run whose command has exited while its workers continue, as on Dataflow."""
    with acquire_output(path) as output:
        output.begin()
        output.is_detached = True
        return output


def stage_files(output: OutputDirectory, **contents):
    return {f"{name}.part": output.stage(content) for name, content in contents.items()}


def read_published_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir() if not path.name.startswith("_")}


def test_unlisted_file_with_an_output_name_is_rejected_despite_overwrite(tmp_path):
    (tmp_path / "a.part").write_bytes(b"foreign")
    with pytest.raises(UserError, match=r"contains a\.part"):
        start_detached_run(tmp_path)
    assert read_published_files(tmp_path) == {"a.part": b"foreign"}


@pytest.mark.parametrize("moves_before_crash", range(4))
def test_interrupted_commit_never_marks_mixed_files_as_complete_and_can_be_retried(
    tmp_path, monkeypatch, moves_before_crash
):
    first = start_detached_run(tmp_path)
    first.commit(stage_files(first, a=b"old", b=b"old"), b"old")
    old_files, second = read_published_files(tmp_path), start_detached_run(tmp_path)
    staged_paths = stage_files(second, a=b"new", c=b"new")
    move_files, call_counter = storage.move_files, itertools.count()

    def move_or_crash(sources, destinations):
        if next(call_counter) == moves_before_crash:
            raise KeyboardInterrupt
        move_files(sources, destinations)

    monkeypatch.setattr(storage, "move_files", move_or_crash)
    with pytest.raises(KeyboardInterrupt):
        second.commit(staged_paths, b"new")
    assert read_published_files(tmp_path) == old_files or not (tmp_path / "done").exists()

    for _ in range(2):
        second.commit(staged_paths, b"new")
        assert read_published_files(tmp_path) == {"a.part": b"new", "c.part": b"new", "done": b"new"}


def test_superseded_run_commits_nothing(tmp_path):
    first, second = start_detached_run(tmp_path), start_detached_run(tmp_path)
    second.commit(stage_files(second, a=b"second"), b"second")
    with pytest.raises(UserError, match="another job has taken over"):
        first.commit(stage_files(first, a=b"first"), b"first")
    assert read_published_files(tmp_path) == {"a.part": b"second", "done": b"second"}


def test_concurrent_command_is_rejected_and_preserves_staged_files(tmp_path):
    with acquire_output(tmp_path) as first:
        first.begin()
        staged_paths = stage_files(first, a=b"first")
        with pytest.raises(UserError, match=r"^another job is writing to"):
            pipelines.mine("reddit", "mistyped", tmp_path)
        first.commit(staged_paths, b"first")
    assert read_published_files(tmp_path) == {"a.part": b"first", "done": b"first"}


def test_mistyped_command_does_not_abort_a_detached_run(tmp_path):
    first = start_detached_run(tmp_path)
    with pytest.raises(UserError, match="matches no file"):
        pipelines.mine("reddit", "mistyped", tmp_path)
    first.commit(stage_files(first, a=b"first"), b"first")
    assert read_published_files(tmp_path)["a.part"] == b"first"


def test_publishing_removes_the_staged_files_of_a_crashed_run(tmp_path):
    start_detached_run(tmp_path).stage(b"crashed")
    with publish_directory(str(tmp_path), "done") as output:
        assert output.list_files() == []
        output.begin()
        output.commit({"a": output.stage(b"new")}, b"")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a", "done"]


def test_remote_subdirectory_receives_its_success_file_last(tmp_path, monkeypatch):
    fake_cloud.install(tmp_path / "gcs", monkeypatch.setattr)
    for name in ("a", "done", "z/done"):
        storage.write_bytes(f"{tmp_path}/local/{name}", b"")
    destinations = []
    monkeypatch.setattr(storage, "copy_file", lambda _, destination: destinations.append(destination))
    with publish_directory("gs://example-bucket", "done") as output:
        output.begin()
        output.commit_subdirectory("1", f"{tmp_path}/local")
    assert destinations == [f"gs://example-bucket/1/{name}" for name in ("a", "z/done", "done")]


def test_failed_run_removes_only_the_directories_that_it_created(tmp_path):
    for path in (tmp_path / "new/deeper", tmp_path):
        with pytest.raises(UserError, match="no pairs"):
            pipelines.mine("reddit", EXAMPLES / "reddit", path, min_score=10**6)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(("max_file_bytes", "worker_count"), [(100, 0), (3000, 2), (6000, 0), (6000, 2)])
def test_full_disk_is_a_one_line_error_and_leaves_no_files(tmp_path, max_file_bytes, worker_count):
    beam_flags = [f"--direct_num_workers={worker_count}"]
    with limit_file_size(max_file_bytes), pytest.raises(UserError, match=r"^cannot write \S+pairs .*space$"):
        pipelines.mine("reddit", EXAMPLES / "reddit", tmp_path / "pairs", beam_flags=beam_flags)
    assert list(tmp_path.iterdir()) == []
