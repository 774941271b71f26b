"""The system message: the agent's instruction, then one block for each active Talent."""

from collections.abc import Iterable, Sequence

from talentry.enforcement.activation import Activation
from talentry.talents.talent import Talent
from talentry.tools.rule import Mode, announced
from talentry.tools.tool import Tool
from talentry.trace.events import Duty

_RULES = "Rules (a call that breaks one is refused):"
_SPEECH_RULES = "Rules for what you say (a reply that breaks one is not sent):"


def system_text(instruction: str, activation: Activation, closing: str = "") -> str:
    talents = [(name, active.talent.description, active.instruction) for name, active in activation.active.items()]
    closed = [(name, talent.description) for name, talent in activation.closed.items()]
    texts = instruction, closing, talents, closed, activation.standing_duties()
    speech = _speech_text(activation) if activation.speech_rules else ""
    key = "system text", texts, speech, [t.name for t in activation.talents], activation.mode, activation.cache_key
    return activation.policy.cache.get(key, lambda: _written(instruction, activation, speech, closing))


def _written(instruction: str, activation: Activation, speech: str, closing: str) -> str:
    tools: dict[str | None, list[Tool]] = {}
    for listed in activation.listed.values():
        tools.setdefault(listed.talent.name if listed.talent else None, []).append(listed.tool)

    blocks = [instruction]
    for talent in activation.talents:
        if active := activation.active.get(talent.name):
            blocks.append(talent_block(talent, active.instruction, tools.get(talent.name, []), activation.mode))
    blocks.append(_rules_text(tools.get(None, []), activation.mode))
    blocks.append(speech)
    blocks += (_duty_text(duty) for duty in activation.standing_duties() if not duty.shadow)
    if activation.closed:
        lines = (f"- {name}: {talent.description}" for name, talent in activation.closed.items())
        blocks.append(_joined(["## Closed Talents (call open_talent to use one)", *lines], "\n"))
    if closing and tools:  # or a small model fills the schema with inventions at once
        closing += "\nDo not guess its values: first call the tools that give them."
    return _joined([*blocks, closing], "\n\n")


def talent_block(talent: Talent, instruction: str, tools: Sequence[Tool], mode: Mode = "enforce") -> str:
    names = f"Tools: {', '.join(tool.name for tool in tools)}" if tools else ""
    return _joined(
        [f"## Talent: {talent.name}", talent.description, instruction, names, _rules_text(tools, mode)], "\n"
    )


def _rules_text(tools: Iterable[Tool], mode: Mode) -> str:
    lines = [f"- {tool.name}: {line}" for tool in tools for line in announced(tool.rules, mode)]
    return "\n".join([_RULES, *lines]) if lines else ""


def _speech_text(activation: Activation) -> str:
    rules = (rule for rule in activation.speech_rules if not rule.is_dormant(activation.active))
    lines = [f"- {line}" for line in dict.fromkeys(announced(rules, activation.mode))]
    return "\n".join([_SPEECH_RULES, *lines]) if lines else ""


def _duty_text(duty: Duty) -> str:
    span = "for every request" if duty.standing == "run" else "once in this conversation"
    return f"Before you answer, call {' or '.join(duty.tools)} ({span}). {duty.why}"


def _joined(pieces: Iterable[str], separator: str) -> str:
    return separator.join(stripped for piece in pieces if (stripped := piece.strip()))
