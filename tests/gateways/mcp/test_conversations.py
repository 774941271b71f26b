"""Conversations stay apart, in TalentServer and in the proxy alike."""

import itertools

import pytest
from mcp import Client
from mcp.client._memory import InMemoryTransport
from mcp.server.mcpserver import MCPServer

from talentry import Enforcer
from talentry.gateways import MCPGateway, MCPProxy, TalentServer
from talentry.gateways.mcp.callers import Callers
from talentry.rules import after, approval, at_most, confirmed, read_only
from tests.gateways.mcp.test_proxy import MODES, answering
from tests.gateways.mcp.test_server import ANN, BOB, TOKENS, connect, text

NAMED = {"talentry/conversation": "c"}


async def verify() -> str:
    return "verified"


async def pay(amount: int = 1) -> str:
    return "paid"


def sdk_server():
    server = MCPServer("bank", log_level="CRITICAL")
    server.add_tool(verify)
    server.add_tool(pay)
    return server


class Shop:
    """Each server that it makes is like another process on the same store."""

    def __init__(self, is_proxy):
        self.is_proxy = is_proxy
        self.guard(after("verify"))

    def guard(self, *rules):
        self.enforcer = Enforcer(tools=[] if self.is_proxy else [verify, pay], rules={"pay": rules})

    def server(self, **options):
        if self.is_proxy:
            return MCPProxy(self.enforcer, lambda: InMemoryTransport(sdk_server()), **options)
        return TalentServer(self.enforcer, **options)

    def client(self, server=None, **options):
        server = server or self.server()
        return Client(server.transport() if self.is_proxy else server.protocol(), **options)


@pytest.fixture(params=[False, True], ids=["server", "proxy"])
def shop(request):
    return Shop(request.param)


async def pays(client, **meta):
    return text(await client.call_tool("pay", meta=meta)) == "paid"


@pytest.mark.parametrize("mode", MODES)
async def test_evidence_stays_in_its_connection_and_limits_do_not(shop, mode):
    shop.guard(after("verify"), at_most(2, scope="session"))
    server = shop.server()
    async with shop.client(server, mode=mode) as one, shop.client(server, mode=mode) as other:
        await one.call_tool("verify", meta={"talentry/conversation": ""})
        assert (await pays(one), await pays(other, **{"talentry/conversation": ""})) == (True, False)
        await other.call_tool("verify")
        assert (await pays(other), await pays(other)) == (True, False)


async def test_a_name_outlives_the_process_and_is_one_users(shop):
    async with shop.client(shop.server(attrs={"user": "ann"})) as client:
        await client.call_tool("verify", meta=NAMED)
    for attrs in ({"user": "bob"}, {"user": "ann", "tenant": "t"}, {}, {"user": "ann"}):
        async with shop.client(shop.server(attrs=attrs)) as client:
            assert await pays(client, **NAMED) == (attrs == {"user": "ann"})


@pytest.mark.parametrize("marks", [[], [read_only()]], ids=["write", "repeatable"])
async def test_an_approval_reaches_a_new_connection_that_has_its_own_evidence(shop, marks):
    shop.guard(after("verify"), approval(), *marks)
    async with shop.client() as client:
        await client.call_tool("verify")
        run = await shop.enforcer.get((await client.call_tool("pay")).meta["talentry/run"])
    await shop.enforcer.decide(run.id, approve=run.pending[0].id)
    async with shop.client() as client:
        assert not await pays(client)
        await client.call_tool("verify")
        assert (await pays(client), await pays(client)) == (True, False)


@pytest.mark.parametrize("mode", MODES)
async def test_a_stock_client_has_a_conversation_of_its_own_over_http(shop, host, mode):
    url = await host(shop.server().http_app(auth=TOKENS))
    async with connect(url, ANN, mode) as one, connect(url, ANN, mode) as other:
        await one.call_tool("verify")
        assert (await pays(one), await pays(other)) == (True, False)


async def test_a_request_with_no_connection_stands_alone_and_is_told_what_to_do(shop, host):
    async with connect(await host(shop.server().http_app()), mode="2026-07-28") as client:
        await client.call_tool("verify")
        assert "?conversation=NAME" in text(await client.call_tool("pay"))


