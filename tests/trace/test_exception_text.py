import logging
from typing import Annotated

import httpx2
import pytest
from mcp import Client, MCPError
from pydantic import AfterValidator

from talentry import Enforcer, Interceptor, OutcomeUnknown, ReActAgent, TalentDesc, ToolError, tool
from talentry._credentials import without_credentials
from talentry._support import described
from talentry.errors import DefinitionError, ModelError
from talentry.gateways import OpenAPIGateway, TalentServer
from talentry.gateways.mcp.json_repair import redacted
from talentry.providers.transport.endpoint import Endpoint
from talentry.rules import after, approval
from talentry.server import Caller, Server
from talentry.stores import MemoryStore
from talentry.testing import ScriptedModel, call

MESSAGE = 'no "route" to postgresql://app:hunter2@vault-7/prod'


def fail(value=None):
    raise ConnectionError(MESSAGE)


def in_tool(x: str):
    fail()


def in_validator(x: Annotated[str, AfterValidator(fail)]): ...


def unknown(x: str):
    raise OutcomeUnknown(MESSAGE)


def act(x: str):
    return "done"


class Before(Interceptor):
    async def on_tool(self, call, ctx, proceed):
        fail()


class After(Interceptor):
    async def on_tool(self, call, ctx, proceed):
        fail(await proceed(call))


class Catching(Interceptor):
    async def on_tool(self, call, ctx, proceed):
        try:
            return await proceed(call)
        except ConnectionError as error:
            return f"It went wrong: {error}"


def options_for(source):
    def named(function, **options):
        return tool(function, name="act", **options)

    look_up = tool(in_tool, read_only=True, max_result_chars=60)
    child = ReActAgent(ScriptedModel(ModelError(MESSAGE)), name="child")
    return {
        "tool": {"tools": [named(in_tool)]},
        "validator": {"tools": [named(in_validator)]},
        "unknown": {"tools": [named(unknown)]},
        "rule": {"tools": [named(act, rules=[approval(when=lambda args: fail())])]},
        "look-up": {"tools": [look_up, named(act, rules=[after("in_tool", same="x", auto=True)])]},
        "before": {"tools": [act], "interceptors": [Before()]},
        "after": {"tools": [act], "interceptors": [After()]},
        "catching": {"tools": [named(in_tool)], "interceptors": [Catching()]},
        "child": {"tools": [child.as_tool(name="act")]},
    }[source]


SOURCES = ["tool", "validator", "unknown", "rule", "look-up", "before", "after", "catching"]


def client_for(agent, caller):
    app = Server(agent, authenticate=lambda request: caller)
    return httpx2.AsyncClient(transport=httpx2.ASGITransport(app), base_url="http://localhost")


@pytest.mark.parametrize("source", [*SOURCES, "child"])
async def test_http_callers_get_the_kind_and_operators_all_but_credentials(source):
    def repeat(request):
        return "Sorry." if source == "catching" else request.messages[-1].results[0].text

    model = ScriptedModel(call("act", **{"task" if source == "child" else "x": "1"}), repeat)
    agent = ReActAgent(model, **options_for(source))
    async with client_for(agent, Caller("ann", may_approve=True)) as http:
        run = await http.post("/api/runs", json={"prompt": "Go", "wait": True})
        events = await http.get(path := f"/api/runs/{run.json()['id']}/events")
    async with client_for(agent, Caller("ops", is_operator=True)) as http:
        for_operator = await http.get(path)

    assert "RunEnded" in events.text
    assert "vault" not in run.text + events.text
    assert "app:[secret]@vault-7" in for_operator.text
    assert "hunter2" not in (await agent.get(run.json()["id"])).to_json(unmasked=True) + str(model.requests)


async def test_a_streamed_answer_cannot_quote_an_exception():
    model = ScriptedModel(call("in_tool", x="1"), lambda request: request.messages[-1].results[0].text)
    body = {"model": "a", "stream": True, "messages": [{"role": "user", "content": "Go"}]}
    async with client_for(ReActAgent(model, name="a", tools=[in_tool]), Caller("ann")) as http:
        streamed = (await http.post("/v1/chat/completions", json=body)).text
    assert "ConnectionError" in streamed
    assert "vault" not in streamed


