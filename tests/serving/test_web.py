import http.client
import json
import socket

import httpx
import pytest

from schemas.support import settings
from schemas.support.errors import UserError
from tests.serving.fakes import EchoModel, run_server
from trainer import serve
from trainer.pages import web
from trainer.serving.settings import ServerConfig

PREDICT_PATH = "/v1/models/echo:predict"
BODY = json.dumps({"signature_name": "beam_search", "inputs": ["hi"]}).encode()


def send_post_headers(client, length):
    """Sends the headers of a POST request, but no body."""
    connection = http.client.HTTPConnection("127.0.0.1", client.base_url.port, timeout=60)
    connection.request("POST", PREDICT_PATH, headers={"Content-Length": str(length)})
    return connection


@pytest.mark.parametrize("host", ["localhost:8501", "LOCALHOST", "127.0.0.1:1", "[::1]:8501", "lab.example:80"])
def test_allowed_host_headers_are_accepted(client, host):
    assert client.get("/", headers={"host": host}).status_code == 200


@pytest.mark.parametrize("host", ["other.example", "localhost.other.example", "127.0.0.1.other.example", "[", ""])
def test_unknown_host_header_is_rejected(client, host):
    response = client.get("/metadata", headers={"host": host})
    assert response.status_code == 403
    assert "--allow_host" in response.json()["error"]


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({}, 200),
        ({"origin": "http://localhost:8501"}, 200),
        ({"origin": "https://lab.example", "sec-fetch-site": "same-origin"}, 200),  # behind a proxy
        ({"origin": "http://other.example"}, 403),
        ({"origin": "http://localhost:3000"}, 403),
        ({"origin": "null"}, 403),
        ({"sec-fetch-site": "same-site"}, 403),
        ({"sec-fetch-site": "cross-site"}, 403),
    ],
)
def test_cross_origin_post_is_rejected(client, headers, status):
    assert client.post(PREDICT_PATH, content=BODY, headers={"host": "localhost:8501"} | headers).status_code == status


@pytest.mark.parametrize(("allowed_origin", "other_status"), [("http://localhost:3000", 403), ("*", 200)])
def test_allowed_origin_can_read_responses_and_errors(allowed_origin, other_status):
    application = EchoModel().create_app(allow_origin=[allowed_origin], api_key="sesame")
    headers = {"origin": "http://localhost:3000", "sec-fetch-site": "cross-site", "authorization": "Bearer sesame"}
    preflight_headers = {"access-control-request-method": "POST", "access-control-request-headers": "authorization"}
    with run_server(application) as url, httpx.Client(base_url=url, headers=headers, trust_env=False) as client:
        responses = [
            client.options(PREDICT_PATH, headers=preflight_headers | {"authorization": ""}),
            client.post(PREDICT_PATH, content=BODY),
            client.post(PREDICT_PATH, content=BODY, headers={"authorization": ""}),
        ]
        other_response = client.post(PREDICT_PATH, content=BODY, headers={"origin": "http://localhost:3001"})
    assert [response.status_code for response in [*responses, other_response]] == [200, 200, 401, other_status]
    assert {response.headers["access-control-allow-origin"] for response in responses} == {allowed_origin}


def test_no_origin_can_read_responses_by_default(client):
    assert (
        "access-control-allow-origin"
        not in client.get("/metadata", headers={"origin": "http://localhost:3000"}).headers
    )


def test_allowed_origins_are_normalized_to_the_origin_header():
    origins = ["HTTPS://Lab.example:443/", "http://[::1]:8080", "http://lab.example:443", "app://notes"]
    expected = ("https://lab.example", *origins[1:])
    assert settings.build_config(ServerConfig, {"allow_origin": origins}).allow_origin == expected


@pytest.mark.parametrize("origin", ["localhost:3000", "http://lab.example/chat", "http://*.lab.example", "null", "*"])
def test_invalid_or_unprotected_origin_is_rejected(monkeypatch, origin):
    monkeypatch.delenv("GLIMPSE_API_KEY", raising=False)
    with pytest.raises(UserError, match="--allow_origin"):
        settings.build_config(ServerConfig, {"allow_origin": origin})


def test_content_security_policy_blocks_external_resources_and_framing(client):
    policy = client.get("/").headers["content-security-policy"]
    assert "default-src 'self'" in policy
    assert "frame-ancestors 'none'" in policy


@pytest.mark.parametrize("path", ["/..%2Fweb.py", "/%2e%2e/web.py", "/web.py", "/%00", "/" + "x" * 300])
def test_only_static_files_are_served(client, path):
    assert client.get(path).status_code == 404


