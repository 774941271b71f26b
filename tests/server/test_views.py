"""What the server says of runs that have gateways, teams, interceptors and errors in them."""

import asyncio
import json
from dataclasses import replace

import pytest
from openai import AsyncOpenAI

from talentry import Interceptor, ReActAgent, Reply, SimpleAgent, TalentDesc, TeamAgent, ToolCall, ToolError, tool
from talentry.gateways import MCPGateway, OpenAPIGateway, ToolGateway
from talentry.guided import GuidedModel
from talentry.providers.text_mode import TextMode
from talentry.rules import after, only_if
from talentry.testing import ScriptedModel
from tests.server.desk import CALLERS, Obedient, make_agent, script, serving
from tests.support import call, look, refund


def connect(*_):
    raise ConnectionError("no route to the host hunter2")


@tool(read_only=True)
def read() -> str:
    connect()


def write() -> str:
    connect()


@tool(rules=[only_if(lambda args, ctx: connect())])
def ruled() -> str: ...


def before() -> str: ...


def behind() -> str: ...


def politely() -> str:
    raise ToolError("Sorry: we are closed.")


class Broken(Interceptor):
    async def on_tool(self, call, ctx, proceed):
        result = connect() if call.name == "before" else await proceed(call)
        return connect() if call.name == "behind" else result


async def test_an_exceptions_message_is_for_operators_wherever_it_was_raised():
    clerk = ReActAgent(ScriptedModel(then=ConnectionError("hunter2")), name="clerk", description="Helps.")
    team = TeamAgent(members=[clerk], protocol="sequential", name="team", description="Helps.")
    tools = [read, write, ruled, before, behind, politely, clerk.as_tool(), team.as_tool()]
    calls = [*map(call, ["read", "write", "ruled", "before", "behind", "politely"])]
    calls += [call("clerk", task="go"), call("team", task="go")]
    async with serving(make_agent(tools=tools, interceptors=[Broken()])) as desk:
        run = await desk.run("ann", script(*calls, answer="Done."))
        seen, whole = [json.dumps(await desk.events(who, run)) for who in ("ann", "root")]
        assert run["status"] == "done" and whole.count("hunter2") >= 7
        assert "hunter2" not in seen and "ConnectionError" in seen and "Sorry: we are closed." in seen
        assert (await desk.get("ann", "/api/runs?q=hunter2"))["runs"] == []


async def test_runs_are_found_by_a_tool_alone(desk):
    looked, _ = await desk.run("ann", script(look("A"))), await desk.run("ann", "Hello")
    assert [run["id"] for run in (await desk.get("ann", "/api/runs?tool=get_order"))["runs"]] == [looked["id"]]


async def test_openais_client_retrieves_the_model(desk):
    async with AsyncOpenAI(base_url=f"{desk.url}/v1", api_key="ann") as client:
        assert (await client.models.retrieve("desk")).id == "desk"


async def states_in(desk, run):
    procedures = (await desk.get("root", f"/api/operator/runs/{run['id']}/procedures"))["procedures"]
    return [{node["name"]: node.get("state") for node in procedure["tools"]} for procedure in procedures]


async def test_the_graph_follows_the_tools_behind_a_gateway():
    def find() -> str: ...
    def void() -> str: ...
    def purge() -> str: ...

    rules = {"void": [after("find")], "purge": [after("void")]}
    gateway = ToolGateway([find, void, purge, politely], rules=rules, budget=1, visible=lambda t, _: t.name != "purge")
    async with serving(ReActAgent(Obedient(), talents=[gateway])) as desk:
        [idle] = await states_in(desk, await desk.run("root", "Hello"))
        [found] = await states_in(desk, await desk.run("root", script(ToolCall("call_tool", {"name": "find"}))))
        [row] = (await desk.get("root", "/api/operator/talents"))["talents"]
    assert idle.items() >= {"find": "open", "void": "locked", "purge": "asleep"}.items()
    assert found.items() >= {"find": "done", "void": "open", "purge": "asleep"}.items()
    assert (row["tool_count"], row["tokens"]) == (4, gateway.budget)


async def test_a_nested_agents_talent_does_not_put_its_namesake_to_sleep():
    asleep = TalentDesc("Shop", tools=[write], is_supported=False)
    clerk = ReActAgent(Obedient(), name="clerk", description="Helps.", talents=[asleep])
    lead = ReActAgent(Obedient(), talents=[TalentDesc("Shop", tools=[read])], tools=[clerk.as_tool()])
    async with serving(lead) as desk:
        states = await states_in(desk, await desk.run("root", script(call("clerk", task="Hello"))))
    assert states == [{"read": "open", "clerk": "done"}, {"write": "asleep"}]


