import contextlib
import json
import math
import random

import pytest

from talentry import DefinitionError, ReActAgent, Tool
from talentry.testing import ScriptedModel, call
from talentry.tools.values import InvalidArguments
from tests.support import shared_data


def taking(schema):
    return Tool.from_schema("a.b", "", {"type": "dict", "properties": {"type": schema}}, dict)


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        ({"type": "float"}, 1.5, "1.5"),
        ({"type": "tuple", "items": {"type": "Integer"}}, [1], [0.5]),
        ({"type": "dict", "properties": {"x": {"type": "any", "required": True}}}, {"x": None}, {}),
        ({"type": "string", "enum": ["a"], "nullable": True}, None, "b"),
        ({"type": "string", "default": None, "description": None}, None, 1),
        ({"allOf": [{"type": "str"}], "nullable": True}, None, 1),
        ({"type": "array", "enum": ["a", "b"]}, ["b"], ["c"]),
        ({"type": "array", "items": [{"type": "int"}, {"type": "bool"}]}, [1, True], [1, 1]),
        ({"minimum": 0, "exclusiveMinimum": True}, 1, 0),
        ({"pattern": r"^[\w-.]+$"}, "a-b.c", "a b"),
        ({"pattern": r"^[a-z]{,2}\Z"}, "ab", "abc"),
        ({"pattern": r"^/{id}/\d{2}$"}, "/{id}/12", "/7/12"),
        ({"type": "integer", "minimum": "1", "maximum": math.inf}, 1, 0),
        ({"maxLength": "2", "description": 5, "examples": {}}, "ab", "abc"),
        ({"properties": {"a": "string", "b": []}, "required": "a"}, {"a": ""}, {"a": 1}),
        ({"required": ["a", "a"], "additionalProperties": "true"}, {"a": 1}, {}),
        ({"$ref": "#/$defs/A B", "$defs": {"A B": {"type": "integer"}}}, 1, "1"),
        ({"type": "string", "pattern": "(", "maxLength": 2}, "ab", "abc"),
        ({"type": "date", "enum": ["a"]}, "a", "b"),
        ({"$ref": "#/$defs/Missing", "type": "integer"}, 1, "1"),
        ({"type": "string", "not": {"pattern": "("}}, "a", 1),
        ({"oneOf": [{"type": "string", "pattern": "("}, {"const": "a"}, {"type": "number"}, {"type": "int"}]}, "a", 1),
        ({"if": {"pattern": "("}, "then": {"const": "a"}, "else": {"const": "b"}}, "b", "c"),
        ({"patternProperties": {"(": {"type": "integer"}}, "additionalProperties": False}, {"a": 1}, {"a": ""}),
        ({"const": {"type": "dict"}}, {"type": "dict"}, {"type": "object"}),
    ],
)
def test_dialects(schema, good, bad):
    before, signature = json.dumps(schema), taking(schema).signature
    assert signature.validate({"type": good}) == {"type": good}
    with pytest.raises(InvalidArguments):
        signature.validate({"type": bad})
    assert json.dumps(schema) == before


@pytest.mark.parametrize("dialect", ["draft-03", "draft-04", "draft-07", "draft/2019-09", "draft/2020-12"])
def test_flaws_in_a_named_dialect(dialect):
    count = {"type": "int", "minimum": "0", "exclusiveMinimum": True, "required": True}
    properties = {"count": {"$ref": "#/components/schemas/Count"}, "pair": {"items": [{"type": "string"}]}}
    schema = {"$schema": f"http://json-schema.org/{dialect}/schema#", "properties": properties}
    signature = Tool.from_schema("t", "", schema | {"definitions": {"Count": count}}, dict).signature
    assert signature.validate({"count": 1, "pair": ["a", 1]})
    with pytest.raises(InvalidArguments, match=r"count: 0.*pair\.0"):
        signature.validate({"count": 0, "pair": [1]})


def test_a_flaw_behind_a_reference_is_logged_once(caplog):
    either = {"oneOf": [{"$ref": "#/$defs/Code"}, {"const": "none"}]}
    schema = {"properties": {"code": either}, "$defs": {"Code": {"type": "string", "pattern": "("}}}
    signature = Tool.from_schema("look_up", "", schema, dict).signature
    assert signature.validate({"code": "none"}) and signature.validate({"code": "a"})
    [warning] = caplog.messages
    assert "look_up" in warning and "pattern '(' at #/$defs/Code" in warning


async def test_a_schema_past_repair_is_not_the_models_fault():
    schema = {"properties": {"a": {"$ref": "#/kept/A"}}, "kept": {"A": {"minimum": []}}}
    model = ScriptedModel(call("t"), "Sorry.")
    await ReActAgent(model, tools=[Tool.from_schema("t", "", schema, dict)]).run("go")
    assert "whatever the arguments" in model.observations[0]


WORDS = """type enum const pattern minimum exclusiveMaximum multipleOf maxLength minItems uniqueItems required $ref $id
$anchor $dynamicRef $schema $defs definitions properties patternProperties additionalProperties items prefixItems
additionalItems contains maxContains not if then allOf anyOf oneOf dependencies dependentRequired dependentSchemas
propertyNames default description examples format nullable writeOnly $comment"""
VALUES = [None, True, -1, 0, 1.5, math.nan, math.inf, "", "1", "(", "a b", "string", "#", "#/$defs/a", "#a", [], {}]


def test_no_keyword_costs_the_tool_or_the_check_of_another_argument():
    draw = random.Random(0)

    def flawed(depth):
        return {word: value(depth) for word in draw.sample(WORDS.split(), draw.randint(1, 3))}

    def value(depth):
        inner = flawed(depth - 1) if depth and draw.random() < 0.5 else draw.choice(VALUES)
        return draw.choice([inner, inner, [inner], {"a": inner}])

    for _ in range(1500):
        dialect = draw.choice([{}, {"$schema": "http://json-schema.org/draft-07/schema#"}])
        tool = Tool.from_schema("t", "", {**dialect, "properties": {"n": {"type": "integer"}, "x": flawed(2)}}, dict)
        json.dumps(tool.parameters, allow_nan=False)
        if "required" not in tool.parameters:
            assert tool.signature.validate({"n": 1}) == {"n": 1}
        with pytest.raises(InvalidArguments, match="n: "):
            tool.signature.validate({"n": "1"})


def test_a_schema_that_holds_itself():
    schema = {}
    schema["items"] = schema
    with pytest.raises(DefinitionError, match="nested"):
        taking(schema)


def test_every_schema_of_the_shared_catalogue_compiles():
    published = list(map(json.loads, shared_data("tools/tools.jsonl").read_text(encoding="utf-8").splitlines()))
    for one in published:
        tool = Tool.from_schema(one["name"], one["description"], one["parameters"], dict)
        with pytest.raises(InvalidArguments) if one["parameters"].get("required") else contextlib.nullcontext():
            tool.signature.validate({})
