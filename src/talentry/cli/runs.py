"""List, show, decide, resume and verify stored runs."""

import argparse
import asyncio
import json
import sys
from collections.abc import Callable
from datetime import datetime
from pathlib import Path
from typing import Any, get_args

from talentry._support import printable
from talentry.agents.agent import Agent
from talentry.cli import record
from talentry.cli.arguments import UsageError
from talentry.cli.display import Display
from talentry.cli.interactive import EXIT_CODES, current_user, has_terminal, print_resume_hint, resolve_pending, watch
from talentry.cli.loading import load_value
from talentry.cli.storage import add_running_arguments, load_run_manager, store_flag
from talentry.cli.temporal import add_temporal_arguments, temporal_client
from talentry.enforcement.runs import RunManager
from talentry.trace.events import CANCELLED, Approver, Status
from talentry.trace.lines import call_text
from talentry.trace.run import Answer, Approve, Decision, DidNotHappen, Happened, Reject, Run, RunAgain, call_id_in

_DECIDING: dict[str, tuple[Callable[..., Decision], str, str]] = {
    "approve": (Approve, "approval", "approve a pending call"),
    "reject": (Reject, "approval", "reject a pending call"),
    "happened": (Happened, "unknown", "say that a call of unknown outcome had its effect"),
    "did-not-happen": (DidNotHappen, "unknown", "say that it had none"),
    "again": (RunAgain, "unknown", "have it run again"),
    "answer": (Answer, "question", "answer the model's question"),
}
"""For each action: its decision, the kind of pending call that it fits, and its help."""
_TEXT_FLAGS = {"reject": "--reason", "happened": "--result", "answer": "--text"}
_OTHERS = {
    "list": "list runs, oldest first",
    "show": "show a run's trace and pending calls",
    "resume": "go on with a run",
    "cancel": "stop a run, and withdraw its pending calls",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", metavar="ACTION", required=True)
    for name, text in (_OTHERS | {name: text for name, (_, _, text) in _DECIDING.items()}).items():
        action = actions.add_parser(name, help=text, description=text)
        if name == "list":
            action.add_argument("--status", type=str.lower, choices=get_args(Status))
            action.add_argument("--session")
        else:
            action.add_argument("run", metavar="RUN", nargs="?" if name == "show" else None)
        if name == "show":
            action.add_argument(
                "--html", nargs="?", const="-", metavar="FILE", help="as one page of its own, to FILE or stdout"
            )
            action.add_argument("--unmasked", action="store_true", help="with --json: leave sensitive values in")
        if name in _DECIDING:
            action.add_argument(
                "calls",
                metavar="CALL",
                nargs="*",
                default=[],
                help="needed if several are pending, or one was put up anew",
            )
            action.add_argument("--by", help="who decides; default: your user name")
            action.add_argument("--role", action="append", default=[], help="a role of theirs; may be repeated")
        if name in _TEXT_FLAGS:
            action.add_argument(_TEXT_FLAGS[name], dest="text", required=name == "answer")
        action.add_argument(
            "--agent", metavar="MODULE:AGENT", required=name == "resume", help="with it, the run goes on"
        )
        add_temporal_arguments(action, "leave the run to the workers there")
        action.add_argument("--json", action="store_true")
        add_running_arguments(action)
    record.add_actions(actions)


def execute(options: argparse.Namespace) -> int:
    unmasked = getattr(options, "unmasked", False)
    if unmasked and (options.html or not options.json):
        raise UsageError("--unmasked goes with --json.")
    if options.temporal and not options.agent:
        raise UsageError("--temporal needs --agent.")
    if options.action == "show" and options.run is None:
        if options.html in (None, "-"):
            raise UsageError("Name the run to show.")
        options.run, options.html = options.html, "-"  # as in `show --html RUN`
    manager = load_run_manager(options)
    if options.action == "list":
        return asyncio.run(_list(manager, options))
    run = asyncio.run(_act(manager, options))
    if getattr(options, "html", None):
        return _write_page(run, options.html)
    resumed = options.agent and not options.temporal and options.action not in ("show", "cancel")
    if options.json:
        print(run.to_json(indent=2, unmasked=unmasked))
    elif not resumed:
        print(_format_run(run, options))
    return EXIT_CODES.get(run.status, 1) if resumed else 0


def _write_page(run: Run, target: str) -> int:
    from talentry.studio import page_of

    if target == "-":
        sys.stdout.buffer.write(page_of(run).encode())
    else:
        Path(target).write_bytes(page_of(run).encode())
    return 0


async def _list(manager: RunManager, options: argparse.Namespace) -> int:
    rows = await manager.store.runs(session=options.session, agent=manager.name or None, status=options.status)
    if options.json:
        print(json.dumps([row._asdict() for row in rows], indent=2))
    for row in [] if options.json else rows:
        session = "" if row.session == row.id else f"  session {row.session}"
        line = f"{row.id}  {datetime.fromtimestamp(row.started):%Y-%m-%d %H:%M}  {row.status:7}  {row.agent}{session}"
        print(printable(line).replace("\n", " "))
    return 0


async def _act(manager: RunManager, options: argparse.Namespace) -> Run:
    run = await manager.get(options.run)
    if options.action == "show":
        return run
    by = Approver(getattr(options, "by", None) or current_user() or "", getattr(options, "role", ()))
    decided: dict[str, Any] = {"decisions": _decisions(run, options), "by": by}
    if isinstance(manager, Agent) and (client := temporal_client(manager, options)):
        return await (client.cancel(run.id) if options.action == "cancel" else client.resume(run.id, **decided))
    if options.action == "cancel":
        return await manager.cancel(run.id)
    if not isinstance(manager, Agent):
        return await manager.decide(run.id, **decided)
    display, deps = Display(steps_to_stderr=True, quiet=options.json), load_value(options.deps)
    display.load_history(await manager.store.load(run.session))
    was_done, run = run.status == "done", await watch(manager.resume_stream(run.id, deps=deps, **decided), display.show)
    if was_done:
        display.heading("The run is done already.")
    run = await resolve_pending(manager, run, display, ask=has_terminal() and not options.json, deps=deps)
    print_resume_hint(manager, run, display, options)
    return run


def _decisions(run: Run, options: argparse.Namespace) -> list[Decision]:
    if options.action not in _DECIDING:
        return []
    decision, kind, _ = _DECIDING[options.action]
    fitting = [call.id for call in run.pending if call.kind == kind]
    if not options.calls and len(fitting) != 1:
        raise UsageError(f"Name the call. Pending as {kind}: {', '.join(fitting) or 'none'}. The run is {run.status}.")
    if not options.calls and options.action == "approve" and fitting[0] != call_id_in(fitting[0]):
        raise UsageError("The call has been amended or put up anew. Look at it with `runs show`, and name its new id.")
    text = getattr(options, "text", None)
    return [decision(call) if text is None else decision(call, text) for call in options.calls or fitting]


def _format_run(run: Run, options: argparse.Namespace) -> str:
    with_trace = options.action == "show"
    lines = [f"{run.trace}\n"] if with_trace else []
    lines.append(f"{run.id} is {run.status}.")
    # Unmasked, like the approval prompt: nobody can decide on what they have not seen.
    for call in run.pending:
        lines.append(f"  {call.id}  {call.kind}  {call_text(call.name, call.arguments)}")
        lines += [f"    {printable(call.terms)}"] if call.terms else []
    if run.status in ("stopped", "failed") and not with_trace and run.reason != CANCELLED:
        resume = f"Go on with: talentry runs resume {run.id} --agent MODULE:AGENT{store_flag(options)}"
        lines.append("It goes on when its MCP client asks again." if run.agent.startswith("mcp:") else resume)
    return "\n".join(lines)
