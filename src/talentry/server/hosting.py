"""Serving a Server with uvicorn."""

import contextlib
import socket
from collections.abc import Callable

import uvicorn

from talentry.errors import DefinitionError
from talentry.server.app import Server

_BACKLOG = 2048
_SHUTDOWN_SECONDS = 5
_OPEN_FILES = 10_240


class UvicornServer(uvicorn.Server):
    """A uvicorn server that stops the runs first. Otherwise shutdown would wait for streams that wait for runs."""

    def __init__(self, server: Server, on_ready: Callable[[], object]) -> None:
        config = uvicorn.Config(
            server, log_config=None, access_log=False, backlog=_BACKLOG, timeout_graceful_shutdown=_SHUTDOWN_SECONDS
        )
        super().__init__(config)
        self._server, self._on_ready = server, on_ready

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await self._server.agent.store.runs(last=1)  # fails now if the store cannot be used
        await super().startup(sockets)
        self._on_ready()

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        await self._server.close()
        await super().shutdown(sockets)


def listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listening = socket.create_server((host, port), family=family, backlog=_BACKLOG)
    except (OSError, OverflowError) as error:
        cause = getattr(error, "strerror", None) or str(error)
        raise DefinitionError(f"Cannot listen on {host}, port {port}: {cause.partition(' (while')[0]}.") from None
    # asyncio does this only for sockets that name their protocol. Without it, each piece of a stream waits for an ACK.
    listening.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listening


def allow_many_connections() -> None:
    """Raise the limit on open files. It usually starts at 256 or 1,024, and each stream takes one."""
    with contextlib.suppress(ImportError, ValueError, OSError):
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        if 0 <= soft < _OPEN_FILES:
            resource.setrlimit(resource.RLIMIT_NOFILE, (hard if 0 <= hard < _OPEN_FILES else _OPEN_FILES, hard))


def url_of(listening: socket.socket) -> str:
    host, port = listening.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://{f'[{host}]' if ':' in host else host}:{port}"
