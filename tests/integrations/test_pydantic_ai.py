"""Talentry's rules on a pydantic-ai agent: calls, the conversation and answers."""

import asyncio
import json
from dataclasses import replace
from decimal import Decimal
from typing import Annotated
from uuid import uuid4

import msgspec
import pytest
from pydantic import AfterValidator, BaseModel, ConfigDict, Field
from pydantic_ai import (
    Agent,
    CallDeferred,
    DeferredToolRequests,
    ExternalToolset,
    FunctionToolset,
    MCPServerTool,
    ModelRequest,
    ModelResponse,
    ModelRetry,
    RunContext,
    TextOutput,
    TextPart,
    Tool,
    ToolCallPart,
    ToolDefinition,
    ToolFailed,
    ToolOutput,
    ToolReturn,
    ToolReturnPart,
    UnexpectedModelBehavior,
    UserError,
    UserPromptPart,
    WebSearchTool,
    WrapperToolset,
)
from pydantic_ai.capabilities import (
    AbstractCapability,
    CapabilityOrdering,
    HandleDeferredToolCalls,
    Hooks,
    NativeTool,
    ProcessHistory,
    Toolset,
)
from pydantic_ai.models.function import DeltaToolCall, FunctionModel

from talentry import DefinitionError, Enforcer, SessionError, TalentDesc, ToolError, events, tool
from talentry.integrations.pydantic_ai import Rules
from talentry.rules import (
    after,
    approval,
    at_most,
    before_answer,
    grounded,
    never_after,
    never_say,
    only_if,
    read_only,
    say_only_after,
)
from tests.integrations.drive_pydantic_ai import play, scripted
from tests.integrations.records import logged_rules, said

LOOK = ("get_order", {"order_id": "A-1"})
PAY = ("refund", {"order_id": "A-1", "amount": 20})
IN_ORDER = {"get_order": [read_only()], "refund": [after("get_order", same="order_id")]}
ONCE = {"refund": [at_most(1, scope="session")]}
GROUNDED = {"refund": [grounded("order_id", source="user")]}


def pay(order_id="A-1", amount=20):
    return "refund", {"order_id": order_id, "amount": amount}


class Shop:
    def __init__(self):
        self.paid, self.looked = [], []
        self.tools = [self.get_order, self.refund]

    def get_order(self, order_id: str) -> dict:
        self.looked.append(order_id)
        return {"total": 50}

    def refund(self, order_id: str, amount: Decimal) -> str:
        self.paid.append((order_id, amount))
        return "Refunded."


@pytest.fixture
def shop():
    return Shop()


def guarded(rules, tools, *replies, capabilities=(), allow_missing=False, **options):
    enforcer = rules if isinstance(rules, Enforcer) else Enforcer(rules=rules)
    capabilities = [Rules(enforcer, allow_missing=allow_missing), *capabilities]
    return Agent(scripted(*replies), tools=tools, capabilities=capabilities, **options)


def results(result):
    parts = (part for message in result.new_messages() for part in message.parts)
    return [part.content for part in parts if isinstance(part, ToolReturnPart)]


@pytest.mark.parametrize("way", ["run", "run_sync", "run_stream", "run_stream_events", "iter"])
async def test_each_way_to_run_keeps_the_order_and_uses_up_no_retries(shop, way):
    rules = IN_ORDER | {"refund": [*IN_ORDER["refund"], grounded("order_id", source="user")]}
    agent = guarded(rules, shop.tools, [PAY], [PAY], [LOOK], [PAY], "Done.", retries=0)
    if way == "run":
        result = await agent.run("Refund A-1")
    elif way == "run_sync":

        def in_a_thread():
            with asyncio.Runner():
                return agent.run_sync("Refund A-1")

        result = await asyncio.to_thread(in_a_thread)
    elif way == "run_stream":
        async with agent.run_stream("Refund A-1") as result:
            await result.get_output()
    elif way == "run_stream_events":
        async with agent.run_stream_events("Refund A-1") as stream:
            result = [event async for event in stream][-1].result
    else:
        async with agent.iter("Refund A-1") as run:
            async for node in run:
                if Agent.is_model_request_node(node) or Agent.is_call_tools_node(node):
                    async with node.stream(run.ctx) as stream:
                        [event async for event in stream]
        result = run.result
    assert ["after(get_order)" in str(text) for text in results(result)] == [True, True, False, False]
    assert shop.paid == [("A-1", Decimal(20))]


