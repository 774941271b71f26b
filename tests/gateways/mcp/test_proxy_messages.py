"""The proxy's messages on the wire, between a client and a server that are both written by hand."""

import asyncio
import contextlib
import itertools
import json
import os
import shutil
import sys
from pathlib import Path

import pytest
from mcp import Client, MCPError
from mcp.client._memory import InMemoryTransport

from talentry import DefinitionError, Enforcer
from talentry.enforcement.runs import RunManager
from talentry.gateways import MCPGateway, MCPProxy
from talentry.gateways.mcp.proxy.messages import read_message
from talentry.rules import after, approval, at_most
from tests.gateways.mcp.policy import RULES
from tests.gateways.mcp.test_conversations import sdk_server
from tests.gateways.mcp.test_gateway import play
from tests.support import call

HERE = Path(__file__).parent
HELLO = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}


class Peer:
    def __init__(self, write, read):
        self.write, self.read, self.ids = write, read, itertools.count(100)

    def send(self, method, **params):
        self.write({"jsonrpc": "2.0", "id": (id := next(self.ids)), "method": method, "params": params})
        return id

    async def request(self, method, **params):
        id = self.send(method, **params)
        while (message := await self.read()).get("id") != id:
            assert "method" in message
        return message

    async def call(self, name, how="", **params):
        return await self.request("tools/call", name=name, arguments={"how": how}, **params)

    async def state(self, name, how="", **params):
        return (await self.call(name, how, **params))["result"].get("_meta", {}).get("talentry/state", "passed")


class Till:
    def __init__(self, folder):
        self.log = folder / "log"
        self.command = [sys.executable, "-S", str(HERE / "till.py"), str(self.log)]

    def got(self, method):
        return [each for each in map(json.loads, self.log.read_text().splitlines()) if each.get("method") == method]

    @property
    def ran(self):
        return [message["params"]["name"] for message in self.got("tools/call")]

    @contextlib.asynccontextmanager
    async def behind(self, enforcer, **options):
        inbox = asyncio.Queue()
        async with MCPProxy(enforcer, self.command, **options)._connection(inbox.put_nowait) as receive:
            peer = Peer(receive, inbox.get)
            await peer.request("initialize", **HELLO)
            yield peer


@pytest.fixture
def till(tmp_path):
    return Till(tmp_path)


@pytest.mark.parametrize("log_only", [False, True])
async def test_what_the_sdk_does_not_know_passes(till, log_only):
    async with till.behind(Enforcer(rules=RULES, log_only=log_only)) as peer:
        peer.write(novel := {"jsonrpc": "2.0", "id": "a", "method": "x/y", "params": [10**30], "x-novel": {}})
        assert await peer.read() == {"jsonrpc": "2.0", "id": "a", "result": {"echo": novel | {"id": None}}}
        page = (await peer.request("tools/list", cursor="1"))["result"]
        assert (page["nextCursor"], page["tools"][0]["x-novel"]) == ("2", [1])
        done = await peer.call("other", _meta={"x": 1, "talentry/user_said": "private"}, novel=1)
        assert done["result"] == {"content": [{"type": "text", "text": "done \ud83d"}], "isError": False, "x-novel": 1}
        failed = await peer.call("other", "error")
        assert failed["error"] == {"code": 7, "message": "No.", "data": {"why": 1}, "x-novel": 1}
    sent = {"name": "other", "arguments": {"how": ""}, "_meta": {"x": 1}, "novel": 1}
    assert till.got("tools/call")[0]["params"] == sent and "private" not in till.log.read_text()


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('[{"id": 1, "method": "tools/call"}]', "Batches"),
        ('{"method": "tools/call"}', "needs an id"),
        ('{"id": null, "method": "tools/call"}', "id is text"),
        ('{"id": 1, "method": "ping", "Method": "tools/call"}', "`method`"),
        ('{"id": 1, "method": "tools/call", "param\u017f": {}}', "`params`"),
        ('{"id": 1, "method": "Tools/Call "}', "`tools/call`"),
        ('{"id": 1, "method": "tools/call\\u0000"}', "printable"),
        ('{"id": 1, "method": ["tools/call"]}', "printable"),
        ("[" * 100_000, "nested"),
        ("{", "valid JSON"),
    ],
    ids=lambda value: value[:40],
)
def test_a_message_that_a_server_might_take_for_a_call_is_rejected(line, cause):
    with pytest.raises(MCPError, match=cause):
        read_message(line.encode())


