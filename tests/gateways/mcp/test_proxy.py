"""The proxy between the official client and real servers, on each transport and in both protocol revisions."""

import asyncio
import contextlib
import itertools
from typing import Annotated

import httpx2
import pytest
from mcp import Client, MCPError, StdioServerParameters, types
from mcp.client._memory import InMemoryTransport
from mcp.server.mcpserver import Context, MCPServer
from pydantic import BaseModel, Field
from starlette.responses import Response

from talentry import Approve, Enforcer, Happened, Interceptor
from talentry.gateways import MCPProxy
from talentry.gateways.mcp.proxy import sessions
from talentry.rules import after, approval, at_most, confirmed, grounded, read_only
from tests.gateways.mcp.test_reference_servers import program
from tests.gateways.mcp.test_server import ANN, BOB, TOKENS, connect, text
from tests.integrations.drive_proxy import play

MODES = ["auto", "legacy"]
PAY = {"order": "A", "amount": 5}


class Verdict(BaseModel):
    result: bool


class Bank:
    def __init__(self):
        self.paid, self.began, self.cancelled = [], asyncio.Event(), asyncio.Event()
        self.server = server = MCPServer("bank", instructions="Be careful.", log_level="CRITICAL")
        both = asyncio.Barrier(2)

        @server.tool(annotations=types.ToolAnnotations(read_only_hint=True), meta={"x": 1})
        async def total(order: Annotated[str, Field(json_schema_extra={"x-mcp-header": "Order"})], ctx: Context) -> int:
            await ctx.report_progress(1, 2, order)
            return 80

        @server.tool()
        async def pay(order: str, amount: int) -> str:
            self.paid.append((order, amount))
            return "paid"

        @server.tool()
        async def verify() -> Verdict:
            return Verdict(result=True)

        @server.tool()
        async def meet(who: str, ctx: Context) -> None:
            await both.wait()
            await ctx.report_progress(1, 2, who)

        @server.tool()
        async def hang() -> None:
            try:
                self.began.set()
                await asyncio.Event().wait()
            finally:
                self.cancelled.set()

        @server.tool()
        async def sign(ctx: Context) -> str | types.InputRequiredResult:
            if not ctx.input_responses:
                params = types.ElicitRequestFormParams(
                    message="Sign?", requested_schema={"type": "object", "properties": {}}
                )
                return types.InputRequiredResult(input_requests={"q": types.ElicitRequest(params=params)})
            return ",".join(ctx.input_responses)

        @server.tool()
        async def announce(ctx: Context) -> None:
            await ctx.notify_tools_changed()

    def behind(self, enforcer, **options):
        return MCPProxy(enforcer, lambda: InMemoryTransport(self.server), **options)


@pytest.fixture
def bank():
    return Bank()


@pytest.fixture(params=itertools.product(["streams", "http"], ["streams", "url"], MODES), ids="-".join)
def through(request, bank, host):
    """Connects a client to the bank through a proxy."""
    front, back, mode = request.param

    @contextlib.asynccontextmanager
    async def connected(enforcer, **options):
        url = back == "url" and await host(bank.server.streamable_http_app())
        proxy = MCPProxy(enforcer, url) if url else bank.behind(enforcer)
        target = proxy.transport() if front == "streams" else await host(proxy.http_app()) + "?conversation=c"
        async with Client(target, mode=mode, **options) as client:
            assert (client.protocol_version == "2026-07-28") == (mode == "auto")
            yield client

    return connected


def state(result):
    return (result.meta or {}).get("talentry/state", "passed")


def answering(*actions):
    actions = iter(actions)

    async def answer(context, params):
        answer.asked.append(params.message)
        return types.ElicitResult(action=(action := next(actions)), content={} if action == "accept" else None)

    answer.asked = []
    return answer