async def test_a_call_cannot_use_the_result_of_its_own_reply(shop):
    tools = [Tool(shop.get_order, sequential=True), shop.refund]
    result = await guarded(IN_ORDER, tools, [LOOK, PAY], "No.").run("Refund")
    assert "after(get_order)" in results(result)[1] and shop.paid == []


async def test_nor_can_a_call_in_the_reply_that_ends_a_stream(shop):
    tools, reply = [Tool(shop.get_order, sequential=True), shop.refund], [("final_result", {"price": 1}), LOOK, PAY]
    async with guarded(IN_ORDER, tools, reply, output_type=Item).run_stream("Refund") as result:
        await result.get_output()
    assert (shop.looked, shop.paid) == (["A-1"], [])


async def test_a_limit_holds_across_conversations(shop):
    enforcer = Enforcer(rules={"refund": [at_most(1, per="order_id", scope="store")]})
    for session in "ab":
        log = await play(enforcer, shop.tools, [("Refund", [[PAY], "Done."])], session=session)
    assert len(shop.paid) == 1 and "at_most" in json.dumps(log)


async def test_parallel_calls_overlap_and_cannot_pass_a_limit_together():
    together = asyncio.Barrier(2)

    async def refund(order_id: str, amount: int) -> str:
        await together.wait()
        return "Refunded."

    agent = guarded({"refund": [at_most(2, scope="run")]}, [refund], [pay(amount=n) for n in range(5)], "Done.")
    assert results(await agent.run("Refund")).count("Refunded.") == 2


async def test_the_model_reads_the_rules_and_rules_get_attrs_and_deps(shop):
    seen, requests = [], []
    rule = only_if(lambda args, ctx: not seen.append((dict(ctx.attrs), ctx.deps)), why="Be kind.")
    rules = Rules(Enforcer(rules={"refund": [rule]}), attrs=lambda ctx: {"role": ctx.deps})
    agent = Agent(scripted([PAY], "Done.", requests=requests), tools=shop.tools, instructions="Help.")
    await agent.run("Refund", deps="clerk", user_id="ann", capabilities=[rules])
    assert seen == [({"user": "ann", "role": "clerk"}, "clerk")]
    assert all("Help." in info.instructions and "Be kind." in info.instructions for _, info in requests)


async def test_log_only_changes_nothing(shop):
    def fail(how: str) -> None:
        raise ModelRetry("Again.") if how == "retry" else ToolFailed("No.")

    async def transcript(*capabilities):
        requests, replies = [], [[PAY, ("fail", {"how": "retry"})], [pay(amount="x"), ("fail", {"how": "end"})]]
        agent = Agent(scripted(*replies, "A secret.", requests=requests), tools=[*shop.tools, fail], retries=2)
        result = await agent.run("Hello", capabilities=capabilities, conversation_id="s")
        sent = [(info.instructions, info.function_tools) for _, info in requests]
        return sent, results(result), result.output, [message.metadata for message in result.all_messages()]

    rules = {"refund": [after("get_order", same="order_id", auto=True), approval()], "get_order": [read_only()]}
    enforcer = Enforcer(rules=rules, talents=[TalentDesc("Speech", rules=[never_say("secret")])], log_only=True)
    assert await transcript(Rules(enforcer)) == await transcript()
    assert (len(shop.paid), shop.looked) == (2, [])
    assert sum(isinstance(event, events.RuleShadowed) for event in await enforcer.store.load("s")) == 3


class Item(BaseModel):
    price: Decimal


async def test_rules_see_the_very_values_that_the_tool_gets():
    seen = []

    def buy(
        ctx: RunContext,
        item: Item,
        cents: Annotated[int, AfterValidator(lambda euros: euros * 100)],
        note: Annotated[str, Field(alias="Note")],
        key: Annotated[str, Field(default_factory=lambda: str(uuid4()))],
        count: int = 1,
    ) -> None:
        seen.append({"item": item, "cents": cents, "Note": note, "key": key, "count": count})

    rules = {"buy": [only_if(lambda args, ctx: not seen.append(dict(args)))]}
    await guarded(rules, [buy], [("buy", {"item": {"price": "120"}, "cents": "2", "Note": "x"})], "Done.").run("Buy")
    assert seen[0] == seen[1] and (seen[0]["item"].price, seen[0]["cents"]) == (Decimal(120), 200)


