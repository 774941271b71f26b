"""Whether a call has to wait for a person's approval, and that what runs is what was approved."""

import contextlib
from collections.abc import Iterable
from typing import Any

from msgspec.structs import replace

from talentry.enforcement.checks import UNKNOWN_OUTCOME, Clearance, Refusal, object_to, validate, would_have_waited
from talentry.messages import ToolCall
from talentry.session.approvals import Grant, approvers_in
from talentry.session.run_state import OpenCall
from talentry.tools.rule import Mode
from talentry.tools.tool import Tool
from talentry.tools.values import fingerprint, loose
from talentry.trace import events as ev

_ALWAYS_CONFIRMED = ev.ApprovalNeed("approval", "This model's writes have to be confirmed, whatever the rules say.")
_CHANGED = ev.ApprovalNeed("approval", "The call's values have changed since it was approved.")


def validate_as_shown(tool: Tool, slot: OpenCall, call: ToolCall) -> Clearance:
    """Validate a call. If a person has seen it, its defaults are those that they saw, however they are computed."""
    clearance = validate(tool, call)
    if shown := slot.approvals.request if slot.approvals else slot.started:
        amended = slot.approvals.amended if slot.approvals else {}
        kept = {name: value for name, value in shown.values.items() if name not in amended}
        if (pinned := _with_defaults(call.arguments, kept, clearance.values)) != call.arguments:
            with contextlib.suppress(Refusal):  # then its values differ, and it is put to a person again
                return validate(tool, replace(call, arguments=pinned))
    return clearance


def check_not_rejected(tool: Tool, clearance: Clearance, rejected: set[tuple[str, str]], mode: Mode) -> None:
    if (tool.name, fingerprint(loose(clearance.values))) in rejected:
        refusal = Refusal("approval", "A person has rejected this very call already. Do not ask again.")
        object_to(clearance, refusal, mode == "log_only")


def apply_grants(slot: OpenCall, call: ToolCall, clearance: Clearance, unspent: Iterable[Grant], now: float) -> None:
    """Leave in the clearance only the approvals that are still missing, and note who gave the others."""
    grants = [g for g in (*slot.grants, *unspent) if g.covers(call.name, clearance.arguments, clearance.values)]
    needs = clearance.approvals or [_ALWAYS_CONFIRMED] * call.confirm or [_CHANGED] * bool(slot.grants and not grants)
    clearance.approvals = [need for need in dict.fromkeys(needs) if not any(g.meets(need, now) for g in grants)]
    clearance.approved_by = approvers_in(grants)


def next_request(clearance: Clearance, mode: Mode) -> tuple[ev.ApprovalNeed, ...]:
    """Return the approvals to ask for now. Of the rules that anyone can meet, each gets a decision of its own."""
    if mode == "log_only":
        return ()
    if read_backs := [need for need in clearance.approvals if need.accepts is not None]:
        return (read_backs[0],)  # staff are not troubled with what the user may not want
    open_to_all = [need for need in clearance.approvals if not need.is_restricted and need.rule != UNKNOWN_OUTCOME]
    return tuple(need for need in clearance.approvals if need not in open_to_all[1:])


def reason_for(needs: Iterable[ev.ApprovalNeed]) -> str:
    return " ".join(dict.fromkeys(need.reason for need in needs))


def only_logged(clearance: Clearance) -> list[Refusal]:
    """Return all the objections that a call goes on in spite of."""
    return [*clearance.shadowed, *(would_have_waited(need.rule, need.reason) for need in clearance.approvals)]


def _with_defaults(given: Any, shown: Any, now: Any) -> Any:
    """Fill in, at any depth, each value that was not given and has changed since it was shown."""
    if all(isinstance(part, dict) for part in (given, shown, now)):
        changed = (name for name in shown if name in now and fingerprint(shown[name]) != fingerprint(now[name]))
        return given | {n: _with_defaults(given[n], shown[n], now[n]) if n in given else shown[n] for n in changed}
    if all(isinstance(part, list) and len(part) == len(given) for part in (given, shown, now)):
        return list(map(_with_defaults, given, shown, now))
    return given
