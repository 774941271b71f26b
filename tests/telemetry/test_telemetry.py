import asyncio
import json
import subprocess
import sys

import pytest
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import SpanKind, StatusCode

from talentry import (
    BadRequestError,
    ChatModel,
    Interceptor,
    Metadata,
    ReActAgent,
    SimpleAgent,
    Talent,
    TeamAgent,
    ToolError,
    telemetry,
    tool,
)
from talentry.session.observers import observers
from tests.support import Refunds, Script, call, failure, look, refund, wire_call, wire_calls

CARD = "4111222233334444"


class Collector:
    def __init__(self):
        self._exporter, self._reader = InMemorySpanExporter(), InMemoryMetricReader()
        self._traces = TracerProvider(shutdown_on_exit=False)
        self._traces.add_span_processor(SimpleSpanProcessor(self._exporter))
        self._meters = MeterProvider([self._reader], shutdown_on_exit=False)
        self.tracer = self._traces.get_tracer("an application")

    def start(self, content=False):
        telemetry.instrument(content=content, tracer_provider=self._traces, meter_provider=self._meters)

    @property
    def spans(self):
        return sorted(self._exporter.get_finished_spans(), key=lambda span: span.start_time)

    def named(self, name):
        return [span for span in self.spans if span.name == name]

    def tree(self, parent=None):
        return [
            (span.name, below) if (below := self.tree(span.context.span_id)) else span.name
            for span in self.spans
            if (span.parent and span.parent.span_id) == parent
        ]

    def points(self, name):
        [scope] = self._reader.get_metrics_data().resource_metrics[0].scope_metrics
        return [point for metric in scope.metrics if metric.name == name for point in metric.data.data_points]

    @property
    def everything(self):
        return "".join(span.to_json() for span in self.spans) + self._reader.get_metrics_data().to_json()


@pytest.fixture
def otel(caplog):
    collector = Collector()
    collector.start()
    yield collector
    telemetry.uninstrument()
    assert not [record.getMessage() for record in caplog.get_records("call") if record.levelname != "DEBUG"]


class Vault(Talent):
    metadata = Metadata(sensitive=True)

    @tool
    async def store_card(self, number: str) -> str:
        return "token zebra"


async def echo(text: str) -> str:
    return f"heard {text}"


async def test_spans_and_metrics_follow_the_conventions(otel, server):
    model = server.model(wire_calls(wire_call("get_order", {"order_id": "A"})), "Eighty.", temperature=0.5)
    with otel.tracer.start_as_current_span("request"):
        run = await ReActAgent(model, name="desk", talents=[Refunds()]).run("How much?", session="s")

    steps = ["chat test", "execute_tool get_order", "chat test"]
    assert otel.tree() == [("request", [("invoke_agent desk", steps)])]
    _, agent, chat, used, _ = otel.spans
    assert agent.attributes["talentry.run.id"] == run.id
    assert agent.attributes["talentry.talents.active"] == ("Refunds",)
    assert chat.kind is SpanKind.CLIENT
    assert dict(chat.attributes) == {
        "gen_ai.operation.name": "chat",
        "gen_ai.agent.name": "desk",
        "gen_ai.conversation.id": "s",
        "gen_ai.provider.name": "openai",
        "gen_ai.request.model": "test",
        "gen_ai.request.temperature": 0.5,
        "gen_ai.response.model": "test",
        "gen_ai.response.finish_reasons": ("tool_call",),
        "gen_ai.usage.input_tokens": 10,
        "gen_ai.usage.output_tokens": 2,
        "talentry.run.id": run.id,
    }
    assert used.attributes["gen_ai.tool.call.id"] == run.messages[1].tool_calls[0].id
    assert [point.value for point in otel.points("gen_ai.client.inference.usage.input_tokens")] == [20]
    assert [point.sum for point in otel.points("gen_ai.client.token.usage")] == [20, 4]
    for metric, count in {"invoke_agent": 1, "client.inference": 2, "execute_tool": 1}.items():
        assert [point.count for point in otel.points(f"gen_ai.{metric}.duration")] == [count]


