"""Logs that the frameworks write here and now, with their fake models, and the samples that `logs/make.py` writes."""

import contextlib
import itertools
import json
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path

import agents
import pydantic_ai
import pytest
from agents.testing import ScriptedModel, assistant_message, function_call
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain.agents.structured_output import ToolStrategy
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.load import dumpd, dumps
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage, convert_to_openai_messages, messages_to_dict
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command
from openai.types import responses
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from pydantic import BaseModel
from pydantic_ai.capabilities import Instrumentation
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.models.instrumented import InstrumentationSettings

from talentry import Enforcer, ReActAgent, TalentDesc, telemetry
from talentry.procedures import LogError
from talentry.rules import at_most, grounded, say_only_after
from tests.procedures.audit_support import audit_of, shop_policy, verdicts
from tests.support import Script, call

SAMPLES = Path(__file__).parent / "logs"
PROMPT = "Refund A-1, B-2 and C-3"


def look(order_id):
    return "get_order", {"order_id": order_id}


def pay(order_id, amount=5):
    return "refund", {"order_id": order_id, "amount": amount}


def get_order(order_id: str) -> dict:
    """Fetch an order."""
    return {"total": 50, "paid": order_id != "C-3"}


def refund(order_id: str, amount: float) -> str:
    """Pay back."""
    return "Refunded"


REPLIES = [
    [look("A-1"), look("C-3")],
    [pay("A-1", "much")],  # it fails validation, and so uses no limit
    [pay("A-1")],
    [pay("C-3")],
    [look("B-2"), pay("B-2")],
    "Anything else?",
    [look("D-4")],
    [pay("D-4")],
    [pay("A-1")],
    [pay("E-5")],
    "Done.",
]
PROMPTS = [PROMPT, "And D-4"]
EXPECTED = [(4, "after"), (6, "after"), (9, "at_most"), (10, "grounded")]


def check_scenario(report):
    assert [verdict for verdict in verdicts(report) if verdict[0] != 2] == EXPECTED
    assert (report.calls, report.conversations) == (11, 1)


class Spans:
    def __init__(self):
        self.provider, self._exporter = TracerProvider(shutdown_on_exit=False), InMemorySpanExporter()
        self.provider.add_span_processor(SimpleSpanProcessor(self._exporter))

    def capability(self, **settings):
        return [Instrumentation(InstrumentationSettings(tracer_provider=self.provider, **settings))]

    def records(self, *operations):
        spans = [json.loads(span.to_json()) for span in self._exporter.get_finished_spans()]
        return [
            span for span in spans if not operations or span["attributes"].get("gen_ai.operation.name") in operations
        ]


def pydantic_agent(replies, tools=(get_order, refund), ids=None, **options):
    left, ids = iter(replies), ids or map("c{}".format, itertools.count())

    def model(messages, info):
        reply = next(left)
        return ModelResponse(
            [TextPart(reply)] if isinstance(reply, str) else [ToolCallPart(*c, next(ids)) for c in reply]
        )

    return pydantic_ai.Agent(FunctionModel(model), tools=list(tools), **options)


async def pydantic_turns(agent, prompts=PROMPTS):
    history = None
    for prompt in prompts:
        result = await agent.run(prompt, message_history=history)
        history = result.all_messages()
    return result.all_messages_json().decode()


async def test_pydantic_ai(tmp_path):
    check_scenario(await audit_of(tmp_path, await pydantic_turns(pydantic_agent(REPLIES))))


