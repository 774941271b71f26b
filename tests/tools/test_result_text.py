import enum
import json
import random
import warnings
from collections import Counter, OrderedDict, defaultdict, deque
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from pathlib import PurePosixPath
from typing import Any, Generic, TypeVar
from uuid import UUID
from zoneinfo import ZoneInfo

import pytest
from pydantic import BaseModel, TypeAdapter

from talentry.tools.recorded_results import restored
from talentry.tools.result_text import MAX_REPR_CHARS, value_in
from talentry.tools.results import convert, jsonable

T = TypeVar("T")


class Status(enum.Enum):
    PAID = "paid"
    NONE = 0


@dataclass
class Line:
    item: Any
    paid: Any


class Order(BaseModel):
    id: Any
    lines: Any


class Page(BaseModel, Generic[T]):
    first: T


def as_rules_get(value):
    return restored((converted := convert(value)).json, converted.exact)


def any_text(rng):
    return "".join(rng.choices("ab '\"\\\n\t\0=,()[]{}<>:é\u2028😀\U000e0001", k=rng.randrange(8)))


def any_value(rng, depth):
    zone = rng.choice([None, UTC, timezone(timedelta(hours=-3)), timezone(timedelta(hours=1), "CET")])
    leaves = [
        None, rng.random() < 0.5, rng.randint(-(10**20), 10**20), rng.uniform(-1, 1) * 10 ** rng.randint(-30, 30),
        any_text(rng), Decimal(rng.randint(-500, 500)).scaleb(rng.randint(-9, 3)), UUID(int=rng.getrandbits(128)),
        date(2026, 3, rng.randint(1, 31)), datetime(2026, 3, 2, 10, 0, 0, rng.randrange(3), zone), time(9, 30),
        timedelta(seconds=rng.randint(-(10**6), 10**6)), rng.choice(list(Status)), PurePosixPath("/a b"), b"a'\n",
    ]  # fmt: skip
    if not depth or rng.random() < 0.3:
        return rng.choice(leaves)
    a, b = any_value(rng, depth - 1), any_value(rng, depth - 1)
    mappings = [{any_text(rng): a, 7: b}, {}, OrderedDict(a=a), defaultdict(list, a=a)]
    return rng.choice([[a, b], (a,), (), [], {3}, Line(a, b), Order(id=a, lines=b), *mappings])


@pytest.mark.parametrize("seed", range(4))
def test_rules_get_from_a_repr_what_they_get_from_the_value(seed):
    rng = random.Random(seed)
    for _ in range(250):
        a, b = any_value(rng, 3), any_value(rng, 1)
        for value in ([a], {"a": a}, Line(a, b), Order(id=a, lines=b)):
            for text in (repr(value), str(value)):
                assert repr(as_rules_get(value_in(text))) == repr(as_rules_get(value)), text


@pytest.mark.parametrize("seed", range(4))
def test_damaged_text_raises_nothing_and_warns_of_nothing(seed):
    rng = random.Random(seed)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        for _ in range(1000):
            text = repr([any_value(rng, 2)])
            cut = rng.randrange(len(text))
            assert value_in(text[:cut]) == text[:cut]
            json.dumps(jsonable(value_in(text[:cut] + any_text(rng) + text[cut + rng.randrange(3) :])))


PARSED_TIME = TypeAdapter(datetime).validate_python("2026-03-02T10:00:00-03:30")
LONDON = datetime(2026, 7, 1, tzinfo=ZoneInfo("Europe/London"))


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("False", False),
        ("None", None),
        (" false\n", False),
        ("0.00", 0),
        ("Decimal('1.5')", Decimal("1.5")),
        ("<Status.NONE: 0>", 0),
        (repr(PARSED_TIME), PARSED_TIME),
        ("datetime.datetime(2026, 3, 2, 10, 0, tzinfo=TzInfo(-03:30))", PARSED_TIME),
        (repr(LONDON), LONDON),
        (repr(Page[list[int]](first=[1])), {"first": [1]}),
        (repr([Counter("aa"), deque([1], 3), frozenset(), set()]), [{"a": 2}, [1], [], []]),
        ("{'ok': np.False_, 'n': np.float64(1.5), 'db': <Db at 0x1>}", {"ok": False, "n": 1.5, "db": "<Db at 0x1>"}),
        ("test.<locals>.Order(paid=False)", {"paid": False}),
    ],
)
def test_values(text, value):
    assert value_in(text) == value


def test_the_fields_of_an_object_are_keys_and_attributes():
    order = value_in(str(Order(id=1, lines=[Line("tea", False)])))
    assert order.lines[0].paid is order["lines"][0]["paid"] is False


@pytest.mark.parametrize(
    "text",
    [
        "", "Refunded", "True story", "None left", "5 items", "1, 2", "007", "1if", "2026-03-02", "Paid(5)", "done()",
        "(5)", "<b>", "<b>Hi</b>", "status=ok", "a=1, b=2", r"'\d'", "[1, 2", "{1: 2, 3}", "'a' 'b'", "UTC",
        "__import__('os').getcwd()", "Decimal('x')", "ZoneInfo(key='../../etc/passwd')", "[date(10000000000000, 1, 1)]",
    ],
)  # fmt: skip
def test_other_text_stays_as_it_is(text):
    assert value_in(text) is text


@pytest.mark.parametrize("unit", ["[", "('", "a(", "a.", "<a: ", "<", "[ ", "a[", "'\\", "a= ", "{'a': ", "9", " "])
def test_a_long_run_of_one_thing_ends(unit):
    text = "[None, " + unit * (MAX_REPR_CHARS // len(unit) - 8)
    assert value_in(text) is text


def test_the_limits():
    assert isinstance(value_in("[" * 64 + "None" + "]" * 64), list)
    assert isinstance(value_in("[" * 65 + "None" + "]" * 65), str)
    assert isinstance(value_in(repr(["a" * (MAX_REPR_CHARS - 4)])), list)
    assert isinstance(value_in(repr(["a" * MAX_REPR_CHARS])), str)
