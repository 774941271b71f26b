"""Rules in LangChain agents and LangGraph graphs."""

import asyncio
import contextlib
import os
import sqlite3
import subprocess
import sys
import threading
from dataclasses import dataclass
from decimal import Decimal
from typing import Annotated

import pytest

pytest.importorskip("langchain")

from langchain.agents import create_agent
from langchain.agents.middleware import (
    AgentMiddleware,
    HumanInTheLoopMiddleware,
    SummarizationMiddleware,
    ToolRetryMiddleware,
    before_model,
    wrap_model_call,
    wrap_tool_call,
)
from langchain.agents.structured_output import ToolStrategy
from langchain.tools import InjectedState, ToolRuntime
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langchain_core.tools import BaseTool, StructuredTool, Tool, ToolException, tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import tools_condition
from langgraph.types import Command, interrupt
from pydantic import BaseModel, Field, field_validator

from talentry import Approver, DefinitionError, Enforcer, SessionError, TalentDesc, ToolError, events
from talentry.enforcement.external_nesting import enclosing_call
from talentry.integrations.common import Request
from talentry.integrations.langchain import AnswerRefused, Rules
from talentry.rules import (
    after,
    approval,
    at_most,
    before_answer,
    confirmed,
    grounded,
    never_after,
    never_say,
    only_if,
    read_only,
    say_only_after,
)
from tests.integrations.drive_langchain import as_reply, fake_model, play
from tests.integrations.records import logged_rules, said
from tests.support import ROOT

LOOK, PAY = ("get_order", {"order_id": "A-1"}), ("refund", {"order_id": "A-1", "amount": "120"})
PAY_OTHER = ("refund", {"order_id": "B-2", "amount": 7})
YES, NO = {"type": "approve"}, {"type": "reject", "message": "Too much."}
TWO_APPROVALS = {"refund": [approval(why="Sales."), approval(why="Finance.")]}


@pytest.fixture(autouse=True)
def no_tracing(monkeypatch):
    for name in ("LANGSMITH_TRACING", "LANGSMITH_TRACING_V2", "LANGCHAIN_TRACING_V2"):
        monkeypatch.setenv(name, "false")


class App:
    """A shop's agent. It is made anew for each step, as in a web server."""

    def __init__(self, is_async, kind="agent"):
        self.is_async, self.kind, self.paid, self.saver, self.middleware = is_async, kind, [], InMemorySaver(), []

        @tool
        def get_order(order_id: str) -> dict:
            """Look an order up."""
            return {"total": Decimal(250)}

        @tool
        def refund(order_id: str, amount: Decimal, currency: str = "EUR") -> str:
            """Pay money back."""
            self.paid.append(amount)
            return "Refunded."

        self.tools, self.refund = [get_order, refund], refund

    def rule(self, rules=None, *speech, attrs=None, **options):
        talents = [TalentDesc("Speech", rules=list(speech))] if speech else []
        self.enforcer, self.attrs = Enforcer(rules=rules, talents=talents, **options), attrs

    def graph(self, replies, **options):
        self.model, rules = fake_model(*replies), Rules(self.enforcer, attrs=self.attrs)
        saver = None if self.kind == "subgraph" else self.saver
        if self.kind == "graph":
            graph = StateGraph(MessagesState).add_node("model", rules.model_node(self.model))
            graph.add_node("tools", rules.tool_node(self.tools)).add_conditional_edges("model", tools_condition)
            return graph.add_edge(START, "model").add_edge("tools", "model").compile(saver)
        agent = create_agent(
            self.model, self.tools, middleware=[*self.middleware, rules], checkpointer=saver, **options
        )
        if self.kind == "subgraph":
            return StateGraph(MessagesState).add_node("agent", agent).add_edge(START, "agent").compile(self.saver)
        return agent

    async def send(self, given, *replies, thread="t", run=None, **options):
        graph, config = self.graph(replies, **options), {"configurable": {"thread_id": thread} if thread else {}}
        given = (
            {"messages": [("user", given)] if isinstance(given, str) else given}
            if isinstance(given, str | list)
            else given
        )
        if self.is_async:
            return await graph.ainvoke(given, config, **run or {})
        return await asyncio.to_thread(graph.invoke, given, config, **run or {})

    async def approve_in_studio(self, result):
        ours = requests(result)[0]["talentry"]
        await self.enforcer.decide(ours["run_id"], approve=[ours["id"]], by="lead")

    async def heard(self, thread="t"):
        return await said(self.enforcer, thread)


@pytest.fixture(params=["sync", "async"])
def app(request):
    return App(request.param == "async")


@pytest.fixture(params=["agent", "graph", "subgraph"])
def any_app(app, request):
    app.kind = request.param
    return app


def results(result):
    return [message.text for message in result["messages"] if isinstance(message, ToolMessage)]


def requests(result):
    return [action for pause in result.get("__interrupt__", ()) for action in pause.value["action_requests"]]


