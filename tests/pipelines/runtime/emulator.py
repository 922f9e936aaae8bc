"""A Cloud Storage emulator on the loopback interface, for the real gs:// client. It counts requests and bytes."""

import contextlib
import dataclasses
import logging
import os
import socketserver
from unittest import mock
from urllib.parse import unquote

import fsspec
import google.auth
from apache_beam.internal.gcp import auth
from gcp_storage_emulator import server

from schemas.support import storage

BUCKET = "gs://example-bucket"


@dataclasses.dataclass
class Traffic:
    request_count: int = 0
    fetched_bytes: int = 0
    object_sizes: dict = dataclasses.field(default_factory=dict)  # By name, for each object that was read.


@contextlib.contextmanager
def run_emulator():
    """Yields the running Traffic counts. The clients are anonymous, so they connect only to the emulator."""
    traffic, close = Traffic(), server.Response.close

    def count_and_close(response):
        traffic.request_count += 1
        if isinstance(response._content, bytes):
            traffic.fetched_bytes += len(response._content)
            name = unquote(response._handler.path.partition("?")[0]).partition("/o/")[2]
            content_range = response._headers.get("Content-Range", f"/{len(response._content)}")
            traffic.object_sizes[name] = int(content_range.rpartition("/")[2])
        close(response)

    logging.getLogger("gcp_storage_emulator").setLevel(logging.CRITICAL)
    with (
        mock.patch.object(auth, "get_service_credentials", return_value=None),
        mock.patch.object(google.auth, "default", side_effect=AssertionError("looked for credentials")),
        mock.patch.dict(fsspec.config.conf, gs={"token": "anon"}),
        # gcsfs cancels redundant requests, for which the server would print a BrokenPipeError.
        mock.patch.object(socketserver.BaseServer, "handle_error"),
        mock.patch.object(server.Response, "close", count_and_close),
        server.create_server("127.0.0.1", 0, in_memory=True, default_bucket=BUCKET.removeprefix("gs://")) as emulator,
        mock.patch.dict(os.environ, STORAGE_EMULATOR_HOST=f"http://127.0.0.1:{emulator._api._httpd.server_port}"),
    ):
        yield traffic


def upload_directory(directory, destination):
    """Returns the number of bytes uploaded."""
    paths = [path for path in directory.rglob("*") if path.is_file()]
    for path in paths:
        storage.write_bytes(f"{destination}/{path.relative_to(directory)}", path.read_bytes())
    return sum(path.stat().st_size for path in paths)
