"""The real gs:// client, against an emulator."""

import io
import random
import zipfile
from pathlib import Path

import pyarrow as pa
import pytest
from gcp_storage_emulator import server

import pipelines
from pipelines.runtime import shuffle
from pipelines.shards.inputs import PairDirectory, read_text
from pipelines.sources.files import InputFile
from schemas.support import storage
from schemas.support.errors import UserError
from tests.pipelines.runtime.emulator import BUCKET, run_emulator, upload_directory
from tests.pipelines.shards.corpus import write_pairs
from tests.pipelines.sources.reddit.dumps import generate_threads, write_dump

pytestmark = pytest.mark.integration


@pytest.fixture
def traffic():
    with run_emulator() as counts:
        yield counts


def test_zip_is_fetched_once_regardless_of_member_name_order(traffic):
    generator, content = random.Random(0), io.BytesIO()
    members = {f"{generator.random()}.srt": generator.randbytes(20_000) for _ in range(100)}
    with zipfile.ZipFile(content, "w") as archive:
        for name, member in members.items():
            archive.writestr(name, member)
    storage.write_bytes(f"{BUCKET}/films.zip", content.getvalue())

    file = InputFile(f"{BUCKET}/films.zip", content.tell(), storage.open_file)
    assert {member.name: member.read_bytes() for member in file.zip_members()} == members
    assert traffic.fetched_bytes < 1.1 * file.size
    assert traffic.request_count < 30


def test_zip_shorter_than_its_footer_is_a_user_error(traffic):
    storage.write_bytes(f"{BUCKET}/films.zip", b"PK")
    with pytest.raises(UserError, match="not a zip file"):
        list(InputFile(f"{BUCKET}/films.zip", 2, storage.open_file).zip_members())


@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")  # Workers start their own fsspec I/O thread.
def test_bucket_root_can_be_input_and_output_of_forked_workers(tmp_path, traffic):
    write_dump(tmp_path / "in" / "RC_1", generate_threads(50))
    size = upload_directory(tmp_path / "in", BUCKET)
    remote = pipelines.mine("reddit", BUCKET, f"{BUCKET}/", beam_flags=["--direct_num_workers=2"])
    local = pipelines.mine("reddit", tmp_path / "in", tmp_path)
    assert remote.checksums == local.checksums
    assert traffic.fetched_bytes < 1.2 * size  # The local runner spills to the local disk.
    assert storage.list_directory(BUCKET) == ["RC_1", "_dataset_card.md", "_report.files", "_report.json", *local.files]


def test_rows_spilled_to_a_bucket_are_fetched_once(traffic):
    table = pa.table({shuffle.HASH_COLUMN: range(10_000)})
    blocks = shuffle.Shuffle("test", 20, BUCKET).partition(table, (0,))
    assert sum(len(block.read_table()) for block in blocks) == 10_000
    assert traffic.fetched_bytes == sum(storage.list_files(BUCKET).values())


def test_shard_job_fetches_a_pair_file_once(tmp_path, traffic):
    generator = random.Random(0)
    rows = [(generator.randbytes(30).hex(), generator.randbytes(30).hex()) for _ in range(4_000)]
    upload_directory(Path(write_pairs(tmp_path / "pairs", train=rows)), BUCKET)
    (file,) = PairDirectory.open(BUCKET).files
    assert sum(map(len, read_text(file))) == len(rows)
    assert traffic.fetched_bytes < file.size + 70_000  # pyarrow first reads the last 64 KiB, for the footer.


def test_missing_bucket_or_object_is_a_one_line_error(traffic):
    with pytest.raises(UserError, match=r"^--input gs://example-bucket/RC_1 matches no file$"):
        pipelines.mine("reddit", f"{BUCKET}/RC_1", f"{BUCKET}/pairs")
    with pytest.raises(UserError, match=r"^gs://no-such-bucket/\S+ does not exist, or its bucket does not$"):
        pipelines.mine("reddit", f"{BUCKET}/RC_1", "gs://no-such-bucket/pairs")


@pytest.mark.parametrize(("status", "message"), [(401, "requires credentials"), (403, "is denied")])
def test_authorization_failure_is_a_permission_error_even_in_mid_stream(traffic, monkeypatch, status, message):
    storage.write_bytes(path := f"{BUCKET}/RC_1", b"content")
    file = storage.open_file(path)
    monkeypatch.setattr(server.Router, "handle", lambda router, _: router._request_handler.send_error(status))
    for operation in (file.read, lambda: storage.exists(path)):
        with pytest.raises(PermissionError, match=message):
            operation()