def resume(*decisions):
    return Command(resume={"decisions": list(decisions)})


# Calls


async def test_order_with_typed_values_and_no_use_of_a_siblings_result(any_app):
    def fits(order, args):
        return type(order["total"]) is type(args["amount"]) is Decimal and args["currency"] == "EUR"

    any_app.rule({"refund": [after("get_order", same="order_id", where=fits)]})
    result = await any_app.send("Refund A-1", [PAY], [LOOK, PAY], [PAY], "Done.")
    assert ["Refused" in text for text in results(result)] == [True, False, True, False]
    assert any_app.paid == [120] and "get_order" in any_app.model.prompts[0][0].text


async def test_a_limit_holds_across_threads_and_parallel_calls(any_app):
    any_app.rule({"refund": [at_most(2, scope="store")]})
    await any_app.send("Go", [("refund", {"order_id": "A", "amount": n}) for n in range(5)], "Done.")
    result = await any_app.send("Go", [PAY], "Done.", thread="other")
    assert len(any_app.paid) == 2 and "Refused" in results(result)[0]


@pytest.mark.parametrize("kind", ["agent", "graph"])
async def test_parallel_calls_run_together_outside_any_loop(app, kind):
    together = threading.Barrier(3, timeout=30)

    @tool
    def meet(n: int) -> bool:
        """Wait for the others."""
        together.wait()
        return asyncio.run(asyncio.sleep(0, enclosing_call() is not None))

    app.kind, app.tools = kind, [meet]
    app.rule({"meet": [at_most(3, scope="session")]})
    assert results(await app.send("Go", [("meet", {"n": n}) for n in range(3)], "Done.")) == ["true"] * 3


async def test_an_automatic_look_up(any_app):
    look_up = after("get_order", same="order_id", where=lambda order, args: args["amount"] < order["total"], auto=True)
    any_app.rule({"get_order": [read_only()], "refund": [look_up]})
    result = await any_app.send("Go", [PAY], [("refund", {"order_id": "A-1", "amount": 999})], "Done.")
    assert any_app.paid == [120] and len(results(result)) == 2


async def test_rules_see_validators_context_and_attrs_but_no_injected_arguments(app):
    class Payee(BaseModel):
        iban: str

    class Transfer(BaseModel):
        payee: Payee
        code: str
        state: Annotated[dict, InjectedState]

        @field_validator("code")
        @classmethod
        def in_capitals(cls, code):
            return code.upper()

    @dataclass
    class Context:
        user: str

    @tool(args_schema=Transfer)
    def transfer(payee, code, state, runtime: ToolRuntime):
        """Send money."""
        return f"{code} {len(state['messages'])} {runtime.context.user}"

    seen, app.tools = [], [transfer]
    rule = only_if(lambda args, ctx: not seen.append((dict(args), ctx.deps, dict(ctx.attrs))), why="Anything.")
    app.rule({"transfer": [rule]}, attrs=lambda runtime: {"user": runtime.context.user})
    call = ("transfer", {"payee": {"iban": "X"}, "code": "ab"})
    assert results(await app.send("Go", [call], "Done.", run={"context": Context("ann")})) == ["AB 2 ann"]
    assert seen == [({"payee": Payee(iban="X"), "code": "AB"}, Context("ann"), {"user": "ann"})]


@pytest.mark.parametrize("name", ["to", "recipient"])
async def test_an_alias_hides_no_argument_from_the_rules(app, name):
    class Mail(BaseModel, populate_by_name=True):
        recipient: str = Field("me", alias="to")

    sent = []
    app.tools = [
        StructuredTool.from_function(lambda recipient: sent.append(recipient), None, "mail", "Send.", args_schema=Mail)
    ]
    (shown,) = app.tools[0].args
    app.rule({"mail": [grounded(shown)]})
    await app.send("Mail ann", [("mail", {name: "bob"})], [("mail", {shown: "ann"})], "Done.")
    assert sent == ["ann"]


def command(runtime, text):
    return Command(update={"messages": [ToolMessage(text, tool_call_id=runtime.tool_call_id)]})


@pytest.mark.parametrize(
    "make, options, value",
    [
        (lambda runtime: False, {}, False),
        (lambda runtime: "123", {}, "123"),
        (lambda runtime: ("seen", "unseen"), {"response_format": "content_and_artifact"}, "seen"),
        (lambda runtime: command(runtime, "False"), {}, False),
        (lambda runtime: [command(runtime, '{"a": 1}')], {}, {"a": 1}),
        (
            lambda runtime: ("false", {"structured_content": {"result": False}}),
            {"response_format": "content_and_artifact", "metadata": {"mcp": {}}},
            False,
        ),
    ],
)
async def test_rules_get_the_real_result(app, make, options, value):
    def check(runtime: ToolRuntime):
        """Check."""
        return make(runtime)

    seen = []
    app.tools.append(StructuredTool.from_function(check, **options))
    app.rule({"refund": [after("check", where=lambda result, args: not seen.append(result))]})
    await app.send("Go", [("check", {})], [PAY], "Done.")
    assert seen[0] == value and isinstance(seen[0], type(value))