@pytest.mark.parametrize("version", [2, 5, 6])
@pytest.mark.filterwarnings("ignore:.*(deprecated|version)")
async def test_pydantic_ai_spans_of_any_kind_in_any_order_and_twice(tmp_path, version):
    spans = Spans()
    await pydantic_turns(pydantic_agent(REPLIES, capabilities=spans.capability(version=version)))
    records = spans.records()
    check_scenario(await audit_of(tmp_path, "\n".join(json.dumps(span, indent=4) for span in records)))
    check_scenario(await audit_of(tmp_path, records[::-2], records[::2], records[1::2]))
    check_scenario(await audit_of(tmp_path, spans.records("chat")))
    check_scenario(await audit_of(tmp_path, spans.records("invoke_agent", "execute_tool")))
    check_scenario(await audit_of(tmp_path, records[-1]["attributes"]["pydantic_ai.all_messages"]))
    for span in records:
        span["attributes"].pop("gen_ai.conversation.id", None)
    check_scenario(await audit_of(tmp_path, records))


async def test_spans_whose_call_ids_repeat_and_conversations_that_look_alike(tmp_path):
    spans, replies = Spans(), [[look("A-1")], [pay("A-1")], [pay("A-1")], "Done."]
    for _ in range(2):
        await pydantic_agent(replies, ids=itertools.repeat("c0"), capabilities=spans.capability()).run(PROMPT)
    report = await audit_of(tmp_path, spans.records())
    assert (report.calls, report.conversations) == (6, 2)
    assert verdicts(report) == [(2, "at_most"), (1, "at_most"), (2, "at_most")]


async def test_tool_spans_alone_are_judged_and_the_lack_of_messages_is_reported(tmp_path):
    spans = Spans()
    await pydantic_agent([[pay("A-1")], [pay("A-1")], "Done."], capabilities=spans.capability()).run(PROMPT)
    report = await audit_of(
        tmp_path, spans.records("execute_tool"), policy=Enforcer(rules={"refund": [at_most(1, scope="session")]})
    )
    assert verdicts(report) == [(1, "at_most")]
    assert [what for what, _ in report.not_checked] == ["the messages of the user and the model"]


@pytest.mark.parametrize("operations", [(), ("execute_tool",), ("invoke_agent",)])
async def test_spans_without_content(tmp_path, operations):
    spans = Spans()
    await pydantic_turns(pydantic_agent(REPLIES, capabilities=spans.capability(include_content=False)))
    with pytest.raises(LogError, match=r"without content.*include_content=True"):
        await audit_of(tmp_path, spans.records(*operations))


async def test_an_agent_inside_a_tool_has_no_user(tmp_path):
    spans = Spans()
    replies = [[look("A-1"), look("Z-9")], [pay("A-1")], [pay("Z-9")], "Z-9"]
    inner = pydantic_agent(replies, capabilities=spans.capability())

    async def delegate(task: str) -> str:
        return (await inner.run(task)).output

    replies = [[("delegate", {"task": "Refund A-1 and Z-9"})], [pay("A-1")], "Done."]
    await pydantic_agent(replies, [delegate, refund], capabilities=spans.capability()).run(PROMPT)
    report = await audit_of(tmp_path, spans.records())
    assert (verdicts(report), report.conversations) == ([(4, "grounded"), (5, "at_most")], 1)


class Answer(BaseModel):
    text: str


def speech_policy():
    speech = TalentDesc("Speech", rules=[say_only_after("refunded", "refund")])
    return Enforcer(rules={"refund": [grounded("order_id", source="user")]}, talents=[speech])


async def test_only_pydantic_ais_prompts_are_the_users_words_and_an_output_tool_is_an_answer(tmp_path):
    def read_mail():
        return pydantic_ai.ToolReturn("One mail", content="Refund X-1")

    answer = [("final_result", {"text": "It is refunded"})]
    replies = [answer, [("read_mail", {})], "No output", [pay("X-1"), pay("Y-2"), pay("D-4")], answer]
    spans = Spans()
    agent = pydantic_agent(replies, [read_mail, refund], output_type=Answer, capabilities=spans.capability())
    for log in (await pydantic_turns(agent), spans.records()):
        report = await audit_of(tmp_path, log, policy=speech_policy())
        assert (verdicts(report), report.calls) == ([(1, "grounded"), (2, "grounded")], 4)
        assert len(report.unmet_duties) == 1


