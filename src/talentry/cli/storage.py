"""Which store a command keeps its runs in."""

import argparse
import os
from pathlib import Path

from talentry.agents.agent import Agent
from talentry.cli.arguments import UsageError
from talentry.cli.loading import load_agent
from talentry.enforcement.runs import RunManager
from talentry.stores import MemoryStore, Store, open_store
from talentry.stores.sqlite import SQLiteStore

DEFAULT_FILE = Path(".talentry/runs.db")


def add_store_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--store", metavar="URL", help=f"default: $TALENTRY_STORE, the agent's own, or {DEFAULT_FILE}")


def add_running_arguments(parser: argparse.ArgumentParser) -> None:
    add_store_argument(parser)
    parser.add_argument("--deps", metavar="MODULE:NAME", help="the object that tools get as ctx.deps")


def load_running_agent(options: argparse.Namespace, default_store: bool = True) -> Agent:
    agent = load_agent(options.agent)
    if default_store or options.store or os.environ.get("TALENTRY_STORE"):
        agent.store = lasting_store(options, agent.store)
    return agent


def lasting_store(options: argparse.Namespace, own: Store | None) -> Store:
    """Whatever only has memory gets a file, so that its runs outlive the command."""
    if url := options.store or os.environ.get("TALENTRY_STORE"):
        return open_store(url)
    if own is not None and not isinstance(own, MemoryStore):
        return own
    try:
        DEFAULT_FILE.parent.mkdir(exist_ok=True)
        _hide_from_git()
    except OSError as error:
        raise UsageError(f"Cannot keep runs in {DEFAULT_FILE.absolute()}: {error.strerror}. Pass --store.") from None
    return SQLiteStore(DEFAULT_FILE)


def _hide_from_git() -> None:
    """Only the runs: the folder's agents and commands are for sharing, and the file may have lines of the user's."""
    ignored = DEFAULT_FILE.with_name(".gitignore")
    lines = ignored.read_bytes().splitlines() if ignored.exists() else [b"/.gitignore"]
    if b"*.db*" not in lines:
        ignored.write_bytes(b"\n".join([*lines, b"*.db*\n"]))


def store_flag(options: argparse.Namespace) -> str:
    """For a command that is suggested to the user. The URL is not repeated, since it may hold a password."""
    return " --store URL" if options.store else ""


def load_run_manager(options: argparse.Namespace) -> RunManager:
    if options.agent:
        return load_running_agent(options)
    manager = RunManager(options.store or os.environ.get("TALENTRY_STORE") or SQLiteStore(DEFAULT_FILE))
    if isinstance(manager.store, SQLiteStore) and not manager.store.path.exists():
        raise UsageError(f"There is no store at {manager.store.path}. Name one with --store or --agent.")
    return manager
