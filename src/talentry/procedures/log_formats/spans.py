"""Reads records of single requests and calls: OpenTelemetry's spans, and Bedrock's invocation logs."""

import base64
import json
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal

from talentry.procedures.log_formats.messages import is_message, steps_in, steps_of
from talentry.procedures.log_formats.otel import NO_CONTENT
from talentry.procedures.log_formats.results import result_value
from talentry.procedures.log_formats.steps import (
    Call,
    Result,
    Status,
    Step,
    id_in,
    joined,
    objects_in,
    offered,
    shown,
    text_in,
    time_in,
)

_INPUT, _OUTPUT = "gen_ai.input.messages", "gen_ai.output.messages"
_DETAILS_EVENT = "gen_ai.client.inference.operation.details"
_MODEL_OPERATIONS = ("chat", "generate_content", "text_completion")
_OTHER_SIGNALS = {"resourceMetrics", "resource_metrics", "resourceLogs"}
_HEX = re.compile(r"(?:0x)?((?:[0-9a-f]{16}){1,2})", re.I)


@dataclass(eq=False)
class Span:
    where: str
    trace: str
    id: str
    parent: str = ""
    start: float = 0.0
    end: float = 0.0
    kind: Literal["model", "agent", "tool", "other"] = "other"
    conversation: str = ""
    has_failed: bool = False
    has_content: bool = True
    denied: list[str] = field(default_factory=list)
    """The ids of the calls that a person has denied while it was open."""
    input: list[Step] = field(default_factory=list)
    output: list[Step] = field(default_factory=list)
    call: Call | None = None


