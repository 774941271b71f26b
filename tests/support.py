"""A scripted model, a scripted HTTP server, and a small shop for rules to guard."""

import asyncio
import json
import os
import sys
from dataclasses import dataclass
from datetime import datetime, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Annotated

import pytest
from aiohttp import web
from pydantic import Field

from talentry import ChatModel, Talent, ToolError, events, tool
from talentry.rules import after, approval, at_most
from talentry.testing import ScriptedModel, call

ROOT = Path(__file__).parent.parent


def shared_data(name):
    path = Path(os.environ.get("TALENTRY_DATA", ROOT.parent / "shared" / "data")) / name
    if not path.exists():
        pytest.skip(f"{name} is not under $TALENTRY_DATA")
    return path


class Script(ScriptedModel):
    """It says "done" once its steps are used up, and checks every history that the engine sends."""

    def __init__(self, *steps):
        super().__init__(*steps, then="done")

    async def reply(self, request, on_delta=None):
        assert_valid_history(request.messages)
        return await super().reply(request, on_delta)


def assert_valid_history(messages):
    """Every call is followed at once by its one result."""
    owed, seen = [], set()
    for message in messages:
        assert [result.call_id for result in message.results] == owed
        owed = [made.id for made in message.tool_calls]
        assert seen.isdisjoint(owed)
        seen.update(owed)
        assert message.parts
    assert not owed


def refusals(run):
    return [(event.tool, event.rule) for event in run.trace.of(events.CallRefused)]


@dataclass
class Order:
    order_id: str
    total: Decimal


class Refunds(Talent):
    """Look up orders and refund them."""

    instruction = "Offer a replacement first."

    def __init__(self):
        self.totals = {"A": Decimal("80.00"), "B": Decimal("500.00"), "C": Decimal("900.00")}
        self.paid = []

    def is_supported(self, prompt):
        return prompt.attrs.get("role", "support") == "support"

    @tool(read_only=True)
    async def get_order(self, order_id: str) -> Order:
        """Fetch an order."""
        if order_id not in self.totals:
            raise ToolError(f"no order {order_id}")
        return Order(order_id, self.totals[order_id])

    @tool(
        rules=[
            approval(when=lambda args: args["amount"] > 100),
            after(
                "get_order",
                same="order_id",
                where=lambda order, args: args["amount"] <= order.total,
                why="A refund cannot exceed the total.",
            ),
            at_most(1, per="order_id", scope="store"),
        ]
    )
    async def refund(self, order_id: str, amount: Annotated[Decimal, Field(gt=0)]) -> str:
        """Pay money back."""
        self.paid.append((order_id, amount))
        return f"refunded {order_id}"


def look(order_id):
    return call("get_order", order_id=order_id)


def refund(order_id, amount):
    return call("refund", order_id=order_id, amount=amount)


def wire_call(name, arguments, id="c1"):
    text = arguments if isinstance(arguments, str) else json.dumps(arguments)
    return {"id": id, "type": "function", "function": {"name": name, "arguments": text}}


def wire_calls(*calls):
    return {"role": "assistant", "content": None, "tool_calls": list(calls)}


def sse(*chunks, done=True):
    lines = [f"data: {json.dumps(chunk, ensure_ascii=False)}\n\n" for chunk in chunks]
    return "".join([*lines, "data: [DONE]\n\n" if done else ""]).encode()


def delta(finish=None, **fields):
    return {"choices": [{"index": 0, "delta": fields, "finish_reason": finish}]}


@dataclass
class Raw:
    """A response as bytes, written in the given pieces."""

    pieces: list
    status: int = 200
    content_type: str = "text/event-stream"
    headers: dict | None = None


def failure(status, message, **headers):
    return Raw([json.dumps({"error": {"message": message}}).encode()], status, "application/json", headers)


class Server:
    """Speaks Chat Completions on loopback. A step is text, a message, (message, finish reason) or Raw."""

    def __init__(self):
        self.steps, self.bodies, self.headers = [], [], []
        self.props = None

    async def start(self):
        app = web.Application(client_max_size=2**26)
        app.router.add_get("/props", self._props)
        app.router.add_post("/{path:.*}", self._complete)
        self._runner = web.AppRunner(app)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}/v1"

    async def stop(self):
        await self._runner.cleanup()

    def model(self, *steps, **options):
        self.steps += steps
        return ChatModel("openai:test", **{"base_url": self.url, "api_key": "sk-secret-key", **options})

    async def _props(self, request):
        return web.json_response(self.props) if self.props else web.Response(status=404)

    async def _complete(self, request):
        body = await request.json()
        self.bodies.append(body)
        self.headers.append(request.headers)
        step = self.steps.pop(0)
        if not isinstance(step, Raw):
            step = _rendered(step, body.get("stream"))
        headers = {"Content-Type": step.content_type, **(step.headers or {})}
        response = web.StreamResponse(status=step.status, headers=headers)
        await response.prepare(request)
        for piece in step.pieces:
            await response.write(piece)
            await asyncio.sleep(0)
        return response


def _rendered(step, stream):
    message, finish = step if isinstance(step, tuple) else (step, "stop")
    message = {"role": "assistant", "content": message} if isinstance(message, str) else message
    usage = {"prompt_tokens": 10, "completion_tokens": 2}
    if not stream:
        body = {"choices": [{"index": 0, "message": message, "finish_reason": finish}], "usage": usage}
        return Raw([json.dumps(body).encode()], content_type="application/json")
    text = message.get("content") or ""
    chunks = [delta(reasoning_content=message["reasoning_content"])] if "reasoning_content" in message else []
    chunks += [delta(content=text[at : at + 3]) for at in range(0, len(text), 3)]
    chunks += [delta(tool_calls=[{**made, "index": at}]) for at, made in enumerate(message.get("tool_calls", ()))]
    return Raw([sse(*chunks, delta(finish), {"choices": [], "usage": usage})])


needs_engine = pytest.mark.skipif(
    sys.version_info >= (3, 15), reason="the local extra cannot be installed on this Python"
)


class Clock:
    """A clock that moves only when it is told to."""

    def __init__(self, start="2026-03-02T12:00:00+00:00"):
        self.now = datetime.fromisoformat(start)

    def __call__(self):
        return self.now

    def advance(self, **span):
        self.now += timedelta(**span)
