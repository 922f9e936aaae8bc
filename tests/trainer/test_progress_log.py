import re
import time

import pytest

from schemas.support import storage
from schemas.support.errors import UserError
from trainer.training import progress_log
from trainer.training.progress_log import ProgressLog


def read_messages(path):
    return [line.partition(" ")[2] for line in storage.read_bytes(str(path)).decode().splitlines()]


def test_progress_is_printed_while_the_main_thread_is_busy(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(progress_log, "_MIN_ACTIVITY_SECONDS", 0)
    path, deadline = tmp_path / "train.log", time.monotonic() + 30
    with ProgressLog(interval_seconds=0.01) as log, log.track_activity("validating"):
        log.status = "step 3"
        log.attach_file(str(path))
        while not (path.exists() and "step 3; validating" in path.read_text()):
            assert time.monotonic() < deadline
    assert re.search(r"^step 3; validating for 0:00:\d\d$", capsys.readouterr().out, re.MULTILINE)


@pytest.mark.parametrize("scheme", ["", "memory://"])
def test_the_file_has_every_start_and_its_error(tmp_path, scheme):
    path = f"{scheme}{tmp_path}/train.log"
    with ProgressLog() as log:
        log.write_line("before the job exists")
        log.attach_file(path)

    def restart():
        with ProgressLog() as log:
            log.attach_file(path)
            log.write_line("resuming")
            raise UserError("diverged")

    with pytest.raises(UserError):
        restart()
    assert read_messages(path) == ["before the job exists", "resuming", "error: diverged"]
