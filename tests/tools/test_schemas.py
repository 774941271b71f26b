from __future__ import annotations

import enum
import functools
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal
from typing import TYPE_CHECKING, Annotated, Literal

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel, Field

from talentry import Context, DefinitionError, Talent, Tool, tool
from talentry.tools.collect import collect_tools
from talentry.tools.names import check_tools
from talentry.tools.values import InvalidArguments, canonical, fingerprint

if TYPE_CHECKING:
    from sqlite3 import Connection


class Size(enum.Enum):
    SMALL = "small"
    LARGE = "large"


class Address(BaseModel):
    title: str
    zip: int


@dataclass
class Item:
    name: str
    count: int = 1


@tool
def ship(
    address: Address,
    items: list[Item],
    size: Size,
    ctx: Context[dict],
    speed: Literal["slow", "fast"] = "slow",
    day: date | None = None,
    tip: Annotated[Decimal, Field(ge=0, description="In dollars.")] = Decimal(0),
    later: DefinedLater | None = None,
) -> str:
    """Ship items.

    Args:
        address: Where to.
        tip: Loses to the Field.
    """


class DefinedLater(BaseModel):
    note: str


VALID = {"address": {"title": "Home", "zip": 1}, "items": [{"name": "tent"}], "size": "large"}


def test_schema_comes_from_hints_and_docstring():
    schema = ship.parameters
    assert ship.description == "Ship items."
    assert schema["required"] == ["address", "items", "size"]
    assert list(schema["properties"]) == ["address", "items", "size", "speed", "day", "tip", "later"]
    assert schema["properties"]["address"]["description"] == "Where to."
    assert schema["properties"]["speed"] == {"enum": ["slow", "fast"], "type": "string", "default": "slow"}
    assert schema["properties"]["tip"]["type"] == "number"
    assert schema["properties"]["tip"]["description"] == "In dollars."
    assert "title" in schema["$defs"]["Address"]["properties"]
    assert "title" not in schema


def test_arguments_arrive_typed_with_defaults():
    assert ship.signature.validate({**VALID, "day": "2027-01-02", "tip": 19.99}) == {
        "address": Address(title="Home", zip=1),
        "items": [Item("tent")],
        "size": Size.LARGE,
        "speed": "slow",
        "day": date(2027, 1, 2),
        "tip": Decimal("19.99"),
        "later": None,
    }


@pytest.mark.parametrize(
    ("change", "named"),
    [({"size": "huge"}, "size"), ({"tip": -1}, "tip"), ({"ctx": {}}, "ctx"), ({"items": [{}]}, "items.0.name")],
)
def test_bad_arguments_are_named(change, named):
    with pytest.raises(InvalidArguments, match=named):
        ship.signature.validate({**VALID, **change})


@pytest.mark.parametrize(
    "doc",
    [
        "Add.\n\nArgs:\n    a: First.",
        "Add.\n\n:param a: First.",
        "Add.\n\nParameters\n----------\na : int\n    First.",
    ],
)
def test_docstring_styles(doc):
    def add(a: int): ...

    add.__doc__ = doc
    assert (tool(add).description, tool(add).parameters["properties"]["a"]["description"]) == ("Add.", "First.")


def test_postponed_annotations_may_name_local_types():
    def make():
        class Local(BaseModel):
            x: int

        def plain(value: Local): ...

        class Owner(Talent):
            @tool
            def method(self, value: Local): ...

        return [*collect_tools(plain), Owner().method]

    assert [made.signature.validate({"value": {"x": 1}})["value"].x for made in make()] == [1, 1]


def test_awkward_parameter_names_and_field_defaults():
    def odd(schema: str, _id: int, model_config: Annotated[str, "A note."], json: int = Field(3, gt=0)): ...

    made = tool(odd)
    assert made.signature.validate({"schema": "s", "_id": 1, "model_config": "m"})["json"] == 3
    assert made.parameters["properties"]["model_config"]["description"] == "A note."


