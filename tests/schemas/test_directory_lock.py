import contextlib
import errno
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from schemas.support import directory_lock, storage
from schemas.support.directory_lock import lock_directory
from schemas.support.errors import UserError
from tests.helpers import ROOT
from tests.pipelines.runtime import fake_cloud


@pytest.fixture(params=["disk", "disk without flock", "bucket"])
def directory(request, tmp_path, monkeypatch):
    def raise_unsupported(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(directory_lock, "HEARTBEAT_SECONDS", 0.03)
    if request.param == "disk without flock":
        monkeypatch.setattr(directory_lock.fcntl, "flock", raise_unsupported)
    fake_cloud.install(tmp_path, monkeypatch.setattr)
    return "gs://example-bucket/out" if request.param == "bucket" else str(tmp_path / "out")


def test_second_writer_is_rejected_until_the_lock_is_released(directory):
    with lock_directory(directory) as check_lock:
        with pytest.raises(UserError, match=r"^another job is writing to \S+out;"), lock_directory(directory + "/"):
            pass
        check_lock()
    with lock_directory(directory):
        pass
    assert not storage.list_files(directory)


def test_exactly_one_concurrent_writer_acquires_the_lock(directory):
    start_barrier, end_barrier = threading.Barrier(4), threading.Barrier(4)

    def try_lock(_):
        start_barrier.wait()
        with contextlib.suppress(UserError), lock_directory(directory):
            end_barrier.wait(60)
            return True
        end_barrier.wait(60)
        return False

    with ThreadPoolExecutor(4) as pool:
        assert sum(pool.map(try_lock, range(4))) == 1


def test_killed_writer_releases_the_lock_although_its_forked_child_survives(tmp_path):
    program = f"""
import os, sys
from schemas.support.directory_lock import lock_directory
with lock_directory({str(tmp_path)!r}):
    if not os.fork():
        print(flush=True)
    sys.stdin.read()
"""
    with subprocess.Popen([sys.executable, "-c", program], cwd=ROOT, stdin=-1, stdout=-1, stderr=-1) as writer:
        writer.stdout.readline()
        with pytest.raises(UserError), lock_directory(str(tmp_path)):
            pass
        writer.kill()
        writer.wait()
        with lock_directory(str(tmp_path)):
            pass


def test_expired_lease_is_taken_over_and_its_owner_detects_that(tmp_path, monkeypatch):
    fake_cloud.install(tmp_path, monkeypatch.setattr)
    monkeypatch.setattr(directory_lock, "HEARTBEAT_SECONDS", 3600)
    with lock_directory("gs://example-bucket/out") as check_first_lock:
        time.sleep(0.1)  # Lets the heartbeat thread start its long wait.
        monkeypatch.setattr(directory_lock, "HEARTBEAT_SECONDS", 0.03)
        monkeypatch.setattr(directory_lock, "LEASE_TIMEOUT_SECONDS", 0.2)
        with lock_directory("gs://example-bucket/out") as check_second_lock:
            check_second_lock()
            with pytest.raises(UserError, match="another job has taken over"):
                check_first_lock()
