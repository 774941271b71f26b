"""Serve your agent's queue of runs as a Temporal worker."""

import argparse
import asyncio
import contextlib
import logging
import signal
import sys

from talentry.cli.loading import load_value
from talentry.cli.storage import add_running_arguments, load_running_agent
from talentry.cli.temporal import add_temporal_arguments


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("agent", metavar="MODULE:AGENT")
    add_temporal_arguments(parser, "such as localhost:7233", required=True)
    parser.add_argument("--concurrency", type=int, default=100, help="how many runs at once; default: 100")
    add_running_arguments(parser)


def execute(options: argparse.Namespace) -> int:
    from talentry.distributed import work
    from talentry.distributed.connection import connect

    agent, deps = load_running_agent(options, default_store=False), load_value(options.deps)
    logging.basicConfig(format="%(asctime)s %(message)s")
    logging.getLogger("temporalio").setLevel(logging.ERROR)

    async def serve() -> None:
        stop = asyncio.Event()
        for name in (signal.SIGINT, signal.SIGTERM):
            with contextlib.suppress(NotImplementedError):
                asyncio.get_running_loop().add_signal_handler(name, stop.set)
        temporal = await connect(options.temporal, options.namespace, options.temporal_tls)
        print(f"Working for {agent.name}. Ctrl-C lets the runs under way finish.", file=sys.stderr)
        await work(agent, temporal, deps=deps, concurrency=options.concurrency, stop=stop)

    asyncio.run(serve())
    return 0