class Redacting(Interceptor):
    async def on_model(self, request, proceed):
        return await proceed(replace(request, system="Other."))


class Caching(Interceptor):
    async def on_model(self, request, proceed):
        return Reply.of("Cached.")


def echo():
    return SimpleAgent(lambda prompt: "Hello.", name="echo")


@pytest.mark.parametrize(
    ("make", "fate", "mode"),
    [
        (lambda: make_agent(interceptors=[Interceptor()]), "sent", "native"),
        (lambda: make_agent(interceptors=[Redacting()]), "changed", "native"),
        (lambda: make_agent(interceptors=[Caching()]), "intercepted", "native"),
        (lambda: TeamAgent(members=[echo()], protocol="sequential"), "led", "native"),
        (lambda: ReActAgent(TextMode(ScriptedModel("Final Answer: Hi.")), tools=[read]), "sent", "text"),
        (lambda: ReActAgent(GuidedModel(ScriptedModel()), tools=[read]), "sent", "guided"),
    ],
)
async def test_a_request_says_whether_the_model_got_it_like_that(make, fate, mode, request):
    if mode == "guided":
        request.getfixturevalue("embedder")
    async with serving(make()) as desk:
        run = await desk.run("root", "Hello")
        seq = next(at for at, event in await desk.events("root", run) if event["type"] == "ModelReplied")
        shown = await desk.get("root", f"/api/operator/runs/{run['id']}/requests/{seq}")
        await desk.get("root", f"/api/operator/runs/{run['id']}/requests/{'9' * 5000}", expect=404)
    assert (shown["fate"], shown["tool_mode"]) == (fate, mode)


async def test_a_long_session_is_read_once_and_then_only_its_news(desk, monkeypatch):
    runs = [await desk.run("ann", script(look("A"), answer="Seen."), session="long") for _ in range(20)]
    store, loaded = desk.agent.store, []
    session, load = await store.session_of(runs[0]["id"]), store.load

    async def counted(*arguments):
        events = await load(*arguments)
        loaded.append(len(events))
        await asyncio.sleep(0)  # so that readers overlap
        return events

    secret = await desk.agent.run(script(call("read_card")), session=session, attrs=CALLERS["ann"].run_attrs)
    monkeypatch.setattr(store, "load", counted)
    streams = await asyncio.gather(*(desk.events("root", run) for run in [*runs, {"id": secret.id}]))
    assert max(loaded) <= len(secret.trace) + 1
    assert [int(at) for events in streams for at, _ in events if at] == list(range(len(await load(session))))
    assert "4111222233334444" not in json.dumps(streams)

    await desk.agent.delete_session(session)
    anew = await desk.run("ann", "Hello", session="long")
    assert anew["output"] == "Hello"
    await desk.get("ann", f"/api/runs/{runs[0]['id']}", expect=404)


async def test_whoever_decides_second_and_otherwise_is_told(desk):
    run = await desk.run("ann", script(look("B"), refund("B", 200)))
    for _ in range(2):
        await desk.decide("boss", run, "approve", arguments={"amount": 180})
    await desk.decide("root", run, "approve", expect=409, arguments={"amount": 150})
    assert desk.agent.talents["Refunds"].paid == [("B", 180)]

    asked = await desk.run("ann", script(call("ask_user", question="Which?")))
    for text, status in [("A", 200), ("A", 200), ("B", 409)]:
        await desk.decide("ann", asked, "answer", expect=status, text=text)


async def test_a_gateway_that_cannot_be_loaded_is_shown_and_can_be_switched_off(desk, tmp_path):
    down = MCPGateway({"gone": {"command": str(tmp_path / "gone")}}, name="Down")
    # Served by this very event loop, so it would time out if the server waited for it by blocking.
    missing = OpenAPIGateway(f"{desk.url}/openapi.json", name="Missing", timeout=600)
    async with serving(ReActAgent(Obedient(), talents=[down, missing])) as other:
        talents = (await other.get("root", "/api/operator/talents"))["talents"]
        assert [(talent["name"], talent["tool_count"]) for talent in talents] == [("Down", 0), ("Missing", 0)]
        await other.get("root", "/api/operator/procedures")
        await other.post("root", "/api/operator/talents", {"name": "Missing", "enabled": False})
        assert (await other.run("ann", "Hello"))["status"] == "done"