async def test_pydantic_ais_feedback_on_an_answer_is_not_the_users(tmp_path):
    spans = Spans()
    agent = pydantic_agent(["Hm.", [pay("X-1")], "Done."], capabilities=spans.capability())

    @agent.output_validator
    def check(text):
        if text == "Hm.":
            raise pydantic_ai.ModelRetry("Refund X-1")
        return text

    for log in (await pydantic_turns(agent, [PROMPT]), spans.records(), spans.records("invoke_agent")):
        assert verdicts(await audit_of(tmp_path, log, policy=speech_policy())) == [(0, "grounded")]


async def test_pydantic_ais_denied_and_failed_calls(tmp_path):
    def get_order(order_id: str) -> dict:
        if order_id == "B-2":
            raise pydantic_ai.exceptions.ToolFailed('{"total": 50, "paid": true}')
        return {"total": 50, "paid": True}

    spans, tools = Spans(), [get_order, pydantic_ai.Tool(refund, requires_approval=True)]
    replies = [[look("A-1"), look("B-2")], [pay("A-1")], [pay("A-1"), pay("B-2")], "Done."]
    outputs = [str, pydantic_ai.DeferredToolRequests]
    agent = pydantic_agent(replies, tools, output_type=outputs, capabilities=spans.capability())
    result = await agent.run(PROMPT)
    for approved in (pydantic_ai.ToolDenied("Not today"), True):
        decided = pydantic_ai.DeferredToolResults(approvals={c.tool_call_id: approved for c in result.output.approvals})
        result = await agent.run(message_history=result.all_messages(), deferred_tool_results=decided)
    for log in (result.all_messages_json().decode(), spans.records()):
        report = await audit_of(tmp_path, log)
        assert (verdicts(report), report.calls) == ([(4, "after")], 5)


class FakeChat(GenericFakeChatModel):
    def bind_tools(self, tools, **options):
        return self


def langchain_agent(replies, **options):
    ids = map("c{}".format, itertools.count())
    messages = (
        reply
        if isinstance(reply, str)
        else AIMessage("", tool_calls=[{"name": n, "args": a, "id": next(ids)} for n, a in reply])
        for reply in replies
    )
    return create_agent(FakeChat(messages=messages), [get_order, refund], checkpointer=InMemorySaver(), **options)


THREAD = {"configurable": {"thread_id": "t"}}


@pytest.fixture(autouse=True)
def no_export(monkeypatch):
    monkeypatch.setenv("LANGSMITH_TRACING", "false")
    monkeypatch.setenv("LANGCHAIN_TRACING_V2", "false")


async def test_langchain(tmp_path):
    agent = langchain_agent(REPLIES)
    for prompt in PROMPTS:
        state = await agent.ainvoke({"messages": [prompt]}, THREAD)
    messages = state["messages"]
    for log in (
        messages_to_dict(messages),
        dumps(state),
        dumpd(messages),
        "\n".join(message.model_dump_json() for message in messages),
        dumps(agent.get_state(THREAD)._asdict()),
        convert_to_openai_messages(messages),
    ):
        check_scenario(await audit_of(tmp_path, log))


async def test_langchains_reviewer_rejects_edits_and_answers(tmp_path):
    replies = [[look("A-1")], [pay("A-1")], [pay("A-1")], [pay("A-1", 900)], [pay("A-1")], "Done."]
    agent = langchain_agent(replies, middleware=[HumanInTheLoopMiddleware({"refund": True})])
    await agent.ainvoke({"messages": [PROMPT]}, THREAD)
    edit = {"type": "edit", "edited_action": {"name": "refund", "args": pay("A-1")[1]}}
    for decision in ({"type": "reject"}, {"type": "respond", "message": "Later"}, edit, {"type": "approve"}):
        state = await agent.ainvoke(Command(resume={"decisions": [decision]}), THREAD)
    assert verdicts(await audit_of(tmp_path, dumps(state))) == [(4, "at_most")]


