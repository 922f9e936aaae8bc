"""The expected bodies follow the rules and examples of TF Serving's REST API document."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.serving.fakes import EchoModel
from trainer.serving.servable import Servable
from trainer.serving.tf_serving_api import PredictRequest

PREDICT_PATH = "/v1/models/echo:predict"
HI_OUTPUTS = {"response": "hi", "log_probability": -2.0}
ONE_ROW_BODY = {"signature_name": "beam_search", "instances": ["hi"]}


@pytest.mark.parametrize(
    ("signature", "request_body", "expected"),
    [
        (None, {"instances": [{"prompt": "hi", "seed": 7}]}, {"predictions": [HI_OUTPUTS | {"response": "hi 7"}]}),
        ("", {"instances": [{"seed": -1, "prompt": "hi"}]}, {"predictions": [HI_OUTPUTS | {"response": "hi -1"}]}),
        (
            None,
            {"inputs": {"prompt": ["hi", "é"], "seed": [1, 2**63 - 1]}},
            {"outputs": {"response": ["hi 1", f"é {2**63 - 1}"], "log_probability": [-2.0, -1.0]}},
        ),
        ("beam_search", {"instances": ["hi", {"b64": "aGk="}]}, {"predictions": [HI_OUTPUTS, HI_OUTPUTS]}),
        ("beam_search", {"instances": [{"b64": "aGk="}]}, {"predictions": [HI_OUTPUTS]}),
        ("beam_search", {"instances": [{"prompt": {"b64": "aGk="}}]}, {"predictions": [HI_OUTPUTS]}),
        ("beam_search", {"inputs": ["hi"]}, {"outputs": {"response": ["hi"], "log_probability": [-2.0]}}),
        ("beam_search", {"inputs": {"prompt": []}}, {"outputs": {"response": [], "log_probability": []}}),
        (
            None,
            {"instances": ["hi", "hi"], "seed": 7},
            {"predictions": [HI_OUTPUTS | {"response": f"hi {n}"} for n in (7, 8)]},
        ),
        (
            "beam_search",
            {"instances": [{"prompt": "hi", "seed": 7}], "user": "x", "top_p": None},
            {"predictions": [HI_OUTPUTS]},
        ),
        ("score", {"instances": [{"prompt": "abc", "response": "d"}]}, {"predictions": [-3.0]}),
        ("score", {"inputs": {"prompt": ["abc"], "response": ["d"]}}, {"outputs": [-3.0]}),
    ],
)
def test_predict_returns_the_expected_body(client, signature, request_body, expected):
    signature_field = {} if signature is None else {"signature_name": signature}
    assert client.post(PREDICT_PATH, json=signature_field | request_body).json() == expected


@pytest.mark.parametrize(
    "body",
    [
        {"signature_name": "beam_search", "inputs": ["a b c"], "max_tokens": 2},
        {"signature_name": "beam_search_with_settings", "inputs": {"prompt": ["a b c"], "max_tokens": 2}},
    ],
)
def test_setting_applies_only_to_its_request(client, body):
    assert client.post(PREDICT_PATH, json=body).json()["outputs"]["response"] == ["a b"]
    assert (
        client.post(PREDICT_PATH, json=ONE_ROW_BODY | {"instances": ["a b c"]}).json()["predictions"][0]["response"]
        == "a b c"
    )


def test_unseeded_requests_get_different_seeds(client):
    assert len({client.post(PREDICT_PATH, json={"instances": ["hi"]}).text for _ in range(3)}) == 3


def test_non_finite_number_is_an_unquoted_token(client):
    response = client.post(
        PREDICT_PATH, json={"signature_name": "score", "instances": [{"prompt": "", "response": ""}]}
    )
    assert response.text.strip() == '{"predictions": [-Infinity]}'


def test_body_with_a_bom_and_form_content_type_is_parsed_as_json(client):
    body = json.dumps(ONE_ROW_BODY).encode("utf-8-sig")
    response = client.post(PREDICT_PATH, content=body, headers={"content-type": "application/x-www-form-urlencoded"})
    assert response.json() == {"predictions": [HI_OUTPUTS]}


@pytest.mark.parametrize("servable", ["/v1/models/echo", "/v1/models/echo/versions/3"])
def test_status_metadata_and_predict_with_and_without_the_version(client, servable):
    status = {"version": "3", "state": "AVAILABLE", "status": {"error_code": "OK", "error_message": ""}}
    assert client.get(servable).json() == {"model_version_status": [status]}
    metadata = client.get(servable + "/metadata").json()
    assert metadata["model_spec"] == {"name": "echo", "signature_name": "", "version": "3"}
    assert metadata["metadata"]["signature_def"]["signature_def"]["score"]["outputs"].keys() == {"log_probability"}
    assert client.post(servable + ":predict", json=ONE_ROW_BODY).json() == {"predictions": [HI_OUTPUTS]}


@pytest.mark.parametrize("servable", ["/v1/models/other", "/v1/models/echo/versions/2", "/v1/models/echo/versions/x"])
def test_unknown_model_or_version_returns_404(client, servable):
    for response in client.get(servable), client.get(servable + "/metadata"), client.post(servable + ":predict"):
        assert response.status_code == 404
        assert "version 3 of echo" in response.json()["error"]


@pytest.mark.parametrize(
    ("body", "expected_message"),
    [
        (b"", "truncated"),
        (b"{'instances': []}", "malformed"),
        (b"[]", "Expected `object`"),
        (b"{}", 'either "instances" or "inputs"'),
        (b'{"instances": [1], "inputs": [1]}', "not both"),
        (b'{"instances": []}', "is empty"),
        (b'{"instances": "hi"}', "Expected `array"),
        (b'{"instances": [{"seed": 1}]}', "instances[0] must be an object with prompt"),
        (b'{"instances": [{"prompt": "hi", "seed": 1}, {"prompt": "hi", "seed": 1, "x": 1}]}', "[1] cannot have x"),
        (b'{"instances": ["hi"], "temprature": 1}', "temprature; did you mean temperature"),
        (b'{"instances": ["hi"], "logit_bias": {"1": 1}}', "does not support logit_bias"),
        (b'{"inputs": {"prompt": ["hi"], "top_p": 2}}', "top_p must be from"),
        (b'{"inputs": {"prompt": ["hi"], "top_p": 1}, "top_p": 0.5}', "top_p is set both"),
        (b'{"instances": ["hi"], "segment_beams": 256, "num_random_prompts": 99}', "segment_beams, num_random_prompts"),
        (
            b'{"signature_name": "score", "inputs": {"prompt": [], "response": []}, "alpha": 1}',
            "score does not support alpha",
        ),
        (b'{"instances": [{"prompt": 5, "seed": 1}]}', 'input "prompt"'),
        (b'{"instances": [{"prompt": ["hi"], "seed": 1}]}', 'input "prompt"'),
        (b'{"instances": [{"prompt": {"b64": "!"}, "seed": 1}]}', "base64"),
        (b'{"instances": [{"prompt": "hi", "seed": "1"}]}', 'input "seed"'),
        (b'{"instances": [{"prompt": "hi", "seed": 1.5}]}', 'input "seed"'),
        (b'{"instances": [{"prompt": "hi", "seed": true}]}', 'input "seed"'),
        (b'{"instances": [{"prompt": "hi", "seed": 9223372036854775808}]}', 'input "seed"'),
        (b'{"instances": [{"prompt": "\\ud800 lone", "seed": 1}]}', "malformed"),
        (b'{"instances": [{"prompt": "\xe9", "seed": 1}]}', "UTF-8"),
        (b'{"instances": [{"prompt": "bad", "seed": 1}]}', "that row is bad"),
        (b'{"signature_name": "score", "inputs": ["hi"]}', "must be an object with prompt and response"),
        (b'{"inputs": {"prompt": "hi", "seed": 1}}', "Expected `array"),
        (b'{"inputs": {"prompt": ["a", "b"], "seed": [1]}}', "same number"),
        (b'{"signature_name": "nope", "inputs": []}', "beam_search"),
        (b'{"signature_name": 1, "inputs": []}', "signature_name"),
        pytest.param(b'{"inputs": ' + b"[" * 100_000, "nested too deeply", id="deep"),
    ],
)
def test_malformed_request_returns_400_with_the_cause(client, body, expected_message):
    response = client.post(PREDICT_PATH, content=body)
    assert response.status_code == 400
    assert expected_message in response.json()["error"]


_JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=2),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["prompt", "seed", "b64"]), inner),
    max_leaves=6,
)


@given(st.sampled_from(["", "beam_search"]), st.sampled_from(["instances", "inputs"]), _JSON)
def test_arbitrary_json_never_causes_a_server_error(client, signature, key, value):
    assert client.post(PREDICT_PATH, json={"signature_name": signature, key: value}).status_code in (200, 400)


def test_rows_up_to_max_rows_are_returned_in_order(client):
    prompts = list("abcdefghi")
    result = client.post(PREDICT_PATH, json={"signature_name": "beam_search", "inputs": prompts[:8]}).json()
    assert result["outputs"]["response"] == prompts[:8]
    error_response = client.post(PREDICT_PATH, json={"signature_name": "beam_search", "inputs": prompts})
    assert error_response.status_code == 413
    assert "at most 8 rows" in error_response.json()["error"]


def test_model_failure_returns_500_and_the_server_keeps_running(client):
    error_response = client.post(PREDICT_PATH, json=ONE_ROW_BODY | {"instances": ["crash"]})
    assert error_response.status_code == 500
    assert "secret" not in error_response.json()["error"]
    assert client.post(PREDICT_PATH, json=ONE_ROW_BODY).json() == {"predictions": [HI_OUTPUTS]}


def test_score_with_system_passes_each_row_its_system_prompt():
    servable = Servable("echo", 1, {"score_with_system": {"outputs": {"log_probability": {}}}}, EchoModel())
    rows = [{"prompt": "a", "response": "b", "system": system} for system in ("c", "")]
    request = PredictRequest({"signature_name": "score_with_system", "instances": rows}, servable, max_rows=8)
    assert (request.task.signature, request.rows) == ("score_with_system", rows)