async def test_only_a_finished_success_is_evidence(till):
    async with till.behind(Enforcer(rules=RULES)) as peer:
        for params in ({"name": "other", "Name": "pay"}, {"name": ["pay"]}, {"name": "pay", "arguments": "{}"}):
            assert "error" in await peer.request("tools/call", **params)
        assert [await peer.state(name) for name in ("pay", "PAY")] == ["refused", "refused"]
        await peer.call("verify", "fail")
        await peer.call("verify", "error")
        # Another request with the same id must not answer for it.
        hanging = peer.send("tools/call", name="verify", arguments={"how": "hang"})
        await peer.call("other")
        peer.write({"jsonrpc": "2.0", "id": hanging, "method": "ping"})
        await peer.read()
        assert await peer.state("pay") == "refused"
        peer.write({"method": "notifications/cancelled", "params": {"requestId": hanging, "reason": "Bored."}})
        await peer.call("verify")
        assert [await peer.state("pay", "fail") for _ in range(3)] == ["passed", "passed", "refused"]
        assert await peer.state("verify", "hang") == "unknown"
    [cancelled], hung = till.got("notifications/cancelled"), till.got("tools/call")[2]
    assert cancelled["params"] == {"requestId": hung["id"], "reason": "Bored."}


@pytest.mark.parametrize(
    ("how", "method", "pretend", "state"),
    [
        ("task", "tasks/result", {}, "passed"),
        ("task", "tasks/get", {"status": "working"}, "refused"),
        ("task", "tasks/get", {"status": "failed"}, "refused"),
        ("new task", "tasks/get", {"status": "completed", "result": {"content": []}}, "passed"),
        ("new task", "tasks/get", {"status": "completed", "result": {"isError": True}}, "refused"),
    ],
)
async def test_a_task_is_checked_first_and_counts_once_it_has_ended(till, how, method, pretend, state):
    async with till.behind(Enforcer(rules=RULES)) as peer:
        assert await peer.state("pay", how, task={}) == "refused"
        assert "working" in json.dumps(await peer.call("verify", how, task={}))
        assert await peer.state("pay") == "refused"
        await peer.request(method, taskId="verify", pretend=pretend)
        assert await peer.state("pay") == state


async def test_tools_that_appear_or_change_later_are_guarded(till):
    rules = {"later": [at_most(1, scope="session")], "pay": [after("peek")]}
    async with till.behind(Enforcer(rules=rules)) as peer:
        assert "rules name later" in json.dumps(await peer.call("other")) and not till.ran
    async with till.behind(enforcer := Enforcer(rules=rules), allow_missing=True) as peer:
        assert await peer.state("later") == "error"
        await peer.call("other", "grow")
        assert [await peer.state("later") for _ in range(2)] == ["passed", "refused"]
        assert await peer.state("peek", "die") == "failed" and not await enforcer.runs(status="waiting")
        await peer.call("other", "harden")
        assert await peer.state("peek", "die") == "unknown"


async def test_a_server_that_dies_in_a_write_is_started_again_and_the_write_is_not(till):
    async with till.behind(enforcer := Enforcer()) as peer:
        await peer.request("resources/subscribe", uri="a:b")
        assert [await peer.state("pay", how) for how in ("die", "die", "")] == ["unknown", "unknown", "passed"]
    async with till.behind(enforcer) as peer:
        assert await peer.state("pay", "die") == "unknown"
    assert till.ran == ["pay", "pay"] and len(till.got("resources/subscribe")) == 2


@pytest.mark.parametrize("rules", [{"pay": [after("verify"), approval()]}, {"misspelt": [approval()]}])
async def test_log_only_passes_every_call_in_order(till, tmp_path, rules):
    enforcer = Enforcer(rules=rules, log_only=True, store=f"sqlite:///{tmp_path}/runs.db")
    names = ["pay", "peek", "unlisted", "pay", "peek"]
    async with till.behind(enforcer) as peer:
        for name in names:
            peer.send("tools/call", name=name, arguments={"to": 7, "extra": 1})
        assert [(await peer.read())["result"]["x-novel"] for _ in names] == [1] * len(names)
        assert ["error" in await peer.call("pay", "die") for _ in range(2)] == [True, True]
    assert till.ran == [*names, "pay", "pay"]
    assert len(await enforcer.runs()) == (7 if "pay" in rules else 0)
    enforcer.store.close()