@pytest.mark.parametrize("content", [False, True])
@pytest.mark.parametrize("way", ["run", "run_sync", "stream"])
async def test_a_tools_own_spans_land_under_it(otel, way, content):
    otel.start(content)

    @tool(read_only=True)
    async def fetch() -> None:
        await asyncio.sleep(0)
        with otel.tracer.start_as_current_span("GET async"):
            await asyncio.sleep(0)

    @tool(read_only=True)
    def blocking() -> None:
        otel.tracer.start_span("GET sync").end()

    class InATask(Interceptor):
        async def on_tool(self, call, ctx, proceed):
            return await asyncio.create_task(proceed(call))

    script = Script([call("fetch"), call("blocking")])
    agent = ReActAgent(script, name="a", tools=[fetch, blocking], interceptors=[InATask()])
    with otel.tracer.start_as_current_span("request"):
        if way == "stream":
            assert [event async for event in agent.stream("go")]
        else:
            assert (await agent.run("go") if way == "run" else agent.run_sync("go")).status == "done"
        otel.tracer.start_span("afterwards").end()

    tools = [("execute_tool fetch", ["GET async"]), ("execute_tool blocking", ["GET sync"])]
    assert otel.tree() == [("request", [("invoke_agent a", ["chat Script", *tools, "chat Script"]), "afterwards"])]


async def test_teams_and_nested_agents_nest(otel):
    clerk = ReActAgent(Script(look("A")), name="clerk", talents=[Refunds()])
    lead = ReActAgent(Script(call("clerk", task="look")), name="lead", tools=[clerk.as_tool()])
    members = [lead, SimpleAgent(lambda prompt: "signed", name="signer")]
    await TeamAgent(members=members, protocol="sequential", name="team").run("go")

    in_clerk = ("invoke_agent clerk", ["chat Script", "execute_tool get_order", "chat Script"])
    in_lead = ("invoke_agent lead", ["chat Script", ("execute_tool clerk", [in_clerk]), "chat Script"])
    steps = [("execute_tool lead", [in_lead]), ("execute_tool signer", ["invoke_agent signer"])]
    assert otel.tree() == [("invoke_agent team", steps)]


async def test_concurrent_runs_keep_to_their_own_traces(otel):
    def step(request):
        return "done" if request.messages[-1].results else call("echo", text="x")

    agent = ReActAgent(Script(*[step] * 40), name="a", tools=[echo])
    await asyncio.gather(*(agent.run("go") for _ in range(20)))
    assert otel.tree() == [("invoke_agent a", ["chat Script", "execute_tool echo", "chat Script"])] * 20
    assert len({(span.context.trace_id, span.attributes["talentry.run.id"]) for span in otel.spans}) == 20


async def test_refusals_and_approvals_are_events_and_waiting_is_no_error(otel):
    script = Script(refund("B", 200), call("made up"), look("B"), refund("B", 200))
    clerk = ReActAgent(script, name="clerk", talents=[Refunds()])
    lead = ReActAgent(Script(call("clerk", task="refund")), name="lead", tools=[clerk.as_tool()])
    run = await lead.run("go")
    await lead.resume(run.id, approve=[run.pending[0].id])

    first, second = otel.named("invoke_agent clerk")
    assert [(event.name, event.attributes.get("gen_ai.tool.name")) for event in first.events] == [
        ("talentry.call.refused", "refund"),
        ("talentry.call.refused", None),
        ("talentry.approval.requested", "refund"),
    ]
    assert first.events[0].attributes["talentry.rule"].startswith("after")
    assert [span.attributes["talentry.run.status"] for span in (first, second)] == ["waiting", "done"]
    assert otel.named("invoke_agent lead")[1].events[0].attributes["talentry.verdict"] == "approved"
    assert len(otel.named("execute_tool refund")) == 1
    assert {span.status.status_code for span in otel.spans} == {StatusCode.UNSET}
    assert [point.value for point in otel.points("talentry.refusals")] == [1, 1]


async def test_failures_give_their_type_and_none_of_their_text(otel, server):
    async def broken(text: str) -> None:
        raise ToolError(f"no {text}")

    model = server.model(wire_calls(wire_call("broken", {"text": "walrus"})), failure(400, "walrus is bad"))
    with pytest.raises(BadRequestError):
        await ReActAgent(model, tools=[broken], instruction="walrus").run("walrus", attrs={"who": "walrus"})
    types = [span.attributes.get("error.type") for span in otel.spans]
    assert types == ["BadRequestError", None, "ToolError", "BadRequestError"]
    assert [span.status.is_ok for span in otel.spans] == [False, True, False, False]
    assert "walrus" not in otel.everything


@pytest.mark.parametrize("content", [False, True])
async def test_a_cancelled_run_ends_its_spans(otel, content):
    otel.start(content)
    began = asyncio.Event()

    async def hang() -> None:
        began.set()
        await asyncio.Event().wait()

    task = asyncio.create_task(ReActAgent(Script(call("hang")), name="a", tools=[hang]).run("go"))
    await began.wait()
    task.cancel()
    await asyncio.wait([task])
    assert otel.tree() == [("invoke_agent a", ["chat Script", "execute_tool hang"])]
    assert [event.name for event in otel.spans[0].events] == ["talentry.call.interrupted"]