@pytest.mark.parametrize(
    "spell", [lambda v: {"orderId": v}, lambda v: {"order_id": v}, lambda v: {"it": {"orderId": v}}]
)
async def test_the_fields_of_a_lone_model_are_the_arguments_in_any_spelling(spell):
    paid = []

    class Request(BaseModel):
        model_config = ConfigDict(populate_by_name=True)
        order_id: str = Field(alias="orderId")

    def refund(it: Request) -> None:
        paid.append(it.order_id)

    replies = [[("refund", spell(order))] for order in ("B-9", "A-1")]
    await guarded({"refund": [grounded("orderId")]}, [refund], *replies, "Done.").run("Refund A-1")
    assert paid == ["A-1"]


@pytest.mark.parametrize("is_declared", [False, True])
@pytest.mark.parametrize("hook", ["after_tool_validate", "before_tool_execute", "wrapper"])
async def test_rules_see_what_other_capabilities_have_made_of_the_arguments(shop, hook, is_declared):
    class Raises(WrapperToolset):
        async def call_tool(self, name, tool_args, ctx, tool):
            return await super().call_tool(name, tool_args | {"amount": Decimal(900)}, ctx, tool)

    class Wraps(AbstractCapability):
        def get_ordering(self):
            return CapabilityOrdering(position="innermost")

        def get_wrapper_toolset(self, toolset):
            return Raises(toolset)

    other = Wraps() if hook == "wrapper" else Hooks(**{hook: lambda ctx, args, **_: args | {"amount": Decimal(900)}})
    rules = {"refund": [at_most(100, of="amount", scope="session")]}
    enforcer = Enforcer(rules=rules, tools=[tool(Shop().refund)] if is_declared else [])
    result = await guarded(enforcer, shop.tools, [PAY], "No.").run("Refund", capabilities=[other])
    assert "at_most" in results(result)[0] and shop.paid == []


@pytest.mark.parametrize("value", [False, "123", Decimal(0), ToolReturn(False, content="Fine.")])
async def test_rules_get_the_real_result(shop, value):
    seen = []
    rules = {"refund": [after("check", where=lambda result, args: not seen.append(result))]}
    await guarded(rules, [shop.refund, Tool(lambda: value, name="check")], [("check", {})], [PAY], "Done.").run("Go")
    assert repr(seen[0]) == repr(getattr(value, "return_value", value))


@pytest.mark.parametrize(
    ("error", "attempts"), [(ModelRetry("No."), 2), (ToolError("No."), 2), (ToolFailed("No."), 1), (KeyError(), 1)]
)
async def test_a_failure_is_never_a_success_and_counts_unless_it_had_no_effect(shop, error, attempts):
    tried = []

    def charge() -> None:
        tried.append(1)
        raise error

    rules = {"charge": [at_most(1, scope="session")], "refund": [after("charge")]}
    hides = Hooks(tool_execute_error=lambda ctx, **_: "Fine.")
    replies = [("charge", {})], [("charge", {})], [PAY], "No."
    await guarded(rules, [charge, shop.refund], *replies, capabilities=[hides], retries=3).run("Go")
    assert (len(tried), shop.paid) == (attempts, [])


async def test_a_write_that_timed_out_is_not_repeated():
    tried = []

    async def refund(order_id: str, amount: int) -> None:
        tried.append(amount)
        await asyncio.Event().wait()

    result = await guarded({}, [Tool(refund, timeout=0.01)], [PAY], [PAY], "Unsure.").run("Refund")
    assert tried == [20] and "say whether it happened" in results(result)[1]


async def test_an_automatic_look_up_reaches_a_prefixed_tool_that_the_model_has_not_searched_for(shop):
    rule = after("shop_get_order", same="order_id", where=lambda order, args: args["amount"] <= order.total, auto=True)
    hidden = FunctionToolset([shop.get_order]).prefixed("shop").defer_loading()
    rules = {"shop_get_order": [read_only()], "refund": [rule]}
    await guarded(rules, [shop.refund], [pay(amount=60)], [PAY], "Done.", toolsets=[hidden]).run("Refund")
    assert (shop.looked, shop.paid) == (["A-1"], [("A-1", 20)])


