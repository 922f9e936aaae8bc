import httpx
import pytest

from tests.serving import fakes


@pytest.fixture(scope="module")
def client():
    with (
        fakes.run_server(fakes.EchoModel().create_app(allow_host=["Lab.example"])) as url,
        httpx.Client(base_url=url, trust_env=False, timeout=60) as client,
    ):
        yield client