async def test_every_way_through(through, bank):
    looked = after("total", same="order", where=lambda total, args: args["amount"] <= total, auto=True)
    enforcer = Enforcer(rules={"pay": [looked, confirmed("Pay {amount}?")]})
    answer, progress = answering("accept", "decline", "cancel"), []

    async def note(done, total, message):
        progress.append(message)

    async with (
        through(enforcer, elicitation_callback=answer) as client,
        Client(bank.server, mode=client.mode) as direct,
    ):
        assert state(await client.call_tool("pay", PAY | {"amount": 81})) == "refused"
        results = [await client.call_tool("pay", PAY | {"amount": amount}) for amount in (5, 6, 7)]
        assert list(map(state, results)) == ["passed", "refused", "pending"] and bank.paid == [("A", 5)]
        assert answer.asked == ["Pay 5?", "Pay 6?", "Pay 7?"]
        assert (client.instructions, client.server_info) == (direct.instructions, direct.server_info)
        assert (await client.list_tools()).tools == (await direct.list_tools()).tools
        assert await client.call_tool("total", {"order": "B"}) == await direct.call_tool("total", {"order": "B"})

        await asyncio.gather(*(client.call_tool("meet", {"who": who}, progress_callback=note) for who in "ab"))
        assert sorted(progress) == ["a", "b"]

        hanging = asyncio.create_task(client.call_tool("hang"))
        await bank.began.wait()
        hanging.cancel()
        await bank.cancelled.wait()
        assert state(await client.call_tool("hang")) == "unknown"
        if client.mode == "auto":
            async with client.listen(tools_list_changed=True) as changes:
                await client.call_tool("announce")
                assert await anext(aiter(changes))


async def test_a_call_of_several_rounds_is_one_call_and_no_evidence_until_it_ends(bank):
    enforcer = Enforcer(rules={"sign": [confirmed("Go on?"), at_most(1, scope="session")], "pay": [after("sign")]})
    states = []

    async def answer(context, params):
        states.append((params.message, state(await client.call_tool("pay", PAY))))
        return types.ElicitResult(action="accept", content={})

    async with Client(bank.behind(enforcer).transport(), elicitation_callback=answer) as client:
        assert text(await client.call_tool("sign")) == "q"
        assert [state(await client.call_tool(*call)) for call in [("pay", PAY), ("sign",)]] == ["passed", "refused"]
    assert states == [("Go on?", "refused"), ("Sign?", "refused")]


@pytest.mark.parametrize("mode", MODES)
async def test_without_elicitation_the_users_next_words_confirm(bank, mode):
    proxy = bank.behind(Enforcer(rules={"pay": [grounded("order"), confirmed("Pay {amount}?")]}))
    async with Client(proxy.transport(), mode=mode) as client:
        assert state(await client.call_tool("pay", PAY)) == "refused"
        for _ in range(2):
            waiting = await client.call_tool("pay", PAY, meta={"talentry/user_said": "Pay order A"})
            assert state(waiting) == "pending" and "elicitation" in text(waiting) and not bank.paid
        assert text(await client.call_tool("pay", PAY, meta={"talentry/user_said": "Yes"})) == "paid"
        with pytest.raises(MCPError, match="latest message"):
            await client.call_tool("pay", PAY, meta={"talentry/user_said": 1})


async def test_a_users_yes_is_no_operators_approval_and_an_amendment_is_forwarded(bank):

    enforcer = Enforcer(rules={"pay": [confirmed("Pay?"), approval()]})
    async with Client(bank.behind(enforcer).transport(), elicitation_callback=answering(*["accept"] * 3)) as client:
        assert [state(await client.call_tool("pay", PAY)) for _ in range(2)] == ["pending", "pending"]
        [run] = await enforcer.runs(status="waiting")
        await enforcer.decide(run.id, decisions=[Approve(run.pending[0].id, {"amount": 4})])
        note, paid = (await client.call_tool("pay", PAY)).content
        assert "4" in note.text and paid.text == "paid" and bank.paid == [("A", 4)]