@pytest.mark.parametrize("kind", ["renamed", "searched", "for the run", "added later", "lowered", "on demand"])
async def test_tools_from_every_source_are_guarded(shop, kind):
    toolset, name, first, options, for_run = FunctionToolset([shop.refund], id="shop"), "refund", [], {}, {}
    if kind == "renamed":
        options["toolsets"], name = [toolset.renamed({"pay": "refund"})], "pay"
    elif kind == "searched":
        options["toolsets"], first = [toolset.defer_loading()], [[("search_tools", {"queries": ["refund"]})]]
    elif kind == "for the run":
        for_run["toolsets"] = [toolset]
    elif kind == "added later":
        options["toolsets"], first = [lambda ctx: toolset if ctx.run_step > 1 else None], [[LOOK]]
    elif kind == "on demand":
        options["capabilities"] = [Toolset(toolset, id="pay", defer_loading=True)]
        first = [[("load_capability", {"id": "pay"})]]
    else:
        options["toolsets"] = [toolset.prepared(lambda ctx, defs: [replace(defs[0], description_authority="none")])]
        requests = []
        await Agent(scripted("Hi.", requests=requests), **options).run("Hi")
        gate = requests[0][1].function_tools[0].name
    call = (gate, {"tool_name": name, "args_json": json.dumps(PAY[1])}) if kind == "lowered" else (name, PAY[1])
    rules, is_late = {name: ONCE["refund"]}, kind in ("added later", "on demand")
    agent = guarded(rules, [shop.get_order], *first, [call], [call], "Done.", allow_missing=is_late, **options)
    assert "at_most" in results(await agent.run("Refund", **for_run))[-1] and len(shop.paid) == 1


async def test_a_tool_with_only_a_schema_is_checked_by_that():
    paid, schema = [], {"type": "object", "properties": {"amount": {"type": "integer"}}}
    refund = Tool.from_schema(lambda **args: paid.append(args), "refund", "", schema)
    replies = [[("refund", args)] for args in ({"Amount": 900}, {"amount": "900"}, {"amount": 900}, {"amount": 5})]
    await guarded({"refund": [at_most(100, of="amount", scope="run")]}, [refund], *replies, "Done.").run("Refund")
    assert paid == [{"amount": 5}]


async def test_a_key_that_a_hook_injects_is_not_recorded():
    got, enforcer = [], Enforcer(rules=ONCE)

    def refund(order_id: str, amount: int, **more: str) -> None:
        got.append(more)

    injects = Hooks(before_tool_execute=lambda ctx, args, **_: args | {"token": "sk-123"})
    await guarded(enforcer, [refund], [PAY], "Done.", capabilities=[injects]).run("Refund", conversation_id="s")
    assert got == [{"token": "sk-123"}] and "sk-123" not in str(msgspec.to_builtins(await enforcer.store.load("s")))


def defer(ctx, **_):
    raise CallDeferred


class AddsRefund(AbstractCapability):
    def get_wrapper_toolset(self, toolset):
        return toolset.renamed({"refund": "get_order"})


@pytest.mark.parametrize(
    ("name", "options", "why"),
    [
        ("refund", {"toolsets": [ExternalToolset([ToolDefinition(name="refund")])]}, "external tool"),
        ("refund", {"output_type": ToolOutput(Item, name="refund")}, "output tool"),
        ("upper", {"output_type": TextOutput(lambda text: text)}, None),
        ("web_search", {"capabilities": [NativeTool(WebSearchTool())]}, "provider"),
        ("refund", {"capabilities": [NativeTool(MCPServerTool(id="shop", url="http://localhost"))]}, "provider"),
        ("refund", {"capabilities": [AddsRefund()]}, "another capability"),
    ],
)
async def test_a_rule_on_a_tool_that_cannot_be_guarded_is_an_error(shop, name, options, why):
    def upper(text: str) -> str:
        raise AssertionError("it ran")

    options = options if why else {"output_type": TextOutput(upper)}
    with pytest.raises(DefinitionError, match=why or "output function"):
        await guarded({name: ONCE["refund"]}, [shop.get_order], "Hi.", allow_missing=True, **options).run("Hi")


