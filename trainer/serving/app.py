"""The HTTP routes of the model server."""

import asyncio
import contextlib
import secrets
from collections.abc import AsyncGenerator, Awaitable, Callable
from typing import Any

import msgspec
from prometheus_client import exposition
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse
from starlette.routing import Route

from trainer.pages import web
from trainer.serving import openai_api, page, tf_serving_api
from trainer.serving.metrics import ServerMetrics
from trainer.serving.scheduler import Scheduler
from trainer.serving.servable import Servable
from trainer.serving.settings import ServerConfig

type Endpoint = Callable[[Request], Awaitable[Response]]

_MODELS_PATH = "/v1/models"
_COMPLETIONS_PATH = "/v1/chat/completions"
_UNSUPPORTED_PATHS = ("/v1/completions", "/v1/responses", "/chat/completions")  # The last is a base URL without /v1.


def create_app(servable: Servable, config: ServerConfig) -> Starlette:
    metrics, api_key = ServerMetrics(), config.effective_api_key
    handlers = _Handlers(servable, config, metrics)
    get_endpoints: dict[str, Endpoint] = {_MODELS_PATH: handlers.list_models}
    post_endpoints: dict[str, Endpoint] = {_COMPLETIONS_PATH: handlers.create_completion}
    post_endpoints |= dict.fromkeys(_UNSUPPORTED_PATHS, _reject_unsupported_path)
    for path in (_MODELS_PATH + "/{name}", _MODELS_PATH + "/{name}/versions/{version}"):
        get_endpoints |= {path + "/metadata": handlers.get_model_metadata, path: handlers.get_model_status}
        post_endpoints[path + ":predict"] = handlers.predict
    routes = [
        Route(
            path,
            _require_api_key(endpoint, api_key),
            methods=[method],
            middleware=[Middleware(metrics.instrument_route, path)],
        )
        for method, endpoints in (("POST", post_endpoints), ("GET", get_endpoints))
        for path, endpoint in endpoints.items()
    ]
    routes += [  # These are polled, so the metrics exclude them.
        Route("/health", _get_health),
        Route("/metadata", _require_api_key(handlers.get_page_metadata, api_key)),
        Route("/metrics", _require_api_key(handlers.get_metrics, api_key)),
    ]
    return web.create_application(routes, "trainer.serving", config.host_names, _build_error_body, config.allow_origin)


class _Handlers:
    def __init__(self, servable: Servable, config: ServerConfig, metrics: ServerMetrics) -> None:
        self._servable, self._max_rows, self._metrics = servable, config.max_rows, metrics
        self._scheduler = Scheduler(config.batch_size, config.max_rows, metrics)

    async def get_metrics(self, request: Request) -> Response:
        encode, content_type = exposition.choose_encoder(request.headers.get("accept", ""))
        return Response(encode(self._metrics.registry), media_type=content_type)

    async def get_page_metadata(self, request: Request) -> Response:
        return web.create_json_response(page.build_metadata(self._servable))

    async def list_models(self, request: Request) -> Response:
        return web.create_json_response({"object": "list", "data": [openai_api.build_model_object(self._servable)]})

    async def create_completion(self, request: Request) -> Response:
        completion = openai_api.ChatCompletion(
            await web.read_json(request, dict[str, Any]), self._servable, self._max_rows
        )
        steps = self._stream_chunks(completion)
        if completion.is_streamed:
            # Send the headers only after the first step, so that an early error gets its own status code.
            first_chunks = await _cancel_on_disconnect(request, anext(steps))
            return StreamingResponse(
                _encode_events(first_chunks, steps), 200, {"X-Accel-Buffering": "no"}, web.EVENT_STREAM_MEDIA_TYPE
            )
        await _cancel_on_disconnect(request, _drain_generator(steps))
        return Response(msgspec.json.encode(completion.build_response()), media_type="application/json")

    async def predict(self, request: Request) -> Response:
        self._check_servable(request)
        prediction = tf_serving_api.PredictRequest(
            await web.read_json(request, dict[str, Any]), self._servable, self._max_rows
        )
        outputs = await _cancel_on_disconnect(
            request, self._scheduler.run_to_completion(prediction.task, prediction.rows)
        )
        return web.create_json_response(prediction.build_response(outputs))

    async def get_model_status(self, request: Request) -> Response:
        if _is_openai_request(request):
            openai_api.check_model_name(self._servable, request.path_params["name"])
            return web.create_json_response(openai_api.build_model_object(self._servable))
        self._check_servable(request)
        return web.create_json_response(tf_serving_api.build_status(self._servable))

    async def get_model_metadata(self, request: Request) -> Response:
        self._check_servable(request)
        return web.create_json_response(tf_serving_api.build_metadata(self._servable))

    async def _stream_chunks(self, completion: openai_api.ChatCompletion) -> AsyncGenerator[list[Any]]:
        """Yields one list of chunks per scheduler step."""
        async with contextlib.aclosing(self._scheduler.stream_outputs(completion.task, completion.rows)) as steps:
            while not completion.is_finished:
                yield completion.update_choices(await anext(steps))

    def _check_servable(self, request: Request) -> None:
        name, version = self._servable.name, str(self._servable.version)
        params = {"version": version} | request.path_params
        if params["name"] != name or params["version"].lstrip("0") != version.lstrip("0"):
            raise HTTPException(404, f"Servable not found: this server has version {version} of {name}")