async def test_tools_that_are_classes_or_take_one_string(app):
    class Counter(BaseTool):
        name: str = "count"
        description: str = "Count."
        total: int = 0

        def _run(self, step: int) -> int:
            self.total += step
            return self.total

    app.tools = [counter := Counter(), Tool("shout", str.upper, "Shout.")]
    app.rule(
        {
            "count": [at_most(5, of="step", scope="session")],
            "shout": [after("count", where=lambda total, args: total == 4)],
        }
    )
    result = await app.send("Go", [("count", {"step": 4})], [("count", {"step": 3}), ("shout", {"__arg1": "a"})], "Ok")
    assert counter.total == 4 and results(result)[2] == "A"


@pytest.mark.parametrize(
    "error, options, has_no_effect",
    [
        (ToolException("No."), {"handle_tool_error": True}, True),
        (ToolError("No."), {}, True),
        (ToolException("No."), {"handle_tool_error": True, "metadata": {"mcp": {}}}, False),
        (TimeoutError(), {}, False),
        (None, {}, False),
    ],
)
async def test_a_failure_is_no_success_and_only_some_have_no_effect(app, error, options, has_no_effect):
    def verify(n: int, runtime: ToolRuntime):
        """Fail."""
        tried.append(n)
        if error:
            raise error
        return ToolMessage("Broken.", tool_call_id=runtime.tool_call_id, status="error")

    tried, app.middleware = [], [ToolRetryMiddleware(max_retries=0)]
    app.tools.append(StructuredTool.from_function(verify, **options))
    app.rule({"verify": [at_most(1, scope="session")], "refund": [after("verify")]})
    await app.send("Go", [("verify", {"n": 1})], [PAY], [("verify", {"n": 2})], "Done.")
    assert app.paid == [] and tried == ([1, 2] if has_no_effect else [1])


@pytest.mark.parametrize(
    "marks, error, times",
    [([], TimeoutError(), 1), ([read_only()], TimeoutError(), 3), ([], ToolException("Busy."), 3)],
)
async def test_retries_repeat_only_what_has_had_no_effect(app, marks, error, times):
    @tool
    def flaky() -> str:
        """Fail."""
        tried.append(1)
        raise error

    tried, app.tools, app.middleware = [], [flaky], [ToolRetryMiddleware(initial_delay=0, jitter=False)]
    app.rule({"flaky": [at_most(9, scope="session"), *marks]})
    await app.send("Go", [("flaky", {})], "Done.")
    assert len(tried) == times


async def test_rules_see_what_other_middleware_has_changed_or_added(app):
    class Adds(AgentMiddleware):
        def wrap_tool_call(self, request, handler):
            call = {**request.tool_call, "args": {"order_id": "A-1", "amount": 999}}
            return handler(request.override(tool=app.refund, tool_call=call))

        async def awrap_tool_call(self, request, handler):
            return await self.wrap_tool_call(request, handler)

    app.tools, app.middleware = [], [Adds()]
    app.rule({"refund": [at_most(500, of="amount", scope="session")]})
    assert "Refused" in results(await app.send("Go", [PAY], "Done."))[0] and app.paid == []


@pytest.mark.parametrize("error", [ValueError, KeyError])
async def test_a_tool_node_handles_only_the_errors_that_it_lists(app, error):
    @tool
    def fail() -> str:
        """Fail."""
        raise error("Closed.")

    node = Rules(Enforcer(log_only=True)).tool_node([fail], handle_tool_errors=(ValueError,))
    app.graph = lambda replies: StateGraph(MessagesState).add_node(node).add_edge(START, "tools").compile()
    with pytest.raises(KeyError) if error is KeyError else contextlib.nullcontext():
        assert "Closed." in results(await app.send([as_reply([("fail", {})])]))[0]


def test_what_cannot_be_guarded_is_an_error():
    def run(rules, tools=(), before=(), behind=()):
        middleware = [*before, Rules(Enforcer(rules=rules)), *behind]
        agent = create_agent(fake_model([PAY], "Done."), [*shop.tools, *tools], middleware=middleware)
        return agent.invoke({"messages": "Go"})

    shop = App(False)
    with pytest.raises(DefinitionError, match="last"):
        run(
            {"refund": [at_most(1, scope="session")]},
            behind=[wrap_tool_call(lambda request, handler: handler(request))],
        )
    with pytest.raises(DefinitionError, match=r"web_search, .* given as a dict"):
        run({"web_search": [at_most(1, scope="session")]}, [{"type": "web_search_20250305", "name": "web_search"}])
    with pytest.raises(DefinitionError, match="refnud"):
        run({"refnud": [at_most(1, scope="session")]})
    assert shop.paid == []
    hides = wrap_model_call(lambda request, handler: handler(request.override(tools=[])))
    assert results(run({"refund": [at_most(1, scope="session")]}, before=[hides])) == ["Refunded."]