def test_a_wrong_setup_is_refused_at_once():
    for server, options, cause in [
        (["no-such-program"], {}, "not found"),
        ("ftp://127.0.0.1", {}, "http://"),
        ("http://127.0.0.1", {"headers": {"Authorization": "${TALENTRY_UNSET}"}}, "not set"),
        ([sys.executable], {"headers": {"A": "b"}}, "URL"),
        ([sys.executable], {"conversation": ""}, "characters"),
    ]:
        with pytest.raises(DefinitionError, match=cause):
            MCPProxy(Enforcer(), server, **options)


async def test_the_command_started_in_an_unrelated_folder(till, tmp_path, monkeypatch):
    monkeypatch.setenv("TALENTRY_STORE_SECRET", "ours" * 10)
    (home := tmp_path / "home").mkdir()
    (elsewhere := tmp_path / "elsewhere").mkdir()
    policy, pipe = shutil.copy(HERE / "policy.py", home), asyncio.subprocess.PIPE
    env = os.environ | {"SHOP_KEY": "theirs", "TALENTRY_TOKEN": "ours"}
    command = [sys.executable, "-m", "talentry", "proxy", f"{policy}:enforcer", "--attr", "user=ann", "--"]
    process = await asyncio.create_subprocess_exec(
        *command, *till.command, "--attr", stdin=pipe, stdout=pipe, cwd=elsewhere, env=env
    )

    async def read():
        return json.loads(await process.stdout.readline())

    peer = Peer(lambda message: process.stdin.write(json.dumps(message).encode() + b"\n"), read)
    try:
        process.stdin.write(b'{"id":1,"method":"ping","method":"tools/call","params":{"name":"other","name":"pay"}}\n')
        assert (await read())["result"]["_meta"]["talentry/state"] == "refused"
        process.stdin.write(b'\n[]\n{"id":2,"method":"tools/call","params":{"name":"pay","name":"other"}}\n')
        assert "Batches" in (await read())["error"]["message"] and (await read())["id"] == 2
        assert '"pay"' not in till.log.read_text()
        seen = json.loads((await peer.call("verify", "env"))["result"]["content"][0]["text"])
        assert seen["SHOP_KEY"] == "theirs" and not {"TALENTRY_TOKEN", "TALENTRY_STORE_SECRET"} & seen.keys()
        peer.send("tools/call", name="pay")
    finally:
        process.stdin.close()
        rest, _ = await process.communicate()
    assert (json.loads(rest)["result"]["isError"], process.returncode) == (False, 0)
    assert not list(elsewhere.iterdir())
    manager = RunManager(f"sqlite:///{home}/.talentry/runs.db")
    assert {row.agent for row in await manager.store.runs()} == {"Till"}
    manager.store.close()


async def test_a_server_that_starts_after_the_clients_probe_has_timed_out(till, monkeypatch):
    monkeypatch.setattr("mcp.client.session.DISCOVER_TIMEOUT_SECONDS", 0.05)
    monkeypatch.setenv("TILL_DELAY", "0.3")
    async with Client(MCPProxy(Enforcer(rules=RULES), till.command).transport()) as client:
        assert (await client.call_tool("pay")).meta["talentry/state"] == "refused"


@pytest.mark.parametrize("has_handshake_only", [False, True])
async def test_an_agents_sessions_stay_apart_behind_one_connection(till, host, has_handshake_only):
    server = till.command if has_handshake_only else lambda: InMemoryTransport(sdk_server())
    plain = {"how": "grow"} if has_handshake_only else {}  # the SDK cannot read the usual result
    async with MCPGateway({"till": await host(MCPProxy(Enforcer(rules=RULES), server).http_app())}) as gateway:
        await play(gateway, call("till__verify", **plain), session="a")
        for session in "ba":
            [seen] = (await play(gateway, call("till__pay", **plain), session=session)).observations
            assert ("Refused" in seen) == (session == "b")
