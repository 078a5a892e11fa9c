"""Who may ask, and how much."""

import asyncio
import hmac
import ipaddress
import os
from typing import Any
from urllib.parse import urlsplit

import pydantic_core
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.requests import Request

from megaloom.errors import InputError

_BODY_SECONDS = 60


def _is_local(url: str) -> bool:
    try:
        host = urlsplit(url).hostname or ""
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def require_access(headers: Headers, api_key: str | None) -> None:
    if api_key is not None:
        scheme, _, given = headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer" or not hmac.compare_digest(given.encode("latin-1"), os.fsencode(api_key)):
            raise HTTPException(401, "the API key is missing or wrong", {"WWW-Authenticate": "Bearer"})
    # Any web page can make a browser call a loopback port, by its address or by a name that resolves to it.
    elif not _is_local("//" + headers.get("host", "localhost")) or not _is_local(headers.get("origin", "//localhost")):
        raise HTTPException(403, "without --api-key, the Host and the Origin of a request must be this machine")


async def _read_bytes(request: Request, most_bytes: int) -> bytearray:
    body = bytearray()
    if int(request.headers.get("content-length", 0)) <= most_bytes:
        async for chunk in request.stream():
            body += chunk
            if len(body) > most_bytes:
                break
        else:
            return body
    raise HTTPException(413, f"the body is over {most_bytes} bytes, which is this server's --max-body")


async def read_object(request: Request, most_bytes: int) -> dict[str, Any]:
    try:
        text = await asyncio.wait_for(_read_bytes(request, most_bytes), _BODY_SECONDS)
    except asyncio.TimeoutError:
        raise HTTPException(408, f"the body took over {_BODY_SECONDS} s", {"Connection": "close"}) from None
    try:
        body = pydantic_core.from_json(text, allow_inf_nan=False, cache_strings=False)
    except ValueError as error:
        raise InputError(f"the body is not JSON: {error}") from None
    if not isinstance(body, dict):
        raise InputError("the body must be a JSON object")
    return body
