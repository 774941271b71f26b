"""Bodies within the limit on size."""

import base64
import io
import json

import httpx2
import pytest

from talentry.gateways.mcp.server import TalentServer
from talentry.tools.json_limits import MAX_VALUES, excess_in
from tests.server.bank import CHAT, Bank, history

REFUSED = {
    "lists": (b"[" + b"[]," * MAX_VALUES + b"0]", "values"),
    "strings": (b"[" + b'"",' * 3 * MAX_VALUES + b"0]", "values"),
    "keys": (b"{" + b'"a":0,' * MAX_VALUES + b'"a":0}', "values"),
    "after an escaped backslash": (b'["\\\\",' + b"0," * MAX_VALUES + b"0]", "values"),
    "nesting": (b"[" * 65 + b"]" * 65, "nested"),
    "digits": (b"1" * 101, "digits"),
    "UTF-16": ("[0]".encode("utf-16"), "UTF-8"),
}


@pytest.mark.parametrize("kind", REFUSED)
async def test_what_takes_much_to_parse_is_refused_unparsed(desk, kind):
    body, cause = REFUSED[kind]
    for path in (CHAT, "/ag-ui", "/api/runs", "/api/runs/x/decisions", "/api/operator/trials"):
        async with desk.request("root", "POST", path, data=io.BytesIO(body)) as response:
            assert response.status == 400 and cause in await response.text()


def test_text_is_not_taken_for_structure():
    assert excess_in(json.dumps({"text": '\\"[{,' * MAX_VALUES + "1" * 200}).encode()) is None


async def test_half_a_pair_is_replaced_and_all_else_kept(desk):
    run = await desk.run("ann", "\ud83d 😀 \ude00 \\ud83d \\\ud83d \\ud83d\ude00 한")
    assert run["output"] == "? 😀 ? \\ud83d \\? \\ud83d? 한"


async def test_a_long_history_and_an_image_pass_and_countless_parts_do_not(desk):
    url = f"data:image/png;base64,{base64.encodebytes(bytes(3_000_000)).decode()}"
    image = {"role": "user", "content": [{"type": "image_url", "image_url": {"url": url}}, "See"]}
    body = json.dumps({"messages": [*history(*["a"] * 9998), image]})
    await desk.post("ann", CHAT, data=io.BytesIO(body.encode()))
    await desk.post("ann", CHAT, {"messages": [{"role": "user", "content": ["a"] * 20_001}]}, expect=400)


async def test_mcp_over_http():
    app, headers = TalentServer(Bank()).http_app(), {"Accept": "application/json, text/event-stream"}
    async with (
        app.router.lifespan_context(app),
        httpx2.AsyncClient(transport=httpx2.ASGITransport(app), base_url="http://localhost:1", headers=headers) as http,
    ):
        response = await http.post("/mcp", json=[[]] * MAX_VALUES)
    assert response.status_code == 400 and "values" in response.text
