"""Evidence that newer events have outdated, and predicates whose answer is no plain yes."""

from typing import Annotated

import pytest
from pydantic import AfterValidator

from talentry import Enforcer, ToolError, tool
from talentry.rules import after, only_if


class Bank:
    def __init__(self, store=None, **options):
        self.balances, self.error, self.during_read = {"A": 100, "B": 100}, None, None
        covered = after("get_balance", same="account", where=lambda left, args: args["amount"] <= left, **options)
        tools = [tool(self.get_balance, read_only=True), tool(self.debit, rules=[covered])]
        self.enforcer = Enforcer(tools=tools, store=store)

    async def get_balance(self, account: str) -> int:
        if self.error:
            raise self.error
        balance, meanwhile, self.during_read = self.balances[account], self.during_read, None
        if meanwhile:
            await meanwhile()
        return balance

    async def debit(self, account: str, amount: int) -> None:
        self.balances[account] -= amount


async def read(chat, account="A"):
    await chat.call("get_balance", {"account": account})


async def debited(chat, amount, account="A"):
    return (await chat.call("debit", {"account": account, "amount": amount})).status == "ok"


@pytest.mark.parametrize("error", [ToolError("Blocked."), RuntimeError("down"), TimeoutError()])
@pytest.mark.parametrize("spelling", ["A", "a "])
async def test_a_newer_look_up_that_failed_outdates_an_older_success(error, spelling):
    bank = Bank()
    chat = bank.enforcer.conversation("chat")
    await read(chat)
    await read(chat, "B")
    bank.error = error
    await read(chat, spelling)
    assert [await debited(chat, 1), await debited(chat, 1, "B")] == [False, True]
    bank.error = None
    await read(chat)
    assert await debited(chat, 1)


async def test_a_failed_search_for_something_else_does_not_undo_a_plain_step():
    bank = Bank()
    tools = [tool(bank.get_balance, read_only=True), tool(bank.debit, rules=[after("get_balance")])]
    chat = Enforcer(tools=tools).conversation("chat")
    await read(chat)
    bank.error = ToolError("Not found.")
    await read(chat, "B")
    assert await debited(chat, 1)
    await read(chat)
    assert not await debited(chat, 1)


async def test_another_sessions_write_makes_a_look_up_stale(store_url):
    bank = Bank(store_url, stale_after="debit")
    one, two = map(bank.enforcer.conversation, ("one", "two"))
    for chat, account in ((one, "A"), (one, "B"), (two, "A")):
        await read(chat, account)
    assert await debited(two, 80)
    assert [await debited(one, 80), await debited(one, 80, "B")] == [False, True]
    await read(one)
    assert [await debited(one, 80), await debited(one, 20)] == [False, True]


async def test_so_does_one_that_ran_while_the_look_up_did():
    bank = Bank(stale_after="debit", auto=True)
    one, two = map(bank.enforcer.conversation, ("one", "two"))
    bank.during_read = lambda: debited(two, 80)
    assert not await debited(one, 80)
    assert bank.balances["A"] == 20


@pytest.mark.parametrize("answer", ["The account is frozen.", ["too much"], {"ok": False}, (False, "no"), 1, object()])
async def test_a_predicate_that_says_no_plain_yes_refuses(answer):
    def look() -> None: ...

    for rule in (only_if(lambda args, ctx: answer), after("look", where=lambda result, args: answer)):
        chat = Enforcer(tools=[look, tool(look, name="act", rules=[rule])]).conversation("chat")
        await chat.call("look", {})
        outcome = await chat.call("act", {})
        assert outcome.status == "refused"
        assert "True, False or Refuse" in outcome.text


async def test_a_failed_repeat_counts_whatever_a_validator_makes_of_its_arguments():
    errors = [None, ToolError("Blocked.")]

    @tool(read_only=True)
    def find(name: Annotated[str, AfterValidator(lambda name: f"customer-{name}")]) -> None:
        if error := errors.pop(0):
            raise error

    chat = Enforcer(tools=[find, tool(lambda: None, name="act", rules=[after("find")])]).conversation("chat")
    for status in ("ok", "refused"):
        await chat.call("find", {"name": "7"})
        assert (await chat.call("act")).status == status