@pytest.mark.parametrize(
    "policy",
    [
        {"talents": [TalentDesc("Speech", rules=[never_say("secret")])]},
        {"talents": [TalentDesc("Duty", rules=[before_answer("get_order")])]},
        {"rules": {"refund": [before_answer("get_order")]}},
    ],
)
def test_rules_on_answers_need_a_model_node(policy, caplog):
    rules, tools = Rules(Enforcer(**policy)), App(False).tools
    with pytest.raises(DefinitionError, match="model_node"):
        rules.tool_node(tools)
    rules.model_node(fake_model())
    assert rules.tool_node(tools) and not caplog.text
    assert Rules(Enforcer(**policy, log_only=True)).tool_node(tools) and "model_node" in caplog.text


@pytest.mark.parametrize("log_only", [False, True])
async def test_a_call_with_invalid_arguments_counts_toward_no_limit(any_app, log_only):
    any_app.rule({"refund": [at_most(1, scope="session")]}, log_only=log_only)
    await any_app.send("Go", [("refund", {"order_id": "A-1", "amount": "x"})], [PAY], "Done.")
    assert any_app.paid == [120] and "at_most" not in await logged_rules(any_app.enforcer, "t")


@pytest.mark.parametrize("is_async", [False, True])
async def test_attrs_come_from_a_sync_or_an_async_function(app, is_async):
    async def look_up(runtime):
        return {"user": "ann"}

    def read(runtime):
        threads.add(threading.current_thread().name)
        return {"user": "ann"}

    threads = set()
    app.rule({"refund": [only_if(lambda args, ctx: ctx.attrs["user"] == "ann")]}, attrs=look_up if is_async else read)
    await app.send("Go", [PAY], "Done.")
    assert app.paid == [120] and "talentry-rules" not in threads


async def test_streams_are_guarded():
    shop = App(True)
    shop.rule({"refund": [after("get_order")]}, never_say("secret"))
    given, replies = {"messages": "Go"}, [[PAY], "A secret.", "Sorry."]
    updates = [update async for update in shop.graph(replies).astream(given, {"configurable": {"thread_id": "a"}})]
    updates += shop.graph(replies).stream(given, {"configurable": {"thread_id": "b"}})
    assert shop.paid == [] and str(updates).count("Sorry.") == 2 and "A secret" not in str(updates)


@pytest.mark.parametrize("is_async", [True, False])
@pytest.mark.parametrize("is_own_graph", [True, False])
async def test_no_token_of_a_refused_answer_is_streamed(is_async, is_own_graph):
    rules = Rules(Enforcer(talents=[TalentDesc("Speech", rules=[never_say("secret")])]))
    model = fake_model("A secret.", "Sorry about that.").model_copy(update={"disable_streaming": False})
    if is_own_graph:
        graph = StateGraph(MessagesState).add_node("model", rules.model_node(model)).add_edge(START, "model").compile()
    else:
        graph = create_agent(model, [], middleware=[rules])
    given = {"input": {"messages": "Go"}, "config": {"configurable": {"thread_id": "a"}}, "stream_mode": "messages"}
    shown = [each async for each in graph.astream(**given)] if is_async else graph.stream(**given)
    assert "".join(message.text for message, _ in shown) == "Sorry about that."


async def test_log_only_changes_nothing(app):
    def shown(messages):
        return [(m.type, m.content, getattr(m, "status", ""), getattr(m, "artifact", None)) for m in messages]

    replies = [[PAY], [("refund", {"amount": "x"})], [("nothing", {})], [PAY], "A secret."]
    plain = create_agent(model := fake_model(*replies), app.tools, system_prompt="Help.").invoke({"messages": "Go"})
    app.rule(
        {"refund": [after("get_order"), at_most(1, scope="session"), approval()]}, never_say("secret"), log_only=True
    )
    result = await app.send("Go", *replies, system_prompt="Help.")
    assert result.keys() == plain.keys() and shown(result["messages"]) == shown(plain["messages"])
    assert list(map(shown, app.model.prompts)) == list(map(shown, model.prompts)) and app.paid == [120] * 4
    logged = {e.rule for e in await app.enforcer.store.load("t") if isinstance(e, events.RuleShadowed)}
    assert "after(get_order)" in logged and any("never_say" in rule for rule in logged)


# The conversation


async def test_the_users_words_ground_a_call_and_are_heard_once(any_app):
    any_app.rule({"refund": [grounded("order_id")]})
    await any_app.send([("user", "It is A-1"), ("ai", "Or B-2?"), ("user", "No")], [PAY_OTHER], "Sure?")
    await any_app.send("No", [PAY], "Done.")
    assert any_app.paid == [120] and await any_app.heard() == ["It is A-1", "No", "No"]


