"""List, export and delete stored sessions."""

import argparse
import asyncio

from talentry._support import printable
from talentry.cli.storage import add_store_argument, load_run_manager


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", metavar="ACTION", required=True)
    for name, text in {"list": "list their names", "export": "print one as JSON", "delete": "delete one"}.items():
        action = actions.add_parser(name, help=text)
        if name != "list":
            action.add_argument("session", metavar="SESSION")
        action.add_argument("--agent", metavar="MODULE:AGENT", help="use this agent's store")
        add_store_argument(action)


def execute(options: argparse.Namespace) -> int:
    manager = load_run_manager(options)
    if options.action == "list":
        for name in asyncio.run(manager.sessions()):
            print(printable(name))
    elif options.action == "export":
        print(asyncio.run(manager.export_session(options.session)))
    else:
        asyncio.run(manager.delete_session(options.session))
    return 0
