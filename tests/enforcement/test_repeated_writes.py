"""A write that may have had its effect is not repeated unasked."""

import asyncio
import http.client
import json
import random
import socket
import ssl
import threading
import urllib.error
import uuid
from typing import Annotated

import aiohttp
import httpx2
import pytest
from pydantic import BaseModel, Field

from talentry import Context, DecisionError, DidNotHappen, Enforcer, OutcomeUnknown, RunAgain, ToolError, tool
from talentry.rules import at_most
from talentry.tools.values import may_be_same


def wrapping(outer, inner, how="__cause__"):
    setattr(outer, how, inner)
    return outer


def status(code):
    request = httpx2.Request("POST", "http://bank.example")
    return httpx2.HTTPStatusError("", request=request, response=httpx2.Response(code, request=request))


LOST = [
    TimeoutError(),
    ConnectionResetError(),
    BrokenPipeError(),
    ssl.SSLEOFError(),
    http.client.IncompleteRead(b""),
    aiohttp.ServerDisconnectedError(),
    httpx2.ReadError(""),
    httpx2.RemoteProtocolError(""),
    status(502),
    json.JSONDecodeError("Expecting value", "<html>", 0),
    urllib.error.URLError(TimeoutError()),
    ExceptionGroup("", [KeyError(), ExceptionGroup("", [TimeoutError()])]),
    wrapping(RuntimeError(), wrapping(KeyError(), ConnectionResetError()), "__context__"),
    wrapping(ToolError("Try again."), httpx2.ReadTimeout("")),
    RuntimeError("server closed the connection unexpectedly"),
]
ANSWERED = [
    KeyError("x"),
    ConnectionRefusedError(),
    urllib.error.URLError(socket.gaierror()),
    httpx2.ConnectError(""),
    status(409),
    ToolError("The card has timed out."),
    wrapping(wrapping(ToolError("No."), TimeoutError(), "__context__"), None),
]


@pytest.mark.parametrize("error", LOST + ANSWERED, ids=lambda error: type(error).__name__)
async def test_a_repeat_waits_for_approval_after_a_lost_reply(error):
    def pay():
        raise error

    chat = Enforcer(tools=[pay]).conversation("c")
    assert [(await chat.call("pay")).status for _ in range(2)] == ["error", "waiting" if error in LOST else "error"]


async def test_an_error_that_wraps_itself_ends():
    def pay():
        raise wrapping(error := RuntimeError(), error)

    assert (await Enforcer(tools=[pay]).conversation("c").call("pay")).status == "error"


Fresh = Annotated[str, Field(default_factory=lambda: uuid.uuid4().hex)]


class Line(BaseModel):
    to: str
    reference: Fresh


@pytest.mark.parametrize("idempotent", [False, True])
async def test_a_repeat_of_a_failed_write_has_its_key_whatever_defaults_are_computed(idempotent):
    keys = []

    @tool(idempotent=idempotent)
    def pay(line: Line, ctx: Context):
        keys.append(ctx.idempotency_key)
        raise KeyError

    chat = Enforcer(tools=[pay]).conversation("c")
    for to in ("ann", "ann", "bob"):
        await chat.call("pay", {"line": {"to": to}})
    assert keys[0] == keys[1] != keys[2]


@pytest.mark.parametrize("session", ["the same", "another"])
async def test_an_unknown_outcome_holds_when_a_default_is_computed_or_a_parameter_is_added(session):
    paid = []

    def old(amount: int, lines: list[Line], reference: str = Field(default_factory=lambda: uuid.uuid4().hex)):
        raise OutcomeUnknown("No reply.")

    def new(amount: int, lines: list[Line], reference: str = "", memo: str = ""):
        paid.append(amount)

    before = Enforcer(tools=[tool(old, name="pay")])
    await before.conversation("the same", attrs={"user": "ann"}).call("pay", {"amount": 5, "lines": [{"to": "bob"}]})
    chat = Enforcer(tools=[tool(new, name="pay")], store=before.store).conversation(session, attrs={"user": "ann"})
    for arguments in ({"amount": 5}, {"amount": "5", "memo": "second try"}, {"amount": 6}):
        await chat.call("pay", {**arguments, "lines": [{"to": "bob"}]})
    await chat.call("pay", {"amount": 5, "lines": [{"to": "cy"}]})
    assert paid == [6, 5]


@pytest.mark.parametrize("seed", range(50))
def test_a_call_is_the_same_with_any_defaults_and_differs_by_any_value_that_both_give(seed):
    rng = random.Random(seed)

    def given(depth):
        if depth == 0:
            return rng.randrange(100)
        items = [given(rng.randrange(depth)) for _ in range(rng.randint(1, 3))]
        return items if depth < 3 and rng.random() < 0.4 else dict(zip("abc", items, strict=False))

    def filled(value):
        if isinstance(value, dict):
            return {name: filled(item) for name, item in value.items()} | {rng.choice("xyz"): rng.random()}
        return [filled(item) for item in value] if isinstance(value, list) else value

    def changed(value):
        if isinstance(value, dict):
            return value | {(name := rng.choice(list(value))): changed(value[name])}
        return [*value[:-1], changed(value[-1])] if isinstance(value, list) else value + 1

    first = given(3)
    other = changed(first)
    assert may_be_same(first, first, filled(first), filled(first))
    assert not may_be_same(first, other, filled(first), filled(other))


@pytest.mark.parametrize("decision", [DidNotHappen, RunAgain])
async def test_no_process_may_deny_a_write_while_its_thread_runs(decision, tmp_path):
    bank = threading.Event()

    @tool(timeout=0.05, rules=[at_most(1, scope="store")])
    def pay():
        bank.wait(30)

    enforcers = [Enforcer(tools=[pay], store=f"sqlite:///{tmp_path}/r.db") for _ in range(2)]
    unknown = await asyncio.to_thread(asyncio.run, enforcers[0].conversation("c").call("pay"))
    decisions = [decision(unknown.pending[0].id)]
    try:
        with pytest.raises(DecisionError, match="still running"):
            await enforcers[1].decide(unknown.run_id, decisions=decisions)
    finally:
        bank.set()
    assert (await enforcers[1].decide(unknown.run_id, decisions=decisions)).pending == []
    for enforcer in enforcers:
        enforcer.store.close()