async def test_a_history_that_the_application_keeps_is_heard_once(any_app):
    any_app.saver, history = None, []
    any_app.rule({"refund": [never_after("get_order")]})
    for text, replies in [("Yes", [[LOOK], "Ok"]), ("Yes", ["Ok"]), ("Pay", [[PAY], "Ok"])]:
        await any_app.send([*history, ("user", text)], *replies)
        history += [("user", text), ("ai", "Ok")]
    await any_app.send("Yes", "Ok")
    assert any_app.paid == [] and await any_app.heard() == ["Yes", "Yes", "Pay", "Yes"]


@pytest.mark.parametrize("history", [[], [("ai", "Sure?")]])
async def test_the_same_words_sent_twice_are_two_messages(any_app, history):
    any_app.saver = None
    any_app.rule({"refund": [at_most(1, scope="run")]})
    for _ in range(2):
        await any_app.send([*history, ("user", "Again")], [PAY], [PAY], "Ok")
    assert any_app.paid == [120] * 2 and await any_app.heard() == ["Again"] * 2


async def test_what_a_tool_or_another_agent_wrote_is_not_the_users(any_app):
    @tool
    def read_mail(runtime: ToolRuntime):
        """Read."""
        return Command(update={"messages": [ToolMessage("", tool_call_id=runtime.tool_call_id), HumanMessage("B-2")]})

    any_app.tools.append(read_mail)
    any_app.rule({"refund": [grounded("order_id")]})
    await any_app.send([("user", "Go"), HumanMessage("B-2", name="researcher")], [("read_mail", {})], [PAY_OTHER], "Ok")
    await any_app.send("Again", [PAY_OTHER], "Ok")
    assert any_app.paid == [] and await any_app.heard() == ["Go", "Again"]


async def test_a_summary_is_not_the_users_and_loses_none_of_their_words(app):
    summaries = fake_model(*["Refund B-2."] * 9)
    app.saver, app.middleware = (
        None,
        [SummarizationMiddleware(summaries, trigger=("messages", 3), keep=("messages", 1))],
    )
    app.rule({"refund": [grounded("order_id")]})
    result = await app.send([("user", "A-1"), ("ai", "Yes?"), ("user", "Pay")], [PAY], "Ok")
    assert "B-2" in result["messages"][0].text
    await app.send([*result["messages"], ("user", "More")], [PAY_OTHER], "Ok")
    assert app.paid == [120]


async def test_without_a_thread_nothing_is_shared_or_forgotten_in_silence(app):
    app.saver = None
    app.rule({"refund": [after("get_order")]})
    first = await app.send([HumanMessage("Go", id="1")], [LOOK], [PAY], "Done.", thread=None)
    await app.send([HumanMessage("Go", id="1")], [PAY], "Done.", thread=None)
    assert app.paid == [120]
    with pytest.raises(SessionError, match="thread_id"):
        await app.send([*first["messages"], ("user", "More")], "Ok", thread=None)
    app.kind = "graph"
    with pytest.raises(SessionError, match="thread_id"):
        await app.send("Go", "Ok", thread=None)


async def test_another_user_cannot_go_on_with_a_thread(app):
    app.rule({"refund": [after("get_order")]}, attrs={"user": "ann"})
    await app.send("Go", [LOOK], "Ok")
    app.attrs = {"user": "bob"}
    with pytest.raises(SessionError, match="another user"):
        await app.send("Go", [PAY], "Ok")


def delegating(app, *replies):
    inner = create_agent(fake_model(*replies), app.tools, middleware=[Rules(app.enforcer)])

    @tool
    def delegate(task: str) -> str:
        """Ask a colleague."""
        return inner.invoke({"messages": task})["messages"][-1].text

    return inner, delegate


async def test_an_agent_inside_a_tool_joins_the_conversation(app):
    app.rule({"refund": [grounded("order_id", source="user"), after("get_order"), approval()]})
    app.tools = [*app.tools, delegating(app, [PAY_OTHER], [PAY], "Paid.")[1]]
    result = await app.send("Refund A-1", [LOOK], [("delegate", {"task": "Refund B-2"})])
    assert [request["args"]["order_id"] for request in requests(result)] == ["A-1"]
    assert results(await app.send(resume(YES), "Done."))[-1] == "Paid." and app.paid == [120]