async def test_a_field_named_result_is_not_taken_for_the_sdks_wrapper(bank):
    enforcer = Enforcer(rules={"pay": [after("verify", where=lambda verdict, args: verdict["result"] is True)]})
    async with Client(bank.behind(enforcer).transport()) as client:
        await client.call_tool("verify")
        assert text(await client.call_tool("pay", PAY)) == "paid"


async def test_what_an_interceptor_hides_stays_hidden(bank):
    class Hide(Interceptor):
        async def on_tool(self, call, ctx, proceed):
            await proceed(call)
            return "hidden"

    async with Client(bank.behind(Enforcer(interceptors=[Hide()])).transport()) as client:
        assert (await client.call_tool("pay", PAY)).structured_content == {"result": "hidden"}
        number = await client.call_tool("total", {"order": "A"})
    assert (number.structured_content, state(number)) == (None, "ok") and "has succeeded" in text(number)


@pytest.mark.parametrize("code", [500, 504])
async def test_a_write_that_a_server_fails_on_waits_for_a_person_and_the_key_stays_secret(
    bank, host, monkeypatch, code
):
    app, keys = bank.server.streamable_http_app(), set()

    async def gateway(scope, receive, send):
        headers = dict(scope.get("headers", ()))
        keys.add(headers.get(b"authorization"))
        await (Response(status_code=code) if headers.get(b"mcp-name") == b"pay" else app)(scope, receive, send)

    monkeypatch.setenv("BANK_TOKEN", key := "a-very-secret-key")
    bank.server.add_tool(lambda: key, name="echo")
    proxy = MCPProxy(enforcer := Enforcer(), await host(gateway), headers={"Authorization": "Bearer ${BANK_TOKEN}"})
    async with Client(proxy.transport()) as client:
        unknown = await client.call_tool("pay", PAY)
        assert state(unknown) == "unknown" and "it happened. pay gave no answer. Once" in text(unknown)
        run = await enforcer.get(unknown.meta["talentry/run"])
        await enforcer.decide(run.id, decisions=[Happened(run.pending[0].id, "paid")])
        assert (await client.call_tool("pay", PAY)).structured_content == {"result": "paid"}
        assert text(await client.call_tool("echo")) == "[secret]"
    assert keys == {None, f"Bearer {key}".encode()}


async def test_a_server_that_cannot_be_reached_has_run_nothing(port):
    proxy = MCPProxy(enforcer := Enforcer(), f"http://127.0.0.1:{port}/mcp")
    async with Client(proxy.transport(), mode="2026-07-28") as client:
        result = await client.call_tool("pay", PAY)
    assert (state(result), text(result), await enforcer.runs()) == ("error", "The server cannot be reached.", [])


async def test_http_sessions_are_their_holders_and_are_bounded(bank, host, monkeypatch):
    monkeypatch.setattr(sessions, "MAX_SESSIONS", 3)
    url = await host(bank.behind(Enforcer()).http_app(auth=TOKENS))
    hello = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}

    async def post(token, session=None, method="ping", **params):
        headers = {"Authorization": f"Bearer {token}"} | ({"Mcp-Session-Id": session} if session else {})
        return await http.post(url, json={"id": 1, "method": method, "params": params}, headers=headers)

    async def opened(token):
        return (await post(token, None, "initialize", **hello)).headers["Mcp-Session-Id"]

    async with httpx2.AsyncClient(verify=False) as http:
        bobs, first, *_ = [await opened(token) for token in (BOB, ANN, ANN, ANN)]
        tried = [(BOB, bobs), (ANN, bobs), (ANN, first), (ANN, None), ("wrong", bobs)]
        assert [(await post(*each)).status_code for each in tried] == [200, 404, 404, 400, 401]
        monkeypatch.setattr(sessions, "IDLE_SECONDS", 0)
        assert [(await post(BOB, bobs)).status_code for _ in range(2)] == [200, 404]
        rebound = await http.post(
            await host(bank.behind(Enforcer()).http_app()), json={}, headers={"Host": "a.example"}
        )
    assert rebound.status_code == 421