@pytest.mark.parametrize("source", SOURCES)
async def test_mcp_callers_get_the_kind(source):
    async with Client(TalentServer(Enforcer(**options_for(source))).protocol()) as client:
        results = [str(await client.call_tool("act", {"x": "1"})) for _ in range(2)]
    assert ("gave no answer" if source == "unknown" else "ConnectionError") in results[0]
    assert "route" not in "".join(results)


async def test_mcp_callers_get_what_was_written_for_them():
    def refuse(value):
        raise ValueError("Give five digits")

    def check(x: Annotated[str, AfterValidator(refuse)]): ...

    def sold_out():
        raise ToolError("Note: it is sold out.")

    async with Client(TalentServer(TalentDesc("T", tools=[check, sold_out])).protocol()) as client:
        assert "Give five digits" in str(await client.call_tool("check", {"x": "1"}))
        assert "Note: it is sold out." in str(await client.call_tool("sold_out", {}))


async def test_a_stores_exception_reaches_no_caller_and_the_log_has_no_password(caplog):
    class Broken(MemoryStore):
        async def append(self, *args):
            fail()

    agent = ReActAgent(ScriptedModel("ok"), tools=[act], store=Broken())
    async with Client(TalentServer(agent).protocol()) as client:
        with pytest.raises(MCPError) as raised:
            await client.call_tool("act", {"x": "1"})
    async with client_for(agent, Caller("ann")) as http:
        response = await http.post("/api/runs", json={"prompt": "Go", "wait": True})
    assert "vault" not in str(raised.value) + response.text
    assert "vault" in caplog.text
    assert "hunter2" not in caplog.text


def test_a_logged_traceback_has_no_password(caplog):
    try:
        fail()
    except ConnectionError:
        logging.getLogger("talentry").exception("It failed at %s", MESSAGE)
    assert "Traceback" in caplog.text
    assert "hunter2" not in caplog.text


@pytest.mark.parametrize(
    "text",
    [
        "redis://:hunter2@h:6379/0", "amqp://a@srv:x/y@hunter2@h/x", "https://hunter2@example.com/x",
        "app:hunter2@tcp(h:3306)/db", "jdbc:oracle:thin:scott/hunter2@h", "host=db password=x&hunter2 user=a",
        "password='x hunter2' a=b", "Server=x;Pwd={a hunter2};Db=y", "GET /x?api_key=hunter2&q=1", "/x?a=1&key=hunter2",
        "{'Authorization': 'Bearer hunter2'}", "Authorization: Basic hunter2", "Bearer hunter2 was refused",
        "[(b'x-api-key', b'hunter2')]", '{"client_secret":"hunter2"}', r'{\"password\": \"hunter2\"}',
        "Cookie: a=b; s=hunter2", "['mysql', '--password', 'hunter2']", "curl -u a:hunter2 x", "PGPASSWORD=hunter2",
        "Invalid API key: hunter2", "Incorrect: sk-proj-hunter2aaaaaaaaaaaaaa", "X-Auth-Token: hunter2",
    ],
)  # fmt: skip
def test_credentials_are_replaced(text):
    assert "hunter2" not in described(OSError(text))


@pytest.mark.parametrize(
    "text",
    [
        "http://h:8080/users/ann@example.com", "'order_id'", 'password authentication failed for user "app"',
        "unknown key: 'colour'", "no column 'token' in table 'x'", "max_tokens: 5", "at 12:30 ann@example.com wrote",
    ],
)  # fmt: skip
def test_other_text_stays(text):
    assert without_credentials(text) == text


def test_a_secret_that_holds_another_is_replaced_whole():
    short, long = "abcdefghijkl", "abcdefghijkl-and-more"
    endpoint = Endpoint("http://localhost", {"X-Key": short, "Authorization": f"Bearer {long}"}, 1)
    assert "more" not in redacted([short, long], long) + str(endpoint.fault(ModelError, long))


async def test_a_bearer_functions_exception_stays_out_of_a_downloads_error(unused_tcp_port):
    base = f"http://127.0.0.1:{unused_tcp_port}"
    with pytest.raises(DefinitionError, match=r"token raised ConnectionError\.$"):
        await OpenAPIGateway(f"{base}/openapi.json", base_url=base, bearer=fail).load()