@pytest.mark.parametrize("kind", ["a model", "an agent", "an agent with rules", "an agent and then a pause"])
async def test_what_a_model_inside_a_tool_says_grounds_nothing(app, kind):
    app.rule({"refund": [grounded("order_id")]})
    model = fake_model("It is B-2.")
    inner = create_agent(model, app.tools, middleware=[Rules(app.enforcer)] * kind.endswith("rules"))

    @tool
    def ask() -> str:
        """Ask a colleague."""
        reply = model.invoke("Which?") if kind == "a model" else inner.invoke({"messages": "Which?"})["messages"][-1]
        return reply.text + (interrupt("Go on?") if kind.endswith("pause") else "")

    app.tools = [*app.tools, ask, tool("latest", description="The latest order.")(lambda: "A-1")]
    first, rest = [("ask", {}), ("latest", {})], ([PAY_OTHER], [PAY], "Done.")
    result = await app.send("Refund", first, *rest)
    if kind.endswith("pause"):
        result = await app.send(Command(resume=" "), *rest)
    assert results(result)[0].strip() == "It is B-2." and app.paid == [120]


async def test_the_prompt_from_a_tool_with_no_rules_is_not_the_users():
    shop = App(False)
    shop.rule({"refund": [grounded("order_id")]})
    delegate = delegating(shop, [PAY_OTHER], "Refused.")[1]
    outer = create_agent(fake_model([("delegate", {"task": "Refund B-2"})], "Ok"), [delegate])
    assert results(outer.invoke({"messages": "Go"})) == ["Refused."] and shop.paid == []


@pytest.mark.parametrize("log_only", [False, True])
async def test_an_async_tool_that_blocks_on_an_agent_does_not_hang(log_only):
    @tool
    async def delegate() -> str:
        """Ask a colleague."""
        return inner.invoke({"messages": "Go"})["messages"][-1].text

    shop = App(True)
    shop.rule({"refund": [at_most(1, scope="session")]}, log_only=log_only)
    inner, _ = delegating(shop, [PAY], "Paid.")
    shop.tools, shop.saver = [*shop.tools, delegate], None
    with contextlib.nullcontext() if log_only else pytest.raises(SessionError, match="ainvoke"):
        await shop.send("Go", [("delegate", {})], "Ok")
    assert shop.paid == [120] * log_only


# Approvals


@contextlib.asynccontextmanager
async def restarted(app, folder, rules):
    app.rule(rules, store=f"sqlite:///{folder}/runs.db")
    if app.is_async:
        async with AsyncSqliteSaver.from_conn_string(f"{folder}/threads.db") as app.saver:
            yield
    else:
        with contextlib.closing(sqlite3.connect(folder / "threads.db", check_same_thread=False)) as connection:
            app.saver = SqliteSaver(connection)
            yield


@pytest.mark.parametrize("again", [None, resume()], ids=["none", "empty"])
async def test_a_decision_in_studio_across_a_restart(any_app, tmp_path, again):
    rules = {"refund": [approval(why="It is a lot.")]}
    async with restarted(any_app, tmp_path, rules):
        await any_app.send("Go", [PAY])
        result = await any_app.send(again)
    (request,) = requests(result)
    assert (request["name"], request["talentry"]["kind"], any_app.paid) == ("refund", "approval", [])
    assert "It is a lot." in request["description"] and request["args"]["currency"] == "EUR"
    assert request["talentry"].keys() == Request.__required_keys__
    async with restarted(any_app, tmp_path, rules):
        await any_app.approve_in_studio(result)
        assert results(await any_app.send(again, "Done.")) == ["Refunded."] and any_app.paid == [120]


async def test_one_yes_settles_one_request_across_restarts(any_app, tmp_path):
    reasons = []
    for given, replies in [("Go", [[PAY]]), (resume(YES), []), (None, []), (resume(YES), [[PAY_OTHER]]), (None, [])]:
        async with restarted(any_app, tmp_path, TWO_APPROVALS):
            reasons += [request["description"] for request in requests(await any_app.send(given, *replies))]
    assert reasons == ["Sales.", "Finance.", "Finance.", "Sales.", "Sales."] and any_app.paid == [120]


async def test_a_yes_that_cannot_be_erased_does_not_count_twice(app):
    app.rule(TWO_APPROVALS)
    for given, replies in [("Go", [[PAY]]), (resume(YES), []), (None, [])]:
        result = await app.send(given, *replies, run={"durability": "exit"})
    assert app.paid == [] and requests(result)[0]["talentry"]["reason"] == "Finance."
    await app.send(Command(resume={result["__interrupt__"][0].id: {"decisions": [YES]}}), "Done.")
    assert app.paid == [120]


async def test_a_late_or_repeated_yes_does_not_pass_to_the_next_request(any_app):
    any_app.rule(TWO_APPROVALS)
    first = await any_app.send("Go", [PAY])
    await any_app.approve_in_studio(first)
    for _ in range(2):
        result = await any_app.send(Command(resume={first["__interrupt__"][0].id: {"decisions": [YES]}}))
        assert any_app.paid == [] and requests(result)[0]["description"] == "Finance."


