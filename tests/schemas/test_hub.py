"""Tests how the Hugging Face Hub's errors are reported, against a loopback server."""

import http.server
import threading

import pytest
from huggingface_hub import constants

from schemas.support.errors import UserError
from schemas.text.hub import MissingFileError, ModelRepository
from schemas.text.jinja_template import read_template
from schemas.text.tokenizer_files import TokenizerConfig

COMMIT_HASH = "a" * 40


class ErrorHandler(http.server.BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.server.request_count += 1
        self.send_response_only(self.server.status_code)
        if self.server.error_code:
            self.send_header("X-Error-Code", self.server.error_code)
            self.send_header("X-Repo-Commit", COMMIT_HASH)
        self.end_headers()


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with http.server.HTTPServer(("127.0.0.1", 0), ErrorHandler) as server:
        server.request_count, endpoint = 0, f"http://127.0.0.1:{server.server_port}"
        overrides = {"ENDPOINT": endpoint, "HF_HUB_CACHE": str(tmp_path), "HF_HUB_OFFLINE": False}
        overrides |= {"HF_HUB_DISABLE_IMPLICIT_TOKEN": True, "HF_HUB_DISABLE_TELEMETRY": True}
        overrides["HUGGINGFACE_CO_URL_TEMPLATE"] = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(
            constants.ENDPOINT, endpoint
        )
        for name, value in overrides.items():
            monkeypatch.setattr(constants, name, value)
        threading.Thread(target=server.serve_forever, args=[0.001]).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize(
    ("status_code", "error_code", "message"),
    [
        (403, None, r"\(HTTP 403\): access is denied"),
        (403, "GatedRepo", r"\(HTTP 403\): the model is gated"),
        (404, None, r"\(HTTP 404\): it is neither a local directory nor"),
        (401, "RepoNotFound", r"\(HTTP 401\): it is neither a local directory nor"),
        (404, "EntryNotFound", "owner/model has no config.json"),
    ],
)
def test_http_error_is_reported_with_its_cause(status_code, error_code, message, hub):
    hub.status_code, hub.error_code = status_code, error_code
    with pytest.raises(UserError, match=message):
        ModelRepository("owner/model").pin_revision()


@pytest.mark.parametrize(("error_code", "request_count"), [("EntryNotFound", 1), (None, 2)], ids=["hub", "mirror"])
def test_404_for_a_pinned_model_is_a_missing_file(error_code, request_count, hub):
    hub.status_code, hub.error_code = 404, error_code
    for _ in range(2):
        with pytest.raises(MissingFileError, match=r"has no chat_template\.jinja"):
            ModelRepository("owner/model", COMMIT_HASH).fetch_file("chat_template.jinja")
    assert hub.request_count == request_count


def test_uncached_file_is_missing_in_offline_mode(hub, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(MissingFileError, match="not in the cache: unset HF_HUB_OFFLINE"):
        ModelRepository("owner/model", COMMIT_HASH).fetch_file("chat_template.jinja")
    assert not hub.request_count


def test_uncached_template_file_does_not_make_a_base_model(hub, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(MissingFileError, match="not in the cache"):
        read_template(ModelRepository("owner/model", COMMIT_HASH), TokenizerConfig(eos_token="<end>"))
