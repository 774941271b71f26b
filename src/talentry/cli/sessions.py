"""List, export and delete stored sessions, or erase a user from them."""

import argparse
import asyncio
from pathlib import Path

from talentry._support import printable
from talentry.cli.arguments import UsageError
from talentry.cli.storage import add_store_argument, load_run_manager
from talentry.enforcement.runs import RunManager

_ACTIONS = {
    "list": "list their names",
    "export": "print one as JSON",
    "delete": "delete one or more",
    "erase": "erase a user's content from all of them, and from memory",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", metavar="ACTION", required=True)
    for name, text in _ACTIONS.items():
        action = actions.add_parser(name, help=text)
        if name == "delete":
            action.add_argument("sessions", metavar="SESSION", nargs="+")
        if name == "export":
            action.add_argument("session", metavar="SESSION")
            action.add_argument("--unmasked", action="store_true", help="leave sensitive values in")
        if name == "erase":
            action.add_argument("--user", required=True)
            action.add_argument("--tenant", help="needed if the user has one")
            action.add_argument(
                "--memory", metavar="FILE", type=Path, action="append", default=[], help="beside the agent's own"
            )
        action.add_argument("--agent", metavar="MODULE:AGENT", help="use this agent's store")
        add_store_argument(action)


def execute(options: argparse.Namespace) -> int:
    manager = load_run_manager(options)
    if options.action == "list":
        for name in asyncio.run(manager.sessions()):
            print(printable(name))
    elif options.action == "export":
        print(asyncio.run(manager.export_session(options.session, unmasked=options.unmasked)))
    elif options.action == "erase":
        _erase(manager, options)
    else:
        asyncio.run(manager.delete_session(*options.sessions))
    return 0


def _erase(manager: RunManager, options: argparse.Namespace) -> None:
    from talentry.library.memory import Memory

    if missing := [path for path in options.memory if not path.is_file()]:
        raise UsageError(f"There is no memory file at {missing[0]}.")
    erased = asyncio.run(manager.erase_user(options.user, tenant=options.tenant, memories=map(Memory, options.memory)))
    print(f"Erased {erased.runs:,} runs in {erased.sessions:,} sessions, and {erased.facts:,} facts.")
    if not erased.runs and options.tenant is None:
        print("If the user has a tenant, name it with --tenant.")
    if not (options.agent or options.memory):
        print("No memory was searched. Name it with --agent or --memory.")