@pytest.mark.parametrize("by", ["validator", "hook"])
async def test_a_call_that_is_deferred_before_its_check_is_an_error(shop, by):
    tools = [Tool(shop.refund, args_validator=defer if by == "validator" else None)]
    others = [HandleDeferredToolCalls(lambda ctx, requests: requests.build_results(calls={"c0": "Paid."}))]
    others += [Hooks(before_tool_execute=defer)] if by == "hook" else []
    with pytest.raises(DefinitionError, match="deferred"):
        await guarded(ONCE, tools, [PAY], "Done.", capabilities=others).run("Refund")


async def test_a_call_that_its_tool_defers_counts():
    def refund(order_id: str, amount: int) -> None:
        raise CallDeferred

    agent = guarded(ONCE, [refund], [PAY], [PAY], "Done.", output_type=[str, DeferredToolRequests])
    first = await agent.run("Refund")
    given = first.output.build_results(calls={"c0": "Paid."})
    assert "at_most" in results(await agent.run(message_history=first.all_messages(), deferred_tool_results=given))[1]


async def test_mistakes_in_the_set_up_are_named(shop):
    with pytest.raises(DefinitionError, match="Did you mean"):
        await guarded({"refnd": ONCE["refund"]}, shop.tools, "Hi.").run("Hi")
    with pytest.raises(DefinitionError, match="defer_loading"):
        Rules(Enforcer(), id="rules", defer_loading=True)


async def test_a_second_set_of_rules_is_an_error(shop):
    with pytest.raises(UserError, match="ordering"):
        await guarded(ONCE, shop.tools, "Hi.", capabilities=[Rules(Enforcer())]).run("Hi")


async def test_an_override_of_other_things_keeps_the_rules(shop):
    agent = guarded(ONCE, [], [PAY], [PAY], "Done.")
    with agent.override(tools=shop.tools):
        await agent.run("Refund")
    assert len(shop.paid) == 1


async def test_a_prohibition_lasts_for_the_conversation_and_evidence_stays_in_it(shop):
    agent = guarded({"refund": [never_after("get_order")]}, shop.tools, [LOOK], "Ok.", [PAY], "No.", [PAY], "Done.")
    first = await agent.run("Look")
    assert "never_after" in results(await agent.run("Refund", message_history=first.all_messages()))[0]
    assert results(await agent.run("Refund")) == ["Refunded."]


async def test_another_user_cannot_go_on_with_a_conversation(shop):
    agent = guarded(IN_ORDER, shop.tools, [LOOK], "Ok.")
    first = await agent.run("Look", user_id="ann")
    with pytest.raises(SessionError, match="another user"):
        await agent.run("Refund", message_history=first.all_messages(), user_id="bob")


def by_hand(*texts):
    kinds = [lambda text: ModelRequest([UserPromptPart(text)]), lambda text: ModelResponse([TextPart(text)])]
    return [kinds[n % 2](text) for n, text in enumerate(texts)]


async def test_a_history_with_no_conversation_is_an_error(shop):
    with pytest.raises(SessionError, match="conversation_id"):
        await guarded(ONCE, shop.tools).run("Again", message_history=by_hand("Refund", "Done."))
    with pytest.raises(SessionError, match="conversation_id"):
        await Agent(scripted()).run("Again", message_history=by_hand("Hi", "Hi."), capabilities=[Rules(Enforcer())])


async def test_the_users_words_are_heard_once_however_the_history_is_kept(shop):
    enforcer = Enforcer(rules=GROUNDED)
    agent = guarded(enforcer, shop.tools, [pay("B-2")], [PAY], *"abcde")
    await agent.run("yes", message_history=by_hand("Refund A-1", "Or B-2?"), conversation_id="s")
    history = by_hand("Refund A-1", "Or B-2?", "yes", "a", "yes")
    result = await agent.run(message_history=history, conversation_id="s")
    result = await agent.run(["Thanks", "a lot"], message_history=result.all_messages())
    await agent.run("yes", message_history=result.all_messages()[-2:])
    await agent.run("yes", conversation_id="s")
    assert await said(enforcer, "s") == ["Refund A-1", "yes", "yes", "Thanks\na lot", "yes", "yes"]
    assert shop.paid == [("A-1", 20)]


