"""`talentry runs would-refuse`: what rules in log-only or shadow mode have objected to."""

import argparse
import asyncio
import json
import re
from dataclasses import asdict
from datetime import UTC, datetime, timedelta
from typing import Any

from talentry.cli.storage import add_store_argument, load_run_manager
from talentry.enforcement.would_refuse import Objection, WouldRefuse
from talentry.trace.lines import call_text, one_line

_UNITS = {"m": "minutes", "h": "hours", "d": "days"}


def add_action(actions: "argparse._SubParsersAction[Any]") -> None:
    text = "list what rules in log-only or shadow mode would have refused"
    action = actions.add_parser("would-refuse", help=text, description=text)
    action.add_argument("--agent", metavar="MODULE:AGENT", help="only the runs of this agent or Enforcer, in its store")
    add_store_argument(action)
    action.add_argument("--session")
    action.add_argument("--rule", help="its whole name, such as 'after(get_order)'")
    action.add_argument("--since", type=_moment, metavar="WHEN", help="such as 30m, 24h, 7d or 2026-03-01T09:00")
    action.add_argument("--json", action="store_true")
    action.set_defaults(execute=_execute)


def _execute(options: argparse.Namespace) -> int:
    manager = load_run_manager(options)
    found = asyncio.run(manager.would_refuse(session=options.session, rule=options.rule, since=options.since))
    if options.json:
        print(json.dumps({"objections": list(map(asdict, found.objections)), **found.counts_as_json()}, indent=2))
        return 0
    for objection in found.objections:
        print(_described(objection), end="\n\n")
    print(_summary(found))
    return 0


def _moment(text: str) -> datetime:
    if ago := re.fullmatch(r"([0-9]{1,5})([mhd])", text):
        return datetime.now(UTC) - timedelta(**{_UNITS[ago[2]]: int(ago[1])})
    try:
        return datetime.fromisoformat(text).astimezone()
    except (ValueError, OverflowError, OSError):
        raise argparse.ArgumentTypeError(f"{text!r} is no span such as 24h or 7d, and no ISO date or time") from None


def _described(objection: Objection) -> str:
    session = "" if objection.session == objection.run else f"  session {objection.session}"
    where = f"{datetime.fromtimestamp(objection.time):%Y-%m-%d %H:%M:%S}  {objection.run}  {objection.agent}{session}"
    what = "the answer" if objection.tool is None else call_text(objection.tool, objection.arguments)
    return "\n    ".join(map(one_line, [where, what, f"{objection.rule}: {objection.reason}"]))


def _summary(found: WouldRefuse) -> str:
    if not (found.calls or found.answers):
        return "No call or answer was found. Check the store, and any --session or --since."
    width = max((len(f"{count.refused:,}") for count in found.rules), default=0)
    lines = [
        f"{refused:>{width},} of {seen:,} {'answers' if tool is None else f'calls of {tool}'}: {rule}"
        for rule, tool, refused, seen in found.rules
    ]
    lines.append(
        f"{found.refused_calls:,} of {found.calls:,} calls would have been refused or held for approval, "
        f"and {found.refused_answers:,} of {found.answers:,} answers refused."
    )
    return "\n".join(map(one_line, lines))
