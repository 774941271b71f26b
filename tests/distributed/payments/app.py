"""What the servers and workers load: an agent that pays through a payment service, and its callers."""

import asyncio
import os

import httpx2

from talentry import Context, ReActAgent, Reply, tool
from talentry.rules import approval
from talentry.server import Caller, bearer_token
from talentry.testing import call

API_KEY = "pk-7731-opal"
NEEDS_APPROVAL = 500
THINKING_SECONDS = 0.3
CALLERS = {
    "clerk": Caller("ann", tenant="acme"),
    "lead": Caller("lena", tenant="acme", may_approve=True, roles=["manager"]),
    "stranger": Caller("ann", tenant="globex", may_approve=True, roles=["manager"]),
    "operator": Caller("root", is_operator=True),
}


def authenticate(request):
    return CALLERS.get(bearer_token(request))


def payment_tool(service):
    async def pay(order: str, amount: int, ctx: Context) -> str:
        async with httpx2.AsyncClient(timeout=None, trust_env=False, verify=False) as client:
            response = await client.post(
                f"{os.environ['PAYMENTS_URL']}/{service}?api_key={API_KEY}",
                json={"order": order, "amount": amount},
                headers={"Idempotency-Key": ctx.idempotency_key},
            )
        return response.raise_for_status().text

    rules = [approval(when=lambda args: args["amount"] >= NEEDS_APPROVAL, by="manager")]
    return tool(pay, name=service, idempotent=service == "keyed", rules=rules)


class Model:
    """Pays each "SERVICE ORDER AMOUNT" of a list in turn, and tries once more after an error, as real models do."""

    async def reply(self, request, on_delta=None):
        wishes = [wish.split() for wish in request.messages[0].text.split(",") if wish != "Hello"]
        results = [message.text for message in request.messages if message.role == "tool"]
        if results and "Error" in results[0]:
            del results[0]
        if len(results) == len(wishes):
            return Reply.of(" ".join(results) or "Hello.")
        await asyncio.sleep(THINKING_SECONDS if results else 0)
        service, order, amount = wishes[len(results)]
        return Reply.of("", call(service, order=order, amount=int(amount)))


agent = ReActAgent(
    Model(),
    name=os.environ.get("AGENT_NAME", "payments"),
    tools=[payment_tool("keyed"), payment_tool("plain")],
)