def test_a_partial_hides_what_it_has_bound():
    def fetch(url: str, token: str): ...

    made = tool(functools.partial(fetch, token="secret"))
    assert (made.name, list(made.parameters["properties"])) == ("fetch", ["url"])


def test_a_tool_is_still_the_plain_function():
    @tool
    def double(x: int) -> int:
        return 2 * x

    class Holder:
        kept = double

        @tool
        def triple(self, x: int) -> int:
            return 3 * x

    assert (double(2), Holder().kept(2), Holder().triple(2)) == (4, 4, 6)
    assert [made.name for made in collect_tools(Holder())] == ["double", "triple"]


def starred(*values: int): ...
def unresolved(db: Connection): ...
def live(talent: Talent): ...
def generating():
    yield 1


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (starred, "named arguments"),
        (unresolved, "`db` cannot be resolved"),
        (live, "JSON cannot express"),
        (generating, "generator"),
        (lambda: 1, "needs a name"),
        (Talent(), "talents="),
        (Item, "Pass an instance"),
        ("search", "not a tool"),
    ],
)
def test_what_cannot_be_a_tool_says_why(source, message):
    with pytest.raises(DefinitionError, match=message):
        check_tools(collect_tools(source))


def test_overriding_a_tool_cannot_shed_its_rules_in_silence():
    class Base(Talent):
        @tool
        def pay(self): ...

    class Child(Base):
        def pay(self): ...

    class Without(Base):
        pay = None

    assert Without().declared_tools() == []
    with pytest.raises(DefinitionError, match="overrides a tool without @tool"):
        Child().declared_tools()


def test_foreign_schemas_are_enforced():
    schema = {"properties": {"n": {"type": "integer", "minimum": 1}}, "required": ["n"]}
    made = Tool.from_schema("count", "Count.", schema, dict)
    assert made.signature.validate({"n": 2}) == {"n": 2}
    with pytest.raises(InvalidArguments, match="n: 0 is less"):
        made.signature.validate({"n": 0})


def test_a_foreign_schema_cannot_read_files(tmp_path, caplog):
    (tmp_path / "other.json").write_text('{"type": "integer"}')
    made = Tool.from_schema("t", "", {"properties": {"n": {"$ref": (tmp_path / "other.json").as_uri()}}}, dict)
    assert made.signature.validate({"n": "text"}) == {"n": "text"}
    assert "other.json" in caplog.text


@given(st.decimals(allow_nan=False, allow_infinity=False, places=4, min_value=-(10**20), max_value=10**20), st.data())
def test_numbers_have_one_key_each(number, data):
    padded = Decimal(f"{number:f}000")
    other = number + data.draw(st.sampled_from([Decimal("0.0001"), Decimal(1)]))
    assert fingerprint(canonical(padded)) == fingerprint(canonical(number)) != fingerprint(canonical(other))


@pytest.mark.parametrize("attribute", ["_number", "api_key"])
def test_objects_that_differ_only_in_what_is_not_shown_have_different_keys(attribute):
    class Account:
        def __init__(self, number):
            setattr(self, attribute, number)

    assert canonical(Account("opal")) == canonical(Account("opal")) != canonical(Account("jade"))
    assert "opal" not in fingerprint(canonical(Account("opal")))


def test_equal_values_have_one_key():
    noon = datetime(2027, 1, 1, 12, tzinfo=UTC)
    left = {"a": 10.0, "b": {"x", "y"}, "c": noon}
    right = {"c": noon.astimezone(timezone(timedelta(hours=2))), "b": {"y", "x"}, "a": Decimal("10.00")}
    assert fingerprint(canonical(left)) == fingerprint(canonical(right))


def test_an_option_from_another_framework_gets_the_list_of_options():
    with pytest.raises(TypeError, match=r"no option 'requires_approval'. It takes: .*rules"):
        tool(requires_approval=True)(lambda: None)
