"""A predicate may compare an enum with its members or with its values."""

from dataclasses import dataclass
from enum import Enum

import pytest
from pydantic import BaseModel

from talentry import Enforcer
from talentry.rules import after, approval, only_if


class Speed(Enum):
    SLOW = "slow"
    EXPRESS = "express"


class Parcel(BaseModel):
    name: str
    speeds: list[Speed]


@dataclass(frozen=True)
class Quote:
    speed: Speed


COSTLY, FASTEST = {"express"}, Speed.EXPRESS


def is_costly(speed):
    return speed in COSTLY


def quote(speed: Speed) -> Quote:
    return Quote(speed)


def ship(speed: Speed, parcel: Parcel) -> bool:
    return type(speed) is type(parcel.speeds[0]) is Speed


TESTS = {
    "value": lambda args: args["speed"] == "express",
    "other value": lambda args: args["speed"] != "slow",
    "helper": lambda args: is_costly(args["speed"]),
    "nested": lambda args: args["parcel"].name == "box" and "express" in args["parcel"].speeds,
    "each other": lambda args: args["speed"] == args["parcel"].speeds[0] == "express",
    "attribute": lambda args: args["speed"].value == "express" and args["speed"].name == "EXPRESS",
    "member": lambda args: args["speed"] is Speed.EXPRESS,
    "alias beside a value": lambda args: args["speed"] is FASTEST and args["parcel"].name != "slow",
}


@pytest.mark.parametrize("test", TESTS.values(), ids=TESTS)
@pytest.mark.parametrize("kind", ["when", "only_if", "where"])
async def test_either_spelling_holds_and_the_tool_gets_members(kind, test):
    rule = {
        "when": approval(when=test),
        "only_if": only_if(lambda args, ctx: not test(args)),
        "where": after("quote", where=lambda result, args: not test(args)),
    }[kind]
    chat = Enforcer(tools=[quote, ship], rules={"ship": [rule]}).conversation("c")
    await chat.call("quote", {"speed": "slow"})
    slow, express = [
        await chat.call("ship", {"speed": speed, "parcel": {"name": "box", "speeds": [speed]}})
        for speed in ("slow", "express")
    ]
    assert (slow.result, express.status) == (True, "waiting" if kind == "when" else "refused")


@pytest.mark.parametrize(("speed", "status"), [("slow", "ok"), ("express", "refused")])
async def test_a_declared_result_is_compared_by_value_too(speed, status):
    rule = after("quote", where=lambda result, args: result.speed != "express")
    chat = Enforcer(tools=[quote, ship], rules={"ship": [rule]}).conversation("c")
    await chat.call("quote", {"speed": speed})
    assert (await chat.call("ship", {"speed": "slow", "parcel": {"name": "", "speeds": ["slow"]}})).status == status
