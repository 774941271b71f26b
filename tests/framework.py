"""Stands in for another framework, which runs its own tools under an Enforcer that has none."""

from talentry import Enforcer, TalentDesc
from talentry.enforcement.external_calls import ExternalCall, ExternalConversation, Runner
from talentry.enforcement.external_tools import ExternalTool, ExternalTools
from talentry.rules import after, approval, confirmed, grounded, read_only, say_only_after
from talentry.session.run_state import Suspended

ANN = {"user": "ann", "tenant": "acme"}
_ARGUMENTS = {
    "get_order": {"order_id": {"type": "string"}},
    "refund": {"order_id": {"type": "string"}, "amount": {"type": "number"}},
    "wire": {"amount": {"type": "number"}},
    "close": {},
    "ship": {},
}
TOOLS = [ExternalTool(name, {"type": "object", "properties": taken}) for name, taken in _ARGUMENTS.items()]


def policy(**options):
    refund = [
        grounded("order_id"),
        after("get_order", same="order_id", where=lambda order, args: args["amount"] <= order["total"]),
        approval(when=lambda args: args["amount"] > 100),
    ]
    rules = {
        "get_order": [read_only()],
        "refund": refund,
        "wire": [approval(by="manager", count=2, amend="amount")],
        "close": [confirmed("Close your account?")],
    }
    speech = TalentDesc("Speech", rules=[say_only_after("refunded", "refund")])
    return Enforcer(**{"rules": rules, "talents": [speech], "name": "shop"} | options)


class Framework:
    def __init__(self, enforcer, session="thread-1", attrs=ANN):
        self.chat, self.writes = ExternalConversation(ExternalTools(enforcer), TOOLS, session, attrs), []

    async def say(self, text):
        await self.chat.heard([("", text)])

    async def call(self, name, tool=None, **arguments):
        """Gives the tool's result, or an Outcome if it has not run. `tool` does the work in place of the usual one."""

        async def proceed(changed):
            if tool:
                return await tool()
            if name == "get_order":
                return {"total": 250}
            self.writes.append((name, changed or arguments))
            return "done"

        return await self.chat.run(ExternalCall(name, arguments), Runner(proceed, None))

    async def ask_for_refund(self, amount=120, words="Please refund A-1042, it arrived broken"):
        await self.say(words)
        await self.call("get_order", order_id="A-1042")
        return await self.call("refund", order_id="A-1042", amount=amount)


async def pause():
    raise Suspended
