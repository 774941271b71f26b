"""The shared recordings: providers' traffic, replies that trip frameworks, and Qwen's raw messages."""

import json
import random

import pytest

import talentry
from talentry import Message, ModelError, Tool, events
from talentry.messages import Reasoning, ToolResult
from talentry.providers.request_tools import RequestTools
from talentry.providers.text.parser import parse
from tests.providers.wire import cut_at_random, made, ran, streamed_run
from tests.support import Raw, delta, shared_data, sse

PROVIDERS = {
    "openai_chat": "openai",
    "openai_responses": "openai-responses",
    "anthropic_messages": "anthropic",
    "gemini": "gemini",
    "ollama_chat": "ollama",
}
ERRORS = {
    "anthropic-400-context-length": talentry.ContextLengthError,
    "gemini-429-quota": talentry.RateLimitError,
    "groq-400-tool-use-failed": talentry.RejectedCallError,
    "openai-responses-401": talentry.AuthenticationError,
    "openrouter-429": talentry.RateLimitError,
}


def recording(name):
    return json.loads((shared_data("wire") / f"{name}.json").read_bytes())


def replayed(case, seed=None):
    data = (case["response"] if case["stream"] else json.dumps(case["response"])).encode()
    pieces = [data] if seed is None else cut_at_random(data, random.Random(seed))
    return Raw(pieces, case["status"], case["content_type"] or "application/json")


async def test_every_recorded_exchange_however_it_is_cut(wire):
    paths = sorted(shared_data("wire").glob("*.json"))
    assert paths
    for path in paths:
        case = recording(path.stem)
        expected = case["expect"]
        for seed in [None, *range(8 if case["stream"] else 0)]:
            exchange = wire.chat(PROVIDERS[case["api"]], replayed(case, seed)).complete("hi", stream=case["stream"])
            if expected["error"]:
                with pytest.raises(ERRORS.get(path.stem, ModelError)):
                    await exchange
                continue
            reply = await exchange
            parts = reply.message.parts
            signed = any(
                {"signature", "item"} & (part.provider_data or {}).keys() or (isinstance(part, Reasoning) and part.text)
                for part in parts
            )
            assert (reply.text, signed, reply.finish) == (expected["text"], expected["reasoning"], "stop"), path.stem
            assert made(reply.tool_calls) == [(c["name"], c["arguments"]) for c in expected["tool_calls"]], path.stem
            assert reply.usage.input_tokens > 0, path.stem


def shape(value):
    """Without ids, which Talentry mints, and what a result says."""
    if isinstance(value, list):
        return [shape(item) for item in value]
    if not isinstance(value, dict):
        return value
    loose = ("id", "call_id", "tool_use_id", "tool_call_id", "response", "output")
    return {key: type(item) if key in loose else shape(item) for key, item in value.items()}


async def follow_up(wire, first, prompt, result):
    case = recording(first)
    model = wire.chat(PROVIDERS[case["api"]], replayed(case), replayed(case))
    reply = await model.complete(prompt, stream=case["stream"])
    results = tuple(ToolResult(call.id, call.name, result) for call in reply.tool_calls)
    await model.complete([Message.user(prompt), reply.message, Message("tool", results)], stream=case["stream"])
    return wire.bodies[-1]


async def test_anthropics_follow_up_has_the_recorded_shape(wire):
    recorded = recording("anthropic-thinking-after-tool-result")["request"]["messages"]
    sent = await follow_up(wire, "anthropic-tool-thinking", recorded[0]["content"][0]["text"], "Mexico")
    assert shape(sent["messages"]) == shape(recorded)


async def test_geminis_follow_up_has_the_recorded_shape(wire):
    recorded = recording("gemini-after-tool-results")["request"]["contents"]
    sent = await follow_up(wire, "gemini-parallel-signature", recorded[0]["parts"][0]["text"], "x")
    # The recording client copied the signature to the second call, which came without one.
    del recorded[1]["parts"][1]["thoughtSignature"]
    assert shape(sent["contents"]) == shape(recorded)


async def test_the_responses_follow_up_has_the_recorded_shape(wire):
    recorded = recording("openai-responses-after-tool-results")["request"]
    sent = await follow_up(wire, "openai-responses-parallel-reasoning", recorded["input"][0]["content"], "x")
    # OpenAI's SDK requires the reasoning item's id, which the recording client left out.
    assert sent["input"][1].pop("id").startswith("rs_")
    assert [shape(sent[key]) for key in ("input", "store", "include")] == [
        shape(recorded[key]) for key in ("input", "store", "include")
    ]


async def test_the_chat_follow_up_has_the_recorded_shape(wire):
    recorded = recording("deepseek-parallel-reasoning")["request"]["messages"][2:5]
    sent = (await follow_up(wire, "deepseek-parallel-reasoning", "go", "x"))["messages"][:3]
    assert [message.keys() for message in sent] == [message.keys() for message in recorded]
    assert sent[1]["tool_calls"][0].keys() == recorded[1]["tool_calls"][0].keys()


@pytest.mark.parametrize("tool_mode", ["auto", "text"])
async def test_every_tripping_reply_through_an_agent(wire, tool_mode):
    cases = [json.loads(line) for line in shared_data("replies.jsonl").read_text(encoding="utf-8").splitlines()]
    assert cases
    for case in cases:
        wire.steps.clear()
        reply = Raw([sse(*(delta(**d) for d in case["reply"]))]) if case["kind"] == "stream" else case["reply"]
        run, shown = await streamed_run(wire.chat("openai", reply, "the end", tool_mode=tool_mode))
        calls = [(call["name"], call["arguments"]) for call in case["expect"].get("calls", ())]
        answer = case["expect"].get("answer", "the end")
        assert (ran(run), run.output) == (calls, answer), case["id"]
        assert len(list(run.trace.of(events.ModelReplied))) == (1 if "answer" in case["expect"] else 2), case["id"]
        assert shown.endswith(answer), case["id"]
        assert not {*shown.removesuffix(answer)} & {*"<>[]{}:"}, case["id"]


def test_qwens_raw_messages_give_their_recorded_calls():
    compared = 0
    for path in sorted(shared_data("procedures").glob("*/runs/*-text-*.jsonl")):
        schemas = [entry["function"] for entry in json.loads((path.parents[1] / "tools.json").read_bytes())]
        offered = RequestTools([Tool.from_schema(s["name"], s["description"], s["parameters"], print) for s in schemas])
        runs = map(json.loads, path.read_text(encoding="utf-8").splitlines())
        for message in (m for run in runs for m in run["messages"] if m["role"] == "assistant"):
            parsed = parse(message["content"], offered, in_react=True)
            # tau-bench takes its pseudo-tool `respond` for an answer. Here it is a call to an unknown tool.
            calls = [call for call in parsed.calls if call.name != "respond"]
            assert made(calls) == [(call["name"], call["arguments"]) for call in message.get("tool_calls", ())]
            assert parsed.problem is None
            compared += 1
    assert compared
