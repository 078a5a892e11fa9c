"""Writes an answer to a client, or an error in OpenAI's shape."""

import asyncio
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from pydantic_core import to_json
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Send

from megaloom.errors import Error, InputError
from megaloom.server.answers import Json
from megaloom.server.jobs import Job
from megaloom.server.metrics import Metrics

_TYPES = {401: "authentication_error", 403: "permission_error", 404: "not_found_error", 429: "rate_limit_error"}
_STREAM_HEADERS = [
    (b"content-type", b"text/event-stream; charset=utf-8"),
    (b"cache-control", b"no-cache"),
    (b"x-accel-buffering", b"no"),  # or nginx would gather the tokens
]


def json_response(body: Json, status: int = 200) -> Response:
    return Response(to_json(body), status, media_type="application/json")


def _as_http(error: Exception) -> HTTPException:
    if isinstance(error, HTTPException):
        return error
    if isinstance(error, Error):
        return HTTPException(400 if isinstance(error, InputError) else 500, str(error))
    return HTTPException(500, "a bug of Megaloom's; the server's log has its place")


class Exchange:
    """One request and its response."""

    def __init__(self, request: Request, send: Send, metrics: Metrics) -> None:
        self.request = request
        self._send, self._metrics = send, metrics
        self._is_streaming = False

    async def respond(self, response: Response) -> None:
        self._metrics.responses.labels(response.status_code).inc()
        await response(self.request.scope, self.request.receive, self._send)

    async def begin_stream(self) -> None:
        self._metrics.responses.labels(200).inc()
        self._is_streaming = True
        await self._send({"type": "http.response.start", "status": 200, "headers": _STREAM_HEADERS})

    async def stream(self, chunks: Iterable[Json], is_last: bool = False) -> None:
        body = b"".join([b"data: %b\n\n" % to_json(chunk) for chunk in chunks]) + b"data: [DONE]\n\n" * is_last
        await self._send({"type": "http.response.body", "body": body, "more_body": not is_last})

    async def refuse(self, error: Exception) -> None:
        http = _as_http(error)
        kind = _TYPES.get(http.status_code, "invalid_request_error" if http.status_code < 500 else "server_error")
        body = {"error": {"message": http.detail, "type": kind, "param": None, "code": http.status_code}}
        if self._is_streaming:
            return await self.stream([body], is_last=True)
        response = json_response(body, http.status_code)
        response.headers.update(http.headers or {})
        await self.respond(response)

    @contextmanager
    def watching_for_disconnect(self, job: Job) -> Iterator[None]:
        async def watch() -> None:
            while (await self.request.receive())["type"] != "http.disconnect":
                pass
            job.abort(ClientDisconnect())

        watcher = asyncio.create_task(watch())
        try:
            yield
        finally:
            watcher.cancel()
