"""Tests loading a pretrained model without a job, and the resolution of model names."""

from unittest import mock

import huggingface_hub
import numpy as np
import pytest

import trainer
from schemas.support import storage
from schemas.support.errors import UserError
from tests import tiny_llama, tiny_t5
from trainer.jobs.resolution import open_source

COMMIT_HASH = "c0ffee"


@pytest.fixture(scope="module")
def llama_dir(tmp_path_factory):
    tiny_llama.write_model(directory := tmp_path_factory.mktemp("snapshots") / COMMIT_HASH, ["user", "assistant"])
    return directory


@pytest.fixture
def hub_requests(llama_dir, tmp_path, monkeypatch):
    """Replaces the Hub with one that serves only owner/llama, and returns the requested ids."""
    requests = []

    def download_file(model_id, file_name, **_):
        requests.append(model_id)
        if model_id != "owner/llama":
            raise ConnectionError
        if not (llama_dir / file_name).exists():
            raise huggingface_hub.errors.RemoteEntryNotFoundError(file_name, response=mock.MagicMock())
        return llama_dir / file_name

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download_file)
    monkeypatch.chdir(tmp_path)
    return requests


@pytest.mark.integration
def test_pretrained_llama_scores_equal_the_numpy_reference(llama_dir):
    model = trainer.load(llama_dir)
    roles = ("system", "user", "assistant", "user")
    messages = [{"role": role, "content": text} for role, text in zip(roles, ("a", "b\nc", "d", "e"), strict=True)]
    expected = tiny_llama.compute_response_score(llama_dir, messages, "No.")
    np.testing.assert_allclose(model.score(messages, "No."), [expected], atol=1e-3)
    assert repr(model) == f"<Model {COMMIT_HASH}>"
    assert "not fine-tuned" in model.card
    assert str(llama_dir.parent) not in repr(model.about)


def test_pretrained_t5_reads_512_tokens_and_no_system_prompt(tmp_path):
    tiny_t5.write_model(tmp_path / "t5", ["Where is the cat?", "Asleep on the warm roof."])
    metadata = open_source(str(tmp_path / "t5")).build_export_metadata(0, 1, {})
    assert (metadata.model_type, metadata.takes_system, metadata.job) == ("t5", False, None)
    assert metadata.preprocessing_config.max_prompt_tokens == 512


def test_hub_model_is_pinned_to_a_commit(hub_requests):
    assert open_source("owner/llama").base_repository == ("owner/llama", COMMIT_HASH)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        *((name, "does not exist") for name in ("job", "runs/jbo", "./jbo", "a/b/c", "/no/job", "~/jbo", "ram://a/b")),
        ("runs", "it has no saved_model.pb, job.json or config.json"),
        ("runs/notes.txt", "it has no saved_model.pb"),
        ("ram://llama", "is not on the local file system"),
    ],
)
def test_invalid_path_makes_no_hub_request(hub_requests, name, message):
    for path in ("runs/notes.txt", "ram://llama/config.json"):
        storage.write_bytes(path, b"{}")
    with pytest.raises(UserError, match=message):
        trainer.load(name)
    assert not hub_requests


def test_failed_hub_request_also_reports_the_missing_directory(hub_requests):
    with pytest.raises(UserError, match="the directory rnus/job does not exist, and the Hub lookup failed"):
        trainer.load("rnus/job")
