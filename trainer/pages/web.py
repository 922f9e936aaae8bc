"""HTTP infrastructure of the model server and the rating server: origin checks, request limits and error responses."""

import asyncio
import ipaddress
import json
import socket
import weakref
from collections.abc import Callable, Collection, Sequence
from typing import Any, override
from urllib.parse import urlsplit

import msgspec
import uvicorn
from starlette.applications import Starlette
from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from uvicorn.protocols.http.h11_impl import H11Protocol

ErrorFormatter = Callable[[Request, HTTPException], Any]

MAX_BODY_BYTES = 1 << 20
HEADER_TIMEOUT_SECONDS = 10.0
BODY_TIMEOUT_SECONDS = 30.0
EVENT_STREAM_MEDIA_TYPE = "text/event-stream"
INTERNAL_ERROR_MESSAGE = "the server failed; its log has the cause"

_SECURITY_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


def format_plain_error(request: Request, error: HTTPException) -> Any:
    return {"error": error.detail}


def create_application(
    routes: Sequence[Route],
    package: str,
    host_names: Collection[str],
    format_error: ErrorFormatter = format_plain_error,
    allowed_origins: Collection[str] = (),
) -> Starlette:
    """Matches `routes` first, then the `static` directory of `package`, then this package's shared static files.

    `allowed_origins` lists the other sites whose pages may call the server, or "*" for all.
    """

    async def handle_error(request: Request, error: Exception) -> Response:
        error = error if isinstance(error, HTTPException) else HTTPException(500, INTERNAL_ERROR_MESSAGE)
        response = create_json_response(format_error(request, error), error.status_code)
        response.headers.update(error.headers or {})
        return response

    static_files = StaticFiles(packages=[(package, "static"), (__package__, "static")], html=True)
    return Starlette(
        routes=[*routes, Mount("/", static_files)],
        middleware=[
            Middleware(_OriginCheckMiddleware, host_names, allowed_origins, format_error),
            Middleware(
                CORSMiddleware,
                allowed_origins,
                allow_methods=("GET", "POST"),
                allow_headers=("*",),  # OpenAI's clients add their own.
                allow_private_network=True,
                expose_headers=("Retry-After",),
            ),
            Middleware(_ShutdownMiddleware, format_error),
        ],
        exception_handlers={HTTPException: handle_error, Exception: handle_error},
    )


def create_server(app: ASGIApp) -> uvicorn.Server:
    return _Server(app)


def run_server(app: ASGIApp, listener: socket.socket) -> None:
    create_server(app).run([listener])


async def read_json[Body](request: Request, body_type: type[Body]) -> Body:
    """Parses the body as `body_type`. Like TF Serving, ignores Content-Type, which `curl -d` sets to form data."""
    size_error = HTTPException(413, f"the request body exceeds the limit of {MAX_BODY_BYTES:,} bytes")
    if int(request.headers.get("content-length", 0)) > MAX_BODY_BYTES:
        raise size_error
    body = bytearray()
    try:
        async with asyncio.timeout(BODY_TIMEOUT_SECONDS):
            async for chunk in request.stream():
                body += chunk
                if len(body) > MAX_BODY_BYTES:
                    raise size_error
    except (TimeoutError, ClientDisconnect):
        raise HTTPException(408, f"the request body was not received within {BODY_TIMEOUT_SECONDS:g} seconds") from None
    try:
        return msgspec.json.decode(body.decode("utf-8-sig"), type=body_type)
    except UnicodeDecodeError:
        raise HTTPException(400, "the request is not UTF-8 text") from None
    except RecursionError:
        raise HTTPException(400, "the request is nested too deeply") from None
    except msgspec.DecodeError as error:
        raise HTTPException(400, str(error)) from None


def create_json_response(content: Any, status_code: int = 200) -> Response:
    # The standard library writes NaN and Infinity as TF Serving does, where msgspec would write null.
    text = json.dumps(msgspec.to_builtins(content), ensure_ascii=False)
    return Response(text + "\n", status_code, media_type="application/json")


def encode_event(content: Any) -> bytes:
    """Encodes `content` as one server-sent event."""
    return b"data: %b\n\n" % msgspec.json.encode(content)


