"""The server's answers, in MCP's terms."""

import base64
from urllib.parse import quote

from mcp import types

from talentry.enforcement.activation import Activation
from talentry.enforcement.outcome import Outcome, waiting_text
from talentry.errors import DefinitionError
from talentry.gateways.mcp import wire
from talentry.messages import Media
from talentry.talents.talent import metadata_of
from talentry.tools.rule import announced
from talentry.trace.events import CallFinished, Duty, as_text

_OUTCOME_TOOL = types.Tool(
    name=wire.OUTCOME_TOOL,
    description="Get the outcome of a call that was waiting for an operator. If it has been approved, it runs now.",
    input_schema={"type": "object", "properties": {"run_id": {"type": "string"}}, "required": ["run_id"]},
    annotations=types.ToolAnnotations(idempotent_hint=True),
)


def tools_of(activation: Activation) -> list[types.Tool]:
    """List the tools, each with its rules in its description, since many clients show a model nothing else."""
    listed = []
    for tool in activation.tools:
        if tool.name == wire.OUTCOME_TOOL:
            raise DefinitionError(f"The server has a tool of its own named {tool.name}. Rename yours.")
        rules = (f"Rule: {line}" for line in announced(tool.rules, activation.mode))
        hints = types.ToolAnnotations(read_only_hint=tool.read_only, idempotent_hint=tool.repeatable)
        text = "\n".join([tool.description, *rules]).strip()
        listed.append(types.Tool(name=tool.name, description=text, input_schema=tool.parameters, annotations=hints))
    may_wait = any(rule.may_ask for tool in activation.tools for rule in tool.rules)
    return [*listed, _OUTCOME_TOOL] if may_wait else listed


def talent_info(activation: Activation, instruction: str, ignored_attrs: tuple[str, ...] = ()) -> wire.TalentInfo:
    awake = activation.active.values()
    blocks = [instruction, *(f"{one.talent.description}\n{one.instruction}" for one in awake)]
    blocks += (_reminder(duty) for duty in activation.standing_duties() if not duty.shadow)
    return wire.TalentInfo(
        active=bool(awake or activation.listed),
        instruction="\n\n".join(filter(None, map(str.strip, blocks))),
        sensitive=any(metadata_of(one.talent).sensitive for one in awake),
        ignored_attrs=ignored_attrs,
    )


def result_of(outcome: Outcome) -> types.CallToolResult:
    state, text, end = "refused" if outcome.status == "refused" else "failed", outcome.text, outcome.event
    data = end.result if isinstance(end, CallFinished) and end.shown is None else None
    if outcome.pending:
        call, has_started = outcome.pending[0], end is not None
        state = "unknown" if has_started else "pending"
        text = waiting_text(call.kind, call.reason, has_started, f"as {outcome.run_id} for an operator of the server")
    elif isinstance(end, CallFinished):
        state, text = end.outcome, end.text  # whole, since the client decides how much its model reads
    owed = outcome.owed if isinstance(end, CallFinished) else ()
    texts = [text, *(_reminder(duty) for duty in owed if not duty.standing)]
    return types.CallToolResult(
        content=[*(types.TextContent(text=text) for text in texts), *map(_block, outcome.media)],
        structured_content=data if isinstance(data, dict) else None,
        is_error=state != "ok",
        _meta={wire.STATE: state, wire.RUN: outcome.run_id},
    )


def error(text: str) -> types.CallToolResult:
    meta = {wire.STATE: "error", wire.RUN: None}
    return types.CallToolResult(content=[types.TextContent(text=text)], is_error=True, _meta=meta)


def _block(media: Media) -> types.ContentBlock:
    if media.url:
        return types.ResourceLink(uri=media.url, name=media.name or media.kind, mime_type=media.media_type)
    encoded = base64.b64encode(media.data or b"").decode()
    if media.kind == "document":
        uri = f"attachment:{quote(media.name or 'document')}"
        return types.EmbeddedResource(
            resource=types.BlobResourceContents(uri=uri, blob=encoded, mime_type=media.media_type)
        )
    return (types.ImageContent if media.kind == "image" else types.AudioContent)(
        data=encoded, mime_type=media.media_type
    )


def _reminder(duty: Duty) -> str:
    values = f" with {as_text(duty.matching)}" if duty.matching else ""
    return f"Before you answer the user, call {' or '.join(duty.tools)}{values}. {duty.why}".strip()