def test_oversized_content_length_is_rejected_before_reading(client):
    connection = send_post_headers(client, web.MAX_BODY_BYTES + 1)
    assert connection.getresponse().status == 413
    connection.close()


@pytest.mark.parametrize(("excess", "status"), [(0, 200), (1, 413)])
def test_chunked_body_is_subject_to_the_size_limit(client, excess, status):
    chunks = iter([BODY, b" " * (web.MAX_BODY_BYTES - len(BODY) + excess)])
    assert client.post(PREDICT_PATH, content=chunks).status_code == status


def test_body_timeout_returns_408(client, monkeypatch):
    monkeypatch.setattr(web, "BODY_TIMEOUT_SECONDS", 0.01)
    connection = send_post_headers(client, 10)
    assert connection.getresponse().status == 408
    connection.close()


@pytest.mark.parametrize(
    "previous_request", [b"", b"GET /metadata HTTP/1.1\r\nHost: localhost\r\n\r\n"], ids=["first", "second"]
)
@pytest.mark.parametrize("partial_request", [b"", b"GET / HTTP/1.1\r\nHost: loc"], ids=["silent", "half"])
def test_header_timeout_closes_the_connection(client, monkeypatch, previous_request, partial_request):
    monkeypatch.setattr(web, "HEADER_TIMEOUT_SECONDS", 0.2)
    with socket.create_connection(("127.0.0.1", client.base_url.port), timeout=60) as connection:
        connection.sendall(previous_request)
        first_byte = connection.recv(1) if previous_request else b""
        connection.sendall(partial_request)
        assert (first_byte + connection.makefile("rb").read()).count(b"200 OK") == bool(previous_request)


def test_header_timeout_does_not_apply_to_the_body(client, monkeypatch):
    monkeypatch.setattr(web, "HEADER_TIMEOUT_SECONDS", 0.2)
    connection = send_post_headers(client, len(BODY))
    with socket.create_connection(("127.0.0.1", client.base_url.port), timeout=60) as idle_connection:
        assert idle_connection.recv(1) == b""
    connection.send(BODY)
    assert connection.getresponse().status == 200
    connection.close()


def test_shutdown_returns_503_to_pending_requests_and_logs_nothing(capfd):
    echo_model = EchoModel()
    with run_server(echo_model.create_app()) as url, httpx.Client(base_url=url) as client:
        unsent_request, slow_request = send_post_headers(client, 10), send_post_headers(client, len(BODY) + 2)
        slow_request.send(BODY.replace(b"hi", b"slow"))
        assert echo_model.blocked_event.wait(60)
        url.stop()
        for connection in unsent_request, slow_request:
            response = connection.getresponse()
            assert (response.status, json.load(response)) == (503, {"error": "the server has stopped"})
        echo_model.release_event.set()
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("source", ["flag", "environment"])
def test_api_key_protects_all_routes_except_health_and_static_files(monkeypatch, source):
    monkeypatch.setenv("GLIMPSE_API_KEY", "sesame\n" if source == "environment" else "overruled")
    application = EchoModel().create_app(api_key="sesame" if source == "flag" else None)
    routes = [(min(route.methods), route.path.format(name="echo", version=3)) for route in application.routes[:-1]]
    routes.remove(("GET", "/health"))
    with run_server(application) as url, httpx.Client(base_url=url, trust_env=False) as client:
        assert (client.get("/").status_code, client.get("/health").json()) == (200, {"status": "ok"})
        for header in ("", "Bearer", "Bearer sesam", "Bearer overruled", "Basic sesame", "Bearer é".encode()):
            assert {client.request(*route, headers={"authorization": header}).status_code for route in routes} == {401}
        assert client.post(PREDICT_PATH, content=BODY, headers={"authorization": "bearer sesame"}).status_code == 200


@pytest.mark.parametrize("key", ["", " ", "two words", "clé"])
def test_invalid_api_key_setting_is_rejected(monkeypatch, key):
    with pytest.raises(UserError, match="--api_key must be"):
        serve.main(["--model", "nowhere", "--api_key", key])
    monkeypatch.setenv("GLIMPSE_API_KEY", key)
    with pytest.raises(UserError, match="GLIMPSE_API_KEY must be"):
        serve.main(["--model", "nowhere"])


def test_port_in_use_is_reported_before_loading_the_model(client):
    with pytest.raises(UserError, match=r"cannot listen on 127\.0\.0\.1 .*--port"):
        serve.main(["--model", "nowhere", "--port", str(client.base_url.port)])
