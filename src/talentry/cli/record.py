"""The actions of `talentry runs` on the record as a whole."""

import argparse
import asyncio
import os
from pathlib import Path
from typing import Any

import msgspec

from talentry._support import printable
from talentry.cli.arguments import UsageError
from talentry.cli.storage import add_store_argument, load_run_manager
from talentry.stores.store import Heads


def add_actions(actions: "argparse._SubParsersAction[Any]") -> None:
    verify = actions.add_parser("verify", help="exit with 1 if the record was altered")
    verify.add_argument("--heads", metavar="FILE", type=Path, help="also check against the heads saved earlier")
    verify.add_argument("--save-heads", metavar="FILE", type=Path, help="save where each chain ends, to keep elsewhere")
    seal = actions.add_parser("seal", help="key the record with a new $TALENTRY_STORE_SECRET")
    for action, execute in ((verify, _verify), (seal, _seal)):
        action.add_argument("--agent", metavar="MODULE:AGENT", help="use this agent's store")
        add_store_argument(action)
        action.set_defaults(execute=execute)


def _verify(options: argparse.Namespace) -> int:
    try:
        heads = msgspec.json.decode(options.heads.read_bytes(), type=Heads) if options.heads else None
    except (OSError, msgspec.DecodeError) as error:
        raise UsageError(f"{options.heads} is no file of saved heads: {error}") from None
    found = asyncio.run(load_run_manager(options).verify(heads))
    for problem in found.problems:
        print(printable(str(problem)))
    if found.problems:
        return 1
    print(
        f"The record is intact: {found.events:,} events in {found.sessions:,} sessions. "
        f"Sessions with an erasure: {found.erased:,}. Deleted: {found.deleted:,}.\n"
        "The tables behind store-wide limits and cooling-off periods are not checked."
    )
    if not found.is_keyed:
        print("It has no secret, so anyone who can write to the store could have rebuilt the chain.")
    if options.save_heads:
        options.save_heads.write_bytes(msgspec.json.encode(found.heads))
    return 0


def _seal(options: argparse.Namespace) -> int:
    asyncio.run(load_run_manager(options).store.seal(os.environ.get("TALENTRY_OLD_STORE_SECRET") or None))
    print("The record is sealed. Heads that were saved earlier no longer match.")
    return 0