async def _get_health(request: Request) -> Response:
    """Needs no API key, so that a load balancer can call it. The server answers only after the model has loaded."""
    return web.create_json_response({"status": "ok"})


async def _reject_unsupported_path(request: Request) -> Response:
    raise HTTPException(
        404, f"this server does not support {request.scope['path']}: send messages to {_COMPLETIONS_PATH} instead"
    )


def _require_api_key(endpoint: Endpoint, api_key: str | None) -> Endpoint:
    """Static files are not wrapped, so that the page can load and prompt for the key."""

    async def handle_request(request: Request) -> Response:
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        if api_key and not (
            scheme.lower() == "bearer" and secrets.compare_digest(token.strip().encode(), api_key.encode())
        ):
            reason = "the API key is invalid" if token else "this server requires an API key"
            raise HTTPException(401, f"{reason}: send Authorization: Bearer KEY", {"WWW-Authenticate": "Bearer"})
        return await endpoint(request)

    return handle_request


def _is_openai_request(request: Request) -> bool:
    """Both APIs define GET /v1/models/NAME, so for that route the User-Agent header decides."""
    path = request.scope["path"]
    if path.startswith(_MODELS_PATH + "/"):
        return request.method == "GET" and "OpenAI/" in request.headers.get("user-agent", "")
    return path.startswith("/v1/") or path in _UNSUPPORTED_PATHS


def _build_error_body(request: Request, error: HTTPException) -> Any:
    return openai_api.build_error_body(error) if _is_openai_request(request) else web.format_plain_error(request, error)


async def _encode_events(first_chunks: list[Any], remaining_steps: AsyncGenerator[list[Any]]) -> AsyncGenerator[bytes]:
    async with contextlib.aclosing(remaining_steps):
        try:
            yield b"".join(map(web.encode_event, first_chunks))
            async for chunks in remaining_steps:
                yield b"".join(map(web.encode_event, chunks))
            yield b"data: [DONE]\n\n"
        except HTTPException as error:
            yield web.encode_event(openai_api.build_error_body(error))


async def _drain_generator(generator: AsyncGenerator[Any]) -> None:
    async for _ in generator:
        pass


async def _cancel_on_disconnect[T](request: Request, awaitable: Awaitable[T]) -> T:
    """Cancels `awaitable` if the client disconnects, or clients that time out and retry would fill the queue."""
    result = asyncio.ensure_future(awaitable)
    disconnect = asyncio.ensure_future(request.receive())  # after the body, the only message is http.disconnect
    try:
        await asyncio.wait([result, disconnect], return_when=asyncio.FIRST_COMPLETED)
        if not result.done():
            raise HTTPException(408, "the client disconnected")
        return result.result()
    finally:
        result.cancel()
        disconnect.cancel()