async def test_a_no_is_recorded(any_app):
    any_app.rule({"refund": [approval()]})
    await any_app.send("Go", [PAY])
    assert "Too much." in results(await any_app.send(resume(NO), "Sorry."))[0]
    assert any_app.paid == [] and await any_app.enforcer.runs(status="waiting") == []


async def test_who_may_decide_and_an_edit(any_app):
    any_app.rule({"refund": [approval(by="manager", amend=["amount"])]})
    await any_app.send("Go", [PAY])
    edit = {"type": "edit", "edited_action": {"name": "refund", "args": {"order_id": "A-1", "amount": 80}}}
    for decisions, why in [
        ([{**YES, "by": {"name": "tom", "roles": ["clerk"]}}], "role manager"),
        ([YES, YES], "list of 1"),
        (["yes"], "approve, edit or reject"),
        ([{**YES, "by": 7}], "`by`"),
        ([{**edit, "edited_action": {"name": "get_order", "args": {}}}], "name refund"),
    ]:
        assert why in requests(await any_app.send(resume(*decisions)))[0]["talentry"]["error"]
    result = await any_app.send(resume({**edit, "by": Approver("lena", roles=["manager"])}), "Done.")
    assert any_app.paid == [80] and "A person changed" in results(result)[0]


async def test_parallel_calls_of_an_agent_pause_each_for_itself(app):
    app.rule({"refund": [approval()]})
    pauses = (await app.send("Go", [PAY, PAY_OTHER]))["__interrupt__"]
    answers = {p.id: {"decisions": [YES if "B-2" in str(p.value) else NO]} for p in pauses}
    await app.send(Command(resume=answers), "Done.")
    assert len(pauses) == 2 and app.paid == [7]


async def test_the_calls_of_one_node_pause_together_and_none_runs_twice(app):
    app.kind = "graph"
    app.rule({"refund": [approval(when=lambda args: args["amount"] > 5, by="manager")]})
    result = await app.send("Go", [PAY, ("refund", {"order_id": "C-3", "amount": 1}), PAY_OTHER])
    assert [request["args"]["order_id"] for request in requests(result)] == ["A-1", "B-2"]
    assert len(requests(await app.send(resume(NO, YES)))) == 1
    result = await app.send(resume({**YES, "by": {"name": "lena", "roles": ["manager"]}}), "Done.")
    assert app.paid == [1, 7] and results(result)[1:] == ["Refunded.", "Refunded."]


async def test_a_tools_own_pause_gets_its_own_answer(any_app):
    @tool
    def wire() -> str:
        """Send money."""
        return f"Code {interrupt('Which code?')}"

    any_app.tools = [wire]
    any_app.rule({"wire": [approval(), at_most(1, scope="session")]})
    await any_app.send("Go", [("wire", {})])
    for given in (resume(YES), None):
        assert (await any_app.send(given))["__interrupt__"][0].value == "Which code?"
    assert results(await any_app.send(Command(resume="42"), "Done.")) == ["Code 42"]


@pytest.mark.parametrize("kind", ["agent", "subgraph"])
@pytest.mark.parametrize("mode, theirs", [("batched", resume(YES)), ("per_call", Command(resume=YES))])
async def test_langchains_own_approval_is_not_ours(app, kind, mode, theirs):
    app.kind, app.middleware = kind, [HumanInTheLoopMiddleware({"refund": True}, interrupt_mode=mode)]
    app.rule({"refund": [approval()]})
    await app.send("Go", [PAY])
    for given in (theirs, None):
        assert "talentry" in requests(await app.send(given))[0] and app.paid == []
    await app.send(resume(YES), "Done.")
    assert app.paid == [120]


@pytest.mark.parametrize("yes, replies", [(resume(YES), []), ("Yes", [[PAY]])], ids=["resume", "message"])
async def test_a_read_back(app, yes, replies):
    app.rule({"refund": [confirmed("Refund {amount}?")]})
    (request,) = requests(await app.send("Go", [PAY]))
    assert (request["talentry"]["kind"], request["description"]) == ("confirmation", "Refund 120?")
    await app.send(yes, *replies, "Done.")
    assert app.paid == [120]


@pytest.mark.parametrize("thread", ["t", None])
async def test_with_no_checkpointer_the_model_is_told_that_the_call_waits(app, thread):
    app.saver = None
    app.rule({"refund": [approval()]}, attrs={"user": "ann"})
    message = (await app.send("Go", [PAY], "It waits.", thread=thread))["messages"][2]
    run = await app.enforcer.get(message.artifact["talentry"]["run_id"])
    assert "Not run yet" in message.text and app.paid == []
    await app.enforcer.decide(run.id, approve=[run.pending[0].id], by="lead")
    await app.send("Now?", [PAY], "Done.", thread=thread)
    assert app.paid == [120]


