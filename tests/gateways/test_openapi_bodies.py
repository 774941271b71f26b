import json
import math

import pytest

from talentry import DefinitionError
from talentry.gateways import OpenAPIGateway
from talentry.rules import at_most
from talentry.tools.values import InvalidArguments
from tests.gateways.specs import body_of, only_tool, spec_of


def ref(name):
    return {"$ref": f"#/components/schemas/{name}"}


SCHEMAS = {
    "Id": {"type": "integer", "readOnly": True},
    "Record": {"type": "object", "required": ["id"], "properties": {"id": {"allOf": [ref("Id")]}}},
    "Named": {"required": ["name", "slug"], "properties": {"name": {"type": "string"}, "slug": {"type": "string"}}},
    "Owner": {"allOf": [ref("Record"), {"required": ["id", "mail"], "properties": {"mail": {"type": "string"}}}]},
    "Pet": {
        "allOf": [ref("Record"), ref("Named"), {"properties": {"name": {"maxLength": 3}, "slug": {"readOnly": True}}}],
        "properties": {"owner": ref("Owner"), "toy": ref("Named")},
    },
}


def spec_for(schema):
    return spec_of({"/pets/{id}": {"put": body_of(schema)}}, components={"schemas": SCHEMAS})


async def test_all_of_is_spread_without_what_is_read_only(service):
    tool = only_tool(spec_for(ref("Pet")), service)
    assert set(tool.parameters["properties"]) == {"id", "name", "owner", "toy"}
    assert tool.parameters["required"] == ["id", "name"]
    assert tool.parameters["$defs"]["Record"]["properties"] == {}
    await tool(**tool.signature.validate({"id": "7", "name": "Rex", "owner": {"mail": "a@b.example"}}))
    assert service.lines == ["PUT /pets/7"]
    assert json.loads(service.bodies[0]) == {"name": "Rex", "owner": {"mail": "a@b.example"}}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"name": 1}, "name"),
        ({"name": "Rover"}, "name"),
        ({"slug": "rex"}, "slug"),
        ({"owner": {"mail": "", "id": 1}}, "owner.id: it cannot be given"),
        ({"toy": {"name": "Ball"}}, "slug.* required"),
    ],
)
def test_every_part_is_checked(change, message):
    [tool] = OpenAPIGateway(spec_for(ref("Pet"))).catalog
    with pytest.raises(InvalidArguments, match=message):
        tool.signature.validate({"id": "7", "name": "Rex"} | change)


@pytest.mark.parametrize("part", [{"minProperties": 2}, {"additionalProperties": True}, ref("Missing")])
def test_a_body_that_would_lose_something_stays_whole(part):
    [tool] = OpenAPIGateway(spec_for({"allOf": [ref("Named"), part]})).catalog
    assert list(tool.parameters["properties"]) == ["id", "body"]


def test_a_rule_on_the_whole_body_names_the_fields():
    with pytest.raises(DefinitionError, match=r"`body`, but put_pets_id takes: .*name"):
        OpenAPIGateway(spec_for(ref("Pet")), write_rules=[at_most(1, per="body", scope="session")])


async def test_flaws_cost_one_check_each_and_nothing_is_fetched(service, caplog):
    fields = {"a": ref("Missing"), "b": {"$ref": f"{service.url}/b.json"}, "c": {"minimum": "1", "default": math.inf}}
    tool = only_tool(spec_for({"properties": fields}), service)
    assert tool.signature.validate({"id": "7", "a": 1, "b": 1})
    with pytest.raises(InvalidArguments, match="c: 0"):
        tool.signature.validate({"id": "7", "c": 0})
    assert tool.signature.defaults == {"c": math.inf} and json.dumps(tool.parameters, allow_nan=False)
    assert "Missing" in caplog.text and service.lines == []


async def test_the_operations_of_version_3_2(service):
    form = {"application/x-www-form-urlencoded": {"schema": {"type": "object"}}}
    copy = {"parameters": [{"name": "options", "in": "querystring", "content": form}]}
    item = {"query": body_of({"properties": {"text": {}}}), "additionalOperations": {"COPY": copy}}
    spec = spec_of({"/pets": item}, openapi="3.2.0")
    query, copy = OpenAPIGateway(spec, base_url=service.url).catalog
    assert (query.name, query.read_only, copy.name, copy.read_only) == ("query_pets", True, "copy_pets", False)
    await query(text="cat")
    await copy(options={"to": "a b"})
    assert service.lines == ["QUERY /pets", "COPY /pets?to=a%20b"]
    assert [tool.name for tool in OpenAPIGateway(spec, deny="COPY").catalog] == ["query_pets"]