async def test_langchains_structured_answer(tmp_path):
    agent = langchain_agent([[("Answer", {"text": "It is refunded"})]], response_format=ToolStrategy(Answer))
    report = await audit_of(
        tmp_path, dumps(await agent.ainvoke({"messages": [PROMPT]}, THREAD)), policy=speech_policy()
    )
    assert (report.calls, len(report.unmet_duties)) == (0, 1)


async def test_langchains_blocks_summaries_and_invalid_calls(tmp_path):
    name, arguments = pay("X-1")
    blocks = [{"type": "text", "text": "Wait."}, {"type": "tool_use", "id": "1", "name": name, "input": arguments}]
    messages = [
        HumanMessage("They asked about X-1", additional_kwargs={"lc_source": "summarization"}),
        HumanMessage([{"type": "text", "text": PROMPT}, {"type": "image", "url": "https://example.com/X-1"}]),
        AIMessage(blocks, tool_calls=[{"name": name, "args": arguments, "id": "1"}]),
        ToolMessage([{"type": "text", "text": "Refunded"}], tool_call_id="1"),
        AIMessage("", invalid_tool_calls=[{"name": name, "args": '{"order', "id": "2", "error": "Cut off"}]),
        AIMessage(content_blocks=[{"type": "tool_call", "id": "3", "name": name, "args": pay("A-1")[1]}]),
    ]
    report = await audit_of(tmp_path, messages_to_dict(messages), policy=speech_policy())
    assert (verdicts(report), report.calls) == ([(0, "grounded"), (1, "arguments")], 3)
    assert [what for what, _ in report.not_checked] == ["the messages that a summary has replaced"]


NO_TRACING = agents.RunConfig(tracing_disabled=True)


def openai_agent(replies, *tools):
    ids = map("c{}".format, itertools.count())
    steps = [
        [assistant_message(reply)] if isinstance(reply, str) else [function_call(*c, call_id=next(ids)) for c in reply]
        for reply in replies
    ]
    return agents.Agent("shop", model=ScriptedModel(steps), tools=list(tools))


async def test_openai_agents(tmp_path):
    agent = openai_agent(REPLIES, agents.function_tool(get_order), agents.function_tool(refund))
    with contextlib.closing(agents.SQLiteSession("s")) as session:
        for prompt in PROMPTS:
            result = await agents.Runner.run(agent, prompt, session=session, run_config=NO_TRACING)
        for items in (result.to_input_list(), await session.get_items()):
            check_scenario(await audit_of(tmp_path, items))


@dataclass
class Row:
    total: Decimal
    paid: bool


class Model(BaseModel):
    total: Decimal
    paid: bool


@pytest.mark.parametrize("kind", [dict, Row, Model])
async def test_openai_agents_reprs_errors_and_rejections(tmp_path, kind):
    def get_order(order_id: str):
        if order_id == "B-2":
            raise RuntimeError("down")
        return kind(total=Decimal("5.50"), paid=order_id != "C-3")

    replies = [[look("A-1"), look("B-2"), look("C-3")], [pay("A-1")], [pay("A-1"), pay("B-2"), pay("C-3")], "Done."]
    agent = openai_agent(replies, agents.function_tool(get_order), agents.function_tool(refund, needs_approval=True))
    result = await agents.Runner.run(agent, PROMPT, run_config=NO_TRACING)
    for decide in ("reject", "approve"):
        state = result.to_state()
        for item in result.interruptions:
            getattr(state, decide)(item)
        result = await agents.Runner.run(agent, state, run_config=NO_TRACING)
    report = await audit_of(tmp_path, result.to_input_list())
    assert (verdicts(report), report.not_checked) == ([(5, "after"), (6, "after")], {})