async def test_a_name_in_the_url_or_a_header_works_in_any_process(shop, host):
    first, second = [await host(shop.server().http_app(auth=TOKENS)) for _ in range(2)]
    async with connect(f"{first}?conversation=c", ANN) as client:
        assert client.protocol_version == "2026-07-28"
        await client.call_tool("verify")
    for token in (BOB, ANN):
        async with connect(second, token, **{"Talentry-Conversation": "c"}) as client:
            assert await pays(client) == (token == ANN)


async def test_a_served_session_needs_no_particular_process_and_is_its_holders(host):
    shop, ids = Shop(is_proxy=False), set()
    apps = [shop.server().http_app(auth=TOKENS) for _ in range(2)]
    for app in apps:
        await host(app)
    turns = itertools.cycle(apps)

    async def balancer(scope, receive, send):
        if scope["type"] == "http":
            ids.update(value.decode() for name, value in scope["headers"] if name == b"mcp-session-id")
            await next(turns)(scope, receive, send)

    async with connect(url := await host(balancer), ANN) as client:
        await client.call_tool("verify", meta=NAMED)
        await client.call_tool("verify")
        assert [await pays(client, **meta) for meta in ({}, {}, NAMED, NAMED)] == [True] * 4
    [anns] = ids
    async with connect(url, BOB, "legacy", **{"Mcp-Session-Id": anns}) as client:
        assert not await pays(client)


def test_a_named_session_keeps_its_name():
    caller = Callers("Shop", None, ()).identify(NAMED, "connection", None, {"user": "ann"})
    assert caller.session == "mcp/ann/88734decdef9ade097f9a4bd5e8247f8/aaad24cd0bd196be5660a4bdb1479227"


@pytest.mark.parametrize("mode", MODES)
async def test_a_read_back_is_put_to_the_user(shop, mode):
    shop.guard(confirmed("Pay {amount}?"))
    async with shop.client(mode=mode) as client:
        assert "elicitation" in text(await client.call_tool("pay"))
    async with shop.client(mode=mode, elicitation_callback=(answer := answering("accept", "decline"))) as client:
        assert (await pays(client), await pays(client), answer.asked) == (True, False, ["Pay 1?"] * 2)


@pytest.mark.parametrize("mode", MODES)
async def test_a_user_who_has_declined_may_say_yes_later(shop, mode):
    shop.guard(confirmed("Pay {amount}?"))
    async with shop.client(mode=mode, elicitation_callback=answering("decline", "decline", "accept")) as client:
        assert [await pays(client) for _ in range(3)] == [False, False, True]


async def test_a_no_lasts_until_the_users_next_message_if_the_client_sends_them():
    (shop := Shop(is_proxy=True)).guard(confirmed("Pay {amount}?"))
    async with shop.client(elicitation_callback=answering("decline", "accept")) as client:
        paid = [await pays(client, **{"talentry/user_said": said}) for said in ("Pay", "Pay", "Pay after all")]
    assert paid == [False, False, True]


async def test_a_rejection_by_staff_lasts_without_the_users_messages():
    (shop := Shop(is_proxy=True)).guard(approval())
    async with shop.client() as client:
        run = await shop.enforcer.get((await client.call_tool("pay")).meta["talentry/run"])
        await shop.enforcer.decide(run.id, reject=run.pending[0].id)
        assert [(await client.call_tool("pay")).meta["talentry/state"] for _ in range(2)] == ["refused"] * 2


async def test_a_served_gateway_passes_output_schemas_and_structured_results(host):
    gateway = MCPGateway({"bank": await host(sdk_server().streamable_http_app())})
    async with gateway, Client(TalentServer(gateway).protocol()) as client, Client(sdk_server()) as direct:
        ours, theirs = [[tool.output_schema for tool in (await each.list_tools()).tools] for each in (client, direct)]
        assert ours == theirs and (await client.call_tool("bank__pay")).structured_content == {"result": "paid"}


async def test_a_client_falls_back_to_the_handshake_of_a_server_at_a_url(host):
    url = await host(Shop(is_proxy=False).server().http_app())
    async with Client(MCPProxy(Enforcer(rules={"pay": [at_most(1, scope="session")]}), url).transport()) as client:
        assert client.protocol_version == "2025-11-25" and not await pays(client)
        await client.call_tool("verify")
        assert (await pays(client), await pays(client)) == (True, False)
