"""Whether a call may run: is it visible, are its arguments valid, and what do its rules say."""

import difflib
from collections.abc import Iterable
from itertools import chain
from operator import attrgetter
from types import MappingProxyType
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from talentry._support import described, shortened
from talentry.enforcement.activation import Activation, VisibleTool
from talentry.errors import ToolError
from talentry.messages import ToolCall
from talentry.session.ledger import Ledger
from talentry.tools.context import Context
from talentry.tools.rule import Ask, Claim, LookUp, Proposal, Refuse, Rule, is_shadowed
from talentry.tools.tool import Tool
from talentry.tools.values import InvalidArguments, canonical
from talentry.trace.events import CallRefused, Duty

RULE_RAISED = "The rule raised an error, so the call is refused: "
_MAX_LISTED = 20


class Refusal(ToolError):
    def __init__(
        self, rule: str, reason: str, *, final: bool = False, needs: Iterable[str] = (), look_up: LookUp | None = None
    ) -> None:
        super().__init__(reason)
        self.rule = rule
        self.final = final
        self.needs = tuple(needs)
        self.look_up = look_up
        """A read after which the rule may allow the call."""

    def of_call(self, call: ToolCall) -> CallRefused:
        return CallRefused(call.id, call.name, self.rule, str(self), self.final, self.needs)


class Clearance(Struct):
    """A call that no rule refuses. It may still need a person, and places under store-wide limits."""

    args: dict[str, Any]
    values: dict[str, Any]
    asks: list[str] = []
    claims: dict[Claim, Rule] = {}
    duties: list[Duty] = []
    shadowed: list[Refusal] = []


def visible(name: str, activation: Activation) -> VisibleTool:
    offer = activation.offer(name)
    if offer is None:
        # The same words for a tool that is hidden and one that does not exist.
        usable = [known for known, offered in activation.offers.items() if offered.enabled and not offered.is_withdrawn]
        listed = usable if len(usable) <= _MAX_LISTED else difflib.get_close_matches(name, usable, _MAX_LISTED, 0)
        advice = f"Use one of: {', '.join(listed)}." if listed else "Answer without tools."
        raise Refusal("unknown tool", f"No tool named {name} is available. {advice}")
    if not offer.enabled:
        raise Refusal("disabled", f"{name} is not available: {offer.owner} has been disabled.")
    return offer


async def clear(
    tool: Tool, call: ToolCall, asked_at: int, ctx: Context[Any], ledger: Ledger, shadow: bool
) -> Clearance:
    """Raises Refusal. It records nothing."""
    clearance = validated(tool, call)
    twin = ledger.same_call_with_unknown_outcome(tool.name, clearance.values)
    if twin and twin.state == "unknown" and twin.opened.call_id != call.id and not tool.repeatable:
        raise Refusal(
            "unknown outcome",
            "The same call was interrupted before. A person has to say whether it happened.",
        )
    if twin and twin.timed_out and not tool.repeatable:
        clearance.asks.append("The same call timed out before, and may have had its effect.")
    if tool.rules:
        proposal = propose(tool, call, clearance, asked_at, ctx, ledger)
        for rule in in_order(tool.rules):
            shadowed = is_shadowed(rule, shadow)
            try:
                await apply_rule(rule, proposal, clearance, shadowed)
            except Refusal as refusal:
                if not shadowed:
                    raise
                if refusal.look_up:
                    refusal = Refusal(
                        refusal.rule, f"It would have had {refusal.look_up.tool} called, and decided by that."
                    )
                clearance.shadowed.append(refusal)
    return clearance


def in_order(rules: Iterable[Rule]) -> list[Rule]:
    return sorted(rules, key=attrgetter("may_ask"))


def propose(
    tool: Tool, call: ToolCall, clearance: Clearance, asked_at: int, ctx: Context[Any], ledger: Ledger
) -> Proposal:
    args, values = MappingProxyType({**tool.signature.defaults, **clearance.args}), MappingProxyType(clearance.values)
    return Proposal(tool, args, values, MappingProxyType(call.arguments), asked_at, ctx, ledger)


def validated(tool: Tool, call: ToolCall) -> Clearance:
    if call.problem:
        raise Refusal("arguments", f"{call.problem} Call again.")
    try:
        args = tool.signature.validate(call.arguments)
        return Clearance(args, canonical({**tool.signature.defaults, **args}))
    except Exception as error:  # users' validators may raise anything
        cause = str(error) if isinstance(error, InvalidArguments) else described(error)
        # The model may never have seen the schema, as behind a gateway.
        takes = tool.parameters.get("properties", {})
        step = f"Call again with only these: {shortened(', '.join(takes), 500) or 'no arguments'}"
        step = step if call.arguments.keys() - takes.keys() else "Correct them and call again"
        raise Refusal("arguments", f"Invalid arguments for {tool.name}: {cause}. {step}.") from error


async def apply_rule(rule: Rule, proposal: Proposal, clearance: Clearance, shadowed: bool) -> None:
    try:
        ruling = await rule.check(proposal)
    except Exception as error:
        raise Refusal(rule.name, f"{RULE_RAISED}{shortened(described(error), 500)}") from error
    match ruling:
        case None:
            pass
        case Ask():
            clearance.asks.append(ruling.reason)
        case Claim():
            clearance.claims[ruling] = rule
        case Duty():
            clearance.duties.append(replace(ruling, shadow=shadowed))
        case Refuse():
            needs = () if ruling.final else chain.from_iterable(rule.prerequisites())
            raise Refusal(rule.name, ruling.reason, final=ruling.final, needs=needs)
        case LookUp():
            raise Refusal(rule.name, ruling.reason, look_up=ruling)
        case _:
            raise Refusal(rule.name, f"The rule gave {ruling!r}, which is no ruling.")
