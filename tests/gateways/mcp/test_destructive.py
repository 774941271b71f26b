import pytest
from mcp import types
from mcp.server import Server

from talentry import Enforcer, ReActAgent, TalentDesc
from talentry.gateways import MCPGateway, OpenAPIGateway, RemoteTalent
from talentry.gateways.mcp import wire
from talentry.rules import at_most, read_only, shadow, untrusted
from talentry.testing import ScriptedModel, call

SPEC = {"openapi": "3.0.0", "paths": {"/a": {"delete": {"operationId": "drop"}, "post": {"operationId": "add"}}}}


async def verdict(name, talents, **options):
    return (await Enforcer(talents=talents, **options).conversation("s").check(name)).status


@pytest.mark.parametrize(
    ("options", "status"),
    [
        ({}, "waiting"),
        ({"rules": {"drop": [shadow(at_most(5, scope="session")), untrusted(), read_only()]}}, "waiting"),
        ({"rules": {"drop": [at_most(5, scope="session")]}}, "ok"),
        ({"write_rules": [at_most(5, scope="session")]}, "ok"),
        ({"confirm_destructive": False}, "ok"),
    ],
)
async def test_a_delete_without_a_rule_waits(options, status):
    gateway = OpenAPIGateway(SPEC, **options)
    assert [await verdict(name, [gateway]) for name in ("drop", "add")] == [status, "ok"]


async def test_rules_from_elsewhere_count_unless_the_agent_shadows_them():
    gateway, rules = OpenAPIGateway(SPEC), {"drop": [at_most(5, scope="session")]}
    assert await verdict("drop", [gateway], rules=rules) == "ok"
    assert await verdict("drop", [gateway, TalentDesc("Policy", rules=rules)]) == "ok"
    agent = ReActAgent(ScriptedModel(call("drop")), talents=[gateway], rules=rules, shadow=True)
    assert (await agent.run("Go")).status == "waiting"


async def test_a_deferred_delete_waits_and_runs_once_approved():
    model = ScriptedModel(call("call_tool", name="drop", arguments={}), "ok")
    agent = ReActAgent(model, talents=[OpenAPIGateway(SPEC, budget=1)])
    run = await agent.run("Go")
    assert [call.name for call in run.pending] == ["drop"]
    assert "needs a base_url" in str((await agent.resume(run.id, approve=run.pending[0].id)).trace)


async def test_only_an_explicit_hint_counts(host):
    hints = {
        "drop": types.ToolAnnotations(destructive_hint=True),
        "both": types.ToolAnnotations(destructive_hint=True, read_only_hint=True),
        "add": types.ToolAnnotations(read_only_hint=False),
        "bare": None,
    }

    async def list_tools(request, params):
        tools = [types.Tool(name=name, input_schema={"type": "object"}, annotations=a) for name, a in hints.items()]
        return types.ListToolsResult(tools=tools, _meta={wire.EXTENSION: {"active": True}})

    url = await host(Server("s", on_list_tools=list_tools).streamable_http_app())
    for options, waiting in [
        ({}, ["drop", "both"]),
        ({"trusted": True}, ["drop"]),
        ({"confirm_destructive": False}, []),
    ]:
        for prefix, talent in [("s__", MCPGateway({"s": {"url": url}}, **options)), ("", RemoteTalent(url, **options))]:
            async with talent:
                assert [name for name in hints if await verdict(prefix + name, [talent]) == "waiting"] == waiting