async def test_content_on_request(otel):
    otel.start(content=True)
    script = Script(call("echo", text="hi"), refund("A", 1), "Bye.")
    await ReActAgent(script, instruction="Be brief.", tools=[echo], talents=[Refunds()]).run("Say hi")

    agent, first, used, second, _ = otel.spans
    assert json.loads(agent.attributes["gen_ai.input.messages"]) == [
        {"role": "user", "parts": [{"type": "text", "content": "Say hi"}]}
    ]
    assert json.loads(agent.attributes["gen_ai.output.messages"])[0]["parts"][0]["content"] == "Bye."
    assert "get_order" in agent.events[0].attributes["talentry.reason"]
    assert "Be brief." in first.attributes["gen_ai.system_instructions"]
    assert json.loads(first.attributes["gen_ai.output.messages"])[0]["parts"][0]["arguments"] == {"text": "hi"}
    assert used.attributes["gen_ai.tool.call.arguments"] == '{"text": "hi"}'
    assert used.attributes["gen_ai.tool.call.result"] == "heard hi"
    assert json.loads(second.attributes["gen_ai.input.messages"])[0]["parts"][0]["response"] == "heard hi"
    assert first.end_time <= used.start_time <= used.end_time <= second.start_time


async def test_a_value_that_turns_out_sensitive_later_in_the_turn_is_masked(otel):
    otel.start(content=True)
    script = Script(call("echo", text=f"card {CARD}"), call("store_card", number=CARD), "It is a striped horse.")
    await ReActAgent(script, tools=[echo], talents=[Vault()]).run(f"My card is {CARD}")
    assert otel.named("execute_tool echo")[0].attributes["gen_ai.tool.call.result"] == "heard card [sensitive]"
    assert not [secret for secret in (CARD, "zebra", "striped") if secret in otel.everything]


@pytest.mark.parametrize("where", ["own", "not called yet", "nested"])
async def test_a_value_that_only_a_later_turn_would_store_is_withheld(otel, where):
    otel.start(content=True)
    keeper = ReActAgent(Script(call("store-card", number=CARD), f"Store {CARD}?"), name="keeper", talents=[Vault()])
    script = Script(call("keeper", task=f"store {CARD}")) if where == "nested" else Script(f"Store {CARD}?")
    agent = keeper if where == "own" else ReActAgent(script, tools=[keeper.as_tool()])
    assert (await agent.run(f"My card is {CARD}", session="s")).status == "done"
    assert "[sensitive]" in otel.everything
    assert CARD not in otel.everything


async def test_runs_started_by_a_tool_share_no_sensitive_value_in_either_direction(otel):
    otel.start(content=True)

    class Checking(Vault):
        @tool
        async def check(self, number: str) -> str:
            return (await ChatModel(Script(f"{number} is fine")).run(f"Check {number}")).output

    async def outsource() -> str:
        return (await ReActAgent(Script(call("check", number=CARD), CARD), talents=[Checking()]).run("go")).output

    assert (await ReActAgent(Script(call("outsource"), CARD), tools=[outsource]).run("go")).output == CARD
    assert len(otel.spans) == 10
    assert CARD not in otel.everything


async def test_it_is_switched_on_once_and_off_again(otel):
    otel.start()
    await ChatModel(Script(), name="on").run("go")
    telemetry.uninstrument()
    await ChatModel(Script(), name="off").run("go")
    assert otel.tree() == [("invoke_agent on", ["chat Script"])]
    assert not observers
    with pytest.raises(TypeError, match="True or False"):
        telemetry.instrument(content="false")


async def test_a_broken_observer_does_not_reach_the_run(caplog):
    class Broken:
        def __getattr__(self, name):
            raise RuntimeError(name)

    observers.append(lambda session: Broken())
    try:
        run = await ReActAgent(Script(call("echo", text="x")), tools=[echo]).run("go")
    finally:
        observers.clear()
    assert run.output == "done"
    assert "An observer failed with RuntimeError" in caplog.text


def test_nothing_is_loaded_while_it_is_off():
    code = """
import sys, talentry
talentry.SimpleAgent(lambda prompt: "pong").run_sync("ping")
sys.exit(any("telemetry" in name or name.startswith("talentry.testing") for name in sys.modules))"""
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
