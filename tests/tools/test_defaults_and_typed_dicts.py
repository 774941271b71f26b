import json
import math
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Annotated, Generic, NotRequired, TypedDict, TypeVar

import pytest
from pydantic import BaseModel, Field

from talentry import DefinitionError, ReActAgent, SimpleAgent, Talent, Tool, tool
from talentry.engine.output import InvalidOutput, OutputType
from talentry.rules import approval, at_most
from talentry.testing import ScriptedModel, call

T = TypeVar("T")
UNSET = object()


class Range(BaseModel):
    low: float = 0
    high: float = math.inf


@dataclass
class Size:
    least: float = 0
    most: list[float] = field(default_factory=lambda: [math.inf])


class Client:
    def __init__(self):
        self.key = "opal-7731"


def find(
    town: str,
    rent: Annotated[float, Field(le=math.inf)] = math.inf,
    score: float = math.nan,
    deposit: Decimal = Decimal("Infinity"),
    floors: tuple[float, float] = (0, math.inf),
    area: Range = Range(),  # noqa: B008
    sizes: list[Size] | None = None,
    since: Annotated[float, Field(alias="from")] = -math.inf,
    mark: bytes = b"\xff",
    order=UNSET,
):
    return f"{rent} {area.high} {order is UNSET}"


async def play(made, *calls):
    model = ScriptedModel(*calls, "done")
    model.run = await ReActAgent(model, tools=[made]).run("go")
    return model


@pytest.mark.parametrize("given", [{}, {"area": {"low": 1}}, {"sizes": [{"least": 1}]}])
async def test_defaults_that_json_cannot_hold(given):
    assert "Infinity" not in json.dumps(tool(find).parameters, allow_nan=False)
    assert (await play(find, call("find", town="Nan", **given))).observations == ["inf inf True"]


async def test_an_alias_beside_an_infinite_default():
    def search(start: Annotated[float, Field(alias="from")], end: float = math.inf, step: float = math.nan):
        return f"{start} {end}"

    assert (await play(search, call("search", **{"from": 1.5}))).observations == ["1.5 inf"]


@pytest.mark.parametrize("number", ["NaN", "inf", "1e999"])
@pytest.mark.parametrize(
    "place",
    ['{"score": N}', '{"floors": [0, N]}', '{"area": {"high": N}}', '{"sizes": [{"most": [N]}]}', '{"from": N}'],
)
async def test_a_models_own_are_refused(place, number):
    given = json.loads(place.replace("N", f'"{number}"'))
    assert "Invalid arguments" in (await play(find, call("find", town="Bergen", **given))).observations[0]


async def test_nan_under_an_alias_is_refused_beside_the_fields_own_name():
    class Order(BaseModel):
        unit_size: Size = Field(alias="unitSize")

    def place(order: Order): ...

    given = {"unitSize": {"least": "inf"}, "unit_size": {}}
    assert "finite" in (await play(place, call("place", order=given))).observations[0]


def test_an_answer_cannot_hold_nan():
    with pytest.raises(InvalidOutput, match="finite"):
        OutputType(Range).read('{"low": NaN}')
    assert OutputType(Range).read('{"low": 1}')[1].high == math.inf


SCHEMA = {"properties": {"town": {}, "rent": {"type": "number", "default": math.inf}}}


@pytest.mark.parametrize("made", [tool(find), Tool.from_schema("find", "", SCHEMA, lambda town: "inf")])
async def test_rules_see_the_real_default(made):
    json.dumps(made.parameters, allow_nan=False)
    model = ScriptedModel(call("find", town="Bergen"), "done")
    agent = ReActAgent(model, tools=[made.with_rules(approval(when=lambda args: args["rent"] == math.inf))])
    run = await agent.run("go")
    await agent.resume(run.id, approve=[run.pending[0].id])
    assert model.observations[0].startswith("inf")
    limited = await play(made.with_rules(at_most(900, of="rent", scope="session")), call("find", town="Bergen"))
    assert not limited.observations[0].startswith("inf")


async def test_a_live_default_is_recorded_by_its_kind():
    client = Client()

    def ping(via=client, clock=math.floor):
        return via is client

    model = await play(ping, call("ping"))
    assert model.observations == ["true"]
    assert "<Client>" in model.run.to_json() and "opal-7731" not in model.run.to_json()


class Address(TypedDict):
    street: str
    floor: NotRequired[int]


class Page(TypedDict, Generic[T]):
    items: list[T]
    next: NotRequired["Page[T]"]


@dataclass
class Parcel:
    to: Address


async def test_the_standard_typed_dict():
    def send(parcel: Parcel, others: Page[Address]) -> Address:
        return parcel.to | others["items"][0]

    good = call("send", parcel={"to": {"street": "Quay"}}, others={"items": [{"street": "Pier", "floor": "2"}]})
    bad = call("send", parcel={"to": {}}, others={"items": []})
    sent, refused = (await play(send, good, bad)).observations
    assert json.loads(sent) == {"street": "Pier", "floor": 2} and "parcel.to.street" in refused
    agent = SimpleAgent(ScriptedModel('{"items": [{"street": "Quay", "floor": "1"}]}'), output_type=Page[Address])
    assert (await agent.run("go")).output == {"items": [{"street": "Quay", "floor": 1}]}


def test_an_output_type_that_json_cannot_express_names_the_part():
    with pytest.raises(DefinitionError, match=r"\(Unable .*Talent"):
        OutputType(list[Talent])