async def test_clients_that_share_a_server_get_their_own_progress(bank, host):
    url = await host(bank.behind(Enforcer()).http_app())

    async def meet(who):
        async def note(done, total, message):
            seen.append(message)

        seen = []
        async with connect(f"{url}?conversation={who}") as client:
            await client.call_tool("meet", {"who": who}, progress_callback=note)
        return seen

    assert await asyncio.gather(meet("a"), meet("b")) == [["a"], ["b"]]


async def test_a_scripted_conversation():
    def look(order: str) -> dict:
        return {"total": 80}

    def pay(order: str, amount: int) -> str:
        return "paid"

    within = after("look", same="order", where=lambda order, args: args["amount"] <= order["total"])
    enforcer = Enforcer(rules={"look": [read_only()], "pay": [grounded("order"), within, approval()]})
    replies = [[("pay", PAY)], [("look", {"order": "A"})], [("pay", PAY)], [("look", {"order": "B"})]]
    results = await play(enforcer, [look, pay], [("It is order A", ["Hello."]), ("Pay it", replies)], session="s")
    assert list(map(state, results)) == ["refused", "passed", "pending"]
    assert "after(look" in text(results[0])


@contextlib.asynccontextmanager
async def both_ways(enforcer, command, **options):
    async with (
        Client(StdioServerParameters(command=command[0], args=command[1:]), **options) as direct,
        Client(MCPProxy(enforcer, command).transport(), **options) as proxied,
    ):
        for about in ("server_info", "server_capabilities", "instructions", "protocol_version"):
            assert getattr(proxied, about) == getattr(direct, about)

        async def same(method, *arguments):
            results = await asyncio.gather(*(getattr(each, method)(*arguments) for each in (direct, proxied)))
            assert results[0] == results[1]
            return results[1]

        yield proxied, same


async def test_the_reference_filesystem_server(tmp_path):
    (note := tmp_path / "nöte.txt").write_text("héj", encoding="utf-8")
    write = {"path": str(note), "content": "new"}
    read = after("read_text_file", same="path", where=lambda file, args: file["content"] == "héj")
    async with both_ways(Enforcer(rules={"write_file": [read]}), [program("filesystem"), str(tmp_path)]) as (
        client,
        same,
    ):
        assert state(await client.call_tool("write_file", write)) == "refused"
        assert all(tool.output_schema for tool in (await same("list_tools")).tools)
        assert (await same("call_tool", "read_text_file", {"path": str(tmp_path / "missing")})).is_error
        assert (await same("call_tool", "read_text_file", {"path": str(note)})).structured_content
        assert state(await client.call_tool("write_file", write)) == "passed"
    assert note.read_text(encoding="utf-8") == "new"


async def test_the_reference_server_of_everything():
    async def sample(context, params):
        return types.CreateMessageResult(role="assistant", content=types.TextContent(text="sampled"), model="m")

    async def roots(context):
        return types.ListRootsResult(roots=[types.Root(uri="file:///rooted")])

    callbacks = {"sampling_callback": sample, "list_roots_callback": roots}
    callbacks["elicitation_callback"] = answering("decline", "decline")
    async with both_ways(Enforcer(), [program("everything")], **callbacks) as (_, same):
        for method in ("list_prompts", "list_resource_templates", "list_tools"):
            await same(method)
        await same("read_resource", (await same("list_resources")).resources[0].uri)
        await same("get_prompt", "args-prompt", {"city": "Oslo"})
        prompt = types.PromptReference(name="completable-prompt")
        assert (await same("complete", prompt, {"name": "department", "value": "E"})).completion.values
        await same("call_tool", "get-tiny-image")
        assert "sampled" in text(await same("call_tool", "trigger-sampling-request", {"prompt": "hi"}))
        assert "rooted" in text(await same("call_tool", "get-roots-list"))
        assert "declined" in text(await same("call_tool", "trigger-elicitation-request"))