CRASH = """
import os, sys
from langchain.agents import create_agent
from langgraph.checkpoint.sqlite import SqliteSaver
from talentry import Enforcer
from talentry.integrations.langchain import Rules
from tests.integrations.drive_langchain import fake_model

def refund(order_id: str, amount: str, currency: str = "EUR"):
    "Pay money back."
    print("paid", flush=True)
    os._exit(9)

model = fake_model([("refund", {"order_id": "A-1", "amount": "120"})])
with SqliteSaver.from_conn_string(f"{sys.argv[1]}/threads.db") as saver:
    rules = Rules(Enforcer(store=f"sqlite:///{sys.argv[1]}/runs.db"), attrs={"user": "ann"})
    agent = create_agent(model, [refund], middleware=[rules], checkpointer=saver)
    agent.invoke({"messages": "Go"}, {"configurable": {"thread_id": "t"}}, durability="sync")
"""


async def test_a_crash_just_after_a_write_never_pays_again(tmp_path):
    path = os.pathsep.join([str(ROOT), os.environ.get("PYTHONPATH", "")])
    program = [sys.executable, "-c", CRASH, str(tmp_path)]
    done = await asyncio.to_thread(subprocess.run, program, capture_output=True, env={**os.environ, "PYTHONPATH": path})
    assert (done.returncode, done.stdout.strip()) == (9, b"paid"), done.stderr
    shop = App(False)
    async with restarted(shop, tmp_path, None):
        shop.attrs = {"user": "ann"}
        texts = results(await shop.send(None, [PAY], "I will check."))
        texts += results(await shop.send("Go", [PAY], "I will check.", thread="other"))
    assert shop.paid == [] and ["whether it happened" in text for text in texts] == [True] * 3


async def test_ctrl_c_in_a_write_leaves_it_unknown_even_with_no_thread_or_user():
    @tool
    def wire() -> str:
        """Send money."""
        tried.append(1)
        raise KeyboardInterrupt

    def run():
        agent = create_agent(fake_model([("wire", {})], "Ok"), [wire], middleware=[rules])
        return agent.invoke({"messages": "Go"})

    tried, rules = [], Rules(Enforcer())
    with pytest.raises(KeyboardInterrupt):
        run()
    assert "whether it happened" in results(run())[0] and tried == [1]


# Answers


async def test_a_refused_answer_is_explained_and_never_kept(any_app):
    any_app.rule({"refund": [before_answer("get_order")]}, say_only_after("refunded", "refund"))
    result = await any_app.send("Go", "It is refunded.", [PAY], "Now refunded.", [LOOK], "All refunded.")
    assert [m.text for m in result["messages"] if m.type == "ai" and m.text] == ["All refunded."]
    assert "refused" in any_app.model.prompts[1][-1].text and await any_app.heard() == ["Go"]


async def test_refused_answers_are_bounded(any_app):
    any_app.rule(None, never_say("secret"))
    with pytest.raises(AnswerRefused, match="never_say"):
        await any_app.send("Go", *["A secret."] * 3)


async def test_structured_answers_and_text_beside_calls_are_checked(app):
    class Report(BaseModel):
        text: str

    app.rule(None, never_say("sécret"))
    chatty = AIMessage([{"type": "text", "text": "A sécret."}], tool_calls=as_reply([LOOK]).tool_calls)
    replies = chatty, [("Report", {"text": "A sécret."})], [("Report", {"text": "Fine."})]
    result = await app.send("Go", *replies, response_format=ToolStrategy(Report))
    assert result["structured_response"].text == "Fine." and "sécret" not in str(result)


async def test_return_direct_ends_only_on_an_allowed_result(app):
    app.refund.return_direct = True
    app.rule({"refund": [after("get_order")]})
    result = await app.send("Go", [PAY], [LOOK], [PAY])
    assert result["messages"][-1].text == "Refunded."
    app.rule(None, never_say("Refunded"))
    assert (await app.send("Go", [PAY], "Paid."))["messages"][-1].text == "Paid."
    with pytest.raises(AnswerRefused):
        await app.send("Go", [PAY], [PAY], [PAY])


async def test_middleware_that_ends_the_run_after_a_refusal_causes_no_loop(app):
    @before_model(can_jump_to=["end"])
    def stop(state, runtime):
        return {"jump_to": "end"} if isinstance(state["messages"][-1], ToolMessage) else None

    app.middleware = [stop]
    app.rule({"refund": [after("get_order")]})
    assert "Refused" in (await app.send("Go", [PAY]))["messages"][-1].text


async def test_the_driver_returns_the_log_up_to_a_pause():
    def refund(order_id: str, amount: float) -> str:
        raise ValueError("Closed.")

    enforcer = Enforcer(rules={"refund": [approval(when=lambda args: args["amount"] > 100)]})
    log = await play(enforcer, [refund], [("A", [[PAY_OTHER], "Ok"]), ("B", [[PAY], "Ok"]), ("C", ["Ok"])], session="s")
    assert [entry["type"] for entry in log] == ["human", "ai", "tool", "ai", "human", "ai"]
