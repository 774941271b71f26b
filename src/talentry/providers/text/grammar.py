"""Builds the GBNF that constrains a llama.cpp model to text mode's format and to its tools' schemas."""

import json
from collections.abc import Collection, Sequence
from typing import Any

from talentry.messages import ToolSpec
from talentry.providers.text.patterns import string_matching
from talentry.tools.schema import dereferenced
from talentry.tools.tool import Tool

_FRAME = r"""
thought ::= "Thought: " [^\n]{1,400} "\n"
value ::= object | array | string | number | boolean | null
object ::= "{" (string ": " value (", " string ": " value)*)? "}"
array ::= "[" (value (", " value)*)? "]"
string ::= "\"" ([^"\\\x00-\x1f] | "\\" (["\\/bfnrt] | "u" [0-9a-fA-F]{4}))* "\""
integer ::= "-"? ("0" | [1-9] [0-9]{0,18})
number ::= integer ("." [0-9]{1,16})? ([eE] [-+]? [0-9]{1,3})?
boolean ::= "true" | "false"
null ::= "null"
"""
# A small model likes to copy its last result as the answer, with the label. If only the whole word "Observation" is
# forbidden, it writes "Observance".
_LABEL = "Obs"
_UNLIKE_LABEL = " | ".join(rf'"{_LABEL[:at]}" [^{letter}\x00]' for at, letter in enumerate(_LABEL))
_PROSE = rf"({_UNLIKE_LABEL}) [^\x00]*"
_PRIMITIVES = ("string", "integer", "number", "boolean", "null")
_MAX_DEPTH = 4
_MAX_CALLS = 5


def react_grammar(tools: Sequence[Tool], tool_choice: str | None, thought: bool, followed: Collection[str]) -> str:
    """Return the grammar of one ReAct step. It forbids no valid call, and leaves what it cannot say to validation.

    Args:
        thought: Whether a `Thought:` line may come first.
        followed: The tools after whose call the reply may hold another.
    """
    named = [tool for tool in tools if tool.name == tool_choice]
    steps = [] if tool_choice == "none" else ['"Action: " call']
    if steps and (leading := " | ".join(tool.spec.once(_call) for tool in named or tools if tool.name in followed)):
        steps = [rf'("Action: " ({leading}) "\n"){{0,{_MAX_CALLS - 1}}} "Action: " call']
    steps += [] if named or tool_choice == "required" else ["answer"]
    calls = " | ".join(tool.spec.once(_call) for tool in named or tools)
    return f"root ::= {'thought? ' * thought}step{_FRAME}step ::= {' | '.join(steps)}\ncall ::= {calls}\n"


def answer_rule(schema: dict[str, Any] | None) -> str:
    """Return the `answer` rule that completes `react_grammar`. A typed answer has to follow its schema."""
    return f'answer ::= "Final Answer: " {_expression(schema, schema, 0) if schema else _PROSE}\n'


def _call(spec: ToolSpec) -> str:
    opening = _literal(f'{{"name": {_json(spec.name)}, "arguments": ')
    return f'{opening} {_expression(spec.parameters, spec.parameters, 0)} "}}"'


def _expression(schema: Any, root: dict[str, Any], depth: int) -> str:
    if not isinstance(schema, dict) or depth > _MAX_DEPTH:
        return "value"
    schema = dereferenced(schema, root)
    if choices := [schema["const"]] if "const" in schema else schema.get("enum"):
        return _either([_literal(_json(choice)) for choice in choices])
    kind = schema.get("type")
    if kind is None and (options := schema.get("anyOf") or schema.get("oneOf")):
        return _either([_expression(option, root, depth + 1) for option in options])
    if kind == "string" and isinstance(pattern := schema.get("pattern"), str):
        return string_matching(pattern) or "string"
    if kind in _PRIMITIVES:
        return str(kind)
    if kind == "array" and "prefixItems" not in schema:
        item = _expression(schema.get("items"), root, depth + 1)
        return f'"[" ({item} (", " {item})*)? "]"'
    if kind == "object":
        return _object(schema, root, depth)
    return "value"


def _object(schema: dict[str, Any], root: dict[str, Any], depth: int) -> str:
    properties, required = schema.get("properties", {}), schema.get("required", ())
    closed = not schema.get("additionalProperties", not properties)
    if not closed or not set(required) <= properties.keys() or schema.keys() & {"allOf", "anyOf", "oneOf"}:
        return "object"
    members = {
        name: f"{_literal(_json(name) + ': ')} {_expression(inner, root, depth + 1)}"
        for name, inner in properties.items()
    }
    needed = ' ", " '.join(member for name, member in members.items() if name in required)
    optional = [member for name, member in members.items() if name not in required]
    if needed or not optional:
        return " ".join(['"{"', needed, *(f'(", " {member})?' for member in optional), '"}"'])
    return f'"{{" ({_either(optional)} (", " {_either(optional)})*)? "}}"'


def _either(options: list[str]) -> str:
    return f"({' | '.join(options)})"


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def _literal(text: str) -> str:
    # `text` is JSON already, so it holds no control characters.
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'
