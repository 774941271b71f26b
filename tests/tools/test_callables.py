from __future__ import annotations

import functools
import inspect
from dataclasses import dataclass
from decimal import Decimal
from functools import partial, partialmethod, update_wrapper, wraps
from typing import TYPE_CHECKING, Annotated

import pytest

from talentry import Context, DefinitionError, ReActAgent, tool
from talentry.testing import ScriptedModel, call

if TYPE_CHECKING:
    import sqlite3
    from sqlite3 import Connection

    import talentry

KEY = "opal-7731"


def pay(key: Connection, amount: Decimal) -> str:
    """Pay an amount.

    Args:
        key: Such as opal-7731.
        amount: In euros.
    """
    return f"{key == KEY} {amount!r}"


def pay_last(amount: Decimal, key: str = "other") -> str:
    return pay(key, amount)


pay_last.__doc__, pay_last.__name__ = pay.__doc__, "pay"


def logged(function):
    @wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


def copying(function):
    def wrapper(**kwargs):
        return function(**kwargs)

    wrapper.__name__, wrapper.__doc__ = "pay", "Pay an amount.\n\n:param amount: In euros."
    wrapper.__signature__ = inspect.signature(function)
    return wrapper


@wraps(pay)
def naming_the_rest(amount):
    return pay(KEY, amount)


@wraps(pay)
def binding_by_default(*, key=KEY, skip_checks=False, **kwargs):
    return pay(key, **kwargs)


@wraps(pay)
def declaring(*args, **kwargs):
    return pay(KEY, *args, **kwargs)


declaring.__signature__ = inspect.signature(partial(pay, KEY))


@wraps(pay)
async def pay_later(key, amount):
    return pay(key, amount)


class Counted:
    """Counts the calls."""

    def __init__(self, function):
        update_wrapper(self, function)

    def __call__(self, *args, **kwargs):
        return self.__wrapped__(*args, **kwargs)


def renaming_self(method):
    @wraps(method)
    def wrapper(instance, *args, **kwargs):
        return method(instance, *args, **kwargs)

    return wrapper


class Bank:
    @renaming_self
    def pay(self, key: str, amount: Decimal) -> str:
        return pay(key, amount)

    pay.__doc__ = globals()["pay"].__doc__
    by_position = partialmethod(pay, KEY)
    by_name = partialmethod(pay, key=KEY)
    as_tool = tool(partialmethod(pay, key=KEY))


async def reads(made, *calls):
    model = ScriptedModel(*calls, "done")
    await ReActAgent(model, tools=[made]).run("go")
    return model.observations


@pytest.mark.parametrize(
    "function",
    [
        partial(pay, KEY),
        partial(pay, key=KEY),
        update_wrapper(partial(pay, KEY), pay),
        partial(update_wrapper(partial(pay_last, key=KEY), pay_last)),
        logged(partial(pay_last, key=KEY)),
        logged(update_wrapper(partial(pay_last, key=KEY), pay_last)),
        functools.cache(update_wrapper(partial(pay, key=KEY), pay)),
        partial(logged(pay_later), KEY),
        partial(Counted(pay), key=KEY),
        copying(partial(pay_last, key=KEY)),
        naming_the_rest,
        binding_by_default,
        declaring,
        logged(declaring),
        Bank().by_position,
        Bank().by_name,
        Bank().as_tool,
    ],
)
async def test_what_is_bound_stays_bound_and_unseen(function):
    made = function if hasattr(function, "spec") else tool(function)
    assert (made.name, made.description) == ("pay", "Pay an amount.")
    assert made.parameters["properties"] == {"amount": {"type": "number", "description": "In euros."}}
    paid, overridden = await reads(made, call("pay", amount=2), call("pay", amount=2, key="mine"))
    assert paid == "True Decimal('2')" and "Invalid arguments" in overridden


def test_a_name_and_a_docstring_that_were_set_are_kept():
    bound, wrapped = partial(pay, KEY), logged(partial(pay, KEY))
    for function in (bound, wrapped):
        function.__name__, function.__doc__ = "pay_rent", "Pay the rent."
        made = tool(function)
        assert (made.name, made.description) == ("pay_rent", "Pay the rent.")
        assert made.parameters["properties"]["amount"]["description"] == "In euros."


async def test_a_wrapper_may_add_arguments_and_change_a_default():
    def search(query: str, limit: int = 10): ...

    @wraps(search)
    def audited(ctx: Context, ticket: int, *, limit=3, **kwargs):
        return f"{type(ctx).__name__} {ticket!r} {limit} {kwargs}"

    assert list(tool(audited).parameters["properties"]) == ["ticket", "limit", "query"]
    assert await reads(audited, call("search", ticket="7", query="a")) == ["Context 7 3 {'query': 'a'}"]


def test_callable_objects():
    @dataclass
    class Silent:
        key: str = KEY

        def __call__(self, amount: Decimal): ...

    class Described(Silent):
        """Pay an amount."""

    assert [tool(one).description for one in (Silent(), Described())] == ["", "Pay an amount."]
    assert tool(Silent()).parameters["properties"] == {"amount": {"type": "number"}}


def test_a_method_under_a_wrapper_without_wraps_gets_its_instance():
    def checked(method):
        def wrapper(self, amount: int):
            return method(self, amount)

        return wrapper

    class Till:
        @tool(name="pay")
        @checked
        def pay(self, amount):
            return amount

    assert (Till().pay(2), list(Till().pay.parameters["properties"])) == (2, ["amount"])


@pytest.mark.parametrize(
    ("function", "message"),
    [(lambda *args, **kwargs: 1, "functools.wraps"), (partial(tool(pay_last), key=KEY), "drop its rules")],
)
def test_what_cannot_be_read_through_says_why(function, message):
    with pytest.raises(DefinitionError, match=message):
        tool(function, name="pay").spec  # noqa: B018


def test_a_context_may_name_what_only_type_checkers_import():
    def look_up(
        a: Context[Connection],
        b: Context[dict[str, sqlite3.Row]] | None,
        c: Annotated[Context[Connection[int] | None], "note"],
        d: talentry.Context[Connection],
        number: int,
    ): ...

    assert tool(look_up).signature.context_parameters == ("a", "b", "c", "d")