async def test_a_response_with_reasoning_hosted_tools_and_mcp_calls(tmp_path):
    item = responses.response_output_item

    def mcp(kind, id, called, **more):
        type = "mcp_call" if kind is item.McpCall else "mcp_approval_request"
        return kind(type=type, id=id, server_label="shop", name=called[0], arguments=json.dumps(called[1]), **more)

    search = {"type": "search", "query": "orders"}
    output = [
        responses.ResponseReasoningItem(type="reasoning", id="r", summary=[]),
        responses.ResponseFunctionWebSearch(type="web_search_call", id="w", status="completed", action=search),
        mcp(item.McpCall, "m1", look("A-1"), output='{"total": 50, "paid": true}'),
        mcp(item.McpApprovalRequest, "a1", pay("A-1")),
        item.McpApprovalResponse(type="mcp_approval_response", id="n", approval_request_id="a1", approve=False),
        mcp(item.McpApprovalRequest, "a2", pay("A-1")),
        mcp(item.McpCall, "m2", pay("A-1"), output="Refunded", approval_request_id="a2"),
        mcp(item.McpCall, "m3", pay("A-1"), output="Refunded"),
    ]
    options = {"parallel_tool_calls": True, "tool_choice": "auto", "tools": []}
    response = responses.Response.model_construct(
        id="resp_1", object="response", created_at=1.8e9, output=output, **options
    )
    report = await audit_of(
        tmp_path, {"request": {"model": "m", "input": PROMPT}, "response": response.model_dump(mode="json")}
    )
    assert (verdicts(report), report.calls) == ([(4, "at_most")], 5)


@pytest.mark.parametrize("name", ["anthropic.json", "bedrock.json", "bedrock_invocations.jsonl", "otlp.jsonl"])
async def test_samples(tmp_path, name):
    report = await audit_of(tmp_path, (SAMPLES / name).read_text())
    assert (verdicts(report), report.calls, report.conversations) == ([(3, "after")], 4, 1)


@pytest.mark.parametrize("log_only", [False, True])
async def test_talentrys_own_loop_gives_the_same_verdicts_in_its_trace(tmp_path, log_only):
    steps = [reply if isinstance(reply, str) else [call(name, **given) for name, given in reply] for reply in REPLIES]
    agent = ReActAgent(Script(*steps), tools=[get_order, refund], rules=shop_policy().rules, log_only=log_only)
    spans = Spans()
    telemetry.instrument(tracer_provider=spans.provider, content=True)
    try:
        runs = [await agent.run(prompt, session="s") for prompt in PROMPTS]
    finally:
        telemetry.uninstrument()
    with pytest.raises(LogError, match="sessions export"):
        await audit_of(tmp_path, spans.records())
    report = await audit_of(tmp_path, *(run.to_json() for run in runs))
    assert [verdict for verdict in verdicts(report) if verdict != (2, "after")] == [
        (4, "after"), (6, "after"), (2, "at_most"), (3, "grounded"),
    ]  # fmt: skip


def last_exchange(messages):
    replies = [at for at, message in enumerate(messages) if message["role"] == "assistant"]
    return messages[replies[-1] :] if replies else messages


def summarized(messages):
    summary = {"role": "user", "parts": [{"type": "text", "content": "E-5 is due", "compaction_kind": "summary"}]}
    return [summary, *last_exchange(messages)]


def only_new(messages):
    return [message for message in last_exchange(messages) if message["role"] != "assistant"]


@pytest.mark.parametrize("shorten", [last_exchange, summarized, only_new])
async def test_requests_that_hold_a_part_of_the_history_and_that_fail_at_first(tmp_path, shorten):
    spans = Spans()
    await pydantic_turns(pydantic_agent(REPLIES, capabilities=spans.capability()))
    records = []
    for span in spans.records("chat"):
        attributes = span["attributes"]
        attributes["gen_ai.input.messages"] = shorten(json.loads(attributes["gen_ai.input.messages"]))
        context = span["context"] | {"span_id": f"failed{len(records)}"}
        failed = attributes | {"gen_ai.output.messages": None, "error.type": "Timeout"}
        records += [span | {"context": context, "attributes": failed}, span]
    check_scenario(await audit_of(tmp_path, records))
