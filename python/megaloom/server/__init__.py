"""`megaloom serve`: the OpenAI API over one LLM."""

import asyncio
import gc
import ipaddress
import signal
import socket
import sys
from collections.abc import Mapping
from typing import Any

import uvicorn

from megaloom.errors import InputError, MachineError
from megaloom.llm import LLM
from megaloom.server.routes import Service

_UNREAD_LIMIT_MS = 60_000


def _bind(host: str, port: int, has_key: bool) -> socket.socket:
    """Before the model loads, so that a port in use shows at once. It listens only when the model is ready."""
    if not 0 <= port < 2**16:
        raise InputError(f"--port must be from 0 to 65535, not {port}")
    try:
        family, kind, protocol, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
    except (OSError, UnicodeError) as error:
        raise InputError(f"--host {host!r}: {error}") from None
    if not has_key and not ipaddress.ip_address(address[0]).is_loopback:
        raise InputError(f"other machines could reach --host {host}; give an --api-key, or set MEGALOOM_API_KEY")
    listener = socket.socket(family, kind, protocol)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    # Drops a client that has vanished or stopped reading, which would otherwise keep its place in the queue.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, _UNREAD_LIMIT_MS)
    try:
        listener.bind(address)
    except OSError as error:
        raise MachineError(f"cannot listen on {host}, port {port}: {error.strerror}") from None
    return listener


class _Server(uvicorn.Server):
    def __init__(self, service: Service, drain: int) -> None:
        self._service, self._drain = service, drain
        config = uvicorn.Config(
            service,
            loop="uvloop",
            http="httptools",
            ws="none",
            interface="asgi3",
            lifespan="off",
            log_level="warning",
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_graceful_shutdown=drain + 2,  # for clients that do not even read their error
        )
        super().__init__(config)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        print(f"megaloom: stopping; requests under way have {self._drain} s to end", file=sys.stderr)
        asyncio.get_running_loop().call_later(self._drain, self._service.jobs.abort)
        await super().shutdown(sockets)


def serve(
    model: Mapping[str, Any],
    *,
    host: str,
    port: int,
    api_key: str | None,
    name: str | None,
    max_body: int,
    max_queue: int,
    drain: int,
) -> None:
    with _bind(host, port, api_key is not None) as listener, LLM(**model) as llm:
        service = Service(llm, name or llm.name, api_key, max_body, max_queue)
        try:
            listener.listen()
        except OSError as error:  # another server took the port meanwhile
            raise MachineError(f"cannot listen on {host}, port {port}: {error.strerror}") from None
        url = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}/v1"
        server = _Server(service, drain)
        # uvicorn raises the signal again when it has drained, and these then let the model close.
        for interrupt in (signal.SIGINT, signal.SIGTERM):
            signal.signal(interrupt, server.handle_exit)
        gc.freeze()  # a full collection would stall every stream
        print(f"megaloom: serving {service.name} at {url}, with a context of {llm.engine.context}", file=sys.stderr)
        server.run([listener])
