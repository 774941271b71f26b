"""The server's answers, in MCP's terms."""

import base64
from urllib.parse import quote

from mcp import types

from talentry.enforcement.activation import Activation
from talentry.errors import DefinitionError
from talentry.gateways.mcp import wire
from talentry.gateways.mcp.served import Outcome
from talentry.messages import Media
from talentry.talents.talent import metadata_of
from talentry.tools.rule import announced
from talentry.trace.events import Duty, as_text

_OUTCOME_TOOL = types.Tool(
    name=wire.OUTCOME_TOOL,
    description="Get the outcome of a call that was waiting for an operator. If it has been approved, it runs now.",
    input_schema={"type": "object", "properties": {"run_id": {"type": "string"}}, "required": ["run_id"]},
    annotations=types.ToolAnnotations(idempotent_hint=True),
)


def tools_of(activation: Activation) -> list[types.Tool]:
    """Each carries its rules, since many clients show a model nothing else."""
    offers = activation.offers.values()
    listed = []
    for tool in (offer.tool for offer in offers):
        if tool.name == wire.OUTCOME_TOOL:
            raise DefinitionError(f"The server has a tool of its own named {tool.name}. Rename yours.")
        rules = (f"Rule: {line}" for line in announced(tool.rules, activation.shadow))
        hints = types.ToolAnnotations(read_only_hint=tool.read_only, idempotent_hint=tool.repeatable)
        text = "\n".join([tool.description, *rules]).strip()
        listed.append(types.Tool(name=tool.name, description=text, input_schema=tool.parameters, annotations=hints))
    may_wait = any(rule.may_ask for offer in offers for rule in offer.tool.rules)
    return [*listed, _OUTCOME_TOOL] if may_wait else listed


def briefing_of(activation: Activation, instruction: str, ignored_attrs: tuple[str, ...] = ()) -> wire.Briefing:
    awake = activation.awake.values()
    blocks = [instruction, *(f"{one.talent.description}\n{one.instruction}" for one in awake)]
    blocks += (_reminder(duty) for duty in activation.standing_duties() if not duty.shadow)
    return wire.Briefing(
        active=bool(awake or activation.offers),
        instruction="\n\n".join(filter(None, map(str.strip, blocks))),
        sensitive=any(metadata_of(one.talent).sensitive for one in awake),
        ignored_attrs=ignored_attrs,
    )


def result_of(outcome: Outcome) -> types.CallToolResult:
    texts = [outcome.text, *(_reminder(duty) for duty in outcome.owed if not duty.standing)]
    return types.CallToolResult(
        content=[*(types.TextContent(text=text) for text in texts), *map(_block, outcome.media)],
        structured_content=outcome.data if isinstance(outcome.data, dict) else None,
        is_error=outcome.state != "ok",
        _meta={wire.STATE: outcome.state, wire.RUN: outcome.run_id},
    )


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
    return f"Before you answer the user, call {duty.tool}{values}. {duty.why}".strip()
