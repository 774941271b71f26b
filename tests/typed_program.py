"""A user's program for test_types.py. It is checked, never run, and imports no private name."""

from dataclasses import dataclass
from decimal import Decimal
from typing import Any, Literal, assert_type

from pydantic import BaseModel

from talentry import (
    Agent,
    CallModel,
    CallTool,
    ChatModel,
    Context,
    Enforcer,
    Interceptor,
    Model,
    OnDelta,
    Outcome,
    ReActAgent,
    Reply,
    Request,
    Run,
    SimpleAgent,
    Talent,
    TeamAgent,
    Tool,
    ToolCall,
    tool,
)
from talentry.rules import Claim, Proposal, Refuse, Rule, Ruling, SpeechRule, after, approval


class Ticket(BaseModel):
    title: str


@dataclass
class Shop:
    name: str


@tool
def refund(order_id: str, amount: float) -> str:
    return order_id


@tool(read_only=True)
async def shop_name(ctx: Context[Shop]) -> str:
    ctx.deps.typo  # error: attr-defined  # noqa: B018
    return ctx.deps.name


class Orders(Talent):
    @tool(rules=[after(refund), approval()])
    def cancel(self, order_id: str) -> bool:
        return True


class StricterOrders(Orders):
    @tool(rules=[approval()])
    def cancel(self, order_id: str) -> bool:
        return super().cancel(order_id)


class Quota(Rule):
    def describe(self) -> str:
        return "at most ten"

    async def check(self, call: Proposal) -> Ruling:
        return Claim("quota", Decimal(10), Decimal(1), "The quota is used up.")


class Polite(SpeechRule):
    def describe(self) -> str:
        return "be polite"

    def check_text(self, text: str, ctx: Context) -> Refuse | None:
        return None


class Echo:
    async def reply(self, request: Request, on_delta: OnDelta | None = None) -> Reply:
        return Reply.of(request.messages[-1].text)


class Logging(Interceptor):
    async def on_model(self, request: Request, proceed: CallModel) -> Reply:
        return await proceed(request)

    async def on_tool(self, call: ToolCall, ctx: Context[Any], proceed: CallTool) -> Any:
        return await proceed(call)


async def outputs(model: Model = Echo()) -> None:  # noqa: B008
    run = await ReActAgent(model, output_type=Ticket, tools=[refund]).run("Hi")
    assert_type(run, Run[Ticket])
    run.output.typo  # error: attr-defined  # noqa: B018
    ReActAgent(model).run_sync("Hi").output.typo  # error: attr-defined  # noqa: B018
    assert_type(ChatModel("openai:x").run_sync("Hi").output, str)
    assert_type(SimpleAgent(model, output_type=list[Ticket]).run_sync("Hi").output, list[Ticket])
    assert_type(SimpleAgent(model, output_type=Literal["a", "b"]).run_sync("Hi").output, Literal["a", "b"])
    assert_type(SimpleAgent(model, output_type=Ticket | None).run_sync("Hi").output, Ticket | None)

    agent = ReActAgent(ChatModel(model), output_type=Ticket)
    assert_type((await agent.resume(run.id)).output, Ticket)
    assert_type((await agent.get(run.id)).output, Ticket)
    team = TeamAgent(members=[agent, ReActAgent(model)], protocol="sequential", output_type=int)
    assert_type((await team.run("Hi")).output, int)
    ReActAgent[Shop, Ticket](model, output_type=int)  # error: arg-type


async def deps(shop: Shop) -> None:
    agent = ReActAgent[Shop, Ticket]("openai:x", output_type=Ticket, tools=[shop_name])
    run = await agent.run("Hi", deps=shop)
    await agent.run("Hi", deps="shop")  # error: arg-type
    await agent.resume(run.id, deps=3)  # error: arg-type
    agent.stream("Hi", deps=[shop])  # error: arg-type
    await ReActAgent[Shop]("openai:x").run("Hi", deps=3)  # error: arg-type
    await ReActAgent("openai:x").run("Hi", deps=3)

    enforcer = Enforcer[Shop](
        talents=[Orders()], tools=[refund], rules={"cancel": [Quota()], refund: []}, interceptors=[Logging()]
    )
    outcome: Outcome = await enforcer.conversation("c", deps=shop).call("cancel", {"order_id": "A"})
    await enforcer.decide(outcome.run_id, approve=[outcome.pending[0].id], by="lead")
    enforcer.conversation("c", deps="shop")  # error: arg-type


async def tools(ctx: Context[Shop]) -> None:
    assert_type(refund("A", 1.5), str)
    assert_type(await shop_name(ctx), str)
    assert_type(Orders().cancel("A"), bool)
    refund(1, 1.5)  # error: arg-type
    refund("A")  # error: call-arg
    refund.with_rules(approval())("A", "much")  # error: arg-type
    Orders().cancel(order_id=7)  # error: arg-type


def without_parameters() -> tuple[list[Agent], list[Tool], Run]:
    """Annotations that name no parameters take any agent, tool and run."""
    agent = ReActAgent[Shop, Ticket]("openai:x", output_type=Ticket)
    return [agent, ChatModel("openai:x")], [refund, shop_name, Orders().cancel], agent.run_sync("Hi")
