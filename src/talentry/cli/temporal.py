"""The flags that say how to reach Temporal. A key is never one of them, since other users can read a command line."""

import argparse
from typing import TYPE_CHECKING

from talentry.agents.agent import Agent
from talentry.cli.arguments import UsageError

if TYPE_CHECKING:
    from talentry.distributed import Client


def add_temporal_arguments(parser: argparse.ArgumentParser, purpose: str, required: bool = False) -> None:
    key = "an API key is read from $TEMPORAL_API_KEY"
    parser.add_argument("--temporal", metavar="ADDRESS", required=required, help=f"{purpose}; {key}")
    parser.add_argument("--namespace", help="Temporal's namespace; default: $TEMPORAL_NAMESPACE, or default")
    parser.add_argument("--temporal-tls", action="store_true", help="use TLS, even with no key or certificate")


def temporal_client(agent: Agent, options: argparse.Namespace) -> "Client | None":
    if not options.temporal:
        if options.namespace or options.temporal_tls:
            raise UsageError("--namespace and --temporal-tls go with --temporal.")
        return None
    from talentry.distributed import Client

    return Client(agent, options.temporal, namespace=options.namespace, tls=options.temporal_tls)
