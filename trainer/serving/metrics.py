"""The server's Prometheus metrics. No label depends on a request's content, so the number of series is bounded."""

from collections.abc import Callable, Sequence

import prometheus_client
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from trainer.serving.servable import Row

_LATENCY_BUCKETS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300)  # in seconds


class ServerMetrics:
    """Each server has its own registry, because a process may run several."""

    def __init__(self) -> None:
        self.registry = registry = prometheus_client.CollectorRegistry()
        prometheus_client.ProcessCollector(registry=registry)
        self._requests = prometheus_client.Counter(
            "glimpse_requests", "Completed API requests.", ["route", "status"], registry=registry
        )
        self._request_duration = prometheus_client.Histogram(
            "glimpse_request_duration_seconds",
            "Time from a request's headers to the end of its response.",
            ["route"],
            buckets=_LATENCY_BUCKETS,
            registry=registry,
        )
        self.time_to_first_output = prometheus_client.Histogram(
            "glimpse_time_to_first_output_seconds",
            "Time from entering the queue to the end of a request's first step.",
            buckets=_LATENCY_BUCKETS,
            registry=registry,
        )
        self._tokens = {
            name: prometheus_client.Counter(f"glimpse_{name}", description, registry=registry)
            for name, description in [
                ("prompt_tokens", "Prompt tokens read."),
                ("response_tokens", "Tokens generated."),
            ]
        }
        self._rows = prometheus_client.Gauge("glimpse_rows", "Rows in the scheduler.", ["state"], registry=registry)

    def track_rows(self, state: str, count_rows: Callable[[], int]) -> None:
        self._rows.labels(state).set_function(count_rows)

    def count_tokens(self, outputs: Sequence[Row]) -> None:
        """Scoring and format 1 exports have no token counts."""
        for name, counter in self._tokens.items():
            counter.inc(sum(row.get(name) or 0 for row in outputs))

    def instrument_route(self, app: ASGIApp, route: str) -> ASGIApp:
        """Returns `app` with middleware that counts and times its requests, to the end of a stream."""

        async def handle_request(scope: Scope, receive: Receive, send: Send) -> None:
            status = 500  # of an unhandled exception

            async def send_and_record_status(message: Message) -> None:
                nonlocal status
                status = message.get("status", status)
                await send(message)

            try:
                with self._request_duration.labels(route).time():
                    await app(scope, receive, send_and_record_status)
            finally:
                self._requests.labels(route, status).inc()

        return handle_request
