"""Serve your agent, or an Enforcer's inbox and runs, over HTTP with Studio."""

import argparse
import ipaddress
import logging
import os
import sys
from typing import TYPE_CHECKING
from urllib.parse import quote

from talentry._support import import_extra, printable
from talentry.agents.agent import Agent
from talentry.cli.arguments import UsageError, add_agent_arguments, attrs_in
from talentry.cli.loading import load_enforcer, load_value
from talentry.cli.storage import add_running_arguments, with_store
from talentry.cli.temporal import add_temporal_arguments, temporal_client

if TYPE_CHECKING:
    from talentry.server import Server


def add_address_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--host", default="127.0.0.1", help="the address to listen on; default: 127.0.0.1")
    parser.add_argument("--port", type=int, default=8000, help="default: 8000; 0 takes a free one")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_agent_arguments(parser)
    add_address_arguments(parser)
    parser.add_argument("--auth", metavar="MODULE:HOOK", help="turns a request into a Caller; default: one token")
    parser.add_argument("--allow-host", action="append", default=[], metavar="NAME", help="a name of this server")
    parser.add_argument("--allow-origin", action="append", default=[], metavar="URL", help="a site that may call it")
    parser.add_argument("--max-runs", type=int, default=1000, metavar="N", help="at once; default: 1000")
    parser.add_argument("--max-request-mb", type=float, default=16, metavar="N", help="default: 16")
    add_temporal_arguments(parser, "leave the runs to the workers there")
    parser.add_argument("--no-studio", action="store_true", help="serve the APIs alone")
    add_running_arguments(parser)


def execute(options: argparse.Namespace) -> int:
    from talentry.server import Limits, Server

    hook = load_value(options.auth)
    if options.auth and not callable(hook):
        raise UsageError(f"{options.auth} is no function.")
    agent = with_store(load_enforcer(options.agent), options, default_store=not options.temporal)
    server = Server(
        agent,
        authenticate=hook,
        attrs=attrs_in(options.attr),
        deps=load_value(options.deps),
        temporal=temporal_client(agent, options) if isinstance(agent, Agent) else options.temporal,
        hosts=[*options.allow_host, options.host],
        origins=options.allow_origin,
        limits=Limits(request_bytes=int(options.max_request_mb * 2**20), runs=options.max_runs),
        studio=not options.no_studio,
    )
    return host(server, options)


def host(server: "Server", options: argparse.Namespace) -> int:
    import_extra("uvicorn", "server")
    from talentry.server.hosting import UvicornServer, allow_many_connections, listen, url_of

    logging.basicConfig(format="%(asctime)s %(message)s")
    allow_many_connections()
    with listen(options.host, options.port) as listening:
        lines = _welcome(server, url_of(listening))
        if not ipaddress.ip_address(listening.getsockname()[0]).is_loopback:
            lines.append("Other machines can reach it, over plain HTTP. Put a proxy with TLS in front.")
        try:
            UvicornServer(server, lambda: print(printable("\n".join(lines)), file=sys.stderr, flush=True)).run(
                [listening]
            )
        except KeyboardInterrupt:
            print("Stopped.", file=sys.stderr)
    return 0


def _welcome(server: "Server", url: str) -> list[str]:
    # A token that was given stays out of logs. One that was made here is known nowhere else.
    made = None if os.environ.get("TALENTRY_TOKEN", "").strip() else server.token
    lines = [f"Serving {server.agent.name} at {url}"]
    if server.has_studio:
        lines.append(f"  Studio  {url}/{f'#token={quote(made)}' if made else ''}")
    if server.has_chat:
        lines += [f"  OpenAI  {url}/v1", f"  AG-UI   {url}/ag-ui"]
    if server.token:
        lines.append(f"  Token   {made or 'from $TALENTRY_TOKEN'}")
    return lines
