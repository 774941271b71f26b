"""Serve your Talents to any MCP client, with their gates and rules enforced."""

import argparse
import asyncio
import gc
import logging
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from talentry.cli.arguments import UsageError, add_attr_argument, attrs_in
from talentry.cli.loading import load_value
from talentry.cli.storage import add_running_arguments, persistent_store
from talentry.enforcement.enforcer import Enforcer
from talentry.talents.talent import Talent

if TYPE_CHECKING:
    from talentry.gateways import MCPProxy, TalentServer


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("served", metavar="MODULE:TALENT", help="a Talent, a list of them, an Enforcer or an agent")
    add_serving_arguments(parser)


def add_serving_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--http", metavar="[HOST:]PORT", help="serve streamable HTTP at /mcp, not stdio")
    parser.add_argument(
        "--auth",
        metavar="FILE.json|MODULE:NAME",
        help="with --http: a table of bearer tokens and their holders' attrs, or a function from a token to those",
    )
    add_attr_argument(parser)
    parser.add_argument(
        "--accept-attr", action="append", default=[], metavar="NAME", help="an attr that callers may set themselves"
    )
    add_running_arguments(parser)


def execute(options: argparse.Namespace) -> int:
    from talentry.gateways.mcp.server import TalentServer

    shared = serving_options(options)
    served = _load_served(options.served)
    store = persistent_store(options, served.store if isinstance(served, Enforcer) else None)
    return serve(TalentServer(served, store=store, **shared), options)


def serving_options(options: argparse.Namespace) -> dict[str, Any]:
    """Return the options that a server and a proxy share."""
    if options.auth and not options.http:
        raise UsageError("--auth needs --http. On stdio, give the role with --attr.")
    logging.basicConfig(format="%(asctime)s %(message)s")
    return {"attrs": attrs_in(options.attr), "accept_attrs": options.accept_attr, "deps": load_value(options.deps)}


def serve(server: "TalentServer | MCPProxy", options: argparse.Namespace, patience: int | None = None) -> int:
    """Serve stdio or HTTP. At shutdown, HTTP requests get `patience` seconds to finish."""
    from talentry.gateways.mcp.callers import read_tokens

    gc.freeze()  # so that no collection walks through all that has been imported
    if not options.http:
        asyncio.run(server.serve_stdio())
        return 0
    host, port = _parse_address(options.http)
    auth = options.auth
    if auth is not None:
        auth = read_tokens(Path(auth)) if auth.lower().endswith(".json") else load_value(auth) or {}
    _serve_http(server.http_app(auth=auth, host=host), server.name, host, port, patience)
    return 0


def _load_served(target: str) -> Any:
    value = load_value(target)
    if isinstance(value, type) and issubclass(value, Talent):
        try:
            return value()
        except TypeError as error:
            raise UsageError(f"{target} is a class that needs arguments ({error}). Name an instance.") from None
    if not isinstance(value, Talent | Enforcer | list | tuple):
        raise UsageError(f"{target} is a {type(value).__name__}, not a Talent, a list of them or an agent.")
    return value


def _parse_address(given: str) -> tuple[str, int]:
    host, _, port = given.rpartition(":")
    if not (port.isdecimal() and int(port) < 2**16):
        raise UsageError(f"--http takes PORT or HOST:PORT, not {given!r}.")
    return host.strip("[]") or "127.0.0.1", int(port)


def _serve_http(app: Any, name: str, host: str, port: int, patience: int | None) -> None:
    import uvicorn

    from talentry.server.hosting import listen, url_of

    with listen(host, port) as listening:
        print(f"Serving {name} at {url_of(listening)}/mcp", file=sys.stderr, flush=True)
        config = uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=patience)
        uvicorn.Server(config).run([listening])