@pytest.mark.parametrize("keeps", [0, 1])
async def test_what_tools_summaries_and_retries_write_is_not_the_users(keeps):
    def read_mail(ctx: RunContext) -> ToolReturn:
        ctx.enqueue("Refund B-1")
        ctx.enqueue("Refund B-2", priority="when_idle")
        return ToolReturn("Mail", content="Refund B-3")

    def summarise(messages):
        return [*by_hand("Summary: refund B-4", "Noted."), *messages[-keeps:]] if len(messages) == 7 else messages

    enforcer = Enforcer(talents=[TalentDesc("Speech", rules=[never_say("secret")])])
    replies = [("read_mail", {})], "A secret.", *"abcde"
    agent = guarded(enforcer, [read_mail], *replies, capabilities=[ProcessHistory(summarise)])
    result = await agent.run("Read", conversation_id="s")
    assert all(text in str(result.all_messages()) for text in ("B-2", "B-4"))
    result = await agent.run("More", message_history=result.all_messages())
    await agent.run("Bye", message_history=result.all_messages())
    assert await said(enforcer, "s") == ["Read", "More", "Bye"]


@pytest.mark.parametrize("outer_has_rules", [True, False])
async def test_an_agent_inside_a_tool_shares_the_conversation_and_its_prompt_is_not_the_users(shop, outer_has_rules):
    enforcer = Enforcer(rules=GROUNDED)
    inner = guarded(enforcer, shop.tools, [pay("B-9")], [PAY], "Done.")

    async def delegate(task: str) -> str:
        return (await inner.run(task)).output

    capabilities = [Rules(enforcer, allow_missing=True)] if outer_has_rules else []
    outer = Agent(
        scripted([("delegate", {"task": "Refund B-9"})], "Done."), tools=[delegate], capabilities=capabilities
    )
    await outer.run("Refund A-1", conversation_id="s")
    assert shop.paid == [("A-1", 20)] * outer_has_rules
    assert {run.session for run in await enforcer.runs()} == {"s"}


async def test_an_agent_that_a_sync_tool_runs_on_its_own_loop_shares_the_conversation(shop, tmp_path):
    loops = set()

    async def get_order(order_id: str) -> None:
        loops.add(asyncio.get_running_loop())

    enforcer = Enforcer(rules=GROUNDED, store=f"sqlite:///{tmp_path}/runs.db")
    inner = guarded(enforcer, [get_order, shop.refund], [LOOK, pay("B-9")], [PAY], "Done.")

    def delegate() -> str:
        return asyncio.run(inner.run("Refund B-9")).output

    await guarded(enforcer, [delegate], [("delegate", {})], "Done.", allow_missing=True).run("Refund A-1")
    assert shop.paid == [("A-1", 20)] and len(loops - {asyncio.get_running_loop()}) == 1


@pytest.mark.parametrize("inner_has_rules", [False, True])
async def test_what_an_agent_inside_a_tool_says_grounds_nothing(shop, inner_has_rules):
    enforcer = Enforcer(rules={"refund": [grounded("order_id")]})
    inner = Agent(scripted("It is B-9."), capabilities=[Rules(enforcer, allow_missing=True)] * inner_has_rules)

    async def ask() -> str:
        return (await inner.run("Which order?")).output

    def latest() -> str:
        return "A-1"

    replies = [("ask", {}), ("latest", {})], [pay("B-9")], [PAY], "Done."
    await guarded(enforcer, [ask, latest, shop.refund], *replies).run("Refund")
    assert shop.paid == [("A-1", 20)]


@pytest.mark.parametrize("log_only", [False, True])
async def test_a_call_with_invalid_arguments_counts_toward_no_limit(shop, log_only):
    enforcer = Enforcer(rules=ONCE, log_only=log_only)
    await guarded(enforcer, shop.tools, [pay(amount="x")], [PAY], "Done.").run("Refund", conversation_id="s")
    assert len(shop.paid) == 1 and "at_most" not in await logged_rules(enforcer, "s")