def spans_in(record: dict[str, Any], where: str) -> list[Span] | None:
    """Return the record's spans, or None if it is of another format."""
    try:
        if "resourceSpans" in record:
            scopes = (scope for resource in record["resourceSpans"] for scope in resource.get("scopeSpans", ()))
            return [_otlp_span(span, where) for scope in scopes for span in scope.get("spans", ())]
        if isinstance(record.get("context"), dict) and "span_id" in record["context"]:
            return [_console_span(record, where)]
        if record.get("schemaType") == "ModelInvocationLog":
            return [_invocation(record, where)]
    except (LookupError, TypeError, AttributeError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise ValueError(f"a span or invocation is not understood: {cause}") from None
    return [] if record.keys() & _OTHER_SIGNALS else None


def _otlp_span(given: dict[str, Any], where: str) -> Span:
    ids = (_hex(given["traceId"]), _hex(given["spanId"]), _hex(given.get("parentSpanId")))
    span = Span(where, *ids, time_in(given, "startTimeUnixNano"), time_in(given, "endTimeUnixNano"))
    span.has_failed = (given.get("status") or {}).get("code") in (2, "STATUS_CODE_ERROR")
    return _with_content(span, given, lambda holder: _otlp_pairs(holder.get("attributes")))


def _otlp_pairs(pairs: Any) -> dict[str, Any]:
    return {pair["key"]: _otlp_value(pair.get("value") or {}) for pair in pairs or ()}


def _otlp_value(value: dict[str, Any]) -> Any:
    match value:
        case {"arrayValue": array}:
            return [_otlp_value(item) for item in array.get("values", ())]
        case {"kvlistValue": pairs}:
            return _otlp_pairs(pairs.get("values"))
        case {"intValue": number}:
            return int(number)
    return next(iter(value.values()), None)


def _console_span(given: dict[str, Any], where: str) -> Span:
    ids = (_hex(given["context"]["trace_id"]), _hex(given["context"]["span_id"]), _hex(given.get("parent_id")))
    span = Span(where, *ids, time_in(given, "start_time"), time_in(given, "end_time"))
    span.has_failed = (given.get("status") or {}).get("status_code") == "ERROR"
    return _with_content(span, given, lambda holder: holder.get("attributes") or {})


def _hex(given: str | None) -> str:
    """Collectors write ids in hex, and protobuf's own JSON has them in base64."""
    if found := _HEX.fullmatch(given or ""):
        return found[1].lower()
    return base64.b64decode(given).hex() if given and given.endswith("=") else given or ""


def _with_content(span: Span, given: dict[str, Any], attributes_of: Callable[[Any], dict[str, Any]]) -> Span:
    attributes = attributes_of(given)
    for event in given.get("events") or ():
        if event.get("name") == _DETAILS_EVENT:
            attributes = attributes_of(event) | attributes
        elif attributes_of(event).get("pydantic_ai.approval.approved") is False:
            span.denied.append(id_in(attributes_of(event)["gen_ai.tool.call.id"]))
    span.where += f": the span {shown(given.get('name'))}"
    span.conversation = id_in(attributes.get("gen_ai.conversation.id"))
    span.has_failed |= bool(attributes.get("error.type"))
    operation = attributes.get("gen_ai.operation.name")
    try:
        if "talentry.run.id" in attributes:
            raise ValueError(
                "Talentry's own spans leave out much that rules need. Audit what `talentry sessions export` writes"
            )
        if operation == "execute_tool" or (operation is None and "gen_ai.tool.name" in attributes):
            _read_tool(span, attributes)
        elif operation in ("invoke_agent", "invoke_workflow") or "pydantic_ai.all_messages" in attributes:
            span.kind = "agent"
            _read_messages(span, attributes)
        elif operation in _MODEL_OPERATIONS or attributes.keys() & {_INPUT, _OUTPUT}:
            span.kind = "model"
            _read_messages(span, attributes)
    except ValueError as error:
        raise ValueError(f"the span {shown(given.get('name'))}: {error}") from None
    return span


def _read_messages(span: Span, attributes: dict[str, Any]) -> None:
    history = _INPUT if _INPUT in attributes or span.kind == "model" else "pydantic_ai.all_messages"
    span.has_content = history in attributes
    span.input = steps_of(_list_in(attributes, history))
    # Further output messages are choices that the application did not take.
    taken = None if attributes.get("gen_ai.request.choice.count", 1) == 1 else 1
    output = joined(steps_of(_list_in(attributes, _OUTPUT)[:taken]))
    span.output = [*offered(_list_in(attributes, "gen_ai.tool.definitions")), *output]


def _list_in(attributes: dict[str, Any], name: str) -> list[dict[str, Any]]:
    value = attributes.get(name) or []
    try:
        return objects_in(json.loads(value) if isinstance(value, str) else value, name)
    except json.JSONDecodeError:
        raise ValueError(f"its {name} is not JSON. If it was cut, raise OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT") from None


def _read_tool(span: Span, attributes: dict[str, Any]) -> None:
    if "pydantic_ai.tool.deferral.name" in attributes:  # it has not run, and gets another span if it does
        return
    arguments = attributes.get("gen_ai.tool.call.arguments", attributes.get("tool_arguments"))
    value = attributes.get("gen_ai.tool.call.result", attributes.get("tool_response"))
    status: Status = "ok"
    if span.has_failed:
        cause = attributes.get("pydantic_ai.tool.retry.cause")
        status = "failed" if cause is None else "error" if cause == "model_retry" else "not_run"
    call_id, name = id_in(attributes.get("gen_ai.tool.call.id")), text_in(attributes.get("gen_ai.tool.name"), "tool")
    result = Result(call_id, None if value is None else result_value(value), status, span.end)
    span.kind, span.has_content = "tool", arguments is not None
    span.call = Call(call_id, name, arguments, result=result)


def _invocation(record: dict[str, Any], where: str) -> Span:
    time = time_in(record, "timestamp")
    span = Span(where, request := id_in(record["requestId"]), request, start=time, end=time)
    if record.get("errorCode"):
        return span
    asked, answered = record["input"].get("inputBodyJson"), record["output"].get("outputBodyJson")
    if asked is None or answered is None:
        raise ValueError(
            "the invocation's request or response is not in the record. Turn on text delivery, and put a large body "
            "from S3 in the place of its path, as inputBodyJson or outputBodyJson"
        )
    if not isinstance(answered, dict):
        raise ValueError("the invocation's response is a stream of chunks. Only whole responses are read")
    if answered.keys() & {"embedding", "embeddings"}:
        return span
    span.kind, span.input = "model", steps_in(asked)
    span.output = steps_of([answered]) if is_message(answered) else steps_in(answered)
    return span


def no_content(span: Span) -> ValueError:
    return ValueError(f"{span.where} {NO_CONTENT}.")