class _HeaderTimeoutProtocol(H11Protocol):
    """Closes a connection whose request headers time out, so that idle clients cannot exhaust the file descriptors.

    uvicorn has no option for this timeout, and ASGI middleware runs only after the headers have been parsed. This class
    therefore relies on `H11Protocol.cycle` and `on_response_complete`, which are not part of uvicorn's documented API.
    """

    @override
    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.loop.call_later(HEADER_TIMEOUT_SECONDS, self._close_if_idle, self.cycle)

    @override
    def on_response_complete(self) -> None:
        self.loop.call_later(HEADER_TIMEOUT_SECONDS, self._close_if_idle, self.cycle)
        super().on_response_complete()

    def _close_if_idle(self, previous_cycle: object) -> None:
        if self.cycle is previous_cycle:  # complete headers would have started a new request cycle
            self.transport.close()


class _Server(uvicorn.Server):
    """A server that cancels open requests at shutdown instead of waiting for them to complete."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        self._request_tasks: weakref.WeakSet[Any] = weakref.WeakSet()
        config = uvicorn.Config(
            self._handle_request,
            interface="asgi3",  # uvicorn's detection takes a bound method for ASGI 2
            http=_HeaderTimeoutProtocol,
            log_config=None,  # uvicorn's default would close every logging handler of the calling program
            log_level="warning",
            lifespan="off",
            ws="none",
            timeout_graceful_shutdown=5,
        )
        super().__init__(config)

    @override
    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """Cancels requests while their connections are still open, so that each client gets an error response."""
        await asyncio.sleep(0)  # lets any task that is scheduled but not started register itself
        for task in self._request_tasks:
            task.cancel()
        await super().shutdown(sockets)

    async def _handle_request(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._request_tasks.add(asyncio.current_task())
        await self._app(scope, receive, send)


class _ShutdownMiddleware:
    """Responds to a canceled request with status 503, or with an error event if its stream has started."""

    def __init__(self, app: ASGIApp, format_error: ErrorFormatter) -> None:
        self._app, self._format_error = app, format_error

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        response_headers: Headers | None = None

        async def send_and_record_headers(message: Message) -> None:
            nonlocal response_headers
            if message["type"] == "http.response.start":
                response_headers = Headers(raw=message["headers"])
            await send(message)

        try:
            await self._app(scope, receive, send_and_record_headers)
        except asyncio.CancelledError:
            error = self._format_error(Request(scope), HTTPException(503, "the server has stopped"))
            if response_headers is None:
                await create_json_response(error, 503)(scope, receive, send)
            elif response_headers.get("content-type", "").startswith(EVENT_STREAM_MEDIA_TYPE):
                await send({"type": "http.response.body", "body": encode_event(error)})


class _OriginCheckMiddleware:
    """Rejects cross-site requests, which browsers send even to the loopback interface, and adds security headers."""

    def __init__(
        self, app: ASGIApp, host_names: Collection[str], allowed_origins: Collection[str], format_error: ErrorFormatter
    ) -> None:
        self._app, self._allowed_origins, self._format_error = app, allowed_origins, format_error
        self._host_names = {"localhost", *map(str.lower, host_names)}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_SECURITY_HEADERS)
            await send(message)

        request, app = Request(scope), self._app
        if reason := self._get_rejection_reason(request):
            app = create_json_response(self._format_error(request, HTTPException(403, reason)), 403)
        await app(scope, receive, send_with_headers)

    def _get_rejection_reason(self, request: Request) -> str | None:
        if not self._is_allowed_host(request.headers.get("host", "")):
            return "the Host header is not allowed: start the server with --allow_host NAME"
        is_allowed_origin = "*" in self._allowed_origins or request.headers.get("origin") in self._allowed_origins
        if request.method not in ("GET", "HEAD") and _is_cross_site(request.headers) and not is_allowed_origin:
            return "cross-site requests are not allowed"
        return None

    def _is_allowed_host(self, host: str) -> bool:
        """Prevents DNS rebinding. That attack needs a domain name, so any IP address is allowed."""
        try:
            name = urlsplit("//" + host).hostname or ""
            if name not in self._host_names:
                ipaddress.ip_address(name)
        except ValueError:
            return False
        return True


def _is_cross_site(headers: Headers) -> bool:
    """Browsers send Sec-Fetch-Site to localhost and over HTTPS, and always send Origin. Other clients send neither."""
    if "sec-fetch-site" in headers:
        return headers["sec-fetch-site"] not in ("same-origin", "none")
    return "origin" in headers and headers["origin"].partition("://")[2] != headers["host"]
