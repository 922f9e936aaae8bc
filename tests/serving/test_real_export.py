"""End-to-end tests that train a model, export it, serve it and prepare a study from it."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from tests.serving.fakes import create_openai_client, run_server
from tests.trainer import factories
from trainer import export, serve, study
from trainer.pages import web
from trainer.studies import storage

pytestmark = pytest.mark.integration

PREDICT_PATH = "/v1/models/toy:predict"
PAIRS = factories.PAIRS[:4]


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("served")
    factories.train(
        factories.write_shards(root / "shards", PAIRS, history=1),
        root / "job",
        60,
        "dropout=0",
        "layers=2",
        "batch_size=16",
    )
    export.main(
        [
            f"--job_dir={root / 'job'}",
            f"--output={root / 'toy'}",
            "--segment_length=4",
            "--methods",
            "segment_sample",
            "beam_search",
        ]
    )
    return root


@contextlib.contextmanager
def serve_model(model, *flags):
    applications = []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(web, "run_server", lambda application, listener: applications.append(application))
        serve.main(["--model", str(model), "--port", "0", *flags])
    with run_server(applications[0]) as url, httpx.Client(base_url=url, trust_env=False, timeout=120) as client:
        yield client


@pytest.fixture(scope="module")
def client(root):
    with serve_model(f"{root / 'toy'}/") as client:
        yield client


def test_served_model_returns_the_memorized_responses(client):
    prompts, responses = map(list, zip(*PAIRS, strict=True))
    outputs = client.post(PREDICT_PATH, json={"signature_name": "beam_search", "inputs": prompts}).json()["outputs"]
    assert outputs["response"] == responses
    score_response = client.post(
        PREDICT_PATH, json={"signature_name": "score", "inputs": {"prompt": prompts, "response": responses}}
    )
    assert score_response.json()["outputs"] == pytest.approx(outputs["log_probability"], abs=1e-3)


def test_concurrent_requests_match_sequential_requests(client):
    def get_response(signature, seed):
        body = {"signature_name": signature, "instances": [{"prompt": f"Is it {seed}?", "seed": seed}]}
        return client.post(PREDICT_PATH, json=body).json()["predictions"][0]["response"]

    sequential = [get_response("segment_sample", seed) for seed in range(8)]
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(get_response, ["serving_default"] * 8, range(8))) == sequential
    assert len(set(sequential)) > 1


def test_openai_stream_matches_predict_and_has_several_segments(client):
    openai_client, prompt = create_openai_client(client.base_url), PAIRS[2][0]
    [predicted] = client.post(PREDICT_PATH, json={"instances": [prompt], "seed": 1, "top_p": 0.5}).json()["predictions"]
    request = {"model": "toy", "messages": [{"role": "user", "content": prompt}], "seed": 1, "top_p": 0.5}
    deltas = [chunk.choices[0].delta.content for chunk in openai_client.chat.completions.create(stream=True, **request)]
    assert "".join(filter(None, deltas)) == predicted["response"]
    assert len(list(filter(None, deltas))) > 1

    truncated = openai_client.chat.completions.create(max_tokens=3, **request)
    assert (truncated.choices[0].finish_reason, truncated.usage.completion_tokens) == ("length", 3)
    assert predicted["response"].startswith(truncated.choices[0].message.content)


def test_request_settings_reach_the_model(client):
    def get_responses(**settings):
        body = {"segment_beams": 1, "segment_length": 3, "inputs": [PAIRS[0][0]] * 4, "seed": 1} | settings
        return set(client.post(PREDICT_PATH, json=body).json()["outputs"]["response"])

    assert get_responses(temperature=0) == {PAIRS[0][1]}
    assert len(get_responses(temperature=5, max_tokens=4)) == 4
    for settings in {"top_p": 0}, {"top_k": 1}, {"min_p": 1}:
        assert get_responses(temperature=5, **settings) == {PAIRS[0][1]}


def test_logprobs_spell_the_response_and_sum_to_its_log_probability(client):
    request = {"model": "toy", "messages": [{"role": "user", "content": PAIRS[2][0]}], "seed": 1, "max_tokens": 5}
    [choice] = create_openai_client(client.base_url).chat.completions.create(logprobs=True, **request).choices
    entries = choice.logprobs.content
    assert (choice.finish_reason, len(entries)) == ("length", 5)
    assert "".join(entry.token for entry in entries).strip() == choice.message.content.strip()
    assert sum(entry.logprob for entry in entries) == pytest.approx(choice.details["log_probability"], abs=1e-4)


def test_page_metadata_describes_the_export_and_truncation_is_reported(client):
    metadata = client.get("/metadata").json()
    assert (metadata["history"], metadata["methods"][0]["note"]) == (
        1,
        "Reranks each drawn segment, with segment_length 4",
    )
    for word_count, is_truncated in (2, False), (200, True):
        response = client.post(
            "/v1/chat/completions", json={"messages": [{"role": "user", "content": "cat " * word_count}]}
        )
        assert response.json()["choices"][0]["details"]["prompt_was_cut"] is is_truncated


def test_metadata_has_the_export_signatures_in_tf_serving_format(client):
    metadata = client.get("/v1/models/toy/versions/1/metadata").json()["metadata"]["signature_def"]["signature_def"]
    assert metadata["serving_default"]["method_name"] == "tensorflow/serving/predict"
    assert metadata["serving_default"]["inputs"]["seed"] == {
        "dtype": "DT_INT64",
        "tensor_shape": {"dim": [{"size": "-1", "name": ""}], "unknown_rank": False},
        "name": "serving_default_seed:0",
    }


@pytest.mark.parametrize(
    "prompt", ["", "\0", "word " * 100_000, {"b64": "/+k="}], ids=["empty", "nul", "long", "bytes"]
)
def test_edge_case_strings_get_a_response(client, prompt):
    response = client.post(PREDICT_PATH, json={"instances": [{"prompt": prompt, "seed": -(2**63)}]})
    assert response.json()["predictions"][0].keys() == {"response", "log_probability", "prompt_was_cut"}


def test_graph_assertion_failure_returns_400(client):
    body = {"signature_name": "score", "instances": [{"prompt": "Hi.", "response": "word " * 2000}]}
    response = client.post(PREDICT_PATH, json=body)
    assert response.status_code == 400
    assert "at most 512 tokens" in response.json()["error"]


def test_method_missing_from_the_export_is_unlisted_and_rejected(client):
    assert [method["name"] for method in client.get("/metadata").json()["methods"]] == ["segment_sample", "beam_search"]
    response = client.post(
        "/v1/chat/completions", json={"messages": [{"role": "user", "content": "Hi."}], "method": "sample"}
    )
    assert response.status_code == 400
    assert "with sample in --methods" in response.json()["error"]["message"]


def test_job_directory_is_served_like_its_export(root, client):
    body = {"signature_name": "beam_search", "instances": [PAIRS[0][0]]}
    with serve_model(root / "job") as job_client:
        [prediction] = job_client.post("/v1/models/job:predict", json=body).json()["predictions"]
        job_metadata = job_client.get("/v1/models/job/metadata").json()["metadata"]["signature_def"]["signature_def"]
    assert prediction == pytest.approx(client.post(PREDICT_PATH, json=body).json()["predictions"][0], abs=1e-4)
    for name, expected in (
        client.get("/v1/models/toy/metadata").json()["metadata"]["signature_def"]["signature_def"].items()
    ):
        assert job_metadata[name]["outputs"].keys() == expected["outputs"].keys()
        assert job_metadata[name]["inputs"] == {
            key: {"dtype": tensor["dtype"], "tensor_shape": tensor["tensor_shape"]}
            for key, tensor in expected["inputs"].items()
        }


def test_study_compares_model_responses_with_a_response_file(root, tmp_path):
    (tmp_path / "prompts.txt").write_text("\n".join(prompt for prompt, _ in PAIRS))
    (tmp_path / "people.txt").write_text("Hm.\n" * len(PAIRS))
    systems = ["--replies", "people", tmp_path / "people.txt", "--model", "beam", root / "job", "beam_search"]
    study.main(["prepare", *map(str, ["--output", tmp_path, "--prompts", tmp_path / "prompts.txt", *systems])])
    prepared = storage.read_study(tmp_path)
    authors = storage.read_key(tmp_path / "key.json", prepared).authors
    replies = {item.prompt: item.replies[order.index(1)] for item, order in zip(prepared.items, authors, strict=True)}
    assert replies == dict(PAIRS)
