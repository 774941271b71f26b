"""Each adapter, on the tools of a real MCP server."""

import asyncio
import sys
import warnings
from pathlib import Path

import pytest
from fastmcp.client.transports import StdioTransport

from talentry import Enforcer
from talentry.enforcement.external_results import value_from_mcp
from talentry.rules import after, at_most

SERVER = str(Path(__file__).with_name("mcp_shop.py"))


def transport(payments):
    return StdioTransport(sys.executable, [SERVER, str(payments)], keep_alive=False, log_file=payments.with_name("log"))


async def with_pydantic_ai(enforcer, payments, replies):
    from pydantic_ai import Agent, DeferredToolRequests
    from pydantic_ai.mcp import MCPToolset

    from tests.integrations.drive_pydantic_ai import Rules, scripted

    agent = Agent(scripted(*replies), toolsets=[MCPToolset(transport(payments))], capabilities=[Rules(enforcer)])
    await agent.run("Pay", conversation_id="s", retries=9, output_type=[str, DeferredToolRequests])


async def with_langchain(enforcer, payments, replies):
    from langchain.agents import create_agent
    from langsmith import tracing_context

    from tests.integrations.drive_langchain import Rules, fake_model

    with warnings.catch_warnings(action="ignore"):  # it is in beta
        from langchain.mcp import MCPAdapter

    async with MCPAdapter(transport(payments)) as server:
        agent = create_agent(fake_model(*replies), await server.list_tools(), middleware=[Rules(enforcer)])
        with tracing_context(enabled=False):
            await agent.ainvoke({"messages": "Pay"}, {"configurable": {"thread_id": "s"}})


async def with_openai_agents(enforcer, payments, replies):
    from agents import Agent, RunConfig, Runner
    from agents.mcp import MCPServerStdio
    from agents.testing import ScriptedModel

    from tests.integrations.drive_openai_agents import Rules, step

    command = {"command": sys.executable, "args": [SERVER, str(payments)]}
    async with MCPServerStdio(command, cache_tools_list=True, client_session_timeout_seconds=60) as server:
        agent = Rules(enforcer).guard(Agent("Shop", model=ScriptedModel(map(step, replies)), mcp_servers=[server]))
        await Runner.run(agent, "Pay", run_config=RunConfig(group_id="s", tracing_disabled=True), max_turns=20)


EACH = pytest.mark.parametrize("run", [with_pydantic_ai, with_langchain, with_openai_agents])


def pay(then="answer"):
    return [("pay", {"then": then})]


async def paid(payments):
    return (await asyncio.to_thread(payments.read_text, "utf-8")).split()


@EACH
async def test_false_is_no_evidence_and_an_error_may_have_had_an_effect(run, tmp_path):
    checks = ["verify", "verify_as_text"]
    rules = [*(after(name, where=lambda found, args: found) for name in checks), at_most(2, scope="session")]
    typed, as_text = ({code: [(name, {"code": code})] for code in ("right", "wrong")} for name in checks)
    replies = [typed["wrong"], as_text["right"], pay("1"), typed["right"], as_text["wrong"], pay("2"), as_text["right"]]
    await run(Enforcer(rules={"pay": rules}), tmp_path / "paid", [*replies, pay("fail"), pay("3"), pay("4"), "Done."])
    assert await paid(tmp_path / "paid") == ["fail", "3"]


@EACH
async def test_a_write_whose_server_dies_is_put_to_a_person_and_not_repeated(run, tmp_path):
    enforcer = Enforcer()
    for replies in [pay("exit"), "Unsure."], [pay("exit"), "It waits."]:
        await run(enforcer, tmp_path / "paid", replies)
    assert await paid(tmp_path / "paid") == ["exit"]
    assert [pending.name for run in await enforcer.runs(status="waiting") for pending in run.pending] == ["pay"]


@pytest.mark.parametrize(
    ("texts", "data", "value"),
    [
        (["false"], None, False),
        (["1", "2"], None, [1, 2]),
        ([], None, None),
        (["123"], {"result": "123"}, "123"),
        (['{"result": false}'], {"result": False}, {"result": False}),
        (["Fine."], {"total": 5}, {"total": 5}),
    ],
)
def test_the_value_in_a_result(texts, data, value):
    assert value_from_mcp(texts, data) == value
