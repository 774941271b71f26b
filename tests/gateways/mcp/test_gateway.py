"""MCPGateway against servers that the SDK runs."""

import asyncio
import gc
import json
import os
import signal
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from mcp import types
from mcp.server import Server
from starlette.responses import Response

from talentry import DefinitionError, Media, ReActAgent, TalentDesc, ToolError, tool
from talentry.gateways import MCPGateway, TalentServer
from talentry.gateways.mcp import remote_tools, source
from talentry.gateways.mcp.config import read_servers
from talentry.rules import after, at_most
from tests.gateways.mcp import kb, sloppy
from tests.support import Refunds, Script, call, refusals


@pytest.fixture
def log(tmp_path):
    return tmp_path / "log"


@pytest.fixture
def stdio(log):
    return lambda label: {"command": sys.executable, "args": [kb.__file__, label, log]}


@pytest.fixture
async def url(host, log):
    return await host(kb.make("web", log).streamable_http_app())


async def play(gateway, *steps, **options):
    model = Script(*steps)
    model.run = await ReActAgent(model, talents=[gateway]).run("go", **options)
    return model


async def pid_of(gateway, server="kb"):
    return int((await play(gateway, call(f"{server}__pid"))).observations[0])


def is_alive(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    return True


async def until(condition):
    async with asyncio.timeout(30):
        while not condition():  # noqa: ASYNC110 - another process is waited for
            await asyncio.sleep(0.02)


async def test_two_servers_share_a_tool_name(stdio, url):
    async with MCPGateway({"mcpServers": {"hr": stdio("hr"), "it": {"url": url}}}) as gateway:
        model = await play(gateway, [call("hr__search_kb", query="leave"), call("it__search_kb", query="vpn")])
        assert model.observations == ["hr: leave", "web: vpn"]
        assert "Cite hr." in model.requests[0].system
        await gateway.remove_server("hr")
        assert [tool.name for tool in await gateway.search("knowledge")] == ["it__search_kb"]
        gateway.add_server("legal", url)
        assert {tool.name for tool in await gateway.search("knowledge")} == {"it__search_kb", "legal__search_kb"}


async def test_gateways_close_in_any_order_and_from_any_task(stdio):
    first, second = MCPGateway({"kb": stdio("a")}), MCPGateway({"kb": stdio("b")})
    await first.__aenter__()
    await second.__aenter__()
    pids = await pid_of(first), await pid_of(second)
    await first.__aexit__(None, None, None)
    assert not is_alive(pids[0]) and await pid_of(second) == pids[1]
    await asyncio.gather(second.aclose(), second.aclose(), first.aclose())
    assert not is_alive(pids[1])


def test_one_process_serves_many_event_loops_and_ends_with_its_gateway(stdio):
    gateway = MCPGateway({"kb": stdio("a")})
    assert "kb__pid" in [tool.name for tool in gateway.catalog]
    pid = asyncio.run(pid_of(gateway))
    assert asyncio.run(pid_of(gateway)) == pid
    del gateway
    asyncio.run(until(lambda: gc.collect() is None or not is_alive(pid)))


async def test_a_dead_stdio_server_is_started_again_and_the_call_is_not_replayed(stdio, log):
    async with MCPGateway({"kb": stdio("a")}) as gateway:
        model = await play(gateway, call("kb__crash"), call("kb__pid"), call("kb__crash"))
        died, pid = model.observations
        assert [pending.kind for pending in model.run.pending] == ["approval"]  # the model's own repeat
        assert "went away" in died and "may have had its effect" in died
        os.kill(int(pid), signal.SIGKILL)
        await until(lambda: not is_alive(int(pid)))
        assert await pid_of(gateway) != int(pid)  # a death between calls costs no call
    assert log.read_text() == "crash\n"


async def test_a_dead_http_server_fails_the_call_at_once_and_is_found_again(spawn, port, log):
    command = sys.executable, kb.__file__, "web", log, str(port)
    await spawn(*command)
    async with MCPGateway({"kb": f"http://127.0.0.1:{port}/mcp?key=hunter2"}) as gateway:
        died, down = (await play(gateway, call("kb__crash"), call("kb__pid"))).observations
        assert "may have had its effect" in died
        assert "cannot be reached" in down and "may have" not in down and "hunter2" not in died + down
        assert (await spawn(*command)).pid == await pid_of(gateway)
    assert log.read_text() == "crash\n"


@pytest.fixture
async def old(monkeypatch):
    monkeypatch.setattr(remote_tools, "PROBE_SECONDS", 0.2)
    entry = {"command": sys.executable, "args": [sloppy.__file__], "env": {"API_KEY": "hunter2-hunter2"}}
    async with MCPGateway({"old": entry}) as gateway:
        yield gateway


async def test_a_sloppy_old_server_keeps_its_tools_and_its_key(old):
    data, leak = (await play(old, call("old__data"), call("old__leak"))).observations
    assert json.loads(data) == {"total": 1} and "401 for ?key=[secret]" in leak


async def test_a_declared_write_that_loses_its_server_waits_for_a_person(old):
    assert [pending.kind for pending in (await play(old, call("old__pay"))).run.pending] == ["unknown"]
    assert (await play(old, call("old__data"))).observations == ['{"total": 1}']


@pytest.mark.parametrize("status", [500, 503, 504])
async def test_a_call_that_a_server_fails_on_is_not_repeated_unasked(host, log, status):
    app = kb.make("web", log).streamable_http_app()

    async def proxy(scope, receive, send):
        is_call = (b"mcp-method", b"tools/call") in scope.get("headers", ())
        await (Response(status_code=status) if is_call else app)(scope, receive, send)

    async with MCPGateway({"kb": await host(proxy)}) as gateway:
        model = await play(gateway, call("kb__pid"), call("kb__pid"))
    assert f"HTTP {status}" in model.observations[0]
    assert [pending.kind for pending in model.run.pending] == ["approval"]


@pytest.mark.parametrize(("trusted", "status"), [(False, "waiting"), (["kb"], "done")])
async def test_hints_waive_approval_only_on_a_trusted_server(url, trusted, status):
    async with MCPGateway({"kb": {"url": url, "trusted": True}}, trusted=trusted, confirm_writes=True) as gateway:
        assert (await play(gateway, call("kb__search_kb", query="x"))).run.status == status
        assert (await play(gateway, call("kb__pid"))).run.status == "waiting"


async def test_rules_validation_and_filters_hold_for_a_tool_that_is_not_listed(url):
    rules = {"kb__pid": [after("kb__search_kb")], "kb__fail": [at_most(1, scope="run")]}
    async with MCPGateway({"kb": {"url": url, "disabledTools": ["cr*"]}}, rules=rules, budget=5) as gateway:
        inner = [("pid", {}), ("search_kb", {"query": 1}), ("crash", {}), ("fail", {}), ("fail", {})]
        model = await play(gateway, *(call("call_tool", name=f"kb__{n}", arguments=given) for n, given in inner))
    assert [tool for tool, _ in refusals(model.run)] == ["kb__pid", "kb__search_kb", "kb__crash", "kb__fail"]
    with pytest.raises(DefinitionError, match="called kb__pid here"):
        await MCPGateway({"kb": url}, rules={"pid": rules["kb__pid"]}).__aenter__()


async def test_a_write_that_times_out_waits_for_a_person(url):
    async with MCPGateway({"kb": url}, timeout=0.1) as gateway:
        assert [pending.kind for pending in (await play(gateway, call("kb__hang"))).run.pending] == ["unknown"]


async def test_a_server_may_add_tools(url):
    async with MCPGateway({"kb": url}) as gateway:
        assert (await play(gateway, call("kb__grow"))).observations == ["[1, 2]"]
        async with asyncio.timeout(30):
            while not await gateway.search("sprout"):  # noqa: ASYNC110 - the notice comes on a stream of its own
                await asyncio.sleep(0.02)
        assert (await play(gateway, call("kb__sprout"))).observations == ["grown"]


async def test_pages_and_odd_names(host):
    async def list_tools(request, params):
        page = int((params and params.cursor) or 0)
        schema = {"type": "object", "properties": {"self": {"type": "string"}, "ctx": {"type": "string"}}}
        return types.ListToolsResult(tools=[types.Tool(name=f"kb.查询{page}", input_schema=schema)], next_cursor="1")

    async def call_tool(request, params):
        assert not [key for key in request.meta if "talentry" in key]
        return types.CallToolResult(content=[], structured_content={params.name: params.arguments})

    server = Server("odd", on_list_tools=list_tools, on_call_tool=call_tool)
    async with MCPGateway({"odd": await host(server.streamable_http_app())}) as gateway:
        assert [tool.name for tool in gateway.catalog] == ["odd__kb.查询0", "odd__kb.查询1"]
        model = await play(gateway, call("odd__kb.查询1", self="a", ctx="b"))
    assert json.loads(model.observations[0]) == {"kb.查询1": {"self": "a", "ctx": "b"}}


async def test_a_missing_server_does_not_hold_up_the_others(url, tmp_path, monkeypatch, caplog, stdio):
    late = tmp_path / "late"
    monkeypatch.setenv("HOME", str(tmp_path))
    servers = {"kb": url, "late": stdio("a") | {"cwd": "~/late"}, "typo": {"command": "no-such-program"}}
    async with MCPGateway(servers) as gateway:
        assert "typo is not available" in (await play(gateway)).requests[0].system and await pid_of(gateway)
        assert "no-such-program: No such file" in gateway.failures["typo"] and "no-such-program" in caplog.text
        late.mkdir()
        monkeypatch.setattr(source, "RETRY_SECONDS", 0)
        while "late" in gateway.failures:
            await gateway.load()
        assert await pid_of(gateway, "late")


@pytest.mark.parametrize(("code", "cause"), [("pass", "ended before it answered"), ("[*open(0)]", "within 0.5 s")])
async def test_a_program_that_is_no_server(code, cause):
    patience = 30 if code == "pass" else 0.5
    with pytest.raises(ToolError, match=cause):
        await MCPGateway({"kb": {"command": sys.executable, "args": ["-c", code]}}, connect_timeout=patience).connect()


async def test_media_passes_through_server_and_client(host):
    files = [Media("image/png", b"\x89PNG"), Media("audio/wav", b"RIFF"), Media("application/pdf", b"%PDF-")]
    served = TalentServer(TalentDesc("Camera", tools=[tool(lambda: files, name="shoot")]))
    async with MCPGateway({"cam": await host(served.http_app())}) as gateway:
        assert (await play(gateway, call("cam__shoot"))).requests[-1].messages[-1].media == files


async def test_sessions_stay_apart_on_a_talentry_server(host):
    async with MCPGateway({"shop": await host(TalentServer(Refunds()).http_app())}) as gateway:
        await play(gateway, call("shop__get_order", order_id="A"), session="ann")
        refund = call("shop__refund", order_id="A", amount=5)
        assert "Refused" in (await play(gateway, refund, session="bob")).observations[0]
        assert (await play(gateway, refund, session="ann")).observations == ["refunded A"]


def test_the_usual_json(tmp_path, monkeypatch):
    monkeypatch.setenv("KEY", "hunter2")
    entries = {
        "files": {"command": "npx", "args": ["-y", "${MISSING:-here}", 8080], "env": {"KEY": "${KEY}"}},
        "web": {"type": "streamable-http", "url": "https://a.example/mcp", "headers": {"X-Key": "${env:KEY}"}},
        "off": {"command": "${MISSING}", "disabled": True},
    }
    text = json.dumps({"mcpServers": entries}, indent=2)
    (path := tmp_path / "mcp.json").write_bytes(("\ufeff" + text.replace("\n", "\r\n")).encode())
    files, web = read_servers(path)
    assert (files.args, files.env, web.headers) == (("-y", "here", "8080"), {"KEY": "hunter2"}, {"X-Key": "hunter2"})
    assert all(read_servers(same) == [files, web] for same in (text, str(path), entries, {"servers": entries}))
    assert "hunter2" not in repr([files, web])


@pytest.mark.parametrize(
    ("servers", "cause"),
    [
        (Path("missing.json"), "cannot be read"),
        ('{"a": ', "not valid JSON"),
        ("https://a.example/mcp", "a name"),
        ({"command": "npx"}, "by name"),
        ({"a": {}}, "either a `command` or a `url`"),
        ({"a": {"command": "x", "args": "-y z"}}, "`args` has to be a list"),
        ({"a": {"command": "${NOT_SET_ANYWHERE}"}}, "NOT_SET_ANYWHERE is not set"),
        ({"a": {"command": "x", "env": {"KEY": "${input:key}"}}}, "asks an editor"),
        ({"a": {"url": "a.example"}}, "http://"),
        ({"a": {"url": "http://a.example", "type": "ws"}}, "type is ws"),
        ({"a": {"url": "http://a.example", "headers": {"K": "a\nb"}}}, "headers"),
        ({"a": {"command": "x"}, "a__b": {"command": "x"}}, "could share names"),
    ],
)
def test_a_bad_configuration_names_its_cause(servers, cause):
    with pytest.raises(DefinitionError, match=cause):
        MCPGateway(servers)


_KEYS = st.sampled_from(["mcpServers", "command", "args", "env", "url", "headers", "type", "cwd", "allowedTools"])
_JSON = st.recursive(
    st.none() | st.integers() | st.sampled_from(["", "x", "http://a.example", "http://[", "${"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(_KEYS, inner, max_size=3),
)


@given(st.dictionaries(_KEYS, _JSON, max_size=3))
def test_any_entry_is_read_or_refused(entry):
    try:
        [endpoint] = read_servers({"a": entry})
    except DefinitionError as error:
        assert str(error).startswith("MCP server a: ")
    else:
        assert endpoint.transport in ("stdio", "http")
