"""Exports of earlier releases lack the newer settings and outputs, and must still be served."""

import tarfile
from pathlib import Path

import pytest

from tests.serving.test_real_export import serve_model

pytestmark = pytest.mark.integration


@pytest.mark.parametrize(("format_version", "name"), [(1, "model"), (2, "llama_export")])
def test_stored_export_accepts_neutral_values_and_rejects_others_by_name(tmp_path, format_version, name):
    def create_completion(**fields):
        body = {"messages": [{"role": "user", "content": "Is the shop open?"}], "seed": 1}
        return client.post("/v1/chat/completions", json=body | fields).json()

    with tarfile.open(Path(__file__).parents[1] / "stored" / f"format_{format_version}.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    with serve_model(tmp_path / name) as client:
        assert client.get("/metadata").json()["default"] == "segment_sample"
        neutral_fields = {"top_k": -1, "min_p": 0, "presence_penalty": 0, "repetition_penalty": 1, "max_tokens": -1}
        assert create_completion(**neutral_fields)["choices"] == create_completion()["choices"]
        for field, value in {"top_k": 5, "min_p": 0.1, "frequency_penalty": 1, "logprobs": True}.items():
            assert create_completion(**{field: value})["error"]["param"] == field
        if format_version > 1:
            assert create_completion(top_p=0)["choices"] == create_completion(temperature=0)["choices"]
