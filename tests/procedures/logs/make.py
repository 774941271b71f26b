"""Writes the sample logs in this folder with the providers' own packages. Nothing is sent anywhere.

Run it where anthropic, botocore, opentelemetry-sdk and opentelemetry-exporter-otlp-proto-common are installed.
"""

import json
from pathlib import Path

import anthropic
import botocore.session
from botocore.stub import Stubber
from google.protobuf.json_format import MessageToDict
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from pydantic import TypeAdapter

HERE = Path(__file__).parent
PROMPT = "Refund A-1 and B-2"
CALLS = [
    ("get_order", {"order_id": "A-1"}, {"total": 50, "paid": True}),
    ("refund", {"order_id": "A-1", "amount": 20}, {"refunded": 20}),
    ("get_order", {"order_id": "B-2"}, None),
    ("refund", {"order_id": "B-2", "amount": 5}, {"refunded": 5}),
]
SCHEMA = {"type": "object", "properties": {"order_id": {"type": "string"}, "amount": {"type": "number"}}}


def write(name, *records):
    (HERE / name).write_text("".join(json.dumps(record) + "\n" for record in records))


def anthropic_messages():
    messages = [{"role": "user", "content": PROMPT}]
    for number, (name, arguments, result) in enumerate(CALLS):
        blocks = [
            anthropic.types.ThinkingBlock(type="thinking", thinking="Next.", signature="s"),
            anthropic.types.ToolUseBlock(type="tool_use", id=f"toolu_{number}", name=name, input=arguments),
        ]
        answer = {"type": "tool_result", "tool_use_id": f"toolu_{number}", "is_error": result is None}
        answer["content"] = json.dumps(result or "No such order")
        TypeAdapter(anthropic.types.ToolResultBlockParam).validate_python(answer)
        messages.append({"role": "assistant", "content": [block.model_dump() for block in blocks]})
        messages.append({"role": "user", "content": [answer]})
    usage = anthropic.types.Usage(input_tokens=1, output_tokens=1)
    done = [anthropic.types.TextBlock(type="text", text="Done.")]
    last = anthropic.types.Message(id="msg_1", type="message", role="assistant", model="m", content=done, usage=usage)
    tools = [{"name": "refund", "input_schema": SCHEMA}]
    write("anthropic.json", {"model": "m", "tools": tools, "messages": [*messages, last.model_dump(mode="json")]})


def bedrock():
    """botocore checks each request and response. The record around them is that of Bedrock's invocation logging."""
    client = botocore.session.get_session().create_client(
        "bedrock-runtime", "eu-west-1", aws_access_key_id="none", aws_secret_access_key="none"
    )
    messages, records = [{"role": "user", "content": [{"text": PROMPT}]}], []
    tools = {"tools": [{"toolSpec": {"name": "refund", "inputSchema": {"json": SCHEMA}}}]}
    for number, (name, arguments, result) in enumerate([*CALLS, (None, None, None)]):
        use = {"toolUse": {"toolUseId": f"tooluse_{number}", "name": name, "input": arguments}}
        reply = {"role": "assistant", "content": [use if name else {"text": "Done."}]}
        response = {"output": {"message": reply}, "stopReason": "tool_use" if name else "end_turn"}
        response |= {"usage": {"inputTokens": 1, "outputTokens": 1, "totalTokens": 2}, "metrics": {"latencyMs": 1}}
        request = {"messages": list(messages), "toolConfig": tools}
        with Stubber(client) as stub:
            stub.add_response("converse", response)
            client.converse(modelId="m", **request)
        header = {"schemaType": "ModelInvocationLog", "requestId": f"r{number}", "operation": "Converse"}
        header["timestamp"] = f"2026-03-02T10:00:0{number}Z"
        records.append(header | {"input": {"inputBodyJson": request}, "output": {"outputBodyJson": response}})
        answer = {"toolUseId": f"tooluse_{number}", "status": "success" if result else "error"}
        answer["content"] = [{"json": result} if result else {"text": "No such order"}]
        messages += [reply, {"role": "user", "content": [{"toolResult": answer}]}]
    write("bedrock.json", messages[:-1])
    write("bedrock_invocations.jsonl", *records)


def otlp():
    provider = TracerProvider(resource=Resource({}))
    provider.add_span_processor(SimpleSpanProcessor(exporter := InMemorySpanExporter()))
    tracer, history = provider.get_tracer("shop"), [{"role": "user", "parts": [{"type": "text", "content": PROMPT}]}]
    with tracer.start_as_current_span("POST /chat"):
        for number, (name, arguments, result) in enumerate(CALLS):
            part = {"type": "tool_call", "id": f"call_{number}", "name": name, "arguments": arguments}
            reply = {"role": "assistant", "parts": [part]}
            messages = {"gen_ai.input.messages": json.dumps(history), "gen_ai.output.messages": json.dumps([reply])}
            tracer.start_span("chat m", attributes={"gen_ai.operation.name": "chat", **messages}).end()
            ran = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": name, "gen_ai.tool.call.id": part["id"]}
            tracer.start_span(f"execute_tool {name}", attributes=ran | ({} if result else {"error.type": "E"})).end()
            answer = {"type": "tool_call_response", "id": part["id"], "response": result or "No such order"}
            history += [reply, {"role": "tool", "parts": [answer]}]
    spans = exporter.get_finished_spans()
    write("otlp.jsonl", *(MessageToDict(encode_spans(batch)) for batch in (spans[:3], spans[3:])))


if __name__ == "__main__":
    anthropic_messages()
    bedrock()
    otlp()
