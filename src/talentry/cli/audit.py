"""Replay recorded conversations through your agent's rules, and list the calls that they would refuse."""

import argparse
import asyncio
import contextlib
import json
import sys

from talentry._support import printable
from talentry.cli.arguments import add_agent_arguments, attrs_in
from talentry.cli.loading import load_enforcer
from talentry.procedures import Audit, Refused, audit, read_logs


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_agent_arguments(parser)
    parser.add_argument("files", metavar="FILE", nargs="+", help="traces, message lists or spans, as JSON or JSONL")
    parser.add_argument("--json", action="store_true", help="print a list of {run, call, tool, rule, reason}")
    parser.add_argument(
        "--strict", action="store_true", help="exit with 1 if anything would have been refused, or if there is no call"
    )


def execute(options: argparse.Namespace) -> int:
    with contextlib.redirect_stdout(sys.stderr):
        report = asyncio.run(audit(load_enforcer(options.agent), read_logs(options.files), attrs_in(options.attr)))
    if options.json:
        print(json.dumps([refused._asdict() for refused in report.refused], indent=2))
    elif report.refused:
        print(_table(report.refused), end="\n\n")
    print(printable(_summary(report)), file=sys.stderr if options.json else sys.stdout)
    return 1 if options.strict and (report.refused or report.unmet_duties or not report.calls) else 0


def _table(refused: list[Refused]) -> str:
    rows = [[printable(" ".join(str(cell).split())) for cell in row] for row in [Refused._fields, *refused]]
    widths = [min(60, max(map(len, column))) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def _summary(report: Audit) -> str:
    lines = [f"An answer in {run} would have been sent back by {rule}." for run, rule in report.unmet_duties]
    lines += (
        f"Not checked, {n} times: {what}, which needs {missing}." for (what, missing), n in report.not_checked.items()
    )
    if report.never_called:
        lines.append(f"The rules name tools that no log has a call of: {', '.join(report.never_called)}.")
    if not report.calls:
        lines.append(f"No call was checked: the {report.conversations} conversations have no call of a tool.")
        return "\n".join(lines)
    lines.append(
        f"{len(report.refused)} of {report.calls} calls in {report.conversations} conversations would have been "
        f"refused, and {report.approvals} would have needed approval."
        + (f" {report.read_backs} would have been read back to the user." if report.read_backs else "")
    )
    return "\n".join(lines)
