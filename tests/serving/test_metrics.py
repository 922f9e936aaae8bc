from concurrent.futures import ThreadPoolExecutor

import httpx
from prometheus_client.parser import text_string_to_metric_families

from tests.serving.fakes import EchoModel, run_server

COMPLETIONS_PATH = "/v1/chat/completions"


def read_samples(client):
    """Returns the values, keyed by the sample's name and its label values."""
    families = text_string_to_metric_families(client.get("/metrics").text)
    return {(sample.name, *sample.labels.values()): sample.value for family in families for sample in family.samples}


def test_metrics_count_requests_tokens_and_rows():
    def send_prompt(prompt, **fields):
        client.post(COMPLETIONS_PATH, json={"messages": [{"role": "user", "content": prompt}]} | fields)

    echo_model = EchoModel()
    with run_server(echo_model.create_app()) as url, httpx.Client(base_url=url, trust_env=False) as client:
        send_prompt("a b c", stream=True)
        send_prompt("bad")
        client.get("/v1/models/unknown")
        with ThreadPoolExecutor() as pool:
            pool.submit(send_prompt, "slow", n=6)
            assert echo_model.blocked_event.wait(60)
            busy_samples = read_samples(client)
            echo_model.release_event.set()
        samples = read_samples(client)
    assert [busy_samples["glimpse_rows", state] for state in ("running", "waiting")] == [4, 2]
    expected = {
        ("glimpse_rows", "running"): 0,
        ("glimpse_requests_total", COMPLETIONS_PATH, "200"): 2,
        ("glimpse_requests_total", COMPLETIONS_PATH, "400"): 1,
        ("glimpse_requests_total", "/v1/models/{name}", "404"): 1,
        ("glimpse_request_duration_seconds_count", COMPLETIONS_PATH): 3,
        ("glimpse_time_to_first_output_seconds_count",): 2,
        ("glimpse_prompt_tokens_total",): 3 + 6 * 1,
        ("glimpse_response_tokens_total",): 4 + 6 * 2,  # The fake appends the seed.
    }
    assert {key: samples[key] for key in expected} == expected