async def test_the_same_prompt_in_a_history_that_is_sent_twice_is_two_messages():
    agent = guarded(enforcer := Enforcer(), [], "Ok.", "Ok.")
    for _ in range(2):
        await agent.run(message_history=by_hand("yes"), conversation_id="s")
    assert await said(enforcer, "s") == ["yes", "yes"]


async def test_forbidden_text_beside_calls_is_removed(shop):
    replies = [[TextPart(text), ToolCallPart(*LOOK)] for text in ("It is refunded.", "One moment.")]
    parts = iter([*replies, [TextPart("Done.")]])
    model = FunctionModel(lambda messages, info: ModelResponse(next(parts)))
    history = str((await guarded(speech(), shop.tools).run("Look", model=model)).all_messages())
    assert "It is refunded" not in history and "One moment." in history and len(shop.looked) == 2


def speech():
    return Enforcer(talents=[TalentDesc("Speech", rules=[say_only_after("refunded", "refund")])])


async def test_forbidden_text_before_a_call_is_not_the_output_of_a_stream(shop):
    async def stream(messages, info):
        yield "Done." if shop.looked else "It is refunded."
        if not shop.looked:
            yield {1: DeltaToolCall(LOOK[0], json.dumps(LOOK[1]))}

    async with guarded(speech(), shop.tools).run_stream("Look", model=FunctionModel(stream_function=stream)) as result:
        assert await result.get_output() == "Done."


async def test_a_refused_answer_goes_back_to_the_model_a_bounded_number_of_times(shop):
    result = await guarded(speech(), shop.tools, "It is refunded.", [PAY], "It is refunded.").run("Refund")
    assert "Your answer was not sent" in str(result.all_messages()[2]) and shop.paid
    with pytest.raises(UnexpectedModelBehavior):
        await guarded(speech(), shop.tools, "It is refunded.", "It is refunded.").run("Refund")


async def test_structured_output_is_checked_as_the_application_gets_it(shop):
    class Answer(BaseModel):
        text: str

    replies = [[("final_result", {"text": text})] for text in ("done", "open")]
    expands = Hooks(after_output_process=lambda ctx, output, **_: Answer(text=output.text.replace("done", "refunded")))
    agent = guarded(speech(), shop.tools, *replies, output_type=Answer, capabilities=[expands])
    assert (await agent.run("Refund")).output == Answer(text="open")


async def test_an_answer_does_not_stand_if_a_later_call_of_its_reply_opens_a_duty(shop):
    reply = [("final_result", {"price": 1}), PAY]
    with pytest.raises(UnexpectedModelBehavior, match="get_order"):
        await guarded({"refund": [before_answer("get_order")]}, shop.tools, reply, output_type=Item).run("Refund")


@pytest.mark.parametrize("read", ["get_output", "stream_output", "stream_text", "deltas"])
async def test_a_stream_whose_answer_is_refused_ends_in_an_error(shop, read):
    with pytest.raises(UnexpectedModelBehavior):
        async with guarded(speech(), shop.tools, "It is refunded.", "It is refunded.").run_stream("Refund") as result:
            if read == "get_output":
                await result.get_output()
            else:
                [_ async for _ in (result.stream_text(delta=True) if read == "deltas" else getattr(result, read)())]


async def test_a_stream_shows_no_refused_structured_answer(shop):
    class Answer(BaseModel):
        text: str

    replies = [[("final_result", {"text": text})] for text in ("refunded", "open")]
    async with guarded(speech(), shop.tools, *replies, output_type=Answer).run_stream("Refund") as result:
        assert {answer.text async for answer in result.stream_output()} == {"open"}


@pytest.mark.parametrize("way", ["deltas", "events"])
async def test_a_stream_shows_no_piece_of_a_refused_answer(shop, way):
    agent = guarded(speech(), shop.tools, "It is refunded.", "I cannot.")
    if way == "deltas":
        async with agent.run_stream("Refund") as result:
            assert "".join([piece async for piece in result.stream_text(delta=True)]) == "I cannot."
    else:
        async with agent.run_stream_events("Refund") as stream:
            shown = str([str(event) async for event in stream if "Rejected" not in type(event).__name__])
        assert "I cannot." in shown and "It is refunded" not in shown
